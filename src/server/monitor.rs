//! Gathers what operators ask for, without holding up the server's threads.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use jute::{EnsembleId, Key, ServerId, SessionId, Verdict, Zxid};
use parking_lot::Mutex;
use rustix::fs::statvfs;
use tokio::sync::{oneshot, watch};

use super::commands::Commands;
use super::connection_registry::ConnectionRegistry;
use super::events::{Event, Events};
use super::status::{
    DiskStatus, EnsembleStatus, HistoryStatus, Mode, ReplicaStatus, ScrubStatus, Status,
};
use crate::config::{Config, Membership, StorageConfig};
use crate::meter::{Meter, micros};
use crate::replica::{Command, Input, OperatorInput, OperatorWrite, Replica, SessionDump};
use crate::session::ClientService;
use crate::store::{self, LiveFiles, Trees};
use crate::tree::{Failure, Tree};
use crate::zab::{Memberships, RateLimitedLog};

/// A monitor outlasts a restore, which replaces the server.
pub struct Monitor {
    pub began: Instant,
    started: SystemTime,
    pub meter: Arc<Meter>,
    /// Turns true once the client port is open.
    pub is_listening: watch::Sender<bool>,
    pub connections: Arc<ConnectionRegistry>,
    pub commands: Commands,
    attached: Mutex<Option<(Events, watch::Receiver<Memberships>)>>,
    files: Mutex<Option<(LiveFiles, Weak<Trees>)>>,
    /// The configuration in force, which a reload replaces.
    config: watch::Sender<Arc<Config>>,
    pub(super) scrub: Mutex<ScrubStatus>,
    pub(super) history: Mutex<HistoryStatus>,
    report: Mutex<LatestReport>,
    warnings: Mutex<RateLimitedLog>,
    /// When the writer thread's turn must be over, in microseconds since `began`.
    turn_due: AtomicU64,
}

#[derive(Default)]
struct LatestReport {
    latest: Option<(Arc<ClientService>, ReplicaStatus)>,
    /// The cache misses of the trees that a SNAP or a restore has replaced.
    earlier_misses: u64,
}

impl LatestReport {
    fn replace(&mut self, latest: Option<(Arc<ClientService>, ReplicaStatus)>) {
        if let Some((old, _)) = &self.latest
            && !latest.iter().any(|(new, _)| Arc::ptr_eq(new, old))
        {
            self.earlier_misses += old.tree.misses();
        }
        self.latest = latest;
    }

    fn cache_misses(&self) -> u64 {
        self.earlier_misses + self.latest.as_ref().map_or(0, |(it, _)| it.tree.misses())
    }
}

impl Monitor {
    pub fn new(config: &Config) -> Arc<Self> {
        let meter = Arc::<Meter>::default();
        Arc::new(Self {
            began: Instant::now(),
            started: SystemTime::now(),
            connections: ConnectionRegistry::new(meter.clone()),
            meter,
            is_listening: watch::Sender::new(false),
            commands: Commands::default(),
            attached: Mutex::default(),
            files: Mutex::default(),
            config: watch::Sender::new(config.clone().into()),
            scrub: Mutex::default(),
            history: Mutex::default(),
            report: Mutex::default(),
            warnings: Mutex::default(),
            turn_due: u64::MAX.into(),
        })
    }

    pub(super) fn attach(&self, events: Events, memberships: watch::Receiver<Memberships>) {
        *self.attached.lock() = Some((events, memberships));
    }

    pub(super) fn attach_files(&self, files: LiveFiles, trees: &Arc<Trees>) {
        *self.files.lock() = Some((files, Arc::downgrade(trees)));
    }

    pub(super) fn files(&self) -> Option<LiveFiles> {
        Some(self.files.lock().as_ref()?.0.clone())
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub(super) fn watch_config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub(super) fn detach(&self) {
        *self.files.lock() = None;
        *self.attached.lock() = None;
        *self.commands.relay.lock() = None;
        self.report.lock().replace(None);
        self.is_listening.send_replace(false);
        self.expect_turn_by(None);
    }

    pub(super) fn report(&self, replica: &Replica, status: ReplicaStatus) {
        let latest = (replica.service().clone(), status);
        self.report.lock().replace(Some(latest));
    }

    /// Clients choose what such a warning says, so only a few get into the log each minute.
    pub(super) fn warn_of_client(&self, message: impl Display) {
        self.warnings.lock().warn_untrusted(Instant::now(), message);
    }

    pub(super) fn expect_turn_by(&self, due: Option<Instant>) {
        let due = due.map_or(u64::MAX, |due| micros(due - self.began));
        self.turn_due.store(due, Relaxed);
    }

    /// A member whose writer thread waits for the disk hears no peer, so it may be out of the quorum.
    pub fn is_stalled(&self, now: Instant) -> bool {
        let due = self.turn_due.load(Relaxed);
        due != u64::MAX && micros(now - self.began) > due
    }

    pub fn mode(&self) -> Option<Mode> {
        let mode = self.report.lock().latest.as_ref()?.1.mode;
        mode.filter(|_| !self.is_stalled(Instant::now()))
    }

    /// `None` while no client is served.
    pub fn leader(&self) -> Option<ServerId> {
        self.mode()?;
        self.of_ensemble(|it| it.leader)
    }

    pub fn is_draining(&self) -> bool {
        self.of_ensemble(|it| it.is_draining)
    }

    pub fn takes_relayed_requests(&self, id: ServerId) -> bool {
        self.of_ensemble(|it| it.relay_members.contains(&id))
    }

    /// The default key stands for none.
    pub(super) fn member_key(&self) -> Key {
        self.of_ensemble(|it| it.member_key)
    }

    fn of_ensemble<T: Default>(&self, read: impl FnOnce(&EnsembleStatus) -> T) -> T {
        let report = self.report.lock();
        let ensemble = report.latest.as_ref().and_then(|it| it.1.ensemble.as_ref());
        ensemble.map(read).unwrap_or_default()
    }

    /// `None` for a standalone server.
    pub fn membership(&self) -> Option<Membership> {
        let (_, memberships) = self.attached.lock().clone()?;
        (self.of_ensemble(|_| true)).then(|| memberships.borrow().active.clone())
    }

    /// With the zxid of the tree. Unlike [`Self::status`], this takes no time to gather.
    pub fn replica_status(&self) -> (ReplicaStatus, Zxid) {
        let Some((service, status)) = self.report.lock().latest.clone() else {
            return Default::default();
        };
        let (mode, zxid) = (self.mode(), service.tree.read().summary.zxid);
        (ReplicaStatus { mode, ..status }, zxid)
    }

    /// `None` if the server is stopping.
    pub async fn command(&self, command: Command) -> Option<Verdict> {
        let (sender, verdict) = oneshot::channel();
        self.send(Event::Input(Input::Command(command, sender)))?;
        verdict.await.ok()
    }

    pub fn operate(&self, input: OperatorInput) {
        self.send(Event::Input(Input::Operator(input)));
    }

    /// The writer thread answers between two turns. An error means that the server is stopping.
    pub fn query<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Replica) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        self.send(Event::Ask(Box::new(|it| drop(sender.send(question(it))))));
        answer
    }

    /// Like a client's `sync`. `None` without a leader, or if the leader is lost meanwhile.
    pub async fn sync(&self) -> Option<()> {
        let (sender, done) = oneshot::channel();
        self.operate(OperatorInput::Sync(sender));
        done.await.ok()
    }

    /// Gives the write's failure, if it has one. `None` if its outcome cannot be known.
    pub async fn write(&self, write: OperatorWrite) -> Option<Option<Failure>> {
        let (sender, outcome) = oneshot::channel();
        self.operate(OperatorInput::Write(write, sender));
        outcome.await.ok()
    }

    /// Gives the writer thread a turn.
    pub fn wake_writer(&self) {
        self.send(Event::Ask(Box::new(|_| {})));
    }

    fn send(&self, event: Event) -> Option<()> {
        self.attached.lock().as_ref()?.0.send(event).ok()
    }

    /// The number of the server's tree, and the last transaction that is applied to it.
    pub(super) fn applied(&self) -> Option<(u64, Zxid)> {
        let tree = &self.service()?.tree;
        Some((tree.storage().number(), tree.read().summary.zxid))
    }

    /// What the scrub or `verify` has found wrong with this server's files. It names no node.
    pub fn damage(&self) -> Option<String> {
        self.scrub_status().damage.map(|(_, it)| it.to_string())
    }

    /// A SNAP or a restore leaves the damaged files behind.
    fn scrub_status(&self) -> ScrubStatus {
        let tree = self.service().map(|it| it.tree.storage().number());
        let mut status = *self.scrub.lock();
        status.damage.take_if(|(damaged, _)| Some(*damaged) != tree);
        status
    }

    fn service(&self) -> Option<Arc<ClientService>> {
        Some(self.report.lock().latest.as_ref()?.0.clone())
    }

    /// `None` while no client is served.
    pub fn tree(&self) -> Option<Arc<Tree>> {
        self.mode().and(self.last_tree())
    }

    /// The tree as far as it is applied, even without a leader.
    pub fn last_tree(&self) -> Option<Arc<Tree>> {
        Some(self.service()?.tree.clone())
    }

    pub fn status(&self) -> Status {
        let mut status = Status {
            started: Some(self.started),
            uptime: self.began.elapsed(),
            connections: self.connections.count() as u64,
            tls_handshakes: self.connections.in_handshake() as u64,
            outstanding_requests: self.meter.outstanding_requests() as u64,
            metrics: Box::new(self.meter.since_reset(Instant::now())),
            scrub: self.scrub_status(),
            history: *self.history.lock(),
            ..Status::default()
        };
        status.cache_misses = self.report.lock().cache_misses();
        let Some((service, replica)) = self.report.lock().latest.clone() else {
            return status;
        };
        status.membership = self.membership();
        (status.replica, status.watches) = (replica, service.watch_count());
        if self.is_stalled(Instant::now()) {
            status.replica.mode = None;
        }
        status.service = status.mode().map(|_| service.clone());
        let published = service.tree.read();
        let summary = published.summary;
        (status.zxid, status.znodes) = (summary.zxid, summary.nodes + 1);
        (status.ephemerals, status.data_bytes) = (summary.ephemerals, summary.bytes);
        status.cache_bytes = published.cache_bytes() as u64;
        status
    }
}

/// These methods block, or take a time that grows with the server's load.
impl Monitor {
    /// The sessions that watch each path's data.
    pub fn watches(&self) -> BTreeMap<Box<str>, Vec<SessionId>> {
        self.service()
            .map(|it| it.data_watches())
            .unwrap_or_default()
    }

    pub fn sessions(&self) -> SessionDump {
        self.ask(Replica::session_dump).unwrap_or_default()
    }

    pub fn digests(&self) -> Vec<(Zxid, u64)> {
        self.ask(Replica::digests).unwrap_or_default()
    }

    /// `None` until a quorum has agreed on an id, and while the server is stopping.
    pub fn ensemble_id(&self) -> Option<EnsembleId> {
        let identity = self.ask(|replica| replica.peer().record().identity)?;
        identity.is_confirmed.then_some(identity.id)
    }

    /// Puts a reloaded configuration into force, and returns once it is. One caller at a time.
    pub fn reconfigure(&self, config: Config) {
        let (memory_bytes, config) = (store::tree_memory_bytes(&config.storage), Arc::new(config));
        self.config.send_replace(config.clone());
        self.send(Event::Input(Input::Reload(config.clone(), memory_bytes)));
        // A tree that comes after this answer is opened with the new budget.
        let service = self.ask(|replica| replica.service().clone());
        let trees = self.files.lock().as_ref().and_then(|it| it.1.upgrade());
        if let Some((service, trees)) = service.zip(trees) {
            trees.resize_cache(&**service.tree.storage(), &config.storage);
            service.tree.resize_cache(memory_bytes);
        }
    }

    pub fn disk(&self, config: &StorageConfig) -> DiskStatus {
        let free = |path| statvfs(path).ok().map(|it| it.f_bavail * it.f_frsize);
        let engine = self.service().map(|it| it.tree.storage().gauges());
        DiskStatus {
            tree_bytes: bytes_in(&config.data_dir.join(store::TREES)),
            log_bytes: bytes_in(&config.data_log_dir.join(store::LOG)),
            free_bytes: free(&config.data_dir).min(free(&config.data_log_dir)),
            last_backup_age: store::last_backup_age(config),
            engine: engine.unwrap_or_default(),
        }
    }

    fn ask<T: Send + 'static>(&self, question: fn(&Replica) -> T) -> Option<T> {
        self.query(question).blocking_recv().ok()
    }
}

/// Files may go while they are counted. The history has a figure of its own.
fn bytes_in(directory: &Path) -> u64 {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let size = |entry: fs::DirEntry| match entry.metadata() {
        _ if entry.file_name() == store::HISTORY => 0,
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        other => other.map_or(0, |metadata| metadata.len()),
    };
    entries.map(size).sum()
}
