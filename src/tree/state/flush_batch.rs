//! The dirty set of published changes, and the flush batch that takes it to storage.

use std::sync::Arc;

use jute::Zxid;

use super::unwritten::KeyChanges;
use super::{Change, Tree, cache};
use crate::tree::acl_table::AclChange;
use crate::tree::node::Content;
use crate::tree::path::Path;
use crate::tree::{Batch, Node, StorageError, Summary, keys};

/// How much more log than memory a flush batch may stand for. Writes that come back to the same
/// nodes are then stored less often, and are quick to replay.
const LOG_BYTES_PER_BYTE: usize = 2;
/// What a session's record counts for.
const RECORD_BYTES: usize = 96;

/// The latest state of each node that has changed. The cache knows each node's index in here.
#[derive(Default)]
pub struct DirtySet {
    nodes: Vec<DirtyNode>,
    pub records: Batch,
    node_bytes: usize,
    pub log_bytes: usize,
}

struct DirtyNode {
    path: Path,
    node: Option<Node>,
    long_data_changed: bool,
}

impl DirtySet {
    /// An empty set with room for a little more than this set holds.
    pub fn successor(&self) -> Self {
        Self {
            nodes: Vec::with_capacity(self.nodes.len() * 9 / 8),
            ..Self::default()
        }
    }

    pub fn next_index(&self) -> usize {
        self.nodes.len()
    }

    /// Reads both ends of a dirty node, to bring it into the processor's cache.
    pub fn peek(&self, index: usize) -> Option<(usize, Option<i32>, bool)> {
        let dirty = self.nodes.get(index)?;
        let version = dirty.node.as_ref().map(|it| it.stat.version);
        Some((dirty.path.len(), version, dirty.long_data_changed))
    }

    pub fn bytes(&self) -> usize {
        let held = self.node_bytes + self.records.len() * RECORD_BYTES;
        held.max(self.log_bytes / LOG_BYTES_PER_BYTE)
    }

    pub fn add(&mut self, index: usize, change: Change, long_data_changed: bool) {
        let (path, node) = (change.path, change.after);
        self.node_bytes += cache::weight(&path, node.as_ref());
        match self.nodes.get_mut(index) {
            Some(dirty) => {
                self.node_bytes -= cache::weight(&path, dirty.node.as_ref());
                dirty.node = node;
                dirty.long_data_changed |= long_data_changed;
            }
            None => self.nodes.push(DirtyNode {
                path,
                node,
                long_data_changed,
            }),
        }
    }
}

/// A frozen dirty set. Batches are numbered in order, and one is written at a time.
pub struct FlushBatch {
    pub(super) tree: Arc<Tree>,
    pub(super) number: u64,
    pub(super) summary: Summary,
    pub(super) dirty: DirtySet,
    pub(super) acls: Vec<AclChange>,
    pub(super) keys: Arc<KeyChanges>,
}

impl FlushBatch {
    pub fn tree_number(&self) -> u64 {
        self.tree.storage.number()
    }

    /// Blocks until the changes are stored. The log up to the returned zxid is then obsolete.
    pub fn write(self) -> Result<Zxid, StorageError> {
        let mut batch = Batch::with_capacity(self.dirty.nodes.len() + 1);
        for dirty in self.dirty.nodes {
            let key = keys::node(&dirty.path);
            if dirty.node.is_none() && !self.keys.contains_key(&key) {
                continue;
            }
            batch.push((key, dirty.node.as_ref().map(Node::to_record)));
            if dirty.long_data_changed {
                let content = dirty.node.map(|it| it.content).filter(Content::is_long);
                let data = content.map(|it| it.bytes.expect("dirty data is in memory").to_vec());
                batch.push((keys::data(&dirty.path), data));
            }
        }
        // RocksDB takes sorted keys several times faster.
        batch.sort_unstable_by(|left, right| left.0.cmp(&right.0));

        let indexes = self.keys.iter().filter(|it| !it.0.starts_with(keys::NODES));
        batch.extend(indexes.map(|(key, exists)| (key.clone(), exists.then(Vec::new))));
        batch.extend(self.dirty.records);
        batch.extend(self.acls.iter().map(AclChange::to_record));
        batch.push(self.summary.to_record(self.number));
        self.tree.storage.write(batch)?;
        Ok(self.summary.zxid)
    }
}
