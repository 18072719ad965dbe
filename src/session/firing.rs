//! Matches a batch of events against the watches (Java's `WatchManager.triggerWatch`).
//!
//! Events are first sorted into runs, by watched path and kind of watch. Each watcher then gets its
//! runs. So the work is the sum of the events and the watchers, and not their product.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::events::{EncodedEvent, EventMemory, EventRun};
use super::inbox::Inbox;
use super::watches::{PathKey, WatchKinds, Watches};
use crate::tree::{NodeEvent, path};

const KINDS: [WatchKinds; 4] = [
    WatchKinds::DATA,
    WatchKinds::CHILD,
    WatchKinds::PERSISTENT,
    WatchKinds::RECURSIVE,
];

pub struct Firing<'a> {
    watches: &'a mut Watches,
    memory: &'a EventMemory,
    matched: IndexMap<PathKey, Matched, RandomState>,
    /// How many watches and watched paths the events so far have met.
    pub visits: usize,
}

/// A watched path that some event of the batch concerns.
#[derive(Default)]
struct Matched {
    /// How many watchers hold each combination of kinds.
    holders: [u32; 1 << KINDS.len()],
    /// The kinds that somebody holds, and that have not been used up.
    armed: WatchKinds,
    /// The events for each of the [`KINDS`].
    runs: [Vec<Arc<EncodedEvent>>; KINDS.len()],
    /// The next path above with a recursive watch, once that has been looked up.
    above: Option<Option<PathKey>>,
}

/// What one watcher gets of the batch.
struct Delivery {
    inbox: Arc<Inbox>,
    watched_paths: usize,
    /// The index of each matched path that it watches, and the kinds that it holds there.
    watches: SmallVec<[(u32, WatchKinds); 2]>,
}

impl Matched {
    /// Gives the event to the watches of these kinds. Gives the number of their holders.
    fn trigger(&mut self, kinds: WatchKinds, mut event: impl FnMut() -> Arc<EncodedEvent>) -> u64 {
        let triggered = kinds & self.armed;
        for (kind, run) in KINDS.into_iter().zip(&mut self.runs) {
            if triggered.contains(kind) {
                run.push(event());
            }
        }
        self.armed -= triggered & WatchKinds::ONE_SHOT;
        let holders = (0..).map(WatchKinds::from_bits_retain).zip(self.holders);
        let concerned = holders.filter(|(held, _)| held.intersects(triggered));
        concerned.map(|(_, count)| u64::from(count)).sum()
    }
}

impl<'a> Firing<'a> {
    pub fn new(watches: &'a mut Watches, memory: &'a EventMemory) -> Self {
        let matched = IndexMap::default();
        Self {
            watches,
            memory,
            matched,
            visits: 0,
        }
    }

    /// Gives the number of the event's watchers, counted at each path that they watch.
    pub fn add(&mut self, event: &NodeEvent) -> u64 {
        let (mut encoded, memory) = (None, self.memory);
        let mut encode =
            || Arc::clone(encoded.get_or_insert_with(|| EncodedEvent::new(event, memory)));
        let (kinds, mut watchers) = (WatchKinds::triggered_by(event.kind), 0);
        if let Some(own) = self.watches.find(&event.path) {
            watchers += self.at(own).trigger(kinds, &mut encode);
        }
        if kinds.contains(WatchKinds::RECURSIVE) {
            let mut next = recursive_above(self.watches, &event.path);
            while let Some(key) = next {
                watchers += self.at(key).trigger(WatchKinds::RECURSIVE, &mut encode);
                let look_up = || recursive_above(self.watches, self.watches.path_at(key));
                next = *self.matched[&key].above.get_or_insert_with(look_up);
            }
        }
        watchers
    }

    fn at(&mut self, key: PathKey) -> &mut Matched {
        self.visits += 1;
        self.matched.entry(key).or_insert_with(|| {
            let mut matched = Matched::default();
            for held in self.watches.kinds_at(key) {
                matched.holders[usize::from(held.bits())] += 1;
                matched.armed |= held;
                self.visits += 1;
            }
            matched
        })
    }

    /// Puts the events into the inboxes, and removes the one-shot watches that they have used up.
    pub fn deliver(self, to_wake: &mut VecDeque<Arc<Inbox>>) {
        // Visiting each inbox once, with all of its runs, keeps it in the processor's cache.
        let mut deliveries = IndexMap::<_, Delivery, RandomState>::default();
        let mut runs = Vec::with_capacity(self.matched.len());
        for (index, (key, matched)) in (0..).zip(self.matched) {
            let own = runs.push_mut(matched.runs.map(|it| EventRun::new(it, self.memory)));
            if own.iter().all(Option::is_none) {
                continue;
            }
            let used = WatchKinds::ONE_SHOT - matched.armed;
            (self.watches).use_up(key, used, |inbox, held, watched_paths| {
                let delivery = deliveries.entry(inbox.id).or_insert_with(|| Delivery {
                    inbox: inbox.clone(),
                    watched_paths,
                    watches: SmallVec::new(),
                });
                delivery.watches.push((index, held));
            });
        }
        for delivery in deliveries.into_values() {
            let own = delivery.watches.iter().flat_map(|&(index, held)| {
                let by_kind = KINDS.iter().zip(&runs[index as usize]);
                by_kind.filter_map(move |(kind, run)| run.as_ref().filter(|_| held.contains(*kind)))
            });
            if delivery.inbox.queue_events(own, delivery.watched_paths) {
                to_wake.push_back(delivery.inbox);
            }
        }
    }
}

fn recursive_above(watches: &Watches, path: &str) -> Option<PathKey> {
    watches.nearest_recursive(path::split(path)?.0)
}
