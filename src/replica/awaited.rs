//! Which of this server's clients a transaction answers.
//!
//! Transactions come in the order of their requests, and name only a session and an xid. After a
//! session has moved, its old connection may send the same xid by another server, and the error
//! for that looks like ours. So such an error only raises a doubt, which what follows settles.

use std::collections::VecDeque;
use std::sync::Arc;

use jute::{OpCode, RequestHeader, SessionId, TxnHeader};

use super::PendingConnect;
use crate::auth::AuditedWrite;
use crate::session::Client;

pub enum Awaiter {
    Client(Arc<Client>, Option<Box<AuditedWrite>>),
    NewSession(PendingConnect),
}

#[derive(Default)]
pub struct Awaited {
    entries: VecDeque<Entry>,
    /// How many at the front are in doubt.
    doubted: usize,
    /// How many have ever left the front.
    gone: u64,
}

struct Entry {
    session: SessionId,
    request: RequestHeader,
    awaiter: Awaiter,
}

/// Give it to [`Awaited::settle`] once everything that was submitted before it is applied.
#[derive(Clone, Copy)]
pub struct Doubt(u64);

impl Awaited {
    pub fn expect(&mut self, session: SessionId, request: RequestHeader, awaiter: Awaiter) {
        self.entries.push_back(Entry {
            session,
            request,
            awaiter,
        });
    }

    pub fn sessions_awaiting(&self, opcode: OpCode) -> impl Iterator<Item = SessionId> {
        let entries = self.entries.iter();
        entries
            .filter(move |it| it.request.opcode == opcode)
            .map(|it| it.session)
    }

    /// Whoever asked for this transaction here.
    pub fn claim(&mut self, txn: &TxnHeader, opcode: OpCode) -> Option<Awaiter> {
        let index = self.find(txn, opcode)?;
        self.settle(Doubt(self.gone + index as u64));
        self.pop()
    }

    /// For a transaction that says that its session has moved.
    pub fn doubt(&mut self, txn: &TxnHeader, opcode: OpCode) -> Option<Doubt> {
        self.find(txn, opcode)
            .filter(|index| *index == self.doubted)?;
        self.doubted += 1;
        Some(Doubt(self.gone + self.doubted as u64))
    }

    /// No other transaction has come, so the session has moved. As in Java, that gets no reply.
    pub fn settle(&mut self, doubt: Doubt) {
        while self.gone < doubt.0 {
            if let Some(Awaiter::Client(client, _)) = self.pop() {
                client.close();
            }
        }
    }

    fn find(&self, txn: &TxnHeader, opcode: OpCode) -> Option<usize> {
        self.entries.iter().take(self.doubted + 1).position(|it| {
            it.session == txn.session
                && it.request.xid == txn.cxid
                && [it.request.opcode, OpCode::ERROR].contains(&opcode)
        })
    }

    fn pop(&mut self) -> Option<Awaiter> {
        (self.gone, self.doubted) = (self.gone + 1, self.doubted.saturating_sub(1));
        self.entries.pop_front().map(|entry| entry.awaiter)
    }
}
