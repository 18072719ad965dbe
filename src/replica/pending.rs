//! Which connection a transaction answers, found by session and cxid (Java's `CommitProcessor`).
//!
//! Transactions come in the order of this server's requests. But a cxid is unique only within one
//! connection: after a session has moved, its old connection may send the same cxid by another
//! server, and the `SESSION_MOVED` for that looks like an answer to ours. So that error only raises
//! a suspicion. Either the request's own transaction follows, or a `sync` shows that none will.

use std::collections::VecDeque;
use std::sync::Arc;

use jute::{OpCode, RequestHeader, SessionId};

use crate::auth::AuditedWrite;
use crate::session::{Connection, PendingConnect};
use crate::tree::Staged;

/// Who waits for a transaction.
pub enum Waiter {
    Connection(Arc<Connection>, Option<Box<AuditedWrite>>),
    NewSession(PendingConnect),
}

#[derive(Default)]
pub struct PendingWrites {
    writes: VecDeque<(SessionId, RequestHeader, Waiter)>,
    /// How many writes at the front have had a `SESSION_MOVED`.
    suspected: usize,
    /// How many writes have ever left the front.
    removed: u64,
}

/// Give it to [`PendingWrites::confirm_move`] once everything submitted before it is applied.
#[derive(Clone, Copy)]
pub struct SuspectedMove(u64);

impl PendingWrites {
    pub fn push(&mut self, session: SessionId, request: RequestHeader, waiter: Waiter) {
        self.writes.push_back((session, request, waiter));
    }

    pub fn reconfig_callers(&self) -> impl Iterator<Item = SessionId> {
        let reconfigs = self
            .writes
            .iter()
            .filter(|it| it.1.opcode == OpCode::RECONFIG);
        reconfigs.map(|it| it.0)
    }

    /// Whoever asked this server for the transaction.
    pub fn take_waiter(&mut self, txn: &Staged) -> Option<Waiter> {
        let index = self.find(txn)?;
        self.confirm_move(SuspectedMove(self.removed + index as u64));
        self.pop()
    }

    /// For a transaction that says that its session has moved.
    pub fn suspect_move(&mut self, txn: &Staged) -> Option<SuspectedMove> {
        self.find(txn).filter(|index| *index == self.suspected)?;
        self.suspected += 1;
        Some(SuspectedMove(self.removed + self.suspected as u64))
    }

    /// No other transaction has come, so the session has moved. As in Java, that gets no reply.
    pub fn confirm_move(&mut self, suspicion: SuspectedMove) {
        while self.removed < suspicion.0 {
            if let Some(Waiter::Connection(connection, _)) = self.pop() {
                connection.close();
            }
        }
    }

    fn find(&self, txn: &Staged) -> Option<usize> {
        // Servers open and expire sessions unasked, with cxid 0, which a client may use too.
        let is_unasked = |request: &RequestHeader| {
            (txn.opens_session().is_some() && request.opcode != OpCode::CREATE_SESSION)
                || (txn.closes_session() && request.opcode != OpCode::CLOSE_SESSION)
        };
        // A client may repeat an xid. Only the last match is sure to leave no write waiting for ever.
        let mut candidates = self.writes.iter().take(self.suspected + 1);
        candidates.rposition(|(session, request, _)| {
            (*session, request.xid) == (txn.header.session, txn.header.cxid) && !is_unasked(request)
        })
    }

    fn pop(&mut self) -> Option<Waiter> {
        (self.removed, self.suspected) = (self.removed + 1, self.suspected.saturating_sub(1));
        self.writes.pop_front().map(|(.., waiter)| waiter)
    }
}
