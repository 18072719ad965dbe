//! What all connections to one tree share.

use std::collections::BTreeMap;
use std::sync::Arc;

use jute::SessionId;
use parking_lot::Mutex;

use super::budget::Budget;
use super::throttle::RequestThrottle;
use super::watches::Watches;
use crate::config::{ClientConfig, RequestRules};
use crate::meter::Meter;
use crate::tree::Tree;

/// Like `globalOutstandingLimit`, for the size of the requests.
const MAX_OUTSTANDING_BYTES: usize = 8 << 20;

pub struct ClientService {
    pub tree: Arc<Tree>,
    pub rules: Arc<RequestRules>,
    pub(super) limits: ClientConfig,
    pub meter: Arc<Meter>,
    pub(super) throttle: RequestThrottle,
    pub(super) watches: Mutex<Watches>,
    pub(super) request_budget: Arc<Budget>,
    pub(super) reply_budget: Arc<Budget>,
}

impl ClientService {
    pub fn new(
        tree: Arc<Tree>,
        rules: Arc<RequestRules>,
        limits: ClientConfig,
        meter: Arc<Meter>,
    ) -> Arc<Self> {
        Arc::new(Self {
            tree,
            rules,
            meter,
            throttle: RequestThrottle::new(limits.requests.clone()),
            watches: Mutex::new(Watches::new(limits.max_watch_bytes)),
            request_budget: Budget::new(limits.buffer_bytes),
            reply_budget: Budget::new(limits.buffer_bytes),
            limits,
        })
    }

    pub fn watch_count(&self) -> u64 {
        self.watches.lock().count()
    }

    pub fn data_watches(&self) -> BTreeMap<Box<str>, Vec<SessionId>> {
        Watches::list_data(&self.watches)
    }

    /// Whether connections that already have requests outstanding must stop reading.
    pub(super) fn is_saturated(&self) -> bool {
        self.meter.outstanding_requests() > self.limits.max_outstanding_requests
            || self.meter.outstanding_bytes() > MAX_OUTSTANDING_BYTES
    }
}
