//! When transactions reached some stage, kept for each run of them that reached it together.

use std::collections::VecDeque;

use jute::Zxid;

/// Past this the oldest runs are joined, which overstates the times of a follower so far behind.
const MAX_RUNS: usize = 8192;

pub struct Timeline<T> {
    /// Each with the zxid before its first, and its last.
    runs: VecDeque<(Zxid, Zxid, T)>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        let runs = VecDeque::new();
        Self { runs }
    }
}

impl<T: Copy> Timeline<T> {
    pub fn push(&mut self, after: Zxid, through: Zxid, time: T) {
        if self.runs.len() == MAX_RUNS
            && let Some((oldest, _, earlier)) = self.runs.pop_front()
        {
            (self.runs[0].0, self.runs[0].2) = (oldest, earlier);
        }
        self.runs.push_back((after, through, time));
    }

    /// The time of each run in that range, and how many of its transactions are in the range.
    pub fn between(&self, after: Zxid, through: Zxid) -> impl Iterator<Item = (T, u64)> {
        let first = self.runs.partition_point(|(_, last, _)| *last <= after);
        self.runs
            .range(first..)
            .map_while(move |&(before, last, time)| {
                let count = distance(before.max(after), last.min(through));
                (count > 0).then_some((time, count))
            })
    }

    pub fn forget_through(&mut self, zxid: Zxid) {
        while self
            .runs
            .pop_front_if(|(_, last, _)| *last <= zxid)
            .is_some()
        {}
    }
}

/// How many transactions of the later zxid's epoch follow the earlier one.
pub fn distance(after: Zxid, through: Zxid) -> u64 {
    (through.0 - after.max(through.epoch().start()).0).max(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_gets_its_part_of_each_run_and_none_of_an_earlier_epoch() {
        let (mut timeline, second) = (Timeline::default(), |counter: i64| Zxid(2 << 32 | counter));
        timeline.push(Zxid(1 << 32 | 7), second(3), 'a');
        timeline.push(second(3), second(9), 'b');
        let between = |after, through| Vec::from_iter(timeline.between(after, through));
        assert_eq!(between(Zxid::NONE, second(4)), [('a', 3), ('b', 1)]);
        assert_eq!(between(second(3), second(20)), [('b', 6)]);
        assert_eq!(between(second(4), second(4)), []);
    }

    #[test]
    fn at_the_bound_no_transaction_is_lost() {
        let (mut timeline, end) = (Timeline::default(), 2 * MAX_RUNS as i64);
        (0..end).for_each(|zxid| timeline.push(Zxid(zxid), Zxid(zxid + 1), zxid));
        assert_eq!(timeline.runs.len(), MAX_RUNS);
        let counts = timeline
            .between(Zxid::ZERO, Zxid(end))
            .map(|(_, count)| count);
        assert_eq!(counts.sum::<u64>(), end as u64);
    }
}
