//! One transaction in the making: it sees those staged before it, and readers see none of them.

use jute::{EventType, SessionId, TxnHeader};

use super::key_scan::KeyScan;
use super::listing::Index;
use super::overlay::Slot;
use super::prefetch::Miss;
use super::staged::Changes;
use super::usage_count::{Usage, staged_length};
use super::{Effect, Outcome, SessionChange, Staged, TreeWriter};
use crate::tree::path::{self, Path};
use crate::tree::state::{Change, PositionHint};
use crate::tree::{Node, StorageError, keys};

impl TreeWriter {
    /// Makes and publishes a change that is no transaction. Nothing may be staged, and it may
    /// block on storage.
    pub(in crate::tree) fn amend<E>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<(), E>,
    ) -> Result<(), E> {
        let tree = self.tree.clone();
        let mut edit = Edit::outside_txn(self);
        edit.blocking(change)?;
        let staged = edit.into_staged(Outcome::Single(Effect::Passed), 0);
        self.show(&mut tree.write(), staged);
        Ok(())
    }
}

/// An edit that is dropped unfinished is undone.
pub struct Edit<'a> {
    pub writer: &'a mut TreeWriter,
    pub header: TxnHeader,
    pub session: Option<SessionChange>,
    /// What this edit has added to the `TreeWriter`'s quota roots.
    pub new_quota_roots: Vec<Box<str>>,
    pub exceeded_quota: Option<Box<str>>,
    /// What each usage node that this edit creates has begun with.
    pub new_usages: Vec<Usage>,
    changes: Changes,
    /// The ACLs of undone changes stay interned until the next flush, so they count towards it.
    undone_bytes: usize,
    /// The nodes that were only looked at, or whose changes were undone.
    pub extra_steps: usize,
    /// The session's ephemerals, if validation has looked them up.
    pub ephemerals: Option<Vec<Path>>,
}

impl<'a> Edit<'a> {
    pub fn new(writer: &'a mut TreeWriter, header: TxnHeader) -> Self {
        Self {
            writer,
            header,
            session: None,
            new_quota_roots: Vec::new(),
            exceeded_quota: None,
            new_usages: Vec::new(),
            changes: Changes::new(),
            undone_bytes: 0,
            extra_steps: 0,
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
            self.writer.list_staged(&Index::Ephemerals(owner), &path);
            self.writer.new_ephemerals.insert((owner, path), zxid);
        }
        if !self.writer.prefetches.listed_roots.is_empty() {
            for created in self.changes.iter().filter(|it| it.before.is_none()) {
                self.writer.list_in_subtrees(&created.path);
            }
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
            extra_steps: self.extra_steps,
        }
    }

    pub fn blocking<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let may_block = std::mem::replace(&mut self.writer.may_block, true);
        let result = work(self);
        self.writer.may_block = may_block;
        result
    }

    pub fn node(&mut self, path: &str) -> Result<Option<&Node>, StorageError> {
        let slot = self.slot(path)?;
        Ok(self.writer.overlay.at(slot).node.as_ref())
    }

    pub fn slot(&mut self, path: &str) -> Result<Slot, StorageError> {
        let probed = self.writer.overlay.probe(path);
        if let Ok(slot) = probed
            && self.writer.overlay.at(slot).is_loaded
        {
            return Ok(slot);
        }
        let (published, writer) = (self.published_node(path)?, &mut *self.writer);
        Ok(match probed {
            Ok(placeholder) => {
                writer.overlay.fill(placeholder, published.1);
                placeholder
            }
            Err(hash) => {
                let slot = writer.overlay.insert(hash, published);
                writer.borrowed.push(slot);
                slot
            }
        })
    }

    /// A node as readers see it, with a shared copy of its path.
    pub fn published_node(
        &mut self,
        path: &str,
    ) -> Result<(Path, Option<Node>, PositionHint), StorageError> {
        let writer = &mut *self.writer;
        if let Some(cached) = writer.tree.cached_node(path) {
            return Ok(cached);
        }
        let (path, key, stored) = (Path::from(path), keys::node(path), writer.tree.missed());
        let record = match writer.may_block {
            true => stored.get(&key),
            false => stored.get_cached(&key),
        };
        if let Err(StorageError::WouldBlock) = record {
            return Err(writer.prefetches.on_miss(Miss::Node(path)));
        }
        let node = writer.tree.read_node(&path, record?)?;
        Ok((path, node, PositionHint::UNKNOWN))
    }

    pub fn reserve(&mut self, changes: usize) {
        self.changes.reserve_exact(changes);
    }

    /// Replaces a node that this edit has looked up, and returns its path.
    pub fn put(&mut self, path: &str, after: Option<Node>, event: Option<EventType>) -> &Path {
        let writer = &mut *self.writer;
        let slot = writer.overlay.find(path).expect("the path was looked up");
        let path = writer.overlay.at(slot).path.clone();
        writer.overlay.hold(slot);
        let before = writer.overlay.replace(slot, after.clone());
        recount(writer, &path, before.as_ref(), after.as_ref());
        self.changes.push(Change {
            slot,
            path,
            before,
            after,
            event,
        });
        &writer.overlay.at(slot).path
    }

    /// Takes back every change so far.
    pub fn undo(&mut self) {
        let writer = &mut *self.writer;
        self.extra_steps += self.changes.len();
        for change in self.changes.drain(..).rev() {
            let (before, after) = (change.before.as_ref(), change.after.as_ref());
            recount(writer, &change.path, after, before);
            if let (None, Some(created)) = (before, after) {
                self.undone_bytes += created.acl.encoded().len();
            }
            writer.overlay.replace(change.slot, change.before);
            writer.overlay.release(change.slot);
        }
        for root in self.new_quota_roots.drain(..) {
            writer.quota_roots.remove(&root);
        }
        self.new_usages.clear();
    }

    /// Visits the path and data length of every node below `root`, in no particular order. It
    /// blocks on storage.
    pub fn visit_descendants(
        &self,
        root: &str,
        mut visit: impl FnMut(&str, usize),
    ) -> Result<(), StorageError> {
        let (tree, overlay) = (&self.writer.tree, &self.writer.overlay);
        let mut scan = KeyScan::new(keys::descendants(root));
        for staged in overlay
            .entries()
            .filter(|it| path::is_below(&it.path, root))
        {
            scan.expect(keys::node(&staged.path));
        }
        while let Some(start) = scan.next_page() {
            let (page, published) = (start.read(&*tree.storage)?, tree.read());
            for candidate in scan.advance(page, &published) {
                if let Some((path, length)) = staged_length(candidate, overlay, &published)? {
                    visit(&path, length);
                }
            }
        }
        Ok(())
    }
}

impl Drop for Edit<'_> {
    fn drop(&mut self) {
        if !self.changes.is_empty() {
            self.undo();
        }
        while let Some(slot) = self.writer.borrowed.pop() {
            self.writer.overlay.release(slot);
        }
    }
}

/// Keeps the tree's totals, and the counts under way, in step with a change.
#[inline]
fn recount(writer: &mut TreeWriter, path: &str, before: Option<&Node>, after: Option<&Node>) {
    if let Some(node) = before {
        writer.summary.subtract(path, node);
    }
    if let Some(node) = after {
        writer.summary.add(path, node);
    }
    let counts = &mut writer.prefetches.counts;
    if !counts.is_empty() {
        counts.for_each_above(path, |count| count.on_change(path, before, after));
    }
}
