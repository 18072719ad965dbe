//! One connection of a session (Java's `ServerCnxn`). It keeps each pending request, so that they
//! take effect and are answered in their order.
//!
//! The connection's task and the writer thread share it. The tree's lock is taken before its own.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use jute::{
    Buffer, Decode, ErrorCode, EventType, FrameDecoder, OpCode, Permissions, Read, SessionId,
    Touch, Zxid,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::codec::Decoder;
use tracing::warn;

use super::authentication::{Authentication, SaslReply};
use super::budget::BudgetShare;
use super::long_reply::{self, DEFAULT_CLIENT_LIMIT};
use super::outbox::{Handled, Outbox};
use super::queue::{Lane, MAX_WAITING, RequestQueue};
use super::read::{self, ReadProcessor};
use super::request::{Request, Route, SessionKind, Submission};
use super::service::ClientService;
use super::throttle::ThrottleDecision;
use super::watches::{ConnectionId, Watcher, Watches};
use crate::meter::{Count, LongReply, NamespaceTable, ReplyGroup, Traffic};
use crate::tree::{Acl, Effect, Loads, Missing, Outcome, Published, StorageError, Unloaded, View};

/// This many reads share one trip to storage.
const LOOK_AHEAD: usize = 64;
const SHORT_REQUEST_BYTES: usize = 32;

pub struct Connection {
    pub id: ConnectionId,
    pub session: SessionId,
    pub timeout_ms: i32,
    /// Signalled when another thread has given the connection's task something to do.
    pub wake: Notify,
    pub service: Arc<ClientService>,
    state: Mutex<State>,
}

struct State {
    lifecycle: Lifecycle,
    kind: SessionKind,
    auth: Authentication,
    requests: RequestQueue,
    request_share: BudgetShare,
    outbox: Outbox,
    /// Whether the socket is being read, and so whether pings can be heard.
    is_listening: bool,
    last_heard: Instant,
    traffic: Traffic,
    has_had_long_reply: bool,
    /// Whether a wake-up is on its way.
    is_signalled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Lifecycle {
    Open,
    /// No more requests are received, and the connection closes after the last reply.
    Draining,
    /// No more requests are answered.
    Closed,
}

/// What keeps a connection from going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitingFor {
    Requests,
    /// The outcomes of its writes.
    Commits,
    /// Room for replies: in the outbox, or else in the budget of all connections.
    Room,
    Throttle,
    Storage,
    Sasl,
    /// The connection is closed.
    Nothing,
}

/// What the connection's own task does.
impl Connection {
    pub fn new(
        service: Arc<ClientService>,
        id: ConnectionId,
        session: Touch,
        kind: SessionKind,
        peer: IpAddr,
        now: Instant,
    ) -> Arc<Self> {
        let state = State {
            lifecycle: Lifecycle::Open,
            kind,
            auth: Authentication::new(&service, peer),
            requests: RequestQueue::new(),
            request_share: service.request_budget.share(),
            outbox: Outbox::new(service.reply_budget.share()),
            is_listening: true,
            last_heard: now,
            traffic: Traffic::default(),
            has_had_long_reply: false,
            is_signalled: false,
        };
        Arc::new(Self {
            id,
            session: session.session,
            timeout_ms: session.timeout_ms,
            wake: Notify::new(),
            service,
            state: state.into(),
        })
    }

    /// Takes frames from the input, answers what it can, and gives out the writes that may go on.
    /// An empty `output` is traded for the replies and events.
    pub(super) fn advance(
        self: &Arc<Self>,
        input: &mut BytesMut,
        output: &mut Vec<u8>,
        writes: &mut Vec<Submission>,
        now: Instant,
    ) -> (WaitingFor, Traffic) {
        let mut state = self.state.lock();
        state.outbox.recheck_budget();
        let waiting_for = loop {
            state.is_signalled = false;
            self.receive(&mut state, input, now);
            let is_throttled = self.submit_writes(&mut state, writes, now);
            if !state.has_due(Lane::Waiting) {
                break match self.waiting_for(&mut state) {
                    WaitingFor::Requests | WaitingFor::Commits if is_throttled => {
                        WaitingFor::Throttle
                    }
                    other => other,
                };
            }
            drop(state);
            let published = self.service.tree.read();
            state = self.state.lock();
            let answered = self.answer_due(&mut state, Lane::Waiting, &published, None);
            if answered.is_err() {
                break WaitingFor::Storage;
            }
        };
        let state = &mut *state;
        if output.is_empty() {
            state.traffic.sent = state.outbox.take(output);
            // While its pings are not read, taking its replies is a client's sign of life.
            if !output.is_empty() && !state.is_listening {
                state.last_heard = now;
            }
        }
        state.request_share.set(state.requests.bytes);
        state.requests.shrink();
        state.is_listening = waiting_for == WaitingFor::Requests;
        state.traffic.began = Some(now);
        state.traffic.outstanding = state.requests.count() as u64;
        (waiting_for, std::mem::take(&mut state.traffic))
    }

    fn receive(&self, state: &mut State, input: &mut BytesMut, now: Instant) {
        let mut frames = FrameDecoder::new(self.service.limits.max_frame_bytes);
        let waiting = &mut state.requests.waiting;
        if waiting.is_empty() {
            waiting.reserve(MAX_WAITING.min(input.len() / SHORT_REQUEST_BYTES));
        }
        while state.lifecycle == Lifecycle::Open && waiting.len() < MAX_WAITING {
            let request = match frames.decode(input) {
                Ok(None) => break,
                Ok(Some(frame)) => {
                    state.traffic.received_bytes += (size_of::<u32>() + frame.len()) as u64;
                    let frame = self.service.throttle.count(frame);
                    if frame.is_none() {
                        warn!(session = %self.session, "closing a connection whose request is one too many (largeRequestMaxBytes)");
                        self.service.meter.count(Count::LargeRequests);
                    }
                    frame.and_then(|frame| Request::decode(frame, &mut state.kind, now))
                }
                Err(cause) => {
                    warn!(session = %self.session, "closing a connection: {cause} (jute.maxbuffer)");
                    None
                }
            };
            let is_close = |it: &Request| it.header.opcode == OpCode::CLOSE_SESSION;
            if request.as_ref().is_none_or(is_close) {
                state.lifecycle = Lifecycle::Draining;
            }
            state.requests.bytes += request.as_ref().map_or(0, |it| it.bytes);
            waiting.extend(request);
            state.last_heard = now;
            state.traffic.received += 1;
        }
    }

    /// Says whether the next write waits for the throttle.
    fn submit_writes(&self, state: &mut State, writes: &mut Vec<Submission>, now: Instant) -> bool {
        let (meter, throttle) = (&self.service.meter, &self.service.throttle);
        let (mut count, mut bytes, mut decision) = (0, 0, ThrottleDecision::Pass);
        while state.auth.is_admitted
            && !state.outbox.is_full()
            && let Some(index) = state.requests.next_write()
        {
            let write = &mut state.requests.waiting[index];
            if write.header.opcode != OpCode::CLOSE_SESSION {
                let outstanding = || meter.outstanding_requests() + count;
                decision = throttle.decide(outstanding, || now - write.received, self.timeout_ms);
            }
            if decision == ThrottleDecision::Refuse {
                write.route = Route::Refused(ErrorCode::THROTTLED_OP);
            }
            if decision != ThrottleDecision::Pass {
                break;
            }
            if throttle.is_on() {
                let (waited, passed) = &mut state.traffic.throttled;
                (*waited, *passed) = (*waited + (now - write.received), *passed + 1);
            }
            writes.push(Submission {
                session: self.session,
                header: write.header,
                body: write.decoded.take().expect("a write is submitted once"),
                credentials: state.auth.credentials.clone(),
            });
            count += index + 1;
            bytes += state.requests.on_submitted(index);
        }
        if count > 0 {
            meter.begin(count, bytes);
        }
        match decision {
            ThrottleDecision::Pass => {}
            ThrottleDecision::Wait => meter.count(Count::ThrottleWaits),
            ThrottleDecision::Refuse => meter.count(Count::ThrottledOps),
            ThrottleDecision::Stale => {
                meter.count(Count::StaleRequests);
                self.shut(state);
            }
        }
        decision == ThrottleDecision::Wait
    }

    fn waiting_for(&self, state: &mut State) -> WaitingFor {
        let is_idle = state.requests.count() == 0;
        if state.lifecycle == Lifecycle::Draining && is_idle {
            self.shut(state);
        }
        let has_room = || state.requests.has_room() && !self.service.is_saturated();
        match state.lifecycle {
            Lifecycle::Closed => WaitingFor::Nothing,
            _ if state.outbox.is_full() => WaitingFor::Room,
            _ if state.requests.first(Lane::Waiting) == Some(Route::Sasl) => WaitingFor::Sasl,
            Lifecycle::Open if is_idle || has_room() => WaitingFor::Requests,
            _ => WaitingFor::Commits,
        }
    }

    /// `subject` is that of the certificate that the client has shown.
    pub fn on_certificate(&self, subject: String) {
        let state = &mut *self.state.lock();
        if state.auth.on_certificate(&self.service, subject) == Handled::Closing {
            self.shut(state);
        }
    }

    /// The token of the SASL request that is due.
    pub fn sasl_token(&self) -> Vec<u8> {
        let state = self.state.lock();
        let request = state.requests.waiting.front();
        let token = request.and_then(|it| Buffer::decode(&it.body).ok()?);
        token.unwrap_or_default().to_vec()
    }

    pub fn answer_sasl(&self, reply: SaslReply) {
        let state = &mut *self.state.lock();
        let waiting = &mut state.requests.waiting;
        if let Some(request) = waiting.pop_front_if(|it| it.route == Route::Sasl) {
            state.requests.bytes -= request.bytes;
            let (outbox, xid) = (&mut state.outbox, request.header.xid);
            if state.auth.on_sasl(&self.service, outbox, xid, reply) == Handled::Closing {
                self.shut(state);
            }
        }
    }

    /// Notes a sign of life other than a request.
    pub(super) fn touch(&self, now: Instant) {
        self.state.lock().last_heard = now;
    }

    /// Whether the pending requests or replies hold part of a budget that is used up.
    pub(super) fn blocks_others(&self) -> bool {
        let mut state = self.state.lock();
        state.request_share.blocks_others() || state.outbox.charge_budget().blocks_others()
    }

    pub fn has_ever_watched(&self) -> bool {
        self.service.watches.lock().knows(self.id)
    }

    /// Call it once the socket is closed. It frees the replies and the watches.
    pub fn clean_up(&self) {
        self.close();
        self.state.lock().outbox.discard();
        Watches::remove_watcher(&self.service.watches, self.id);
    }
}

/// Answering reads, which the connection's task and the writer thread both do.
impl Connection {
    /// Answers the reads that are due, and blocks while it fetches what they need from storage.
    pub fn load(self: &Arc<Self>, lane: Lane) -> Result<(), StorageError> {
        let tree = &self.service.tree;
        let mut loads = Loads::new(tree);
        while let Err(missing) = self.answer_from(lane, &loads) {
            loads.fetch(tree, missing)?;
        }
        loads.share(tree);
        Ok(())
    }

    /// Answers the reads that are due, or says what the next few of them lack.
    pub fn answer_from(self: &Arc<Self>, lane: Lane, loads: &Loads) -> Result<(), Vec<Missing>> {
        let published = self.service.tree.read();
        let state = &mut *self.state.lock();
        let answered = self.answer_due(state, lane, &published, Some(loads));
        answered.map_err(|mut missing| {
            let view = View::new(&published, Some(loads));
            let following = state.requests.lane(lane).iter().take(LOOK_AHEAD).skip(1);
            following.for_each(|it| read::look_ahead(&view, it.header.opcode, &it.body));
            missing.extend(view.into_missing());
            missing
        })
    }

    fn answer_due(
        self: &Arc<Self>,
        state: &mut State,
        lane: Lane,
        published: &Published,
        loads: Option<&Loads>,
    ) -> Result<(), Vec<Missing>> {
        let (mut result, mut namespaces, meter) = (Ok(()), None, &self.service.meter);
        while state.has_due(lane)
            && let Some(request) = state.requests.lane(lane).pop_front()
        {
            let view = View::new(published, loads);
            let namespaces = namespaces.get_or_insert_with(|| meter.namespaces.table());
            let handled = self.answer(state, lane, &request, &view, namespaces);
            if let Handled::Unloaded | Handled::Postponed = handled {
                state.requests.lane(lane).push_front(request);
                if handled == Handled::Unloaded {
                    result = Err(view.into_missing());
                }
                break;
            }
            let is_refused = matches!(request.route, Route::Refused(_));
            state.on_reply(&request, view.zxid(), is_refused, view.has_used_loads());
            if lane == Lane::InFlight {
                state.requests.on_interleaved_reply(state.outbox.is_full());
                meter.end(request.bytes);
            }
            if handled == Handled::Closing {
                self.shut(state);
            }
        }
        state.outbox.charge_budget();
        result
    }

    #[inline]
    fn answer(
        self: &Arc<Self>,
        state: &mut State,
        lane: Lane,
        request: &Request,
        view: &View,
        namespaces: &mut NamespaceTable,
    ) -> Handled {
        let (xid, outbox) = (request.header.xid, &mut state.outbox);
        match request.header.opcode {
            OpCode::AUTH => return state.auth.on_auth(&self.service, outbox, request),
            _ if !state.auth.is_admitted => {
                outbox.refuse(xid, Zxid::ZERO, ErrorCode::AUTH_REQUIRED);
                return Handled::Closing;
            }
            _ if let Route::Refused(error) = request.route => {
                outbox.refuse(xid, view.zxid(), error)
            }
            opcode if Read::has_opcode(opcode) => {
                let mut processor = ReadProcessor {
                    service: &self.service,
                    watcher: self,
                    credentials: &state.auth.credentials,
                    view,
                    outbox,
                    namespaces,
                    xid,
                    may_wait: lane == Lane::Waiting,
                };
                return processor.answer(opcode, &request.body);
            }
            OpCode::CLOSE_SESSION => outbox.reply(xid, view.zxid(), ()),
            OpCode::SASL | OpCode::DELETE_CONTAINER => return Handled::Closing,
            _ => {
                outbox.refuse(xid, Zxid::NONE, ErrorCode::UNIMPLEMENTED);
                return Handled::Closing;
            }
        }
        Handled::Replied
    }
}

/// What the writer thread does.
impl Connection {
    /// Answers the oldest write, whose transaction has just been published, and the reads behind it.
    /// Says whether to wake the connection, and whether those reads need [`Self::load`].
    pub(super) fn complete_write(
        self: &Arc<Self>,
        published: &Published,
        outcome: &Outcome,
    ) -> (bool, Result<(), Unloaded>) {
        let (state, zxid) = (&mut *self.state.lock(), published.summary.zxid);
        let Some(write) = state.requests.in_flight.pop_front() else {
            self.service.meter.count(Count::StaleReplies);
            return (false, Ok(()));
        };
        self.service.meter.end(write.bytes);
        if (write.shape).reply(&mut state.outbox, write.header, zxid, outcome) {
            let is_refused = matches!(outcome, Outcome::Single(Effect::Failed(_)));
            state.on_reply(&write, zxid, is_refused, false);
        } else {
            // A lost connection tells the client the truth: the write's outcome is unknown.
            self.shut(state);
        }
        let answered = self.answer_due(state, Lane::InFlight, published, None);
        (self.signal(state), answered.map_err(|_| Unloaded))
    }

    /// Lets the connection answer the barrier that it has submitted.
    pub fn release_barrier(&self) {
        let requests = &mut self.state.lock().requests;
        let is_barrier = |it: &mut Request| it.route == Route::Barrier;
        if let Some(mut barrier) = requests.in_flight.pop_front_if(is_barrier) {
            self.service.meter.end(barrier.bytes);
            barrier.route = Route::Local;
            requests.waiting.push_front(barrier);
            self.wake.notify_one();
        }
    }

    pub fn last_heard(&self) -> Instant {
        self.state.lock().last_heard
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().lifecycle == Lifecycle::Closed
    }

    /// Ends the connection after the replies that are queued. Its session lives on.
    pub fn close(&self) {
        self.shut(&mut self.state.lock());
        self.wake.notify_one();
    }

    fn shut(&self, state: &mut State) {
        state.lifecycle = Lifecycle::Closed;
        for request in std::mem::replace(&mut state.requests, RequestQueue::new()).in_flight {
            self.service.meter.end(request.bytes);
        }
        state.request_share.set(0);
    }

    /// Says whether the connection has yet to be woken for what its outbox has got.
    fn signal(&self, state: &mut State) -> bool {
        if state.outbox.charge_budget().is_excessive() {
            warn!(session = %self.session, "closing a connection that is too far behind (ironkeeper.clientBufferMb)");
            state.outbox.discard();
            self.shut(state);
        }
        !std::mem::replace(&mut state.is_signalled, true)
    }
}

impl Watcher for Connection {
    fn id(&self) -> ConnectionId {
        self.id
    }

    fn session(&self) -> SessionId {
        self.session
    }

    fn notify(&self, zxid: Zxid, event: EventType, path: &str, acl: &Acl) -> bool {
        let state = &mut *self.state.lock();
        let (rules, credentials) = (&self.service.rules, &state.auth.credentials);
        if state.lifecycle == Lifecycle::Closed
            || credentials
                .check_acl(rules, acl, Permissions::READ)
                .is_err()
        {
            return false;
        }
        state.outbox.event(zxid, event, path);
        state.note_if_long(|| format!("an event for {}", long_reply::quoted(path)));
        self.signal(state)
    }

    fn wake(&self) {
        self.wake.notify_one();
    }
}

impl State {
    /// Whether the lane's first request should now be answered from the tree.
    #[inline]
    fn has_due(&self, lane: Lane) -> bool {
        (lane == Lane::InFlight || !self.outbox.is_full())
            && match self.requests.first(lane) {
                None | Some(Route::Sasl) => false,
                Some(Route::Write | Route::Barrier) => !self.auth.is_admitted,
                Some(_) => true,
            }
    }

    #[inline]
    fn on_reply(&mut self, request: &Request, zxid: Zxid, is_refused: bool, needed_storage: bool) {
        self.requests.bytes -= request.bytes;
        self.note_if_long(|| long_reply::subject_of(request));
        let reply = ReplyGroup {
            is_refused_write: is_refused,
            needed_storage,
            ..ReplyGroup::one(request.header.opcode, request.received)
        };
        self.traffic.on_reply(request.header.xid, reply, zxid);
    }

    /// Only a connection's first long frame is noted: a client that outlives it accepts long ones.
    #[inline]
    fn note_if_long(&mut self, subject: impl FnOnce() -> String) {
        let bytes = self.outbox.last_frame_bytes();
        if bytes > DEFAULT_CLIENT_LIMIT && !std::mem::replace(&mut self.has_had_long_reply, true) {
            let subject = subject();
            self.traffic.long_reply = Some(LongReply { bytes, subject }.into());
        }
    }
}
