//! The leader: it wins a quorum for a new epoch and for its history, then commits proposals.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jute::{Epoch, Notification, RawTxn, ServerId, Zxid};
use tracing::info;

use super::admission::{Admission, PendingLearner};
use super::commands::Commands;
use super::context::{Context, Exit, RoleResult, give_up};
use super::history::LogPosition;
use super::learner_master::{HandlerStage, LearnerHandler, LearnerMaster, Phase};
use super::reconfig::Reconfigs;
use super::record::RecordWriter;
use super::{Event, LeaderReply, Origin, Refusal, Role, memberships};
use crate::config::Membership;

/// How long a leader that is not yet established waits for a follower to connect again.
const REDIAL_GRACE: Duration = Duration::from_secs(1);
/// How long a planned hand-over waits for other learners than the successor to hang up.
const HANG_UP_WAIT: Duration = Duration::from_millis(20);

pub struct Leader {
    pub learners: LearnerMaster,
    pub record: RecordWriter,
    pub reconfigs: Reconfigs,
    pub commands: Commands,
    /// The log write that the next phase waits for.
    epoch_write: Option<LogPosition>,
    lacks_quorum_since: Option<Instant>,
    disloyal_voters: BTreeSet<ServerId>,
    pub replies: VecDeque<PendingReply>,
    /// The regular pings that no quorum has answered yet, and when each was sent.
    unanswered_pings: VecDeque<(i64, Instant)>,
    handing_over: Option<HandOver>,
    is_exhausted: bool,
    /// Why we must stop leading, by what a learner has shown.
    quit_reason: Option<String>,
}

/// The wait for the learners to go over to our successor.
#[derive(Clone, Copy)]
struct HandOver {
    /// From this time on, only the successor is waited for.
    others_by: Instant,
    successor_by: Instant,
}

/// A reply that waits for the proposals before it, and for proof that we still lead.
pub struct PendingReply {
    after: Zxid,
    /// A quorum's answer to this ping is proof, and so is the commit of any later proposal.
    ping: i64,
    origin: Origin,
    answer: LeaderReply,
}

impl Leader {
    pub fn new(cx: &Context) -> Self {
        Self {
            learners: LearnerMaster::new(cx, Phase::Gathering),
            record: RecordWriter::default(),
            reconfigs: Reconfigs::default(),
            commands: Commands::default(),
            unanswered_pings: VecDeque::new(),
            epoch_write: None,
            lacks_quorum_since: None,
            disloyal_voters: BTreeSet::new(),
            replies: VecDeque::new(),
            handing_over: None,
            is_exhausted: false,
            quit_reason: None,
        }
    }

    pub fn standalone(cx: &mut Context) -> Self {
        cx.history.commit(cx.history.last());
        let mut leader = Self::new(cx);
        leader.learners.phase = Phase::Established;
        leader
    }

    pub fn admit(&mut self, cx: &mut Context, pending: &PendingLearner) -> Admission {
        let (info, phase, epoch) = (&pending.info, self.learners.phase, self.learners.epoch);
        if info.id == cx.id || info.accepted_epoch.0 == i32::MAX {
            let message = format!(
                "server {} is refused: it has the same myid as this server, or an impossible epoch",
                info.id
            );
            cx.warnings.warn_untrusted(cx.now, message);
            return Admission::Closed;
        }
        let established = (phase >= Phase::Established).then_some(epoch);
        if let Err(refusal) = pending.check(cx, established) {
            if let Refusal::LaterEpoch(id, theirs) = refusal
                && established.is_some_and(|ours| theirs > ours)
                && cx.memberships.is_voter(id)
            {
                self.record.on_later_history(id, theirs, &self.learners);
            }
            return Admission::Refused(refusal);
        }
        // Only an established epoch shows if an observer's is too late. No quorum needs observers.
        if info.observer
            && established.is_none()
            && info.peer.current_epoch > cx.history.current_epoch
        {
            return Admission::Held;
        }
        // A new ensemble would overwrite the learner's data. If the learner cannot lead instead, it
        // is refused afterwards.
        if cx.history.blank && info.peer.last > Zxid::ZERO {
            if cx.memberships.may_lead(info.id) {
                self.quit_reason = Some(format!("server {} has data, and we have none", info.id));
            }
            return Admission::Closed;
        }
        self.record.on_report(pending.report(), cx.now);
        let has_epoch = phase > Phase::Gathering || self.epoch_write.is_some();
        // If the others have not made a quorum by the first ping, they need this learner.
        if pending.would_lose_sessions(cx) && (has_epoch || self.learners.pings == 0) {
            self.reconfigs.on_held(cx, info.id);
            return Admission::Held;
        }
        self.disloyal_voters.remove(&info.id);
        self.learners.admit(cx, pending.link, info.clone());
        let is_member = cx.memberships.member(info.id).is_some();
        if has_epoch && is_member && info.accepted_epoch > epoch.max(cx.history.accepted_epoch) {
            // The learner would refuse our epoch for ever. The next epoch will be high enough.
            cx.history.accept_epoch(info.accepted_epoch);
            self.quit_reason = Some(format!("server {} has accepted a later epoch", info.id));
        }
        Admission::Admitted
    }

    pub fn on_notification(&mut self, cx: &Context, from: ServerId, notification: &Notification) {
        if cx.memberships.is_voter(from) && cx.is_disloyal(notification) {
            self.disloyal_voters.insert(from);
        }
    }

    pub fn deadline(&self, cx: &Context) -> Instant {
        let others_by = self.handing_over.map(|it| it.others_by);
        let others_by = others_by.into_iter().filter(|at| *at > cx.now);
        others_by.fold(self.learners.next_ping, Instant::min)
    }

    /// Whether requests must stay in their queues, for a hand-over that may yet be called off.
    pub fn is_paused(&self) -> bool {
        self.commands.pauses_proposals()
    }

    /// `None` if nothing more may be proposed. Whoever asked learns that when we step down.
    pub fn next_zxid(&mut self, cx: &Context) -> Option<Zxid> {
        let mut last = cx.history.last();
        if cx.settings.ensemble.is_some() {
            last = last.max(self.learners.epoch.start());
            self.is_exhausted |= last.counter() >= cx.settings.epoch_capacity;
        }
        let is_open = self.learners.phase == Phase::Serving && self.handing_over.is_none();
        (is_open && !self.is_exhausted).then(|| last.next())
    }

    pub fn propose(&mut self, cx: &mut Context, txn: RawTxn) {
        if let Some(membership) = memberships::proposed_by(&txn) {
            cx.set_pending_membership(membership.expect("we can read a membership that we wrote"));
        }
        cx.history.append(txn);
    }

    pub fn reply_after_quorum_check(&mut self, cx: &Context, origin: Origin, answer: LeaderReply) {
        self.replies.push_back(PendingReply {
            after: cx.history.last(),
            ping: self.learners.pings + 1,
            origin,
            answer,
        });
    }

    pub fn advance(&mut self, cx: &mut Context) -> RoleResult {
        if let Some(quit_reason) = self.quit_reason.take() {
            return give_up(quit_reason);
        }
        self.reconfigs.check_timeouts(cx);
        if self.learners.check_timeouts(cx) && self.learners.phase == Phase::Serving {
            (self.unanswered_pings).push_back((self.learners.pings, cx.now));
        }
        if let Some(wait) = self.handing_over {
            return self.hand_over(cx, wait);
        }
        self.record.learn(cx, &mut self.learners);
        if self.learners.phase == Phase::Gathering {
            self.choose_epoch(cx)?;
        }
        self.record.advance(cx, &self.learners);
        self.learners.advance(cx);
        if self.learners.phase == Phase::Offering {
            self.enter_epoch(cx)?;
        }
        if self.learners.phase == Phase::Syncing {
            self.establish(cx)?;
        }
        if self.learners.phase == Phase::Established
            && self.record.is_stored_by_quorum()
            && cx.history.applied() == cx.history.last()
        {
            self.learners.begin_serving(cx);
            cx.confirmed_at = cx.now;
            cx.events.push_back(Event::Serving(Role::Leader));
        }
        if self.learners.phase == Phase::Serving {
            self.commit(cx);
            self.confirm(cx);
        }
        self.learners.advance(cx);
        if self.learners.phase == Phase::Serving
            && self.handing_over.is_none()
            && let Some(successor) = self.commands.advance(cx, &mut self.learners)
        {
            self.learners.hand_over(cx, successor);
            self.handing_over = Some(HandOver {
                others_by: cx.now + HANG_UP_WAIT,
                successor_by: cx.now + cx.settings.tick,
            });
        }
        if self.is_exhausted && cx.history.applied() == cx.history.last() {
            return give_up("the epoch's zxids are used up");
        }
        match self.handing_over {
            Some(_) => Ok(()),
            None => self.check_quorum(cx),
        }
    }

    fn choose_epoch(&mut self, cx: &mut Context) -> RoleResult {
        match self.epoch_write {
            None if self.has_quorum_with_data(cx, |it| Some(!it.info.peer.is_blank)) => {
                let accepted = self.learners.all().map(|it| it.info.accepted_epoch);
                let highest = accepted.fold(cx.history.accepted_epoch, Epoch::max);
                let Some(epoch) = highest.0.checked_add(1).map(Epoch) else {
                    return give_up("the epochs are used up");
                };
                self.learners.epoch = epoch;
                self.epoch_write = Some(cx.history.accept_epoch(epoch));
            }
            Some(barrier) if cx.history.has_passed(barrier) => {
                self.learners.phase = Phase::Offering
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits for a quorum's ACKEPOCH.
    fn enter_epoch(&mut self, cx: &mut Context) -> RoleResult {
        let ours = (cx.history.current_epoch, cx.history.last());
        if let Some(ahead) = self.learners.followers().find(|it| {
            acked_epoch_with(it).is_some_and(|theirs| theirs > ours)
                && cx.memberships.may_lead(it.info.id)
                && !cx.has_lost_id(it.info.id, &it.info.peer)
        }) {
            return give_up(format!("server {} has a later history", ahead.info.id));
        }
        let has_data = |it: &LearnerHandler| {
            let theirs = acked_epoch_with(it).filter(|theirs| *theirs <= ours)?;
            Some(theirs != (Epoch(0), Zxid::ZERO))
        };
        if !self.has_quorum_with_data(cx, has_data) {
            return Ok(());
        }
        let epoch = self.learners.epoch;
        // As in Java, the first leader gives a membership that a person wrote its version.
        if cx.memberships.latest().version == Zxid::ZERO {
            let mut numbered = cx.memberships.active.clone();
            numbered.version = epoch.start();
            cx.set_pending_membership(numbered);
        }
        if cx.history.blank {
            self.record.begin_ensemble(cx);
        }
        self.learners.phase = Phase::Syncing;
        self.record.advance(cx, &self.learners);
        self.epoch_write = Some(cx.history.enter_epoch(epoch));
        Ok(())
    }

    /// Waits for a quorum to acknowledge NEWLEADER.
    fn establish(&mut self, cx: &mut Context) -> RoleResult {
        let has_entered = self.epoch_write.is_some_and(|it| cx.history.has_passed(it));
        if !has_entered || !self.learners.is_quorum(cx, |it| it.is_synced()) {
            return Ok(());
        }
        info!(epoch = %self.learners.epoch, "a quorum follows");
        self.learners.phase = Phase::Established;
        cx.history.commit(cx.history.last());
        let stays = cx.memberships.keeps_leader(cx.id);
        cx.activate_pending();
        self.record.advance(cx, &self.learners);
        match stays {
            true => Ok(()),
            false => give_up("the new membership needs another leader"),
        }
    }

    /// Commits what a quorum has acknowledged, as Java's `processAck` and `tryToCommit` do.
    fn commit(&mut self, cx: &mut Context) {
        if let Some(version) = cx.memberships.pending.as_ref().map(|it| it.version) {
            let before = self.quorum_acked(cx, &cx.memberships.active);
            let after = self.quorum_acked(cx, cx.memberships.latest());
            if before.min(after) < version {
                let limit = cx.history.floor(Zxid(version.0 - 1)).unwrap_or(Zxid::NONE);
                return self.commit_through(cx, before.min(limit));
            }
            self.learners.successor = self.successor(cx);
            let stays = cx.memberships.keeps_leader(cx.id);
            self.commit_through(cx, version);
            cx.activate_pending();
            if !stays {
                let by = cx.now + cx.settings.tick;
                self.handing_over = Some(HandOver {
                    others_by: by,
                    successor_by: by,
                });
                return;
            }
        }
        self.commit_through(cx, self.quorum_acked(cx, &cx.memberships.active));
    }

    /// A Java follower needs its answers in their place among the commits.
    fn commit_through(&mut self, cx: &mut Context, zxid: Zxid) {
        let zxid = zxid.max(cx.history.committed());
        while let Some(&PendingReply { after, ping, .. }) = self.replies.front() {
            let is_sure = || self.learners.is_quorum(cx, |it| it.answered_ping >= ping);
            if zxid < after || (zxid == after && !is_sure()) {
                break;
            }
            cx.history.commit(after);
            self.learners.advance(cx);
            let reply = self.replies.pop_front().expect("it was at the front");
            if !matches!(reply.origin, Origin::Learner(link) if !self.learners.has(link)) {
                cx.answer(reply.origin, reply.answer);
            }
        }
        cx.history.commit(zxid);
        if self.replies.back().map(|it| it.ping) > Some(self.learners.pings) {
            self.learners.ping(cx);
        }
    }

    /// A quorum that has answered a ping had elected nobody else when the ping was sent.
    fn confirm(&mut self, cx: &mut Context) {
        while let Some((_, sent)) = (self.unanswered_pings)
            .pop_front_if(|(ping, _)| self.learners.is_quorum(cx, |it| it.answered_ping >= *ping))
        {
            cx.confirmed_at = sent;
        }
    }

    /// The last zxid that a quorum of this membership has on disk.
    fn quorum_acked(&self, cx: &Context, membership: &Membership) -> Zxid {
        let acked = |id| match id == cx.id {
            true => Some(cx.history.durable()),
            false => Some(
                self.learners
                    .follower(id)
                    .filter(|it| it.is_synced())?
                    .acked,
            ),
        };
        let candidates = membership.voters().filter_map(acked);
        let held = candidates.filter(|zxid| membership.is_quorum(|id| acked(id) >= Some(*zxid)));
        held.max().unwrap_or(Zxid::NONE)
    }

    fn successor(&self, cx: &Context) -> ServerId {
        let next = cx.memberships.latest();
        let candidates = self.learners.followers().filter(|it| it.is_synced());
        let candidates = candidates.filter(|it| next.may_lead(it.info.id));
        match candidates.max_by_key(|it| (it.acked, it.info.id)) {
            Some(furthest) if !cx.memberships.keeps_leader(cx.id) => furthest.info.id,
            _ => cx.id,
        }
    }

    /// The followers hang up first, which shows that they have the commit.
    fn hand_over(&self, cx: &Context, wait: HandOver) -> RoleResult {
        let has_applied = cx.history.applied() == cx.history.committed();
        let is_awaited =
            |it: &LearnerHandler| cx.now < wait.others_by || it.info.id == self.learners.successor;
        match (has_applied && !self.learners.all().any(is_awaited)) || cx.now > wait.successor_by {
            true => Err(Exit::LeaderChosen(self.learners.successor)),
            false => Ok(()),
        }
    }

    fn check_quorum(&mut self, cx: &mut Context) -> RoleResult {
        let phase = self.learners.phase;
        let is_following = |learner: &LearnerHandler| match (phase, learner.stage) {
            (Phase::Offering, HandlerStage::Agreed { .. }) => acked_epoch_with(learner).is_some(),
            (Phase::Established | Phase::Serving, _) => learner.is_synced(),
            _ => true,
        };
        if self.learners.is_quorum(cx, is_following) {
            self.lacks_quorum_since = None;
            return Ok(());
        }
        let timeout = match phase {
            Phase::Gathering => cx.ensemble().max_epoch_wait,
            Phase::Offering | Phase::Syncing => REDIAL_GRACE,
            Phase::Established | Phase::Serving => return give_up("no quorum follows any more"),
        };
        let may_come = |id| {
            self.learners.counts(cx, id, is_following)
                || !(self.disloyal_voters.contains(&id) || cx.is_known_down(id))
        };
        let is_hopeless = !cx.memberships.is_quorum(may_come);
        cx.counts.disloyal_voter_quits +=
            u64::from(is_hopeless && !self.disloyal_voters.is_empty());
        match is_hopeless || cx.now - *self.lacks_quorum_since.get_or_insert(cx.now) > timeout {
            true => give_up("no quorum has come"),
            false => Ok(()),
        }
    }

    /// `has_data` is `None` for a follower that does not count. A follower without data may have
    /// forgotten a write, so it counts only beside servers that cannot have missed one.
    fn has_quorum_with_data(
        &self,
        cx: &mut Context,
        has_data: impl Fn(&LearnerHandler) -> Option<bool>,
    ) -> bool {
        let has_data = |cx: &Context, id| match id == cx.id {
            true => Some(true),
            false => self.learners.follower(id).and_then(&has_data),
        };
        if !cx.memberships.is_quorum(|id| has_data(cx, id).is_some()) {
            return false;
        }
        let is_sound =
            cx.history.blank || cx.hold_every_write(&cx.record.last_voters, |id| has_data(cx, id));
        // In the first tick the others may just be slower to connect.
        if !is_sound && self.learners.pings > 1 {
            cx.explain_wait(has_data);
        }
        is_sound
    }
}

/// The history in the ACKEPOCH of a learner that has accepted our epoch from us alone.
fn acked_epoch_with(learner: &LearnerHandler) -> Option<(Epoch, Zxid)> {
    match learner.stage {
        HandlerStage::Agreed { current, last } if current != Epoch::NONE && last != Zxid::NONE => {
            Some((current, last))
        }
        _ => None,
    }
}
