//! What a replica keeps across its roles, and lends to its sessions, its proposer and its applier.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use jute::Features;

use super::authors::Authors;
use super::identities::IdentityCache;
use super::passwords::SessionPasswords;
use super::recorder::HistoryRecorder;
use crate::auth::Audit;
use crate::config::{Config, EnsembleConfig};
use crate::meter::Meter;
use crate::session::ClientService;
use crate::tree::{Staged, TreeWriter};
use crate::zab::Peer;

#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// For every timeout.
    pub instant: Instant,
    /// Milliseconds since 1970, for what clients see and for TTLs. This clock can jump.
    pub wall_ms: i64,
}

pub struct Context {
    pub config: Config,
    pub meter: Arc<Meter>,
    pub peer: Peer,
    pub tree: TreeWriter,
    /// The connections' side of `tree`. A SNAP replaces both.
    pub service: Arc<ClientService>,
    /// The transactions that are worked out against the tree and not yet applied.
    pub staged: VecDeque<Staged>,
    pub passwords: SessionPasswords,
    pub identities: IdentityCache,
    pub authors: Authors,
    pub recorder: HistoryRecorder,
    pub audit: Option<Arc<Audit>>,
    pub now: Now,
}

impl Context {
    pub fn ensemble(&self) -> Option<&EnsembleConfig> {
        self.config.ensemble.as_ref()
    }

    /// The history begins only on a tree that `is_up_to_date`.
    pub fn follow_history_setting(&mut self, is_up_to_date: bool) {
        let applied = self.peer.history().applied();
        match self.config.storage.history {
            None => self.recorder.stop(&self.tree),
            Some(_) if is_up_to_date => self.recorder.begin(&self.tree, applied),
            Some(_) => {}
        }
    }

    /// A session reads the flags once, so they offer only what the next leader will take too.
    pub fn offer_keeper_writes(&self) {
        let peer = &self.peer;
        let is_offered = peer.all_have(Features::KEEPER_WRITES)
            && (peer.leader().is_none() || peer.leader_has(Features::KEEPER_WRITES));
        if self.service.has_keeper_writes.load(Relaxed) != is_offered {
            self.service.has_keeper_writes.store(is_offered, Relaxed);
        }
    }

    /// Whether the fan-out, the history or the audit log lacks room. None says when it has some again.
    pub fn is_delivery_behind(&self) -> bool {
        self.service.fan_out.is_behind()
            || self.recorder.is_behind()
            || self.audit.as_ref().is_some_and(|it| it.is_behind())
    }

    /// Whether storage, the fan-out, the history and the audit log have room for more transactions.
    pub fn may_publish(&self) -> bool {
        !self.tree.is_flush_behind() && !self.is_delivery_behind()
    }
}
