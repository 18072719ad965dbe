//! When sessions are touched and checked for expiry. Time that this server loses does not count
//! against its clients.

use std::time::{Duration, Instant};

/// How often in a tick the leader is told which of this server's clients have been heard.
const TOUCHES_PER_TICK: u32 = 4;

pub struct ExpiryTimer {
    tick: Duration,
    pub next_touch: Instant,
    next_expiry: Instant,
    congested_since: Option<Instant>,
}

impl ExpiryTimer {
    pub fn new(tick: Duration, now: Instant) -> Self {
        Self {
            tick,
            next_touch: now,
            next_expiry: now + tick,
            congested_since: None,
        }
    }

    /// Expiry is put off while the server `is_congested`, since its learners' pings go unread.
    pub fn is_touch_due(&mut self, is_congested: bool, now: Instant) -> bool {
        let interval = self.tick / TOUCHES_PER_TICK;
        self.congested_since = is_congested.then(|| self.congested_since.unwrap_or(now));
        if self.congested_since.is_some_and(|it| now - it > interval) {
            self.next_expiry = now + self.tick;
        }
        let is_due = now >= self.next_touch;
        if is_due {
            self.next_touch = now + interval;
        }
        is_due
    }

    /// A check that comes over a tick late is left out: this server has stalled, not its clients.
    pub fn is_expiry_due(&mut self, now: Instant) -> bool {
        now >= self.next_expiry
            && now - std::mem::replace(&mut self.next_expiry, now + self.tick) <= self.tick
    }
}
