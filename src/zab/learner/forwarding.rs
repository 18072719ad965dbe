//! What a learner passes on to the leader for its clients and observers: requests, session
//! revalidations, operators' commands, and the sessions that it has heard from.

use std::collections::{BTreeMap, VecDeque};

use jute::{Command, Forwarded, OpCode, Packet, SessionId, Touch};

use crate::zab::context::Context;
use crate::zab::{LeaderReply, Link, Origin, Revalidation};

/// Keeps a PING within what Java will read.
const MAX_PER_PING: usize = 32 << 10;

#[derive(Default)]
pub struct Forwarding {
    /// The sessions that were touched since we last answered a ping.
    timeouts_ms: BTreeMap<SessionId, i32>,
    syncs: VecDeque<Origin>,
    revalidations: VecDeque<(SessionId, Origin)>,
    /// Who waits for each verdict.
    pub commands: VecDeque<Origin>,
}

impl Forwarding {
    pub fn request(&mut self, cx: &mut Context, link: Link, origin: Origin, request: Forwarded) {
        if request.header.opcode == OpCode::SYNC {
            self.syncs.push_back(origin);
        }
        cx.out.send(link, &Packet::Request(request));
    }

    pub fn revalidate(
        &mut self,
        cx: &mut Context,
        link: Link,
        origin: Origin,
        asked: Revalidation,
    ) {
        let touch = asked.touch();
        if origin == Origin::Local {
            // A touch would follow this packet, with the timeout of the session's previous connection.
            self.timeouts_ms.remove(&touch.session);
        }
        self.revalidations.push_back((touch.session, origin));
        cx.out.send(
            link,
            &match asked {
                Revalidation::Resume(touch) => Packet::Revalidate(touch),
                Revalidation::Claim(claim) => Packet::Claim(claim),
            },
        );
    }

    pub fn command(&mut self, cx: &mut Context, link: Link, origin: Origin, command: Command) {
        self.commands.push_back(origin);
        cx.out.send(link, &Packet::Command(command));
    }

    /// Who has been waiting for this reply.
    pub fn take_origin(&mut self, reply: LeaderReply) -> Option<Origin> {
        let LeaderReply::Revalidated(session, _) = reply else {
            return self.syncs.pop_front();
        };
        let index = self.revalidations.iter().position(|it| it.0 == session)?;
        Some(self.revalidations.remove(index)?.1)
    }

    /// Keeps the longest timeout: an observer may report a connection that the session has left.
    pub fn touch(&mut self, touch: Touch) {
        let noted = self.timeouts_ms.entry(touch.session).or_default();
        *noted = touch.timeout_ms.max(*noted);
    }

    /// One part for each packet. There is always one, since a ping needs its answer.
    pub fn take_touches(&mut self) -> Vec<Vec<Touch>> {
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
        let mut sessions = Forwarding::default();
        for timeout_ms in [2000, 120_000, 2000] {
            sessions.touch(touch(7, timeout_ms));
        }
        assert_eq!(sessions.take_touches(), [[touch(7, 120_000)]]);
        assert_eq!(sessions.take_touches(), [[]]);
    }

    #[test]
    fn many_sessions_take_several_packets() {
        let mut sessions = Forwarding::default();
        (0..=MAX_PER_PING as i64).for_each(|session| sessions.touch(touch(session, 2000)));
        let sizes: Vec<_> = sessions.take_touches().iter().map(Vec::len).collect();
        assert_eq!(sizes, [MAX_PER_PING, 1]);
    }
}
