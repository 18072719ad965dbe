//! The hosts and the sockets between them. `network` moves their bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use bytes::BytesMut;
use jute::ServerId;

use ironkeeper::zab::Side;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Server(ServerId),
    User(usize),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(id) => write!(f, "server.{id}"),
            Self::User(index) => write!(f, "user.{index}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Election,
    Learners(Side),
    Clients,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Socket {
    pub wire: u64,
    pub is_dialler: bool,
}

impl Socket {
    pub fn opposite(self) -> Self {
        let is_dialler = !self.is_dialler;
        Self { is_dialler, ..self }
    }
}

pub enum Arrival {
    Connected,
    /// An accepted socket first shows itself by its bytes.
    Bytes(BytesMut),
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Dialling,
    Open,
    /// The owner is about to learn that the socket has failed.
    Reset,
    Closed,
    /// Gone without a FIN or a reset. The other end finds out by sending.
    Vanished,
}

pub struct End {
    pub host: Host,
    pub port: Port,
    pub state: State,
    pub incoming: BytesMut,
    pub is_due: bool,
    pub is_black_hole: bool,
    pub times_out: Option<Duration>,
}

#[derive(Default)]
pub struct Network {
    pub ends: BTreeMap<Socket, End>,
    /// Nothing passes from the first host to the second.
    pub cuts: BTreeSet<(Host, Host)>,
    /// What passes from the first host to the second is held for this long.
    pub delays: BTreeMap<(Host, Host), Duration>,
    pub running: BTreeSet<Host>,
    pub paused: BTreeSet<Host>,
    pub wires: u64,
}
