//! Notices a silent leader, and asks the other voters before that leads to an election (Raft's
//! pre-vote).

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jute::{Features, Notification, PeerState, ServerId};
use tracing::{info, warn};

use crate::zab::context::{Context, RoleResult, give_up};

/// On a quick and steady link. With the election, it fits a third of the shortest default session.
const MIN_SILENCE: Duration = Duration::from_millis(750);
/// The limit grows to this many times a gap that has lately come this often. A single outage
/// says nothing about a link.
const GAP_FACTOR: u32 = 3;
const GAP_COUNT: usize = 3;
/// A gap or a round trip counts for between one and two of these.
const SAMPLE_PERIOD: Duration = Duration::from_secs(30);

pub struct FailureDetector {
    /// Leaves out the time in which this server was itself held up.
    silence: Duration,
    checked: Instant,
    next_notice: Instant,
    /// The voters that have said during this silence that they do not hear our leader either, each
    /// until its word is too old.
    suspicious: BTreeMap<ServerId, Instant>,
    /// Of the last period, and of this one.
    samples: [LinkSamples; 2],
    period_began: Instant,
}

#[derive(Clone, Copy, Default)]
struct LinkSamples {
    /// The shortest first.
    longest_gaps: [Duration; GAP_COUNT],
    /// The shortest, since a longer one has waited behind data.
    round_trip: Option<Duration>,
}

impl FailureDetector {
    pub fn new(now: Instant) -> Self {
        Self {
            silence: Duration::ZERO,
            checked: now,
            next_notice: now,
            suspicious: BTreeMap::new(),
            samples: Default::default(),
            period_began: now,
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        is_on(cx).then(|| self.checked + cx.settings.heartbeat)
    }

    /// A heartbeat has come from the leader, or anything else.
    pub fn on_heard(&mut self, cx: &Context) {
        self.count_silence(cx);
        self.suspicious.clear();
        let (gap, longest) = (
            std::mem::take(&mut self.silence),
            &mut self.samples[1].longest_gaps,
        );
        if gap > longest[0] {
            longest[0] = gap;
            longest.sort_unstable();
        }
    }

    pub fn on_round_trip(&mut self, time: Duration) {
        let shortest = &mut self.samples[1].round_trip;
        *shortest = Some(shortest.map_or(time, |it| it.min(time)));
    }

    pub fn on_notification(&mut self, cx: &Context, from: ServerId, theirs: &Notification) {
        let has_left = theirs.state == PeerState::LOOKING || theirs.vote.leader != cx.vote.leader;
        if has_left || theirs.sender.suspects_leader {
            self.suspicious.insert(from, cx.now + self.limit(cx));
        } else {
            self.suspicious.remove(&from);
        }
    }

    pub fn is_silent(&self, cx: &Context) -> bool {
        self.silence > self.limit(cx) && is_on(cx)
    }

    /// Tells the others when the leader is silent, and ends the role once a quorum agrees.
    pub fn ask_voters(&mut self, cx: &mut Context) -> RoleResult {
        let (leader, suspects) = (cx.vote.leader, self.is_silent(cx));
        let has_changed = std::mem::replace(&mut cx.suspects_leader, suspects) != suspects;
        match (has_changed, suspects) {
            (true, true) => warn!(%leader, "the leader is silent; asking the other voters"),
            (true, false) => info!(%leader, "the leader is heard again"),
            _ => {}
        }
        if has_changed || (suspects && cx.now >= self.next_notice) {
            self.next_notice = cx.now + cx.settings.heartbeat;
            let others = cx.memberships.members().filter(|id| *id != leader);
            cx.notify(Vec::from_iter(others));
        }
        let is_fresh = |id| self.suspicious.get(&id).is_some_and(|it| cx.now < *it);
        let agrees = |id| id != leader && (id == cx.id || is_fresh(id));
        if suspects && cx.memberships.is_quorum(agrees) {
            return give_up("a quorum does not hear the leader");
        }
        Ok(())
    }

    pub fn count_silence(&mut self, cx: &Context) {
        let elapsed = cx.now.saturating_duration_since(self.checked);
        self.silence += elapsed.min(2 * cx.settings.heartbeat);
        self.checked = cx.now;
        if cx.now >= self.period_began + SAMPLE_PERIOD {
            (self.samples, self.period_began) = ([self.samples[1], Default::default()], cx.now);
        }
    }

    /// However long this gets, the link to the leader ends after `syncLimit`.
    fn limit(&self, cx: &Context) -> Duration {
        let [last, this] = self.samples;
        let round_trip = last.round_trip.into_iter().chain(this.round_trip).min();
        // A confirmation also waits for the leader's next ping.
        let distance = (round_trip.unwrap_or_default()).saturating_sub(cx.settings.heartbeat);
        MIN_SILENCE.max(GAP_FACTOR * last.longest_gaps[0].max(this.longest_gaps[0])) + 2 * distance
    }
}

/// The record may be older than a leader that has since become Java.
fn is_on(cx: &Context) -> bool {
    let leader = cx.peers.get(&cx.vote.leader);
    cx.has_failover() && leader.is_none_or(|it| it.features.has(Features::FAILOVER))
}
