//! One connection of a session (Java's `ServerCnxn`). It keeps each pending request, so that they
//! take effect and are answered in their order.
//!
//! Only the connection's own task takes the lock of its state, apart from an operator's listing.
//! Other threads use its [`Inbox`].

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use jute::{Buffer, Decode, ErrorCode, FrameDecoder, OpCode, SessionId, Touch, WireOptions, Zxid};
use parking_lot::Mutex;
use tokio_util::codec::Decoder;
use tracing::warn;

use super::authentication::SaslReply;
use super::budget::BudgetShare;
use super::inbox::{ConnectionId, Inbox};
use super::outbox::Handled;
use super::queue::MAX_WAITING;
use super::request::{Request, Route, SessionKind};
use super::responder::{Lifecycle, Responder};
use super::service::ClientService;
use super::submission::Submission;
use super::throttle::ThrottleDecision;
use crate::meter::{Count, Traffic};
use crate::tree::{Credentials, Loads, Missing, StorageError};

const SHORT_REQUEST_BYTES: usize = 32;

pub struct Connection {
    pub id: ConnectionId,
    pub session: SessionId,
    pub timeout_ms: i32,
    pub options: WireOptions,
    pub inbox: Arc<Inbox>,
    pub service: Arc<ClientService>,
    last_heard: Mutex<Instant>,
    /// Set before a write is submitted that has reads ahead of it.
    has_reads_in_flight: AtomicBool,
    state: Mutex<State>,
}

struct State {
    kind: SessionKind,
    responder: Responder,
    request_share: BudgetShare,
    /// Whether the socket is being read, and so whether pings can be heard.
    is_listening: bool,
}

/// What keeps a connection from going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitingFor {
    Requests,
    /// The outcomes of its writes.
    Commits,
    /// Room for replies: in the outbox, or else in the budget of all connections.
    Room,
    /// Its next slice of events: room for that, or the fan-out.
    Events,
    /// The fan-out, for a reply.
    FanOut,
    Throttle,
    /// `may_wait` says whether the replies that are ready may go out first.
    Storage {
        may_wait: bool,
    },
    Sasl,
    Command,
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
        options: WireOptions,
        now: Instant,
    ) -> Arc<Self> {
        let inbox = Inbox::new(id, session.session);
        let seed = session.session.0.cast_unsigned() ^ id.0.rotate_left(32);
        let state = State {
            kind,
            responder: Responder::new(&service, inbox.clone(), peer, options, seed),
            request_share: service.request_budget.share(),
            is_listening: true,
        };
        Arc::new(Self {
            id,
            session: session.session,
            timeout_ms: session.timeout_ms,
            options,
            inbox,
            service,
            last_heard: now.into(),
            has_reads_in_flight: false.into(),
            state: state.into(),
        })
    }

    /// Takes frames from the input, answers what it can, and gives out the writes that may go on.
    /// An empty `output` is traded for the replies and events.
    pub(super) fn advance(
        &self,
        input: &mut BytesMut,
        output: &mut Vec<u8>,
        writes: &mut Vec<Submission>,
        now: Instant,
    ) -> (WaitingFor, Traffic) {
        let State {
            kind,
            responder: state,
            request_share,
            is_listening,
        } = &mut *self.state.lock();
        state.outbox.recheck_budget();
        state.batch_nodes = 0;
        state.sampler.levels = self.service.meter.load.sampling_levels(now);
        let leader = *self.service.leader.read();
        if leader.is_some_and(|it| now >= it.closes_at(self.timeout_ms)) && !self.is_closed() {
            self.close();
        }
        let waiting_for = loop {
            self.receive(state, kind, input, now);
            let responded = state.respond(&self.service, None);
            let is_throttled = self.submit_writes(state, writes, now);
            if leader.is_some_and(|it| it.is_lost) {
                state.answer_blocked_pings();
            }
            // Answering or submitting makes room for more requests, and refusing makes one due.
            let can_receive = || self.can_receive(state, input);
            match responded {
                Err(_) => {
                    break WaitingFor::Storage {
                        may_wait: state.may_wait(),
                    };
                }
                Ok(()) if can_receive() || state.has_refusal_due() => {}
                Ok(()) => break self.waiting_for(state, is_throttled),
            }
        };
        if output.is_empty() {
            state.traffic.sent = state.outbox.take(output);
        }
        // While its pings are not read, taking its replies is a client's sign of life.
        if state.traffic.received > 0 || (state.traffic.sent.lengths.count > 0 && !*is_listening) {
            self.touch(now);
        }
        let has_reads_in_flight = state.requests.has_reads_in_flight();
        self.has_reads_in_flight.store(has_reads_in_flight, Relaxed);
        request_share.set(state.requests.bytes);
        state.requests.shrink();
        *is_listening = waiting_for == WaitingFor::Requests;
        state.traffic.began = Some(now);
        state.traffic.outstanding = state.requests.count() as u64;
        (waiting_for, std::mem::take(&mut state.traffic))
    }

    /// Whether [`Self::receive`] has left a frame that it would now take.
    fn can_receive(&self, state: &Responder, input: &BytesMut) -> bool {
        let frames = FrameDecoder::new(self.service.max_frame_bytes);
        state.lifecycle == Lifecycle::Open
            && state.requests.waiting.len() < MAX_WAITING
            && !matches!(frames.peek(input), Ok(None))
    }

    fn receive(
        &self,
        state: &mut Responder,
        kind: &mut SessionKind,
        input: &mut BytesMut,
        now: Instant,
    ) {
        let mut frames = FrameDecoder::new(self.service.max_frame_bytes);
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
                    frame
                        .and_then(|frame| Request::decode(frame, self.options.wide_xids, kind, now))
                }
                Err(cause) => {
                    warn!(session = %self.session, "closing a connection: {cause} (jute.maxbuffer)");
                    None
                }
            };
            let is_close = |it: &Request| it.header.opcode == OpCode::CLOSE_SESSION;
            if request.as_ref().is_none_or(is_close) {
                state.lifecycle = Lifecycle::Finishing;
            }
            state.requests.bytes += request.as_ref().map_or(0, |it| it.bytes);
            waiting.extend(request);
            state.traffic.received += 1;
        }
    }

    /// Says whether the next write waits for the throttle.
    fn submit_writes(
        &self,
        state: &mut Responder,
        writes: &mut Vec<Submission>,
        now: Instant,
    ) -> bool {
        let (meter, throttle) = (&self.service.meter, &self.service.throttle);
        let (mut count, mut bytes, mut decision) = (0, 0, ThrottleDecision::Pass);
        while state.auth.is_admitted
            && !state.outbox.is_full()
            && let Some(index) = state.requests.next_write()
        {
            let write = &mut state.requests.waiting[index];
            if write.header.opcode != OpCode::CLOSE_SESSION && !write.upgrades_session {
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
                body: write.body.clone(),
                multi: write.multi.take(),
                credentials: state.auth.credentials.clone(),
                applied: Zxid::NONE,
                has_keeper_write: write.has_keeper_write,
            });
            (count, bytes) = (count + 1, bytes + write.bytes);
            state.requests.on_submitted(index);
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
                state.shut(&self.service);
            }
        }
        decision == ThrottleDecision::Wait
    }

    fn waiting_for(&self, state: &Responder, is_throttled: bool) -> WaitingFor {
        let requests = &state.requests;
        let is_first = |route| requests.first().is_some_and(|it| it.route == route);
        let has_room = || requests.has_room() && !self.service.is_saturated();
        match state.lifecycle {
            Lifecycle::Closed(_) => WaitingFor::Nothing,
            _ if state.watcher.awaits_fan_out() => WaitingFor::FanOut,
            _ if state.outbox.is_full() => WaitingFor::Room,
            _ if state.has_events() => WaitingFor::Events,
            _ if is_first(Route::Sasl) => WaitingFor::Sasl,
            _ if is_first(Route::Command) => WaitingFor::Command,
            _ if is_throttled => WaitingFor::Throttle,
            Lifecycle::Open if requests.count() == 0 || has_room() => WaitingFor::Requests,
            _ => WaitingFor::Commits,
        }
    }

    /// Answers the reads that are due, and blocks while it fetches what they need from storage.
    pub fn load(&self) -> Result<(), StorageError> {
        let tree = &self.service.tree;
        let mut loads = Loads::new(tree);
        while let Err(missing) = self.answer_from(&loads) {
            loads.fetch(tree, missing)?;
        }
        loads.share(tree);
        Ok(())
    }

    /// Answers the reads that are due, or says what the next few of them lack.
    pub fn answer_from(&self, loads: &Loads) -> Result<(), Vec<Missing>> {
        let state = &mut self.state.lock().responder;
        state.batch_nodes = 0;
        state.respond(&self.service, Some(loads))
    }

    /// Whether nobody else is held up while this connection's reads wait.
    pub fn may_wait(&self) -> bool {
        // A pin may reach the inbox at any time while reads are in flight.
        self.state.lock().responder.may_wait() && !self.has_reads_in_flight()
    }

    /// `subject` is that of the certificate that the client has shown.
    pub fn on_certificate(&self, subject: String) {
        let state = &mut self.state.lock().responder;
        if state.auth.on_certificate(&self.service, subject) == Handled::Closing {
            state.shut(&self.service);
        }
    }

    /// The token of the SASL request that is due.
    pub fn sasl_token(&self) -> Vec<u8> {
        let state = self.state.lock();
        let request = state.responder.requests.first();
        let token = request.and_then(|it| Buffer::decode(&it.body).ok()?);
        token.unwrap_or_default().to_vec()
    }

    /// Answers the SASL request that is due.
    pub fn answer_sasl(&self, reply: SaslReply) {
        let state = &mut self.state.lock().responder;
        let (xid, outbox) = (state.requests.pop_read(false).xid, &mut state.outbox);
        if state.auth.on_sasl(&self.service, outbox, xid, reply) == Handled::Closing {
            state.shut(&self.service);
        }
    }

    /// The operator's command that is due.
    pub fn command(&self) -> Bytes {
        let state = self.state.lock();
        let body = &state.responder.requests.first().expect("it is due").body;
        body.slice_ref(<&[u8]>::decode(body).unwrap_or_default())
    }

    pub fn answer_command(&self, answer: &[u8]) {
        let state = &mut self.state.lock().responder;
        let xid = state.requests.pop_read(false).xid;
        state.outbox.reply(xid, Zxid::ZERO, answer);
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.state.lock().responder.auth.credentials.clone()
    }

    /// Notes a sign of life.
    pub fn touch(&self, now: Instant) {
        *self.last_heard.lock() = now;
    }

    /// Whether the pending requests or replies hold part of a budget that is used up.
    pub(super) fn blocks_others(&self) -> bool {
        let state = &mut *self.state.lock();
        state.request_share.blocks_others()
            || state.responder.outbox.charge_budget().blocks_others()
    }

    pub fn has_ever_watched(&self) -> bool {
        self.state.lock().responder.watcher.has_watched
    }

    /// Call it once the socket is closed. It frees the requests, the replies and the watches.
    pub fn clean_up(&self) {
        let state = &mut *self.state.lock();
        state.responder.abort(&self.service);
        state.responder.watcher.remove_all();
        state.request_share.set(0);
    }
}

/// What the writer thread does.
impl Connection {
    /// Whether the tree must keep what the connection's next write replaces.
    pub(super) fn has_reads_in_flight(&self) -> bool {
        self.has_reads_in_flight.load(Relaxed)
    }

    /// Lets the connection answer the barrier that it has submitted.
    pub fn release_barrier(&self) {
        self.inbox.release_barrier();
    }

    pub fn last_heard(&self) -> Instant {
        *self.last_heard.lock()
    }

    pub fn is_closed(&self) -> bool {
        self.inbox.is_closed()
    }

    /// Ends the connection between two requests: each one that it has taken gets its reply.
    pub fn drain(&self) {
        self.inbox.drain();
    }

    /// Ends the connection after the outcomes and events published so far. Its session lives on.
    pub fn close(&self) {
        self.inbox.close(self.service.fan_out.completed());
    }
}
