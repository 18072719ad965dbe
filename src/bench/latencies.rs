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
pub struct Recorder {
    pub window: Range<Instant>,
    latencies: Arc<Mutex<Latencies>>,
}

#[derive(Clone)]
pub struct Latencies {
    pub histogram_ns: Histogram<u64>,
    /// Includes the warm-up.
    pub total: u64,
    /// Past the window's end, since the requests that are then in flight count too.
    pub finished: Instant,
}

impl Recorder {
    /// The warm-up starts now.
    pub fn start(options: &Options) -> Self {
        Self::new(options.warm_up, options.duration)
    }

    /// For a workload that ends by itself, and has no warm-up.
    pub fn without_window() -> Self {
        Self::new(Duration::ZERO, Duration::ZERO)
    }

    fn new(warm_up: Duration, duration: Duration) -> Self {
        let start = Instant::now() + warm_up;
        let latencies = Latencies {
            histogram_ns: Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is valid"),
            total: 0,
            finished: start + duration,
        };
        Self {
            window: start..start + duration,
            latencies: Arc::new(latencies.into()),
        }
    }

    /// The name of the phase that is measured.
    pub fn phase(options: &Options) -> String {
        let (warm_up, duration) = (options.warm_up, options.duration);
        format!("Warming up for {warm_up:?}, then measuring for {duration:?}")
    }

    /// A run is never over before something is measured, even if the machine stalls through the whole window.
    pub fn is_over(&self, now: Instant) -> bool {
        now >= self.window.end && !self.latencies.lock().histogram_ns.is_empty()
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
        let mut latencies = self.latencies.lock();
        latencies.total += count;
        if is_measured {
            let latency_ns = (span.end - span.start).as_nanos() as u64;
            let recorded = latencies.histogram_ns.record_n(latency_ns, count);
            recorded.expect("the histogram grows");
            latencies.finished = latencies.finished.max(span.end);
        }
    }

    pub fn latencies(&self) -> Latencies {
        self.latencies.lock().clone()
    }
}
