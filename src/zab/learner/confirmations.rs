//! A learner's requests for its leader's word that the sessions of its clients are safe.

use std::time::{Duration, Instant};

use jute::{ConfirmRequest, Packet};

use crate::zab::Link;
use crate::zab::context::Context;

pub struct Confirmations {
    /// Requests give their times since this one, so the leader's clock plays no part.
    origin: Instant,
    next_request: Instant,
    was_leaving: bool,
}

impl Confirmations {
    pub fn new(now: Instant) -> Self {
        Self {
            origin: now,
            next_request: now,
            was_leaving: false,
        }
    }

    /// Call it once the touches are sent. Pings for a `sync` come far more often than is needed.
    pub fn request(&mut self, cx: &mut Context, link: Link) {
        if cx.now < self.next_request && self.was_leaving == cx.is_leaving {
            return;
        }
        self.was_leaving = cx.is_leaving;
        self.next_request = cx.now + cx.settings.heartbeat / 2;
        let request = ConfirmRequest {
            sent_us: (cx.now - self.origin).as_micros() as u64,
            applied: cx.history.applied(),
            is_leaving: cx.is_leaving,
        };
        cx.out.send(link, &Packet::Confirm(request));
    }

    /// Gives the time that the confirmation has taken.
    pub fn on_confirmed(&self, cx: &mut Context, sent_us: u64) -> Duration {
        let sent = self.origin + Duration::from_micros(sent_us).min(cx.now - self.origin);
        cx.confirmed_at = cx.confirmed_at.max(sent);
        cx.now - sent
    }
}
