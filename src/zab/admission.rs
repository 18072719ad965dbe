//! Which learners a leader or an observer master takes on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jute::{Epoch, Features, LearnerInfo, LearnerReport, Packet, PasswordStep, PeerInfo, ServerId};

use super::context::Context;
use super::{Action, Link, PeerTrust, Refusal};

/// How long a learner may wait for us to finish the election that it has finished.
const ELECTION_WAIT: Duration = Duration::from_secs(1);
/// A refused link stays open this long, since a closed one would be dialled again at once.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
const MAX_REFUSED: usize = 16;

pub enum Admission {
    Admitted,
    /// This server is not leading or serving, as yet.
    Early,
    /// The learner cannot be checked yet, or cannot check the session passwords in use.
    Held,
    Refused(Refusal),
    Closed,
}

/// A learner that has introduced itself, and is not yet admitted.
pub struct PendingLearner {
    pub link: Link,
    /// Its features are cut down to those that the link may use.
    pub info: LearnerInfo,
    pub trust: PeerTrust,
    takes_refusal: bool,
    arrived: Instant,
    until: Instant,
    is_refused: bool,
}

#[derive(Default)]
pub struct PendingLearners {
    waiting: Vec<PendingLearner>,
    /// The servers that were last refused, and when. They are running, and will dial again.
    refused: VecDeque<(ServerId, Instant)>,
}

impl PendingLearner {
    /// `established` is the epoch of a leader that a quorum follows.
    pub fn check(&self, cx: &Context, established: Option<Epoch>) -> Result<(), Refusal> {
        let LearnerInfo { id, peer, .. } = &self.info;
        match self.trust {
            PeerTrust::Vouched => {}
            _ if !cx.is_expected(*id) => return Err(Refusal::Unlisted(*id)),
            trust if !cx.allowlist().takes(*id, trust) => return Err(Refusal::WrongAddress(*id)),
            _ => {}
        }
        cx.check_history(*id, peer)?;
        match established.is_some_and(|epoch| peer.current_epoch > epoch) {
            true => Err(Refusal::LaterEpoch(*id, peer.current_epoch)),
            false => Ok(()),
        }
    }

    pub fn report(&self) -> LearnerReport {
        LearnerReport {
            id: self.info.id,
            features: self.info.peer.features,
            is_proved: self.trust >= PeerTrust::Address,
        }
    }

    /// Whether this learner would tell its clients that their sessions have expired.
    pub fn would_lose_sessions(&self, cx: &Context) -> bool {
        cx.record.passwords != PasswordStep::DERIVED
            && !self.info.peer.features.has(Features::KEYED_PASSWORDS)
    }

    fn refuse(&mut self, cx: &mut Context, refusal: Refusal) {
        self.is_refused = true;
        match cx.memberships.member(self.info.id) {
            Some(_) => cx.warn(refusal),
            None => cx.warnings.warn_untrusted(cx.now, refusal),
        }
        if self.takes_refusal {
            cx.out
                .send(self.link, &Packet::Refusal(refusal.to_string()));
        }
    }
}

impl PendingLearners {
    pub fn add(&mut self, cx: &Context, link: Link, mut info: LearnerInfo, trust: PeerTrust) {
        let mut features = info.peer.features.shared_with(Features::ALL);
        let takes_refusal = features.has(Features::RECORD);
        if !takes_refusal {
            info.peer = history_from_vote(cx, &info);
        }
        // The record holds the secret, and keyed passwords need that.
        if trust < PeerTrust::Address || !takes_refusal {
            features = features
                .without(Features::RECORD)
                .without(Features::KEYED_PASSWORDS);
        }
        info.peer.features = features;
        self.waiting.push(PendingLearner {
            link,
            info,
            trust,
            takes_refusal,
            arrived: cx.now,
            until: cx.now + ELECTION_WAIT,
            is_refused: false,
        });
    }

    pub fn remove(&mut self, link: Link) {
        self.waiting.retain(|it| it.link != link);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|it| it.until).min()
    }

    /// Ends the pause of the refused servers that `is_wanted` picks, so that they dial again.
    pub fn reconsider(&mut self, now: Instant, is_wanted: impl Fn(ServerId) -> bool) {
        let refused = self.waiting.iter_mut().filter(|it| it.is_refused);
        for pending in refused.filter(|it| is_wanted(it.info.id)) {
            pending.until = now;
        }
    }

    pub fn has_lately_refused(&self, now: Instant, id: ServerId) -> bool {
        let mut refused = self.refused.iter();
        refused.any(|(it, at)| *it == id && now - *at < 2 * REFUSAL_PAUSE)
    }

    pub fn admit_with(
        &mut self,
        cx: &mut Context,
        mut decide: impl FnMut(&mut Context, &PendingLearner) -> Admission,
    ) {
        let mut paused = self.waiting.iter().filter(|it| it.is_refused).count();
        self.waiting.retain_mut(|it| {
            let admission = match it.trust {
                // The learner's address could not be checked when it came.
                PeerTrust::Unlisted if cx.is_expected(it.info.id) => Admission::Closed,
                _ if it.is_refused => Admission::Early,
                _ => decide(cx, it),
            };
            match admission {
                Admission::Admitted => return false,
                Admission::Early if it.is_refused => {}
                // This includes a learner that was held by a role that has ended.
                Admission::Early => it.until = it.arrived + ELECTION_WAIT,
                Admission::Held => it.until = it.arrived + cx.ensemble().init_limit,
                Admission::Closed => it.until = cx.now,
                Admission::Refused(refusal) => {
                    it.refuse(cx, refusal);
                    paused += 1;
                    it.until = cx.now + REFUSAL_PAUSE * (paused <= MAX_REFUSED).into();
                    self.refused.truncate(MAX_REFUSED);
                    self.refused.push_front((it.info.id, cx.now));
                }
            }
            if cx.now >= it.until {
                cx.out.act(Action::Close(it.link));
            }
            cx.now < it.until
        });
    }
}

/// A learner without a record introduces itself with only its accepted epoch. Its vote says more.
fn history_from_vote(cx: &Context, info: &LearnerInfo) -> PeerInfo {
    let accepted_epoch = info.accepted_epoch;
    let voted = cx.peers.get(&info.id);
    let voted = voted.filter(|it| !it.features.has(Features::RECORD));
    PeerInfo {
        is_blank: accepted_epoch == Epoch(0) && voted.is_none_or(|it| it.is_blank),
        accepted_epoch,
        current_epoch: voted.map_or(accepted_epoch, |it| it.current_epoch.min(accepted_epoch)),
        last: voted.map_or(accepted_epoch.start(), |it| it.last),
        ..PeerInfo::default()
    }
}
