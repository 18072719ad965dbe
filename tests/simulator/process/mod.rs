//! A running server: the real `Replica`, and stand-ins for the drivers in `src/server`.

mod clients;
mod election_port;
mod quorum_port;
mod runtime;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jute::{SnapFormat, Verdict};
use tokio::sync::oneshot;

use super::checks::ServerChecker;
use super::clock::{Event, Fault, Task};
use super::coverage::CoverageMark;
use super::disk::Disk;
use super::env::Env;
use super::sockets::{Arrival, Host, Port, Socket};
use clients::ClientPort;
use election_port::ElectionPort;
use ironkeeper::config::Config;
use ironkeeper::replica::{Command, Input, Now, Output, Recovered, Replica};
use ironkeeper::zab::{self, Action, ElectionLinks, Link, LogOp, Outgoing, PeerSettings};
use quorum_port::QuorumPort;
use runtime::{Runtime, SCHEDULING};

const MAX_IDLE_WAKES: u32 = 200;

pub struct Process {
    pub replica: Replica,
    pub log_queue: VecDeque<LogOp>,
    pub quorum_port: QuorumPort,
    election_port: ElectionPort,
    rt: Runtime,
    checker: ServerChecker,
    idle_wakes: u32,
    client_port: ClientPort,
}

impl Process {
    pub fn start(env: &mut Env, config: Config, disk: &Disk, number: u32, now: Now) -> Self {
        let settings = PeerSettings {
            epoch_capacity: env.params.epoch_capacity,
            window_bytes: env.params.window_bytes,
            min_lag_bytes: env.params.min_lag_bytes,
            ..PeerSettings::new(&config, || env.rng.below(usize::MAX) as u128)
        };
        let recovered = Recovered {
            tree: disk.tree.clone(),
            log: disk.recover(),
            history_end: None,
            memory_bytes: env.params.memory_bytes,
        };
        let replica = Replica::new(&config, settings, recovered, Default::default(), now).unwrap();
        let rt = Runtime::new(env, replica.peer(), number);
        let links = ElectionLinks::new(config.ensemble.as_ref().unwrap(), rt.directory.clone());
        Self {
            checker: ServerChecker::new(&replica, disk),
            replica,
            log_queue: VecDeque::new(),
            quorum_port: QuorumPort::new(config.rules.into()),
            election_port: ElectionPort::new(links),
            rt,
            idle_wakes: 0,
            client_port: ClientPort {
                limits: config.clients,
                sockets: BTreeMap::new(),
            },
        }
    }

    pub fn on_arrival(&mut self, env: &mut Env, socket: Socket, port: Port, arrival: Arrival) {
        let rt = &mut self.rt;
        match port {
            Port::Election => self.election_port.on_arrival(env, rt, socket, arrival),
            Port::Learners(side) => {
                let link = self.quorum_port.link_of(env, socket, side);
                self.quorum_port.on_arrival(env, rt, link, arrival);
            }
            Port::Clients => self.client_port.on_arrival(env, rt, socket, arrival),
        }
    }

    pub fn command(&mut self, env: &mut Env, command: Command) -> oneshot::Receiver<Verdict> {
        let (reply, verdict) = oneshot::channel();
        self.rt.tell(env, Input::Command(command, reply));
        verdict
    }

    pub fn on_task(&mut self, env: &mut Env, disk: &mut Disk, task: Task, now: Now) {
        match task {
            Task::Wake if self.rt.wakes_at == Some(env.clock.now) => self.wake(env, disk, now),
            Task::Wake => {}
            Task::Heartbeat => self.election_port.on_heartbeat_due(env, &mut self.rt),
            Task::Log => self.log(env, disk),
            Task::ReadLog(read) => {
                let txns = disk.read(read, 1 + env.rng.below(100));
                self.rt.tell_peer(env, zab::Input::LogRead(read, txns));
            }
            Task::Flush(batch) => {
                let (tree, stored) = (batch.tree_number(), batch.write().unwrap());
                self.rt.tell(env, Input::Flushed(tree, stored));
            }
            Task::FanOut(fan_out) => {
                while fan_out.step() {}
                self.client_port.wake_clients(env, &self.rt);
            }
            Task::Prefetch(load) => {
                let loaded = Task::Prefetched(load.run().unwrap());
                self.rt.schedule(env, env.params.sync_time / 2, loaded);
            }
            Task::Prefetched(loaded) => self.rt.tell(env, Input::Loaded(Ok(loaded).into())),
            Task::Write(link) => self.quorum_port.write(env, &mut self.rt, link),
            Task::PollClient(socket) => self.client_port.poll_client(env, &mut self.rt, socket),
            Task::Load(socket) => self.client_port.load(env, &mut self.rt, socket),
        }
    }

    /// Takes up a task that was deferred.
    pub fn resume(&mut self, env: &mut Env, task: Task) {
        match task {
            Task::Wake => {
                self.rt.wakes_at = None;
                let delay = env.rng.delay(env.params.latency);
                self.rt.wake_within(env, delay);
            }
            other => self.rt.schedule(env, SCHEDULING, other),
        }
    }

    /// One turn of the loop in `server::writer`.
    fn wake(&mut self, env: &mut Env, disk: &Disk, now: Now) {
        self.rt.wakes_at = None;
        let is_idle = self.rt.inbox.is_empty();
        for input in self.rt.inbox.drain(..) {
            self.replica.handle(input, now).unwrap();
        }
        self.replica.propose(now).unwrap();
        let mut outputs = Vec::new();
        self.replica.advance(now, |it| outputs.push(it)).unwrap();
        self.checker.check_turn(env, &self.replica, disk, &outputs);
        for output in outputs {
            self.perform(env, output);
        }
        self.client_port.wake_clients(env, &self.rt);

        let sleep = self.replica.deadline(now.instant) - now.instant;
        let spins = is_idle && sleep.is_zero();
        self.idle_wakes = if spins { self.idle_wakes + 1 } else { 0 };
        assert!(self.idle_wakes < MAX_IDLE_WAKES, "the writer spins");
        self.rt.wake_within(env, sleep + Duration::from_micros(10));
    }

    fn perform(&mut self, env: &mut Env, output: Output) {
        let sync_time = env.params.sync_time;
        let action = match output {
            Output::Peer(action) => action,
            Output::SendSnapshot(link, tree, mut header) => {
                // A learner takes either format, as it must from Java.
                if env.rng.one_in(4) && !env.params.has_damaged_tree {
                    header.format = SnapFormat::ZooKeeper;
                }
                self.cut_off_early_snapshot(env, link);
                let snapshot = Outgoing::Snapshot(tree, header);
                return self.quorum_port.push(env, &mut self.rt, link, snapshot);
            }
            Output::FanOut(fan_out) => {
                let delay = env.rng.delay(env.params.latency);
                return self.rt.schedule(env, delay, Task::FanOut(fan_out));
            }
            Output::History(_) => return,
            Output::Load(load) => {
                return self.rt.schedule(env, sync_time / 2, Task::Prefetch(load));
            }
            Output::Flush(batch) => {
                return self.rt.schedule(env, 5 * sync_time, Task::Flush(batch));
            }
        };
        let (rt, links) = (&mut self.rt, &mut self.quorum_port);
        match action {
            Action::Notify(to, vote) => {
                self.election_port.links.send(to, *vote);
                self.election_port.perform(env, rt);
            }
            Action::Heartbeats(interval) => self.election_port.set_heartbeat(env, rt, interval),
            Action::Dial(link, to, side) => links.dial(env, rt, link, to, side),
            Action::Send(link, bytes) => links.push(env, rt, link, Outgoing::Bytes(bytes)),
            Action::TellWhenSent(link) => links.push(env, rt, link, Outgoing::TellWhenSent),
            Action::Close(link) => links.close(env, rt, link),
            Action::Locate(memberships) => {
                self.election_port.links.memberships = memberships.clone();
                rt.directory = memberships;
            }
            Action::Allow(allowlist) => {
                if !allowlist.invited.is_empty() {
                    env.last_invitation = Some(env.clock.now);
                }
                self.rt.allowlist = allowlist;
            }
            Action::Log(operations) => {
                if self.log_queue.is_empty() {
                    self.rt.schedule(env, sync_time, Task::Log);
                }
                self.log_queue.extend(operations);
            }
            Action::ReadLog(read) => {
                env.cover(match read.link {
                    Some(_) => CoverageMark::DiffFromDisk,
                    None => CoverageMark::AppliedFromDisk,
                });
                self.rt.schedule(env, sync_time, Task::ReadLog(read));
            }
            Action::SendSnapshot(..) => unreachable!("the replica adds the tree"),
        }
    }

    /// A small limit on the batch stands for appends that came just after a sync began.
    fn log(&mut self, env: &mut Env, disk: &mut Disk) {
        let max_txns = env.rng.pick(&[0, 4, usize::MAX, usize::MAX]);
        let (operation, operations) = LogOp::pop_merged(&mut self.log_queue, max_txns).unwrap();
        disk.perform(operation);
        let base = disk.base;
        let logged = zab::Input::Logged { operations, base };
        self.rt.tell_peer(env, logged);
        if !self.log_queue.is_empty() {
            self.rt.schedule(env, env.params.sync_time, Task::Log);
        }
    }

    /// A SNAP from a leader without a quorum may hold what is never committed, and then the
    /// learner must ask for another.
    fn cut_off_early_snapshot(&self, env: &mut Env, link: Link) {
        let is_early = self.replica.peer().describe() == "leading - synchronization";
        let socket = self.quorum_port.socket(link);
        let learner = socket.and_then(|it| env.network.ends.get(&it.opposite()));
        if let Some(Host::Server(learner)) = learner.map(|it| it.host)
            && is_early
            && env.aimed_fault_odds.is_some()
            && !env.params.is_mild
            && env.rng.one_in(2)
        {
            let fault = Fault::CutOff([self.rt.id, learner]);
            env.clock.schedule(Duration::ZERO, Event::Fault(fault));
        }
    }
}
