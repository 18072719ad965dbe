//! Simulated sockets for the server's own `ElectionLinks`.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use jute::{Encode, Hello, ServerId, Vote};
use tracing::debug;

use super::runtime::Runtime;
use crate::clock::Task;
use crate::coverage::CoverageMark;
use crate::env::Env;
use crate::sockets::{Arrival, Host, Port, Socket};
use ironkeeper::zab::{ElectionAction, ElectionLinks, InitialMessage, Input};

pub struct ElectionPort {
    pub links: ElectionLinks,
    connections: BTreeMap<Socket, Connection>,
    heartbeat: Option<Duration>,
    is_heartbeat_scheduled: bool,
}

#[derive(Default)]
struct Connection {
    /// `None` until an accepted socket's hello is whole.
    server: Option<ServerId>,
    /// What a dial sends once it has connected.
    hello: Option<Hello>,
    input: BytesMut,
}

impl ElectionPort {
    pub fn new(links: ElectionLinks) -> Self {
        Self {
            links,
            connections: BTreeMap::new(),
            heartbeat: None,
            is_heartbeat_scheduled: false,
        }
    }

    pub fn set_heartbeat(&mut self, env: &mut Env, rt: &mut Runtime, interval: Option<Duration>) {
        self.heartbeat = interval;
        if !self.is_heartbeat_scheduled {
            self.on_heartbeat_due(env, rt);
        }
    }

    pub fn on_heartbeat_due(&mut self, env: &mut Env, rt: &mut Runtime) {
        self.is_heartbeat_scheduled = self.heartbeat.is_some();
        if let Some(interval) = self.heartbeat {
            self.links.send_heartbeats();
            self.perform(env, rt);
            rt.schedule_after(env, interval, Task::Heartbeat);
        }
    }

    pub fn on_arrival(
        &mut self,
        env: &mut Env,
        rt: &mut Runtime,
        socket: Socket,
        arrival: Arrival,
    ) {
        let connection = self.connections.entry(socket).or_default();
        let now = env.clock.instant();
        match (connection.server, arrival) {
            (_, Arrival::Bytes(bytes)) => {
                connection.input.extend_from_slice(&bytes);
                self.read(env, rt, socket);
            }
            (Some(id), Arrival::Connected) => {
                env.send(socket, &connection.hello.take().unwrap().to_bytes());
                self.links.on_dialled(id, env.params.is_vouched, now);
            }
            (Some(id), Arrival::Closed) => self.links.on_ended(id, Err("it is down".into()), now),
            (None, _) => drop(self.connections.remove(&socket)),
        }
        self.perform(env, rt);
    }

    pub fn perform(&mut self, env: &mut Env, rt: &mut Runtime) {
        for (id, action) in self.links.take_actions() {
            match action {
                ElectionAction::Dial => self.dial(env, rt, id),
                ElectionAction::Send(frame) | ElectionAction::SendIfIdle(frame) => {
                    let mut all = self.connections.iter();
                    env.send(*all.find(|it| it.1.server == Some(id)).unwrap().0, &frame);
                }
                ElectionAction::Close => self.close(env, id),
                ElectionAction::Report(outcome) => rt.tell_peer(env, Input::Dialled(id, outcome)),
            }
        }
    }

    fn dial(&mut self, env: &mut Env, rt: &mut Runtime, id: ServerId) {
        self.close(env, id);
        let (endpoints, hello) = self.links.begin_dial(id);
        if endpoints.is_empty() {
            (self.links).on_ended(id, Err("it has no address".into()), env.clock.instant());
            return self.perform(env, rt);
        }
        let socket = env.dial(Host::Server(rt.id), id, Port::Election);
        let connection = self.connections.entry(socket).or_default();
        (connection.server, connection.hello) = (Some(id), Some(hello));
    }

    fn read(&mut self, env: &mut Env, rt: &mut Runtime, socket: Socket) {
        let mut connection = self.connections.remove(&socket).unwrap();
        let (input, now) = (&mut connection.input, env.clock.instant());
        if connection.server.is_none()
            && let Some(InitialMessage::Hello(hello)) = InitialMessage::take(input).unwrap()
        {
            let id = hello.id;
            if !(self.links.on_hello(hello) && self.links.on_open(id, rt.trust_in(env, id), now)) {
                return env.close(socket);
            }
            self.close(env, id);
            connection.server = Some(id);
        }
        while let Some(id) = connection.server
            && let Some(message) = self
                .links
                .take_message(id, input, &rt.allowlist, now)
                .transpose()
        {
            match message {
                Ok(message) => {
                    trace(env, &message);
                    rt.tell_peer(env, message)
                }
                Err(cause) => {
                    assert_eq!(cause.kind(), std::io::ErrorKind::PermissionDenied);
                    self.links.on_ended(id, Ok(()), now);
                    break;
                }
            }
        }
        self.connections.insert(socket, connection);
    }

    fn close(&mut self, env: &mut Env, id: ServerId) {
        let is_theirs = |_: &_, it: &mut Connection| it.server == Some(id);
        let closed = self.connections.extract_if(.., is_theirs);
        closed.for_each(|(socket, _)| env.close(socket));
    }
}

fn trace(env: &mut Env, input: &Input) {
    if let Input::Notified(from, it, _) = input {
        if it.sender.suspects_leader {
            env.cover(CoverageMark::LeaderSuspected);
        }
        let (state, round, vote) = (it.state.0, it.round, it.vote);
        match vote == Vote::NOBODY {
            true => debug!(%from, state, round, "a vote for nobody"),
            false => {
                debug!(%from, state, round, vote.epoch, %vote.zxid, "a vote for {}", vote.leader)
            }
        }
    }
}
