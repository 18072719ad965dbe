//! The history's part in a seeded run: it records each transaction in real files, and compares the
//! tree at every zxid with the model's.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jute::AclEntry;
use tempfile::TempDir;

use super::model::{Model, Znode};
use super::*;
use crate::config::{HistoryLimits, StorageConfig};
use crate::store::{HistoryFiles, HistoryWriter, Scan};
use crate::tree::undo::{Author, PastTree, UndoBlock};

/// So small that a run has many files, and so large that none gives way.
const LIMITS: HistoryLimits = HistoryLimits {
    retention: Duration::MAX,
    max_bytes: 4 << 20,
};

pub struct RecordedHistory {
    config: StorageConfig,
    writer: HistoryWriter,
    block: UndoBlock,
    /// After each transaction, beginning with none.
    states: Vec<(Model, Summary)>,
    _directory: TempDir,
}

impl RecordedHistory {
    pub fn new(tree: &TreeWriter) -> Self {
        let directory = TempDir::new().unwrap();
        let config = StorageConfig {
            data_dir: directory.path().into(),
            ..Config::for_tests("").storage
        };
        Self {
            writer: HistoryWriter::open(&config, Zxid::ZERO),
            config,
            block: UndoBlock::new(tree, Zxid::ZERO),
            states: vec![(Model::default(), tree.summary)],
            _directory: directory,
        }
    }

    /// Notes the state after the transaction that has just been staged.
    pub fn expect(&mut self, tree: &TreeWriter, model: &Model) {
        self.states.truncate(tree.staged_zxid().0 as usize);
        self.states.push((model.clone(), tree.summary));
    }

    pub fn record(&mut self, tree: &TreeWriter, txn: &Staged) {
        if txn.header.zxid > self.block.through {
            self.block.add(tree, txn, &Author::default());
        }
    }

    pub fn write(&mut self, tree: &TreeWriter) {
        (self
            .writer
            .append(&self.block, LIMITS, SystemTime::now(), &mut || {}))
        .unwrap();
        self.block = self.block.successor(tree);
    }

    /// The open block is lost.
    pub fn crash(&mut self, tree: &TreeWriter, last_logged: Zxid) {
        self.writer = HistoryWriter::open(&self.config, last_logged);
        let end = self.writer.end_for(self.block.tree_number());
        self.block = UndoBlock::new(tree, end.unwrap_or(Zxid::ZERO));
    }

    /// Goes back from the stored tree one transaction at a time, in pages of a few records.
    pub fn check(&self, storage: &Arc<MemoryStorage>, subtree: &Subtree) {
        let (files, mut past) = (
            HistoryFiles::open(&self.config).unwrap(),
            PastTree::new(storage.clone()).unwrap(),
        );
        let (mut scan, mut records) = (Scan::new(subtree, Zxid::ZERO, past.zxid), Vec::new());
        scan.max_records = 25;
        while scan.through > scan.after {
            let page = files.scan(&scan).unwrap();
            (scan.through, scan.skip) = page.next;
            records.extend(page.records);
        }
        let mut records = records.into_iter().peekable();
        for zxid in (0..=past.zxid.0).rev() {
            while let Some(record) = records.next_if(|it| it.zxid.0 > zxid) {
                past.take_back(record);
            }
            past.zxid = Zxid(zxid);
            let (model, summary) = &self.states[zxid as usize];
            let nodes = past.nodes(subtree).map(Result::unwrap);
            let nodes = nodes.filter(|it| !path::is_reserved(&it.0));
            let nodes = BTreeMap::from_iter(nodes.map(|(path, node)| (path, znode(&node))));
            let mut expected = model.nodes.clone();
            expected.retain(|path, _| subtree.holds(path));
            assert_eq!(nodes, expected, "{subtree:?} at {zxid}");
            if *subtree == Subtree::whole(path::ROOT) {
                assert_eq!(past.summary().unwrap(), *summary);
                assert_eq!(past.sessions().unwrap(), model.sessions);
                let mut owned = past.ephemerals().unwrap();
                for &session in model.sessions.keys() {
                    let owned = owned.remove(&session).unwrap_or_default();
                    assert_eq!(owned, model.ephemerals(session));
                }
            }
        }
    }
}

fn znode(node: &NodeImage) -> Znode {
    Znode {
        stat: node.client_stat(),
        data: node.data.as_deref().map(Vec::from),
        acl: node.acl_entries().iter().map(AclEntry::to_static).collect(),
    }
}
