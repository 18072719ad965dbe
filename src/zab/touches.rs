//! The sessions that a learner has heard of since it last answered a ping.

use std::collections::BTreeMap;

use jute::{SessionId, Touch};

/// Keeps a PING within what Java will read.
const MAX_PER_PING: usize = 32 << 10;

#[derive(Default)]
pub struct Touches {
    timeouts_ms: BTreeMap<SessionId, i32>,
}

impl Touches {
    /// Keeps the longest timeout, since an observer may report a connection that the session has left.
    pub fn note(&mut self, touch: Touch) {
        let noted = self.timeouts_ms.entry(touch.session).or_default();
        *noted = touch.timeout_ms.max(*noted);
    }

    pub fn forget(&mut self, session: SessionId) {
        self.timeouts_ms.remove(&session);
    }

    /// One part for each packet. There is always one, since a ping needs its answer.
    pub fn take_parts(&mut self) -> Vec<Vec<Touch>> {
        let noted = std::mem::take(&mut self.timeouts_ms).into_iter();
        let mut touches = noted.map(|(session, timeout_ms)| Touch {
            session,
            timeout_ms,
        });
        let count = touches.len().div_ceil(MAX_PER_PING).max(1);
        let parts = (0..count).map(|_| touches.by_ref().take(MAX_PER_PING).collect());
        parts.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn touch(session: i64, timeout_ms: i32) -> Touch {
        Touch {
            session: SessionId(session),
            timeout_ms,
        }
    }

    #[test]
    fn a_session_is_reported_once_with_its_longest_timeout() {
        let mut touches = Touches::default();
        for timeout_ms in [2000, 120_000, 2000] {
            touches.note(touch(7, timeout_ms));
        }
        assert_eq!(touches.take_parts(), [[touch(7, 120_000)]]);
        assert_eq!(touches.take_parts(), [[]]);
    }

    #[test]
    fn many_sessions_take_several_packets() {
        let mut touches = Touches::default();
        (0..=MAX_PER_PING as i64).for_each(|session| touches.note(touch(session, 2000)));
        let sizes: Vec<_> = touches.take_parts().iter().map(Vec::len).collect();
        assert_eq!(sizes, [MAX_PER_PING, 1]);
    }
}
