//! The connection that each session has on this server. A session has at most one.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Instant;

use jute::{OpCode, SessionId, Touch};

use super::context::Context;
use super::pending::PendingWrites;
use crate::session::{Connection, ConnectionId, Password, PendingConnect, SessionKind};

const TOUCHES_PER_TURN: usize = 2048;

#[derive(Default)]
pub struct SessionConnections {
    by_session: BTreeMap<SessionId, Connected>,
    /// The callers of a `reconfig` that [`Self::close_outdated`] has left open for their reply.
    spared: BTreeSet<SessionId>,
    accepted: u64,
    /// Where the round of [`Self::take_touches`] goes on.
    next_to_touch: Option<SessionId>,
}

struct Connected {
    connection: Arc<Connection>,
    password: Password,
    /// When the client was last heard, as of the last [`Self::take_touches`].
    reported: Instant,
}

impl SessionConnections {
    pub fn is_current(&self, connection: &Connection) -> bool {
        let current = self.by_session.get(&connection.session);
        current.is_some_and(|it| it.connection.id == connection.id)
    }

    /// Ends the handshake, and closes the session's earlier connection.
    pub fn accept(&mut self, cx: &mut Context, connect: PendingConnect, kind: SessionKind) {
        let (session, now) = (connect.session, cx.now.instant);
        let password = cx.passwords.on_handshake(session, connect.password, now);
        self.close(session);
        self.accepted += 1;
        let (service, id) = (cx.service.clone(), ConnectionId(self.accepted));
        let connection = Connection::new(service, id, connect.touch(), kind, connect.peer, now);
        if connect.accept(connection.clone(), password, kind == SessionKind::ReadOnly) {
            let connected = Connected {
                connection,
                password,
                reported: now,
            };
            self.by_session.insert(session, connected);
        }
    }

    pub fn close(&mut self, session: SessionId) {
        self.by_session
            .remove(&session)
            .inspect(|it| it.connection.close());
    }

    pub fn close_all(&mut self) {
        take(&mut self.by_session)
            .values()
            .for_each(|it| it.connection.close());
    }

    /// A client learns a password only from a handshake, so it must connect again for a new one.
    /// The caller of a `reconfig`, which may be what brings the change, first gets its reply.
    pub fn close_outdated(&mut self, cx: &Context, pending: &PendingWrites) {
        self.spared = pending.reconfig_callers().collect();
        let is_due = |session: &SessionId, it: &mut Connected| {
            cx.passwords.issue(*session, Some(&it.password)) != it.password
                && !self.spared.contains(session)
        };
        let due = self.by_session.extract_if(.., is_due);
        due.for_each(|(_, it)| it.connection.close());
    }

    /// Whether [`Self::close_outdated`] has spared a client that now has its reply.
    pub fn has_answered_spared(&self, pending: &PendingWrites) -> bool {
        let is_waiting = |session: &SessionId| pending.has(*session, OpCode::RECONFIG);
        !self.spared.iter().all(is_waiting)
    }

    pub fn is_touching(&self) -> bool {
        self.next_to_touch.is_some()
    }

    /// Who has been heard since the last round, and when, among the next connections of this round.
    /// Closed connections are forgotten.
    pub fn take_touches(&mut self) -> Vec<(Touch, Instant)> {
        let (mut touches, mut closed) = (Vec::new(), Vec::new());
        let first = self.next_to_touch.unwrap_or(SessionId(i64::MIN));
        let mut rest = self.by_session.range_mut(first..);
        for (&session, it) in rest.by_ref().take(TOUCHES_PER_TURN) {
            let (heard, timeout_ms) = (it.connection.last_heard(), it.connection.timeout_ms);
            if replace(&mut it.reported, heard) != heard {
                let touch = Touch {
                    session,
                    timeout_ms,
                };
                touches.push((touch, heard));
            }
            closed.extend(it.connection.is_closed().then_some(session));
        }
        self.next_to_touch = rest.next().map(|it| *it.0);
        for session in closed {
            self.by_session.remove(&session);
        }
        touches
    }
}
