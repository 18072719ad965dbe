//! Making and accepting the connections of both peer ports.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::network::PeerNetwork;
use super::read::Opened;
use super::sasl;
use crate::auth::tls::{self, Chain, Stream};
use crate::config::EnsembleConfig;
use crate::server::handshake_limiter::HandshakeLimiter;
use crate::zab::Endpoint;

/// Each peer port takes this many connections in their handshake, and as many established ones.
const MAX_ACCEPTED: u64 = 256;
/// Neither kind may take more than this share of the open files that are allowed.
const FILES_SHARE: u64 = 32;

/// `hello` goes between TLS and SASL. An error names the address and the step.
pub async fn open(
    network: &PeerNetwork,
    dialled: (TcpStream, Endpoint),
    hello: &[u8],
) -> io::Result<Opened> {
    let endpoint = dialled.1.clone();
    let mut opened = (connect_tls(network, dialled).await?, BytesMut::new());
    let greeted = opened.0.write_all(hello).await;
    let greeted = greeted.context("the handshake (compare sslQuorum on both servers)");
    greeted.map_err(|cause| failure(&endpoint, &cause))?;
    let exchange = sasl::offer(network, endpoint.0.clone(), &mut opened);
    let offered = with_sasl(network, exchange).await;
    offered.map_err(|cause| failure(&endpoint, &cause))?;
    Ok(opened)
}

/// The first step for a connection that we have dialled.
pub async fn connect_tls(
    network: &PeerNetwork,
    (stream, endpoint): (TcpStream, Endpoint),
) -> io::Result<Stream> {
    match &network.security.peer_tls {
        Some(tls) if tls.config.dials => {
            let connected = tls.connect(stream, &endpoint.0).await;
            connected.map_err(|cause| failure(&endpoint, &cause))
        }
        _ => Ok(Stream::Left(stream)),
    }
}

/// The first step for an accepted connection.
pub async fn accept_tls(network: &PeerNetwork, stream: TcpStream) -> io::Result<Stream> {
    let (peer, Some(tls)) = (stream.peer_addr()?, network.security.peer_tls.clone()) else {
        return Ok(Stream::Left(stream));
    };
    let shaking = async move { tls::accept(Some(&tls), stream).await };
    let shaking = AbortOnDropHandle::new(network.workers.spawn(shaking));
    let shaken = shaking.await?;
    shaken.map_err(|cause| refusal(network, peer, cause))
}

/// The last step, before which nothing that the other end says counts. Returns [`is_vouched`].
pub async fn authenticate(
    network: &PeerNetwork,
    silence: Duration,
    peer: SocketAddr,
    opened: &mut Opened,
) -> io::Result<bool> {
    let exchange = sasl::accept(network, silence, opened);
    let has_passed = with_sasl(network, exchange).await;
    let has_passed = has_passed.map_err(|cause| refusal(network, peer, cause))?;
    Ok(is_vouched(network, &opened.0, peer.ip(), has_passed))
}

/// Whether the other end has a trusted certificate or a trusted address, or has passed SASL.
pub fn is_vouched(network: &PeerNetwork, stream: &Stream, source: IpAddr, by_sasl: bool) -> bool {
    let config = network.monitor.config();
    by_sasl || Chain::of(stream).subject().is_some() || config.trusts_peer(source)
}

async fn with_sasl<T>(
    network: &PeerNetwork,
    exchange: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let done = timeout(network.ensemble.init_limit, exchange).await;
    let done = done.context("it took too long (initLimit)").flatten();
    done.context("SASL (compare quorum.auth.* and the JAAS files on both servers)")
}

/// Each step's error begins with the step's name, and has a remedy.
fn describe(cause: &anyhow::Error) -> String {
    format!("fails {}", format!("{cause:#}").escape_debug())
}

fn failure(dialled: &Endpoint, cause: &anyhow::Error) -> io::Error {
    io::Error::other(format!("{dialled} {}", describe(cause)))
}

/// The port is left out, so that each new attempt is the same message.
fn refusal(network: &PeerNetwork, peer: SocketAddr, cause: anyhow::Error) -> io::Error {
    // A server hangs up on an election connection that it does not keep.
    if !cause.is::<io::Error>() {
        let source = peer.ip().to_canonical();
        network.warn(format!("a server at {source} {}", describe(&cause)));
    }
    io::Error::other(cause)
}

/// Where the protocol has no heartbeat, the kernel has to notice that what we send gets nowhere.
pub fn watch_for_breaks(ensemble: &EnsembleConfig, stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_user_timeout(Some(ensemble.election_timeout))
}

pub fn max_accepted() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_ACCEPTED.min(files / FILES_SHARE) as usize
}

/// Gives each accepted connection a task, in which to introduce itself.
pub fn bounded<F>(
    introduce: impl Fn(TcpStream, SocketAddr) -> F + Send + Sync,
) -> impl Fn(TcpStream, SocketAddr) + Send + Sync
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let limiter = HandshakeLimiter::default();
    move |stream, peer| {
        let (permit, eviction) = limiter.enter(peer.ip(), max_accepted());
        let introduction = introduce(stream, peer);
        tokio::spawn(async move {
            match eviction.or(introduction).await {
                None => warn!(%peer, "closing a silent connection to a peer port, to make room"),
                Some(Err(cause)) => debug!(%peer, "a connection to a peer port ended: {cause}"),
                Some(Ok(())) => {}
            }
            drop(permit);
        });
    }
}
