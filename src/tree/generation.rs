//! Write-behind: the published changes that go to storage in one batch.

use std::sync::Arc;

use ahash::HashMap;
use jute::{AclEntry, Encode, Identity, Permissions, StoredStat, Zxid};

use super::acl::AclTable;
use super::edit::Change;
use super::node::Content;
use super::path::{self, Path};
use super::published::Summary;
use super::unwritten::KeyChanges;
use super::{Batch, Node, Storage, StorageError, Tree, cache, keys};

/// Changes in the order of their publication. Coalescing waits for the thread that stores them.
#[derive(Default)]
pub(super) struct Journal {
    nodes: Vec<Revision>,
    pub records: Batch,
    /// The memory that it holds, and at least the length of the log that it stands for.
    pub bytes: usize,
}

struct Revision {
    path: Path,
    node: Option<Node>,
    long_data_changed: bool,
}

impl Journal {
    pub fn add(&mut self, change: Change, is_newly_kept: bool) {
        let is_long =
            |node: &Option<Node>| node.as_ref().is_some_and(|node| node.content.is_long());
        let long_data_changed =
            change.data_changed && (is_long(&change.before) || is_long(&change.after));
        self.bytes += cache::weight(
            &change.path,
            change
                .after
                .as_ref()
                .filter(|_| change.data_changed || is_newly_kept),
        );
        self.nodes.push(Revision {
            path: change.path,
            node: change.after,
            long_data_changed,
        });
    }
}

pub struct Generation {
    pub(super) tree: Arc<Tree>,
    pub(super) number: u64,
    pub(super) summary: Summary,
    pub(super) journal: Journal,
    pub(super) keys: Arc<KeyChanges>,
}

impl Generation {
    pub fn tree_number(&self) -> u64 {
        self.tree.storage.number()
    }

    /// Stores the changes, so it blocks. The log up to the returned zxid is then no longer needed.
    pub fn write(self) -> Result<Zxid, StorageError> {
        let mut latest = HashMap::<Path, (Option<Node>, bool)>::default();
        for Revision {
            path,
            node,
            long_data_changed,
        } in self.journal.nodes
        {
            let slot = latest.entry(path).or_default();
            *slot = (node, slot.1 || long_data_changed);
        }

        let mut batch = Batch::with_capacity(latest.len());
        for (path, (node, long_data_changed)) in latest {
            let key = keys::node(&path);
            if node.is_none() && !self.keys.contains_key(&key) {
                continue;
            }
            batch.push((key, node.as_ref().map(Node::to_record)));
            if long_data_changed {
                let content = node.map(|node| node.content).filter(Content::is_long);
                let data = content
                    .map(|content| content.bytes.expect("unwritten data is in memory").to_vec());
                batch.push((keys::data(&path), data));
            }
        }
        // RocksDB takes sorted keys several times faster.
        batch.sort_unstable_by(|left, right| left.0.cmp(&right.0));

        let indexes = self
            .keys
            .iter()
            .filter(|(key, _)| !key.starts_with(keys::NODES));
        batch.extend(indexes.map(|(key, exists)| (key.clone(), exists.then(Vec::new))));
        batch.extend(self.journal.records);
        batch.push((
            keys::SUMMARY.to_vec(),
            Some((self.number, self.summary).to_bytes()),
        ));
        self.tree.storage.write(batch)?;
        Ok(self.summary.zxid)
    }
}

/// Gives empty storage the nodes of a new ZooKeeper server.
pub fn plant(storage: &dyn Storage) -> Result<(), StorageError> {
    let read_only = AclEntry {
        permissions: Permissions::READ,
        who: Identity::ANYONE,
    };
    let acls = AclTable::new();
    let mut summary = Summary::default();
    let mut batch = Batch::new();
    for (path, children, acl, aversion) in [
        (path::ROOT, 1, AclEntry::OPEN, 0),
        (path::SYSTEM, 2, AclEntry::OPEN, 0),
        (path::QUOTAS, 0, AclEntry::OPEN, 0),
        (path::CONFIG, 0, read_only, -1),
    ] {
        let stat = StoredStat {
            aversion,
            ..StoredStat::default()
        };
        let node = Node {
            stat,
            children,
            acl: acls.intern(&[acl]),
            content: Content::new(path, Some(&[])),
        };
        acls.recount(None, Some(&node.acl));
        summary.add(path, &node);
        batch.push((keys::node(path), Some(node.to_record())));
    }
    batch.extend(acls.take_changes());
    batch.push((keys::SUMMARY.to_vec(), Some((0_u64, summary).to_bytes())));
    storage.write(batch)
}
