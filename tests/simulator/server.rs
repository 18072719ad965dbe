//! One machine: its disk, its clock, and the process that may be running on it.

use jute::{ServerId, Zxid};

use super::clock::Task;
use super::coverage::CoverageMark;
use super::disk::Disk;
use super::env::Env;
use super::params::{Params, RECONFIG};
use super::process::Process;
use super::sockets::Host;
use ironkeeper::config::Config;
use ironkeeper::replica::{Mode, Now};
use ironkeeper::zab::Memberships;

const WALL_START_MS: i64 = 1_700_000_000_000;

pub struct Server {
    pub id: ServerId,
    pub config: Config,
    pub disk: Disk,
    /// The server's own disk, while it has another ensemble's mounted.
    pub unmounted: Option<Disk>,
    /// Where each wiped log ended.
    pub lost: Vec<Zxid>,
    pub process: Option<Process>,
    pub clock_skew_ms: i64,
    pub is_log_stalled: bool,
    pub are_loads_stalled: bool,
    pub is_writer_busy: bool,
    starts: u32,
    deferred: Vec<Task>,
}

impl Server {
    pub fn new(id: ServerId, params: &Params) -> Self {
        let config = params.config(id);
        Self {
            id,
            disk: Disk::new(&config, params.retained_txns),
            config,
            unmounted: None,
            lost: Vec::new(),
            process: None,
            clock_skew_ms: 0,
            is_log_stalled: false,
            are_loads_stalled: false,
            is_writer_busy: false,
            starts: 0,
            deferred: Vec::new(),
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.process.as_ref()?.replica.mode()
    }

    pub fn has_quorum(&self) -> bool {
        self.mode().is_some_and(|mode| mode != Mode::ReadOnly)
    }

    pub fn start(&mut self, env: &mut Env) {
        if self.process.is_some() {
            return;
        }
        let mut config = self.config.clone();
        if env.params.has(RECONFIG) {
            let ensemble = config.ensemble.as_mut().unwrap();
            let Memberships { active, pending } = self.disk.memberships.clone();
            (ensemble.membership, ensemble.pending) = (active, pending);
        }
        self.starts += 1;
        let now = self.now(env);
        self.process = Some(Process::start(env, config, &self.disk, self.starts, now));
        env.network.running.insert(Host::Server(self.id));
        env.retry_all();
    }

    /// Of the log writes that were not reported, the first `kept` are whole, and one is torn.
    pub fn crash(&mut self, env: &mut Env, kept: usize, is_silent: bool) {
        let Some(process) = self.process.take() else {
            return;
        };
        let mut unsynced = process.log_queue.into_iter();
        for operation in unsynced.by_ref().take(kept) {
            self.disk.perform(operation);
        }
        if let Some(operation) = unsynced.next() {
            env.cover(CoverageMark::LostWrites);
            if kept > 0 {
                self.disk.tear(operation, &mut env.rng);
            }
        }
        let host = Host::Server(self.id);
        env.network.running.remove(&host);
        env.network.paused.remove(&host);
        env.drop_sockets(host, is_silent);
        self.deferred.clear();
        self.end_stalls();
    }

    /// Returns the old disk.
    pub fn replace_disk(&mut self, env: &mut Env) -> Disk {
        self.crash(env, 0, false);
        let blank = Disk::new(&self.config, env.params.retained_txns);
        std::mem::replace(&mut self.disk, blank)
    }

    /// Where the server's logs end, wiped ones too, since its ACKs were true when they were sent.
    pub fn log_ends(&self) -> impl Iterator<Item = Zxid> {
        let own = self.unmounted.as_ref().unwrap_or(&self.disk);
        self.lost.iter().copied().chain([own.last()])
    }

    pub fn on_task(&mut self, env: &mut Env, number: u32, task: Task) {
        let now = self.now(env);
        let Some(process) = self.process.as_mut().filter(|_| number == self.starts) else {
            return;
        };
        let is_paused = env.network.paused.contains(&Host::Server(self.id));
        let is_stalled = match task {
            Task::Wake => self.is_writer_busy,
            Task::Log => self.is_log_stalled,
            Task::Prefetched(_) => self.are_loads_stalled,
            _ => false,
        };
        match is_paused || is_stalled {
            true => self.deferred.push(task),
            false => process.on_task(env, &mut self.disk, task, now),
        }
    }

    fn end_stalls(&mut self) {
        (
            self.is_log_stalled,
            self.are_loads_stalled,
            self.is_writer_busy,
        ) = (false, false, false);
    }

    /// Ends a pause, and a stall of the log, of loads or of the writer thread.
    pub fn resume(&mut self, env: &mut Env) {
        self.end_stalls();
        env.network.paused.remove(&Host::Server(self.id));
        env.retry_all();
        for task in self.deferred.drain(..) {
            self.process.as_mut().unwrap().resume(env, task);
        }
    }

    fn now(&self, env: &Env) -> Now {
        Now {
            instant: env.clock.instant(),
            wall_ms: WALL_START_MS + env.clock.now.as_millis() as i64 + self.clock_skew_ms,
        }
    }
}
