//! The connections to other servers.

mod ballot;
mod link;
mod proof;
mod sasl;
mod socket;
mod transfer;
mod votes;

use std::collections::BTreeMap;
use std::sync::Arc;

use jute::{Key, ServerId, Zxid};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tracing::warn;

pub use link::{Credit, LinkHandle};

use super::listener::{self, Address};
use super::replica::Input;
use super::writer::{Event, Events};
use crate::auth::Security;
use crate::config::{EnsembleConfig, Member, PeerAddress, Rules};
use crate::store::Trees;
use crate::tree::Storage;
use crate::zab::{self, Action, Allowlist, Link, Memberships, Notices, Side};
use ballot::Ballots;
use link::Command;

/// The purpose of the election port.
pub const ELECTIONS: &str = "elections";

/// What every peer connection needs.
pub struct Network {
    pub ensemble: EnsembleConfig,
    pub rules: Arc<Rules>,
    pub trees: Arc<Trees>,
    /// For the cache of a tree that is being received.
    pub import_bytes: usize,
    pub events: Events,
    pub directory: watch::Sender<Memberships>,
    pub allowlist: Mutex<Allowlist>,
    pub token: Key,
    pub notices: Mutex<Notices>,
    /// The writer thread's, on which the connections live.
    pub runtime: Handle,
    /// Where handshakes are worked out, so that strangers take no time from writes.
    pub workers: Handle,
    pub security: Arc<Security>,
}

impl Network {
    fn tell(&self, input: zab::Input) {
        self.send(Event::Input(Input::Peer(input)));
    }

    fn send(&self, event: Event) {
        // The writer is gone only when the server is stopping.
        let _ = self.events.send(event);
    }

    fn addresses(
        &self,
        id: ServerId,
        port: impl Fn(&PeerAddress) -> Option<u16>,
    ) -> Vec<(String, u16)> {
        let directory = self.directory.borrow();
        let peers = directory.member(id).into_iter().flat_map(|it| &it.peers);
        peers
            .filter_map(|it| Some((it.host.clone(), port(it)?)))
            .collect()
    }

    /// The election ports at which a member, or one that is invited, is listed.
    fn expected_addresses(&self, id: ServerId) -> Vec<(String, u16)> {
        let mut all = self.addresses(id, |it| Some(it.election_port));
        if let Some(invited) = self.allowlist.lock().invited.get(&id) {
            all.extend(
                invited
                    .peers
                    .iter()
                    .map(|it| (it.host.clone(), it.election_port)),
            );
        }
        all
    }

    fn hosts(&self) -> Vec<String> {
        let directory = self.directory.borrow();
        let members = directory.members().filter_map(|id| directory.member(id));
        members
            .flat_map(|it| &it.peers)
            .map(|it| it.host.clone())
            .collect()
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
        let host = |it: &PeerAddress| (!self.ensemble.listen_on_all).then(|| it.host.clone());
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

/// The writer thread's hold on the network.
pub struct Peers {
    network: Arc<Network>,
    ballots: Arc<Ballots>,
    links: BTreeMap<Link, LinkHandle>,
}

impl Peers {
    /// The tasks end only if a port cannot be had.
    pub fn start(network: Network, tasks: &mut JoinSet<anyhow::Result<()>>) -> Self {
        let network = Arc::new(network);
        let _within = network.runtime.enter();
        let ballots = Arc::new(Ballots::new(network.clone()));
        let (id, keep_alive) = (network.ensemble.id, network.ensemble.tcp_keep_alive);
        let port = |purpose, is_vital: bool| listener::Port {
            purpose,
            backlog: None,
            keep_alive,
            attempts: network.ensemble.election_bind_attempts.filter(|_| is_vital),
            is_open: None,
        };

        let (owner, acceptor) = (network.clone(), ballots.clone());
        tasks.spawn(listener::follow(
            port(ELECTIONS, true),
            Vec::new(),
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
                let addresses = self.network.addresses(id, |it| self.network.port(side, it));
                self.links
                    .insert(link, link::dial(&self.network, link, addresses));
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
