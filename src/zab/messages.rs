//! What goes into a peer and comes out of it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jute::{
    AuthorRun, Claim, Command, Encode, EnsembleRecord, Epoch, Forwarded, LearnerInfo, Notification,
    Packet, RawTxn, ServerId, SessionId, SnapHeader, Touch, Verdict, Zxid,
};

use super::{Allowlist, Memberships, PeerTrust, Snapshot};
use crate::tree::{Storage, StorageError};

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

/// An error names the address, the cause and a remedy.
pub type DialOutcome = Result<(), String>;

pub enum Input {
    Notified(ServerId, Box<Notification>, PeerTrust),
    /// From a leader or an observer master.
    Heartbeat(ServerId),
    /// An election connection to a server has come up, or a dial has failed.
    Dialled(ServerId, DialOutcome),
    /// The FOLLOWERINFO or OBSERVERINFO with which an accepted link begins.
    Introduced(Link, Box<LearnerInfo>, PeerTrust),
    Packets(Link, Vec<Packet>),
    /// A snapshot is moving, in either direction.
    Progress(Link),
    SnapshotReceived(Link, Snapshot),
    /// What is wrong with the snapshot that was coming. The link closes next.
    SnapshotRefused(Link, String),
    /// A snapshot that ends at this zxid has been written to the socket.
    SnapshotSent(Link, Zxid),
    AllSent(Link),
    Closed(Link),
    /// This many more operations are durable, and the log now begins after `base`.
    Logged {
        operations: usize,
        base: Zxid,
    },
    LogRead(LogRead, Result<Vec<RawTxn>, StorageError>),
}

pub enum Action {
    /// A vote, which replaces any that has not been sent to that server yet.
    Notify(ServerId, Box<Notification>),
    /// Starts heartbeats on the election port at this interval, or stops them.
    Heartbeats(Option<Duration>),
    /// Connects to a server's quorum port or master port. What is sent meanwhile waits.
    Dial(Link, ServerId, Side),
    Send(Link, Vec<u8>),
    /// Asks for [`Input::AllSent`] once everything so far has been sent.
    TellWhenSent(Link),
    /// Asks for [`super::send_snapshot`] of the stored tree, with at least this label.
    SendSnapshot(Link, SnapHeader),
    Close(Link),
    /// Operations to be done in order.
    Log(Vec<LogOp>),
    ReadLog(LogRead),
    /// Says where the servers are, this one included.
    Locate(Memberships),
    Allow(Allowlist),
}

pub enum LogOp {
    /// Transactions, and the commit point to write beside them.
    Append(Vec<RawTxn>, Zxid),
    /// Drops everything after this zxid.
    Truncate(Zxid),
    AcceptEpoch(Epoch),
    /// Java's `setCurrentEpoch`. After it the server is no longer blank.
    EnterEpoch(Epoch),
    /// In one step: names the tree, empties the log, and enters the epoch.
    Install(NewTree),
    SaveMemberships(Memberships),
    SaveRecord(Box<EnsembleRecord>),
    /// Nobody needs the log up to this zxid.
    Trim(Zxid),
}

pub struct NewTree {
    pub tree: Arc<dyn Storage>,
    pub base: Zxid,
    pub epoch: Epoch,
    /// Whether the tree and the log that this replaces are set aside, and not deleted.
    pub keeps_old: bool,
}

impl LogOp {
    /// Takes the next operation, and counts those that it stands for. Appends that follow one
    /// another are merged up to `max_txns`, so that they share one sync (group commit).
    pub fn pop_merged(queue: &mut VecDeque<Self>, max_txns: usize) -> Option<(Self, usize)> {
        let (mut first, mut count) = (queue.pop_front()?, 1);
        while let Self::Append(txns, committed) = &mut first
            && let Some(Self::Append(more, later)) = queue.front_mut()
            && txns.len() + more.len() <= max_txns
        {
            txns.append(more);
            (*committed, count) = (*later, count + 1);
            queue.pop_front();
        }
        Some((first, count))
    }
}

/// Asks for the transactions after `after`: at least one, and none past `through`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogRead {
    /// `None` if the transactions are for our own tree.
    pub link: Option<Link>,
    pub after: Zxid,
    pub through: Zxid,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Observer,
}

/// Where a request came into this server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Local,
    Learner(Link),
}

pub enum Event {
    /// The tree is up to date, and clients may come.
    Serving(Role),
    /// Whatever was proposed or forwarded may or may not take effect.
    Stopped,
    /// A run of requests of one session.
    Requests(Link, Vec<Forwarded>),
    Revalidate(Link, Revalidation),
    /// Pass it to [`super::Peer::command`].
    Command(Link, Command),
    /// Answers this server's oldest command.
    Decided(Verdict),
    Touched(Vec<Touch>),
    Authors(Vec<AuthorRun>),
    /// The leader's reply, which holds once this zxid is applied.
    Answered(Zxid, LeaderReply),
    /// This tree replaces the one in use.
    Installed(Snapshot),
}

/// Asks the leader to take a session's writes from the member that asks.
#[derive(Debug, Clone, Copy)]
pub enum Revalidation {
    /// For a new connection.
    Resume(Touch),
    Claim(Claim),
}

impl Revalidation {
    pub fn touch(self) -> Touch {
        match self {
            Self::Resume(touch) | Self::Claim(Claim { touch, .. }) => touch,
        }
    }
}

/// Replies to `sync` come in the order of their requests, and so do replies about one session.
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
