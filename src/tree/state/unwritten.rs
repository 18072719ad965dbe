//! The keys that have appeared or gone but that storage may not know of yet.
//! A scan of storage, corrected by these keys, gives the published state.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;
use std::sync::Arc;

use crate::tree::keys::RecordKey;

/// For each key whose existence one flush batch changes: whether the key exists afterwards.
/// A key that came and went is not listed, so short-lived nodes leave no tombstones.
pub type KeyChanges = BTreeMap<RecordKey, bool>;

/// What a key counts for in a page of a scan, apart from its length.
pub const KEY_OVERHEAD: usize = 16;

pub struct Unwritten {
    /// The number of the flush batch that takes new changes.
    pub open_batch: u64,
    open: KeyChanges,
    /// The batch before, until it is retired.
    frozen: Option<Arc<KeyChanges>>,
}

impl Unwritten {
    pub fn new(open_batch: u64) -> Self {
        Self {
            open_batch,
            open: KeyChanges::new(),
            frozen: None,
        }
    }

    /// Notes that a key has come into existence, or gone out of it.
    pub fn flip(&mut self, key: RecordKey, exists: bool) {
        match self.open.entry(key) {
            Entry::Vacant(slot) => drop(slot.insert(exists)),
            Entry::Occupied(slot) => {
                assert_ne!(slot.remove(), exists, "a key flips both ways in turn")
            }
        }
    }

    pub fn freeze(&mut self) -> Arc<KeyChanges> {
        assert!(self.frozen.is_none(), "one batch is written at a time");
        self.open_batch += 1;
        self.frozen
            .insert(Arc::new(std::mem::take(&mut self.open)))
            .clone()
    }

    pub fn retire(&mut self) -> Option<Arc<KeyChanges>> {
        self.frozen.take()
    }

    /// Each batch's first `limit` changes under a prefix, starting at `from`, oldest batch first.
    /// Making them again does no harm, so they correct a scan whether or not it saw the frozen batch.
    pub fn under_from<'a>(
        &'a self,
        prefix: &'a [u8],
        from: &'a [u8],
        limit: usize,
    ) -> impl Iterator<Item = (&'a [u8], bool)> {
        self.batches()
            .flat_map(move |changes| range(changes, prefix, from).take(limit))
    }

    /// As [`Self::under_from`], but all the keys that come before `end`.
    pub fn between<'a>(
        &'a self,
        prefix: &'a [u8],
        from: &'a [u8],
        end: Option<&'a [u8]>,
    ) -> impl Iterator<Item = (&'a [u8], bool)> {
        let is_before_end = move |(key, _): &(&[u8], bool)| end.is_none_or(|end| *key < end);
        (self.batches()).flat_map(move |it| range(it, prefix, from).take_while(is_before_end))
    }

    /// The first key under the prefix that has more than `bytes` of one batch's keys between
    /// `from` and itself.
    pub fn first_beyond<'a>(
        &'a self,
        prefix: &'a [u8],
        from: &'a [u8],
        bytes: usize,
    ) -> Option<&'a [u8]> {
        let in_batch = |changes| {
            let mut passed = 0;
            range(changes, prefix, from)
                .map(|(key, _)| key)
                .find(|key| {
                    let is_beyond = passed > bytes;
                    passed += KEY_OVERHEAD + key.len();
                    is_beyond
                })
        };
        self.batches().filter_map(in_batch).min()
    }

    fn batches(&self) -> impl Iterator<Item = &KeyChanges> {
        self.frozen.as_deref().into_iter().chain([&self.open])
    }
}

fn range<'a>(
    changes: &'a KeyChanges,
    prefix: &'a [u8],
    from: &'a [u8],
) -> impl Iterator<Item = (&'a [u8], bool)> {
    changes
        .range::<[u8], _>((Bound::Included(from), Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(key, exists)| (key.as_slice(), *exists))
}
