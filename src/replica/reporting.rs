//! What the drivers and the operators can see of the replica.

use std::sync::Arc;

use jute::{Features, SessionId, Zxid};

use super::Replica;
use super::sessions::local_kind;
use super::status::{EnsembleStatus, LogStatus, Mode, ReplicaStatus, SessionDump};
use crate::session::ClientService;
use crate::zab::Peer;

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

    pub fn knows_session(&self, session: SessionId) -> bool {
        self.cx.tree.sessions().contains_key(&session) || self.sessions.local.knows(session)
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
            relay_members: peer.members_with(Features::RELAY).collect(),
            member_key: peer.record().identity.member_key,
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
            log: LogStatus {
                base: peer.history().base(),
                last: peer.history().last(),
                committed: peer.history().committed(),
            },
            keeper_flags: self.cx.service.keeper_flags(),
            ensemble,
        }
    }
}
