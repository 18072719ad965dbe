//! Which learners a leader or an observer master takes on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jute::{
    EnsembleId, Epoch, Features, LearnerInfo, LearnerReport, Packet, PasswordStep, PeerInfo,
    ServerId,
};

use super::context::Context;
use super::{Action, Link};
use crate::config::Member;

/// How long a learner may wait for us to finish the election that it has finished.
const ELECTION_PATIENCE: Duration = Duration::from_secs(1);
/// A refused link stays open this long, since a closed one would be dialled again at once.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
const MAX_REFUSED: usize = 16;

/// What is known of who is at the other end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// No address is listed for the id that it claims.
    Unlisted,
    /// It claims a listed id, and nothing shows that it is at that address.
    None,
    Address,
    /// By TLS, SASL or `ironkeeper.trustedPeerAddresses`.
    Vouched,
}

/// What the drivers need, beside the memberships, to judge a connection.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allowlist {
    pub invited: BTreeMap<ServerId, Member>,
    /// For these a listed id is no longer enough.
    pub proved: BTreeSet<ServerId>,
}

impl Allowlist {
    /// Whether a connection may speak under this id.
    pub fn takes(&self, id: ServerId, proof: Proof) -> bool {
        proof >= Proof::Address || !self.proved.contains(&id)
    }
}

/// Each gives the cause and the remedy, for the logs at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "server {0} is refused: it is not a member. It gets no data until a reconfig or the \
         leader's zoo.cfg lists it, or TLS, SASL or ironkeeper.trustedPeerAddresses vouches for it"
    )]
    Unlisted(ServerId),
    #[error(
        "server {0} is refused: it does not connect from its listed address, and nothing there \
         confirms the connection. Check that no two servers have the same myid. If it is behind \
         NAT or a proxy, use TLS or SASL, or put the address that it comes from in \
         ironkeeper.trustedPeerAddresses on the other members"
    )]
    WrongAddress(ServerId),
    #[error(
        "server {} holds the data of another ensemble ({}) than server {} ({}), so each refuses \
         the other and keeps its data. On the one that has the wrong volume, {REMEDY}",
        theirs.0, theirs.1, ours.0, ours.1
    )]
    OtherEnsemble {
        theirs: (ServerId, EnsembleId),
        ours: (ServerId, EnsembleId),
    },
    #[error(
        "server {0} is refused, and keeps its data: its history is of epoch {1}, which this \
         ensemble has not had, so it is another ensemble's. On that server, {REMEDY}"
    )]
    LaterEpoch(ServerId, Epoch),
    #[error(
        "server {0} is refused, and keeps its data: the other members began empty without it, \
         and are another ensemble. On server {0}, {REMEDY}"
    )]
    AbsentAtFounding(ServerId),
    #[error(
        "server {0} is not elected: it has come back without the ensemble's id, so its data may be \
         another ensemble's. It can follow once the others have a leader"
    )]
    LostId(ServerId),
}

const REMEDY: &str = "mount the right one, or move ironkeeper-tree, ironkeeper-log and version-2 \
    away so that it starts empty. If its data is the one to serve, move the others' away instead, \
    and start it before them";

pub enum Verdict {
    Admitted,
    /// This server is not leading or serving, as yet.
    Early,
    /// It cannot be judged yet, or cannot check the session passwords that clients still hold.
    Held,
    Refused(Refusal),
    Closed,
}

/// A learner that has introduced itself, and is not yet admitted.
pub struct PendingLearner {
    pub link: Link,
    /// With the features of the link.
    pub info: LearnerInfo,
    pub proof: Proof,
    takes_refusal: bool,
    arrived: Instant,
    until: Instant,
    is_refused: bool,
}

#[derive(Default)]
pub struct PendingLearners {
    waiting: Vec<PendingLearner>,
    /// The latest to be refused, and when. They are running, and will dial again.
    refused: VecDeque<(ServerId, Instant)>,
}

impl PendingLearner {
    /// `established` is the epoch of a leader that a quorum follows.
    pub fn check(&self, cx: &Context, established: Option<Epoch>) -> Result<(), Refusal> {
        let LearnerInfo { id, peer, .. } = &self.info;
        match self.proof {
            Proof::Vouched => {}
            _ if !is_expected(cx, *id) => return Err(Refusal::Unlisted(*id)),
            proof if !cx.allowlist().takes(*id, proof) => return Err(Refusal::WrongAddress(*id)),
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
            is_proved: self.proof >= Proof::Address,
        }
    }

    /// Whether it would tell the clients that come to it that their sessions have expired.
    pub fn would_lose_sessions(&self, cx: &Context) -> bool {
        cx.record.passwords != PasswordStep::DERIVED
            && !self.info.peer.features.has(Features::KEYED_PASSWORDS)
    }

    fn refuse(&mut self, cx: &mut Context, refusal: Refusal) {
        self.is_refused = true;
        match cx.memberships.member(self.info.id) {
            Some(_) => cx.warnings.warn(cx.now, refusal),
            None => cx.warnings.warn_untrusted(cx.now, refusal),
        }
        if self.takes_refusal {
            cx.out
                .send(self.link, &Packet::Refusal(refusal.to_string()));
        }
    }
}

impl PendingLearners {
    pub fn add(&mut self, cx: &Context, link: Link, mut info: LearnerInfo, proof: Proof) {
        let mut features = info.peer.features.shared_with(Features::ALL);
        let takes_refusal = features.has(Features::RECORD);
        if !takes_refusal {
            info.peer = history_of_older(cx, &info);
        }
        // The record holds the secret, and keyed passwords need that.
        if proof < Proof::Address || !takes_refusal {
            features = features
                .without(Features::RECORD)
                .without(Features::KEYED_PASSWORDS);
        }
        info.peer.features = features;
        self.waiting.push(PendingLearner {
            link,
            info,
            proof,
            takes_refusal,
            arrived: cx.now,
            until: cx.now + ELECTION_PATIENCE,
            is_refused: false,
        });
    }

    pub fn remove(&mut self, link: Link) {
        self.waiting.retain(|it| it.link != link);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.iter().map(|it| it.until).min()
    }

    /// Ends the pause of the refused servers that this picks, so that they dial again.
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

    pub fn judge(
        &mut self,
        cx: &mut Context,
        mut verdict: impl FnMut(&mut Context, &PendingLearner) -> Verdict,
    ) {
        let mut paused = self.waiting.iter().filter(|it| it.is_refused).count();
        self.waiting.retain_mut(|it| {
            let verdict = match it.proof {
                // Its address could not be checked when it came.
                Proof::Unlisted if is_expected(cx, it.info.id) => Verdict::Closed,
                _ if it.is_refused => Verdict::Early,
                _ => verdict(cx, it),
            };
            match verdict {
                Verdict::Admitted => return false,
                Verdict::Early if it.is_refused => {}
                // Also one that was held by a term that has ended.
                Verdict::Early => it.until = it.arrived + ELECTION_PATIENCE,
                Verdict::Held => it.until = it.arrived + cx.ensemble().init_limit,
                Verdict::Closed => it.until = cx.now,
                Verdict::Refused(refusal) => {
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

pub(super) fn is_expected(cx: &Context, id: ServerId) -> bool {
    cx.memberships.member(id).is_some() || cx.invited.contains_key(&id)
}

/// Its first packet gives only the epoch that it has accepted. Its vote says more.
fn history_of_older(cx: &Context, info: &LearnerInfo) -> PeerInfo {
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
