//! The dirty set of published changes, and the flush batch that takes it to storage.

use std::hint::black_box;
use std::sync::Arc;

use jute::Zxid;

use super::sorted_records::{SortedRecords, Value, WARM_UP};
use super::unwritten::KeyChanges;
use super::{Tree, cache};
use crate::tree::acl_table::AclChange;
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

    /// Brings a node's place in the set into the processor's cache.
    #[inline]
    pub fn warm_up(&self, index: usize) {
        black_box(self.nodes.get(index).map(|it| it.long_data_changed));
    }

    pub fn bytes(&self) -> usize {
        let held = self.node_bytes + self.records.len() * RECORD_BYTES;
        held.max(self.log_bytes / LOG_BYTES_PER_BYTE)
    }

    pub fn add(&mut self, index: usize, path: Path, node: Option<Node>, long_data_changed: bool) {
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
        let mut records = SortedRecords::default();
        for (index, dirty) in self.dirty.nodes.iter().enumerate() {
            if index % WARM_UP == 0 {
                for next in self.dirty.nodes[index..].iter().take(WARM_UP) {
                    black_box((next.path.bytes().next(), next.path.bytes().next_back()));
                    next.node
                        .iter()
                        .filter(|_| next.long_data_changed)
                        .for_each(Node::warm_up);
                }
            }
            let key = keys::node_parts(&dirty.path);
            match &dirty.node {
                Some(node) => records.add(&key, Value::Node(node)),
                None if self.keys.contains_key(&key.concat()) => records.add(&key, Value::Deleted),
                None => continue,
            }
            if dirty.long_data_changed {
                let long = dirty.node.as_ref().filter(|it| it.content.is_long());
                let data = long.map(|it| {
                    it.content
                        .long_data
                        .as_deref()
                        .expect("dirty data is loaded")
                });
                records.add(&[keys::DATA, dirty.path.as_bytes()], data.into());
            }
        }
        for (key, exists) in self.keys.iter().filter(|it| !it.0.starts_with(keys::NODES)) {
            records.add(&[key], exists.then_some(&[][..]).into());
        }
        let acls = Batch::from_iter(self.acls.iter().map(AclChange::to_record));
        for (key, value) in self.dirty.records.iter().chain(&acls) {
            records.add(&[key], value.as_deref().into());
        }
        let summary = self.summary.to_record(self.number);
        records.add(&[keys::SUMMARY], Value::Bytes(&summary));
        records.write(&*self.tree.storage)?;
        Ok(self.summary.zxid)
    }
}
