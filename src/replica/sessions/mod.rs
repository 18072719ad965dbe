//! The sessions of this server's clients: opening and resuming them, submitting their writes, and
//! expiring the local ones. The [`Proposer`](super::proposer::Proposer) expires global sessions.

mod failover;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use jute::{Features, OpCode, SessionId, Touch, Zxid};
use tokio::sync::oneshot;
use tracing::{info, warn};

pub use failover::leader_contact;

use super::connections::{Ownership, SessionConnections};
use super::context::Context;
use super::handshakes::HandshakeQueue;
use super::pending::{PendingWrites, SuspectedMove, Waiter};
use super::revalidations::{PendingRevalidations, Revalidator};
use super::role::ServingRole;
use crate::meter::Count;
use crate::session::{
    Connection, PendingConnect, SessionIds, SessionKind, SessionTracker, Submission,
};
use crate::tree::{CLOSING, Credentials, Failure, Staged};
use crate::zab::{LeaderReply, Origin, Revalidation};

const EXPIRIES_PER_TURN: usize = 256;

pub struct Sessions {
    pub handshakes: HandshakeQueue,
    /// The sessions that only this server knows.
    pub local: SessionTracker<()>,
    /// The local sessions that were found expired, and are yet to be ended.
    expiring: Vec<SessionId>,
    ids: SessionIds,
    pub connections: SessionConnections,
    writes: PendingWrites,
    syncs: VecDeque<SyncWaiter>,
    revalidations: PendingRevalidations,
}

/// Who waits for a `sync` that this server has submitted.
enum SyncWaiter {
    Connection(Arc<Connection>),
    SuspectedMove(SuspectedMove),
    /// The password seems wrong, but this server may be behind with the ensemble's record.
    WrongPassword(PendingConnect),
    /// The session is alive, but writes of its earlier connection may still be on their way.
    Revalidated(PendingConnect),
    Operator(oneshot::Sender<()>),
}

impl Sessions {
    pub fn new(cx: &Context) -> Self {
        Self {
            handshakes: HandshakeQueue::new(&cx.config.clients, cx.now),
            local: SessionTracker::default(),
            expiring: Vec::new(),
            ids: SessionIds::new(cx.peer.id().0 as u8, cx.now.wall_ms),
            connections: SessionConnections::default(),
            writes: PendingWrites::default(),
            syncs: VecDeque::new(),
            revalidations: PendingRevalidations::default(),
        }
    }

    /// Java's `ZooKeeperServer.processConnectRequest`.
    pub fn on_connect_request(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        mut connect: PendingConnect,
    ) {
        connect.began = Some(cx.now.instant);
        let history = cx.peer.history();
        let (seen, mut known) = (connect.last_zxid_seen, history.applied());
        match role {
            _ if self.connections.is_draining => return,
            ServingRole::Unavailable { .. } => {
                self.handshakes.hold(connect);
                return;
            }
            ServingRole::ReadOnly if connect.read_only != Some(true) => return,
            ServingRole::Leader(_) if cx.ensemble().is_some_and(|it| !it.leader_serves) => {
                return;
            }
            ServingRole::ReadOnly | ServingRole::Standalone(_) => {}
            // Java's replies may give the start of the epoch, which no transaction has.
            _ => known = known.max(history.current_epoch.start()),
        }
        if seen > known {
            info!(peer = %connect.peer, %seen, %known, "refusing a client that has seen more than this server");
        } else if connect.session == SessionId::NONE {
            self.create_session(cx, role, connect);
        } else if cx.passwords.accepts(&connect) || matches!(role, ServingRole::Standalone(_)) {
            self.resume_session(cx, role, connect);
        } else if cx.peer.shares_record() && !role.is_read_only() {
            self.sync(
                cx,
                role,
                connect.session,
                SyncWaiter::WrongPassword(connect),
            );
        } else if !role.is_read_only() || self.local.knows(connect.session) {
            connect.refuse_as_expired();
        }
        // Without a quorum this server cannot know which passwords the others issue.
    }

    fn create_session(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        mut connect: PendingConnect,
    ) {
        let session = self.ids.mint(|id| cx.tree.sessions().contains_key(&id));
        connect.session = session;
        if let Some(kind) = local_kind(cx, role) {
            self.local.open(session, connect.timeout_ms, cx.now.instant);
            self.connections.accept(cx, connect, kind);
            return;
        }
        let request = Submission::internal(session, OpCode::CREATE_SESSION, connect.timeout_ms);
        let waiter = Waiter::NewSession(connect.into());
        self.writes.extend(session, [(&request, waiter)], false);
        role.submit_own(cx, request);
    }

    /// Submits an operator's write, in a session that is opened before it and closed after it.
    pub fn submit_in_own_session(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        write: impl FnOnce(SessionId) -> Submission,
        outcome: oneshot::Sender<Option<Failure>>,
    ) {
        let session = self.ids.mint(|id| cx.tree.sessions().contains_key(&id));
        let (write, timeout_ms) = (write(session), cx.config.clients.max_session_timeout_ms);
        let pending = [(&write, Waiter::Operator(outcome))];
        self.writes.extend(session, pending, true);
        let mut requests = vec![
            Submission::internal(session, OpCode::CREATE_SESSION, timeout_ms),
            write,
            Submission::internal(session, OpCode::CLOSE_SESSION, ()),
        ];
        role.submit(cx, Origin::Local, &mut requests, cx.now.instant);
    }

    fn resume_session(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        connect: PendingConnect,
    ) {
        if !cx.passwords.accepts(&connect) {
            return connect.refuse_as_expired();
        }
        cx.meter.count(Count::SessionsResumed);
        let touch = connect.touch();
        self.connections.close(touch.session);
        match local_kind(cx, role) {
            // Until the claim is answered, writes of the earlier connection may yet take effect.
            Some(_) if self.local.knows(touch.session) && self.revalidations.has(touch.session) => {
            }
            Some(kind) if self.local.resume(touch, (), cx.now.instant) => {
                self.connections.accept(cx, connect, kind);
            }
            // Without a quorum this server cannot know that any other session has expired.
            Some(kind @ SessionKind::ReadOnly) => self.accept_if_open(cx, connect, kind),
            _ => {
                self.revalidations
                    .push(touch.session, Revalidator::Handshake(connect));
                role.revalidate(cx, Origin::Local, Revalidation::Resume(touch));
            }
        }
    }

    /// If the session is not open in the tree the connection closes, and its client asks again.
    pub fn accept_if_open(&mut self, cx: &mut Context, connect: PendingConnect, kind: SessionKind) {
        if cx
            .tree
            .sessions()
            .get(&connect.session)
            .is_some_and(|it| *it != CLOSING)
        {
            self.connections.accept(cx, connect, kind);
        }
    }

    /// Call it once this server has applied `zxid`, the last transaction before the reply.
    pub fn on_leader_reply(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        (zxid, reply): (Zxid, LeaderReply),
    ) {
        let LeaderReply::Revalidated(session, is_alive) = reply else {
            match self.syncs.pop_front() {
                Some(SyncWaiter::Connection(connection)) => connection.release_barrier(),
                Some(SyncWaiter::SuspectedMove(it)) => self.writes.confirm_move(it),
                Some(SyncWaiter::WrongPassword(it)) => self.resume_session(cx, role, it),
                Some(SyncWaiter::Revalidated(it)) => self.accept_if_open(cx, it, global_kind(cx)),
                Some(SyncWaiter::Operator(it)) => _ = it.send(()),
                None => {}
            }
            return;
        };
        let Some((revalidator, has_moved)) = self.revalidations.pop(session, zxid) else {
            return;
        };
        match revalidator {
            Revalidator::Claim(id) => self.on_claim_answered(cx, role, (session, id), is_alive),
            Revalidator::Handshake(connect) if !is_alive => connect.refuse_as_expired(),
            Revalidator::Handshake(_) if has_moved => {}
            // A leader that keeps no record replies at once, ahead of the session's earlier writes.
            // One of those could then be taken for a request of the new connection with its cxid.
            Revalidator::Handshake(connect)
                if role.proposer().is_none() && !cx.peer.shares_record() =>
            {
                self.sync(cx, role, session, SyncWaiter::Revalidated(connect));
            }
            Revalidator::Handshake(connect) => self.accept_if_open(cx, connect, global_kind(cx)),
        }
    }

    /// If the leader is lost first, `done` is dropped.
    pub fn sync_for_operator(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        done: oneshot::Sender<()>,
    ) {
        self.sync(cx, role, SessionId::NONE, SyncWaiter::Operator(done));
    }

    fn sync(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        session: SessionId,
        waiter: SyncWaiter,
    ) {
        self.syncs.push_back(waiter);
        let sync = Submission::internal(session, OpCode::SYNC, "/");
        role.submit_own(cx, sync);
    }

    /// Notes who waits for each write or `sync` of a connection, and passes it towards the leader.
    pub fn submit(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        connection: &Arc<Connection>,
        mut requests: Vec<Submission>,
        since: Instant,
    ) {
        let session = connection.session;
        let is_sync = |it: &Submission| it.header.opcode == OpCode::SYNC;
        let ownership = match self.connections.ownership(connection) {
            None => return,
            Some(Ownership::Moved) if !requests.iter().all(is_sync) => {
                return self.give_up(session);
            }
            Some(ownership) => ownership,
        };
        let mut upgrade_at = None;
        if self.local.knows(session) {
            // The first ephemeral node upgrades a local session to a global one.
            upgrade_at = requests.iter().position(Submission::creates_ephemeral);
        }
        let is_local = self.local.knows(session) && upgrade_at.is_none();
        let closes_here = |it: &mut Submission| {
            it.header.opcode == OpCode::CLOSE_SESSION && (is_local || role.is_read_only())
        };
        if requests.pop_if(closes_here).is_some() {
            self.local.forget(session);
            cx.passwords.on_ended(session);
            connection.release_barrier();
        }
        if let Some(index) = upgrade_at {
            self.local.forget(session);
            let upgrade =
                Submission::internal(session, OpCode::CREATE_SESSION, connection.timeout_ms);
            requests.insert(index, upgrade);
        }
        let writes = requests.iter().filter_map(|request| {
            let opcode = request.header.opcode;
            if opcode == OpCode::SYNC {
                self.syncs
                    .push_back(SyncWaiter::Connection(connection.clone()));
                return None;
            } else if opcode == OpCode::CREATE_SESSION {
                return Some((request, Waiter::Upgrade));
            }
            let audited = cx.audit.as_ref().map(|audit| {
                let (credentials, body) = (request.credentials.clone(), &request.body);
                Box::new(audit.begin(session, credentials, opcode, body.clone()))
            });
            Some((request, Waiter::Connection(connection.clone(), audited)))
        });
        self.writes.extend(session, writes, cx.ensemble().is_some());
        // Writes wait for the claim, and a sync only for a leader.
        if matches!(ownership, Ownership::Unclaimed(_)) {
            requests.retain(|it| is_sync(it) && role.mode().is_some());
        }
        if !is_local {
            Submission::note_applied(&mut requests, cx.peer.history().applied());
        }
        self.pass_on(cx, role, requests, since);
    }

    /// Gives one connection's requests to the leader. If that would misread one, the connection
    /// closes instead, and ClickHouse reads the flags again in its next session.
    fn pass_on(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        mut requests: Vec<Submission>,
        since: Instant,
    ) {
        let keepers = requests.iter().find(|it| it.has_keeper_write);
        match keepers.map(|it| it.session) {
            Some(session) if !cx.peer.leader_has(Features::KEEPER_WRITES) => {
                warn!(%session, "closing a connection that sends one of ClickHouse Keeper's writes, which this leader does not take");
                self.give_up(session);
            }
            _ => role.submit(cx, Origin::Local, &mut requests, since),
        }
    }

    pub fn credentials_for(&self, txn: &Staged) -> Option<&Arc<Credentials>> {
        self.writes.credentials_for(txn)
    }

    /// Whoever waits on this server for a transaction that is about to be applied.
    pub fn take_waiter(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        txn: &Staged,
    ) -> Option<Waiter> {
        if !txn.finds_session_moved() {
            return self.writes.take_waiter(txn);
        }
        let (session, suspicion) = (txn.header.session, self.writes.suspect_move(txn)?);
        match role.mode().is_none() || self.connections.is_unclaimed(session) {
            true => self.give_up(session),
            false => self.sync(cx, role, session, SyncWaiter::SuspectedMove(suspicion)),
        }
        None
    }

    /// A session's ephemerals begin to go. Only the client that has asked for that stays connected.
    pub fn on_session_closing(&mut self, session: SessionId) {
        if !self.writes.has(session, OpCode::CLOSE_SESSION) {
            self.connections.close(session);
        }
    }

    pub fn on_session_ended(&mut self, cx: &mut Context, session: SessionId) {
        self.connections.close(session);
        cx.passwords.on_ended(session);
    }

    /// Puts off a session's expiry, on whichever server decides that.
    pub fn touch(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        touch: Touch,
        heard: Instant,
    ) {
        if self.local.knows(touch.session) {
            self.local.touch(touch.session, touch.timeout_ms, heard);
        } else if let Some(proposer) = role.proposer_mut() {
            proposer
                .sessions
                .touch(touch.session, touch.timeout_ms, heard);
        } else {
            cx.peer.touch(touch);
        }
    }

    /// Whether a round of touches or of local expiries is under way. Each takes several turns.
    pub fn has_work(&self) -> bool {
        self.is_touching() || !self.expiring.is_empty()
    }

    pub fn is_touching(&self) -> bool {
        self.connections.is_touching()
    }

    /// Begins a round of touches, or goes on with it.
    pub fn touch_connected(&mut self, cx: &mut Context, role: &mut ServingRole) {
        for (touch, heard) in self.connections.take_touches() {
            cx.passwords.on_heard(touch.session);
            self.touch(cx, role, touch, heard);
        }
    }

    pub fn find_expired_local_sessions(&mut self, now: Instant) {
        self.expiring = self.local.expired(now);
    }

    pub fn expire_local_sessions(&mut self, cx: &mut Context) {
        let kept = self.expiring.len().saturating_sub(EXPIRIES_PER_TURN);
        for session in Vec::from_iter(self.expiring.drain(kept..)) {
            if self.local.is_expired(session, cx.now.instant) {
                info!(%session, "the local session has expired");
                cx.meter.count(Count::SessionsExpired);
                self.local.forget(session);
                self.on_session_ended(cx, session);
            }
        }
    }

    /// Closes every connection but those whose handshake is held.
    pub fn disconnect_all(&mut self) {
        self.connections.close_all();
        (self.writes, self.syncs, self.revalidations) = Default::default();
    }

    /// Takes up the key and the step of session passwords that the ensemble's record has.
    /// Connections with another password close, unless they are `spared`.
    pub fn follow_passwords(
        &mut self,
        cx: &mut Context,
        role: &ServingRole,
        spared: BTreeSet<SessionId>,
    ) {
        if role.mode().is_some() {
            info!(
                "session passwords are {}",
                cx.peer.record().passwords.describe()
            );
        }
        let (global, now) = (cx.tree.sessions(), cx.now.instant);
        (cx.passwords).follow(&cx.config, &cx.peer, global, &self.local, now);
        self.connections.close_outdated(cx, spared);
    }

    /// Says whether the leader may now take the next step in a change of session passwords.
    pub fn advance_passwords(&mut self, cx: &mut Context, role: &ServingRole) -> bool {
        // The caller of a `reconfig`, which may be what changes the passwords, first gets its reply.
        let spared = || self.writes.reconfig_callers().collect();
        if cx.passwords.is_behind(cx.peer.record()) {
            self.follow_passwords(cx, role, spared());
        } else if self.connections.has_answered_spared(&self.writes) {
            self.connections.close_outdated(cx, spared());
        }
        let Some(caller) = role.proposer().map(|it| it.reconfig_caller()) else {
            return false;
        };
        // The caller of a reconfig keeps its old password until it has its reply. That reply may
        // be waiting for the return to derived passwords.
        let is_exempt = |it| self.local.knows(it) || caller == Some(it);
        let is_renewed = (caller.is_none() || !cx.passwords.issues_keyed())
            && (cx.passwords).take_renewal(cx.peer.history().applied(), is_exempt, cx.now.instant);
        if is_renewed {
            cx.peer.on_passwords_renewed();
        }
        is_renewed
    }
}

pub fn global_kind(cx: &Context) -> SessionKind {
    cx.ensemble()
        .map_or(SessionKind::Standalone, |_| SessionKind::Global)
}

/// What a new session is, if the leader is not to hear of it.
pub fn local_kind(cx: &Context, role: &ServingRole) -> Option<SessionKind> {
    let ensemble = cx.ensemble()?;
    let upgradable = ensemble.upgrade_local_sessions;
    match role {
        ServingRole::ReadOnly => Some(SessionKind::ReadOnly),
        _ => (ensemble.local_sessions).then_some(SessionKind::Local { upgradable }),
    }
}
