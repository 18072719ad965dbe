//! What all connections to one tree share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use jute::{KeeperFlags, SessionId};
use parking_lot::RwLock;

use super::budget::Budget;
use super::fan_out::FanOut;
use super::inbox::ConnectionId;
use super::keeper;
use super::leader_contact::LeaderContact;
use super::throttle::RequestThrottle;
use super::watches::{WatchKinds, Watches};
use crate::config::{ClientConfig, RequestRules};
use crate::meter::Meter;
use crate::tree::Tree;

/// Like `globalOutstandingLimit`, for the size of the requests.
const MAX_OUTSTANDING_BYTES: usize = 8 << 20;

/// Events cannot wait, so they get this much however small `ironkeeper.clientBufferMb` is.
const MIN_EVENT_BYTES: usize = 32 << 20;

pub struct ClientService {
    pub tree: Arc<Tree>,
    pub rules: Arc<RequestRules>,
    pub(super) max_frame_bytes: usize,
    max_outstanding_requests: AtomicUsize,
    pub meter: Arc<Meter>,
    pub(super) throttle: RequestThrottle,
    pub fan_out: Arc<FanOut>,
    /// `None` unless connections outlive the leader.
    pub leader: RwLock<Option<LeaderContact>>,
    /// Whether every server that may lead takes ClickHouse Keeper's writes.
    pub has_keeper_writes: AtomicBool,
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
        let watches = Watches::new(limits.max_watch_bytes);
        let event_bytes = limits.buffer_bytes.max(MIN_EVENT_BYTES);
        Arc::new(Self {
            fan_out: FanOut::new(watches, event_bytes, meter.clone()).into(),
            leader: RwLock::default(),
            has_keeper_writes: false.into(),
            tree,
            rules,
            meter,
            throttle: RequestThrottle::new(limits.requests.clone()),
            request_budget: Budget::new(limits.buffer_bytes),
            reply_budget: Budget::new(limits.buffer_bytes),
            max_frame_bytes: limits.max_frame_bytes,
            max_outstanding_requests: limits.max_outstanding_requests.into(),
        })
    }

    /// Open connections follow the new limits too, and keep the watches that they have.
    pub fn set_limits(&self, limits: &ClientConfig) {
        (self.max_outstanding_requests).store(limits.max_outstanding_requests, Relaxed);
        self.throttle.set_limits(limits.requests.clone());
        self.request_budget.set_limit(limits.buffer_bytes);
        self.reply_budget.set_limit(limits.buffer_bytes);
        (self.fan_out).set_max_event_bytes(limits.buffer_bytes.max(MIN_EVENT_BYTES));
        self.fan_out.watches().max_bytes_per_client = limits.max_watch_bytes;
    }

    /// What a client that asks now is offered.
    pub fn keeper_flags(&self) -> KeeperFlags {
        keeper::flags(self.has_keeper_writes.load(Relaxed))
    }

    pub fn watch_count(&self) -> u64 {
        self.fan_out.distribute_all();
        self.fan_out.watches().count()
    }

    /// How many paths a connection watches, and up to `limit` of them with their kinds of watch.
    pub fn watches_of(
        &self,
        id: ConnectionId,
        limit: usize,
    ) -> (usize, Vec<(String, Vec<String>)>) {
        let (count, mut listed) = self.fan_out.watches().of(id, limit);
        listed.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        let names = |kinds: WatchKinds| kinds.iter_names().map(|it| it.0.to_lowercase()).collect();
        (
            count,
            listed
                .into_iter()
                .map(|(path, kinds)| (path, names(kinds)))
                .collect(),
        )
    }

    /// What Java keeps in its table for data. Watches may come and go meanwhile.
    pub fn data_watches(&self) -> BTreeMap<Box<str>, Vec<SessionId>> {
        self.fan_out.distribute_all();
        let (mut listed, mut next) = (Vec::new(), 0);
        (self.fan_out).in_slices(|watches, limit| watches.list_data(&mut next, limit, &mut listed));
        listed.into_iter().collect()
    }

    /// Whether connections that already have requests outstanding must stop reading.
    pub(super) fn is_saturated(&self) -> bool {
        self.meter.outstanding_requests() > self.max_outstanding_requests.load(Relaxed)
            || self.meter.outstanding_bytes() > MAX_OUTSTANDING_BYTES
    }
}
