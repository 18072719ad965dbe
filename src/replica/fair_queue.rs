//! Weighted fair queueing. The next queue is the one whose first item would be finished first if
//! all were served at once, a byte each in turn. So a short item passes any number of long ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

/// Virtual time: how far each queue that shares the service has come, in fractions of a byte.
type VirtualTime = u64;
const TIME_PER_BYTE: u64 = 1 << 10;

pub trait Weighed {
    fn bytes(&self) -> usize;
}

pub struct FairQueue<K, T> {
    queues: BTreeMap<K, Queue<T>>,
    /// By the finish of their first items, and then in the order in which they became ready.
    ready: BinaryHeap<Reverse<(VirtualTime, u64, K)>>,
    /// A queue that was served ahead of the virtual time keeps its share until then, though empty.
    emptied: BinaryHeap<Reverse<(VirtualTime, K)>>,
    paused: usize,
    now: VirtualTime,
    readied: u64,
}

struct Queue<T> {
    items: VecDeque<T>,
    /// When the first item starts.
    start: VirtualTime,
}

impl<K, T> Default for FairQueue<K, T> {
    fn default() -> Self {
        Self {
            queues: BTreeMap::new(),
            ready: BinaryHeap::new(),
            emptied: BinaryHeap::new(),
            paused: 0,
            now: 0,
            readied: 0,
        }
    }
}

impl<K: Copy + Ord, T: Weighed> FairQueue<K, T> {
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// `None` if the queue is empty.
    pub fn get(&self, key: K) -> Option<&VecDeque<T>> {
        Some(&self.queues.get(&key)?.items).filter(|it| !it.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &VecDeque<T>)> {
        self.queues.iter().map(|(key, it)| (*key, &it.items))
    }

    /// The queue must not be one that is being served.
    pub fn push(&mut self, key: K, items: impl IntoIterator<Item = T>) {
        let queue = self.queues.entry(key).or_insert_with(|| Queue {
            items: VecDeque::new(),
            start: 0,
        });
        let was_empty = queue.items.is_empty();
        queue.items.extend(items);
        if was_empty {
            queue.start = queue.start.max(self.now);
            self.schedule(key);
        }
    }

    /// Lends out the queue to serve next. Give what is left of it to [`Self::put_back`].
    pub fn pop(&mut self) -> Option<(K, VecDeque<T>)> {
        let Reverse((.., key)) = self.ready.pop()?;
        Some((key, std::mem::take(&mut self.queue(key).items)))
    }

    /// `served` counts the bytes of the items that are gone. A paused queue has items left, and
    /// waits for [`Self::resume`].
    pub fn put_back(&mut self, key: K, items: VecDeque<T>, served: usize, is_paused: bool) {
        let served = served as u64 * TIME_PER_BYTE;
        self.now += served / (self.queues.len() - self.paused) as u64;
        let queue = self.queue(key);
        (queue.items, queue.start) = (items, queue.start + served);
        match is_paused {
            true => self.paused += 1,
            false => self.schedule(key),
        }
        // When nobody waits, nobody owes anything.
        while let Some(&Reverse((finish, key))) = self.emptied.peek()
            && (finish <= self.now || self.ready.is_empty())
        {
            self.emptied.pop();
            self.now = self.now.max(finish);
            let queue = self.queues.get(&key);
            if queue.is_some_and(|it| it.items.is_empty() && it.start <= self.now) {
                self.queues.remove(&key);
            }
        }
    }

    pub fn resume(&mut self, key: K) {
        self.paused -= 1;
        let now = self.now;
        let queue = self.queue(key);
        queue.start = queue.start.max(now);
        self.schedule(key);
    }

    fn schedule(&mut self, key: K) {
        let queue = &self.queues[&key];
        let Some(first) = queue.items.front() else {
            return self.emptied.push(Reverse((queue.start, key)));
        };
        let finish = queue.start + first.bytes() as u64 * TIME_PER_BYTE;
        self.readied += 1;
        self.ready.push(Reverse((finish, self.readied, key)));
    }

    fn queue(&mut self, key: K) -> &mut Queue<T> {
        self.queues.get_mut(&key).expect("a queue in use is kept")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: usize = 1 << 20;
    const SHORT: usize = 256;

    impl Weighed for usize {
        fn bytes(&self) -> usize {
            *self
        }
    }

    fn serve_one(queue: &mut FairQueue<u32, usize>) -> u32 {
        let (key, mut items) = queue.pop().unwrap();
        let served = items.pop_front().unwrap();
        queue.put_back(key, items, served, false);
        key
    }

    #[test]
    fn a_short_item_passes_long_ones_at_any_point_of_their_round() {
        let mut queue = FairQueue::default();
        (1..=60).for_each(|key| queue.push(key, [LONG]));
        for key in 1..=60 {
            queue.push(0, [SHORT]);
            assert_eq!([serve_one(&mut queue), serve_one(&mut queue)], [0, key]);
        }
        assert!(queue.queues.is_empty() && queue.emptied.is_empty());
    }

    #[test]
    fn a_queue_that_empties_each_time_gets_no_more_than_its_share() {
        let mut queue = FairQueue::default();
        queue.push(1, [LONG]);
        let mut passed = 0;
        while {
            queue.push(0, [SHORT]);
            serve_one(&mut queue) == 0
        } {
            passed += SHORT;
        }
        assert_eq!(passed, LONG - SHORT);
    }

    #[test]
    fn a_paused_queue_is_passed_over_and_saves_up_nothing() {
        let mut queue = FairQueue::default();
        queue.push(0, [SHORT; 100]);
        queue.push(1, [SHORT; 100]);
        let (key, items) = queue.pop().unwrap();
        queue.put_back(key, items, 0, true);
        assert!((0..50).all(|_| serve_one(&mut queue) == 1));
        queue.resume(0);
        assert_eq!([(); 4].map(|()| serve_one(&mut queue)), [1, 0, 1, 0]);
    }
}
