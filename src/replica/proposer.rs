//! What only the leader does: it turns writes into proposals, expires sessions, and deletes
//! containers and TTL nodes (Java's `ProposalRequestProcessor` and `LeaderSessionTracker`).

use std::collections::BTreeSet;
use std::time::Instant;

use jute::{ErrorCode, Features, Malformed, OpCode, RESUMED_XID, SessionId, Write, Zxid};
use tracing::info;

use super::container_reaper::ContainerReaper;
use super::context::Context;
use super::leader_queue::{LeaderQueue, QueueKey, Queued, Visit, Wait};
use super::proposals::Proposals;
use crate::meter::{Amount, Count, Span};
use crate::session::{SessionTracker, Submission};
use crate::tree::{CLOSING, Requester, StorageError, UNLIMITED};
use crate::zab::{LeaderReply, Origin, Revalidation};

/// The [cost](crate::tree::Staged::cost) that one turn takes on. What it stages is then still in
/// the processor's cache when it is applied, and the log syncs one part while the next is prepared.
const TURN_COST: u64 = 96 << 10;
/// What a visit adds to a turn even if it proposes nothing: a try may take long before it misses.
const IDLE_VISIT_COST: u64 = TURN_COST / 16;

pub struct Proposer {
    /// The global sessions.
    pub sessions: SessionTracker<Origin>,
    pub proposals: Proposals,
    queue: LeaderQueue,
    /// Who has asked for a `sync` that need not wait in a queue.
    syncs: Vec<Origin>,
    /// Likewise, for revalidations.
    revalidations: Vec<(Origin, Revalidation)>,
    /// The sessions that are marked as closing, and whose `closeSession` is yet to be proposed.
    closing: BTreeSet<SessionId>,
    /// The queue and the session whose `reconfig` waits for new servers. Any other is refused meanwhile.
    inviter: Option<(QueueKey, SessionId)>,
    reaper: ContainerReaper,
}

/// `None` once the request is done with.
type Served = Result<Option<Wait>, StorageError>;

impl Proposer {
    /// Every session's timeout starts afresh.
    pub fn new(cx: &Context) -> Self {
        let mut proposer = Self {
            sessions: SessionTracker::default(),
            proposals: Proposals::default(),
            queue: LeaderQueue::default(),
            syncs: Vec::new(),
            revalidations: Vec::new(),
            closing: BTreeSet::new(),
            inviter: None,
            reaper: ContainerReaper::new(cx.config.reaper.clone(), cx.now.instant),
        };
        for (&session, &timeout_ms) in cx.tree.sessions() {
            proposer.sessions.open(session, timeout_ms, cx.now.instant);
            if timeout_ms == CLOSING {
                proposer.mark_closing(session);
            }
        }
        proposer.adopt_closing();
        proposer
    }

    pub fn has_work(&self, cx: &Context) -> bool {
        !self.syncs.is_empty()
            || !self.revalidations.is_empty()
            || (self.has_room() && self.queue.has_ready(cx))
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        self.reaper.deadline(cx).filter(|_| self.has_room())
    }

    /// Whether learners have sent more than may wait.
    pub fn is_full(&self) -> bool {
        self.queue.is_full()
    }

    fn has_room(&self) -> bool {
        self.proposals.has_room() || self.is_full()
    }

    /// The session whose `reconfig` waits for new servers.
    pub fn reconfig_caller(&self) -> Option<SessionId> {
        self.inviter.map(|it| it.1)
    }

    /// Takes writes and syncs of one session, from a client of this server or from a learner.
    pub fn submit(
        &mut self,
        cx: &Context,
        origin: Origin,
        requests: &mut Vec<Submission>,
        since: Instant,
    ) {
        let Some(first) = requests.first() else {
            return;
        };
        let key = self.queue.key_for(cx, origin, first.session);
        // The reply to a sync names nobody, so a sync that waited would hold up the later ones.
        // It need not wait: a client's sync is submitted only once its writes are answered.
        if let QueueKey::Session(..) = key {
            let syncs = requests.extract_if(.., |it| it.header.opcode == OpCode::SYNC);
            self.syncs.extend(syncs.map(|_| origin));
        }
        if !requests.is_empty() {
            let requests = requests.drain(..).map(|it| Queued::Request(it, since));
            self.queue.push(key, requests);
        }
    }

    /// The reply follows the session's earlier writes, so that none of those can take effect after
    /// the new connection has begun.
    pub fn revalidate(&mut self, cx: &Context, origin: Origin, asked: Revalidation) {
        let session = asked.touch().session;
        let key = self.queue.key_for(cx, origin, session);
        match self.queue.has_session(key, session) {
            true => self.queue.push(key, [Queued::Revalidation(asked)]),
            false => self.revalidations.push((origin, asked)),
        }
    }

    /// Queues the end of each global session that has been silent for its timeout (Java's
    /// `SessionTrackerImpl` and `ZooKeeperServer.expire`).
    pub fn expire_sessions(&mut self, now: Instant) {
        // A client whose request is queued is not silent: its pings wait behind that request.
        for session in self.queue.sessions() {
            self.sessions.renew(session, now);
        }
        self.adopt_closing();
        let expired = self.sessions.expired(now);
        if !expired.is_empty() && !self.queue.has(QueueKey::Expiries) {
            let expiries = expired.into_iter().map(Queued::Expiry);
            self.queue.push(QueueKey::Expiries, expiries);
        }
    }

    /// Takes on the closing sessions for which no request is queued, as after a change of leader.
    fn adopt_closing(&mut self) {
        if self.closing.is_empty() {
            return;
        }
        let queued = BTreeSet::from_iter(self.queue.sessions());
        for &session in self.closing.difference(&queued) {
            let key = QueueKey::Session(Origin::Local, session);
            self.queue.push(key, [Queued::Expiry(session)]);
        }
    }

    /// Makes one turn's proposals.
    pub fn propose(&mut self, cx: &mut Context) -> Result<(), StorageError> {
        for (origin, asked) in std::mem::take(&mut self.revalidations) {
            if !is_gone(cx, origin) {
                self.serve_revalidation(cx, origin, asked)?;
            }
        }
        self.queue.end_waits(cx);
        if self.has_room() && self.queue.len > 0 {
            let waiting = self.queue.len as u64;
            (cx.meter.writer_samples(None)).amount(Amount::WriterQueue, waiting);
            cx.tree.logs_usage = cx.peer.all_have(Features::LOGGED_USAGE);
        }
        let mut end = self.proposals.cost + TURN_COST;
        while self.proposals.cost < end
            && self.has_room()
            && let Some(mut visit) = self.queue.begin_visit()
        {
            let before = self.proposals.cost;
            self.serve(cx, &mut visit)?;
            if self.proposals.cost == before {
                end = end.saturating_sub(IDLE_VISIT_COST + visit.first_bytes() as u64);
            }
            self.queue
                .end_visit(cx, visit, self.proposals.cost - before);
        }
        for origin in self.syncs.drain(..) {
            (cx.peer).reply_after_quorum_check(origin, LeaderReply::Synced);
        }
        match self.has_room() {
            true => self.reaper.reap(cx, &mut self.proposals),
            false => Ok(()),
        }
    }

    fn serve(&mut self, cx: &mut Context, visit: &mut Visit) -> Result<(), StorageError> {
        let (key, due) = (visit.key, visit.due());
        let mut has_invited = self.inviter.take_if(|it| it.0 == key).is_some();
        if has_invited {
            cx.peer.stop_awaiting_invited();
        }
        if is_gone(cx, key.origin()) {
            (0..due).for_each(|_| visit.pop());
            return Ok(());
        }
        let (since, end) = (visit.warm_up(cx, due), self.proposals.cost + TURN_COST);
        while visit.served < due && visit.wait.is_none() && self.proposals.cost < end {
            let served = match &mut visit.requests[0] {
                Queued::Request(request, _) => self.serve_request(cx, key, request, has_invited),
                Queued::Expiry(session) => self.expire(cx, key, *session),
                Queued::Revalidation(asked) => self.serve_revalidation(cx, key.origin(), *asked),
            };
            match served {
                Ok(None) => visit.pop(),
                Ok(wait) => visit.wait = wait,
                Err(StorageError::WouldBlock) => visit.wait = Some(self.queue.prefetch(cx, visit)),
                Err(failure) => return Err(failure),
            }
            has_invited = false;
        }
        if let Some(since) = since.filter(|_| visit.served > 0) {
            let (waited, count) = (cx.now.instant - since, visit.served as u64);
            (cx.meter.writer_samples(None)).time(Span::WriterWait, waited, count);
        }
        Ok(())
    }

    /// A resumption is logged, so that the earlier connection's member and the next leader know of it.
    fn serve_revalidation(
        &mut self,
        cx: &mut Context,
        origin: Origin,
        asked: Revalidation,
    ) -> Served {
        let (touch, now) = (asked.touch(), cx.now.instant);
        let Some(header) = self
            .proposals
            .next_header(cx, touch.session, RESUMED_XID, 0)
        else {
            return Ok(None);
        };
        let is_granted = match asked {
            Revalidation::Claim(claim) => {
                cx.passwords.on_sent(touch.session);
                !self
                    .sessions
                    .has_resumed_after(touch.session, claim.applied)
                    && self.sessions.resume(touch, origin, now)
            }
            Revalidation::Resume(_) => {
                cx.passwords.on_resumed(touch.session, now);
                self.sessions.resume(touch, origin, now)
            }
        };
        if is_granted && matches!(asked, Revalidation::Resume(_)) && cx.ensemble().is_some() {
            // A peer's timeout must not pass for the mark of a closing session.
            let staged = (cx.tree).renew_session(
                header,
                touch.timeout_ms.max(0),
                &mut self.proposals.block,
            )?;
            self.sessions
                .on_resumption_logged(touch.session, header.zxid);
            self.proposals.broadcast(cx, staged);
        }
        let reply = LeaderReply::Revalidated(touch.session, is_granted);
        cx.peer.reply_after_quorum_check(origin, reply);
        Ok(None)
    }

    fn serve_request(
        &mut self,
        cx: &mut Context,
        key: QueueKey,
        request: &mut Submission,
        has_invited: bool,
    ) -> Served {
        let (origin, session) = (key.origin(), request.session);
        match request.header.opcode {
            OpCode::SYNC => {
                (cx.peer).reply_after_quorum_check(origin, LeaderReply::Synced);
                return Ok(None);
            }
            // The owner does not tell an observer master's clients from its observers'. The member
            // closes that connection when it applies the resumption.
            _ if self.sessions.has_resumed_after(session, request.applied) => return Ok(None),
            OpCode::RECONFIG
                if let Ok(Write::Reconfig(change)) = request.decode()
                    && !has_invited
                    && cx.tree.may_reconfigure(&request.credentials)?
                    && cx.peer.invite(&change) =>
            {
                self.inviter = Some((key, session));
                return Ok(Some(Wait::InvitedServers));
            }
            OpCode::CLOSE_SESSION
                if request.header.xid == 0
                    || self.sessions.check(session, origin) != Err(ErrorCode::SESSION_MOVED) =>
            {
                if let Some(wait) = self.close_in_slices(cx, session)? {
                    return Ok(Some(wait));
                }
            }
            _ => {}
        }
        request.take_write(|request, write| self.prepare(cx, origin, request, write))?;
        Ok(None)
    }

    fn expire(&mut self, cx: &mut Context, key: QueueKey, session: SessionId) -> Served {
        let is_due = match key {
            QueueKey::Expiries => self.sessions.is_expired(session, cx.now.instant),
            _ => self.closing.contains(&session),
        };
        if !is_due {
            return Ok(None);
        }
        let mut close = Submission::internal(session, OpCode::CLOSE_SESSION, ());
        let wait = self.serve_request(cx, key, &mut close, false)?;
        if key != QueueKey::Expiries {
            return Ok(wait);
        }
        info!(%session, "the session has expired");
        cx.meter.count(Count::SessionsExpired);
        // The other expiries do not wait for this session's slices.
        if wait.is_some() {
            self.adopt_closing();
        }
        Ok(None)
    }

    /// Takes the next step with a session that has too many ephemerals for its `closeSession`: it
    /// marks the session as closing, or deletes a slice. `None` once the rest fits.
    fn close_in_slices(&mut self, cx: &mut Context, session: SessionId) -> Served {
        let is_marked = self.closing.contains(&session);
        let limit = match is_marked {
            true => 0,
            false if cx.peer.all_have(Features::SLICED_CLOSE) => {
                cx.config.rules.max_ephemerals_per_txn
            }
            false => UNLIMITED,
        };
        // A slice is in no session's name, lest it be taken for the outcome of a request.
        let name = if is_marked { SessionId::NONE } else { session };
        if !cx.tree.has_more_ephemerals(session, limit)? {
            return Ok(None);
        }
        let Some(header) = self.proposals.next_header(cx, name, 0, 0) else {
            return Ok(None);
        };
        let block = &mut self.proposals.block;
        let staged = match is_marked {
            true => cx.tree.delete_ephemerals(header, session, block)?,
            false => Some(cx.tree.mark_closing(header, block)?),
        };
        self.mark_closing(session);
        if let Some(staged) = staged {
            self.proposals.broadcast(cx, staged);
        }
        Ok(Some(Wait::Applied(cx.peer.history().last())))
    }

    fn mark_closing(&mut self, session: SessionId) {
        self.sessions.begin_closing(session);
        self.closing.insert(session);
    }

    /// Every write yields a transaction, unless this leader is about to step down.
    fn prepare(
        &mut self,
        cx: &mut Context,
        origin: Origin,
        request: &Submission,
        decoded: Result<Write, Malformed>,
    ) -> Result<(), StorageError> {
        let (session, write) = (request.session, decoded.as_ref().ok());
        let (xid, bytes) = (request.header.xid, request.body.len());
        let Some(header) = self.proposals.next_header(cx, session, xid, bytes) else {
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
                && request.applied == Zxid::NONE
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
        let block = &mut self.proposals.block;
        let prepare = || cx.tree.prepare(header, &requester, decoded, block);
        let staged = match request.header.opcode {
            // Deleting a session's ephemerals can take long enough to be timed by itself.
            OpCode::CLOSE_SESSION => cx.meter.time_call(Span::PrepareClose, prepare),
            _ => prepare(),
        }?;
        if staged.closes_session() {
            self.sessions.begin_closing(session);
            self.closing.remove(&session);
        }
        if let Some(path) = &staged.exceeded_quota {
            cx.meter.namespaces.table().on_quota_error(path);
        }
        cx.meter.count(Count::Proposals);
        cx.authors.on_proposed(header.zxid, &request.credentials);
        self.proposals.broadcast(cx, staged);
        Ok(())
    }
}

/// A member that has lost its link sends its requests again or has closed their connections, whose
/// clients may have gone on since. So what is queued from that link must never take effect.
fn is_gone(cx: &Context, origin: Origin) -> bool {
    matches!(origin, Origin::Learner(link) if !cx.peer.has_learner(link))
}
