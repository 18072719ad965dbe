//! The connection that each session has on this server. A session has at most one.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Instant;

use jute::{OpCode, SessionId, Touch};
use tracing::warn;

use super::context::Context;
use super::pending::PendingWrites;
use crate::session::{
    Connection, ConnectionId, LeaderContact, Password, PendingConnect, SessionKind,
};

const TOUCHES_PER_TURN: usize = 2048;

#[derive(Default)]
pub struct SessionConnections {
    by_session: BTreeMap<SessionId, Connected>,
    /// The callers of a `reconfig` that [`Self::close_outdated`] has left open for their reply.
    spared: BTreeSet<SessionId>,
    accepted: u64,
    /// Where the round of [`Self::take_touches`] goes on.
    next_to_touch: Option<SessionId>,
    /// No connection has a shorter timeout, and no unclaimed one closes sooner.
    shortest_timeout_ms: Option<i32>,
    first_unclaimed: Option<Instant>,
    pub is_draining: bool,
}

struct Connected {
    connection: Arc<Connection>,
    password: Password,
    /// When the client was last heard, as of the last [`Self::take_touches`].
    reported: Instant,
    ownership: Ownership,
}

/// Whether the leader takes the session's writes from this connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Held,
    /// The connection has outlived its leader. It closes at this time, unless a claim is granted.
    Unclaimed(Instant),
    /// The session has resumed on another member. As in Java, this connection may still read.
    Moved,
}

impl SessionConnections {
    /// `None` unless this is the connection that its session has here.
    pub fn ownership(&self, connection: &Connection) -> Option<Ownership> {
        let current = self.by_session.get(&connection.session);
        Some(
            current
                .filter(|it| it.connection.id == connection.id)?
                .ownership,
        )
    }

    pub fn get(&self, session: SessionId) -> Option<&Arc<Connection>> {
        Some(&self.by_session.get(&session)?.connection)
    }

    pub fn is_unclaimed(&self, session: SessionId) -> bool {
        let current = self.by_session.get(&session);
        current.is_some_and(|it| matches!(it.ownership, Ownership::Unclaimed(_)))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.by_session.values().map(|it| &it.connection)
    }

    /// Ends the handshake, and closes the session's earlier connection.
    pub fn accept(&mut self, cx: &mut Context, connect: PendingConnect, kind: SessionKind) {
        let (session, now) = (connect.session, cx.now.instant);
        // Nothing has touched the session since the leader confirmed it, so it may have expired.
        let is_overdue = |(contact, confirmed_at)| {
            now >= LeaderContact {
                confirmed_at,
                ..contact
            }
            .closes_at(connect.timeout_ms)
        };
        if self.is_draining
            || cx
                .service
                .leader
                .read()
                .zip(connect.began)
                .is_some_and(is_overdue)
        {
            return;
        }
        let password = match (kind, connect.password) {
            // Without a quorum this server cannot know which kind of password the others take.
            (SessionKind::ReadOnly, Some(shown)) if cx.passwords.accepts(&connect) => shown,
            (_, shown) => cx.passwords.on_handshake(session, shown, now),
        };
        self.close(session);
        self.accepted += 1;
        let (service, id) = (cx.service.clone(), ConnectionId(self.accepted));
        let connection = Connection::new(
            service,
            id,
            connect.touch(),
            kind,
            connect.peer,
            connect.options,
            now,
        );
        lower(&mut self.shortest_timeout_ms, connect.timeout_ms);
        if connect.accept(connection.clone(), password, kind == SessionKind::ReadOnly) {
            let connected = Connected {
                connection,
                password,
                reported: now,
                ownership: Ownership::Held,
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

    /// Gives the number of connections that it closes.
    fn close_if(&mut self, mut is_due: impl FnMut(SessionId, &mut Connected) -> bool) -> usize {
        let due = (self.by_session).extract_if(.., |session, it| is_due(*session, it));
        due.map(|(_, it)| it.connection.close()).count()
    }

    /// A client learns a password only from a handshake, so it must connect again for a new one.
    pub fn close_outdated(&mut self, cx: &mut Context, spared: BTreeSet<SessionId>) {
        self.close_if(|session, it| {
            let is_current = cx.passwords.issue(session, Some(&it.password)) == it.password;
            if is_current {
                cx.passwords.on_sent(session);
            }
            !is_current && !spared.contains(&session)
        });
        self.spared = spared;
    }

    /// Whether [`Self::close_outdated`] has spared a client that now has its reply.
    pub fn has_answered_spared(&self, pending: &PendingWrites) -> bool {
        let is_waiting = |session: &SessionId| pending.has(*session, OpCode::RECONFIG);
        !self.spared.iter().all(is_waiting)
    }

    pub fn on_leader_lost(&mut self, contact: LeaderContact, too_stale_at: Instant) {
        self.close_if(|_, it| {
            if it.ownership == Ownership::Held {
                it.ownership = Ownership::Unclaimed(
                    contact
                        .closes_at(it.connection.timeout_ms)
                        .min(too_stale_at),
                );
            }
            it.ownership == Ownership::Moved || it.connection.is_closed()
        });
        self.find_first_to_close();
    }

    pub fn on_claimed(&mut self, session: SessionId) {
        (self.by_session.entry(session)).and_modify(|it| it.ownership = Ownership::Held);
    }

    pub fn on_moved(&mut self, session: SessionId) {
        match self.is_unclaimed(session) {
            true => self.close(session),
            false => {
                _ = (self.by_session.entry(session))
                    .and_modify(|it| it.ownership = Ownership::Moved)
            }
        }
    }

    /// When to call [`Self::close_unconfirmed`].
    pub fn deadline(&self, contact: LeaderContact) -> Option<Instant> {
        let first_held = self.shortest_timeout_ms.map(|it| contact.closes_at(it));
        first_held.into_iter().chain(self.first_unclaimed).min()
    }

    pub fn close_unconfirmed(&mut self, contact: LeaderContact, now: Instant) {
        let count = self.close_if(|_, it| {
            now >= contact.closes_at(it.connection.timeout_ms)
                || matches!(it.ownership, Ownership::Unclaimed(at) if now >= at)
        });
        if count > 0 {
            warn!(
                count,
                "closing connections whose sessions no leader has confirmed for a third of their timeout, or for syncLimit"
            );
        }
        self.find_first_to_close();
    }

    fn find_first_to_close(&mut self) {
        (self.shortest_timeout_ms, self.first_unclaimed) = (None, None);
        for it in self.by_session.values() {
            lower(&mut self.shortest_timeout_ms, it.connection.timeout_ms);
            if let Ownership::Unclaimed(at) = it.ownership {
                lower(&mut self.first_unclaimed, at);
            }
        }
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

fn lower<T: Ord + Copy>(least: &mut Option<T>, value: T) {
    *least = Some(least.map_or(value, |it| it.min(value)));
}
