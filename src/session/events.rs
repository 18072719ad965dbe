//! Watch events on their way to connections. An event is encoded and kept once, however many get
//! it: a connection has only its place in each run of events that it has yet to send.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jute::{EVENT_XID, ErrorCode, ReplyHeader, WatchEvent, Zxid, put_frame};

use crate::tree::{Acl, ChangeNumber, NodeEvent};

/// An event's frame, without its path.
pub const EVENT_BYTES: usize = 32;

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

/// The events that one connection has yet to send. One that several of its watches match goes once.
#[derive(Default)]
pub struct EventQueue {
    cursors: BinaryHeap<Cursor>,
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

    pub fn push(&mut self, run: &Arc<EventRun>, watched_paths: usize) {
        self.free_cursors = self.free_cursors.max(watched_paths);
        let capacity = self.cursors.capacity();
        self.frame_bytes += run.frame_bytes;
        self.cursors.push(Cursor {
            number: run.events[0].number,
            run: run.clone(),
            index: 0,
        });
        if self.cursors.capacity() > capacity && capacity > 2 * self.free_cursors {
            let bytes = self.cursors.capacity() * size_of::<Cursor>();
            self.cursor_charge = Some(run.charge.memory.charge(bytes));
        }
    }

    pub fn first(&self) -> Option<&EncodedEvent> {
        self.cursors.peek().map(|it| &*it.run.events[it.index])
    }

    /// Removes events in their order, until `take` refuses one.
    pub fn pop_while(&mut self, mut take: impl FnMut(&EncodedEvent) -> bool) {
        while let Some(mut first) = self.cursors.peek_mut() {
            let event = &first.run.events[first.index];
            if event.number > self.last_taken && !take(event) {
                return;
            }
            self.last_taken = event.number;
            self.frame_bytes -= event.frame.len();
            match first.run.events.get(first.index + 1).map(|it| it.number) {
                Some(number) => (first.number, first.index) = (number, first.index + 1),
                None => drop(PeekMut::pop(first)),
            }
        }
        (self.cursors, self.cursor_charge, self.free_cursors) = Default::default();
    }

    /// How much is waiting, times how long it has waited, in changes up to `latest`. So neither a
    /// burst that has just come nor a few old events count for much.
    pub fn lag(&self, latest: ChangeNumber) -> u128 {
        let changes = self.first().map_or(0, |it| latest + 1 - it.number);
        u128::from(changes) * self.frame_bytes as u128
    }
}
