//! Everything in one run, and the loop that moves it.

use std::collections::BTreeMap;
use std::time::Duration;

use jute::{ServerId, Verdict};
use tokio::sync::oneshot;
use tracing::{info, info_span};

use super::clock::Event;
use super::env::Env;
use super::params::Params;
use super::rng::Rng;
use super::server::Server;
use super::sockets::Host;
use super::users::User;
use ironkeeper::replica::Command;

pub struct World {
    pub env: Env,
    pub servers: BTreeMap<ServerId, Server>,
    pub users: Vec<User>,
}

impl World {
    /// No server is running yet.
    pub fn new(params: Params, rng: Rng) -> Self {
        info!(?params);
        let servers = BTreeMap::from_iter(params.ids().map(|id| (id, Server::new(id, &params))));
        let membership = servers[&ServerId(1)].disk.memberships.active.clone();
        let env = Env::new(params, rng, membership);
        Self {
            env,
            servers,
            users: Vec::new(),
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let limit = self.env.clock.now + time;
        while self.step(limit) {}
    }

    /// Stops at the very event that makes the condition true.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, bound: Duration, condition: impl Fn(&Self) -> bool) {
        let limit = self.env.clock.now + bound;
        while !condition(self) {
            assert!(
                self.step(limit),
                "not within {bound:?}: {what}\n{}",
                self.describe()
            );
        }
    }

    /// Says whether anything happened before the limit.
    pub fn step(&mut self, limit: Duration) -> bool {
        let Some(event) = self.env.clock.next(limit) else {
            return false;
        };
        let env = &mut self.env;
        let span = |host: Host, env: &Env| info_span!("", at = ?env.clock.now, %host).entered();
        match event {
            Event::Arrive(socket) => {
                if let Some((host, port, arrival)) = env.arrive(socket) {
                    let _span = span(host, env);
                    match host {
                        Host::User(index) => self.users[index].on_arrival(env, socket, arrival),
                        Host::Server(id) => {
                            let process = self.servers.get_mut(&id).unwrap().process.as_mut();
                            process.unwrap().on_arrival(env, socket, port, arrival);
                        }
                    }
                }
            }
            Event::TimeOut(socket) => env.on_time_out(socket),
            Event::Task(id, number, task) => {
                let _span = span(Host::Server(id), env);
                let server = self.servers.get_mut(&id).unwrap();
                server.on_task(env, number, task);
                env.ledger.verify_commits(|id| self.servers[&id].log_ends());
            }
            Event::UserTurn(index) => {
                let _span = span(Host::User(index), env);
                self.users[index].take_turn(env);
            }
            Event::Fault(fault) => {
                let _span = info_span!("", at = ?env.clock.now).entered();
                self.on_fault(fault);
            }
        }
        true
    }

    pub fn add_user(&mut self, home: Option<ServerId>) -> usize {
        let index = self.users.len();
        self.users.push(User::new(&mut self.env, index, home));
        self.env.network.running.insert(Host::User(index));
        index
    }

    pub fn start(&mut self, ids: &[i64]) {
        for id in ids {
            let server = self.servers.get_mut(&ServerId(*id)).unwrap();
            server.start(&mut self.env);
        }
    }

    pub fn pause(&mut self, id: i64) {
        info!(id, "paused");
        if self.servers[&ServerId(id)].process.is_some() {
            self.env.network.paused.insert(Host::Server(ServerId(id)));
        }
    }

    pub fn stall_log(&mut self, id: i64) {
        info!(id, "its log stalls");
        self.servers.get_mut(&ServerId(id)).unwrap().is_log_stalled = true;
    }

    pub fn stall_loads(&mut self, id: i64) {
        info!(id, "its loads stall");
        self.servers
            .get_mut(&ServerId(id))
            .unwrap()
            .are_loads_stalled = true;
    }

    pub fn hold_up_writer(&mut self, id: i64) {
        info!(id, "its writer thread is busy");
        self.servers.get_mut(&ServerId(id)).unwrap().is_writer_busy = true;
    }

    /// `None` if the server is down.
    pub fn command(
        &mut self,
        id: ServerId,
        command: Command,
    ) -> Option<oneshot::Receiver<Verdict>> {
        info!(%id, ?command);
        let process = self.servers.get_mut(&id).unwrap().process.as_mut()?;
        Some(process.command(&mut self.env, command))
    }

    pub fn resume(&mut self, id: i64) {
        let server = self.servers.get_mut(&ServerId(id)).unwrap();
        server.resume(&mut self.env);
    }

    fn describe(&self) -> String {
        let describe = |server: &Server| {
            let peer = server.process.as_ref().map(|it| it.replica.peer());
            let (phase, disk) = (peer.map_or("down", |it| it.describe()), &server.disk);
            let (id, epoch, last) = (server.id, disk.current_epoch(), disk.last());
            format!("server {id}: {phase}, in epoch {epoch} at {last}\n")
        };
        self.servers.values().map(describe).collect()
    }
}
