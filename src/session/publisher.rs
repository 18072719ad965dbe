//! How a committed transaction reaches the readers of the tree, its watchers and its requester.

use std::sync::Arc;

use jute::EventType;
use parking_lot::RwLockWriteGuard;

use super::connection::Connection;
use super::queue::Lane;
use super::service::ClientService;
use super::watches::Watcher;
use crate::meter::{Amount, Count};
use crate::tree::{Lifetime, Published, Staged, StorageError, TreeWriter};

/// How many transactions are published before waiting readers get the tree's lock.
const TXNS_PER_LOCK: usize = 256;

/// Publishes a run of transactions. Each one's change, events and reply are a single step to every
/// reader. Connections are woken when the run ends.
pub struct Publisher<'a> {
    service: &'a ClientService,
    lock: Option<RwLockWriteGuard<'a, Published>>,
    count: usize,
    to_wake: Vec<Arc<dyn Watcher>>,
}

impl<'a> Publisher<'a> {
    pub fn new(service: &'a ClientService) -> Self {
        Self {
            service,
            lock: None,
            count: 0,
            to_wake: Vec::new(),
        }
    }

    /// `requester` is the connection whose oldest write this transaction answers.
    pub fn publish(
        &mut self,
        tree: &mut TreeWriter,
        staged: Staged,
        requester: Option<&Arc<Connection>>,
    ) -> Result<(), StorageError> {
        self.count_writes(&staged);
        let published = self.lock.get_or_insert_with(|| self.service.tree.write());
        let mut watches = self.service.watches.lock();
        for (event, path, node) in staged.events() {
            let mut watchers = 0;
            watches.fire(event, path, |connection| {
                watchers += 1;
                if connection.notify(staged.header.zxid, event, path, node.acl()) {
                    self.to_wake.push(connection.clone());
                }
            });
            if watchers > 0 {
                let mut samples = self.service.meter.writer_samples(None);
                samples.amount(Amount::of_watchers(event), watchers);
            }
        }
        drop(watches);

        let outcome = tree.publish(published, staged);
        if let Some(connection) = requester {
            let (should_wake, answered) = connection.complete_write(published, &outcome);
            if should_wake {
                self.to_wake.push(connection.clone());
            }
            if answered.is_err() {
                self.pause();
                connection.load(Lane::InFlight)?;
                connection.wake();
            }
        }
        self.count += 1;
        if self.count.is_multiple_of(TXNS_PER_LOCK) {
            self.pause();
        }
        Ok(())
    }

    fn count_writes(&self, staged: &Staged) {
        let mut namespaces = self.service.meter.namespaces.table();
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
                self.service.meter.writer_samples(None).add(count, 1);
            }
        }
    }

    /// Lets readers in. Call it before anything that may read the tree or the disk.
    pub fn pause(&mut self) {
        self.lock = None;
        self.to_wake
            .drain(..)
            .for_each(|connection| connection.wake());
    }
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        self.pause();
    }
}
