//! What the replica says about itself after each turn.

use std::time::{Duration, Instant};

use jute::{KeeperFlags, Key, ServerId, SessionId, Zxid};
use smallvec::SmallVec;

use crate::zab::LearnerStatus;

#[derive(Debug, Clone, Default)]
pub struct ReplicaStatus {
    /// `None` while the server is not serving clients.
    pub mode: Option<Mode>,
    pub sessions: u64,
    pub local_sessions: u64,
    pub handshake_drop_chance: f64,
    /// Whether the ensemble's own secret keys session passwords.
    pub has_keyed_passwords: bool,
    /// How far the tree is in RocksDB, and since when, in milliseconds since 1970.
    pub stored: (Zxid, i64),
    pub log: LogStatus,
    /// What ClickHouse is offered.
    pub keeper_flags: KeeperFlags,
    pub ensemble: Option<EnsembleStatus>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LogStatus {
    /// The log has the transactions after this one.
    pub base: Zxid,
    pub last: Zxid,
    pub committed: Zxid,
}

#[derive(Debug, Clone, Default)]
pub struct EnsembleStatus {
    pub id: ServerId,
    pub leader: Option<ServerId>,
    /// The server that an observer learns from.
    pub master: Option<ServerId>,
    /// As Java's `zk_peer_state` has it, such as `following - broadcast`.
    pub phase: &'static str,
    pub leading_for: Option<Duration>,
    pub learners: Vec<LearnerStatus>,
    /// Whether a member has another tree, and no quorum has this one.
    pub is_tree_disputed: bool,
    /// Whether connections outlive the leader.
    pub keeps_clients: bool,
    pub is_draining: bool,
    /// The members that take relayed requests, and the secret that those must show.
    pub relay_members: SmallVec<[ServerId; 8]>,
    pub member_key: Key,
    pub pending_syncs: u64,
    pub elections: u64,
    pub disloyal_voter_quits: u64,
    pub diffs_sent: u64,
    pub snapshots_sent: u64,
    /// `None` until this leader proposes something.
    pub proposal_sizes: Option<Sizes>,
}

/// The sessions, as far as this server knows them.
#[derive(Default)]
pub struct SessionDump {
    pub timeouts_ms: Vec<(SessionId, i32)>,
    /// Of the global sessions. Only the leader knows when those expire.
    pub expiries: Option<Vec<(SessionId, Instant)>>,
    /// Of this server's own sessions, where local sessions are enabled or it is read-only.
    pub local_expiries: Option<Vec<(SessionId, Instant)>>,
    /// The sessions that may have ephemerals.
    pub owners: Vec<SessionId>,
}

/// The sizes of messages, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub last: u64,
    pub min: u64,
    pub max: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::ReadOnly => "read-only",
        }
    }
}
