//! What a server says about itself. Four-letter words and metrics both read this.

use std::time::Duration;

use jute::Zxid;

pub use crate::session::Timings;

#[derive(Debug, Clone, Default)]
pub struct Status {
    /// `None` while the server is not serving clients.
    pub mode: Option<Mode>,
    pub uptime: Duration,
    pub zxid: Zxid,
    /// Counted as Java does, with the root twice.
    pub znodes: u64,
    pub ephemerals: u64,
    /// The bytes of all paths and data.
    pub data_bytes: u64,
    pub watches: u64,
    pub sessions: u64,
    pub connections: u64,
    pub outstanding_requests: u64,
    pub packets_received: u64,
    pub packets_sent: u64,
    pub auth_failures: u64,
    pub digest_mismatches: u64,
    /// From reading a request to queueing its reply.
    pub latency: Timings,
    pub log_syncs: Timings,
    pub cache_bytes: u64,
    pub cache_misses: u64,
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleStatus>,
}

#[derive(Debug, Clone, Default)]
pub struct EnsembleStatus {
    /// As Java's `zk_peer_state` has it, such as `following - broadcast`.
    pub phase: &'static str,
    /// Those in the membership, whether or not they are alive.
    pub voters: u64,
    pub learners: u64,
    pub synced_followers: u64,
    pub synced_non_voting_followers: u64,
    pub synced_observers: u64,
    pub elections: u64,
    pub diffs_sent: u64,
    pub snapshots_sent: u64,
    /// `None` until this leader proposes something.
    pub proposal_sizes: Option<ProposalSizes>,
}

/// In bytes.
#[derive(Debug, Clone, Copy)]
pub struct ProposalSizes {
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
