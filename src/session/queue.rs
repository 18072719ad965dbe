//! The order of one connection's pending requests.
//!
//! A read is answered as soon as no write is ahead of it, and writes are submitted without waiting
//! for one another. A write may also be submitted while a few quick reads wait between it and an
//! earlier write. The writer thread then answers those reads, since they must not see the later write.

use std::collections::VecDeque;

use super::request::{Request, Route};

/// With this many requests waiting, no more are taken from the socket.
pub const MAX_WAITING: usize = 256;
const MAX_WAITING_BYTES: usize = 64 << 10;
/// How many of one connection's reads the writer thread may have to answer. Their replies cannot
/// wait for room, so the number starts low and grows only while the replies turn out short.
const MIN_INTERLEAVED: usize = 1;
const MAX_INTERLEAVED: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Requests that have not been submitted. The connection's task answers the reads among them.
    Waiting,
    /// Submitted writes, and the reads between them, which the writer thread answers.
    InFlight,
}

pub struct RequestQueue {
    pub waiting: VecDeque<Request>,
    pub in_flight: VecDeque<Request>,
    /// Of the requests in both lanes.
    pub bytes: usize,
    interleaved: usize,
    interleaving_limit: usize,
}

impl RequestQueue {
    pub fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            in_flight: VecDeque::new(),
            bytes: 0,
            interleaved: 0,
            interleaving_limit: MIN_INTERLEAVED,
        }
    }

    pub fn lane(&mut self, lane: Lane) -> &mut VecDeque<Request> {
        match lane {
            Lane::Waiting => &mut self.waiting,
            Lane::InFlight => &mut self.in_flight,
        }
    }

    pub fn count(&self) -> usize {
        self.waiting.len() + self.in_flight.len()
    }

    pub fn has_room(&self) -> bool {
        let bytes = || self.waiting.iter().map(|it| it.bytes).sum::<usize>();
        self.waiting.len() < MAX_WAITING && bytes() < MAX_WAITING_BYTES
    }

    /// The route of the lane's first request, unless a write is ahead of that.
    #[inline]
    pub fn first(&self, lane: Lane) -> Option<Route> {
        let first = match lane {
            Lane::Waiting => self.waiting.front().filter(|_| self.in_flight.is_empty()),
            Lane::InFlight => self.in_flight.front(),
        };
        first.map(|it| it.route)
    }

    /// Where the write or barrier that may be submitted next is among the waiting requests.
    pub fn next_write(&self) -> Option<usize> {
        let room = match self.first(Lane::InFlight) {
            Some(Route::Barrier) => return None,
            Some(_) => self.interleaving_limit,
            None => 0,
        };
        let ahead = self.waiting.iter();
        let ahead = ahead.take(room.saturating_sub(self.interleaved));
        let reads = ahead.take_while(|it| it.route == Route::Quick).count();
        match self.waiting.get(reads)?.route {
            Route::Write => Some(reads),
            Route::Barrier if self.in_flight.is_empty() => Some(reads),
            _ => None,
        }
    }

    /// Moves the write at this index, and the reads before it, into flight. Gives their bytes.
    pub fn on_submitted(&mut self, index: usize) -> usize {
        self.interleaved += index;
        self.in_flight.reserve(self.waiting.len());
        let mut bytes = 0;
        for request in self.waiting.drain(..=index) {
            bytes += request.bytes;
            self.in_flight.push_back(request);
        }
        bytes
    }

    pub fn on_interleaved_reply(&mut self, is_outbox_full: bool) {
        self.interleaved -= 1;
        self.interleaving_limit = match is_outbox_full {
            true => MIN_INTERLEAVED,
            false => MAX_INTERLEAVED.min(self.interleaving_limit + 1),
        };
    }

    /// Frees the empty lanes, since most connections are idle most of the time.
    pub fn shrink(&mut self) {
        for lane in [&mut self.waiting, &mut self.in_flight] {
            if lane.is_empty() {
                *lane = VecDeque::new();
            }
        }
    }
}
