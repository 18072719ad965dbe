//! Watch events on their way to connections. An event is encoded and kept once, however many get
//! it: a connection has only its place in each run of events that it has yet to send.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jute::{EVENT_XID, ErrorCode, ReplyHeader, WatchEvent, Zxid, put_frame};

use crate::tree::{Acl, ChangeNumber, NodeEvent};

/// An event's frame, without its path.
pub const EVENT_BYTES: usize = 32;
/// A heap or a batch with fewer cursors takes the next ones too.
const MIN_BATCH: usize = if cfg!(test) { 2 } else { 64 };

/// The memory of all events that wait for some connection.
#[derive(Clone, Default)]
pub struct EventMemory(Arc<AtomicUsize>);

/// A part of [`EventMemory`], which is given back when this is dropped.
struct Charge {
    memory: EventMemory,
    bytes: usize,
}

impl EventMemory {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        let memory = self.clone();
        Charge { memory, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.0.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct EncodedEvent {
    number: ChangeNumber,
    pub zxid: Zxid,
    /// Decides who may hear of the event.
    pub acl: Arc<Acl>,
    pub frame: Box<[u8]>,
    _charge: Charge,
}

impl EncodedEvent {
    pub fn new(event: &NodeEvent, memory: &EventMemory) -> Arc<Self> {
        let mut frame = Vec::with_capacity(EVENT_BYTES + event.path.len());
        let header = ReplyHeader {
            xid: EVENT_XID,
            zxid: event.zxid,
            error: ErrorCode::OK,
        };
        put_frame(
            &mut frame,
            (header, WatchEvent::new(event.kind, &event.path)),
        );
        Arc::new(Self {
            number: event.number,
            zxid: event.zxid,
            acl: event.acl.clone(),
            _charge: memory.charge(size_of::<Self>() + frame.len()),
            frame: frame.into(),
        })
    }

    pub fn path(&self) -> &[u8] {
        &self.frame[EVENT_BYTES..]
    }
}

/// The events that one kind of watch on one path has matched, in their order.
pub struct EventRun {
    events: Vec<Arc<EncodedEvent>>,
    frame_bytes: usize,
    charge: Charge,
}

impl EventRun {
    /// `None` without events.
    pub fn new(events: Vec<Arc<EncodedEvent>>, memory: &EventMemory) -> Option<Arc<Self>> {
        (!events.is_empty()).then(|| {
            let references = events.capacity() * size_of::<Arc<EncodedEvent>>();
            Arc::new(Self {
                frame_bytes: events.iter().map(|it| it.frame.len()).sum(),
                charge: memory.charge(size_of::<Self>() + references),
                events,
            })
        })
    }
}

/// A place in a run. The cursor with the earliest event is the greatest.
struct Cursor {
    number: ChangeNumber,
    run: Arc<EventRun>,
    index: usize,
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.number.cmp(&self.number)
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Cursor {}

/// Cursors that have come together, and the number of their earliest event.
struct CursorGroup {
    first: ChangeNumber,
    cursors: Vec<Cursor>,
}

/// The events that one connection has yet to send. One that several of its watches match goes once.
#[derive(Default)]
pub struct EventQueue {
    cursors: BinaryHeap<Cursor>,
    /// A backlog, in order. In the heap it would be copied as it grows, for all watchers at the same
    /// moment and under the lock of the watches.
    later: VecDeque<CursorGroup>,
    cursor_count: usize,
    cursor_charge: Option<Charge>,
    /// The watch limit has paid for a cursor for each watched path, as a single change may need.
    free_cursors: usize,
    last_taken: ChangeNumber,
    frame_bytes: usize,
}

impl EventQueue {
    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    pub fn push<'a>(
        &mut self,
        runs: impl Iterator<Item = &'a Arc<EventRun>>,
        watched_paths: usize,
    ) {
        let mut cursors = Vec::from_iter(runs.map(|run| Cursor {
            number: run.events[0].number,
            run: run.clone(),
            index: 0,
        }));
        let Some(earliest) = cursors.iter().max() else {
            return;
        };
        self.free_cursors = self.free_cursors.max(watched_paths);
        self.cursor_count += cursors.len();
        self.frame_bytes += cursors.iter().map(|it| it.run.frame_bytes).sum::<usize>();
        let (memory, bytes) = (
            &earliest.run.charge.memory,
            self.cursor_count * size_of::<Cursor>(),
        );
        let is_charged = self.cursor_count > (2 * self.free_cursors).max(MIN_BATCH);
        self.cursor_charge = is_charged.then(|| memory.charge(bytes));
        let first = earliest.number;
        match self.later.back_mut() {
            None if self.cursors.is_empty() => self.cursors = cursors.into(),
            None if self.cursors.len() < MIN_BATCH => self.cursors.extend(cursors),
            // A missed event may be earlier than those that wait.
            Some(last) if first < last.first => self.cursors.extend(cursors),
            Some(last) if last.cursors.len() < MIN_BATCH => last.cursors.append(&mut cursors),
            _ => {
                cursors.shrink_to_fit();
                self.later.push_back(CursorGroup { first, cursors });
            }
        }
        self.take_due_batches();
    }

    /// Sees to it that the heap has the earliest event.
    fn take_due_batches(&mut self) {
        while let Some(batch) = (self.later).pop_front_if(|batch| {
            self.cursors
                .peek()
                .is_none_or(|it| batch.first <= it.number)
        }) {
            self.cursors.extend(batch.cursors);
        }
    }

    pub fn first(&self) -> Option<&EncodedEvent> {
        self.cursors.peek().map(|it| &*it.run.events[it.index])
    }

    /// Removes events in their order, until `take` refuses one.
    pub fn pop_while(&mut self, mut take: impl FnMut(&EncodedEvent) -> bool) {
        loop {
            let Some(mut first) = self.cursors.peek_mut() else {
                break;
            };
            let event = &first.run.events[first.index];
            if event.number > self.last_taken && !take(event) {
                return;
            }
            self.last_taken = event.number;
            self.frame_bytes -= event.frame.len();
            match first.run.events.get(first.index + 1).map(|it| it.number) {
                Some(number) => {
                    (first.number, first.index) = (number, first.index + 1);
                    drop(first);
                }
                None => {
                    PeekMut::pop(first);
                    self.cursor_count -= 1;
                }
            }
            self.take_due_batches();
        }
        *self = Self {
            last_taken: self.last_taken,
            ..Self::default()
        };
    }

    /// How much is waiting, times how long it has waited, in changes up to `latest`. So neither a
    /// burst that has just come nor a few old events count for much.
    pub fn lag(&self, latest: ChangeNumber) -> u128 {
        let changes = self.first().map_or(0, |it| latest + 1 - it.number);
        u128::from(changes) * self.frame_bytes as u128
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use jute::EventType;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_event_leaves_once_and_in_order_however_long_the_backlog() {
        let (memory, acl) = (EventMemory::default(), Arc::new(Acl::open()));
        let event = |number: ChangeNumber| {
            let event = NodeEvent {
                number,
                zxid: Zxid::ZERO,
                kind: EventType::DATA_CHANGED,
                path: "/a".into(),
                acl: acl.clone(),
            };
            EncodedEvent::new(&event, &memory)
        };
        let (mut rng, mut queue) = (StdRng::seed_from_u64(1), EventQueue::default());
        let mut waiting = BTreeSet::new();
        for latest in (10..20_000).step_by(10) {
            // One in five is like a missed event, which belongs anywhere in the backlog.
            let from = match rng.random_ratio(1, 5) {
                true => rng.random_range(queue.last_taken + 1..=latest),
                false => latest,
            };
            let runs = Vec::from_iter((0..rng.random_range(0..5)).filter_map(|_| {
                let numbers = (from..from + 10).filter(|_| rng.random_ratio(1, 4));
                let numbers = numbers.inspect(|it| _ = waiting.insert(*it));
                EventRun::new(numbers.map(event).collect(), &memory)
            }));
            queue.push(runs.iter(), 0);
            assert_eq!(queue.first().map(|it| it.number), waiting.first().copied());
            if rng.random_ratio(1, 8) {
                let until = rng.random_range(queue.last_taken..latest + 20);
                queue.pop_while(|it| {
                    let is_taken = it.number <= until;
                    assert!(!is_taken || waiting.pop_first() == Some(it.number));
                    is_taken
                });
            }
        }
        queue.pop_while(|it| waiting.pop_first() == Some(it.number));
        assert_eq!((waiting.len(), memory.bytes()), (0, 0));
    }
}
