//! Leader election, as in Java's FastLeaderElection. It only proposes a leader: discovery is what
//! makes the choice safe.

mod candidates;
mod explain;
pub mod links;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jute::{Notification, PeerInfo, PeerState, ServerId, Vote, Zxid};

use super::context::{Context, Exit, RoleResult};
use super::history::LogPosition;
use super::memberships;
use crate::config::Membership;
use candidates::{history_refusal, is_acceptable, is_candidate, is_founding, knows_of_data};

/// How long a quorum waits for a better vote from a server that may be alive (finalizeWait).
const WAIT_FOR_BETTER: Duration = Duration::from_millis(200);
/// The same wait before a new ensemble is founded, since that server may have the only data.
const WAIT_FOR_DATA: Duration = Duration::from_secs(1);
/// A process that is dying may still accept a connection, so a silent voter is dialled again.
const RECHECK_AFTER: Duration = Duration::from_millis(20);
/// Connections are only redialled when there is something to send, so resending must not get rare.
const MAX_RESEND_INTERVAL: Duration = Duration::from_secs(1);
/// An election that takes less needs no explanation.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
/// The pause after a role that never served, so that a lasting fault does not spin.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Election {
    /// Until the log has passed this barrier and this time has come, we have no vote to give.
    begins: Option<(LogPosition, Instant)>,
    early_votes: BTreeMap<ServerId, Notification>,
    own: Vote,
    /// The votes of this round.
    votes: BTreeMap<ServerId, Vote>,
    /// The votes of servers that have a leader, from whichever round.
    out_of_election: BTreeMap<ServerId, (PeerState, Vote)>,
    /// The membership of the last server to say that it leads. It differs from ours while servers
    /// are restarted with more members, one by one.
    leaders_membership: Option<(ServerId, Membership)>,
    /// Who has been answered since our vote last went out. This keeps answers from echoing.
    answered: BTreeSet<ServerId>,
    resend_interval: Duration,
    resend_at: Instant,
    decide_at: Option<Instant>,
    explain_at: Instant,
    /// Who has sent anything during this election.
    heard: BTreeSet<ServerId>,
    is_decided: bool,
    /// Whether our last role ended before it served.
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
            begins: Some((cx.history.barrier(), cx.now + pause)),
            early_votes: BTreeMap::new(),
            own: Vote::NOBODY,
            votes: BTreeMap::new(),
            out_of_election: BTreeMap::new(),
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
            Some((barrier, time)) => cx.history.has_passed(barrier).then_some(time),
            None => self.decide_at.into_iter().chain([self.resend_at]).min(),
        }
    }

    /// Java's `lookForLeader`. Ends once the context's vote is final.
    pub fn advance(&mut self, cx: &mut Context) -> RoleResult {
        match self.decide(cx) {
            true => Err(Exit::LeaderChosen(cx.vote.leader)),
            false => Ok(()),
        }
    }

    fn decide(&mut self, cx: &mut Context) -> bool {
        if let Some((barrier, time)) = self.begins {
            if !cx.history.has_passed(barrier) || cx.now < time {
                return false;
            }
            // What a blank server logged before it could enter an epoch is only part of a history.
            if cx.history.blank && cx.history.last() > cx.history.base() {
                cx.history.truncate(cx.history.base());
                self.begins = Some((cx.history.barrier(), time));
                return false;
            }
            self.begin(cx);
            for (from, notification) in std::mem::take(&mut self.early_votes) {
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
            // A Java peer ignores a worse vote of its own round, and our resends keep resetting its
            // timer. It does answer a vote of a later round.
            let is_silent =
                |id| id != cx.id && !self.votes.contains_key(&id) && !cx.is_unreachable(id);
            if !self.has_quorum(cx, cx.vote) {
                if interval == most && cx.memberships.voters().any(is_silent) {
                    self.enter_round(cx, cx.round.saturating_add(1));
                }
                if cx.now >= self.explain_at + EXPLAIN_AFTER {
                    cx.explain_missing_quorum(|id| self.heard.contains(&id));
                }
                if cx.now >= self.explain_at && self.out_of_election.is_empty() {
                    cx.explain_wait(|cx, id| match id == cx.id {
                        true => Some(!cx.history.blank),
                        false if cx.is_unreachable(id) || !cx.listens_to(id) => None,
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
        cx.has_voted_for_leader = true;
        let is_accounted_for =
            |id| self.votes_for(cx, id, cx.vote) || cx.is_unreachable(id) || !cx.listens_to(id);
        if cx.memberships.voters().all(is_accounted_for) {
            return true;
        }
        let decide_at = self.decide_at.get_or_insert_with(|| {
            self.resend_at = self.resend_at.min(cx.now + RECHECK_AFTER);
            match is_founding(cx, cx.vote) {
                true => cx.now + WAIT_FOR_DATA,
                false => cx.now + WAIT_FOR_BETTER,
            }
        });
        cx.now >= *decide_at
    }

    fn begin(&mut self, cx: &mut Context) {
        // A server that is only about to become a voter may have the latest history. But a Java
        // voter may not know of it, so the others have the first try.
        let stands = cx.memberships.active.may_lead(cx.id) || self.is_retry;
        self.own = match stands && cx.memberships.may_lead(cx.id) {
            true => Vote {
                epoch: cx.history.current_epoch.0.into(),
                zxid: match cx.abstains() || (cx.history.blank && knows_of_data(cx)) {
                    true => Zxid::NONE,
                    false => cx.history.last(),
                },
                leader: cx.id,
            },
            false => Vote::NOBODY,
        };
        self.begins = None;
        self.out_of_election.clear();
        self.enter_round(cx, cx.round.saturating_add(1));
        self.broadcast(cx, Duration::ZERO);
    }

    fn enter_round(&mut self, cx: &mut Context, round: i64) {
        (cx.round, cx.vote) = (round, self.own);
        self.votes.clear();
        self.decide_at = None;
    }

    fn broadcast(&mut self, cx: &mut Context, interval: Duration) {
        self.resend_interval = interval.max(cx.ensemble().min_notification_interval);
        self.resend_at = cx.now + self.resend_interval;
        self.answered.clear();
        cx.notify(cx.memberships.voters().collect::<Vec<_>>());
    }

    pub fn on_notification(&mut self, cx: &mut Context, from: ServerId, message: Notification) {
        let (state, vote, round) = (message.state, message.vote, message.round);
        self.heard.extend(cx.memberships.member(from).map(|_| from));
        if self.begins.is_some() {
            if cx.memberships.member(from).is_some() {
                self.early_votes.insert(from, message);
            }
            return;
        }
        if self.is_decided {
            return;
        }
        // The sender's pre-vote needs to know that we are looking.
        if message.sender.suspects_leader && self.answered.insert(from) {
            cx.notify([from]);
        }
        if !cx.listens_to(from) {
            self.votes.retain(|id, _| cx.listens_to(*id));
            self.out_of_election.retain(|id, _| cx.listens_to(*id));
            return self.on_outsider(cx, from, state);
        }
        // A server announces only the membership that it knows to be committed.
        if cx.settings.reconfig
            && let Ok(membership) = memberships::parse(&message.membership)
            && membership.version > cx.memberships.active.version
        {
            cx.activate(membership);
            self.begin(cx);
        }
        // We can back a candidate from a pending membership only if we have that too.
        if state == PeerState::LOOKING
            && vote > self.own
            && let Some(pending) = memberships::parse_pending(&message.membership)
            && memberships::parse(&message.membership)
                .is_ok_and(|it| it.matches(&cx.memberships.active))
            && pending.version > cx.memberships.latest().version
        {
            cx.set_pending_membership(pending);
        }
        // A vote for us that is not our own dates from a history that we no longer have.
        let counts = cx.memberships.is_voter(from)
            && cx.memberships.is_voter(vote.leader)
            && (vote.leader != cx.id || vote == self.own);
        match state {
            PeerState::LOOKING => {
                // An answer to its pre-vote has not reached its election.
                if self.out_of_election.remove(&from).is_some() {
                    self.answered.remove(&from);
                }
                if round == cx.round {
                    self.votes.remove(&from);
                }
                if let Some(refusal) = history_refusal(cx, vote).filter(|_| vote.leader == from) {
                    cx.warn(refusal);
                }
                if counts && is_candidate(cx, vote) && is_acceptable(cx, vote) {
                    self.on_vote(cx, from, vote, round);
                } else if cx.memberships.is_voter(from) && round > cx.round {
                    // The sender's candidate does not count, but it votes for ours only in its round.
                    self.enter_round(cx, round);
                    self.broadcast(cx, Duration::ZERO);
                }
                if (round, vote) != (cx.round, cx.vote) && self.answered.insert(from) {
                    cx.notify([from]);
                }
            }
            PeerState::FOLLOWING | PeerState::LEADING if counts => {
                if state == PeerState::LEADING && !cx.settings.reconfig {
                    let theirs = memberships::parse(&message.membership).ok();
                    self.leaders_membership = theirs.map(|it| (from, it));
                }
                self.on_out_of_election(cx, from, &message);
            }
            _ => {}
        }
    }

    /// A server whose vote does not count is still told ours, from which it can learn why.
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
            self.votes.insert(from, vote);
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
        let first = ensembles.next();
        let is_one_ensemble = ensembles.all(|it| Some(it) == first);
        let has_data = |id| match cx.peers.get(&id) {
            _ if id == cx.id => Some(false),
            Some(peer) if peer.is_blank => (!cx.is_unreachable(id)).then_some(false),
            Some(_) => (self.votes.get(&id) == Some(&vote)).then_some(true),
            None => None,
        };
        let candidate = cx.peers.get(&vote.leader).filter(|it| !it.is_blank);
        is_one_ensemble
            && candidate.is_some_and(|it| cx.hold_every_write(&it.last_voters, has_data))
    }

    fn on_out_of_election(&mut self, cx: &mut Context, from: ServerId, theirs: &Notification) {
        let (state, vote, round) = (theirs.state, theirs.vote, theirs.round);
        self.out_of_election.insert(from, (state, vote));
        if round == cx.round {
            self.votes.insert(from, vote);
        }
        let is_leading = match self.out_of_election.get(&vote.leader) {
            Some((state, _)) => *state == PeerState::LEADING,
            None => vote.leader == cx.id && round == cx.round,
        };
        // The zxid and the round differ between servers that joined a leader at different times.
        let follows = |id| {
            let theirs = self.out_of_election.get(&id);
            theirs.is_some_and(|(_, it)| (it.leader, it.epoch) == (vote.leader, vote.epoch))
        };
        // To follow is always safe. So we follow a leader that needs us for its quorum
        // (ZOOKEEPER-3109), even with a pending membership that the leader may never have seen.
        let would_follow =
            |id| id == cx.id && vote >= self.own && !cx.history.blank && is_acceptable(cx, vote);
        let has_own_quorum = |(leader, theirs): &(ServerId, Membership)| {
            *leader == vote.leader
                && theirs.voters().all(|id| cx.memberships.is_voter(id))
                && theirs.voters().count() > 1
                && theirs.is_quorum(follows)
        };
        let active = &cx.memberships.active;
        let has_quorum = (vote.leader != cx.id
            && active.is_quorum(|id| follows(id) || would_follow(id)))
            || self.leaders_membership.as_ref().is_some_and(has_own_quorum)
            || (round == cx.round && self.has_quorum(cx, vote));
        if is_leading && has_quorum {
            cx.has_voted_for_leader = cx.vote == vote;
            (cx.round, cx.vote, self.is_decided) = (round, vote, true);
        }
    }

    fn has_quorum(&self, cx: &Context, vote: Vote) -> bool {
        cx.memberships.is_quorum(|id| self.votes_for(cx, id, vote))
    }

    fn votes_for(&self, cx: &Context, id: ServerId, vote: Vote) -> bool {
        match id == cx.id {
            true => cx.vote == vote,
            false => self.votes.get(&id) == Some(&vote),
        }
    }
}
