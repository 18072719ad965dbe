//! Times the replay at a start, elections, catching up, outages and stalls, for the metrics.

use std::time::{Duration, Instant};

use jute::Zxid;

use super::context::Context;
use super::status::Mode;
use super::timeline::distance;
use crate::meter::{Amount, Span};

#[derive(Default)]
pub struct RoleTimers {
    /// When the replay began, and its last zxid.
    replay: Option<(Instant, Zxid)>,
    election: Stopwatch,
    catch_up: Stopwatch,
    outage: Stopwatch,
    stall: Stopwatch,
    leading: Stopwatch,
}

#[derive(Default)]
struct Stopwatch(Option<Instant>);

impl Stopwatch {
    /// Gives the time for which it has run, when it stops.
    fn run_while(&mut self, condition: bool, now: Instant) -> Option<Duration> {
        let since = self.0.take();
        self.0 = condition.then(|| since.unwrap_or(now));
        since.filter(|_| !condition).map(|since| now - since)
    }
}

impl RoleTimers {
    pub fn new(cx: &Context) -> Self {
        Self {
            replay: Some((cx.now.instant, cx.peer.history().applicable())),
            ..Self::default()
        }
    }

    pub fn leading_since(&self) -> Option<Instant> {
        self.leading.0
    }

    /// `applied` counts the transactions since the start.
    pub fn update(&mut self, cx: &Context, mode: Option<Mode>, applied: u64) {
        let has_quorum = mode.is_some_and(|mode| mode != Mode::ReadOnly);
        let (is_looking, now) = (cx.peer.leader().is_none(), cx.now.instant);
        let caught_up = match mode {
            Some(Mode::Follower) => Some(Span::FollowerSync),
            Some(Mode::Observer) => Some(Span::ObserverSync),
            _ => None,
        };
        let outage = cx.ensemble().map(|_| Span::Outage);
        let is_stalled = cx.tree.is_flush_behind();
        self.leading.run_while(mode == Some(Mode::Leader), now);
        for (stopwatch, condition, span) in [
            (&mut self.election, is_looking, Some(Span::Election)),
            (&mut self.catch_up, !is_looking && !has_quorum, caught_up),
            (&mut self.outage, !has_quorum, outage),
            (&mut self.stall, is_stalled, Some(Span::StoreStall)),
        ] {
            if let Some((took, span)) = stopwatch.run_while(condition, now).zip(span) {
                cx.meter.time(span, took);
                if span == Span::Outage && mode == Some(Mode::Leader) {
                    cx.meter.time(Span::LeaderOutage, took);
                }
            }
        }
        let zxid = cx.peer.history().applied();
        if let Some((began, through)) = self.replay.take_if(|it| zxid >= it.1) {
            let mut samples = cx.meter.writer_samples(None);
            samples.time(Span::Replay, now - began, 1);
            samples.amount(
                Amount::Replayed,
                applied.saturating_sub(distance(through, zxid)),
            );
        }
    }
}
