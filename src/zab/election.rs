//! Fast Leader Election. It only proposes a leader: discovery is what makes the choice safe.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jute::{Notification, PeerInfo, PeerState, ServerId, Vote, Zxid};

use super::candidacy::{is_acceptable, is_candidate, is_founding, knows_of_data, objection};
use super::context::Context;
use super::history::Mark;
use super::memberships;
use crate::config::Membership;

/// How long a quorum waits for a better vote from a server that may be alive.
const WAIT_FOR_BETTER: Duration = Duration::from_millis(200);
/// The same before a new ensemble is founded, since that server may have the only data.
const WAIT_FOR_DATA: Duration = Duration::from_secs(1);
/// A process that is dying may still accept a connection, so a silent voter is dialled again.
const SECOND_LOOK: Duration = Duration::from_millis(20);
/// Connections are only mended when there is something to send, so resending must not get rare.
const MAX_RESEND_INTERVAL: Duration = Duration::from_secs(1);
/// An election that takes less needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
/// After a role that came to nothing, so that a lasting fault does not spin.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Election {
    /// Until the log has passed this mark and this time has come, we have no vote to give.
    begins: Option<(Mark, Instant)>,
    early: BTreeMap<ServerId, Notification>,
    own: Vote,
    /// The votes of this round.
    tally: BTreeMap<ServerId, Vote>,
    /// Those who have a leader, from whichever round.
    settled: BTreeMap<ServerId, (PeerState, Vote)>,
    /// The membership of the last to say that it leads. It is not ours while the servers are
    /// restarted with more members, one by one.
    leaders_membership: Option<(ServerId, Membership)>,
    /// Who has been answered since our vote last went out. It keeps answers from echoing.
    answered: BTreeSet<ServerId>,
    resend_interval: Duration,
    resend_at: Instant,
    decide_at: Option<Instant>,
    explain_at: Instant,
    /// Who has sent anything during this election.
    heard: BTreeSet<ServerId>,
    is_decided: bool,
    /// Whether our last role came to nothing.
    is_retry: bool,
}

impl Election {
    pub fn new(cx: &mut Context, is_retry: bool) -> Self {
        let pause = match (is_retry, cx.counts.elections) {
            (true, _) => RETRY_PAUSE,
            (false, 0) => Duration::ZERO,
            (false, _) => cx.observers_share_of(cx.ensemble().observer_election_delay),
        };
        cx.state = PeerState::LOOKING;
        cx.counts.elections += 1;
        Self {
            begins: Some((cx.history.mark(), cx.now + pause)),
            early: BTreeMap::new(),
            own: Vote::NOBODY,
            tally: BTreeMap::new(),
            settled: BTreeMap::new(),
            leaders_membership: None,
            answered: BTreeSet::new(),
            resend_interval: Duration::ZERO,
            resend_at: cx.now,
            decide_at: None,
            explain_at: cx.now + pause + EXPLAIN_AFTER,
            heard: BTreeSet::new(),
            is_decided: false,
            is_retry,
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        match self.begins {
            Some((mark, time)) => cx.history.has_passed(mark).then_some(time),
            None => Some(
                self.decide_at
                    .map_or(self.resend_at, |at| at.min(self.resend_at)),
            ),
        }
    }

    /// Says whether the context's vote is final.
    pub fn advance(&mut self, cx: &mut Context) -> bool {
        if let Some((mark, time)) = self.begins {
            if !cx.history.has_passed(mark) || cx.now < time {
                return false;
            }
            // What a blank server logged before it could enter an epoch is only part of a history.
            if cx.history.blank && cx.history.last() > cx.history.base() {
                cx.history.truncate(cx.history.base());
                self.begins = Some((cx.history.mark(), time));
                return false;
            }
            self.begin(cx);
            for (from, notification) in std::mem::take(&mut self.early) {
                self.on_notification(cx, from, notification);
            }
        }
        if self.is_decided {
            return true;
        }
        if is_candidate(cx, cx.vote) && !is_acceptable(cx, cx.vote) {
            self.begin(cx);
        }
        if cx.now >= self.resend_at {
            let ensemble = cx.ensemble();
            let most = ensemble.max_notification_interval.min(MAX_RESEND_INTERVAL);
            let interval = (2 * self.resend_interval).min(most);
            // Java answers no worse vote of its own round, and our resending keeps it from
            // resending. A later round makes it speak.
            let is_silent =
                |id| id != cx.id && !self.tally.contains_key(&id) && !cx.contacts.is_absent(id);
            if !self.has_quorum(cx, cx.vote) {
                if interval == most && cx.memberships.voters().any(is_silent) {
                    self.enter_round(cx, cx.round.saturating_add(1));
                }
                if cx.now >= self.explain_at + EXPLAIN_AFTER {
                    cx.explain_missing_quorum(|id| self.heard.contains(&id));
                }
                if cx.now >= self.explain_at && self.settled.is_empty() {
                    cx.explain_wait(|cx, id| match id == cx.id {
                        true => Some(!cx.history.blank),
                        false if cx.contacts.is_absent(id) || !cx.heeds(id) => None,
                        false => cx.peers.get(&id).map(|it| !it.is_blank),
                    });
                }
            }
            self.broadcast(cx, interval);
        }
        if !is_candidate(cx, cx.vote) || !self.has_quorum(cx, cx.vote) {
            self.decide_at = None;
            return false;
        }
        cx.has_backed_leader = true;
        let is_accounted_for =
            |id| self.backs(cx, id, cx.vote) || cx.contacts.is_absent(id) || !cx.heeds(id);
        if cx.memberships.voters().all(is_accounted_for) {
            return true;
        }
        let decide_at = self.decide_at.get_or_insert_with(|| {
            self.resend_at = self.resend_at.min(cx.now + SECOND_LOOK);
            cx.now
                + match is_founding(cx, cx.vote) {
                    true => WAIT_FOR_DATA,
                    false => WAIT_FOR_BETTER,
                }
        });
        cx.now >= *decide_at
    }

    fn begin(&mut self, cx: &mut Context) {
        // One that is only about to become a voter may have the latest history. But a Java voter
        // may not know of it, so the others have the first try.
        let stands = cx.memberships.active.may_lead(cx.id) || self.is_retry;
        self.own = match stands && cx.memberships.may_lead(cx.id) {
            true => Vote {
                epoch: cx.history.current_epoch.0.into(),
                zxid: match cx.history.blank && knows_of_data(cx) {
                    true => Zxid::NONE,
                    false => cx.reported(),
                },
                leader: cx.id,
            },
            false => Vote::NOBODY,
        };
        self.begins = None;
        self.settled.clear();
        self.enter_round(cx, cx.round.saturating_add(1));
        self.broadcast(cx, Duration::ZERO);
    }

    fn enter_round(&mut self, cx: &mut Context, round: i64) {
        (cx.round, cx.vote) = (round, self.own);
        self.tally.clear();
        self.decide_at = None;
    }

    fn broadcast(&mut self, cx: &mut Context, interval: Duration) {
        self.resend_interval = interval.max(cx.ensemble().min_notification_interval);
        self.resend_at = cx.now + self.resend_interval;
        self.answered.clear();
        cx.notify(cx.memberships.voters().collect::<Vec<_>>());
    }

    pub fn on_notification(
        &mut self,
        cx: &mut Context,
        from: ServerId,
        notification: Notification,
    ) {
        let Notification {
            state, vote, round, ..
        } = notification;
        self.heard.extend(cx.memberships.member(from).map(|_| from));
        if self.begins.is_some() {
            if cx.memberships.member(from).is_some() {
                self.early.insert(from, notification);
            }
            return;
        }
        if self.is_decided {
            return;
        }
        if !cx.heeds(from) {
            self.tally.retain(|id, _| cx.heeds(*id));
            self.settled.retain(|id, _| cx.heeds(*id));
            return self.on_outsider(cx, from, state);
        }
        // A server announces only the membership that it knows to be committed.
        if cx.settings.reconfig
            && let Ok(membership) = memberships::parse(&notification.membership)
            && membership.version > cx.memberships.active.version
        {
            cx.activate(membership);
            self.begin(cx);
        }
        // We can back a candidate from a pending membership only if we have that too.
        if state == PeerState::LOOKING
            && vote > self.own
            && let Some(pending) = memberships::parse_pending(&notification.membership)
            && memberships::parse(&notification.membership)
                .is_ok_and(|it| it.matches(&cx.memberships.active))
            && pending.version > cx.memberships.latest().version
        {
            cx.announce(pending);
        }
        // A vote for us that is not our own dates from a history that we no longer have.
        let counts = cx.memberships.is_voter(from)
            && cx.memberships.is_voter(vote.leader)
            && (vote.leader != cx.id || vote == self.own);
        match state {
            PeerState::LOOKING => {
                self.settled.remove(&from);
                if round == cx.round {
                    self.tally.remove(&from);
                }
                if let Some(refusal) = objection(cx, vote).filter(|_| vote.leader == from) {
                    cx.warnings.warn(cx.now, refusal);
                }
                if counts && is_candidate(cx, vote) && is_acceptable(cx, vote) {
                    self.on_vote(cx, from, vote, round);
                } else if cx.memberships.is_voter(from) && round > cx.round {
                    // Its candidate does not count, but it will back ours only in its own round.
                    self.enter_round(cx, round);
                    self.broadcast(cx, Duration::ZERO);
                }
                if (round, vote) != (cx.round, cx.vote) && self.answered.insert(from) {
                    cx.notify([from]);
                }
            }
            PeerState::FOLLOWING | PeerState::LEADING if counts => {
                if state == PeerState::LEADING && !cx.settings.reconfig {
                    let theirs = memberships::parse(&notification.membership).ok();
                    self.leaders_membership = theirs.map(|it| (from, it));
                }
                self.on_settled(cx, from, state, vote, round);
            }
            _ => {}
        }
    }

    /// A server whose word does not count is still told ours, from which it can learn why.
    pub fn on_outsider(&mut self, cx: &mut Context, from: ServerId, state: PeerState) {
        let has_vote = self.begins.is_none() && !self.is_decided;
        if state == PeerState::LOOKING && has_vote && self.answered.insert(from) {
            cx.notify([from]);
        }
    }

    fn on_vote(&mut self, cx: &mut Context, from: ServerId, vote: Vote, round: i64) {
        let before = (cx.round, cx.vote);
        if round > cx.round {
            self.enter_round(cx, round);
        }
        if round == cx.round {
            self.tally.insert(from, vote);
            if !cx.history.blank || is_founding(cx, vote) || self.is_complete(cx, vote) {
                cx.vote = cx.vote.max(vote);
            }
        }
        if (cx.round, cx.vote) != before {
            self.decide_at = None;
            self.broadcast(cx, Duration::ZERO);
        }
    }

    /// Whether the candidate has every committed write, going by its backers that have data.
    fn is_complete(&self, cx: &Context, vote: Vote) -> bool {
        let mut ensembles = cx.peers.values().filter_map(PeerInfo::confirmed_ensemble);
        let is_one_ensemble = ensembles
            .next()
            .is_none_or(|first| ensembles.all(|it| it == first));
        let has_data = |id| match cx.peers.get(&id) {
            _ if id == cx.id => Some(false),
            Some(peer) if peer.is_blank => (!cx.contacts.is_absent(id)).then_some(false),
            Some(_) => (self.tally.get(&id) == Some(&vote)).then_some(true),
            None => None,
        };
        let candidate = cx.peers.get(&vote.leader).filter(|it| !it.is_blank);
        is_one_ensemble
            && candidate.is_some_and(|it| cx.hold_every_write(&it.last_voters, has_data))
    }

    fn on_settled(
        &mut self,
        cx: &mut Context,
        from: ServerId,
        state: PeerState,
        vote: Vote,
        round: i64,
    ) {
        self.settled.insert(from, (state, vote));
        if round == cx.round {
            self.tally.insert(from, vote);
        }
        let is_in_office = match self.settled.get(&vote.leader) {
            Some((state, _)) => *state == PeerState::LEADING,
            None => vote.leader == cx.id && round == cx.round,
        };
        // The zxid and the round differ between servers that joined a leader at different times.
        let follows = |id| {
            let theirs = self.settled.get(&id).map(|(_, it)| (it.leader, it.epoch));
            theirs == Some((vote.leader, vote.epoch))
        };
        // To follow is always safe. So a leader that needs us has us (ZOOKEEPER-3109), and a
        // pending membership, which it may never have seen, does not keep us away.
        let would_follow =
            |id| id == cx.id && vote >= self.own && !cx.history.blank && is_acceptable(cx, vote);
        let has_own_quorum = self
            .leaders_membership
            .as_ref()
            .is_some_and(|(leader, theirs)| {
                let is_part_of_ours = theirs.voters().all(|id| cx.memberships.is_voter(id));
                *leader == vote.leader
                    && is_part_of_ours
                    && theirs.voters().count() > 1
                    && theirs.is_quorum(follows)
            });
        let active = &cx.memberships.active;
        let has_quorum = (vote.leader != cx.id
            && active.is_quorum(|id| follows(id) || would_follow(id)))
            || has_own_quorum
            || (round == cx.round && self.has_quorum(cx, vote));
        if is_in_office && has_quorum {
            cx.has_backed_leader = cx.vote == vote;
            (cx.round, cx.vote, self.is_decided) = (round, vote, true);
        }
    }

    fn has_quorum(&self, cx: &Context, vote: Vote) -> bool {
        cx.memberships.is_quorum(|id| self.backs(cx, id, vote))
    }

    fn backs(&self, cx: &Context, id: ServerId, vote: Vote) -> bool {
        match id == cx.id {
            true => cx.vote == vote,
            false => self.tally.get(&id) == Some(&vote),
        }
    }
}
