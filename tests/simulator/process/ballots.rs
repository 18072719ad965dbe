//! The election port, as in `server::peers::ballot`: only a call from the larger id is kept.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use jute::{
    Decode, Encode, FrameDecoder, Hello, MAX_NOTIFICATION_BYTES, Notification, ServerId, Vote,
    put_frame,
};
use tokio_util::codec::Decoder;
use tracing::debug;

use super::Process;
use crate::network::{Arrival, Host, Port, Socket};
use crate::world::Env;
use ironkeeper::zab::Input;

/// An older connection is dialled again when it ends.
const YOUNG: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Ballots {
    lines: BTreeMap<ServerId, Line>,
    /// Accepted sockets whose hello is not whole yet.
    callers: BTreeMap<Socket, BytesMut>,
}

#[derive(Default)]
struct Line {
    latest: Vec<u8>,
    /// Whether the latest frame has had neither a connection nor a dial.
    is_fresh: bool,
    socket: Option<Socket>,
    opened: Option<Duration>,
    input: BytesMut,
}

impl Process {
    pub(super) fn notify(&mut self, env: &mut Env, to: ServerId, notification: &Notification) {
        let line = self.line(to);
        line.latest.clear();
        put_frame(&mut line.latest, notification);
        match line.socket {
            Some(socket) if line.opened.is_some() => env.send(socket, &line.latest),
            Some(_) => line.is_fresh = true,
            None => self.call(env, to, false),
        }
    }

    pub(super) fn on_ballot_socket(&mut self, env: &mut Env, socket: Socket, arrival: Arrival) {
        let mut lines = self.ballots.lines.iter();
        let known = lines.find(|(_, line)| line.socket == Some(socket));
        match (known.map(|(id, _)| *id), arrival) {
            (Some(id), Arrival::Connected) => {
                let addresses = vec![format!("host{}.test:3888", self.id)];
                let own = self.id;
                env.send(socket, &Hello { id: own, addresses }.to_bytes());
                match own > id {
                    true => self.open_line(env, id),
                    false => self.end_call(env, id, true),
                }
            }
            (Some(id), Arrival::Bytes(bytes)) => self.read_votes(env, id, &bytes),
            (Some(id), Arrival::Closed) => match self.line(id).opened {
                None => self.end_call(env, id, false),
                Some(opened) if env.clock.now - opened > YOUNG => self.call(env, id, false),
                Some(_) => self.hang_up(env, id),
            },
            (None, Arrival::Bytes(bytes)) => self.read_hello(env, socket, &bytes),
            (None, _) => drop(self.ballots.callers.remove(&socket)),
        }
    }

    fn read_hello(&mut self, env: &mut Env, socket: Socket, bytes: &[u8]) {
        let mut input = self.ballots.callers.remove(&socket).unwrap_or_default();
        input.extend_from_slice(bytes);
        let Ok((Hello { id, .. }, rest)) = Hello::split(&input) else {
            self.ballots.callers.insert(socket, input);
            return;
        };
        input.advance(input.len() - rest.len());
        if id < self.id {
            env.close(socket);
            let line = self.line(id);
            if line.socket.is_none() || line.opened.is_some() {
                self.call(env, id, true);
            }
            return;
        }
        self.drop_socket(env, id);
        self.line(id).socket = Some(socket);
        self.open_line(env, id);
        self.read_votes(env, id, &input);
    }

    fn read_votes(&mut self, env: &mut Env, from: ServerId, bytes: &[u8]) {
        self.line(from).input.extend_from_slice(bytes);
        let mut frames = FrameDecoder::new(MAX_NOTIFICATION_BYTES);
        while let Some(frame) = frames.decode(&mut self.line(from).input).unwrap() {
            let it = Notification::decode(&frame).unwrap();
            let (state, round, vote) = (it.state.0, it.round, it.vote);
            match vote == Vote::NOBODY {
                true => debug!(%from, state, round, "a vote for nobody"),
                false => {
                    debug!(%from, state, round, vote.epoch, %vote.zxid, "a vote for {}", vote.leader)
                }
            }
            self.tell_peer(
                env,
                Input::Notified(from, it.into(), self.proof_of(env, from)),
            );
        }
    }

    fn call(&mut self, env: &mut Env, to: ServerId, is_announced: bool) {
        self.drop_socket(env, to);
        self.line(to).is_fresh = false;
        if !is_announced && self.directory.member(to).is_none() {
            return self.end_call(env, to, false);
        }
        self.line(to).socket = Some(env.dial(Host::Server(self.id), to, Port::Election));
    }

    fn open_line(&mut self, env: &mut Env, id: ServerId) {
        let line = self.line(id);
        (line.opened, line.is_fresh) = (Some(env.clock.now), false);
        env.send(line.socket.unwrap(), &line.latest);
        self.tell_peer(env, Input::Dialled(id, Ok(())));
    }

    fn end_call(&mut self, env: &mut Env, id: ServerId, is_reachable: bool) {
        let outcome = is_reachable.then_some(()).ok_or("it is down".into());
        self.tell_peer(env, Input::Dialled(id, outcome));
        self.hang_up(env, id);
    }

    fn hang_up(&mut self, env: &mut Env, id: ServerId) {
        self.drop_socket(env, id);
        if self.directory.member(id).is_none() {
            self.ballots.lines.remove(&id);
        } else if self.line(id).is_fresh {
            self.call(env, id, false);
        }
    }

    fn drop_socket(&mut self, env: &mut Env, id: ServerId) {
        let line = self.line(id);
        line.socket.take().inspect(|socket| env.close(*socket));
        line.opened = None;
        line.input.clear();
    }

    fn line(&mut self, id: ServerId) -> &mut Line {
        self.ballots.lines.entry(id).or_default()
    }
}
