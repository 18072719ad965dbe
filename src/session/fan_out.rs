//! Takes the events of published changes to the connections that watch for them.
//!
//! The writer thread only queues the events. Whoever next needs the watches distributes them first:
//! a task that runs for that purpose, or a connection that is about to reply. So a watch is always
//! set, fired and removed in its place among the changes.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};

use jute::Zxid;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tracing::warn;

use super::events::{EncodedEvent, EventMemory, EventRun};
use super::firing::Firing;
use super::inbox::{ConnectionId, Inbox};
use super::watches::Watches;
use crate::meter::{Amount, Meter};
use crate::tree::{ChangeNumber, NodeEvent};

/// Watchers are woken this many at a time, so that other connections run between them.
const WAKES_PER_STEP: usize = 64;
/// Long work lets others have the watches after this many paths or events.
const ITEMS_PER_LOCK: usize = 2048;

pub struct FanOut {
    /// Locked after `watching`.
    queue: Mutex<Queue>,
    watching: Mutex<Watching>,
    /// Whether a queued event has yet to reach the inboxes.
    is_behind: AtomicBool,
    /// False only while there is no watch. It turns true only under the tree's lock.
    has_watches: AtomicBool,
    /// The outcomes of all transactions up to this one are in their inboxes.
    completed: AtomicI64,
    memory: EventMemory,
    max_event_bytes: usize,
    meter: Arc<Meter>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<NodeEvent>,
    task: TaskState,
}

#[derive(Default, PartialEq, Eq)]
enum TaskState {
    #[default]
    Idle,
    Due,
    Running,
}

struct Watching {
    watches: Watches,
    to_wake: VecDeque<Arc<Inbox>>,
}

impl FanOut {
    pub(super) fn new(watches: Watches, max_event_bytes: usize, meter: Arc<Meter>) -> Self {
        let to_wake = VecDeque::new();
        Self {
            queue: Mutex::default(),
            watching: Watching { watches, to_wake }.into(),
            is_behind: false.into(),
            has_watches: false.into(),
            completed: 0.into(),
            memory: EventMemory::default(),
            max_event_bytes,
            meter,
        }
    }

    pub(super) fn has_watches(&self) -> bool {
        self.has_watches.load(Acquire)
    }

    /// Queues the events of the transactions up to `zxid`, while `complete` hands out their
    /// outcomes. So whoever finds one of either can find all of both.
    pub(super) fn publish(&self, zxid: Zxid, events: &mut Vec<NodeEvent>, complete: impl FnOnce()) {
        let mut queue = self.queue.lock();
        if !events.is_empty() {
            queue.events.extend(events.drain(..));
            self.is_behind.store(true, Release);
            if queue.task == TaskState::Idle {
                queue.task = TaskState::Due;
            }
        }
        complete();
        self.completed.store(zxid.0, Release);
    }

    /// A connection that has taken its notices since this call may send events up to this zxid.
    pub(super) fn completed(&self) -> Zxid {
        Zxid(self.completed.load(Acquire))
    }

    /// Says whether to start a task that calls [`Self::step`].
    pub fn needs_task(&self) -> bool {
        let task = &mut self.queue.lock().task;
        let is_due = *task == TaskState::Due;
        if is_due {
            *task = TaskState::Running;
        }
        is_due
    }

    /// Distributes some events and wakes some watchers. Says whether to call it again.
    pub fn step(&self) -> bool {
        let mut watching = self.watching.lock();
        self.distribute(&mut watching);
        let count = watching.to_wake.len().min(WAKES_PER_STEP);
        let woken = Vec::from_iter(watching.to_wake.drain(..count));
        let mut queue = self.queue.lock();
        let has_more = !watching.to_wake.is_empty() || !queue.events.is_empty();
        if !has_more {
            queue.task = TaskState::Idle;
        }
        drop((queue, watching));
        woken.iter().for_each(|it| it.wake.notify_one());
        has_more
    }

    /// Returns once every event that has been published is in the inboxes.
    #[inline]
    pub(super) fn catch_up(&self) {
        if self.is_behind.load(Acquire) {
            drop(self.watches());
        }
    }

    /// The watches, after every event that has been published.
    pub(super) fn watches(&self) -> MappedMutexGuard<'_, Watches> {
        let mut watching = self.watching.lock();
        if self.is_behind.load(Acquire) {
            let slices = self.queue.lock().events.len().div_ceil(ITEMS_PER_LOCK);
            (0..slices).for_each(|_| self.distribute(&mut watching));
        }
        MutexGuard::map(watching, |it| &mut it.watches)
    }

    /// Like [`Self::watches`], for adding one. Call it under the tree's lock.
    pub(super) fn watches_to_add(&self) -> MappedMutexGuard<'_, Watches> {
        let watches = self.watches();
        self.has_watches.store(true, Release);
        watches
    }

    /// Gives one connection an event that was published before its watch was set.
    pub(super) fn send_missed(&self, inbox: &Inbox, event: &NodeEvent) {
        let encoded = EncodedEvent::new(event, &self.memory);
        inbox.queue_events(EventRun::new(vec![encoded], &self.memory).iter());
    }

    pub(super) fn remove_watcher(&self, id: ConnectionId) {
        let mut paths = self.watches().take_paths_of(id).into_iter();
        self.in_slices(|watches, limit| {
            let has_more = watches.remove_watcher(id, &mut paths, limit);
            self.note_if_empty(watches);
            has_more
        });
    }

    /// Lets `work` do so many items under each hold of the lock, while it says that there are more.
    pub(super) fn in_slices(&self, mut work: impl FnMut(&mut Watches, usize) -> bool) {
        loop {
            let mut watches = self.watches();
            if !work(&mut watches, ITEMS_PER_LOCK) {
                return;
            }
            MappedMutexGuard::unlock_fair(watches);
        }
    }

    /// Takes one slice of the queue to the inboxes.
    fn distribute(&self, Watching { watches, to_wake }: &mut Watching) {
        let events = {
            let events = &mut self.queue.lock().events;
            match events.len() > ITEMS_PER_LOCK {
                true => events.drain(..ITEMS_PER_LOCK).collect(),
                false => take(events),
            }
        };
        let Some(latest) = events.back().map(|it| it.number) else {
            return;
        };
        let mut firing = Firing::new(watches, &self.memory);
        for event in &events {
            let watchers = firing.add(event);
            if watchers > 0 {
                (self.meter.samples()).amount(Amount::of_watchers(event.kind), watchers);
            }
        }
        firing.deliver(to_wake);
        self.note_if_empty(watches);
        if self.memory.bytes() > self.max_event_bytes {
            self.close_laggards(watches, latest);
        }
        let queue = self.queue.lock();
        self.is_behind.store(!queue.events.is_empty(), Release);
    }

    fn note_if_empty(&self, watches: &Watches) {
        if watches.count() == 0 {
            self.has_watches.store(false, Release);
        }
    }

    /// Events cannot wait, so the connections that are furthest behind with theirs are closed.
    fn close_laggards(&self, watches: &Watches, latest: ChangeNumber) {
        let lags = watches.watchers().map(|it| (it.event_lag(latest), it));
        let mut lags = Vec::from_iter(lags.filter(|(lag, _)| *lag > 0));
        lags.sort_unstable_by_key(|(lag, _)| *lag);
        while self.memory.bytes() > self.max_event_bytes
            && let Some((_, inbox)) = lags.pop()
        {
            warn!(session = %inbox.session, "closing a connection that is too far behind (ironkeeper.clientBufferMb)");
            inbox.drop_events();
        }
    }
}
