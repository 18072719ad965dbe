//! What only the leader does: it turns writes into proposals, expires sessions, and deletes
//! containers and TTL nodes (Java's `ProposalRequestProcessor` and `LeaderSessionTracker`).

use std::time::Instant;

use bytes::BytesMut;
use jute::{ErrorCode, OpCode, RawTxn, SessionId, Touch, TxnHeader, Write};
use tracing::{debug, info};

use super::container_reaper::ContainerReaper;
use super::context::Context;
use super::held_reconfig::{HeldReconfig, HeldRequest};
use super::status::Sizes;
use crate::meter::{Count, Span};
use crate::session::{SessionTracker, Submission};
use crate::tree::{Requester, Staged, StorageError};
use crate::zab::{LeaderReply, Origin};

/// Transactions are encoded side by side into blocks of this size.
const TXN_BLOCK_BYTES: usize = 64 << 10;

pub struct Proposer {
    /// The global sessions.
    pub sessions: SessionTracker<Origin>,
    pub proposal_sizes: Option<Sizes>,
    held: Option<Box<HeldReconfig>>,
    reaper: ContainerReaper,
    txn_block: BytesMut,
}

impl Proposer {
    /// Every session's timeout starts afresh.
    pub fn new(cx: &Context) -> Self {
        let mut sessions = SessionTracker::default();
        for (&session, &timeout_ms) in cx.tree.sessions() {
            sessions.open(session, timeout_ms, cx.now.instant);
        }
        Self {
            sessions,
            proposal_sizes: None,
            held: None,
            reaper: ContainerReaper::new(cx.config.reaper.clone(), cx.now.instant),
            txn_block: BytesMut::new(),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.reaper.due
    }

    /// The session whose `reconfig` waits for new servers.
    pub fn reconfig_caller(&self) -> Option<SessionId> {
        self.held.as_ref().map(|it| it.request.session)
    }

    /// Takes a write or a `sync`, from a client of this server or from a learner.
    pub fn submit(
        &mut self,
        cx: &mut Context,
        origin: Origin,
        request: Submission,
    ) -> Result<(), StorageError> {
        if let Some(held) = self.held_from(origin) {
            held.push(HeldRequest::Submission(request));
        } else if request.header.opcode == OpCode::SYNC {
            cx.peer
                .reply_after_quorum_check(origin, LeaderReply::Synced);
        } else if let Some(Write::Reconfig(change)) = request.body.write()
            && cx.tree.may_reconfigure(&request.credentials)?
            && cx.peer.invite(change)
        {
            self.held = Some(HeldReconfig::new(origin, request).into());
        } else {
            self.propose(cx, origin, request)?;
        }
        Ok(())
    }

    /// Every write yields a transaction, unless this leader is about to step down.
    fn propose(
        &mut self,
        cx: &mut Context,
        origin: Origin,
        request: Submission,
    ) -> Result<(), StorageError> {
        let (session, write) = (request.session, request.body.write());
        let Some(header) = self.next_header(cx, session, request.header.xid) else {
            return Ok(());
        };
        let mut membership = Err(ErrorCode::UNIMPLEMENTED);
        match write {
            Some(Write::CreateSession(timeout_ms)) if !self.sessions.knows(session) => {
                self.sessions.open(session, *timeout_ms, cx.now.instant);
            }
            Some(Write::Reconfig(change)) => {
                let changed = cx.peer.reconfigured(change, header.zxid);
                membership = changed.map(|it| it.to_string().into_bytes());
            }
            _ => {}
        }
        let is_foreign = session.0.to_be_bytes()[0] != cx.peer.id().0 as u8;
        let may_be_local = || {
            cx.ensemble().is_some_and(|it| it.local_sessions)
                && (origin == Origin::Local || is_foreign)
                && !write.is_some_and(Write::creates_ephemeral)
        };
        let requester = Requester {
            credentials: &request.credentials,
            session: match self.sessions.check(session, origin) {
                Err(ErrorCode::UNKNOWN_SESSION) if may_be_local() => Ok(()),
                Err(ErrorCode::UNKNOWN_SESSION) => Err(ErrorCode::SESSION_EXPIRED),
                other => other,
            },
            membership: membership.as_deref().map_err(|code| *code),
        };
        // Growing the block to fit a long transaction would double it.
        let block = &mut self.txn_block;
        block.reserve(request.body.bytes().len() + TXN_BLOCK_BYTES / 32);
        let prepare =
            || (request.body).into_write(|it| cx.tree.prepare(header, &requester, it, block));
        let staged = match request.header.opcode {
            // Deleting a session's ephemerals can take long enough to be timed by itself.
            OpCode::CLOSE_SESSION => cx.meter.time_call(Span::PrepareClose, prepare),
            _ => prepare(),
        }?;
        if staged.closes_session() {
            self.sessions.begin_closing(session);
        }
        if let Some(path) = &staged.exceeded_quota {
            cx.meter.namespaces.table().on_quota_error(path);
        }
        cx.meter.count(Count::Proposals);
        self.broadcast(cx, staged);
        Ok(())
    }

    /// The reply follows the session's earlier writes, so that none of those can take effect after
    /// the new connection has begun.
    pub fn revalidate(&mut self, cx: &mut Context, origin: Origin, touch: Touch) {
        let Touch { session, .. } = touch;
        if let Some(held) = self.held_from(origin)
            && held.sessions.contains(&session)
        {
            return held.push(HeldRequest::Revalidation(touch));
        }
        let is_alive = self.sessions.resume(touch, origin, cx.now.instant);
        cx.passwords.on_resumed(session, cx.now.instant);
        (cx.peer).reply_after_quorum_check(origin, LeaderReply::Revalidated(session, is_alive));
    }

    /// Expires each global session that has been silent for its timeout, by proposing its
    /// `closeSession` (Java's `SessionTrackerImpl` and `ZooKeeperServer.expire`).
    pub fn expire_sessions(&mut self, cx: &mut Context) -> Result<(), StorageError> {
        for session in self.sessions.expired(cx.now.instant) {
            // A client whose request is held is not silent: its pings wait behind that request.
            if !self.held.iter().any(|it| it.sessions.contains(&session)) {
                info!(%session, "the session has expired");
                cx.meter.count(Count::SessionsExpired);
                let close = Submission::internal(session, OpCode::CLOSE_SESSION, ());
                self.propose(cx, Origin::Local, close)?;
            }
        }
        Ok(())
    }

    /// Proposes the held `reconfig` once it need wait no longer. Says whether it did.
    pub fn release_reconfig(&mut self, cx: &mut Context) -> Result<bool, StorageError> {
        let Some(held) = (self.held).take_if(|it| it.is_full() || !cx.peer.awaits_invited()) else {
            return Ok(false);
        };
        cx.peer.stop_awaiting_invited();
        for session in held.sessions {
            self.sessions.renew(session, cx.now.instant);
        }
        let origin = held.origin;
        // A member that has lost its link has closed the connections that were waiting.
        if matches!(origin, Origin::Learner(link) if !cx.peer.has_learner(link)) {
            return Ok(false);
        }
        self.propose(cx, origin, held.request)?;
        for later in held.later {
            match later {
                HeldRequest::Submission(request) => self.submit(cx, origin, request)?,
                HeldRequest::Revalidation(touch) => self.revalidate(cx, origin, touch),
            }
        }
        Ok(true)
    }

    /// Deletes the containers and TTL nodes that are due.
    pub fn reap(&mut self, cx: &mut Context) -> Result<(), StorageError> {
        while let Some(path) = self.reaper.next(&cx.tree, cx.now.instant)? {
            let idle_limit = self.reaper.max_never_used_ms();
            if let Some(header) = self.next_header(cx, SessionId::NONE, 0)
                && let Some(deletion) =
                    cx.tree
                        .reap(header, &path, idle_limit, &mut self.txn_block)?
            {
                debug!(?path, "reaping");
                self.broadcast(cx, deletion);
                self.reaper.on_reaped(cx.now.instant);
            }
        }
        Ok(())
    }

    /// The `reconfig` that the requests from this origin must wait behind.
    fn held_from(&mut self, origin: Origin) -> Option<&mut HeldReconfig> {
        self.held.as_deref_mut().filter(|it| it.origin == origin)
    }

    fn next_header(
        &mut self,
        cx: &mut Context,
        session: SessionId,
        cxid: i32,
    ) -> Option<TxnHeader> {
        if self.txn_block.capacity() < TXN_BLOCK_BYTES / 16 {
            self.txn_block = BytesMut::with_capacity(TXN_BLOCK_BYTES);
        }
        Some(TxnHeader {
            session,
            cxid,
            zxid: cx.peer.next_zxid()?,
            time_ms: cx.now.wall_ms,
        })
    }

    /// Hands the transaction that has just been encoded to Zab, and its changes to the applier.
    /// `Replica::advance` then sends it to the log and the followers, and applies it once committed.
    fn broadcast(&mut self, cx: &mut Context, staged: Staged) {
        let (zxid, bytes) = (staged.header.zxid, self.txn_block.split().freeze());
        let last = bytes.len() as u64;
        let (min, max) =
            (self.proposal_sizes).map_or((last, last), |it| (it.min.min(last), it.max.max(last)));
        self.proposal_sizes = Some(Sizes { last, min, max });
        cx.peer.propose(RawTxn { zxid, bytes });
        cx.staged.push_back(staged);
    }
}
