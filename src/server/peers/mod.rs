//! The connections to other servers.

mod dial;
mod election_port;
mod network;
mod quorum_port;
mod read;
mod relay;
mod role_probe;
mod sasl;
mod socket;
mod verify;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use jute::{Notification, ServerId, SnapHeader};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tracing::warn;

pub use network::PeerNetwork;

use super::commands::{Pending, Relay};
use super::link_handle::LinkHandle;
use super::listener;
use crate::tree::Storage;
use crate::zab::{Action, Link, Memberships, Outgoing, Side};
use election_port::ElectionPort;
use role_probe::RoleProbes;

/// What messages call the election port, as in "cannot listen for elections".
pub const ELECTIONS: &str = "elections";

struct ElectionPortRelay {
    network: Arc<PeerNetwork>,
    probes: RoleProbes,
}

impl Relay for ElectionPortRelay {
    fn ask(self: Arc<Self>, id: ServerId, request: Vec<u8>) -> Pending<io::Result<Bytes>> {
        Box::pin(relay::ask(self.network.clone(), id, request))
    }

    fn probe(self: Arc<Self>, id: ServerId) -> Pending<io::Result<Notification>> {
        Box::pin(async move { self.probes.ask(self.network.clone(), id).await })
    }
}

/// Listens on the peer ports, and performs Zab's actions on their connections.
pub struct Peers {
    network: Arc<PeerNetwork>,
    elections: mpsc::UnboundedSender<Action>,
    links: BTreeMap<Link, LinkHandle>,
}

impl Peers {
    /// The tasks end only if a port cannot be had. The election thread runs the future.
    pub fn start(
        network: PeerNetwork,
        election_runtime: &Handle,
        tasks: &mut JoinSet<anyhow::Result<()>>,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let network = Arc::new(network);
        let relay = ElectionPortRelay {
            network: network.clone(),
            probes: RoleProbes::default(),
        };
        *network.monitor.commands.relay.lock() = Some(Arc::new(relay));
        let _within = network.runtime.enter();
        let elections = Arc::new(ElectionPort::new(network.clone()));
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
        let (owner, acceptor) = (network.clone(), elections.clone());
        tasks.spawn_on(
            listener::follow(
                port(ELECTIONS, true),
                network.own_addresses(&network.ensemble.own, |it| Some(it.election_port)),
                network.memberships.subscribe(),
                move |it| Some(owner.own_addresses(it.member(id)?, |it| Some(it.election_port))),
                socket::bounded(move |stream, peer| acceptor.clone().accept(stream, peer)),
            ),
            election_runtime,
        );
        for (side, purpose) in [
            (Side::QuorumPort, "learners"),
            (Side::MasterPort, "observers"),
        ] {
            let (owner, acceptor) = (network.clone(), network.clone());
            let permits = Arc::new(Semaphore::new(socket::max_accepted()));
            let addresses = move |all: &Memberships| {
                let is_needed = side == Side::QuorumPort || all.is_voter(id);
                let own = all.member(id).filter(|_| is_needed)?;
                Some(owner.own_addresses(own, |it| owner.port(side, it)))
            };
            tasks.spawn(listener::follow(
                port(purpose, side == Side::QuorumPort),
                Vec::new(),
                network.memberships.subscribe(),
                addresses,
                socket::bounded(move |stream, peer| {
                    quorum_port::accept(acceptor.clone(), side, permits.clone(), stream, peer)
                }),
            ));
        }
        let (sender, actions) = mpsc::unbounded_channel();
        let peers = Self {
            network: network.clone(),
            elections: sender,
            links: BTreeMap::new(),
        };
        (peers, elections.serve(actions))
    }

    pub fn on_accepted(&mut self, link: Link, handle: LinkHandle) {
        self.links.insert(link, handle);
    }

    pub fn perform(&mut self, action: Action) {
        match action {
            Action::Notify(..) | Action::Heartbeats(_) => drop(self.elections.send(action)),
            Action::Dial(link, id, side) => {
                let handle = quorum_port::dial(&self.network, link, id, side);
                self.links.insert(link, handle);
            }
            Action::Send(link, bytes) => self.push(link, Outgoing::Bytes(bytes)),
            Action::TellWhenSent(link) => self.push(link, Outgoing::TellWhenSent),
            Action::Close(link) => drop(self.links.remove(&link)),
            Action::Locate(memberships) => {
                let _ = self.elections.send(Action::Locate(memberships.clone()));
                self.network.memberships.send_replace(memberships);
            }
            Action::Allow(allowlist) => *self.network.allowlist.lock() = allowlist,
            Action::SendSnapshot(..) | Action::Log(_) | Action::ReadLog(_) => {
                unreachable!("these need the disk")
            }
        }
    }

    pub fn send_snapshot(&mut self, link: Link, tree: Arc<dyn Storage>, header: SnapHeader) {
        self.push(link, Outgoing::Snapshot(tree, header));
    }

    fn push(&mut self, link: Link, outgoing: Outgoing) {
        if self.links.get(&link).is_some_and(|it| !it.push(outgoing)) {
            warn!("closing a link to a server that does not take what it is sent");
            self.links.remove(&link);
        }
    }
}
