//! The connections to other servers.

mod ballot;
mod dial;
mod link;
mod proof;
mod sasl;
mod socket;
mod transfer;
mod votes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{Key, ServerId, Zxid};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

pub use link::{Credit, LinkHandle};

use super::events::{Event, Events};
use super::listener::{self, Address};
use crate::auth::Security;
use crate::config::host::ANY_HOST;
use crate::config::{EnsembleConfig, Member, PeerAddress, RequestRules};
use crate::net::dns;
use crate::replica::Input;
use crate::store::Trees;
use crate::tree::Storage;
use crate::zab::{self, Action, Allowlist, Link, Memberships, RateLimitedLog, Side};
use ballot::Ballots;
use dial::Endpoint;
use link::Command;

/// The purpose of the election port.
pub const ELECTIONS: &str = "elections";
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);

/// What every peer connection needs.
pub struct PeerNetwork {
    pub ensemble: EnsembleConfig,
    pub rules: Arc<RequestRules>,
    pub trees: Arc<Trees>,
    /// For the cache of a tree that is being received.
    pub import_bytes: usize,
    pub events: Events,
    pub directory: watch::Sender<Memberships>,
    pub allowlist: Mutex<Allowlist>,
    pub token: Key,
    pub warnings: Mutex<RateLimitedLog>,
    /// The writer thread's, on which the connections live.
    pub runtime: Handle,
    /// Where handshakes are worked out, so that strangers take no time from writes.
    pub workers: Handle,
    pub security: Arc<Security>,
}

impl PeerNetwork {
    fn tell(&self, input: zab::Input) {
        self.send(Event::Input(Input::Peer(input)));
    }

    fn send(&self, event: Event) {
        // The writer is gone only when the server is stopping.
        let _ = self.events.send(event);
    }

    /// Where a member can be dialled.
    fn peers(&self, id: ServerId) -> Vec<PeerAddress> {
        let directory = self.directory.borrow();
        let member = directory.member(id).into_iter();
        member
            .flat_map(|it| it.dialable(&self.ensemble.own))
            .collect()
    }

    /// The election ports of a member, or of one that is invited. `None` for any other server.
    fn expected_endpoints(&self, id: ServerId) -> Option<Vec<Endpoint>> {
        let listed = self.directory.borrow().member(id).cloned();
        let invited = self.allowlist.lock().invited.get(&id).cloned();
        let lines = Vec::from_iter(listed.into_iter().chain(invited));
        let peers = lines.iter().flat_map(|it| it.dialable(&self.ensemble.own));
        (!lines.is_empty()).then(|| peers.map(election_endpoint).collect())
    }

    fn hosts(&self) -> Vec<String> {
        let directory = self.directory.borrow();
        let members = directory.members().filter_map(|id| directory.member(id));
        members
            .flat_map(|it| &it.peers)
            .map(|it| it.host.clone())
            .collect()
    }

    /// Logs a lasting condition once a minute. A stranger may be its cause.
    fn warn(&self, message: String) {
        self.warnings.lock().warn_untrusted(Instant::now(), message);
    }

    /// Has an answer ready for each member's name, should DNS fail before that member is needed.
    async fn keep_resolving(self: Arc<Self>) -> anyhow::Result<()> {
        let mut directory = self.directory.subscribe();
        let (tls, sasl) = (&self.security.peer_tls, &self.security.sasl.peers);
        let with_names = tls
            .as_ref()
            .is_some_and(|it| it.config.checks_server_names && it.config.reverse_lookup)
            || sasl.as_ref().is_some_and(|it| it.config.canonical_hosts);
        loop {
            dns::keep(&self.hosts(), with_names).await;
            let _ = timeout(RESOLVE_INTERVAL, directory.changed()).await;
        }
    }

    fn port(&self, side: Side, address: &PeerAddress) -> Option<u16> {
        match side {
            Side::MasterPort => self.ensemble.observer_master_port,
            _ => Some(address.quorum_port),
        }
    }

    /// Where this server listens for one kind of connection.
    fn own_addresses(
        &self,
        member: &Member,
        port: impl Fn(&PeerAddress) -> Option<u16>,
    ) -> Vec<Address> {
        let host = |it: &PeerAddress| match self.ensemble.listen_on_all {
            true => ANY_HOST.to_owned(),
            false => it.host.clone(),
        };
        let mut all: Vec<_> = member
            .peers
            .iter()
            .filter_map(|it| Some((host(it), port(it)?)))
            .collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}

fn election_endpoint(peer: PeerAddress) -> Endpoint {
    (peer.host, peer.election_port)
}

/// The writer thread's hold on the network.
pub struct Peers {
    network: Arc<PeerNetwork>,
    ballots: Arc<Ballots>,
    links: BTreeMap<Link, LinkHandle>,
}

impl Peers {
    /// The tasks end only if a port cannot be had.
    pub fn start(network: PeerNetwork, tasks: &mut JoinSet<anyhow::Result<()>>) -> Self {
        let network = Arc::new(network);
        let _within = network.runtime.enter();
        let ballots = Arc::new(Ballots::new(network.clone()));
        let (id, keep_alive) = (network.ensemble.id, network.ensemble.tcp_keep_alive);
        let port = |purpose, is_vital: bool| listener::Port {
            purpose,
            ip_versions: network.ensemble.ip_versions,
            advice: "check that myid names this host's server line, and that no other server has the same myid",
            backlog: None,
            keep_alive,
            attempts: network.ensemble.election_bind_attempts.filter(|_| is_vital),
            is_open: None,
        };

        tasks.spawn(network.clone().keep_resolving());
        let (owner, acceptor) = (network.clone(), ballots.clone());
        tasks.spawn(listener::follow(
            port(ELECTIONS, true),
            network.own_addresses(&network.ensemble.own, |it| Some(it.election_port)),
            network.directory.subscribe(),
            move |it| Some(owner.own_addresses(it.member(id)?, |it| Some(it.election_port))),
            socket::bounded(move |stream, peer| acceptor.clone().accept(stream, peer)),
        ));
        for (side, purpose) in [
            (Side::QuorumPort, "learners"),
            (Side::MasterPort, "observers"),
        ] {
            let (owner, acceptor) = (network.clone(), network.clone());
            let places = Arc::new(Semaphore::new(socket::room()));
            let is_needed = move |it: &Memberships| side == Side::QuorumPort || it.is_voter(id);
            tasks.spawn(listener::follow(
                port(purpose, side == Side::QuorumPort),
                Vec::new(),
                network.directory.subscribe(),
                move |it| {
                    Some(
                        owner.own_addresses(it.member(id).filter(|_| is_needed(it))?, |it| {
                            owner.port(side, it)
                        }),
                    )
                },
                socket::bounded(move |stream, peer| {
                    link::accept(acceptor.clone(), side, places.clone(), stream, peer)
                }),
            ));
        }
        Self {
            network: network.clone(),
            ballots,
            links: BTreeMap::new(),
        }
    }

    pub fn on_accepted(&mut self, link: Link, handle: LinkHandle) {
        self.links.insert(link, handle);
    }

    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Notify(to, notification) => self.ballots.send(to, *notification),
            Action::Dial(link, id, side) => {
                let handle = link::dial(&self.network, link, id, side);
                self.links.insert(link, handle);
            }
            Action::Send(link, bytes) => self.command(link, Command::Send(bytes)),
            Action::Drain(link) => self.command(link, Command::Drain),
            Action::Close(link) => drop(self.links.remove(&link)),
            Action::Locate(memberships) => drop(self.network.directory.send_replace(memberships)),
            Action::Allow(allowlist) => *self.network.allowlist.lock() = allowlist,
            Action::SendSnapshot(..) | Action::Log(_) | Action::ReadLog(_) => {
                unreachable!("these need the disk")
            }
        }
    }

    pub fn send_snapshot(&mut self, link: Link, tree: Arc<dyn Storage>, label: Zxid) {
        self.command(link, Command::Snapshot(tree, label));
    }

    fn command(&mut self, link: Link, command: Command) {
        if self.links.get(&link).is_some_and(|it| !it.queue(command)) {
            warn!("closing a link to a server that does not take what it is sent");
            self.links.remove(&link);
        }
    }
}
