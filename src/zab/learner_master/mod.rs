//! The learners of a leader or of an observer master: each is synchronized, then kept up to date.

mod learner_handler;
mod sync_plan;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Instant;

use jute::{Epoch, LearnerInfo, Packet, ServerId, Zxid};
use tracing::warn;

use super::context::Context;
use super::{Action, Input, Link};
pub use learner_handler::{HandlerStage, LearnerHandler, LearnerStatus, Phase};
use learner_handler::{MasterState, RecordUpdates};

/// A learner can catch up only if it takes bytes faster than the log grows, and then the log grows
/// by less than the tree's size during a SNAP. The rest is a margin.
const LAG_PER_TREE_BYTE: u64 = 2;

pub struct LearnerMaster {
    pub phase: Phase,
    pub epoch: Epoch,
    /// Who leads after the next reconfiguration.
    pub successor: ServerId,
    pub pings: i64,
    pub next_ping: Instant,
    learners: BTreeMap<Link, LearnerHandler>,
    pub updates: RecordUpdates,
}

impl LearnerMaster {
    pub fn new(cx: &Context, phase: Phase) -> Self {
        Self {
            phase,
            epoch: cx.history.current_epoch,
            successor: cx.vote.leader,
            pings: 0,
            next_ping: cx.now + cx.settings.tick / 2,
            learners: BTreeMap::new(),
            updates: RecordUpdates::default(),
        }
    }

    pub fn has(&self, link: Link) -> bool {
        self.learners.contains_key(&link)
    }

    pub fn all(&self) -> impl Iterator<Item = &LearnerHandler> {
        self.learners.values()
    }

    pub fn followers(&self) -> impl Iterator<Item = &LearnerHandler> {
        self.all().filter(|learner| !learner.info.observer)
    }

    pub fn follower(&self, id: ServerId) -> Option<&LearnerHandler> {
        self.followers().find(|learner| learner.info.id == id)
    }

    /// Whether this server is a quorum together with the followers that meet the condition.
    pub fn is_quorum(&self, cx: &Context, condition: impl Fn(&LearnerHandler) -> bool) -> bool {
        cx.memberships
            .is_quorum(|id| self.counts(cx, id, &condition))
    }

    pub fn counts(
        &self,
        cx: &Context,
        id: ServerId,
        condition: impl Fn(&LearnerHandler) -> bool,
    ) -> bool {
        id == cx.id || self.follower(id).is_some_and(condition)
    }

    /// The log after this zxid is still to be sent to someone.
    pub fn retained_after(&self) -> Option<Zxid> {
        self.all().filter_map(LearnerHandler::retained_after).min()
    }

    pub fn admit(&mut self, cx: &mut Context, link: Link, info: LearnerInfo) {
        // ACKs over an earlier link must not count: the learner may now be told to TRUNC.
        let is_same = |id: ServerId| id == info.id && id.0 != i64::MAX;
        self.disconnect_if(cx, |_, it| {
            is_same(it.info.id).then_some("it has connected again")
        });
        let version = info.membership_version;
        let handler = LearnerHandler::new(link, info, cx.now);
        self.learners.insert(link, handler);
        if cx.settings.reconfig && version > cx.memberships.latest().version {
            self.disconnect_if(cx, |_, it| {
                (it.link == link).then_some("it knows a later membership")
            });
        }
    }

    /// Closes the link of each learner for which `reason` gives one.
    fn disconnect_if<R: Display>(
        &mut self,
        cx: &mut Context,
        reason: impl Fn(&Context, &mut LearnerHandler) -> Option<R>,
    ) {
        self.learners.retain(|&link, learner| {
            let Some(reason) = reason(cx, learner) else {
                return true;
            };
            warn!(server = %learner.info.id, "a learner is gone: {reason}");
            self.updates.has_changed = true;
            cx.out.act(Action::Close(link));
            false
        });
    }

    /// The record may have come to refuse a history since its learner was admitted.
    pub fn disconnect_refused(&mut self, cx: &mut Context) {
        self.disconnect_if(cx, |cx, it| {
            let is_untouched = it.stage < HandlerStage::Transferring;
            is_untouched.then(|| cx.check_history(it.info.id, &it.info.peer).err())?
        });
    }

    /// Bounds the log and the snapshots that are kept for transfers. A learner whose part of the log
    /// is then trimmed gets a SNAP when it returns.
    fn disconnect_laggards(&mut self, cx: &mut Context) {
        let limit = (cx.settings.min_lag_bytes).max(LAG_PER_TREE_BYTE * cx.tree_bytes);
        let is_behind =
            |cx: &Context, it: &LearnerHandler| it.lost_ground_bytes(&cx.history) > limit;
        if !self.all().any(|it| is_behind(cx, it)) {
            return;
        }
        // Without a quorum the log stops growing, and any follower may be the one that restores it.
        let has_quorum = self.is_quorum(cx, LearnerHandler::is_synced);
        self.disconnect_if(cx, |cx, it| {
            (is_behind(cx, it) && (has_quorum || it.info.observer)).then(|| {
                let limit = limit >> 20;
                format!("it has fallen {limit} MiB further behind while catching up")
            })
        });
    }

    pub fn close(&mut self, cx: &mut Context) {
        for link in std::mem::take(&mut self.learners).into_keys() {
            cx.out.act(Action::Close(link));
        }
    }

    pub fn handle(&mut self, cx: &mut Context, link: Link, input: Input) {
        let master = self.state(cx);
        let Some(learner) = self.learners.get_mut(&link) else {
            return;
        };
        let stage = learner.stage;
        let handled = learner.handle(cx, &master, input, &mut self.updates);
        self.updates.has_changed |= learner.stage != stage;
        if let Err(reason) = handled {
            self.disconnect_if(cx, |_, it| (it.link == link).then_some(&reason));
        }
    }

    /// Takes each learner as far as it can go, and sends it what is new.
    pub fn advance(&mut self, cx: &mut Context) {
        self.disconnect_refused(cx);
        self.disconnect_laggards(cx);
        let mut master = self.state(cx);
        for learner in self.learners.values_mut() {
            learner.advance(cx, &mut master);
            if learner.stage >= HandlerStage::NewLeaderSent {
                learner.broadcast(cx, self.successor);
                // The record goes after the commits, so that a learner knows every session whose
                // password is older than the record's.
                learner.send_record(cx);
            }
        }
    }

    pub fn check_timeouts(&mut self, cx: &mut Context) {
        if cx.now < self.next_ping {
            return;
        }
        self.next_ping = cx.now + cx.settings.tick / 2;
        self.disconnect_if(cx, |cx, it| it.timeout_reason(cx));
        self.ping(cx);
    }

    pub fn ping(&mut self, cx: &mut Context) {
        self.pings += 1;
        for (&link, learner) in &self.learners {
            if learner.stage >= HandlerStage::NewLeaderSent {
                cx.out.send(link, &Packet::Ping(self.pings));
            }
        }
    }

    fn state(&self, cx: &Context) -> MasterState {
        let kinds = || self.all().filter_map(LearnerHandler::syncs_by_snapshot);
        MasterState {
            snapshots: kinds().filter(|it| *it).count(),
            diffs: kinds().filter(|it| !it).count(),
            phase: self.phase,
            epoch: self.epoch,
            end: match self.phase >= Phase::Established {
                true => cx.history.committed(),
                false => cx.history.last(),
            },
        }
    }
}
