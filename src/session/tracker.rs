//! Which sessions are alive, as far as the server that decides their expiry knows.

use std::time::{Duration, Instant};

use ahash::HashMap;
use jute::{ErrorCode, SessionId};

#[derive(Default)]
pub struct Tracker {
    sessions: HashMap<SessionId, Tracked>,
}

struct Tracked {
    timeout: Duration,
    last_heard: Instant,
    /// Its last transaction is proposed, and not yet applied.
    closing: bool,
}

impl Tracker {
    pub fn open(&mut self, session: SessionId, timeout_ms: i32, now: Instant) {
        self.sessions.insert(
            session,
            Tracked {
                timeout: duration(timeout_ms),
                last_heard: now,
                closing: false,
            },
        );
    }

    /// A client may negotiate another timeout when it reconnects.
    pub fn touch(&mut self, session: SessionId, timeout_ms: i32, heard: Instant) {
        if let Some(tracked) = self
            .sessions
            .get_mut(&session)
            .filter(|tracked| heard >= tracked.last_heard)
        {
            (tracked.timeout, tracked.last_heard) = (duration(timeout_ms), heard);
        }
    }

    /// Whether the session may write.
    pub fn check(&self, session: SessionId) -> Result<(), ErrorCode> {
        match self.sessions.get(&session) {
            None => Err(ErrorCode::UNKNOWN_SESSION),
            Some(tracked) if tracked.closing => Err(ErrorCode::SESSION_EXPIRED),
            Some(_) => Ok(()),
        }
    }

    pub fn begin_closing(&mut self, session: SessionId) {
        if let Some(tracked) = self.sessions.get_mut(&session) {
            tracked.closing = true;
        }
    }

    pub fn forget(&mut self, session: SessionId) {
        self.sessions.remove(&session);
    }

    /// The sessions that have been silent for their whole timeout.
    pub fn overdue(&self, now: Instant) -> Vec<SessionId> {
        let is_overdue =
            |tracked: &Tracked| !tracked.closing && now >= tracked.last_heard + tracked.timeout;
        let mut overdue: Vec<_> = self
            .sessions
            .iter()
            .filter(|(_, tracked)| is_overdue(tracked))
            .map(|(id, _)| *id)
            .collect();
        overdue.sort_unstable();
        overdue
    }
}

fn duration(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_lasts_its_latest_timeout_from_when_it_was_last_heard() {
        let (start, session) = (Instant::now(), SessionId(7));
        let at = |ms| start + Duration::from_millis(ms);
        let mut tracker = Tracker::default();
        tracker.open(session, 100, at(0));
        tracker.touch(session, 200, at(50));
        tracker.touch(session, 100, at(40));
        assert_eq!(tracker.overdue(at(249)), []);
        assert_eq!(tracker.overdue(at(250)), [session]);

        tracker.begin_closing(session);
        assert_eq!(tracker.overdue(at(250)), []);
        assert_eq!(tracker.check(session), Err(ErrorCode::SESSION_EXPIRED));
    }
}
