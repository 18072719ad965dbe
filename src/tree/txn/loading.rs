//! Hands out the loads that prefetches need, and takes in what they bring.
//!
//! A node is loaded into a placeholder in the overlay. No edit can change the node without filling
//! that first, so what a load brings is either current or no longer wanted, and it needs no read pin.

use super::TreeWriter;
use super::key_scan::{KeyPage, PAGE_KEYS};
use super::listing::{Index, MAX_REMOVED_NODES};
use super::load::{Load, Loaded};
use super::overlay::Slot;
use super::prefetch::{Miss, Prefetch, PrefetchId, Scanned};
use crate::tree::StorageError;
use crate::tree::path::Path;

/// A brief load has no scan, and at most this many nodes. It never waits for a longer one.
const BRIEF_NODES: usize = 64;
const MAX_BRIEF_LOADS: usize = 12;
const MAX_LONG_LOADS: usize = 4;
const MAX_SCANS_PER_LOAD: usize = 16;
/// With this many nodes held for waiting writes, long writes get no more.
const MAX_HELD_SLOTS: usize = 1 << 17;

impl TreeWriter {
    /// Whether to try again what the prefetch was made for.
    pub fn has_loaded(&self, id: PrefetchId) -> bool {
        let prefetch = self.prefetches.by_id.get(&id);
        prefetch.is_none_or(Prefetch::is_complete)
    }

    pub fn has_room_to_prefetch(&self) -> bool {
        self.prefetches.held_slots < MAX_HELD_SLOTS
    }

    #[cfg(test)]
    pub fn held_nodes(&self) -> usize {
        self.overlay.entries().count()
    }

    pub fn release(&mut self, id: PrefetchId) {
        self.prefetches.remove(id, &mut self.overlay);
    }

    /// Gives the loads that may start. Run each, then call [`Self::on_loaded`].
    pub fn poll_loads(&mut self, mut start: impl FnMut(Load)) {
        let mut queue = std::mem::take(&mut self.prefetches.queue);
        queue.retain(|&id| {
            self.skip_finished_scans(id);
            let load = self.next_load(id);
            load.map(&mut start).is_none() && !self.has_loaded(id)
        });
        self.prefetches.queue = queue;
    }

    pub fn on_loaded(&mut self, loaded: Loaded) -> Result<(), StorageError> {
        // A SNAP may have replaced the tree.
        if loaded.tree_number != self.tree.storage.number() {
            return Ok(());
        }
        let id = loaded.prefetch;
        self.prefetches.in_flight.retain(|it| it.0 != id);
        let Some(mut prefetch) = self.prefetches.by_id.remove(&id) else {
            return Ok(());
        };
        for (slot, record) in prefetch
            .loading
            .take()
            .into_iter()
            .flatten()
            .zip(loaded.records)
        {
            let entry = self.overlay.at(slot);
            if !entry.is_loaded {
                let node = self.tree.read_node(&entry.path, record)?;
                self.overlay.fill(slot, node);
            }
            self.overlay.release(slot);
        }
        // A batch that was stored meanwhile may be in neither the pages nor memory.
        if loaded.flushes == self.flushes {
            for (scanned, page) in loaded.pages {
                self.take_page(&mut prefetch, scanned, page)?;
            }
        }
        self.prefetches.by_id.insert(id, prefetch);
        self.prefetches.queue.push_back(id);
        self.skip_finished_scans(id);
        Ok(())
    }

    fn skip_finished_scans(&mut self, id: PrefetchId) {
        let all = &mut self.prefetches;
        let Some(mut scans) = all
            .by_id
            .get_mut(&id)
            .map(|it| std::mem::take(&mut it.unfinished))
        else {
            return;
        };
        while scans
            .pop_front_if(|it| all.unfinished(it).is_none())
            .is_some()
        {}
        all.by_id.entry(id).and_modify(|it| it.unfinished = scans);
    }

    fn next_load(&mut self, id: PrefetchId) -> Option<Load> {
        let all = &mut self.prefetches;
        let prefetch = all.by_id.get(&id)?;
        let is_brief = prefetch.unfinished.is_empty() && prefetch.unloaded.len() <= BRIEF_NODES;
        let limit = if is_brief {
            MAX_BRIEF_LOADS
        } else {
            MAX_LONG_LOADS
        };
        if all.in_flight.iter().filter(|it| it.1 == is_brief).count() == limit {
            return None;
        }
        let mut pages = Vec::new();
        for scanned in Vec::from_iter(prefetch.unfinished.iter().take(MAX_SCANS_PER_LOAD).cloned())
        {
            if let Some(start) = all.unfinished(&scanned).and_then(|it| it.next_page())
                && all.admit_page(id, &scanned)
            {
                pages.push((scanned, start));
            }
        }
        let prefetch = all.by_id.get_mut(&id)?;
        let count = prefetch.unloaded.len().min(PAGE_KEYS);
        if count == 0 && pages.is_empty() {
            return None;
        }
        let slots = std::iter::from_fn(|| prefetch.unloaded.pop()).take(count);
        let slots = prefetch.loading.insert(slots.collect());
        all.in_flight.push((id, is_brief));
        Some(Load {
            tree: self.tree.clone(),
            prefetch: id,
            flushes: self.flushes,
            nodes: Vec::from_iter(slots.iter().map(|slot| self.overlay.at(*slot).path.clone())),
            pages,
        })
    }

    fn take_page(
        &mut self,
        prefetch: &mut Prefetch,
        scanned: Scanned,
        page: KeyPage,
    ) -> Result<(), StorageError> {
        match scanned {
            Scanned::Usage(root) => {
                let count = self.prefetches.counts.get_mut(&root);
                let count = count.expect("a held count is kept");
                count.add_page(page, &self.overlay, &self.tree.read())
            }
            Scanned::Listing(index, _) => {
                let scan = &mut self.prefetches.listing_mut(&index).scan;
                let paths = index.paths_of(&scan.advance(page, &self.tree.read()))?;
                self.tree.read().warm_up(paths.iter().map(String::as_str));
                for path in &paths {
                    for slot in self.list(&index, path).into_iter().flatten() {
                        prefetch.load_if_placeholder(&mut self.overlay, slot);
                    }
                }
                // No transaction can use more, however many subtrees it names.
                prefetch.listed += paths.len();
                if prefetch.listed > MAX_REMOVED_NODES {
                    prefetch.drop_foreseen_scans();
                }
                Ok(())
            }
        }
    }

    /// Adds a node to a listing, unless it is known to be gone. Gives the slots that it has held.
    fn list(&mut self, index: &Index, path: &str) -> [Option<Slot>; 4] {
        let member = self.hold(path);
        let entry = self.overlay.at(member);
        if entry.is_loaded && entry.node.is_none() {
            self.overlay.release(member);
            return [None; 4];
        }
        let related @ [parent, limits, usage] = self.hold_related(path);
        let listing = self.prefetches.listing_mut(index);
        listing.push(&self.overlay, member, related.into_iter().flatten());
        [parent, limits, usage, Some(member)]
    }

    /// Keeps a listing complete, if there is one, when a node of its index is staged.
    pub(super) fn list_staged(&mut self, index: &Index, path: &str) {
        if let Some(listing) = self.prefetches.listings.get_mut(index) {
            let key = index.key_of(path);
            match listing.scan.has_passed(&key) {
                true => _ = self.list(index, path),
                false => listing.scan.expect(key),
            }
        }
    }

    /// Does that for the subtrees that a new node is in.
    pub(super) fn list_in_subtrees(&mut self, path: &str) {
        let roots = self.prefetches.listed_roots.probable_lineage(path);
        for root in roots.into_iter().filter(|root| *root != path) {
            self.list_staged(&Index::Subtree(root.into()), path);
        }
    }

    /// Whether an index has more nodes than the limit. Its listing then has more too, or else all.
    pub(super) fn has_more(&mut self, index: &Index, limit: usize) -> Result<bool, StorageError> {
        let listing = self.prefetches.listings.get(index);
        let exceeds = listing.and_then(|it| it.exceeds(limit));
        let miss = || Miss::Scan(Scanned::Listing(index.clone(), limit));
        exceeds.ok_or_else(|| self.prefetches.on_miss(miss()))
    }

    pub(super) fn listed(&self, index: &Index) -> impl Iterator<Item = Path> + use<'_> {
        let members = self.prefetches.listings[index].members();
        members.map(|slot| self.overlay.at(slot).path.clone())
    }
}
