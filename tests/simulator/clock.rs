//! Virtual time, and what is going to happen in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::ServerId;

use super::sockets::{Host, Socket};
use ironkeeper::session::FanOut;
use ironkeeper::tree::{FlushBatch, Load, Loaded};
use ironkeeper::zab::{Link, LogRead};

pub enum Event {
    Arrive(Socket),
    /// The kernel gives up on what this socket has been waiting for.
    TimeOut(Socket),
    /// The number says which of the server's processes the task belongs to.
    Task(ServerId, u32, Task),
    UserTurn(usize),
    Fault(Fault),
}

/// Work that one of a process's threads does.
pub enum Task {
    Wake,
    Heartbeat,
    Log,
    ReadLog(LogRead),
    Flush(FlushBatch),
    FanOut(Arc<FanOut>),
    /// The writer's load reads storage at one time, and its result arrives at another.
    Prefetch(Load),
    Prefetched(Loaded),
    Write(Link),
    PollClient(Socket),
    Load(Socket),
}

#[derive(Debug)]
pub enum Fault {
    /// Something happens to some server, and the next such fault is scheduled.
    Next,
    /// Something happens to this server or to the leader, just after a `CoverageMark`.
    Aimed(ServerId),
    /// A leader without a quorum is left alone with the learner that it is sending a SNAP.
    CutOff([ServerId; 2]),
    /// The server is down for this long.
    PowerCut(ServerId, Duration),
    /// The first server is wiped, and left alone for this long with the second, which has lagged.
    WipeBeside(ServerId, ServerId, Duration),
    Start(ServerId),
    Remount(ServerId),
    Resume(ServerId),
    Reconnect(Vec<(Host, Host)>),
    BreakLinks(ServerId),
    EndDelays,
    UndoDrain(ServerId),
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
