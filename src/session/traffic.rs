//! Counts of what clients send and get.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// All zero until something is timed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timings {
    pub count: u64,
    pub total: Duration,
    pub min: Duration,
    pub max: Duration,
}

impl Timings {
    #[inline]
    pub fn record(&mut self, time: Duration) {
        self.merge(&Self {
            count: 1,
            total: time,
            min: time,
            max: time,
        });
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.min = if self.count == 0 {
                other.min
            } else {
                self.min.min(other.min)
            };
            self.max = self.max.max(other.max);
            self.total = self.total.saturating_add(other.total);
            self.count += other.count;
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub auth_failures: u64,
    pub latency: Timings,
}

/// The totals of all connections. Each adds to them once for a batch of requests.
#[derive(Default)]
pub struct Meter {
    traffic: Mutex<Traffic>,
    outstanding_requests: AtomicUsize,
    outstanding_bytes: AtomicUsize,
}

impl Meter {
    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock()
    }

    pub fn count_handshake(&self) {
        self.add(Traffic {
            received: 1,
            sent: 1,
            ..Traffic::default()
        });
    }

    pub(super) fn add(&self, more: Traffic) {
        let mut traffic = self.traffic.lock();
        traffic.received += more.received;
        traffic.sent += more.sent;
        traffic.auth_failures += more.auth_failures;
        traffic.latency.merge(&more.latency);
    }

    /// The requests that connections have passed on, and that are not yet answered.
    pub fn outstanding_requests(&self) -> usize {
        self.outstanding_requests.load(Relaxed)
    }

    pub(super) fn outstanding_bytes(&self) -> usize {
        self.outstanding_bytes.load(Relaxed)
    }

    pub(super) fn begin(&self, requests: usize, bytes: usize) {
        self.outstanding_requests.fetch_add(requests, Relaxed);
        self.outstanding_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn end(&self, bytes: usize) {
        self.outstanding_requests.fetch_sub(1, Relaxed);
        self.outstanding_bytes.fetch_sub(bytes, Relaxed);
    }
}
