//! One transaction in the making: it sees those staged before it, and readers see none of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use jute::{EventType, SessionId, TxnHeader};

use super::overlay::Slot;
use super::{Effect, Outcome, SessionChange, Staged, TreeWriter};
use crate::tree::node::NodeRecord;
use crate::tree::path::{self, Path};
use crate::tree::state::{Change, Lookup};
use crate::tree::{NameSet, Node, Records, StorageError, Summary, keys};

impl TreeWriter {
    /// Makes and publishes a change that is no transaction. Nothing may be staged.
    pub(in crate::tree) fn amend<E>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<(), E>,
    ) -> Result<(), E> {
        let tree = self.tree.clone();
        let mut edit = Edit::outside_txn(self);
        change(&mut edit)?;
        let staged = edit.into_staged(Outcome::Single(Effect::Passed), 0);
        self.show(&mut tree.write(), staged);
        Ok(())
    }
}

pub struct Edit<'a> {
    pub writer: &'a mut TreeWriter,
    pub header: TxnHeader,
    pub session: Option<SessionChange>,
    /// What this edit has added to the `TreeWriter`'s quota roots.
    pub new_quota_roots: Vec<Box<str>>,
    pub exceeded_quota: Option<Box<str>>,
    changes: Vec<Change>,
    /// The ACLs of undone changes stay interned until the next flush, so they count towards it.
    undone_bytes: usize,
    /// What the session may own, once that has been looked up.
    ephemerals: Option<NameSet>,
}

impl<'a> Edit<'a> {
    pub fn new(writer: &'a mut TreeWriter, header: TxnHeader) -> Self {
        Self {
            writer,
            header,
            session: None,
            new_quota_roots: Vec::new(),
            exceeded_quota: None,
            changes: Vec::new(),
            undone_bytes: 0,
            ephemerals: None,
        }
    }

    /// For a change or a check that is no transaction.
    pub fn outside_txn(writer: &'a mut TreeWriter) -> Self {
        let header = TxnHeader {
            session: SessionId::NONE,
            cxid: 0,
            zxid: writer.summary.zxid,
            time_ms: 0,
        };
        Self::new(writer, header)
    }

    /// Ends a transaction, whose zxid becomes the last one staged.
    pub fn finish(self, outcome: Outcome, log_bytes: usize) -> Staged {
        let (last, zxid) = (self.writer.summary.zxid, self.header.zxid);
        assert!(zxid > last, "transaction {zxid} is staged after {last}");
        self.writer.summary.zxid = zxid;
        self.into_staged(outcome, log_bytes)
    }

    fn into_staged(mut self, outcome: Outcome, log_bytes: usize) -> Staged {
        let zxid = self.header.zxid;
        for (owner, path) in self.changes.iter().filter_map(Change::new_ephemeral) {
            self.writer.owners.insert(owner);
            self.writer.new_ephemerals.insert((owner, path), zxid);
        }
        self.writer.change_counts.staged += self.changes.len() as u64;
        Staged {
            exceeded_quota: self.exceeded_quota.take(),
            header: self.header,
            changes: std::mem::take(&mut self.changes),
            session: self.session,
            summary: self.writer.summary,
            outcome,
            log_bytes: log_bytes + self.undone_bytes,
        }
    }

    pub fn node(&mut self, path: &str) -> Result<Option<&Node>, StorageError> {
        let slot = self.slot(path)?;
        Ok(self.writer.overlay.at(slot).node.as_ref())
    }

    pub fn slot(&mut self, path: &str) -> Result<Slot, StorageError> {
        let writer = &mut *self.writer;
        writer.overlay.probe(path).or_else(|hash| {
            let published = writer.tree.published_node(path)?;
            let slot = writer.overlay.insert(hash, published);
            writer.borrowed.push(slot);
            Ok(slot)
        })
    }

    /// Makes room for the changes of this many operations.
    pub fn reserve(&mut self, operations: usize) {
        self.changes.reserve_exact(2 * operations);
    }

    pub fn data(&self, path: &str, node: &Node) -> Result<Option<Arc<[u8]>>, StorageError> {
        if node.content.is_loaded() {
            return Ok(node.content.bytes.clone());
        }
        let data = self.writer.tree.missed().require(&keys::data(path))?;
        Ok(Some(data.into()))
    }

    /// Replaces a node that this edit has looked up, and returns its path.
    pub fn put(&mut self, path: &str, after: Option<Node>, event: Option<EventType>) -> Path {
        let writer = &mut *self.writer;
        let slot = writer.overlay.find(path).expect("the path was looked up");
        let path = writer.overlay.at(slot).path.clone();
        writer.overlay.hold(slot);
        let before = writer.overlay.replace(slot, after.clone());
        recount(&mut writer.summary, &path, before.as_ref(), after.as_ref());
        let data_of = |node: &Option<Node>| {
            node.as_ref()
                .map(|node| node.content.bytes.as_ref().map(Arc::as_ptr))
        };
        let data_changed =
            data_of(&before) != data_of(&after) || event == Some(EventType::DATA_CHANGED);
        if self.changes.capacity() == 0 {
            self.reserve(1);
        }
        self.changes.push(Change {
            slot,
            path: path.clone(),
            before,
            after,
            event,
            data_changed,
        });
        path
    }

    /// Takes back every change so far.
    pub fn undo(&mut self) {
        let writer = &mut *self.writer;
        for change in self.changes.drain(..).rev() {
            let (before, after) = (change.before.as_ref(), change.after.as_ref());
            recount(&mut writer.summary, &change.path, after, before);
            if let (None, Some(created)) = (before, after) {
                self.undone_bytes += created.acl.encoded().len();
            }
            writer.overlay.replace(change.slot, change.before);
            writer.overlay.release(change.slot);
        }
        for root in self.new_quota_roots.drain(..) {
            writer.quota_roots.remove(&root);
        }
    }

    /// The ephemerals of the transaction's session.
    pub fn ephemerals(&mut self) -> Result<Vec<Box<str>>, StorageError> {
        let session = self.header.session;
        let candidates = match self.ephemerals.take() {
            Some(known) => known,
            None if self.writer.owners.contains(&session) => {
                let (tree, prefix) = (&self.writer.tree, keys::ephemerals(session));
                let mut names = tree.load_names(&prefix)?;
                tree.read().correct(&prefix, &mut names);
                let staged = self.writer.staged_ephemerals(session);
                names.extend(staged.map(|path| Box::from(&**path)));
                names
            }
            None => NameSet::new(),
        };
        let mut owned = Vec::new();
        for path in &candidates {
            if self.node(path)?.and_then(Node::session) == Some(session) {
                owned.push(path.clone());
            }
        }
        self.ephemerals = Some(candidates);
        Ok(owned)
    }

    /// Visits the path and data length of every node below `root`, in no particular order.
    pub fn visit_descendants(
        &mut self,
        root: &str,
        mut visit: impl FnMut(&str, usize),
    ) -> Result<(), StorageError> {
        let tree = self.writer.tree.clone();
        let prefixes = keys::descendants(root);

        let staged = self.writer.overlay.paths();
        let staged = staged.filter(|path| path::is_below(path, root));
        let mut changed: BTreeSet<String> = staged.map(|path| path.to_string()).collect();
        for prefix in &prefixes {
            for (key, _) in tree.read().unwritten.under(prefix) {
                changed.insert(keys::path_of_node(key)?);
            }
        }

        let records: &dyn Records = &*tree.storage;
        for prefix in &prefixes {
            records.for_each(prefix, |key, value| {
                let path = keys::path_of_node(key)?;
                if !changed.contains(&path) {
                    let length = match tree.read().lookup(&path) {
                        Lookup::Present(node) => node.content.len(),
                        _ => NodeRecord::read(key, value)?.length as usize,
                    };
                    visit(&path, length);
                }
                Ok(())
            })?;
        }
        for path in changed {
            if let Some(node) = self.node(&path)? {
                visit(&path, node.content.len());
            }
        }
        Ok(())
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        while let Some(slot) = self.writer.borrowed.pop() {
            self.writer.overlay.release(slot);
        }
    }
}

fn recount(summary: &mut Summary, path: &str, before: Option<&Node>, after: Option<&Node>) {
    if let Some(node) = before {
        summary.subtract(path, node);
    }
    if let Some(node) = after {
        summary.add(path, node);
    }
}
