//! One server's logic, with no I/O: inputs and the time go in, and work for the drivers comes out.
//!
//! A write goes from [`Sessions`] to the [`ServingRole`], which gives it to the leader's
//! [`Proposer`]. Zab commits the transaction, and the [`Applier`] publishes it and has it answered.

mod applier;
mod authors;
mod connections;
mod container_reaper;
mod context;
mod expiry_timer;
mod fair_queue;
mod freshness;
mod handshakes;
mod identities;
mod latencies;
mod leader_queue;
mod maintenance;
mod operator;
mod passwords;
mod pending;
mod proposals;
mod proposer;
mod recorder;
mod reporting;
mod revalidations;
mod role;
mod role_timers;
mod sessions;
mod status;
mod timeline;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{Forwarded, Verdict, Zxid};
use tokio::sync::oneshot;
use tracing::info;

pub use context::Now;
pub use latencies::{LatencyTracker, TurnTimes};
pub use maintenance::Command;
pub use operator::{COMMAND_SCHEME, KILL_COMMAND, OperatorInput, OperatorWrite};
pub use recorder::HistoryJob;
pub use status::{EnsembleStatus, Mode, ReplicaStatus, SessionDump, Sizes};

use crate::auth::{Audit, Passwords};
use crate::config::Config;
use crate::meter::{Count, Meter};
use crate::session::{
    ClientService, Connection, FanOut, PendingConnect, SessionTracker, Submission,
};
use crate::tree::{FlushBatch, Load, Loaded, Staged, Storage, StorageError, TreeWriter};
use crate::zab::{self, Action, Event, Link, LogState, Origin, Peer, PeerSettings, Role};
use applier::Applier;
use context::Context;
use expiry_timer::ExpiryTimer;
use freshness::Freshness;
use maintenance::Maintenance;
use proposer::Proposer;
use recorder::HistoryRecorder;
use role::ServingRole;
use role_timers::RoleTimers;
use sessions::{Sessions, leader_contact, local_kind};

/// How soon to look again whether readers, the fan-out, the history or the audit log have made room.
pub const POLL: Duration = Duration::from_millis(1);
/// With this much waiting for the log, nothing more is read from peers.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;
/// An election that takes less than this, or than a tick, does not bring read-only mode.
const READ_ONLY_DELAY: Duration = Duration::from_secs(2);

pub enum Input {
    Handshake(PendingConnect),
    /// Writes, and the time at which their connection submitted them.
    Submissions(Arc<Connection>, Vec<Submission>, Instant),
    Command(Command, oneshot::Sender<Verdict>),
    /// A reloaded configuration, and the new budget of the tree's cache.
    Reload(Arc<Config>, usize),
    Operator(OperatorInput),
    Peer(zab::Input),
    /// A flush batch is stored: the number of its tree's directory, and its last zxid.
    Flushed(u64, Zxid),
    Loaded(Box<Result<Loaded, StorageError>>),
}

pub enum Output {
    Peer(Action),
    /// The peer's action of that name, with the tree to send.
    SendSnapshot(Link, Arc<dyn Storage>, jute::SnapHeader),
    /// Write it once the history's earlier jobs are durable.
    Flush(FlushBatch),
    History(HistoryJob),
    /// Call [`FanOut::step`] on another thread, until it is done.
    FanOut(Arc<FanOut>),
    /// Start it at once, on another thread. Only a few are out at a time.
    Load(Load),
}

/// What a start finds on disk.
pub struct Recovered {
    pub tree: Arc<dyn Storage>,
    pub log: LogState,
    /// How far the history of this tree's changes reaches.
    pub history_end: Option<Zxid>,
    /// The budget of the tree's cache.
    pub memory_bytes: usize,
}

pub struct Replica {
    cx: Context,
    role: ServingRole,
    sessions: Sessions,
    applier: Applier,
    maintenance: Maintenance,
    freshness: Freshness,
    expiry: ExpiryTimer,
    timers: RoleTimers,
    memory_bytes: usize,
    flushed_at_ms: i64,
}

impl Replica {
    pub fn new(
        config: &Config,
        settings: PeerSettings,
        recovered: Recovered,
        meter: Arc<Meter>,
        now: Now,
    ) -> Result<Self, StorageError> {
        let (tree, service) = open_tree(config, recovered.tree, recovered.memory_bytes, &meter)?;
        let mut peer = Peer::new(settings, recovered.log, tree.staged_zxid(), now.instant);
        peer.on_applied(tree.staged_zxid(), tree.staged_digest());
        peer.set_snapshot_bytes(service.tree.read().summary.snapshot_bytes());
        let recorder = HistoryRecorder::new(config, &tree, recovered.history_end);
        let cx = Context {
            config: config.clone(),
            meter,
            peer,
            tree,
            service,
            staged: VecDeque::new(),
            passwords: Default::default(),
            identities: Default::default(),
            authors: Default::default(),
            recorder,
            audit: None,
            now,
        };
        Ok(Self {
            role: ServingRole::Unavailable { since: now.instant },
            sessions: Sessions::new(&cx),
            applier: Applier::default(),
            maintenance: Maintenance::default(),
            freshness: Freshness::new(now.instant),
            expiry: ExpiryTimer::new(config.tick, now.instant),
            timers: RoleTimers::new(&cx),
            memory_bytes: recovered.memory_bytes,
            flushed_at_ms: now.wall_ms,
            cx,
        })
    }

    /// Call it before the first input.
    pub fn secure(&mut self, passwords: Passwords, audit: Option<Arc<Audit>>) {
        (self.cx.passwords.keys, self.cx.audit) = (passwords, audit);
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Result<(), StorageError> {
        let (cx, role, sessions) = (&mut self.cx, &mut self.role, &mut self.sessions);
        cx.now = now;
        match input {
            Input::Handshake(connect) => {
                let (is_local, handshakes) =
                    (local_kind(cx, role).is_some(), &mut sessions.handshakes);
                if handshakes.passes_throttle(connect.session, is_local, &cx.meter, now.instant) {
                    sessions.on_connect_request(cx, role, connect);
                }
            }
            Input::Submissions(connection, all, since) => {
                (cx.meter.writer_samples(None)).add(Count::Submitted, all.len() as u64);
                sessions.submit(cx, role, &connection, all, since);
            }
            Input::Command(command, reply) => {
                (self.maintenance).submit(cx, &mut sessions.connections, command, reply)
            }
            Input::Reload(config, memory_bytes) => {
                (sessions.handshakes).set_limits(&config.clients, now.instant);
                cx.service.set_limits(&config.clients);
                cx.tree.resize_batches(memory_bytes);
                (cx.config, self.memory_bytes) = (Config::clone(&config), memory_bytes);
                cx.follow_history_setting(role.mode().is_some() && !role.is_read_only());
            }
            Input::Operator(input) => input.carry_out(cx, role, sessions),
            Input::Loaded(loaded) => cx.tree.on_loaded((*loaded)?)?,
            Input::Peer(input) => {
                cx.peer.handle(input, now.instant)?;
                self.take_events()?;
            }
            Input::Flushed(tree, zxid) if tree == cx.service.tree.storage().number() => {
                cx.tree.on_flushed();
                cx.peer
                    .set_snapshot_bytes(cx.service.tree.read().summary.snapshot_bytes());
                cx.peer.on_stored(zxid);
                self.flushed_at_ms = now.wall_ms;
            }
            // A SNAP has replaced that tree.
            Input::Flushed(..) => {}
        }
        Ok(())
    }

    /// For a leader: makes one turn's proposals. Call it between the inputs and [`Self::advance`].
    pub fn propose(&mut self, now: Now) -> Result<(), StorageError> {
        self.cx.now = now;
        self.run_timers();
        // Proposals cannot be passed, so while they would only wait, requests stay in the fair queue.
        let must_wait = self.cx.is_delivery_behind() || self.is_paused();
        let proposer = self.role.proposer_mut().filter(|_| !must_wait);
        proposer.map_or(Ok(()), |it| it.propose(&mut self.cx))?;
        let runs = self.cx.authors.take_unsent();
        self.cx.peer.send_authors(&runs);
        self.cx.authors.add(runs);
        Ok(())
    }

    /// Does what the inputs so far and the time call for.
    pub fn advance(&mut self, now: Now, mut emit: impl FnMut(Output)) -> Result<(), StorageError> {
        self.cx.now = now;
        // The log and the peers get their work first, and do it while transactions are applied.
        self.advance_peer(&mut emit)?;
        self.poll_storage(&mut emit);
        if self.applier.has_work(&self.cx) && !self.cx.is_delivery_behind() {
            (self.applier).apply(&mut self.cx, &mut self.role, &mut self.sessions)?;
            if self.cx.service.fan_out.needs_task() {
                emit(Output::FanOut(self.cx.service.fan_out.clone()));
            }
            self.advance_peer(&mut emit)?;
            self.poll_storage(&mut emit);
        }
        while self.release_waiting() {
            self.advance_peer(&mut emit)?;
        }
        self.freshness.update(&self.cx.peer);
        self.cx.offer_keeper_writes();
        self.sessions.enforce_confirmations(&self.cx, &self.role);
        self.cx.tree.poll_loads(|load| emit(Output::Load(load)));
        (self.timers).update(&self.cx, self.role.mode(), self.applier.applied);
        Ok(())
    }

    fn poll_storage(&mut self, mut emit: impl FnMut(Output)) {
        let batch = self.cx.tree.poll_flush();
        self.poll_history(batch.is_some(), &mut emit);
        batch.map(Output::Flush).map(emit);
    }

    /// Gives the history its jobs. With `is_urgent`, those include all that is applied.
    pub fn poll_history(&mut self, is_urgent: bool, emit: impl FnMut(Output)) {
        let Context {
            recorder,
            tree,
            now,
            ..
        } = &mut self.cx;
        if is_urgent || recorder.due.is_some_and(|it| it <= now.instant) {
            recorder.end_block(tree);
        }
        recorder.jobs.drain(..).map(Output::History).for_each(emit);
    }

    /// When to call [`Self::advance`] if nothing happens before.
    pub fn deadline(&self, now: Instant) -> Instant {
        // Other threads change this, so a second look could find neither work nor a reason to poll.
        let is_delivery_behind = self.cx.is_delivery_behind();
        let proposer = (self.role.proposer()).filter(|_| !is_delivery_behind && !self.is_paused());
        let has_work = (self.applier.has_work(&self.cx) && !is_delivery_behind)
            || self.sessions.has_work()
            || proposer.is_some_and(|it| it.has_work(&self.cx));
        let is_polling = self.cx.tree.awaits_readers() || is_delivery_behind;
        let timers = [
            self.cx.peer.deadline(),
            proposer.and_then(|it| it.deadline(&self.cx)),
            self.sessions.handshakes.holds_until,
            leader_contact(&self.cx, &self.role)
                .and_then(|it| self.sessions.connections.deadline(it)),
            self.maintenance.deadline(),
            self.cx.recorder.due,
            is_polling.then(|| now + POLL),
            has_work.then_some(now),
        ];
        let timers = timers.into_iter().flatten();
        timers.fold(self.expiry.next_touch, Instant::min)
    }

    /// Whether the next transaction to apply takes long enough to keep the peers waiting.
    pub fn is_long_txn_next(&self) -> bool {
        self.cx.staged.front().is_some_and(Staged::is_long)
    }

    /// A full queue keeps the successor's ACKs from being read, so a hand-over cannot pause that.
    fn is_paused(&self) -> bool {
        self.cx.peer.is_paused() && !self.role.proposer().is_some_and(Proposer::is_full)
    }

    /// Whether what peers send must wait. Congestion ends without the peers' help.
    pub fn is_congested(&self) -> bool {
        let is_backed_up = |it: &Proposer| it.is_full() || !self.cx.may_publish();
        self.cx.peer.history().unsynced_bytes() > MAX_UNSYNCED_BYTES
            || self.role.proposer().is_some_and(is_backed_up)
    }

    /// Closes every connection.
    pub fn stop_serving(&mut self) {
        self.end_role();
        self.sessions.disconnect_all();
    }

    fn end_role(&mut self) {
        let since = self.cx.now.instant;
        self.role = ServingRole::Unavailable { since };
        self.applier.on_stopped();
        self.cx.staged.clear();
        self.cx.tree.discard_staged();
    }

    fn on_leader_lost(&mut self) {
        info!("no longer serving new clients or writes");
        // The membership may have promoted this member already.
        let was_observer = matches!(self.role, ServingRole::Observer);
        self.end_role();
        self.sessions.handshakes.start_holding(self.cx.now.instant);
        (self.maintenance).on_leader_lost(&mut self.cx, &mut self.sessions.connections);
        self.sessions.enforce_confirmations(&self.cx, &self.role);
        if let Some(contact) = leader_contact(&self.cx, &self.role) {
            let too_stale_at = self.freshness.current_at + contact.sync_limit;
            self.sessions
                .on_leader_lost(&self.cx, was_observer, contact, too_stale_at);
        }
    }

    fn start_serving(&mut self, role: Role) -> Result<(), StorageError> {
        // Clients of the read-only mode have no contact, and must connect again.
        let mut keeps_clients = leader_contact(&self.cx, &self.role).is_some();
        self.end_role();
        let (cx, sessions) = (&mut self.cx, &mut self.sessions);
        cx.follow_history_setting(true);
        cx.offer_keeper_writes();
        if let Some(ensemble) = cx.ensemble() {
            keeps_clients &= role != Role::Leader || ensemble.leader_serves;
            let active = &cx.peer.memberships().active;
            let text = active.to_string();
            keeps_clients &=
                !(cx.tree).show_membership(text.as_bytes(), active.version, cx.now.wall_ms)?;
        }
        if !keeps_clients {
            sessions.disconnect_all();
        }
        self.role = match role {
            Role::Leader if cx.ensemble().is_none() => {
                ServingRole::Standalone(Proposer::new(cx).into())
            }
            Role::Leader => ServingRole::Leader(Proposer::new(cx).into()),
            Role::Follower => ServingRole::Follower,
            Role::Observer => ServingRole::Observer,
        };
        match cx.ensemble().is_some_and(|it| it.local_sessions) {
            true => sessions.local.restart(cx.now.instant),
            false => sessions.local = SessionTracker::default(),
        }
        let mode = self.role.mode().expect("the role serves clients");
        info!(?mode, zxid = %cx.peer.history().applied(), "the tree is up to date");
        // None is spared: a claim tells the leader that its connection has the current password.
        sessions.follow_passwords(cx, &self.role, Default::default());
        sessions.claim_all(cx, &mut self.role);
        sessions.enforce_confirmations(cx, &self.role);
        for connect in sessions.handshakes.stop_holding() {
            sessions.on_connect_request(cx, &mut self.role, connect);
        }
        Ok(())
    }

    fn start_read_only_if_due(&mut self) {
        let (cx, history) = (&self.cx, self.cx.peer.history());
        if let ServingRole::Unavailable { since } = self.role
            && cx.ensemble().is_some_and(|it| it.read_only_mode)
            && cx.now.instant >= since + cx.config.tick.max(READ_ONLY_DELAY)
            && cx.peer.may_serve_read_only()
            && history.applied() == history.applicable()
        {
            info!(zxid = %history.applied(), "serving reads without a quorum");
            self.sessions.disconnect_all();
            self.role = ServingRole::ReadOnly;
            self.sessions.local.restart(cx.now.instant);
            self.sessions
                .follow_passwords(&mut self.cx, &self.role, Default::default());
            self.sessions.enforce_confirmations(&self.cx, &self.role);
        }
    }

    fn run_timers(&mut self) {
        let (now, handshakes) = (self.cx.now.instant, &mut self.sessions.handshakes);
        if handshakes.holds_until.is_some_and(|at| now >= at) {
            handshakes.stop_holding();
        }
        if self.expiry.is_touch_due(self.is_congested(), now) || self.sessions.is_touching() {
            self.sessions.touch_connected(&mut self.cx, &mut self.role);
            self.start_read_only_if_due();
            if !self.sessions.is_touching()
                && self.expiry.is_expiry_due(now)
                && self.mode().is_some()
            {
                self.sessions.find_expired_local_sessions(now);
                if let Some(proposer) = self.role.proposer_mut() {
                    proposer.expire_sessions(now);
                }
            }
        }
        self.sessions.expire_local_sessions(&mut self.cx);
        self.maintenance
            .advance(&mut self.sessions.connections, now);
    }

    /// Lets go what waited for transactions to be applied. Says whether that gave the peer work.
    fn release_waiting(&mut self) -> bool {
        let (cx, role, sessions) = (&mut self.cx, &mut self.role, &mut self.sessions);
        self.applier.release_replies(cx, role, sessions) | sessions.advance_passwords(cx, role)
    }

    /// The first step of [`Self::advance`], which gives the log and the peers their work.
    pub fn advance_peer(&mut self, emit: impl FnMut(Output)) -> Result<(), StorageError> {
        self.cx.peer.advance(self.cx.now.instant);
        while self.take_events()? {
            self.cx.peer.advance(self.cx.now.instant);
        }
        let tree = self.cx.service.tree.storage();
        let outputs = self.cx.peer.take_actions().map(|action| match action {
            Action::SendSnapshot(link, label) => Output::SendSnapshot(link, tree.clone(), label),
            other => Output::Peer(other),
        });
        outputs.for_each(emit);
        Ok(())
    }

    /// Says whether the peer had any events.
    fn take_events(&mut self) -> Result<bool, StorageError> {
        let mut any = self.sessions.advance_passwords(&mut self.cx, &self.role);
        while let Some(event) = self.cx.peer.next_event() {
            any = true;
            let (cx, role) = (&mut self.cx, &mut self.role);
            match event {
                Event::Serving(role) => self.start_serving(role)?,
                Event::Stopped => self.on_leader_lost(),
                Event::Command(link, command) => cx.peer.command(Origin::Learner(link), command),
                Event::Decided(verdict) => {
                    (self.maintenance).on_verdict(cx, &mut self.sessions.connections, verdict)
                }
                Event::Requests(link, forwarded) => self.on_forwarded(link, forwarded),
                Event::Revalidate(link, asked) => {
                    cx.meter.count(Count::SessionsRevalidated);
                    role.revalidate(cx, Origin::Learner(link), asked);
                }
                Event::Touched(touches) => {
                    for touch in touches {
                        cx.passwords.on_reported(touch.session, cx.now.instant);
                        self.sessions.touch(cx, role, touch, cx.now.instant);
                    }
                }
                Event::Authors(runs) => cx.authors.add(runs),
                Event::Answered(zxid, reply) => {
                    self.applier.leader_replies.push_back((zxid, reply))
                }
                Event::Installed(snapshot) => {
                    self.stop_serving();
                    let cx = &mut self.cx;
                    cx.recorder.stop(&cx.tree);
                    (cx.tree, cx.service) =
                        open_tree(&cx.config, snapshot.tree, self.memory_bytes, &cx.meter)?;
                    cx.peer.on_applied(snapshot.zxid, cx.tree.staged_digest());
                    cx.peer
                        .set_snapshot_bytes(cx.service.tree.read().summary.snapshot_bytes());
                }
            }
        }
        Ok(any)
    }

    /// The requests are all of one session.
    fn on_forwarded(&mut self, link: Link, forwarded: Vec<Forwarded>) {
        let (now, cx) = (self.cx.now.instant, &mut self.cx);
        let mut requests = Vec::from_iter(forwarded.into_iter().map(|it| Submission {
            session: it.session,
            header: it.header,
            body: it.body,
            multi: None,
            credentials: cx.identities.decode(&it.identities),
            applied: it.applied,
            has_keeper_write: false,
        }));
        (self.role).submit(cx, Origin::Learner(link), &mut requests, now);
    }
}

fn open_tree(
    config: &Config,
    storage: Arc<dyn Storage>,
    memory_bytes: usize,
    meter: &Arc<Meter>,
) -> Result<(TreeWriter, Arc<ClientService>), StorageError> {
    let rules = Arc::new(config.rules.clone());
    let mut writer = TreeWriter::open(storage, rules.clone(), memory_bytes)?;
    writer.may_block = false;
    let (tree, limits) = (writer.tree().clone(), config.clients.clone());
    Ok((
        writer,
        ClientService::new(tree, rules, limits, meter.clone()),
    ))
}
