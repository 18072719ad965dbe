//! After an edit would have blocked: foresees what else its write and the next ones will use, so
//! that one round of loads serves them all.

use std::collections::BTreeSet;

use ahash::HashMap;
use jute::{SessionId, Txn, TxnBody, Write};

use super::lineage_map::LineageMap;
use super::listing::{Index, Listing, subtree_limit};
use super::overlay::Slot;
use super::prefetch::{Miss, Prefetch, PrefetchId, Scanned};
use super::usage_count::UsageCount;
use super::{TreeWriter, quota};
use crate::tree::keys;
use crate::tree::path::{self, LIMITS, USAGE};

pub struct LookAhead<'a> {
    writer: &'a mut TreeWriter,
    prefetch: Prefetch,
    /// Whether to count for each new quota. Only a write that has lacked a count gets that.
    counts_usage: bool,
    /// Whether a scan of a subtree has begun, which has yet to be shown the staged nodes.
    has_new_subtrees: bool,
    /// What the prefetch scans, with 0 for each limit: only the first that is asked for holds.
    scanned: BTreeSet<Scanned>,
    /// How many children the writes so far create, by their parent's slot.
    creates: HashMap<Slot, i32>,
}

impl TreeWriter {
    /// Call it when a method has failed with `WouldBlock`, and show `foresee` that write and then
    /// the next ones. It replaces `retried`, the prefetch of an earlier try of the same write.
    pub fn prefetch(
        &mut self,
        retried: Option<PrefetchId>,
        foresee: impl FnOnce(&mut LookAhead),
    ) -> PrefetchId {
        let miss = self.prefetches.miss.take().expect("an edit has missed");
        let earlier = retried.and_then(|id| self.prefetches.by_id.get_mut(&id));
        let mut misses = earlier.map_or(Vec::new(), |it| std::mem::take(&mut it.misses));
        if let Miss::Scan(Scanned::Listing(index, _)) = &miss {
            misses
                .retain(|it| !matches!(it, Miss::Scan(Scanned::Listing(same, _)) if same == index));
        }
        misses.push(miss);
        let mut look_ahead = LookAhead {
            writer: self,
            prefetch: Prefetch::default(),
            counts_usage: (misses.iter()).any(|it| matches!(it, Miss::Scan(Scanned::Usage(_)))),
            has_new_subtrees: false,
            scanned: BTreeSet::new(),
            creates: HashMap::default(),
        };
        for miss in &misses {
            match miss {
                Miss::Node(path) => _ = look_ahead.node(path),
                Miss::Scan(scanned) => look_ahead.scan(scanned.clone()),
            }
        }
        foresee(&mut look_ahead);
        let (prefetch, has_new_subtrees) = (look_ahead.prefetch, look_ahead.has_new_subtrees);
        if has_new_subtrees {
            self.show_staged_nodes_to_scans();
        }
        retried.inspect(|id| self.release(*id));
        self.prefetches.add(Prefetch { misses, ..prefetch })
    }

    fn show_staged_nodes_to_scans(&mut self) {
        let published = self.tree.read().summary.zxid;
        for entry in self.overlay.entries() {
            if entry
                .node
                .as_ref()
                .is_some_and(|it| it.stat.czxid > published)
            {
                let expect = |count: &mut UsageCount| count.scan.expect(keys::node(&entry.path));
                self.prefetches.counts.for_each_above(&entry.path, expect);
                for root in self.prefetches.listed_roots.probable_lineage(&entry.path) {
                    let listing = (self.prefetches.listings).get_mut(&Index::Subtree(root.into()));
                    if let Some(listing) = listing.filter(|_| root != &*entry.path) {
                        listing.scan.expect(keys::node(&entry.path));
                    }
                }
            }
        }
    }

    /// Holds a node in the overlay, or else a placeholder for it.
    pub(super) fn hold(&mut self, path: &str) -> Slot {
        match self.overlay.probe(path) {
            Ok(slot) => {
                self.overlay.hold(slot);
                slot
            }
            Err(hash) => match self.tree.cached_node(path) {
                Some(cached) => self.overlay.insert(hash, cached),
                None => self.overlay.insert_placeholder(hash, path),
            },
        }
    }

    /// Holds what changes when a node comes or goes: its parent, and the nodes of its quota.
    pub(super) fn hold_related(&mut self, path: &str) -> [Option<Slot>; 3] {
        let [limits, usage] = self.hold_quota(path);
        let parent = path::split(path).map(|(parent, _)| self.hold(parent));
        [parent, limits, usage]
    }

    fn hold_quota(&mut self, path: &str) -> [Option<Slot>; 2] {
        let root = self.quota_roots.probable_lineage(path).first().copied();
        [LIMITS, USAGE].map(|leaf| Some(self.hold(&quota::node_of(root?, leaf))))
    }
}

impl LookAhead<'_> {
    pub fn write(&mut self, session: SessionId, write: &Write) {
        let mut removed = LineageMap::default();
        for operation in write.operations() {
            match (operation, operation.path(), operation.as_create()) {
                (_, Some(path), Some(create)) => self.create(path, create.mode.is_sequential()),
                (Write::Delete(_) | Write::TryRemove(_), Some(path), _) => self.delete(path),
                // A subtree within an earlier one will be gone.
                (Write::RemoveRecursive(it), Some(path), _)
                    if removed.probable_lineage(path).is_empty() =>
                {
                    removed.insert(path, ());
                    self.remove_subtree(path, it.limit as usize)
                }
                (_, Some(path), _) => self.change(path),
                (Write::CloseSession(()), ..) => self.close(session),
                _ => {}
            }
        }
        self.counts_usage = false;
    }

    pub fn txn(&mut self, txn: &Txn) {
        for body in txn.body.parts() {
            match body {
                TxnBody::Create(it) | TxnBody::Create2(it) => self.create(&it.node.path, false),
                TxnBody::CreateContainer(it) => self.create(&it.node.path, false),
                TxnBody::CreateTtl(it) => self.create(&it.node.path, false),
                TxnBody::Delete(path) | TxnBody::DeleteContainer(path) => self.delete(path),
                TxnBody::SetData(it) | TxnBody::Reconfig(it) => self.change(&it.path),
                TxnBody::SetAcl(it) => self.change(&it.path),
                TxnBody::CloseSession(it) if self.writer.is_emptied(txn.header.session, it) => {}
                TxnBody::CloseSession(_) => self.close(txn.header.session),
                _ => {}
            }
        }
        self.counts_usage = false;
    }

    fn create(&mut self, path: &str, is_sequential: bool) {
        let Some((parent, _)) = path.rsplit_once('/') else {
            return;
        };
        let (parent, quota) = (
            self.node(path::resolve(parent)),
            self.writer.hold_quota(path),
        );
        self.keep(quota);
        let earlier = self.creates.entry(parent).and_modify(|it| *it += 1);
        let earlier = *earlier.or_default();
        if !is_sequential {
            self.node(path);
        } else if let Some(parent) = &self.writer.overlay.at(parent).node {
            // If another session takes this number, its neighbours in storage are cached by then.
            let number = parent.stat.cversion.wrapping_add(earlier);
            self.node(&format!("{path}{number:010}"));
        }
        if let Some(root) = path::counted_by(path) {
            self.node(root);
            if self.counts_usage {
                self.scan(Scanned::Usage(root.into()));
            }
        }
    }

    fn delete(&mut self, path: &str) {
        let related = self.writer.hold_related(path);
        self.keep(related);
        self.node(path);
    }

    fn remove_subtree(&mut self, root: &str, limit: usize) {
        self.delete(root);
        let slot = self.node(root);
        let entry = self.writer.overlay.at(slot);
        let has_children = entry.node.as_ref().is_some_and(|it| it.children > 0);
        if (has_children || !entry.is_loaded) && path::is_valid(root) && !path::is_reserved(root) {
            let limit = subtree_limit(limit);
            self.scan(Scanned::Listing(Index::Subtree(root.into()), limit));
        }
    }

    fn change(&mut self, path: &str) {
        let quota = self.writer.hold_quota(path);
        self.keep(quota);
        self.node(path);
    }

    /// Most sessions have less than a page of ephemerals. The others get theirs in their turn.
    fn close(&mut self, session: SessionId) {
        if self.writer.owners.contains(&session) {
            self.scan(Scanned::Listing(Index::Ephemerals(session), 0));
        }
    }

    fn node(&mut self, path: &str) -> Slot {
        let slot = self.writer.hold(path);
        self.keep([Some(slot)]);
        slot
    }

    fn keep(&mut self, slots: impl IntoIterator<Item = Option<Slot>>) {
        for slot in slots.into_iter().flatten() {
            (self.prefetch).load_if_placeholder(&mut self.writer.overlay, slot);
            self.prefetch.held.push(slot);
        }
    }

    fn scan(&mut self, scanned: Scanned) {
        let subject = match &scanned {
            Scanned::Listing(index, _) => Scanned::Listing(index.clone(), 0),
            Scanned::Usage(_) => scanned.clone(),
        };
        if !self.scanned.insert(subject) {
            return;
        }
        let writer = &mut *self.writer;
        match &scanned {
            Scanned::Usage(root) => {
                let counts = &mut writer.prefetches.counts;
                self.has_new_subtrees |= counts.insert(root, UsageCount::new(root));
                counts.get_mut(root).expect("it was inserted").holders += 1;
            }
            Scanned::Listing(index, _) => {
                if !writer.prefetches.listings.contains_key(index) {
                    let mut listing = Listing::new(index);
                    match index {
                        Index::Ephemerals(session) => (writer.staged_ephemerals(*session))
                            .for_each(|path| listing.scan.expect(index.key_of(path))),
                        Index::Subtree(root) => {
                            self.has_new_subtrees |= writer.prefetches.listed_roots.insert(root, ())
                        }
                        Index::Reapable => {}
                    }
                    writer.prefetches.listings.insert(index.clone(), listing);
                }
                let listing = writer.prefetches.listing_mut(index);
                listing.holders += 1;
                for slot in listing.slots() {
                    self.prefetch.load_if_placeholder(&mut writer.overlay, slot);
                }
            }
        }
        self.prefetch.unfinished.push_back(scanned.clone());
        self.prefetch.scans.push(scanned);
    }
}
