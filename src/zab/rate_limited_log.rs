//! Warnings about conditions that last, which would otherwise fill the log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use tracing::warn;

const REPEAT_AFTER: Duration = Duration::from_secs(60);
/// For each interval. An untrusted host chooses its id, and so could make every message a new one.
const MAX_UNTRUSTED_MESSAGES: usize = 16;
const MAX_MESSAGES: usize = 256;

#[derive(Default)]
pub struct RateLimitedLog {
    logged: BTreeMap<String, Instant>,
}

impl RateLimitedLog {
    pub fn warn(&mut self, now: Instant, message: impl Display) {
        self.warn_within(MAX_MESSAGES, now, message.to_string());
    }

    pub fn warn_untrusted(&mut self, now: Instant, message: impl Display) {
        self.warn_within(MAX_UNTRUSTED_MESSAGES, now, message.to_string());
    }

    fn warn_within(&mut self, limit: usize, now: Instant, message: String) {
        self.logged.retain(|_, at| now - *at < REPEAT_AFTER);
        if self.logged.len() < limit && !self.logged.contains_key(&message) {
            warn!("{message}");
            self.logged.insert(message, now);
        }
    }
}
