//! Finds out whether a server that has dialled us is the member that it claims to be.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use jute::{Callback, Encode, Key, ServerId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::debug;

use super::network::PeerNetwork;
use super::{dial, socket};
use crate::auth::tls::Stream;
use crate::config::{Config, IpVersions};
use crate::net::dns;
use crate::zab::{Endpoint, PeerTrust};

/// Compares where the connection comes from with the listed addresses.
pub async fn by_source(network: &PeerNetwork, id: ServerId, source: IpAddr) -> PeerTrust {
    let Some(listed) = network.expected_endpoints(id) else {
        return PeerTrust::Unlisted;
    };
    let resolve = |Endpoint(host, port)| async move {
        dns::resolve(&host, port, IpVersions::default()).await
    };
    let mut lookups: JoinSet<_> = listed.into_iter().map(resolve).collect();
    let search = async {
        while let Some(lookup) = lookups.join_next().await {
            let found = lookup.ok().and_then(Result::ok).unwrap_or_default();
            if found.iter().any(|it| is_same_host(it.ip(), source)) {
                return PeerTrust::Address;
            }
        }
        PeerTrust::Unverified
    };
    let searched = timeout(network.ensemble.dial_timeout, search).await;
    searched.unwrap_or(PeerTrust::Unverified)
}

/// Linux connects from 127.0.0.1 to every address of the loopback network.
fn is_same_host(listed: IpAddr, source: IpAddr) -> bool {
    let (listed, source) = (listed.to_canonical(), source.to_canonical());
    listed == source || (listed.is_loopback() && source == Ipv4Addr::LOCALHOST)
}

/// NAT or a proxy hides the source, so we ask at the listed address whose token this is.
pub async fn by_callback(network: &PeerNetwork, id: ServerId, token: Key) -> PeerTrust {
    if token == Key::default() {
        return PeerTrust::Unverified;
    }
    let ask = async {
        let listed = network.expected_endpoints(id).unwrap_or_default();
        let dialled = dial::dial(&network.ensemble, listed).await?;
        let mut stream = socket::connect_tls(network, dialled).await?;
        let magic = Callback::MAGIC;
        let question = Callback { magic, id, token }.to_bytes();
        stream.write_all(&question).await?;
        stream.flush().await?;
        stream.read_u8().await
    };
    match timeout(network.ensemble.dial_timeout, ask).await {
        Ok(Ok(1)) => PeerTrust::Address,
        answer => {
            debug!(server = %id, ?answer, "a callback has not confirmed a connection");
            PeerTrust::Unverified
        }
    }
}

pub async fn answer_callback(
    network: &PeerNetwork,
    callback: Callback,
    mut stream: Stream,
) -> io::Result<()> {
    let is_ours = (callback.id, callback.token) == (network.ensemble.id, network.token);
    stream.write_all(&is_ours.to_bytes()).await?;
    stream.shutdown().await
}

/// The address of a connection that `ironkeeper.trustedPeerAddresses` has just vouched for.
pub struct TrustedSource(Option<(IpAddr, watch::Receiver<Arc<Config>>)>);

impl TrustedSource {
    pub const NONE: Self = Self(None);

    pub fn watch(network: &PeerNetwork, source: IpAddr) -> Self {
        let config = network.monitor.watch_config();
        let is_trusted = config.borrow().trusts_peer(source);
        Self(is_trusted.then_some((source, config)))
    }

    /// Ends if a reload takes the address out of `ironkeeper.trustedPeerAddresses`, unless it is
    /// the listed one of this server.
    pub async fn until_revoked(self, network: &PeerNetwork, id: ServerId) -> io::Result<()> {
        if let Some((source, mut config)) = self.0
            && config.wait_for(|it| !it.trusts_peer(source)).await.is_ok()
            && by_source(network, id, source).await < PeerTrust::Address
        {
            network.warn(format!(
                "closing a connection of server {id}: {source} is no longer trusted"
            ));
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_stand_for_one_another() {
        let same = |listed: &str, source: &str| {
            is_same_host(listed.parse().unwrap(), source.parse().unwrap())
        };
        assert!(same("192.0.2.1", "::ffff:192.0.2.1") && same("127.0.0.2", "127.0.0.1"));
        assert!(!same("192.0.2.1", "127.0.0.1") && !same("127.0.0.1", "127.0.0.6"));
    }
}
