//! Which connection a transaction answers, found by session and cxid (Java's `CommitProcessor`).
//!
//! A session's transactions come in the order of its requests. But a cxid is unique only within one
//! connection: after a session has moved, its old connection may send the same cxid by another
//! server, and the `SESSION_MOVED` for that looks like an answer to ours. So that error only raises
//! a suspicion. Either the request's own transaction follows, or a `sync` shows that none will.
//!
//! That `sync` can pass a request that has to wait at the leader. The connection then closes without
//! need, which tells its client no untruth.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use ahash::HashMap;
use jute::{OpCode, RequestHeader, SessionId};
use tokio::sync::oneshot;

use crate::auth::AuditedWrite;
use crate::session::{Connection, PendingConnect, Submission};
use crate::tree::{Credentials, Failure, Staged};

/// Who waits for a transaction.
pub enum Waiter {
    Connection(Arc<Connection>, Option<Box<AuditedWrite>>),
    NewSession(Box<PendingConnect>),
    /// A local session turns global, which needs no reply.
    Upgrade,
    Operator(oneshot::Sender<Option<Failure>>),
}

struct PendingWrite {
    number: u64,
    header: RequestHeader,
    /// For another leader. A standalone server has none.
    copy: Option<Submission>,
    waiter: Waiter,
}

#[derive(Default)]
pub struct PendingWrites {
    /// Only sessions that have some.
    sessions: HashMap<SessionId, SessionWrites>,
    /// How many writes have ever been added, which numbers them.
    added: u64,
}

#[derive(Default)]
struct SessionWrites {
    writes: VecDeque<PendingWrite>,
    /// How many writes at the front have had a `SESSION_MOVED`.
    suspected: usize,
}

/// Give it to [`PendingWrites::confirm_move`] once everything submitted before it is applied.
#[derive(Clone, Copy)]
pub struct SuspectedMove(SessionId, u64);

impl PendingWrites {
    pub fn extend<'a>(
        &mut self,
        session: SessionId,
        writes: impl IntoIterator<Item = (&'a Submission, Waiter)>,
        keeps_copies: bool,
    ) {
        let pending = &mut self.sessions.entry(session).or_default().writes;
        let writes = writes.into_iter();
        pending.reserve(writes.size_hint().1.unwrap_or(0));
        for (request, waiter) in writes {
            self.added += 1;
            pending.push_back(PendingWrite {
                number: self.added,
                header: request.header,
                copy: keeps_copies.then(|| request.undecoded()),
                waiter,
            });
        }
        if pending.is_empty() {
            self.sessions.remove(&session);
        }
    }

    /// Whether a request of this kind is pending for the session.
    pub fn has(&self, session: SessionId, opcode: OpCode) -> bool {
        let pending = self.sessions.get(&session);
        pending.is_some_and(|it| it.writes.iter().any(|it| it.header.opcode == opcode))
    }

    /// In the order of their ids.
    pub fn sessions(&self) -> BTreeSet<SessionId> {
        self.sessions.keys().copied().collect()
    }

    /// Whether its session's pending writes are this connection's, with none of them in doubt.
    pub fn are_all_from(&self, connection: &Connection) -> bool {
        let is_from = |it: &PendingWrite| match &it.waiter {
            Waiter::Connection(sender, _) => sender.id == connection.id,
            Waiter::NewSession(_) | Waiter::Operator(_) => false,
            Waiter::Upgrade => true,
        };
        let pending = self.sessions.get(&connection.session);
        pending.is_none_or(|it| it.suspected == 0 && it.writes.iter().all(is_from))
    }

    pub fn to_send_again(&self, session: SessionId) -> Vec<Submission> {
        let writes = self
            .sessions
            .get(&session)
            .into_iter()
            .flat_map(|it| &it.writes);
        writes
            .flat_map(|it| &it.copy)
            .map(Submission::undecoded)
            .collect()
    }

    /// Closes the connections that wait for the session's writes.
    pub fn abandon(&mut self, session: SessionId) {
        self.confirm_move(SuspectedMove(session, u64::MAX));
    }

    pub fn reconfig_callers(&self) -> impl Iterator<Item = SessionId> {
        let sessions = self.sessions.keys().copied();
        sessions.filter(|it| self.has(*it, OpCode::RECONFIG))
    }

    /// Those with which this member's client has asked for the transaction.
    pub fn credentials_for(&self, txn: &Staged) -> Option<&Arc<Credentials>> {
        let pending = self.sessions.get(&txn.header.session)?;
        Some(
            &pending.writes[pending.find(txn)?]
                .copy
                .as_ref()?
                .credentials,
        )
    }

    /// Whoever asked this server for the transaction.
    pub fn take_waiter(&mut self, txn: &Staged) -> Option<Waiter> {
        let pending = self.sessions.get_mut(&txn.header.session)?;
        (0..pending.find(txn)?).for_each(|_| pending.drop_moved());
        let waiter = pending.pop();
        if pending.writes.is_empty() {
            self.sessions.remove(&txn.header.session);
        }
        waiter
    }

    /// For a transaction that says that its session has moved.
    pub fn suspect_move(&mut self, txn: &Staged) -> Option<SuspectedMove> {
        let pending = self.sessions.get_mut(&txn.header.session)?;
        let index = pending.find(txn).filter(|it| *it == pending.suspected)?;
        pending.suspected += 1;
        Some(SuspectedMove(
            txn.header.session,
            pending.writes[index].number,
        ))
    }

    /// No other transaction has come, so the session has moved.
    pub fn confirm_move(&mut self, SuspectedMove(session, through): SuspectedMove) {
        let Some(pending) = self.sessions.get_mut(&session) else {
            return;
        };
        while pending
            .writes
            .front()
            .is_some_and(|it| it.number <= through)
        {
            pending.drop_moved();
        }
        if pending.writes.is_empty() {
            self.sessions.remove(&session);
        }
    }
}

impl SessionWrites {
    fn find(&self, txn: &Staged) -> Option<usize> {
        // Servers open and expire sessions unasked, with cxid 0, which a client may use too.
        let is_unasked = |request: &RequestHeader| {
            (txn.opens_session().is_some() && request.opcode != OpCode::CREATE_SESSION)
                || (txn.closes_session() && request.opcode != OpCode::CLOSE_SESSION)
        };
        // A client may repeat an xid. Only the last match is sure to leave no write waiting for ever.
        let mut candidates = self.writes.iter().take(self.suspected + 1);
        candidates.rposition(|it| it.header.xid == txn.header.cxid && !is_unasked(&it.header))
    }

    /// As in Java, a write whose session has moved gets no reply.
    fn drop_moved(&mut self) {
        if let Some(Waiter::Connection(connection, _)) = self.pop() {
            connection.close();
        }
    }

    fn pop(&mut self) -> Option<Waiter> {
        self.suspected = self.suspected.saturating_sub(1);
        self.writes.pop_front().map(|it| it.waiter)
    }
}
