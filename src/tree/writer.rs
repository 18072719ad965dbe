//! The tree's one writer: it stages transactions, publishes them, and paces write-behind.

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ahash::HashSet;
use jute::{Decode, Encode, SessionId, Zxid};

use super::edit::{Edit, SessionChange};
use super::generation::DirtySet;
use super::overlay::{Overlay, Slot};
use super::path::Path;
use super::published::Summary;
use super::{
    Effect, FlushBatch, Outcome, Published, Records, Staged, Storage, StorageError, Tree, keys,
    quota,
};
use crate::config::Rules;

/// A generation is sealed at this share of the memory budget, within these bounds. The upper one
/// limits how much log a start replays.
const GENERATION_SHARE: usize = 5;
const MIN_GENERATION_BYTES: usize = 8 << 10;
const MAX_GENERATION_BYTES: usize = 40 << 20;

pub struct TreeWriter {
    pub(super) tree: Arc<Tree>,
    pub(super) rules: Arc<Rules>,
    /// The staged transactions' changes, above the published tree.
    pub(super) overlay: Overlay,
    /// What the current edit has brought into it.
    pub(super) borrowed: Vec<Slot>,
    /// As of the last staged transaction.
    pub(super) summary: Summary,
    /// Every path with a quota, published or staged, and perhaps some that have lost theirs.
    pub(super) quota_roots: BTreeSet<Box<str>>,
    pub(super) last_quota_warning_ms: i64,
    /// The ephemerals that staged transactions create, and the last zxid to do so.
    pub(super) new_ephemerals: BTreeMap<(SessionId, Path), Zxid>,
    /// Every session with ephemerals, published or staged, and perhaps some that have none left.
    pub(super) owners: HashSet<SessionId>,
    /// The published sessions and their timeouts in milliseconds.
    sessions: BTreeMap<SessionId, i32>,
    pub change_counts: ChangeCounts,
    journal: DirtySet,
    generation_bytes: usize,
    sealed: Option<Sealed>,
}

/// How many changes to nodes have been staged, and how many of those published or discarded.
#[derive(Debug, Clone, Copy, Default)]
pub struct ChangeCounts {
    pub staged: u64,
    pub removed: u64,
}

enum Sealed {
    Writing,
    /// In storage, but the holders of this ticket may have read storage before that.
    Written(Arc<()>),
}

impl TreeWriter {
    /// `memory_bytes` covers the cache and the changes that wait for storage.
    pub fn open(
        storage: Arc<dyn Storage>,
        rules: Arc<Rules>,
        memory_bytes: usize,
    ) -> Result<Self, StorageError> {
        let generation_bytes =
            (memory_bytes / GENERATION_SHARE).clamp(MIN_GENERATION_BYTES, MAX_GENERATION_BYTES);
        // Generations share their data with the cache, but one is copied as it is stored.
        let tree = Tree::open(
            storage,
            memory_bytes.saturating_sub(generation_bytes * 5 / 4),
        )?;
        let summary = tree.read().summary;
        Ok(Self {
            rules,
            overlay: Overlay::default(),
            borrowed: Vec::new(),
            summary,
            quota_roots: tree.load_names(keys::QUOTAS)?,
            last_quota_warning_ms: 0,
            new_ephemerals: BTreeMap::new(),
            owners: load_owners(&*tree.storage)?,
            sessions: load_sessions(&*tree.storage)?,
            change_counts: ChangeCounts::default(),
            journal: DirtySet::default(),
            generation_bytes,
            sealed: None,
            tree: Arc::new(tree),
        })
    }

    pub fn tree(&self) -> &Arc<Tree> {
        &self.tree
    }

    pub fn sessions(&self) -> &BTreeMap<SessionId, i32> {
        &self.sessions
    }

    /// Every session with ephemerals, and perhaps some that have none left.
    pub fn owners(&self) -> impl Iterator<Item = SessionId> {
        self.owners.iter().copied()
    }

    /// Brings into the processor's cache what changes to these nodes will touch. Staging waits for
    /// one place in memory at a time, where these loops wait for many at once.
    pub fn warm_up(&self, paths: &[&str]) {
        let published = self.tree.read();
        let entries = Vec::from_iter(paths.iter().filter_map(|path| published.cache.get(path)));
        for entry in entries {
            let data = entry.node.as_ref().and_then(|it| it.content.bytes.as_ref());
            black_box((
                data.map(Arc::strong_count),
                self.journal.peek(entry.revision()),
            ));
        }
    }

    /// Shows the oldest staged transaction to readers.
    pub fn publish(&mut self, published: &mut Published, staged: Staged) -> Outcome {
        let (last, zxid) = (published.summary.zxid, staged.summary.zxid);
        assert!(zxid > last, "transaction {zxid} is published after {last}");
        self.show(published, staged)
    }

    /// Makes and publishes a change that is no transaction. Nothing may be staged.
    pub(super) fn amend<E>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<(), E>,
    ) -> Result<(), E> {
        let tree = self.tree.clone();
        let mut edit = Edit::outside_txn(self);
        change(&mut edit)?;
        let staged = edit.conclude(Outcome::Single(Effect::Passed), 0);
        self.show(&mut tree.write(), staged);
        Ok(())
    }

    /// Forgets the staged transactions, which must never be published.
    pub fn discard_staged(&mut self) {
        self.overlay = Overlay::default();
        self.new_ephemerals.clear();
        self.change_counts.removed = self.change_counts.staged;
        self.summary = self.tree.read().summary;
    }

    /// The last transaction staged.
    pub fn staged_zxid(&self) -> Zxid {
        self.summary.zxid
    }

    pub fn staged_digest(&self) -> u64 {
        self.summary.digest
    }

    fn show(&mut self, published: &mut Published, staged: Staged) -> Outcome {
        let zxid = staged.summary.zxid;
        self.change_counts.removed += staged.changes.len() as u64;
        for change in staged.changes {
            let place = self.overlay.at(change.slot).place;
            let number = published.take(&change, place, self.journal.next_number());
            let [before, after] =
                [&change.before, &change.after].map(|node| node.as_ref().map(|node| node.acl()));
            self.tree.acls.recount(before, after);
            self.overlay.release(change.slot);
            if let Some(key) = change.new_ephemeral()
                && self.new_ephemerals.get(&key) == Some(&zxid)
            {
                self.new_ephemerals.remove(&key);
            }
            if let (None, Some(root)) = (after, quota::limited_by(&change.path))
                && self.overlay.find(&change.path).is_none()
            {
                self.quota_roots.remove(root);
            }
            self.journal.add(number, change);
        }
        if let Some(change) = staged.session {
            self.publish_session(staged.header.session, change);
        }
        self.journal.log_bytes += staged.log_bytes;
        published.summary = staged.summary;
        staged.outcome
    }

    fn publish_session(&mut self, session: SessionId, change: SessionChange) {
        let record = match change {
            SessionChange::Opened { timeout_ms } => {
                self.sessions.insert(session, timeout_ms);
                Some(timeout_ms.to_bytes())
            }
            SessionChange::Closed => {
                self.sessions.remove(&session);
                if self.staged_ephemerals(session).next().is_none() {
                    self.owners.remove(&session);
                }
                None
            }
        };
        self.journal
            .records
            .push((keys::numbered(keys::SESSIONS, session.0), record));
    }

    pub(super) fn staged_ephemerals(&self, session: SessionId) -> impl Iterator<Item = &Path> {
        let from_first = self.new_ephemerals.range((session, Path::default())..);
        from_first.map_while(move |((owner, path), _)| (*owner == session).then_some(path))
    }

    /// Whether storage is so far behind that nothing more should be published.
    pub fn is_backed_up(&self) -> bool {
        self.sealed.is_some() && self.journal.bytes() >= self.generation_bytes
    }

    /// The next generation, once enough has gathered and the one before is done with.
    /// Write it, then call [`Self::on_flushed`].
    pub fn poll_flush(&mut self) -> Option<FlushBatch> {
        self.retire_if_unread();
        let is_due = self.sealed.is_none()
            && (self.tree.is_store_wanted.swap(false, Relaxed)
                || self.journal.bytes() >= self.generation_bytes);
        is_due.then(|| self.seal_generation())
    }

    /// For a writer that may block.
    pub(super) fn store_if_due(&mut self) -> Result<(), StorageError> {
        if let Some(generation) = self.poll_flush() {
            generation.write()?;
            self.on_flushed();
        }
        Ok(())
    }

    pub(super) fn seal_generation(&mut self) -> FlushBatch {
        self.sealed = Some(Sealed::Writing);
        let successor = self.journal.successor();
        let mut journal = std::mem::replace(&mut self.journal, successor);
        journal.records.extend(self.tree.acls.take_changes());
        let mut published = self.tree.write();
        let (number, summary) = (published.unwritten.generation, published.summary);
        FlushBatch {
            tree: self.tree.clone(),
            number,
            summary,
            journal,
            keys: published.unwritten.seal(),
        }
    }

    pub fn on_flushed(&mut self) {
        self.sealed = Some(Sealed::Written(std::mem::take(
            &mut self.tree.write().ticket,
        )));
        self.retire_if_unread();
    }

    /// Whether [`Self::poll_flush`] waits for readers, which do not say when they are done.
    pub fn awaits_readers(&self) -> bool {
        matches!(self.sealed, Some(Sealed::Written(_)))
    }

    fn retire_if_unread(&mut self) {
        if !matches!(&self.sealed, Some(Sealed::Written(ticket)) if Arc::strong_count(ticket) == 1)
        {
            return;
        }
        self.sealed = None;
        let mut published = self.tree.write();
        let generation = published.unwritten.generation - 1;
        published.cache.retire(generation);
        published.keep_tallies(generation);
        let keys = published.unwritten.retire();
        drop(published);
        drop(keys);
        self.tree.acls.forget_unused();
    }
}

/// Reads one key for each.
fn load_owners(records: &dyn Records) -> Result<HashSet<SessionId>, StorageError> {
    let (mut owners, mut next) = (HashSet::default(), Some(keys::EPHEMERALS.to_vec()));
    while let Some(from) = next.take() {
        records.scan_from(keys::EPHEMERALS, &from, &mut |key, _| {
            let owner = keys::owner_of_ephemeral(key)?;
            owners.insert(owner);
            // No path begins with this byte, or a later one.
            next = Some([keys::ephemerals(owner), vec![u8::MAX]].concat());
            Ok(ControlFlow::Break(()))
        })?;
    }
    Ok(owners)
}

pub(super) fn load_sessions(
    records: &dyn Records,
) -> Result<BTreeMap<SessionId, i32>, StorageError> {
    let mut sessions = BTreeMap::new();
    records.scan(keys::SESSIONS, |key, value| {
        let timeout_ms = i32::decode(value).map_err(|_| StorageError::bad_record(key))?;
        sessions.insert(
            SessionId(keys::number_after(keys::SESSIONS, key)?),
            timeout_ms,
        );
        Ok(())
    })?;
    Ok(sessions)
}
