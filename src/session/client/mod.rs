//! One connection of a session: its requests take effect, and are answered, in their order.
//!
//! Reads are answered by the connection as soon as no write is ahead of them, and writes go on
//! without waiting for one another. A write may also go on while a few quick reads wait between it
//! and an earlier write. The writer then answers those, since they must not see the later one.
//!
//! The tree's lock is taken before a client's.

mod answering;
mod authenticating;
mod submitting;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use jute::SessionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use authenticating::SaslReply;

use super::intake::{Request, Route, SessionKind};
use super::outbox::Outbox;
use super::watches::Watches;
use super::{Service, Share, Submission};
use crate::meter::Traffic;
use crate::tree::Credentials;

/// With this many requests waiting their turn, no more are taken from the socket.
const MAX_WAITING: usize = 256;
const MAX_WAITING_BYTES: usize = 64 << 10;
/// How many of one connection's reads the writer may have to answer. Their replies cannot wait for
/// room, so the number starts low and grows only while they turn out short.
const MIN_INTERLEAVED: usize = 1;
const MAX_INTERLEAVED: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

pub struct Client {
    pub id: ClientId,
    pub session: SessionId,
    pub timeout_ms: i32,
    /// Signalled when someone else has given the connection something to do.
    pub wake: Notify,
    pub(super) service: Arc<Service>,
    state: Mutex<State>,
}

struct State {
    /// Writes that have gone on, and the reads between them.
    in_flight: VecDeque<Request>,
    interleaved: usize,
    interleaving_limit: usize,
    waiting: VecDeque<Request>,
    /// Of the requests that wait or are in flight.
    request_bytes: usize,
    request_share: Share,
    outbox: Outbox,
    credentials: Arc<Credentials>,
    /// Whether it has an id of the kind that is demanded, if any is.
    is_admitted: bool,
    phase: Phase,
    standing: SessionKind,
    /// Whether the socket is being read, and so whether pings can be heard.
    is_listening: bool,
    last_heard: Instant,
    traffic: Traffic,
    has_had_long_reply: bool,
    /// Whether a wake-up is on its way.
    signalled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// Nothing more is taken in, and the connection closes after the last answer.
    Draining,
    /// Nothing more is answered.
    Closed,
}

/// Who is answering reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Those with no write ahead of them.
    Connection,
    /// Those between two writes.
    TreeWriter,
}

/// What a connection should do next, apart from sending its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Read more, or be woken.
    Listening,
    /// Be woken: its writes come first.
    Blocked,
    /// Send the output, then advance again. With none, the budget is used up: try again soon.
    Full,
    /// Its next write waits for the throttle: advance again after a while.
    Throttled,
    /// Load what [`Client::answer_from`] misses, then advance again.
    Unloaded,
    /// Give [`Client::answer_sasl`] the reply to [`Client::sasl_token`], then advance again.
    Sasl,
    Closed,
}

impl Client {
    pub fn new(
        service: Arc<Service>,
        id: ClientId,
        session: SessionId,
        timeout_ms: i32,
        standing: SessionKind,
        peer: IpAddr,
        now: Instant,
    ) -> Arc<Self> {
        let credentials = Arc::new(Credentials::of_peer(peer));
        let state = State {
            in_flight: VecDeque::new(),
            interleaved: 0,
            interleaving_limit: MIN_INTERLEAVED,
            waiting: VecDeque::new(),
            request_bytes: 0,
            request_share: service.request_budget.share(),
            outbox: Outbox::new(service.reply_budget.share()),
            is_admitted: credentials.is_admitted(&service.rules),
            credentials,
            phase: Phase::Open,
            standing,
            is_listening: true,
            last_heard: now,
            traffic: Traffic::default(),
            has_had_long_reply: false,
            signalled: false,
        };
        Arc::new(Self {
            id,
            session,
            timeout_ms,
            wake: Notify::new(),
            service,
            state: state.into(),
        })
    }

    pub fn last_heard(&self) -> Instant {
        self.state.lock().last_heard
    }

    /// For a sign of life other than a request.
    pub fn hear(&self, now: Instant) {
        self.state.lock().last_heard = now;
    }

    /// For the connection's own buffers: its input, and its output.
    pub fn shares(&self) -> [Share; 2] {
        [&self.service.request_budget, &self.service.reply_budget].map(|budget| budget.share())
    }

    /// Whether its requests or replies hold part of a budget that is used up.
    pub fn is_in_the_way(&self) -> bool {
        let mut state = self.state.lock();
        state.request_share.is_in_the_way() || state.outbox.settle().is_in_the_way()
    }

    pub fn is_read_only(&self) -> bool {
        self.state.lock().standing == SessionKind::ReadOnly
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().phase == Phase::Closed
    }

    /// Takes frames from the input, answers what it can, and gives out the writes that may go on.
    /// An empty `output` is traded for the replies and events.
    pub fn advance(
        self: &Arc<Self>,
        input: &mut BytesMut,
        output: &mut Vec<u8>,
        writes: &mut Vec<Submission>,
        now: Instant,
    ) -> (Progress, Traffic) {
        let mut state = self.state.lock();
        state.outbox.recheck_budget();
        let progress = loop {
            state.signalled = false;
            self.take_in(&mut state, input, now);
            let is_throttled = self.submit(&mut state, writes, now);
            if state.next_due(Turn::Connection).is_none() {
                break match self.progress(&mut state) {
                    Progress::Listening | Progress::Blocked if is_throttled => Progress::Throttled,
                    other => other,
                };
            }
            drop(state);
            let published = self.service.tree.read();
            state = self.state.lock();
            if self
                .answer_due(&mut state, Turn::Connection, &published, None)
                .is_err()
            {
                break Progress::Unloaded;
            }
        };
        if output.is_empty() {
            state.traffic.sent = state.outbox.take(output);
            // While its pings are not read, taking its replies is a client's sign of life.
            if !output.is_empty() && !state.is_listening {
                state.last_heard = now;
            }
        }
        state.settle_requests();
        state.drop_empty_queues();
        state.is_listening = progress == Progress::Listening;
        state.traffic.began = Some(now);
        state.traffic.outstanding = (state.waiting.len() + state.in_flight.len()) as u64;
        (progress, std::mem::take(&mut state.traffic))
    }

    /// Lets the connection answer the barrier that it has passed on.
    pub fn release(&self) {
        let mut state = self.state.lock();
        if let Some(mut barrier) = state
            .in_flight
            .pop_front_if(|it| it.route == Route::Barrier)
        {
            self.service.meter.end(barrier.body.len());
            barrier.route = Route::Local;
            state.waiting.push_front(barrier);
            self.wake.notify_one();
        }
    }

    /// Ends the connection after what it has been sent so far. Its session lives on.
    pub fn close(&self) {
        self.shut(&mut self.state.lock());
        self.wake.notify_one();
    }

    pub fn has_ever_watched(&self) -> bool {
        self.service.watches.lock().knows(self.id)
    }

    /// Called once by the connection, when it has ended.
    pub fn leave(&self) {
        self.close();
        self.state.lock().outbox.discard();
        Watches::remove_client(&self.service.watches, self.id);
    }

    fn shut(&self, state: &mut State) {
        state.phase = Phase::Closed;
        state.waiting.clear();
        state
            .in_flight
            .drain(..)
            .for_each(|request| self.service.meter.end(request.body.len()));
        state.request_bytes = 0;
        state.settle_requests();
    }

    fn progress(&self, state: &mut State) -> Progress {
        let is_idle = state.in_flight.is_empty() && state.waiting.is_empty();
        match state.phase {
            Phase::Closed => Progress::Closed,
            Phase::Draining if is_idle => {
                self.shut(state);
                Progress::Closed
            }
            _ if state.outbox.is_full() => Progress::Full,
            _ if state.in_flight.is_empty()
                && state
                    .waiting
                    .front()
                    .is_some_and(|it| it.route == Route::Sasl) =>
            {
                Progress::Sasl
            }
            Phase::Open if is_idle || (state.has_room() && !self.service.is_saturated()) => {
                Progress::Listening
            }
            _ => Progress::Blocked,
        }
    }
}

impl State {
    fn settle_requests(&mut self) {
        self.request_share.set(self.request_bytes);
    }

    /// Most connections are idle most of the time.
    fn drop_empty_queues(&mut self) {
        for queue in [&mut self.waiting, &mut self.in_flight] {
            if queue.is_empty() {
                *queue = VecDeque::new();
            }
        }
    }

    fn has_room(&self) -> bool {
        let bytes = || {
            self.waiting
                .iter()
                .map(|request| request.body.len())
                .sum::<usize>()
        };
        self.waiting.len() < MAX_WAITING && bytes() < MAX_WAITING_BYTES
    }

    fn queue(&mut self, turn: Turn) -> &mut VecDeque<Request> {
        match turn {
            Turn::Connection => &mut self.waiting,
            Turn::TreeWriter => &mut self.in_flight,
        }
    }

    /// The request that should be answered now from the tree, if there is one.
    #[inline]
    fn next_due(&self, turn: Turn) -> Option<&Request> {
        let next = match turn {
            Turn::Connection => self
                .waiting
                .front()
                .filter(|_| self.in_flight.is_empty() && !self.outbox.is_full()),
            Turn::TreeWriter => self.in_flight.front(),
        };
        next.filter(|request| match request.route {
            Route::Write | Route::Barrier => !self.is_admitted,
            route => route != Route::Sasl,
        })
    }
}
