//! The learners of a leader or of an observer master: each is synchronized, then kept up to date.

mod learner_handler;
mod sync_plan;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use jute::{AuthorRun, Epoch, Features, LearnerInfo, Packet, ServerId, Zxid};
use tracing::warn;

use super::context::Context;
use super::{Action, Input, Link};
pub use learner_handler::{HandlerStage, LearnerHandler, LearnerStatus, Phase};
use learner_handler::{MasterState, RecordUpdates};

/// A learner may fall behind by this many times the size of a SNAP. That is enough for one that
/// takes the SNAP at half the rate at which the log grows.
const MIN_LAG_FACTOR: u64 = 2;
/// Small nodes are imported far more slowly than long values are logged. So the factor doubles, up
/// to this, each time that a learner is dropped while its SNAP is moving.
const MAX_LAG_FACTOR: u64 = 16;
/// Keeps a packet within what any learner reads.
const AUTHORS_PER_PACKET: usize = 32;

pub struct LearnerMaster {
    pub phase: Phase,
    pub epoch: Epoch,
    /// Who leads after the next reconfiguration.
    pub successor: ServerId,
    pub pings: i64,
    pub next_ping: Instant,
    learners: BTreeMap<Link, LearnerHandler>,
    /// The factors that have grown, each until its server is synced.
    lag_factors: BTreeMap<ServerId, u64>,
    pub updates: RecordUpdates,
}

impl LearnerMaster {
    pub fn new(cx: &Context, phase: Phase) -> Self {
        Self {
            phase,
            epoch: cx.history.current_epoch,
            successor: cx.vote.leader,
            pings: 0,
            next_ping: cx.now + ping_interval(cx, phase),
            learners: BTreeMap::new(),
            lag_factors: BTreeMap::new(),
            updates: RecordUpdates::default(),
        }
    }

    pub fn begin_serving(&mut self, cx: &Context) {
        self.phase = Phase::Serving;
        self.next_ping = self.next_ping.min(cx.now + ping_interval(cx, self.phase));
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
        let is_behind = |it: &&LearnerHandler| {
            it.lost_ground_bytes(&cx.history) > self.lag_limit(cx, it.info.id)
        };
        let laggards = self.all().filter(is_behind);
        // Without a quorum the log stops growing, and any follower may be the one that restores it.
        let laggards =
            laggards.filter(|it| it.info.observer || self.is_quorum(cx, LearnerHandler::is_synced));
        for link in Vec::from_iter(laggards.map(|it| it.link)) {
            let learner = &self.learners[&link];
            let (id, limit) = (learner.info.id, self.lag_limit(cx, learner.info.id));
            if learner.has_snapshot_moved_within(limit / 2, &cx.history) {
                let factor = self.lag_factors.entry(id).or_insert(MIN_LAG_FACTOR);
                *factor = MAX_LAG_FACTOR.min(2 * *factor);
            }
            let limit = limit >> 20;
            let reason = format!("it has fallen {limit} MiB further behind while catching up");
            self.disconnect_if(cx, |_, it| (it.link == link).then_some(&reason));
        }
    }

    fn lag_limit(&self, cx: &Context, id: ServerId) -> u64 {
        let factor = self.lag_factors.get(&id).unwrap_or(&MIN_LAG_FACTOR);
        (cx.settings.min_lag_bytes).max(factor * cx.snapshot_bytes)
    }

    /// The follower's next report will say the same, but another command may come before it.
    pub fn note_leaving(&mut self, id: ServerId) {
        let follower = self.learners.values_mut().filter(|it| it.info.id == id);
        for reported in follower.flat_map(|it| &mut it.reported) {
            reported.is_leaving = true;
        }
    }

    /// Call it once every commit is sent. A learner that cannot be told finds the successor by election.
    pub fn hand_over(&mut self, cx: &mut Context, successor: ServerId) {
        self.successor = successor;
        self.disconnect_if(cx, |_, it| {
            let is_ready = it.stage == HandlerStage::UpToDate && it.has(Features::FAILOVER);
            (!is_ready).then_some("the leader hands over")
        });
        for link in self.learners.keys() {
            cx.out.send(*link, &Packet::HandOver(successor));
        }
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
        if learner.is_synced() {
            self.lag_factors.remove(&learner.info.id);
        }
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
                learner.send_confirmation(cx);
            }
        }
    }

    /// A learner that is still catching up goes without.
    pub fn send_authors(&self, cx: &mut Context, runs: &[AuthorRun]) {
        for learner in self
            .all()
            .filter(|it| it.is_synced() && it.has(Features::AUTHORS))
        {
            for part in runs.chunks(AUTHORS_PER_PACKET) {
                cx.out.send(learner.link, &Packet::Authors(part.into()));
            }
        }
    }

    /// Says whether that was due. A ping then follows.
    pub fn check_timeouts(&mut self, cx: &mut Context) -> bool {
        if cx.now < self.next_ping {
            return false;
        }
        self.next_ping = cx.now + ping_interval(cx, self.phase);
        self.disconnect_if(cx, |cx, it| it.timeout_reason(cx));
        self.ping(cx);
        true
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

/// Java's is half a tick. A member's clients need confirmations more often.
fn ping_interval(cx: &Context, phase: Phase) -> Duration {
    match phase == Phase::Serving && cx.settings.ensemble.is_some() {
        true => cx.settings.heartbeat.min(cx.settings.tick / 2),
        false => cx.settings.tick / 2,
    }
}
