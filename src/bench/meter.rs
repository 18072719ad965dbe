//! Collects latencies, and leaves out those of the warm-up.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

use super::options::Options;

const SIGNIFICANT_DIGITS: u8 = 3;

/// Clones share one histogram, since one for each session would crowd the processor's caches.
#[derive(Clone)]
pub struct Meter {
    pub window: Range<Instant>,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Clone)]
pub struct Tally {
    pub latencies_ns: Histogram<u64>,
    /// Includes the warm-up.
    pub total: u64,
    /// Past the window's end, since the requests that are then in flight count too.
    pub finished: Instant,
}

impl Meter {
    /// The warm-up starts now.
    pub fn start(options: &Options) -> Self {
        Self::new(options.warm_up, options.duration)
    }

    pub fn new(warm_up: Duration, duration: Duration) -> Self {
        let start = Instant::now() + warm_up;
        let tally = Tally {
            latencies_ns: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"),
            total: 0,
            finished: start + duration,
        };
        Self {
            window: start..start + duration,
            tally: Arc::new(tally.into()),
        }
    }

    /// The name of the phase that is measured.
    pub fn phase(options: &Options) -> String {
        let Options {
            warm_up, duration, ..
        } = options;
        format!("Warming up for {warm_up:?}, then measuring for {duration:?}")
    }

    /// Never before something is measured, even if the machine stalls through the whole window.
    pub fn is_over(&self, now: Instant) -> bool {
        now >= self.window.end && !self.tally.lock().latencies_ns.is_empty()
    }

    /// Counts what ended after the warm-up, which suits a closed loop.
    pub fn record_by_end(&self, span: Range<Instant>, count: u64) {
        self.record(span.end >= self.window.start, span, count);
    }

    /// Counts what began after the warm-up.
    pub fn record_by_start(&self, span: Range<Instant>, count: u64) {
        self.record(span.start >= self.window.start, span, count);
    }

    fn record(&self, is_measured: bool, span: Range<Instant>, count: u64) {
        let mut tally = self.tally.lock();
        tally.total += count;
        if is_measured {
            let latency_ns = (span.end - span.start).as_nanos() as u64;
            tally
                .latencies_ns
                .record_n(latency_ns, count)
                .expect("the histogram grows");
            tally.finished = tally.finished.max(span.end);
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }
}
