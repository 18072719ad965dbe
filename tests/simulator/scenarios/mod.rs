//! Scenarios with a set course. Every check of the random runs holds in them too.

mod broadcast;
mod catching_up;
mod elections;
mod failover;
mod fuzzy_snapshots;
mod planned_moves;
mod reconfiguration;
mod waiting_writes;
mod wrong_disks;

use std::time::Duration;

use jute::{CreateMode, ErrorCode, ReplyHeader, ServerId, Zxid};

use super::disk::Disk;
use super::params::Params;
use super::process::Process;
use super::rng::Rng;
use super::server::Server;
use super::sockets::Host;
use super::users::Request;
use super::world::World;
use ironkeeper::replica::Mode;
use ironkeeper::zab::{LogOp, Peer};

const TIMINGS: u64 = 4;
const LONG_WAIT: Duration = Duration::from_secs(10);
/// Time enough for all that does not wait for a timeout.
const MOMENT: Duration = Duration::from_millis(400);

/// Runs a scenario with a few different timings. The ensemble must recover after each.
fn run_scenario(params: Params, scenario: impl Fn(&mut World)) {
    for seed in 0..TIMINGS {
        let _trace = super::trace(tracing::Level::INFO);
        let mut world = World::new(params.clone(), Rng::new(seed));
        scenario(&mut world);
        world.recover();
    }
}

/// The scenario begins with every member serving. The highest id leads, and has a client.
fn run_formed(params: Params, scenario: impl Fn(&mut World)) {
    run_scenario(params, |world| {
        let (voters, observers) = (world.env.params.voters, world.env.params.observers);
        let highest = Vec::from_iter(voters / 2 + voters % 2..=voters);
        assert_eq!(world.form(&highest), voters);
        world.start(&Vec::from_iter(world.env.params.ids().map(|id| id.0)));
        world.form(&Vec::from_iter(1..=voters + observers));
        world.user_at(voters);
        world.run_for(MOMENT);
        scenario(world);
    });
}

/// Servers that keep next to nothing in memory, and no more log than their trees need.
fn minimal_memory(voters: i64) -> Params {
    Params {
        window_bytes: 0,
        memory_bytes: 0,
        retained_txns: 0,
        ..Params::plain(voters)
    }
}

fn create(path: &str) -> Request {
    Request::create(path, 0, CreateMode::PERSISTENT)
}

impl World {
    fn process(&self, id: i64) -> &Process {
        self.servers[&ServerId(id)].process.as_ref().unwrap()
    }

    fn peer(&self, id: i64) -> &Peer {
        self.process(id).replica.peer()
    }

    fn disk(&self, id: i64) -> &Disk {
        &self.servers[&ServerId(id)].disk
    }

    fn server_mut(&mut self, id: i64) -> &mut Server {
        self.servers.get_mut(&ServerId(id)).unwrap()
    }

    fn phase(&self, id: i64) -> &'static str {
        self.peer(id).describe()
    }

    fn mode(&self, id: i64) -> Option<Mode> {
        self.servers[&ServerId(id)].mode()
    }

    fn applied(&self, id: i64) -> Zxid {
        self.peer(id).history().applied()
    }

    fn times_heard(&self, id: i64, packet: &str) -> usize {
        let heard = self.process(id).quorum_port.heard.iter();
        heard.filter(|it| **it == packet).count()
    }

    #[track_caller]
    fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        self.run_until(what, LONG_WAIT, condition);
    }

    #[track_caller]
    fn until_heard(&mut self, id: i64, packet: &str) {
        self.until(packet, |it| it.times_heard(id, packet) > 0);
    }

    /// Stalls a log just before it takes what the leader sends after this packet.
    #[track_caller]
    fn stall_catch_up(&mut self, id: i64, packet: &str) {
        self.until_heard(id, packet);
        self.stall_log(id);
        self.until("the new epoch is queued", |it| {
            let enters = |it: &LogOp| matches!(it, LogOp::EnterEpoch(_) | LogOp::Install(_));
            it.process(id).log_queue.iter().any(enters)
        });
    }

    /// Starts the servers, waits until all serve under one of them, and returns that leader.
    #[track_caller]
    fn form(&mut self, ids: &[i64]) -> i64 {
        self.start(ids);
        let leader = |world: &Self| {
            let is_leader = |id: &i64| world.mode(*id) == Some(Mode::Leader);
            let leader = ids.iter().copied().find(is_leader)?;
            let follows = |id: &i64| {
                let epoch = |id| world.disk(id).entered_epoch;
                world.mode(*id).is_some() && epoch(*id) == epoch(leader)
            };
            ids.iter().all(follows).then_some(leader)
        };
        self.until("they have a leader", |it| leader(it).is_some());
        leader(self).unwrap()
    }

    /// The servers lose whatever they had not synced.
    fn crash(&mut self, ids: &[i64]) {
        ids.iter().for_each(|id| self.crash_keeping(*id, 0));
    }

    fn crash_keeping(&mut self, id: i64, log_writes: usize) {
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        server.crash(&mut self.env, log_writes, false);
    }

    fn cut(&mut self, from: i64, to: i64) {
        let [from, to] = [from, to].map(|id| Host::Server(ServerId(id)));
        self.env.network.cuts.insert((from, to));
    }

    fn isolate(&mut self, id: i64) {
        for other in self.env.params.ids() {
            self.cut(id, other.0);
            self.cut(other.0, id);
        }
    }

    fn reconnect_all(&mut self) {
        self.env.network.cuts.clear();
        self.env.retry_all();
    }

    #[track_caller]
    fn user_at(&mut self, id: i64) -> usize {
        let home = Some(ServerId(id));
        let known = self.users.iter().position(|it| it.home == home);
        let user = known.unwrap_or_else(|| self.add_user(home));
        self.until("a client is in", |it| it.users[user].is_connected());
        user
    }

    /// Does not wait for the reply.
    #[track_caller]
    fn send(&mut self, via: i64, request: Request) -> usize {
        let user = self.user_at(via);
        self.users[user].script.push_back(request);
        self.users[user].send_script(&mut self.env);
        user
    }

    /// Asks again if the connection ends first.
    #[track_caller]
    fn ask(&mut self, via: i64, request: Request) -> ReplyHeader {
        for _ in 0..3 {
            let user = self.user_at(via);
            self.until("earlier replies", |it| it.users[user].is_done());
            self.users[user].replies.clear();
            self.send(via, request.clone());
            self.until("a reply", |it| it.users[user].is_done());
            if let Some(reply) = self.users[user].replies.pop() {
                return reply;
            }
        }
        panic!("server {via} does not answer");
    }

    #[track_caller]
    fn write(&mut self, via: i64, path: &str) -> Zxid {
        let reply = self.ask(via, create(path));
        assert_eq!(reply.error, ErrorCode::OK);
        reply.zxid
    }

    /// Writes enough for the trees to be stored, and the logs trimmed.
    fn write_bulk(&mut self, via: i64) {
        for index in 0..12 {
            let path = format!("/ballast-{index}");
            self.ask(via, Request::create(&path, 4000, CreateMode::PERSISTENT));
        }
        self.run_for(MOMENT);
    }

    /// The leader is cut off, and logs this write alone.
    fn log_alone(&mut self, leader: i64, request: Request) {
        let before = self.disk(leader).last();
        self.isolate(leader);
        self.send(leader, request);
        self.until("it is logged", |it| it.disk(leader).last() > before);
    }

    #[track_caller]
    fn shows(&mut self, via: i64, path: &str) -> bool {
        self.ask(via, Request::sync());
        self.ask(via, Request::get(path, false)).error == ErrorCode::OK
    }
}
