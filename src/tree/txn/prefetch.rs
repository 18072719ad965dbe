//! What is being brought into memory for the writes that wait, and kept there until they are staged.

use std::collections::{BTreeMap, VecDeque};

use ahash::RandomState;
use indexmap::IndexSet;

use super::key_scan::{KeyScan, PAGE_KEYS};
use super::lineage_map::LineageMap;
use super::listing::{Index, Listing};
use super::overlay::{Overlay, Slot};
use super::usage_count::UsageCount;
use crate::tree::StorageError;
use crate::tree::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PrefetchId(u64);

/// What an edit has lacked.
pub enum Miss {
    Node(Path),
    Scan(Scanned),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scanned {
    /// The subtree below this path, to count it.
    Usage(Path),
    /// An index, until its listing has more members than this.
    Listing(Index, usize),
}

#[derive(Default)]
pub struct Prefetch {
    /// What the tries so far have lacked, which a look ahead may not foresee.
    pub misses: Vec<Miss>,
    pub held: Vec<Slot>,
    pub scans: Vec<Scanned>,
    /// The placeholders to fill, each with a hold of its own, and those of the load in flight.
    pub unloaded: IndexSet<Slot, RandomState>,
    pub loading: Option<Vec<Slot>>,
    pub unfinished: VecDeque<Scanned>,
    /// How many nodes its scans have listed.
    pub listed: usize,
}

impl Prefetch {
    pub fn is_complete(&self) -> bool {
        self.loading.is_none() && self.unloaded.is_empty() && self.unfinished.is_empty()
    }

    /// Leaves the scans that were only foreseen to a later try.
    pub fn drop_foreseen_scans(&mut self) {
        let is_missed = |scanned: &Scanned| {
            let mut misses = self.misses.iter();
            misses.any(|it| matches!(it, Miss::Scan(missed) if missed == scanned))
        };
        self.unfinished.retain(is_missed);
    }

    pub fn load_if_placeholder(&mut self, overlay: &mut Overlay, slot: Slot) {
        if !overlay.at(slot).is_loaded && self.unloaded.insert(slot) {
            overlay.hold(slot);
        }
    }
}

#[derive(Default)]
pub struct Prefetches {
    /// Why the last edit would have blocked.
    pub miss: Option<Miss>,
    pub by_id: BTreeMap<PrefetchId, Prefetch>,
    /// The prefetches that need another load, in the order in which they get it.
    pub queue: VecDeque<PrefetchId>,
    pub held_slots: usize,
    pub counts: LineageMap<UsageCount>,
    pub listings: BTreeMap<Index, Listing>,
    /// The roots of the subtrees among the listings.
    pub listed_roots: LineageMap<()>,
    /// The one prefetch whose listing may grow past a page, which bounds the memory of them all.
    long_listing: Option<PrefetchId>,
    /// Each load in flight, and whether it is a brief one.
    pub in_flight: Vec<(PrefetchId, bool)>,
    last_id: u64,
}

impl Prefetches {
    pub fn on_miss(&mut self, miss: Miss) -> StorageError {
        self.miss = Some(miss);
        StorageError::WouldBlock
    }

    pub fn add(&mut self, prefetch: Prefetch) -> PrefetchId {
        self.last_id += 1;
        let id = PrefetchId(self.last_id);
        self.held_slots += prefetch.held.len();
        self.by_id.insert(id, prefetch);
        self.queue.push_back(id);
        id
    }

    pub fn remove(&mut self, id: PrefetchId, overlay: &mut Overlay) {
        let Some(prefetch) = self.by_id.remove(&id) else {
            return;
        };
        self.held_slots -= prefetch.held.len();
        self.long_listing.take_if(|it| *it == id);
        let placeholders = prefetch
            .loading
            .into_iter()
            .flatten()
            .chain(prefetch.unloaded);
        placeholders
            .chain(prefetch.held)
            .for_each(|slot| overlay.release(slot));
        for scanned in prefetch.scans {
            match scanned {
                Scanned::Usage(root) => {
                    let count = self.counts.get_mut(&root).expect("a held count is kept");
                    count.holders -= 1;
                    if count.holders == 0 {
                        self.counts.remove(&root);
                    }
                }
                Scanned::Listing(index, _) => {
                    let listing = self.listing_mut(&index);
                    listing.holders -= 1;
                    if listing.holders == 0 {
                        listing.release_first(overlay, listing.member_count());
                        self.listings.remove(&index);
                        if let Index::Subtree(root) = index {
                            self.listed_roots.remove(&root);
                        }
                    }
                }
            }
        }
    }

    /// Forgets everything, together with the overlay. The loads in flight come back unheeded.
    pub fn clear(&mut self) {
        *self = Self {
            in_flight: std::mem::take(&mut self.in_flight),
            last_id: self.last_id,
            ..Self::default()
        };
    }

    pub fn listing_mut(&mut self, index: &Index) -> &mut Listing {
        let listing = self.listings.get_mut(index);
        listing.expect("a held listing is kept")
    }

    /// `None` if the scan has gone as far as is asked.
    pub fn unfinished(&self, scanned: &Scanned) -> Option<&KeyScan> {
        match scanned {
            Scanned::Usage(root) => Some(&self.counts.get(root)?.scan).filter(|it| !it.is_done()),
            Scanned::Listing(index, limit) => {
                let listing = &self.listings[index];
                listing.exceeds(*limit).is_none().then_some(&listing.scan)
            }
        }
    }

    /// Whether an unfinished scan may have its next page, which may make its prefetch the long one.
    pub fn admit_page(&mut self, id: PrefetchId, scanned: &Scanned) -> bool {
        match scanned {
            Scanned::Listing(index, _) if self.listings[index].member_count() >= PAGE_KEYS => {
                *self.long_listing.get_or_insert(id) == id
            }
            _ => true,
        }
    }
}
