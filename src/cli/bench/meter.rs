//! Collects latencies, and leaves out those of the warm-up.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use super::options::Options;

const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone)]
pub struct Meter {
    pub window: Range<Instant>,
    latencies_ns: Histogram<u64>,
    total: u64,
    /// Past the window's end, since the requests that are then in flight count too.
    finished: Instant,
}

impl Meter {
    /// The warm-up starts now.
    pub fn start(options: &Options) -> Self {
        Self::new(options.warm_up, options.duration)
    }

    pub fn new(warm_up: Duration, duration: Duration) -> Self {
        let start = Instant::now() + warm_up;
        Self {
            window: start..start + duration,
            latencies_ns: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"),
            total: 0,
            finished: start + duration,
        }
    }

    /// The name of the phase that is measured.
    pub fn phase(options: &Options) -> String {
        let Options {
            warm_up, duration, ..
        } = options;
        format!("Warming up for {warm_up:?}, then measuring for {duration:?}")
    }

    /// Counts what ended after the warm-up, which suits a closed loop.
    pub fn record_by_end(&mut self, began: Instant, ended: Instant) {
        self.record(began, ended, ended >= self.window.start);
    }

    /// Counts what began after the warm-up.
    pub fn record_by_start(&mut self, began: Instant, ended: Instant) {
        self.record(began, ended, began >= self.window.start);
    }

    fn record(&mut self, began: Instant, ended: Instant, counts: bool) {
        self.total += 1;
        if counts {
            self.latencies_ns += (ended - began).as_nanos() as u64;
            self.finished = self.finished.max(ended);
        }
    }

    /// Adds copies of this meter, which the sessions have filled.
    pub fn merge(mut self, copies: impl IntoIterator<Item = Self>) -> Result<Self> {
        for copy in copies {
            self.latencies_ns.add(copy.latencies_ns)?;
            self.total += copy.total;
            self.finished = self.finished.max(copy.finished);
        }
        Ok(self)
    }

    pub fn latencies_ns(&self) -> &Histogram<u64> {
        &self.latencies_ns
    }

    /// Includes the warm-up.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn elapsed(&self) -> Duration {
        self.finished - self.window.start
    }
}
