//! A running server: the real `Replica`, and stand-ins for the drivers in `src/server`.

mod ballots;
mod clients;
mod links;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jute::ServerId;

use super::checks::ServerChecker;
use super::clock::Event;
use super::coverage::CoverageMark;
use super::disk::Disk;
use super::network::{Arrival, Port, Socket};
use super::world::Env;
use ironkeeper::config::Config;
use ironkeeper::replica::Now;
use ironkeeper::replica::{Input, Output, Recovered, Replica};
use ironkeeper::tree::FlushBatch;
use ironkeeper::zab::{
    self, Action, Allowlist, Link, LogOp, LogRead, Memberships, PeerSettings, Proof,
};

/// How long a thread takes to get round to something.
const SCHEDULING: Duration = Duration::from_micros(300);
const MAX_IDLE_WAKES: u32 = 200;

pub enum Task {
    Wake,
    Log,
    ReadLog(LogRead),
    Flush(FlushBatch),
    Pump(Link),
    PollClient(Socket),
    Load(Socket),
}

pub struct Process {
    pub replica: Replica,
    pub log_queue: VecDeque<LogOp>,
    /// The names of the packets that have come from leaders and learners.
    pub heard: Vec<&'static str>,
    id: ServerId,
    number: u32,
    config: Config,
    checker: ServerChecker,
    inbox: Vec<Input>,
    wakes_at: Option<Duration>,
    idle_wakes: u32,
    directory: Memberships,
    allowlist: Allowlist,
    ballots: ballots::Ballots,
    links: BTreeMap<Link, links::Pipe>,
    accepted_links: u64,
    clients: BTreeMap<Socket, clients::ClientSocket>,
}

impl Process {
    pub fn start(env: &mut Env, config: Config, disk: &Disk, number: u32, now: Now) -> Self {
        let settings = PeerSettings {
            epoch_capacity: env.params.epoch_capacity,
            window_bytes: env.params.window_bytes,
            ..PeerSettings::new(&config, || env.rng.below(usize::MAX) as u128)
        };
        let recovered = Recovered {
            tree: disk.tree.clone(),
            log: disk.recover(),
            memory_bytes: env.params.memory_bytes,
        };
        let replica = Replica::new(&config, settings, recovered, Default::default(), now).unwrap();
        let mut process = Self {
            id: replica.peer().id(),
            directory: replica.peer().memberships().clone(),
            allowlist: replica.peer().allowlist(),
            checker: ServerChecker::new(&replica, disk),
            replica,
            log_queue: VecDeque::new(),
            heard: Vec::new(),
            number,
            config,
            inbox: Vec::new(),
            wakes_at: None,
            idle_wakes: 0,
            ballots: Default::default(),
            links: BTreeMap::new(),
            accepted_links: 0,
            clients: BTreeMap::new(),
        };
        process.wake_within(env, Duration::ZERO);
        process
    }

    pub fn on_arrival(&mut self, env: &mut Env, socket: Socket, port: Port, arrival: Arrival) {
        match port {
            Port::Election => self.on_ballot_socket(env, socket, arrival),
            Port::Learners(side) => self.on_link_socket(env, socket, side, arrival),
            Port::Clients => self.on_client_socket(env, socket, arrival),
        }
    }

    pub fn on_task(&mut self, env: &mut Env, disk: &mut Disk, task: Task, now: Now) {
        match task {
            Task::Wake if self.wakes_at == Some(env.clock.now) => self.wake(env, disk, now),
            Task::Wake => {}
            Task::Log => self.log(env, disk),
            Task::ReadLog(read) => {
                let txns = disk.read(read, 1 + env.rng.below(100));
                self.tell_peer(env, zab::Input::LogRead(read, txns));
            }
            Task::Flush(generation) => {
                let (tree, stored) = (generation.tree_number(), generation.write().unwrap());
                self.tell(env, Input::Flushed(tree, stored));
            }
            Task::Pump(link) => self.pump(env, link),
            Task::PollClient(socket) => self.poll_client(env, socket),
            Task::Load(socket) => self.load(env, socket),
        }
    }

    /// Takes up a task that was put off.
    pub fn resume(&mut self, env: &mut Env, task: Task) {
        match task {
            Task::Wake => {
                self.wakes_at = None;
                let delay = env.rng.delay(env.params.latency);
                self.wake_within(env, delay);
            }
            other => self.schedule(env, SCHEDULING, other),
        }
    }

    /// One turn of the loop in `server::writer`.
    fn wake(&mut self, env: &mut Env, disk: &Disk, now: Now) {
        self.wakes_at = None;
        let is_idle = self.inbox.is_empty();
        for input in self.inbox.drain(..) {
            self.replica.handle(input, now).unwrap();
        }
        let mut outputs = Vec::new();
        self.replica.advance(now, |it| outputs.push(it)).unwrap();
        self.checker.check_turn(env, &self.replica, disk, &outputs);
        for output in outputs {
            self.perform(env, output);
        }
        self.wake_clients(env);

        let sleep = self.replica.deadline(now.instant) - now.instant;
        let spins = is_idle && sleep.is_zero();
        self.idle_wakes = if spins { self.idle_wakes + 1 } else { 0 };
        assert!(self.idle_wakes < MAX_IDLE_WAKES, "the writer spins");
        self.wake_within(env, sleep + Duration::from_micros(10));
    }

    fn perform(&mut self, env: &mut Env, output: Output) {
        let sync_time = env.params.sync_time;
        let action = match output {
            Output::Peer(action) => action,
            Output::SendSnapshot(link, tree, label) => {
                self.cut_off_early_snapshot(env, link);
                return self.command(env, link, links::Command::Snapshot(tree, label));
            }
            Output::Flush(generation) => {
                return self.schedule(env, 5 * sync_time, Task::Flush(generation));
            }
        };
        match action {
            Action::Notify(to, notification) => self.notify(env, to, &notification),
            Action::Dial(link, to, side) => self.dial(env, link, to, side),
            Action::Send(link, bytes) => self.command(env, link, links::Command::Send(bytes)),
            Action::Drain(link) => self.command(env, link, links::Command::Drain),
            Action::Close(link) => self.close_link(env, link),
            Action::Locate(memberships) => self.directory = memberships,
            Action::Allow(allowlist) => {
                if !allowlist.invited.is_empty() {
                    env.last_invitation = Some(env.clock.now);
                }
                self.allowlist = allowlist;
            }
            Action::Log(operations) => {
                if self.log_queue.is_empty() {
                    self.schedule(env, sync_time, Task::Log);
                }
                self.log_queue.extend(operations);
            }
            Action::ReadLog(read) => {
                env.cover(match read.link {
                    Some(_) => CoverageMark::DiffFromDisk,
                    None => CoverageMark::AppliedFromDisk,
                });
                self.schedule(env, sync_time, Task::ReadLog(read));
            }
            Action::SendSnapshot(..) => unreachable!("the replica adds the tree"),
        }
    }

    /// Appends that have queued share a sync.
    fn log(&mut self, env: &mut Env, disk: &mut Disk) {
        let is_append = |it: &&LogOp| matches!(it, LogOp::Append { .. });
        let appends = self.log_queue.iter().take_while(is_append).count();
        let operations = 1 + env.rng.below(appends.max(1));
        let operations = env.rng.pick(&[operations, appends.max(1)]);
        for operation in self.log_queue.drain(..operations) {
            disk.perform(operation);
        }
        let base = disk.base;
        self.tell_peer(env, zab::Input::Logged { operations, base });
        if !self.log_queue.is_empty() {
            self.schedule(env, env.params.sync_time, Task::Log);
        }
    }

    /// Every server is at its listed address.
    fn proof_of(&self, env: &Env, id: ServerId) -> Proof {
        match self.directory.member(id).is_some() || self.allowlist.invited.contains_key(&id) {
            _ if env.params.is_vouched => Proof::Vouched,
            true => Proof::Address,
            false => Proof::Unlisted,
        }
    }

    fn tell_peer(&mut self, env: &mut Env, input: zab::Input) {
        self.tell(env, Input::Peer(input));
    }

    fn tell(&mut self, env: &mut Env, input: Input) {
        self.inbox.push(input);
        if self.inbox.len() == 1 {
            let delay = env.rng.delay(SCHEDULING.max(env.params.latency / 2));
            self.wake_within(env, delay);
        }
    }

    fn wake_within(&mut self, env: &mut Env, delay: Duration) {
        if self.wakes_at.is_none_or(|at| env.clock.now + delay < at) {
            self.wakes_at = Some(env.clock.now + delay);
            let wake = Event::Task(self.id, self.number, Task::Wake);
            env.clock.schedule(delay, wake);
        }
    }

    fn schedule(&self, env: &mut Env, usual: Duration, task: Task) {
        let event = Event::Task(self.id, self.number, task);
        env.clock.schedule(env.rng.delay(usual), event);
    }
}
