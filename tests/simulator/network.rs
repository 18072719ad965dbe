//! TCP, as far as a server can tell: ordered bytes that come late, in pieces, or no more.

use std::time::Duration;

use bytes::BytesMut;
use jute::ServerId;

use super::clock::Event;
use super::env::Env;
use super::sockets::{Arrival, End, Host, Port, Socket, State};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

impl Env {
    pub fn dial(&mut self, from: Host, to: ServerId, port: Port) -> Socket {
        self.network.wires += 1;
        let (wire, is_dialler) = (self.network.wires, true);
        let socket = Socket { wire, is_dialler };
        for (socket, host) in [(socket, from), (socket.opposite(), Host::Server(to))] {
            let end = End {
                host,
                port,
                state: State::Dialling,
                incoming: BytesMut::new(),
                is_due: false,
                is_black_hole: false,
                times_out: None,
            };
            self.network.ends.insert(socket, end);
        }
        self.schedule_arrival(socket);
        socket
    }

    pub fn send(&mut self, socket: Socket, bytes: &[u8]) {
        self.fingerprint.update(bytes);
        if let Some(end) = self.network.ends.get_mut(&socket.opposite()) {
            end.incoming.extend_from_slice(bytes);
            self.schedule_arrival(socket.opposite());
            if !self.passes_to(socket) {
                self.await_acknowledgement(socket);
            }
        }
    }

    pub fn unsent_bytes(&self, socket: Socket) -> usize {
        let other = self.network.ends.get(&socket.opposite());
        other.map_or(0, |it| it.incoming.len())
    }

    pub fn close(&mut self, socket: Socket) {
        self.end(socket, State::Closed);
    }

    /// Only this end is told, so the connection is half open.
    pub fn reset(&mut self, socket: Socket) {
        if let Some(end) = self.network.ends.get_mut(&socket)
            && (end.state == State::Open || (end.state == State::Dialling && socket.is_dialler))
        {
            end.state = State::Reset;
            self.schedule_arrival(socket);
        }
    }

    /// Nothing ever reaches this end again.
    pub fn black_hole(&mut self, socket: Socket) {
        if let Some(end) = self.network.ends.get_mut(&socket) {
            end.is_black_hole = true;
        }
    }

    /// A killed process has its sockets closed for it. A machine without power says nothing.
    pub fn drop_sockets(&mut self, host: Host, is_silent: bool) {
        let ends = self.network.ends.iter();
        let owned = ends.filter(|(socket, end)| {
            end.host == host && (socket.is_dialler || end.state != State::Dialling)
        });
        for socket in Vec::from_iter(owned.map(|(socket, _)| *socket)) {
            match is_silent {
                true => self.end(socket, State::Vanished),
                false => self.close(socket),
            }
        }
    }

    /// Tries again whatever was held up.
    pub fn retry_all(&mut self) {
        for socket in Vec::from_iter(self.network.ends.keys().copied()) {
            self.schedule_arrival(socket);
        }
    }

    pub fn on_time_out(&mut self, socket: Socket) {
        let now = self.clock.now;
        let end = self.network.ends.get(&socket);
        if end.is_some_and(|it| it.times_out == Some(now)) {
            self.reset(socket);
        }
    }

    /// What reaches this socket now, with its owner and its port.
    pub fn arrive(&mut self, socket: Socket) -> Option<(Host, Port, Arrival)> {
        let end = self.network.ends.get_mut(&socket)?;
        end.is_due = false;
        let (host, port, state) = (end.host, end.port, end.state);
        let arrival = match state {
            _ if self.network.paused.contains(&host) => None,
            State::Dialling if socket.is_dialler => self.connect(socket),
            State::Dialling | State::Closed => None,
            State::Reset => {
                self.end(socket, State::Vanished);
                Some(Arrival::Closed)
            }
            State::Open | State::Vanished => self.deliver(socket),
        };
        Some((host, port, arrival?))
    }

    fn connect(&mut self, socket: Socket) -> Option<Arrival> {
        let listener = socket.opposite();
        if !self.passes_to(socket) || !self.passes_to(listener) {
            self.time_out(socket, DIAL_TIMEOUT);
            return None;
        }
        if !self.is_running(listener) {
            self.close(socket);
            return Some(Arrival::Closed);
        }
        for socket in [socket, listener] {
            let end = self.end_mut(socket);
            (end.state, end.times_out) = (State::Open, None);
        }
        self.schedule_arrival(listener);
        Some(Arrival::Connected)
    }

    fn deliver(&mut self, socket: Socket) -> Option<Arrival> {
        let (end, sender) = (&self.network.ends[&socket], socket.opposite());
        let (waiting, is_open) = (end.incoming.len(), end.state == State::Open);
        if !self.passes_to(socket) || !(is_open || self.is_running(socket)) {
            if waiting > 0 {
                self.await_acknowledgement(sender);
            }
            return None;
        }
        if self.passes_to(sender) {
            self.end_mut(sender).times_out = None;
        }
        let has_ended = self.end_mut(sender).state == State::Closed;
        if waiting == 0 && !has_ended {
            return None;
        }
        if waiting == 0 || !is_open {
            self.close(socket);
            return is_open.then_some(Arrival::Closed);
        }
        let mut count = waiting.min(self.params.segment_bytes);
        if self.rng.one_in(8) {
            count = 1 + self.rng.below(count);
        }
        if count < waiting || has_ended {
            self.schedule_arrival(socket);
        }
        let bytes = self.end_mut(socket).incoming.split_to(count);
        Some(Arrival::Bytes(bytes))
    }

    fn end(&mut self, socket: Socket, state: State) {
        let Some(end) = self.network.ends.get_mut(&socket) else {
            return;
        };
        end.state = state;
        match self.end_mut(socket.opposite()).state {
            State::Open | State::Reset => self.schedule_arrival(socket.opposite()),
            _ => self.network.ends.retain(|it, _| it.wire != socket.wire),
        }
    }

    fn schedule_arrival(&mut self, socket: Socket) {
        if !std::mem::replace(&mut self.end_mut(socket).is_due, true) {
            let [from, to] = [socket.opposite(), socket].map(|it| self.network.ends[&it].host);
            let added = self
                .network
                .delays
                .get(&(from, to))
                .copied()
                .unwrap_or_default();
            let delay = added + self.rng.delay(self.params.latency);
            self.clock.schedule(delay, Event::Arrive(socket));
        }
    }

    /// Election connections have TCP_USER_TIMEOUT, at syncLimit.
    fn await_acknowledgement(&mut self, socket: Socket) {
        if self.end_mut(socket).port == Port::Election {
            self.time_out(socket, self.params.sync_limit());
        }
    }

    fn time_out(&mut self, socket: Socket, timeout: Duration) {
        if self.end_mut(socket).times_out.is_none() {
            self.end_mut(socket).times_out = Some(self.clock.now + timeout);
            self.clock.schedule(timeout, Event::TimeOut(socket));
        }
    }

    fn passes_to(&self, socket: Socket) -> bool {
        let [from, to] = [socket.opposite(), socket].map(|it| &self.network.ends[&it]);
        !to.is_black_hole && !self.network.cuts.contains(&(from.host, to.host))
    }

    fn is_running(&self, socket: Socket) -> bool {
        let host = self.network.ends[&socket].host;
        self.network.running.contains(&host)
    }

    fn end_mut(&mut self, socket: Socket) -> &mut End {
        self.network.ends.get_mut(&socket).unwrap()
    }
}
