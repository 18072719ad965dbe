//! What the replica shows of itself to the drivers and the operators.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{ServerId, SessionId, Zxid};

use super::Replica;
use super::sessions::local_kind;
use crate::session::ClientService;
use crate::zab::{LearnerStatus, Peer};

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
    pub ensemble: Option<EnsembleStatus>,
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

impl Replica {
    pub fn service(&self) -> &Arc<ClientService> {
        &self.cx.service
    }

    pub fn peer(&self) -> &Peer {
        &self.cx.peer
    }

    /// `None` while no client is served.
    pub fn mode(&self) -> Option<Mode> {
        self.role.mode()
    }

    pub fn session_count(&self) -> usize {
        self.cx.tree.sessions().len()
    }

    pub fn digest_mismatches(&self) -> u64 {
        self.applier.digest_mismatches
    }

    pub fn digests(&self) -> Vec<(Zxid, u64)> {
        let kept = self.applier.digests.iter().copied();
        kept.filter(|_| self.cx.config.rules.txn_digests).collect()
    }

    pub fn session_dump(&self) -> SessionDump {
        SessionDump {
            timeouts_ms: self.cx.tree.sessions().clone().into_iter().collect(),
            expiries: self.role.proposer().map(|it| it.sessions.expiries()),
            local_expiries: local_kind(&self.cx, &self.role)
                .map(|_| self.sessions.local.expiries()),
            owners: self.cx.tree.owners().collect(),
        }
    }

    pub fn status(&self) -> ReplicaStatus {
        let (peer, counts) = (&self.cx.peer, self.cx.peer.counts());
        let ensemble = self.cx.ensemble().map(|_| EnsembleStatus {
            id: peer.id(),
            leader: peer.leader(),
            master: peer.master(),
            phase: peer.describe(),
            leading_for: self
                .timers
                .leading_since()
                .map(|it| self.cx.now.instant - it),
            learners: peer.learners(),
            is_tree_disputed: peer.is_tree_disputed(),
            keeps_clients: peer.keeps_clients(),
            is_draining: self.sessions.connections.is_draining,
            pending_syncs: peer.pending_answers() as u64,
            elections: counts.elections,
            disloyal_voter_quits: counts.disloyal_voter_quits,
            diffs_sent: counts.diffs_sent,
            snapshots_sent: counts.snapshots_sent,
            proposal_sizes: self.role.proposer().and_then(|it| it.proposals.sizes),
        });
        let throttle = self.sessions.handshakes.throttle.as_ref();
        ReplicaStatus {
            mode: self.mode(),
            sessions: self.session_count() as u64,
            local_sessions: self.sessions.local.count() as u64,
            handshake_drop_chance: throttle.map_or(0.0, |it| it.drop_chance()),
            has_keyed_passwords: peer.record().passwords.issues_keyed(),
            stored: (peer.history().stored(), self.flushed_at_ms),
            ensemble,
        }
    }
}
