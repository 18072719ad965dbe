//! What all connections to one tree share, and how a transaction reaches them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jute::{EventType, SessionId};
use parking_lot::{Mutex, RwLockWriteGuard};

use super::budget::Budget;
use super::throttle::RequestThrottle;
use super::watches::Watches;
use super::{Client, Turn};
use crate::config::{ClientConfig, RequestRules};
use crate::meter::{Amount, Count, Meter};
use crate::tree::{Lifetime, Published, Staged, StorageError, Tree, TreeWriter};

/// Like `globalOutstandingLimit`, for the size of the requests.
const MAX_OUTSTANDING_BYTES: usize = 8 << 20;
/// How many transactions are published before waiting readers get a turn.
const TXNS_PER_LOCK: usize = 256;

pub struct Service {
    pub tree: Arc<Tree>,
    pub rules: Arc<RequestRules>,
    pub(super) limits: ClientConfig,
    pub meter: Arc<Meter>,
    pub(super) throttle: RequestThrottle,
    pub(super) watches: Mutex<Watches>,
    pub(super) request_budget: Arc<Budget>,
    pub(super) reply_budget: Arc<Budget>,
}

impl Service {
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

    fn count_writes(&self, staged: &Staged) {
        let mut namespaces = self.meter.namespaces.table();
        for (event, path, node) in staged.events() {
            let length = node.stat().data_length as usize;
            let (bytes, ttl_count) = match event {
                EventType::CREATED => (length, Some(Count::TtlNodesCreated)),
                EventType::DELETED => (0, Some(Count::TtlNodesDeleted)),
                EventType::DATA_CHANGED => (length, None),
                _ => continue,
            };
            namespaces.on_write(path, bytes);
            if let (Some(count), Lifetime::Ttl { .. }) = (ttl_count, node.lifetime()) {
                self.meter.writer_samples(None).add(count, 1);
            }
        }
    }

    /// Whether connections that already have requests outstanding must stop reading.
    pub(super) fn is_saturated(&self) -> bool {
        self.meter.outstanding_requests() > self.limits.max_outstanding_requests
            || self.meter.outstanding_bytes() > MAX_OUTSTANDING_BYTES
    }
}

/// A run of transactions being published. Each one's change, events and reply are a single step
/// to every reader. Connections are woken when the run ends.
pub struct Publication<'a> {
    service: &'a Service,
    lock: Option<RwLockWriteGuard<'a, Published>>,
    count: usize,
    to_wake: Vec<Arc<Client>>,
}

impl<'a> Publication<'a> {
    pub fn new(service: &'a Service) -> Self {
        Self {
            service,
            lock: None,
            count: 0,
            to_wake: Vec::new(),
        }
    }

    /// `requester` is the client whose oldest write this transaction answers.
    pub fn publish(
        &mut self,
        writer: &mut TreeWriter,
        staged: Staged,
        requester: Option<&Arc<Client>>,
    ) -> Result<(), StorageError> {
        let published = self.lock.get_or_insert_with(|| self.service.tree.write());
        let mut watches = self.service.watches.lock();
        for (event, path, node) in staged.events() {
            let mut watchers = 0;
            watches.fire(event, path, |client| {
                watchers += 1;
                if client.notify(staged.header.zxid, event, path, node.acl()) {
                    self.to_wake.push(client.clone());
                }
            });
            if watchers > 0 {
                let mut samples = self.service.meter.writer_samples(None);
                samples.amount(Amount::of_watchers(event), watchers);
            }
        }
        drop(watches);
        self.service.count_writes(&staged);

        let outcome = writer.publish(published, staged);
        if let Some(client) = requester {
            let (should_wake, answered) = client.complete(published, &outcome);
            if should_wake {
                self.to_wake.push(client.clone());
            }
            if answered.is_err() {
                self.pause();
                client.load(Turn::TreeWriter)?;
                client.wake.notify_one();
            }
        }
        self.count += 1;
        if self.count.is_multiple_of(TXNS_PER_LOCK) {
            self.pause();
        }
        Ok(())
    }

    /// Lets readers in. Call it before anything that may read the tree or the disk.
    pub fn pause(&mut self) {
        self.lock = None;
        self.to_wake
            .drain(..)
            .for_each(|client| client.wake.notify_one());
    }
}

impl Drop for Publication<'_> {
    fn drop(&mut self) {
        self.pause();
    }
}
