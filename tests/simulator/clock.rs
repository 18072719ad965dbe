//! Virtual time, and what is going to happen in it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jute::ServerId;

use super::faults::Fault;
use super::network::Socket;
use super::process::Task;

pub enum Event {
    Arrive(Socket),
    /// The kernel gives up on what this socket has been waiting for.
    TimeOut(Socket),
    /// For the process that was the server's nth.
    Task(ServerId, u32, Task),
    UserTurn(usize),
    Fault(Fault),
}

pub struct Clock {
    /// Since the start of the run.
    pub now: Duration,
    origin: Instant,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            now: Duration::ZERO,
            origin: Instant::now(),
            events: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn instant(&self) -> Instant {
        self.origin + self.now
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events
            .insert((self.now + delay, self.scheduled), event);
    }

    /// Moves the time on to the next event, or else to the limit.
    pub fn next(&mut self, limit: Duration) -> Option<Event> {
        let due = self.events.first_entry().filter(|it| it.key().0 <= limit);
        self.now = due.as_ref().map_or(limit, |it| it.key().0);
        due.map(|it| it.remove())
    }

    pub fn cancel_faults(&mut self) {
        self.events.retain(|_, it| !matches!(it, Event::Fault(_)));
    }
}
