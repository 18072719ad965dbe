//! What a server says about itself. The four-letter words, commands, metrics and page read this.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jute::{OpCode, SessionId, Zxid};

use super::clock;
use crate::config::Membership;
use crate::meter::{MeterSnapshot, Totals};
pub use crate::replica::{EnsembleStatus, Mode, ReplicaStatus, Sizes};
use crate::session::ClientService;
pub use crate::zab::LearnerStatus;

#[derive(Clone, Default)]
pub struct Status {
    pub replica: ReplicaStatus,
    pub started: Option<SystemTime>,
    pub uptime: Duration,
    pub zxid: Zxid,
    /// Counted as Java does, with the root twice.
    pub znodes: u64,
    pub ephemerals: u64,
    /// The bytes of all paths and data.
    pub data_bytes: u64,
    pub watches: u64,
    pub connections: u64,
    pub tls_handshakes: u64,
    pub outstanding_requests: u64,
    /// Since the last `srst`.
    pub metrics: Box<MeterSnapshot>,
    pub cache_bytes: u64,
    pub cache_misses: u64,
    pub scrub: ScrubStatus,
    pub history: HistoryStatus,
    /// `None` for a standalone server.
    pub membership: Option<Membership>,
    /// For the metrics that take a look at the tree. `None` while no client is served.
    pub service: Option<Arc<ClientService>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ScrubStatus {
    pub passes: u64,
    pub bytes: u64,
    pub last_pass: Option<Instant>,
    /// What the scrub or `verify` has found, and the number of the tree that the server had then.
    pub damage: Option<(u64, Damage)>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct HistoryStatus {
    pub bytes: u64,
    /// The earliest time from which this server's history of changes has no gap.
    pub since_ms: Option<i64>,
}

impl HistoryStatus {
    pub fn seconds(&self) -> u64 {
        let age_ms = |since_ms| clock::now().wall_ms.saturating_sub(since_ms).max(0);
        self.since_ms.map_or(0, age_ms) as u64 / 1000
    }
}

/// Anyone may see these messages, so they name no node.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Damage {
    #[error("the stored tree is damaged or unreadable")]
    Tree,
    #[error("the transaction log is damaged or unreadable")]
    Log,
}

/// Gathering this reads directories, so it is asked for apart from the rest.
#[derive(Debug, Clone, Default)]
pub struct DiskStatus {
    pub tree_bytes: u64,
    pub log_bytes: u64,
    /// Of the fuller of the two file systems.
    pub free_bytes: Option<u64>,
    pub last_backup_age: Option<Duration>,
    /// The storage engine's gauges, each with its name and meaning.
    pub engine: Vec<(&'static str, &'static str, u64)>,
}

#[derive(Debug, Clone)]
pub struct ConnectionStatus {
    pub peer: SocketAddr,
    /// Whether the connection came to `secureClientPort`.
    pub is_secure: bool,
    pub established_ms: i64,
    pub received: u64,
    pub sent: u64,
    pub session: Option<SessionStatus>,
}

#[derive(Debug, Clone)]
pub struct SessionStatus {
    pub id: SessionId,
    pub timeout_ms: i32,
    pub outstanding: u64,
    pub last_opcode: OpCode,
    pub last_xid: i32,
    pub last_zxid: Zxid,
    pub last_answered: Option<Instant>,
    /// In microseconds.
    pub last_latency: u64,
    pub latency: Totals,
}

impl Status {
    pub fn mode(&self) -> Option<Mode> {
        self.replica.mode
    }

    pub fn has_quorum(&self) -> bool {
        self.mode().is_some_and(|mode| mode != Mode::ReadOnly)
    }

    pub fn ensemble(&self) -> Option<&EnsembleStatus> {
        self.replica.ensemble.as_ref()
    }

    pub fn reply_sizes(&self) -> Option<Sizes> {
        let traffic = &self.metrics.traffic;
        let (min, max) = (traffic.sent.min, traffic.sent.max);
        traffic.last_sent.map(|(_, last)| Sizes { last, min, max })
    }
}

impl ConnectionStatus {
    pub fn new(peer: SocketAddr, is_secure: bool) -> Self {
        Self {
            peer,
            is_secure,
            established_ms: clock::now().wall_ms,
            received: 0,
            sent: 0,
            session: None,
        }
    }
}

impl SessionStatus {
    pub fn new(id: SessionId, timeout_ms: i32) -> Self {
        Self {
            id,
            timeout_ms,
            outstanding: 0,
            last_opcode: OpCode::CREATE_SESSION,
            last_xid: 0,
            last_zxid: Zxid::ZERO,
            last_answered: None,
            last_latency: 0,
            latency: Totals::default(),
        }
    }
}
