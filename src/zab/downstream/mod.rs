//! The learners of a leader or of an observer master: each is caught up, then kept up to date.

mod feed;
mod plan;

use std::collections::BTreeMap;
use std::time::Instant;

use jute::{EnsembleRecord, Epoch, LearnerInfo, LearnerReport, Packet, ServerId, Zxid};
use tracing::warn;

use super::context::Context;
use super::{Action, Input, Link};
pub use feed::{LearnerHandler, Stage};
use feed::{Term, Transfers};

/// How far the owner has come, which is how far its learners may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// No epoch is chosen yet.
    Gathering,
    Offering,
    /// A quorum has accepted the epoch.
    Syncing,
    /// A quorum has our history, so it is committed.
    Established,
    Serving,
}

#[derive(Debug, Clone, Copy)]
pub struct LearnerStatus {
    pub id: ServerId,
    pub is_observer: bool,
    pub is_synced: bool,
    /// The last commit that it was sent.
    pub sent: Zxid,
    /// The proposals that a synced follower has yet to acknowledge.
    pub lag: Option<u64>,
    pub acked: Zxid,
    /// While it catches up: whether it does so from a snapshot.
    pub takes_snapshot: Option<bool>,
}

/// What learners have said that bears on the ensemble's record.
#[derive(Default)]
pub struct News {
    pub records: Vec<EnsembleRecord>,
    pub reports: Vec<LearnerReport>,
    /// Whether one has come further, has stored the record, or has gone.
    pub has_changed: bool,
}

pub struct LearnerMaster {
    pub phase: Phase,
    pub epoch: Epoch,
    /// Who leads after the next reconfiguration.
    pub successor: ServerId,
    pub pings: i64,
    pub next_ping: Instant,
    learners: BTreeMap<Link, LearnerHandler>,
    news: News,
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
            news: News::default(),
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

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// The log after this zxid is still to be sent to someone.
    pub fn pin(&self) -> Option<Zxid> {
        self.all().filter_map(LearnerHandler::pin).min()
    }

    pub fn admit(&mut self, cx: &mut Context, link: Link, info: LearnerInfo) {
        // What it acknowledged over an earlier link must not count: it may be told to drop that.
        let is_same =
            |(_, it): &(&Link, &LearnerHandler)| it.info.id == info.id && info.id.0 != i64::MAX;
        if let Some((&earlier, _)) = self.learners.iter().find(is_same) {
            self.expel(cx, earlier, "it has connected again");
        }
        let version = info.membership_version;
        self.learners
            .insert(link, LearnerHandler::new(info, cx.now));
        if cx.settings.reconfig && version > cx.memberships.latest().version {
            self.expel(cx, link, "it knows a later membership");
        }
    }

    pub fn expel(&mut self, cx: &mut Context, link: Link, reason: &str) {
        if let Some(learner) = self.learners.remove(&link) {
            warn!(server = %learner.info.id, "a learner is gone: {reason}");
            self.news.has_changed = true;
            cx.out.act(Action::Close(link));
        }
    }

    /// The record may have come to refuse a history since its learner was admitted.
    pub fn expel_strays(&mut self, cx: &mut Context) {
        let learners = self.learners.iter();
        let untouched = learners.filter(|(_, it)| it.stage < Stage::Transferring);
        let refusal = |it: &LearnerHandler| cx.check_history(it.info.id, &it.info.peer).err();
        let strays = untouched.filter_map(|(link, it)| Some((*link, refusal(it)?)));
        for (link, refusal) in strays.collect::<Vec<_>>() {
            self.expel(cx, link, &refusal.to_string());
        }
    }

    pub fn close(&mut self, cx: &mut Context) {
        for link in std::mem::take(&mut self.learners).into_keys() {
            cx.out.act(Action::Close(link));
        }
    }

    pub fn handle(&mut self, cx: &mut Context, link: Link, input: Input) {
        let term = self.term(cx);
        let Some(learner) = self.learners.get_mut(&link) else {
            return;
        };
        let stage = learner.stage;
        let handled = learner.handle(cx, link, term, input, &mut self.news);
        self.news.has_changed |= learner.stage != stage;
        if let Err(reason) = handled {
            self.expel(cx, link, &reason);
        }
    }

    /// Takes each learner as far as it can go, and sends it what is new.
    pub fn advance(&mut self, cx: &mut Context) {
        self.expel_strays(cx);
        let term = self.term(cx);
        let mut transfers = Transfers::default();
        self.all()
            .for_each(|learner| learner.count_in(&mut transfers));
        for (&link, learner) in &mut self.learners {
            learner.advance(cx, link, term, &mut transfers);
            if learner.stage >= Stage::Announced {
                learner.broadcast(cx, link, self.successor);
                // It follows the commits, so a session that it does not bind is known by then.
                learner.send_record(cx, link);
            }
        }
    }

    pub fn keep_time(&mut self, cx: &mut Context) {
        if cx.now < self.next_ping {
            return;
        }
        self.next_ping = cx.now + cx.settings.tick / 2;
        let learners = self.learners.iter_mut();
        let faults = learners.filter_map(|(link, learner)| Some((*link, learner.lateness(cx)?)));
        for (link, reason) in faults.collect::<Vec<_>>() {
            self.expel(cx, link, reason);
        }
        self.ping(cx);
    }

    pub fn ping(&mut self, cx: &mut Context) {
        self.pings += 1;
        for (&link, learner) in &self.learners {
            if learner.stage >= Stage::Announced {
                cx.out.send(link, &Packet::Ping(self.pings));
            }
        }
    }

    fn term(&self, cx: &Context) -> Term {
        Term {
            phase: self.phase,
            epoch: self.epoch,
            end: match self.phase >= Phase::Established {
                true => cx.history.committed(),
                false => cx.history.last(),
            },
        }
    }
}
