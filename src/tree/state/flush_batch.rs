//! Write-behind: the published changes that go to storage in one batch.

use std::sync::Arc;

use jute::{Encode, Zxid};

use super::unwritten::KeyChanges;
use super::{Change, Tree, cache};
use crate::tree::node::Content;
use crate::tree::path::Path;
use crate::tree::{Batch, Node, StorageError, Summary, keys};

/// How much more log than memory a generation may stand for. Writes that come back to the same
/// nodes are then stored less often, and are quick to replay.
const LOG_BYTES_PER_BYTE: usize = 2;
/// For the record of a session.
const RECORD_BYTES: usize = 96;

/// The latest state of each node that has changed. The cache knows its number in here.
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
    /// An empty one that need not grow to become like this one.
    pub fn successor(&self) -> Self {
        Self {
            nodes: Vec::with_capacity(self.nodes.len() * 9 / 8),
            ..Self::default()
        }
    }

    pub fn next_index(&self) -> usize {
        self.nodes.len()
    }

    /// Reads both ends of a revision, if there is one of that number.
    pub fn peek(&self, number: usize) -> Option<(usize, Option<i32>, bool)> {
        let DirtyNode {
            path,
            node,
            long_data_changed,
        } = self.nodes.get(number)?;
        Some((
            path.len(),
            node.as_ref().map(|it| it.stat.version),
            *long_data_changed,
        ))
    }

    pub fn bytes(&self) -> usize {
        let held = self.node_bytes + self.records.len() * RECORD_BYTES;
        held.max(self.log_bytes / LOG_BYTES_PER_BYTE)
    }

    pub fn add(&mut self, number: usize, change: Change) {
        let is_long =
            |node: &Option<Node>| node.as_ref().is_some_and(|node| node.content.is_long());
        let long_data_changed =
            change.data_changed && (is_long(&change.before) || is_long(&change.after));
        let (path, node) = (change.path, change.after);
        self.node_bytes += cache::weight(&path, node.as_ref());
        match self.nodes.get_mut(number) {
            Some(revision) => {
                self.node_bytes -= cache::weight(&path, revision.node.as_ref());
                revision.node = node;
                revision.long_data_changed |= long_data_changed;
            }
            None => self.nodes.push(DirtyNode {
                path,
                node,
                long_data_changed,
            }),
        }
    }
}

pub struct FlushBatch {
    pub(super) tree: Arc<Tree>,
    pub(super) number: u64,
    pub(super) summary: Summary,
    pub(super) dirty: DirtySet,
    pub(super) keys: Arc<KeyChanges>,
}

impl FlushBatch {
    pub fn tree_number(&self) -> u64 {
        self.tree.storage.number()
    }

    /// Stores the changes, so it blocks. The log up to the returned zxid is then no longer needed.
    pub fn write(self) -> Result<Zxid, StorageError> {
        let mut batch = Batch::with_capacity(self.dirty.nodes.len() + 1);
        for DirtyNode {
            path,
            node,
            long_data_changed,
        } in self.dirty.nodes
        {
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
        batch.extend(self.dirty.records);
        batch.push((
            keys::SUMMARY.to_vec(),
            Some((self.number, self.summary).to_bytes()),
        ));
        self.tree.storage.write(batch)?;
        Ok(self.summary.zxid)
    }
}
