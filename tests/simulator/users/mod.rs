//! A client library and its program: it keeps a session alive, and moves it between servers.

mod keeper_checks;
mod requests;
mod session_checker;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use jute::{
    ConnectRequest, ConnectResponse, Decode, EVENT_XID, ErrorCode, FrameDecoder, OpCode, PING_XID,
    ReplyHeader, RequestHeader, ServerId, SessionId, Trailing, WatchEvent, Zxid, put_frame,
};
use tokio_util::codec::Decoder;
use tracing::debug;

pub use requests::Request;

use super::clock::Event;
use super::coverage::CoverageMark;
use super::env::Env;
use super::params::LOCAL_SESSIONS;
use super::sockets::{Arrival, Host, Port, Socket};
use requests::FEATURE_FLAGS;
use session_checker::{Sent, SessionChecker};

const MAX_PIPELINE: usize = 12;

#[derive(Default)]
pub struct User {
    /// The only server that the user connects to, if there is one.
    pub home: Option<ServerId>,
    /// Whether the user makes up requests, and now and then moves for no reason.
    pub is_busy: bool,
    /// Whether the user has stopped without closing its session.
    pub is_gone: bool,
    /// Requests to send once, when there is a connection.
    pub script: VecDeque<Request>,
    /// The replies to all but pings.
    pub replies: Vec<ReplyHeader>,
    pub checker: SessionChecker,
    index: usize,
    connection: Option<Connection>,
    last_server: Option<ServerId>,
    /// Whether the session has been seen among the committed ones, and is not being closed.
    holds_global_session: bool,
    password: Vec<u8>,
    last_xid: i32,
}

struct Connection {
    socket: Socket,
    is_admitted: bool,
    input: BytesMut,
    unanswered: VecDeque<Sent>,
    heard: Duration,
    began: Duration,
    /// How often the session has resumed, once this connection's own handshake is logged.
    resumptions: u32,
    last_sent: Duration,
    /// When the last request that has its reply was sent, while no reply has come late.
    steady_since: Option<Duration>,
}

impl User {
    pub fn new(env: &mut Env, index: usize, home: Option<ServerId>) -> Self {
        env.clock.schedule(Duration::ZERO, Event::UserTurn(index));
        Self {
            home,
            index,
            ..Self::default()
        }
    }

    pub fn is_connected(&self) -> bool {
        let is_admitted = self.connection.as_ref().is_some_and(|it| it.is_admitted);
        is_admitted && !self.checker.is_read_only
    }

    fn is_connected_to(&self, server: ServerId) -> bool {
        self.is_connected() && self.last_server == Some(server)
    }

    pub fn is_connected_since(&self, server: ServerId, at: Duration) -> bool {
        let is_old = self.connection.as_ref().is_some_and(|it| it.began <= at);
        is_old && self.is_connected_to(server)
    }

    /// Whether the user is connected, with nothing to send and nothing to wait for.
    pub fn is_done(&self) -> bool {
        let is_answered = self.connection.iter().all(|it| it.unanswered.is_empty());
        self.is_connected() && self.script.is_empty() && is_answered
    }

    pub fn unanswered(&self) -> usize {
        self.connection.as_ref().map_or(0, |it| it.unanswered.len())
    }

    /// The old server is not told, as when the network between them has failed.
    pub fn abandon_for(&mut self, home: ServerId) {
        (self.connection, self.home) = (None, Some(home));
    }

    /// If the user is on that server, it sends some requests and goes, without closing the connection.
    pub fn leave(&mut self, env: &mut Env, server: ServerId) {
        if self.is_connected_to(server) {
            self.script.extend((0..3).map(|_| Request::random(env)));
            self.send_script(env);
            self.connection = None;
        }
    }

    pub fn take_turn(&mut self, env: &mut Env) {
        if self.is_gone {
            return;
        }
        let pause = env.rng.millis(1..=env.params.tick.as_millis() as u64);
        env.clock.schedule(pause, Event::UserTurn(self.index));
        let Some(connection) = &self.connection else {
            return self.connect(env);
        };
        let (heard, waiting) = (connection.heard, connection.unanswered.len());
        let idle = env.clock.now - connection.last_sent;
        // A local session's member could not tell the old connection's writes from the next one's.
        let may_move =
            waiting == 0 || !(env.params.has_single_faults && env.params.has(LOCAL_SESSIONS));
        // A handshake to a machine without power shows nothing.
        let expects_reply =
            env.expects_replies && (connection.is_admitted || !env.params.has_single_faults);
        let (silence, timeout) = (env.clock.now - heard, env.params.session_timeout());
        if silence > timeout * 2 / 3 {
            let wait = env.params.config(ServerId(1)).ensemble.unwrap().init_limit;
            let is_excused = env.last_invitation.is_some_and(|at| at + wait > heard);
            assert!(
                !expects_reply || is_excused,
                "a server leaves a client without an answer"
            );
            self.disconnect(env);
        } else if self.is_busy && may_move && env.rng.one_in(60) {
            self.disconnect(env);
        } else if connection.is_admitted {
            if self.is_busy && waiting < MAX_PIPELINE {
                let count = env.rng.pick(&[0, 1, 1, 2, 6]);
                self.script.extend((0..count).map(|_| Request::random(env)));
            }
            if idle > timeout / 4 || (self.is_busy && env.rng.one_in(20)) {
                self.send(env, Request::ping());
            }
            self.send_script(env);
        }
    }

    pub fn send_script(&mut self, env: &mut Env) {
        while let Some(request) = self.script.pop_front() {
            self.send(env, request);
        }
    }

    pub fn on_arrival(&mut self, env: &mut Env, socket: Socket, arrival: Arrival) {
        match (arrival, &mut self.connection) {
            _ if self.is_gone => {}
            (_, Some(connection)) if connection.socket != socket => {}
            (Arrival::Bytes(bytes), Some(connection)) => connection.input.extend_from_slice(&bytes),
            (Arrival::Closed, Some(_)) => self.on_closed(env),
            _ => {}
        }
        let mut frames = FrameDecoder::new(1 << 20);
        while let Some(connection) = &mut self.connection
            && let Some(frame) = frames.decode(&mut connection.input).unwrap()
        {
            connection.heard = env.clock.now;
            match std::mem::replace(&mut connection.is_admitted, true) {
                false => self.on_connect_response(env, ConnectResponse::decode(&frame).unwrap()),
                true => self.on_frame(env, &frame),
            }
        }
    }

    fn on_closed(&mut self, env: &mut Env) {
        let (connection, server) = (self.connection.as_ref().unwrap(), self.last_server.unwrap());
        let is_close = |it: &Sent| it.request.opcode == OpCode::CLOSE_SESSION;
        // A handshake that was given up can arrive late, and take the session.
        let resumptions = env.ledger.latest().resumptions(self.checker.session);
        assert!(
            !env.healthy.contains(&server)
                || resumptions > connection.resumptions
                || !connection.is_admitted
                || !self.is_protected(env)
                || connection.unanswered.iter().any(is_close),
            "a healthy member closes a connection"
        );
        self.disconnect(env);
    }

    /// Whether the server has had the rules for keeping its clients since this connection began.
    fn is_protected(&self, env: &Env) -> bool {
        let lapse = env.last_unprotected.get(&self.last_server.unwrap());
        let began = self.connection.as_ref().unwrap().began;
        !self.checker.is_read_only && lapse.is_none_or(|at| *at < began)
    }

    fn connect(&mut self, env: &mut Env) {
        let again = self.last_server.filter(|_| env.rng.one_in(4));
        let server = self.home.or(again).or(env.rng.any(env.params.ids()));
        self.last_server = server;
        let socket = env.dial(Host::User(self.index), server.unwrap(), Port::Clients);
        let request = ConnectRequest {
            options: Default::default(),
            last_zxid_seen: self.checker.last_seen,
            timeout_ms: env.params.session_timeout().as_millis() as i32,
            session: self.checker.session,
            password: Some(&self.password),
            read_only: Trailing(Some(self.is_busy && self.index.is_multiple_of(2))),
        };
        let mut frame = Vec::new();
        put_frame(&mut frame, request);
        env.send(socket, &frame);
        self.connection = Some(Connection {
            socket,
            is_admitted: false,
            input: BytesMut::new(),
            unanswered: VecDeque::new(),
            heard: env.clock.now,
            began: env.clock.now,
            resumptions: env.ledger.latest().resumptions(self.checker.session)
                + u32::from(self.checker.session != SessionId::NONE),
            last_sent: env.clock.now,
            steady_since: Some(env.clock.now),
        });
    }

    fn on_connect_response(&mut self, env: &mut Env, response: ConnectResponse) {
        let (asked, session) = (self.checker.session, response.session);
        debug!(server = %self.last_server.unwrap(), %asked, %session, "handshake");
        if session == SessionId::NONE {
            if self.holds_global_session {
                let is_alive = env.ledger.latest().is_alive(asked);
                assert!(!is_alive, "the live session {asked} is called expired");
                assert!(!env.params.is_mild, "a live client has lost {asked}");
            }
            return self.forget_session(env);
        }
        if asked == session {
            env.cover(CoverageMark::SessionResumed);
            if response.read_only.0 != Some(true) && self.holds_global_session {
                env.ledger.abandoned_xids.insert(session, self.last_xid);
            }
        }
        self.holds_global_session |=
            asked == SessionId::NONE && env.ledger.latest().sessions.contains(&session);
        (self.checker.session, self.password) = (session, response.password.into());
        self.checker.is_read_only = response.read_only.0 == Some(true);
        if let Some(request) = self.checker.restore_watches() {
            self.send(env, request);
        }
        if self.is_busy && !self.checker.is_read_only {
            self.send(env, Request::watch_persistently());
        }
        if self.is_busy {
            self.send(env, Request::get(FEATURE_FLAGS, false));
        }
    }

    fn on_frame(&mut self, env: &mut Env, frame: &[u8]) {
        let (header, body) = ReplyHeader::split(frame).unwrap();
        debug!(header.xid, zxid = %header.zxid, error = header.error.0, "reply");
        if header.xid == EVENT_XID {
            let event = WatchEvent::decode(body).unwrap();
            return self.checker.on_event(env, header.zxid, event);
        }
        let is_protected = self.is_protected(env);
        let connection = self.connection.as_mut().unwrap();
        if (header.xid, header.zxid) == (PING_XID, Zxid::NONE) {
            let ping = connection
                .unanswered
                .iter()
                .position(|it| it.xid == PING_XID);
            connection.unanswered.remove(ping.unwrap());
            return env.cover(CoverageMark::PingPassedWrite);
        }
        let sent = connection.unanswered.pop_front().unwrap();
        let is_steady =
            |since: &Duration| env.clock.now - *since < env.params.session_timeout() / 2;
        connection.steady_since = connection.steady_since.filter(is_steady).map(|_| sent.at);
        assert!(
            !(sent.is_after_end && is_protected && connection.steady_since.is_some()),
            "a client that has kept in touch is answered after its session has expired"
        );
        let has_new_leader = env.ledger.committed.epoch() > sent.epoch;
        if sent.request.opcode.is_write() && has_new_leader {
            env.cover(match header.zxid.epoch() > sent.epoch {
                true => CoverageMark::SentAgain,
                false => CoverageMark::AnsweredFromHistory,
            });
        }
        assert_eq!(header.xid, sent.xid, "replies are out of order");
        self.checker.on_reply(env, &sent, header, body);
        match sent.request.opcode {
            OpCode::PING | OpCode::SET_WATCHES | OpCode::ADD_WATCH => {}
            OpCode::CLOSE_SESSION if header.error == ErrorCode::OK => self.forget_session(env),
            _ => self.replies.push(header),
        }
    }

    fn send(&mut self, env: &mut Env, request: Request) {
        let (connection, opcode) = (self.connection.as_mut().unwrap(), request.opcode);
        self.last_xid += 1;
        self.holds_global_session &= opcode != OpCode::CLOSE_SESSION;
        let xid = match opcode {
            OpCode::PING => PING_XID,
            _ => self.last_xid,
        };
        debug!(xid, opcode = opcode.0, "request");
        let size = (size_of::<RequestHeader>() + request.body.len()) as i32;
        let head = jute::Encode::to_bytes(&(size, RequestHeader { xid, opcode }));
        env.send(connection.socket, &[&head[..], &request.body].concat());
        connection.unanswered.push_back(Sent {
            xid,
            request,
            committed: env.ledger.committed,
            at: env.clock.now,
            epoch: env.ledger.committed.epoch(),
            is_after_end: self.holds_global_session
                && !env.ledger.latest().is_alive(self.checker.session),
        });
        connection.last_sent = env.clock.now;
    }

    fn forget_session(&mut self, env: &mut Env) {
        (self.checker, self.holds_global_session) = Default::default();
        self.disconnect(env);
    }

    fn disconnect(&mut self, env: &mut Env) {
        self.connection.take().inspect(|it| env.close(it.socket));
    }
}
