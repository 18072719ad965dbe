//! Gathers the server's status without disturbing its threads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::clients::Slots;
use super::replica::Replica;
use super::status::{EnsembleStatus, Mode, Status, Timings};
use crate::session::{Meter, Service};
use crate::tree::Tree;

pub struct Monitor {
    began: Instant,
    pub(super) meter: Arc<Meter>,
    pub(super) slots: Arc<Slots>,
    observed: Mutex<Option<Observed>>,
    log_syncs: Mutex<Timings>,
}

#[derive(Clone)]
struct Observed {
    service: Arc<Service>,
    mode: Option<Mode>,
    sessions: u64,
    digest_mismatches: u64,
    ensemble: Option<EnsembleStatus>,
}

impl Monitor {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            meter: Arc::default(),
            slots: Arc::default(),
            observed: Mutex::default(),
            log_syncs: Mutex::default(),
        }
    }

    pub(super) fn observe(&self, replica: &Replica) {
        *self.observed.lock() = Some(Observed {
            service: replica.service().clone(),
            mode: replica.mode(),
            sessions: replica.session_count() as u64,
            digest_mismatches: replica.digest_mismatches(),
            ensemble: replica.ensemble_status(),
        });
    }

    pub(super) fn time_log_sync(&self, took: Duration) {
        self.log_syncs.lock().record(took);
    }

    /// `None` without a quorum.
    pub fn tree(&self) -> Option<Arc<Tree>> {
        let observed = self.observed.lock().clone()?;
        observed
            .mode
            .filter(|mode| *mode != Mode::ReadOnly)
            .map(|_| observed.service.tree.clone())
    }

    pub fn status(&self) -> Status {
        let Some(Observed {
            service,
            mode,
            sessions,
            digest_mismatches,
            ensemble,
        }) = self.observed.lock().clone()
        else {
            return Status::default();
        };
        let published = service.tree.read();
        let (summary, cache_bytes) = (published.summary, published.cache_bytes());
        drop(published);
        let traffic = self.meter.traffic();
        Status {
            mode,
            uptime: self.began.elapsed(),
            zxid: summary.zxid,
            znodes: summary.nodes + 1,
            ephemerals: summary.ephemerals,
            data_bytes: summary.bytes,
            watches: service.watch_count(),
            sessions,
            connections: self.slots.taken() as u64,
            outstanding_requests: self.meter.outstanding_requests() as u64,
            packets_received: traffic.received,
            packets_sent: traffic.sent,
            auth_failures: traffic.auth_failures,
            digest_mismatches,
            latency: traffic.latency,
            log_syncs: *self.log_syncs.lock(),
            cache_bytes: cache_bytes as u64,
            cache_misses: service.tree.misses(),
            ensemble,
        }
    }
}
