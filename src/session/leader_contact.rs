//! What a member knows of its leader, for its connections. They go by it themselves, so that none
//! answers late because the writer thread is busy or has just woken from a pause.

use std::time::{Duration, Instant};

use crate::config::confirmation_limit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeaderContact {
    /// When a leader with a quorum last confirmed the member's sessions.
    pub confirmed_at: Instant,
    pub sync_limit: Duration,
    /// Whether writes wait for a new leader.
    pub is_lost: bool,
}

impl LeaderContact {
    /// When a connection with this session timeout must close, unless a confirmation comes first.
    pub fn closes_at(self, timeout_ms: i32) -> Instant {
        self.confirmed_at + confirmation_limit(timeout_ms, self.sync_limit)
    }
}
