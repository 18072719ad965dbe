//! What goes into a peer and comes out of it.

use std::collections::BTreeMap;

use jute::{
    Encode, Forwarded, LearnerInfo, Notification, Packet, RawTxn, ServerId, SessionId, Touch, Zxid,
};

use super::contacts::DialOutcome;
use super::{Allowlist, LogOp, LogRead, Memberships, Proof, Snapshot};
use crate::tree::StorageError;

/// One connection between a learner and its leader or observer master.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub side: Side,
    /// Never used twice on one side.
    pub number: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Dialled,
    QuorumPort,
    MasterPort,
}

pub enum Input {
    Notified(ServerId, Box<Notification>, Proof),
    /// An election connection to a server has come up, or a dial has failed.
    Dialled(ServerId, DialOutcome),
    /// The first packet of an accepted link.
    Introduced(Link, Box<LearnerInfo>, Proof),
    Packets(Link, Vec<Packet>),
    /// A snapshot is moving, in either direction.
    Progress(Link),
    SnapshotReceived(Link, Snapshot),
    /// With the last transaction that it held.
    SnapshotSent(Link, Zxid),
    Drained(Link),
    Closed(Link),
    /// This many more operations are durable, and the log now begins after `base`.
    Logged {
        operations: usize,
        base: Zxid,
    },
    LogRead(LogRead, Result<Vec<RawTxn>, StorageError>),
}

pub enum Action {
    /// It replaces whatever has not been sent to that server yet.
    Notify(ServerId, Box<Notification>),
    /// Connects to a server's quorum port or master port. What is sent meanwhile waits.
    Dial(Link, ServerId, Side),
    Send(Link, Vec<u8>),
    /// Asks for [`Input::Drained`] once everything so far has been sent.
    Drain(Link),
    /// Asks for [`super::send_snapshot`] of the stored tree, labelled at least so.
    SendSnapshot(Link, Zxid),
    Close(Link),
    /// To be done in order.
    Log(Vec<LogOp>),
    ReadLog(LogRead),
    /// Says where the servers are, this one included.
    Locate(Memberships),
    Allow(Allowlist),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Observer,
}

/// Where a request came into this server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Local,
    Learner(Link),
}

pub enum Event {
    /// The tree is up to date, and clients may come.
    Serving(Role),
    /// Whatever was proposed or forwarded may or may not take effect.
    Stopped,
    Request(Link, Forwarded),
    Revalidate(Link, Touch),
    Touched(Vec<Touch>),
    /// It holds once this zxid is applied.
    Answered(Zxid, LeaderReply),
    /// This tree replaces the one in use.
    Installed(Snapshot),
}

/// Those to `sync` come in the order of their questions, and so do those about one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaderReply {
    Synced,
    Revalidated(SessionId, bool),
}

/// Gathers actions, and the packets for each link into one write.
#[derive(Default)]
pub struct Outputs {
    actions: Vec<Action>,
    unsent: BTreeMap<Link, Vec<u8>>,
}

impl Outputs {
    pub fn send(&mut self, link: Link, packet: &Packet) {
        packet.encode(self.buffer(link));
    }

    pub fn buffer(&mut self, link: Link) -> &mut Vec<u8> {
        self.unsent.entry(link).or_default()
    }

    pub fn act(&mut self, action: Action) {
        self.flush();
        self.actions.push(action);
    }

    pub fn take(&mut self) -> std::vec::Drain<'_, Action> {
        self.flush();
        self.actions.drain(..)
    }

    fn flush(&mut self) {
        while let Some((link, bytes)) = self.unsent.pop_first() {
            if !bytes.is_empty() {
                self.actions.push(Action::Send(link, bytes));
            }
        }
    }
}
