//! The latest state of each path that an edit or a prefetch is using or a staged transaction changes (Java's
//! `outstandingChangesForPath`).

use std::cell::Cell;
use std::hint::black_box;

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::tree::Node;
use crate::tree::path::Path;
use crate::tree::state::PositionHint;

/// Names a path for as long as it is held, which saves hashing it again.
pub type Slot = usize;

#[derive(Default)]
pub struct Overlay {
    entries: Slab<OverlayEntry>,
    index: HashTable<Slot>,
    hasher: RandomState,
    /// The last two slots found: an operation comes back to its node and its parent several times.
    recent: Cell<[Slot; 2]>,
}

pub struct OverlayEntry {
    pub path: Path,
    pub node: Option<Node>,
    /// A placeholder says nothing of its node until it is filled.
    pub is_loaded: bool,
    pub hint: PositionHint,
    hash: u64,
    holders: u32,
}

impl Overlay {
    pub fn find(&self, path: &str) -> Option<Slot> {
        self.probe(path).ok()
    }

    /// Gives the path's slot, or else its hash for [`Self::insert`].
    #[inline]
    pub fn probe(&self, path: &str) -> Result<Slot, u64> {
        let is_it = |slot: &Slot| self.entries.get(*slot).is_some_and(|it| *it.path == *path);
        if let Some(slot) = self.recent.get().into_iter().find(is_it) {
            return Ok(slot);
        }
        let hash = self.hasher.hash_one(path);
        let slot = *self.index.find(hash, is_it).ok_or(hash)?;
        self.remember(slot);
        Ok(slot)
    }

    /// The caller is the new slot's first holder.
    pub fn insert(
        &mut self,
        hash: u64,
        (path, node, hint): (Path, Option<Node>, PositionHint),
    ) -> Slot {
        let slot = self.entries.insert(OverlayEntry {
            path,
            node,
            is_loaded: true,
            hint,
            hash,
            holders: 1,
        });
        self.index
            .insert_unique(hash, slot, |slot| self.entries[*slot].hash);
        self.remember(slot);
        slot
    }

    pub fn insert_placeholder(&mut self, hash: u64, path: &str) -> Slot {
        let slot = self.insert(hash, (path.into(), None, PositionHint::UNKNOWN));
        self.entries[slot].is_loaded = false;
        slot
    }

    pub fn fill(&mut self, placeholder: Slot, node: Option<Node>) {
        let entry = &mut self.entries[placeholder];
        (entry.node, entry.is_loaded) = (node, true);
    }

    fn remember(&self, slot: Slot) {
        self.recent.set([slot, self.recent.get()[0]]);
    }

    pub fn at(&self, slot: Slot) -> &OverlayEntry {
        &self.entries[slot]
    }

    /// Reads all of an entry, which brings it into the processor's cache.
    #[inline]
    pub fn warm_up(&self, slot: Slot) -> PositionHint {
        let entry = &self.entries[slot];
        black_box((
            entry.hash,
            entry.holders,
            entry.path.len(),
            entry.node.is_some(),
        ));
        entry.hint
    }

    pub fn entries(&self) -> impl Iterator<Item = &OverlayEntry> {
        self.index.iter().map(|slot| &self.entries[*slot])
    }

    /// Gives the node that was there.
    pub fn replace(&mut self, slot: Slot, node: Option<Node>) -> Option<Node> {
        std::mem::replace(&mut self.entries[slot].node, node)
    }

    pub fn hold(&mut self, slot: Slot) {
        self.entries[slot].holders += 1;
    }

    pub fn has_one_holder(&self, slot: Slot) -> bool {
        self.entries[slot].holders == 1
    }

    pub fn release(&mut self, slot: Slot) {
        let held = &mut self.entries[slot];
        held.holders -= 1;
        if held.holders == 0 {
            let entry = self.index.find_entry(held.hash, |it| *it == slot);
            entry.expect("a held path is indexed").remove();
            self.entries.remove(slot);
        }
    }
}
