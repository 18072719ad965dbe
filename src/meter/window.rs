//! The last ten minutes of a series of times, kept in slices of half a minute.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::distribution::Distribution;

const SLICE: Duration = Duration::from_secs(30);
/// Counts the slice that is under way too.
const SLICES: u32 = 20;

/// Half a minute, known by its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice(Instant);

impl Slice {
    pub fn beginning(now: Instant) -> Self {
        Self(now + SLICE)
    }

    #[inline]
    pub fn has_ended(self, now: Instant) -> bool {
        now >= self.0
    }

    /// This slice, or the later slice that `now` falls into.
    pub fn advanced_to(self, now: Instant) -> Self {
        match now.checked_duration_since(self.0) {
            Some(late) => Self(self.0 + SLICE * (late.as_secs() / SLICE.as_secs() + 1) as u32),
            None => self,
        }
    }

    fn is_recent(self, now: Instant) -> bool {
        now < self.0 + SLICE * (SLICES - 1)
    }
}

/// What is known of one series.
#[derive(Debug, Clone, Default)]
pub struct Times {
    /// For counts, sums and histograms.
    pub all: Distribution,
    /// The values of the last ten minutes, for quantiles.
    pub recent: Distribution,
}

impl Times {
    pub fn merge(&mut self, other: &Self) {
        self.all.merge(&other.all);
        self.recent.merge(&other.recent);
    }
}

#[derive(Default)]
pub struct Window {
    all: Distribution,
    slices: BTreeMap<Slice, Distribution>,
}

impl Window {
    /// Slices may come in any order, and more than once.
    pub fn add(&mut self, slice: Slice, times: &Distribution) {
        if times.totals.count > 0 {
            self.all.merge(times);
            self.slices.entry(slice).or_default().merge(times);
            if self.slices.len() > SLICES as usize {
                self.slices.pop_first();
            }
        }
    }

    pub fn read(&self, now: Instant) -> Times {
        let mut recent = Distribution::default();
        for (_, times) in self.slices.iter().filter(|(it, _)| it.is_recent(now)) {
            recent.merge(times);
        }
        let all = self.all.clone();
        Times { all, recent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_slices_are_dropped_and_still_counted() {
        let (mut window, mut times) = (Window::default(), Distribution::default());
        times.record(7, 1);
        let began = Instant::now();
        for number in (0..100).chain([0]) {
            let slice = Slice::beginning(began).advanced_to(began + SLICE * number);
            window.add(slice, &times);
        }
        let Times { all, recent } = window.read(began + SLICE * 99);
        assert_eq!((all.totals.count, recent.totals.count), (101, 20));
        assert_eq!(window.slices.len(), 20);
    }
}
