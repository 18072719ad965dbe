//! What only the leader does: it turns writes into proposals, and ends sessions and nodes.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::BytesMut;
use jute::{ErrorCode, Malformed, OpCode, RawTxn, RequestHeader, SessionId, TxnHeader, Write};
use tracing::debug;

use super::clock::Now;
use super::joining::HeldReconfig;
use super::reaper::Reaper;
use super::status::Sizes;
use crate::config::Config;
use crate::session::{Submission, Tracker};
use crate::tree::{Requester, Staged, StorageError, TreeWriter};
use crate::zab::{Origin, Peer};

/// Transactions are encoded side by side into blocks of this size.
const TXN_BLOCK_BYTES: usize = 64 << 10;

pub struct Office {
    pub sessions: Tracker<Origin>,
    pub held: Option<HeldReconfig>,
    reaper: Reaper,
    has_local_sessions: bool,
    txn_block: BytesMut,
    sizes: Option<Sizes>,
}

impl Office {
    /// Every session's timeout starts afresh.
    pub fn new(config: &Config, writer: &TreeWriter, now: Instant) -> Self {
        let mut sessions = Tracker::default();
        for (&session, &timeout_ms) in writer.sessions() {
            sessions.open(session, timeout_ms, now);
        }
        Self {
            sessions,
            held: None,
            reaper: Reaper::new(config.reaper.clone(), now),
            has_local_sessions: config.ensemble.as_ref().is_some_and(|it| it.local_sessions),
            txn_block: BytesMut::new(),
            sizes: None,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.reaper.due
    }

    /// A client whose request we hold is not silent: its pings wait behind that.
    pub fn overdue_sessions(&self, now: Instant) -> Vec<SessionId> {
        let mut overdue = self.sessions.overdue(now);
        overdue.retain(|it| {
            self.held
                .as_ref()
                .is_none_or(|held| !held.has_requests_of(*it))
        });
        overdue
    }

    /// The `reconfig` that the requests from there must wait behind.
    pub fn held_from(&mut self, origin: Origin) -> Option<&mut HeldReconfig> {
        self.held.as_mut().filter(|it| it.origin == origin)
    }

    pub fn proposal_sizes(&self) -> Option<Sizes> {
        self.sizes
    }

    /// Every request yields a transaction, unless this leader is about to step down.
    pub fn propose(
        &mut self,
        peer: &mut Peer,
        writer: &mut TreeWriter,
        origin: Origin,
        request: &Submission,
        now: Now,
    ) -> Result<Option<Staged>, StorageError> {
        let (session, RequestHeader { xid, opcode }) = (request.session, request.header);
        let Some(header) = self.next_header(peer, session, xid, now) else {
            return Ok(None);
        };
        let write = match opcode {
            // Older followers forward it, and no server can read it as a transaction.
            OpCode::CHECK => Err(Malformed::Invalid),
            _ => Write::decode(opcode, &request.body),
        };
        let mut membership = Err(ErrorCode::UNIMPLEMENTED);
        match &write {
            Ok(Write::CreateSession(timeout_ms)) if !self.sessions.knows(session) => {
                self.sessions.open(session, *timeout_ms, now.instant);
            }
            Ok(Write::Reconfig(change)) => {
                membership = peer
                    .reconfigured(change, header.zxid)
                    .map(|it| it.to_string());
            }
            _ => {}
        }
        let is_foreign = session.0.to_be_bytes()[0] != peer.id().0 as u8;
        let may_be_local = || {
            self.has_local_sessions
                && (origin == Origin::Local || is_foreign)
                && !write.as_ref().is_ok_and(Write::creates_ephemeral)
        };
        let requester = Requester {
            credentials: &request.credentials,
            session: match self.sessions.check(session, origin) {
                Err(ErrorCode::UNKNOWN_SESSION) if may_be_local() => Ok(()),
                Err(ErrorCode::UNKNOWN_SESSION) => Err(ErrorCode::SESSION_EXPIRED),
                other => other,
            },
            membership: membership
                .as_ref()
                .map(String::as_bytes)
                .map_err(|code| *code),
        };
        // Growing to fit a long one would double it.
        self.txn_block
            .reserve(request.body.len() + TXN_BLOCK_BYTES / 32);
        let staged = writer.prepare(header, &requester, write, &mut self.txn_block)?;
        if staged.closes_session() {
            self.sessions.begin_closing(session);
        }
        self.send(peer, &staged);
        Ok(Some(staged))
    }

    /// Deletes the containers and TTL nodes that are due.
    pub fn reap(
        &mut self,
        peer: &mut Peer,
        writer: &mut TreeWriter,
        staged: &mut VecDeque<(OpCode, Staged)>,
        now: Now,
    ) -> Result<(), StorageError> {
        while let Some(path) = self.reaper.next(writer, now.instant)? {
            let idle_limit = self.reaper.max_never_used_ms();
            if let Some(header) = self.next_header(peer, SessionId::NONE, 0, now)
                && let Some(deletion) =
                    writer.reap(header, &path, idle_limit, &mut self.txn_block)?
            {
                debug!(?path, "reaping");
                self.send(peer, &deletion);
                staged.push_back((OpCode::DELETE_CONTAINER, deletion));
                self.reaper.on_reaped(now.instant);
            }
        }
        Ok(())
    }

    fn next_header(
        &mut self,
        peer: &mut Peer,
        session: SessionId,
        cxid: i32,
        now: Now,
    ) -> Option<TxnHeader> {
        if self.txn_block.capacity() < TXN_BLOCK_BYTES / 16 {
            self.txn_block = BytesMut::with_capacity(TXN_BLOCK_BYTES);
        }
        Some(TxnHeader {
            session,
            cxid,
            zxid: peer.next_zxid()?,
            time_ms: now.wall_ms,
        })
    }

    fn send(&mut self, peer: &mut Peer, staged: &Staged) {
        let (zxid, bytes) = (staged.header.zxid, self.txn_block.split().freeze());
        let last = bytes.len() as u64;
        let (min, max) = self
            .sizes
            .map_or((last, last), |it| (it.min.min(last), it.max.max(last)));
        self.sizes = Some(Sizes { last, min, max });
        peer.propose(RawTxn { zxid, bytes });
    }
}
