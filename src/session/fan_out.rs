//! Takes the events of published changes to the connections that watch for them.
//!
//! The writer thread only queues the events, and a task distributes them a slice at a time. A
//! connection with watches replies only once the events up to its reply are distributed, and may
//! distribute a slice itself. So a watch is set, fired and removed in its place among the changes.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::time::Duration;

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
const ITEMS_PER_LOCK: usize = if cfg!(test) { 3 } else { 2048 };
/// A slice of events also ends once it has this many watches and paths to visit. It is far above
/// the watchers of one path, since those are visited again in each slice.
const VISITS_PER_LOCK: usize = 1 << 16;
/// How long a connection waits for the watches before it lets other connections have its thread.
const LOCK_TIMEOUT: Duration = Duration::from_micros(100);
/// With this much in the queue, nothing more is published. A watcher's reply may wait for all of it.
/// One batch of a thousand changes, as `deleteall` sends them, is above it, so no second one is added.
const MAX_QUEUED_BYTES: usize = 48 << 10;

pub struct FanOut {
    /// Locked after `watching`.
    queue: Mutex<Queue>,
    watching: Mutex<Watching>,
    queued_bytes: AtomicUsize,
    /// The zxid of the first event that has yet to reach the inboxes, or the greatest number.
    first_undistributed: AtomicI64,
    /// False only while there is no watch. It turns true only under the tree's lock.
    has_watches: AtomicBool,
    /// The outcomes of all transactions up to this one are in their inboxes.
    completed: AtomicI64,
    waiting_reads: WaitingRead,
    memory: EventMemory,
    max_event_bytes: AtomicUsize,
    meter: Arc<Meter>,
}

/// Held for a read that waits for the fan-out. Nothing is published meanwhile: the read is answered
/// as of the latest transaction, which the fan-out might otherwise never reach.
#[derive(Clone, Default)]
pub struct WaitingRead(Arc<()>);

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
            queued_bytes: 0.into(),
            first_undistributed: i64::MAX.into(),
            has_watches: false.into(),
            completed: 0.into(),
            waiting_reads: WaitingRead::default(),
            memory: EventMemory::default(),
            max_event_bytes: max_event_bytes.into(),
            meter,
        }
    }

    pub fn has_watches(&self) -> bool {
        self.has_watches.load(Acquire)
    }

    /// Queues the events of the transactions up to `zxid`, while `complete` hands out their
    /// outcomes. So whoever finds one of either can find all of both.
    pub(super) fn publish(&self, zxid: Zxid, events: &mut Vec<NodeEvent>, complete: impl FnOnce()) {
        let mut queue = self.queue.lock();
        if let Some(first) = events.first() {
            self.first_undistributed.fetch_min(first.zxid.0, Release);
            self.queued_bytes
                .fetch_add(events.iter().map(weight).sum(), Release);
            match queue.events.is_empty() {
                true => queue.events = take(events).into(),
                false => queue.events.extend(events.drain(..)),
            }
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

    /// Whether nothing more should be published until the fan-out has caught up.
    pub fn is_behind(&self) -> bool {
        self.queued_bytes.load(Acquire) > MAX_QUEUED_BYTES
            || Arc::strong_count(&self.waiting_reads.0) > 1
    }

    pub(super) fn wait_to_read(&self) -> WaitingRead {
        self.waiting_reads.clone()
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
        drop(queue);
        MutexGuard::unlock_fair(watching);
        woken.iter().for_each(|it| it.wake.notify_one());
        has_more
    }

    /// Tries to bring the events up to a published zxid into the inboxes, with one slice of work at
    /// most. Gives the zxid up to which they are there, which may be later or earlier.
    #[inline]
    pub(super) fn catch_up(&self, zxid: Zxid) -> Zxid {
        let published = zxid.max(self.completed());
        let distributed = || Zxid(self.first_undistributed.load(Acquire) - 1);
        if distributed() < zxid
            && let Some(mut watching) = self.watching.try_lock_for(LOCK_TIMEOUT)
        {
            self.distribute(&mut watching);
        }
        published.min(distributed())
    }

    /// Distributes every event that has been published, however long that takes.
    pub(super) fn distribute_all(&self) {
        let zxid = self.completed();
        while self.catch_up(zxid) < zxid {}
    }

    /// Queued events have yet to use up their watches.
    pub(super) fn watches(&self) -> MappedMutexGuard<'_, Watches> {
        MutexGuard::map(self.watching.lock(), |it| &mut it.watches)
    }

    pub(super) fn set_max_event_bytes(&self, bytes: usize) {
        self.max_event_bytes.store(bytes, Relaxed);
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
        inbox.queue_events(EventRun::new(vec![encoded], &self.memory).iter(), 0);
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
        let mut events = {
            let events = &mut self.queue.lock().events;
            match events.len() > ITEMS_PER_LOCK {
                true => events.drain(..ITEMS_PER_LOCK).collect(),
                false => take(events),
            }
        };
        let (mut firing, mut latest, mut bytes) = (Firing::new(watches, &self.memory), 0, 0);
        while let Some(event) = events.pop_front_if(|_| firing.visits < VISITS_PER_LOCK) {
            let watchers = firing.add(&event);
            if watchers > 0 {
                (self.meter.samples()).amount(Amount::of_watchers(event.kind), watchers);
            }
            (latest, bytes) = (event.number, bytes + weight(&event));
        }
        if bytes == 0 {
            return;
        }
        firing.deliver(to_wake);
        self.note_if_empty(watches);
        if self.memory.bytes() > self.max_event_bytes.load(Relaxed) {
            self.close_laggards(watches, latest);
        }
        self.queued_bytes.fetch_sub(bytes, Release);
        let queued = &mut self.queue.lock().events;
        events
            .into_iter()
            .rev()
            .for_each(|it| queued.push_front(it));
        let first = queued.front().map_or(i64::MAX, |it| it.zxid.0);
        self.first_undistributed.store(first, Release);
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
        while self.memory.bytes() > self.max_event_bytes.load(Relaxed)
            && let Some((_, inbox)) = lags.pop()
        {
            warn!(session = %inbox.session, "closing a connection that is too far behind (ironkeeper.clientBufferMb)");
            inbox.drop_events();
        }
    }
}

fn weight(event: &NodeEvent) -> usize {
    size_of::<NodeEvent>() + event.path.len()
}
