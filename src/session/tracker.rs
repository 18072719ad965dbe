//! Which sessions are alive and when each expires, on the server that decides that (Java's
//! `SessionTrackerImpl` and `ExpiryQueue`).

use std::time::{Duration, Instant};

use ahash::HashMap;
use jute::{ErrorCode, SessionId, Touch, Zxid};

/// An `Owner` is the server, or the link to it, by which a session's requests come.
pub struct SessionTracker<Owner> {
    sessions: HashMap<SessionId, Tracked<Owner>>,
}

struct Tracked<Owner> {
    /// `None` until the session is first used.
    owner: Option<Owner>,
    timeout: Duration,
    expiry: Instant,
    /// The session's `closeSession`, or the mark that it is closing, has been proposed.
    closing: bool,
    /// The last resumption that this leader has proposed.
    resumed_at: Zxid,
}

impl<Owner> Tracked<Owner> {
    fn is_expired(&self, now: Instant) -> bool {
        !self.closing && now >= self.expiry
    }
}

impl<Owner> Default for SessionTracker<Owner> {
    fn default() -> Self {
        Self {
            sessions: HashMap::default(),
        }
    }
}

impl<Owner: Copy + PartialEq> SessionTracker<Owner> {
    pub fn knows(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    pub fn count(&self) -> usize {
        self.sessions.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = SessionId> {
        self.sessions.keys().copied()
    }

    pub fn expiries(&self) -> Vec<(SessionId, Instant)> {
        let each = self.sessions.iter();
        each.map(|(id, it)| (*id, it.expiry)).collect()
    }

    /// Gives every session its whole timeout again.
    pub fn restart(&mut self, now: Instant) {
        self.sessions
            .values_mut()
            .for_each(|it| it.expiry = now + it.timeout);
    }

    /// Gives one session its whole timeout again.
    pub fn renew(&mut self, session: SessionId, now: Instant) {
        if let Some(tracked) = self.sessions.get_mut(&session) {
            tracked.expiry = now + tracked.timeout;
        }
    }

    pub fn open(&mut self, session: SessionId, timeout_ms: i32, now: Instant) {
        let timeout = duration(timeout_ms);
        self.sessions.insert(
            session,
            Tracked {
                owner: None,
                timeout,
                expiry: now + timeout,
                closing: false,
                resumed_at: Zxid::ZERO,
            },
        );
    }

    /// Java's `touchSession`. It never brings the expiry nearer: the report may be of an earlier
    /// connection, whose timeout was shorter.
    pub fn touch(&mut self, session: SessionId, timeout_ms: i32, heard: Instant) {
        let timeout = duration(timeout_ms);
        if let Some(tracked) = self.sessions.get_mut(&session)
            && heard + timeout > tracked.expiry
        {
            (tracked.timeout, tracked.expiry) = (timeout, heard + timeout);
        }
    }

    /// Whether the session may write by way of this owner (Java's `checkSession`).
    pub fn check(&mut self, session: SessionId, owner: Owner) -> Result<(), ErrorCode> {
        let tracked = self.sessions.get_mut(&session);
        let tracked = tracked.ok_or(ErrorCode::UNKNOWN_SESSION)?;
        if tracked.closing {
            return Err(ErrorCode::SESSION_EXPIRED);
        }
        match *tracked.owner.get_or_insert(owner) == owner {
            true => Ok(()),
            false => Err(ErrorCode::SESSION_MOVED),
        }
    }

    /// Moves a session to another owner, with the timeout negotiated there. Says whether it is alive.
    pub fn resume(&mut self, touch: Touch, owner: Owner, now: Instant) -> bool {
        let tracked = self.sessions.get_mut(&touch.session);
        let Some(alive) = tracked.filter(|it| !it.closing) else {
            return false;
        };
        (alive.owner, alive.timeout) = (Some(owner), duration(touch.timeout_ms));
        alive.expiry = now + alive.timeout;
        true
    }

    pub fn on_resumption_logged(&mut self, session: SessionId, zxid: Zxid) {
        (self.sessions.entry(session)).and_modify(|it| it.resumed_at = zxid);
    }

    /// Whether a member that has applied this far has yet to learn that the session has moved.
    pub fn has_resumed_after(&self, session: SessionId, applied: Zxid) -> bool {
        applied != Zxid::NONE
            && (self.sessions.get(&session)).is_some_and(|it| it.resumed_at > applied)
    }

    pub fn begin_closing(&mut self, session: SessionId) {
        if let Some(tracked) = self.sessions.get_mut(&session) {
            tracked.closing = true;
        }
    }

    pub fn forget(&mut self, session: SessionId) {
        self.sessions.remove(&session);
    }

    pub fn is_expired(&self, session: SessionId, now: Instant) -> bool {
        (self.sessions.get(&session)).is_some_and(|it| it.is_expired(now))
    }

    /// The sessions that have been silent for their whole timeout.
    pub fn expired(&self, now: Instant) -> Vec<SessionId> {
        let mut expired: Vec<_> = self
            .sessions
            .iter()
            .filter(|(_, tracked)| tracked.is_expired(now))
            .map(|(id, _)| *id)
            .collect();
        expired.sort_unstable();
        expired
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
        let mut tracker = SessionTracker::default();
        tracker.open(session, 100, at(0));
        tracker.touch(session, 200, at(50));
        tracker.touch(session, 100, at(40));
        assert_eq!(tracker.expired(at(249)), []);
        assert_eq!(tracker.expired(at(250)), [session]);

        tracker.begin_closing(session);
        assert_eq!(tracker.expired(at(250)), []);
        assert_eq!(tracker.check(session, ()), Err(ErrorCode::SESSION_EXPIRED));
    }

    #[test]
    fn only_a_resumption_brings_the_expiry_nearer() {
        let (start, session) = (Instant::now(), SessionId(7));
        let at = |ms| start + Duration::from_millis(ms);
        let mut tracker = SessionTracker::default();
        tracker.open(session, 1000, at(0));
        tracker.touch(session, 100, at(10));
        assert_eq!(tracker.expiries(), [(session, at(1000))]);

        let shorter = Touch {
            session,
            timeout_ms: 100,
        };
        assert!(tracker.resume(shorter, (), at(30)));
        assert_eq!(tracker.expiries(), [(session, at(130))]);

        tracker.touch(session, 100, at(50));
        tracker.touch(session, 1000, at(40));
        assert_eq!(tracker.expiries(), [(session, at(1040))]);
    }
}
