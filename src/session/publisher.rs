//! How a committed transaction reaches the readers of the tree, its watchers and its requester.

use std::sync::Arc;

use jute::EventType;
use parking_lot::{MutexGuard, RwLockWriteGuard};

use super::connection::Connection;
use super::inbox::Completion;
use super::service::ClientService;
use crate::meter::{Count, NamespaceTable};
use crate::tree::{
    CHANGES_PER_LOCK, Lifetime, NodeEvent, ObsoleteVersions, Published, Staged, TreeWriter,
    VersionPin,
};

/// Publishes a run of transactions. Their outcomes and events are handed over before readers see
/// the changes, and the connections encode them.
pub struct Publisher<'a> {
    service: &'a ClientService,
    lock: Option<RwLockWriteGuard<'a, Published>>,
    namespaces: Option<MutexGuard<'a, NamespaceTable>>,
    /// How many changes have been made under this lock.
    changes: usize,
    events: Vec<NodeEvent>,
    completions: Vec<Completion>,
    requesters: Vec<Recipient>,
    /// Freed once the lock is.
    obsolete: Vec<ObsoleteVersions>,
}

/// A connection that has the next `count` completions.
struct Recipient {
    connection: Arc<Connection>,
    count: usize,
    pin: Option<VersionPin>,
}

impl Recipient {
    /// Call it before the connection's write is published.
    fn note(all: &mut Vec<Self>, connection: &Arc<Connection>, tree: &mut TreeWriter) {
        let is_same = |it: &Self| Arc::ptr_eq(&it.connection, connection);
        if !all.last().is_some_and(is_same) {
            all.push(Self {
                connection: connection.clone(),
                count: 0,
                pin: None,
            });
        }
        let requester = all.last_mut().expect("one was pushed");
        requester.count += 1;
        if requester.pin.is_none() && connection.has_reads_in_flight() {
            requester.pin = Some(tree.pin_versions());
        }
    }
}

impl<'a> Publisher<'a> {
    pub fn new(service: &'a ClientService) -> Self {
        Self {
            service,
            lock: None,
            namespaces: None,
            changes: 0,
            events: Vec::new(),
            completions: Vec::new(),
            requesters: Vec::new(),
            obsolete: Vec::new(),
        }
    }

    /// `requester` is the connection whose oldest write this transaction answers.
    pub fn publish(
        &mut self,
        tree: &mut TreeWriter,
        staged: Staged,
        requester: Option<&Arc<Connection>>,
    ) {
        let changes = staged.change_count().max(1);
        if self.changes + changes > CHANGES_PER_LOCK {
            self.pause();
        }
        self.changes += changes;
        self.count_writes(&staged);
        // Readers run, and may set watches, between the slices of a long transaction.
        let is_long = staged.is_long();
        if is_long {
            self.events.reserve_exact(changes);
            self.events.extend(tree.events_of(&staged));
        }
        let published = self.lock.get_or_insert_with(|| {
            let mut published = self.service.tree.write();
            self.obsolete.extend(tree.release_versions(&mut published));
            published
        });
        if !is_long && self.service.fan_out.has_watches() {
            self.events.extend(tree.events_of(&staged));
        }

        if let Some(connection) = requester {
            Recipient::note(&mut self.requesters, connection, tree);
        }
        let completion = Completion {
            zxid: staged.header.zxid,
            previous: published.summary.zxid,
            outcome: tree.publish(published, staged),
        };
        self.completions.extend(requester.map(|_| completion));
        if is_long {
            self.obsolete.extend(tree.release_versions(published));
        }
    }

    fn count_writes(&mut self, staged: &Staged) {
        let lock = || self.service.meter.namespaces.table();
        let namespaces = self.namespaces.get_or_insert_with(lock);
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

    /// Hands over what is published, and lets readers in. Call it before anything that may read
    /// the tree, and before closing a connection that is owed a reply.
    pub fn pause(&mut self) {
        self.namespaces = None;
        let Some(published) = self.lock.take() else {
            return;
        };
        let (service, mut completions) = (self.service, self.completions.drain(..));
        let complete = || {
            for Recipient {
                connection,
                count,
                pin,
            } in &mut self.requesters
            {
                let mut own = completions.by_ref().take(*count);
                if !connection.inbox.complete(&mut own, pin.take()) {
                    service.meter.add(Count::StaleReplies, own.count() as u64);
                }
            }
        };
        (service.fan_out).publish(published.summary.zxid, &mut self.events, complete);
        drop(published);
        for requester in self.requesters.drain(..) {
            requester.connection.inbox.wake.notify_one();
        }
        self.obsolete.clear();
        self.changes = 0;
    }
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        self.pause();
    }
}
