//! Many values, kept in a fixed space. Times are in microseconds.

use std::time::Duration;

const STEPS: [u64; 6] = [10, 15, 20, 30, 50, 70];
const BUCKETS: usize = 8 * STEPS.len();

/// The greatest value of each bucket but the last: 1, 1, 2, 3, 5, 7, 10, 15 and so on.
const BOUNDS: [u64; BUCKETS - 1] = {
    let (mut bounds, mut index) = ([0; BUCKETS - 1], 0);
    while index < bounds.len() {
        let decade = 10_u64.pow((index / STEPS.len()) as u32);
        bounds[index] = STEPS[index % STEPS.len()] * decade / 10;
        index += 1;
    }
    bounds
};

/// All zero until there is a value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Distribution {
    pub totals: Totals,
    buckets: [u64; BUCKETS],
}

pub fn micros(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1000) as u64
}

impl Totals {
    #[inline]
    pub fn record(&mut self, value: u64, times: u64) {
        self.merge(&Self {
            count: times,
            sum: value * times,
            min: value,
            max: value,
        });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.min = if self.count == 0 {
                other.min
            } else {
                self.min.min(other.min)
            };
            self.max = self.max.max(other.max);
            self.sum = self.sum.saturating_add(other.sum);
            self.count += other.count;
        }
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }
}

impl Default for Distribution {
    fn default() -> Self {
        Self {
            totals: Totals::default(),
            buckets: [0; BUCKETS],
        }
    }
}

impl Distribution {
    #[inline]
    pub fn record(&mut self, value: u64, times: u64) {
        self.totals.record(value, times);
        self.buckets[BOUNDS.partition_point(|bound| *bound < value)] += times;
    }

    pub fn merge(&mut self, other: &Self) {
        self.totals.merge(&other.totals);
        for (own, more) in self.buckets.iter_mut().zip(other.buckets) {
            *own += more;
        }
    }

    /// Exact if `bound` is a bucket's.
    pub fn count_up_to(&self, bound: u64) -> u64 {
        self.buckets[..BOUNDS.partition_point(|it| *it <= bound)]
            .iter()
            .sum()
    }

    /// The end of the bucket that it falls into, which is at most two thirds too high.
    pub fn quantile(&self, share: f64) -> u64 {
        let (rank, mut passed) = ((share * self.totals.count as f64).ceil() as u64, 0);
        let mut bounded = BOUNDS.iter().zip(self.buckets);
        let found = bounded.find(|(_, count)| {
            passed += count;
            passed >= rank
        });
        found
            .map_or(u64::MAX, |(bound, _)| *bound)
            .min(self.totals.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_and_buckets_follow_the_values() {
        let mut all = Distribution::default();
        assert_eq!(all.quantile(0.5), 0);
        (1..=1000).for_each(|value| all.record(value, 1));
        assert_eq!(
            [0.5, 0.6, 0.99].map(|share| all.quantile(share)),
            [500, 700, 1000]
        );
        assert_eq!([100, 300].map(|bound| all.count_up_to(bound)), [100, 300]);

        all.record(1 << 40, 9000);
        assert_eq!((all.quantile(0.5), all.totals.min), (1 << 40, 1));
    }
}
