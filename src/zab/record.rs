//! The leader's work on the ensemble's record: its id and secret, its members, and which session
//! passwords it issues.
//!
//! The identity is agreed as in Paxos. A leader learns a quorum's records, proposes the latest
//! identity among them or else a new one, and confirms it once a quorum has stored it.

use std::collections::BTreeMap;
use std::time::Instant;

use jute::{
    EnsembleId, EnsembleIdentity, EnsembleRecord, Epoch, Features, LastVoters, LearnerReport,
    MemberRecord, PasswordStep, ServerId, Zxid,
};
use tracing::info;

use super::context::Context;
use super::history::LogPosition;
use super::learner_master::{HandlerStage, LearnerHandler, LearnerMaster, Phase};

#[derive(Default)]
pub struct RecordWriter {
    /// The write of our latest version, until a quorum has stored that.
    unsettled: Option<LogPosition>,
    /// Whether the record has changed under its old version.
    is_adopted: bool,
    /// Whether the record may need a new version.
    is_due: bool,
    /// Learners that the record does not list yet, or never will, and when each was last reported.
    reports: BTreeMap<ServerId, (LearnerReport, Instant)>,
    /// Histories of later epochs, each with the ping whose answers show that we were not deposed.
    later_epochs: BTreeMap<ServerId, (Epoch, i64)>,
    /// The step at which every connected client has been given a new password.
    renewed: Option<PasswordStep>,
    reviewed: Option<(Phase, Zxid)>,
}

impl RecordWriter {
    pub fn on_report(&mut self, report: LearnerReport, now: Instant) {
        let earlier = self.reports.insert(report.id, (report, now));
        self.is_due |= earlier.is_none_or(|(it, _)| it != report);
    }

    pub fn on_later_history(&mut self, id: ServerId, epoch: Epoch, learners: &LearnerMaster) {
        self.later_epochs.insert(id, (epoch, learners.pings + 1));
    }

    pub fn on_passwords_renewed(&mut self, cx: &Context) {
        (self.renewed, self.is_due) = (Some(cx.record.passwords), true);
    }

    /// Whether a quorum has stored what there is to say so far.
    pub fn is_stored_by_quorum(&self) -> bool {
        self.unsettled.is_none()
    }

    /// Takes in what the learners have shown.
    pub fn learn(&mut self, cx: &mut Context, learners: &mut LearnerMaster) {
        let (phase, updates) = (learners.phase, std::mem::take(&mut learners.updates));
        self.is_due |= updates.has_changed;
        for report in updates.reports {
            self.on_report(report, cx.now);
        }
        let rank =
            |it: &EnsembleIdentity| (it.is_confirmed, it.id != EnsembleId::NONE, it.proposed_in);
        for mut theirs in updates.records {
            let ours = &cx.record;
            // A confirmed identity is the same whenever it was proposed.
            let is_same = ours.identity.is_confirmed && theirs.identity.is_confirmed;
            if is_same && theirs.identity.id != ours.identity.id {
                continue;
            }
            let identity = match rank(&theirs.identity) > rank(&ours.identity) && !is_same {
                true => theirs.identity,
                false => ours.identity,
            };
            if phase >= Phase::Syncing || theirs.version <= ours.version {
                theirs = ours.clone();
            } else if ours.passwords == PasswordStep::DERIVED {
                // Derived passwords may have been issued since, under a leader without a record.
                theirs.passwords = theirs.passwords.min(PasswordStep::RENEWING);
            }
            theirs.identity = identity;
            if theirs != *ours {
                cx.save_record(theirs);
                (self.is_adopted, self.is_due) = (true, true);
            }
        }
        // A learner's report could undo the record's refusal of that learner. So the reports of
        // those that the adopted record refuses are dropped.
        if self.is_adopted && phase < Phase::Syncing {
            learners.disconnect_refused(cx);
            self.reports
                .retain(|id, _| learners.all().any(|it| it.info.id == *id));
        }
    }

    /// For a leader that has no data, and so begins an ensemble.
    pub fn begin_ensemble(&mut self, cx: &mut Context) {
        info!("no member has data, so this is a new ensemble");
        let mut record = cx.record.clone();
        for id in cx.memberships.members() {
            record.member_mut(id).must_be_empty = true;
        }
        (cx.record, self.is_adopted) = (record, true);
    }

    /// Writes the next version, if one is due. Each LearnerHandler sends it to its learner.
    pub fn advance(&mut self, cx: &mut Context, learners: &LearnerMaster) {
        if self.unsettled.is_some_and(|it| cx.history.has_passed(it))
            && learners.is_quorum(cx, |it| {
                it.has_stored(&cx.record) || !it.has(Features::RECORD)
            })
        {
            (self.unsettled, self.is_due) = (None, true);
        }
        let is_old = |_: &ServerId, (_, at): &mut (_, Instant)| {
            learners.phase == Phase::Serving && cx.now - *at > cx.ensemble().sync_limit
        };
        self.is_due |= self.reports.extract_if(.., is_old).count() > 0;
        let circumstances = Some((learners.phase, cx.memberships.latest().version));
        let is_due = self.is_due || !self.later_epochs.is_empty() || self.reviewed != circumstances;
        if !is_due || learners.phase < Phase::Syncing {
            return;
        }
        (self.is_due, self.reviewed) = (false, circumstances);

        let mut next = cx.record.clone();
        self.list_members(cx, learners, &mut next);
        if learners.phase >= Phase::Established {
            next.last_voters = voters(cx);
        } else if next.last_voters == LastVoters::Alone {
            next.last_voters = LastVoters::Forming;
        }
        self.agree_on_identity(cx, learners, &mut next.identity);
        next.passwords = self.next_step(cx, learners, &next);
        if std::mem::take(&mut self.is_adopted) || next != cx.record {
            if next.passwords != cx.record.passwords {
                self.renewed = None;
            }
            next.version = next.version.max(learners.epoch.start()).next();
            self.unsettled = Some(cx.save_record(next));
        }
    }

    fn list_members(&mut self, cx: &Context, learners: &LearnerMaster, next: &mut EnsembleRecord) {
        if cx.settings.ensemble.is_none() {
            return;
        }
        let is_listed = |id| cx.memberships.member(id).is_some();
        // Our learners have reached us at our address.
        let own = LearnerReport {
            id: cx.id,
            features: cx.settings.features,
            is_proved: true,
        };
        self.reports.insert(cx.id, (own, cx.now));
        for (id, (report, _)) in self.reports.extract_if(.., |id, _| is_listed(*id)) {
            let member = next.member_mut(id);
            (member.has_joined, member.must_be_empty) = (true, false);
            (member.features, member.refused_epoch) = (report.features, Epoch(0));
            member.is_proved |= report.is_proved;
        }
        // An observer master that keeps no record does not say which observers it has served.
        let is_silent_master =
            |it: &MemberRecord| it.has_joined && !it.features.has(Features::RECORD);
        if cx.ensemble().observer_master_port.is_some() && next.members.iter().any(is_silent_master)
        {
            let members = next.members.iter_mut();
            let observers = members.filter(|it| !cx.memberships.is_voter(it.id));
            observers.for_each(|it| it.must_be_empty = false);
        }
        let is_certain = |_: &ServerId, (_, ping): &mut (Epoch, i64)| {
            learners.is_quorum(cx, |it| it.answered_ping >= *ping)
        };
        for (id, (epoch, _)) in self.later_epochs.extract_if(.., is_certain) {
            next.member_mut(id).refused_epoch = epoch;
        }
        next.members.retain(|it| is_listed(it.id));
        self.reports.remove(&cx.id);
    }

    fn agree_on_identity(
        &self,
        cx: &Context,
        learners: &LearnerMaster,
        next: &mut EnsembleIdentity,
    ) {
        if next.is_confirmed {
            return;
        }
        let is_quorum = |condition: &dyn Fn(&LearnerHandler) -> bool| {
            learners.is_quorum(cx, |it| it.has(Features::RECORD) && condition(it))
        };
        if next.id != EnsembleId::NONE && next.proposed_in == learners.epoch {
            // A member that restarts before it has entered any epoch drops its record.
            next.is_confirmed = learners.phase >= Phase::Established
                && self.is_stored_by_quorum()
                && is_quorum(&|it| it.has_stored(&cx.record) && it.is_synced());
        } else if is_quorum(&|it| it.stage > HandlerStage::Offered) {
            if next.id == EnsembleId::NONE {
                *next = cx.settings.new_identity;
            }
            next.proposed_in = learners.epoch;
        }
    }

    fn next_step(
        &self,
        cx: &Context,
        learners: &LearnerMaster,
        next: &EnsembleRecord,
    ) -> PasswordStep {
        const KEYED: Features = Features::KEYED_PASSWORDS;
        // A learner without keyed passwords is admitted early only if the quorum needs it.
        if learners.all().any(|it| !it.has(KEYED)) {
            return PasswordStep::DERIVED;
        }
        let step = next.passwords;
        // A member that never joined holds up the change to keyed passwords, but does not undo it.
        let can_check = |id| match next.member(id) {
            _ if id == cx.id => cx.settings.features.has(KEYED),
            member => member.features.has(KEYED) || (step.issues_keyed() && !member.has_joined),
        };
        let all_can_check = cx.memberships.members().all(can_check)
            && self.reports.values().all(|(it, _)| it.features.has(KEYED));
        let is_renewed = self.renewed == Some(step);
        match (step, all_can_check) {
            _ if !self.is_stored_by_quorum() => step,
            (PasswordStep::KEYED, false) => PasswordStep::RENEWING,
            (PasswordStep::RENEWING, false) => PasswordStep::REVERTING,
            (PasswordStep::RENEWING, true) if is_renewed => PasswordStep::KEYED,
            (PasswordStep::REVERTING, false) if is_renewed => PasswordStep::DERIVED,
            (PasswordStep::REVERTING | PasswordStep::DERIVED, true)
                if next.identity.is_confirmed =>
            {
                PasswordStep::RENEWING
            }
            _ => step,
        }
    }
}

/// With `reconfig`, or with groups, the membership in force is the better guide.
fn voters(cx: &Context) -> LastVoters {
    let active = &cx.memberships.active;
    match cx.settings.ensemble {
        None => LastVoters::Alone,
        Some(_) if cx.settings.reconfig || active.has_groups() => LastVoters::Current,
        Some(_) => LastVoters::Listed(active.voters().collect()),
    }
}

/// Under a leader that keeps no record, members may come and go unseen, with derived passwords.
pub fn suspended(cx: &Context, epoch: Epoch) -> Option<EnsembleRecord> {
    let mut next = cx.record.clone();
    (next.passwords, next.last_voters) = (PasswordStep::DERIVED, LastVoters::Current);
    for member in &mut next.members {
        (member.features, member.must_be_empty) = (Features::NONE, false);
    }
    let version = next.version.max(epoch.start());
    (next != cx.record).then_some(EnsembleRecord { version, ..next })
}
