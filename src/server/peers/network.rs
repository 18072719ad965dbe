//! What every connection to another server needs: settings, addresses, and the way to the writer thread.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{Key, ServerId};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::auth::Security;
use crate::config::host::ANY_HOST;
use crate::config::{EnsembleConfig, Member, PeerAddress, RequestRules};
use crate::net::dns;
use crate::replica::Input;
use crate::server::events::{Event, Events};
use crate::server::listener::Address;
use crate::server::monitor::Monitor;
use crate::store::{self, Trees};
use crate::zab::{self, Allowlist, Endpoint, Memberships, RateLimitedLog, Side};

const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);
/// The share of the cache's budget that a tree gets while it is received, beside the old one.
const IMPORT_SHARE: usize = 4;

pub struct PeerNetwork {
    pub ensemble: EnsembleConfig,
    pub rules: Arc<RequestRules>,
    pub trees: Arc<Trees>,
    pub events: Events,
    pub monitor: Arc<Monitor>,
    pub memberships: watch::Sender<Memberships>,
    pub allowlist: Mutex<Allowlist>,
    pub token: Key,
    pub warnings: Mutex<RateLimitedLog>,
    /// The writer thread's runtime, on which the quorum port's connections live.
    pub runtime: Handle,
    /// Where handshakes are worked out, so that unknown hosts take no time from writes.
    pub workers: Handle,
    pub security: Arc<Security>,
}

impl PeerNetwork {
    /// For the cache of a tree that is being received.
    pub fn import_bytes(&self) -> usize {
        store::tree_memory_bytes(&self.monitor.config().storage) / IMPORT_SHARE
    }

    pub fn tell(&self, input: zab::Input) {
        self.send(Event::Input(Input::Peer(input)));
    }

    /// Waits while the writer thread holds all of the connection's credits.
    pub async fn tell_paced(&self, input: zab::Input, credits: &Arc<Semaphore>) -> io::Result<()> {
        let credit = credits.clone().acquire_owned().await;
        let credit = credit.map_err(io::Error::other)?;
        self.send(Event::Paced(Input::Peer(input), credit));
        Ok(())
    }

    pub fn send(&self, event: Event) {
        // The writer thread is gone only when the server is stopping.
        let _ = self.events.send(event);
    }

    pub fn quorum_endpoints(&self, id: ServerId, side: Side) -> Vec<Endpoint> {
        let memberships = self.memberships.borrow();
        let member = memberships.member(id).into_iter();
        let peers = member.flat_map(|it| it.dialable(&self.ensemble.own));
        let endpoint = |it: PeerAddress| Some(Endpoint(it.host.clone(), self.port(side, &it)?));
        peers.filter_map(endpoint).collect()
    }

    /// The election ports of a member, or of one that is invited. `None` for any other server.
    pub fn expected_endpoints(&self, id: ServerId) -> Option<Vec<Endpoint>> {
        let listed = self.memberships.borrow().member(id).cloned();
        let invited = self.allowlist.lock().invited.get(&id).cloned();
        let lines = Vec::from_iter(listed.into_iter().chain(invited));
        let peers = lines.iter().flat_map(|it| it.dialable(&self.ensemble.own));
        (!lines.is_empty()).then(|| peers.map(Endpoint::from).collect())
    }

    pub fn hosts(&self) -> Vec<String> {
        let memberships = self.memberships.borrow();
        let members = memberships
            .members()
            .filter_map(|id| memberships.member(id));
        let peers = members.flat_map(|it| &it.peers);
        peers.map(|it| it.host.clone()).collect()
    }

    /// Logs a lasting condition once a minute. Any host may be its cause.
    pub fn warn(&self, message: String) {
        let mut warnings = self.warnings.lock();
        warnings.warn_untrusted(Instant::now(), message);
    }

    /// Has an answer ready for each member's name, should DNS fail before that member is needed.
    pub async fn keep_resolving(self: Arc<Self>) -> anyhow::Result<()> {
        let mut memberships = self.memberships.subscribe();
        let (tls, sasl) = (&self.security.peer_tls, &self.security.sasl.peers);
        let with_names = tls
            .as_ref()
            .is_some_and(|it| it.config.checks_server_names && it.config.reverse_lookup)
            || sasl.as_ref().is_some_and(|it| it.config.canonical_hosts);
        loop {
            dns::keep(&self.hosts(), with_names).await;
            let _ = timeout(RESOLVE_INTERVAL, memberships.changed()).await;
        }
    }

    pub fn port(&self, side: Side, address: &PeerAddress) -> Option<u16> {
        match side {
            Side::MasterPort => self.ensemble.observer_master_port,
            _ => Some(address.quorum_port),
        }
    }

    /// Where this server listens for one kind of connection.
    pub fn own_addresses(
        &self,
        member: &Member,
        port: impl Fn(&PeerAddress) -> Option<u16>,
    ) -> Vec<Address> {
        let host = |it: &PeerAddress| match self.ensemble.listen_on_all {
            true => ANY_HOST.to_owned(),
            false => it.host.clone(),
        };
        let peers = member.peers.iter();
        let unique = BTreeSet::from_iter(peers.filter_map(|it| Some((host(it), port(it)?))));
        unique.into_iter().collect()
    }
}
