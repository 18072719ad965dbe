//! A walk through a range of keys while the tree changes. A loader reads each page from storage,
//! and the `TreeWriter` adds the keys that storage does not have yet. Nothing is pinned meanwhile.

use std::collections::BTreeSet;

use crate::tree::keys::RecordKey;
use crate::tree::{Published, Records, StorageError};

/// A page ends at either bound, which keeps both a loader's job and the writer's turn short.
pub const PAGE_KEYS: usize = 1024;
const PAGE_BYTES: usize = 256 << 10;

pub struct KeyScan {
    /// The prefixes that are left, the current one last.
    prefixes: Vec<RecordKey>,
    from: RecordKey,
    /// Keys ahead of the scan that staged transactions have created.
    staged: BTreeSet<RecordKey>,
}

#[derive(PartialEq, Eq)]
pub struct PageStart {
    prefix: RecordKey,
    from: RecordKey,
}

pub struct KeyPage {
    start: PageStart,
    records: Vec<Candidate>,
    is_last: bool,
}

/// A key that may exist, and its value in storage. Whatever memory says of the key comes first.
pub type Candidate = (RecordKey, Option<Vec<u8>>);

impl PageStart {
    /// Blocks on storage.
    pub fn read(self, stored: &dyn Records) -> Result<KeyPage, StorageError> {
        let (mut records, mut bytes, mut is_last) = (Vec::new(), 0, true);
        stored.scan(&self.prefix, &self.from, &mut |key, value| {
            records.push((key.into(), Some(value.into())));
            bytes += key.len();
            is_last = records.len() < PAGE_KEYS && bytes < PAGE_BYTES;
            Ok(is_last)
        })?;
        Ok(KeyPage {
            start: self,
            records,
            is_last,
        })
    }
}

impl KeyPage {
    pub fn is_full(&self) -> bool {
        !self.is_last
    }
}

impl KeyScan {
    /// The prefixes are in ascending order.
    pub fn new(prefixes: impl Into<Vec<RecordKey>>) -> Self {
        let mut prefixes = prefixes.into();
        prefixes.reverse();
        Self {
            from: prefixes.last().cloned().unwrap_or_default(),
            prefixes,
            staged: BTreeSet::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.prefixes.is_empty()
    }

    pub fn next_page(&self) -> Option<PageStart> {
        let (prefix, from) = (self.prefixes.last()?.clone(), self.from.clone());
        Some(PageStart { prefix, from })
    }

    pub fn has_passed(&self, key: &RecordKey) -> bool {
        self.is_done() || *key < self.from
    }

    /// Has the scan meet a key that a staged transaction creates, unless it has passed that.
    pub fn expect(&mut self, key: RecordKey) {
        if !self.has_passed(&key) {
            self.staged.insert(key);
        }
    }

    /// Moves past a page, and gives its keys in order. No flush batch may have been stored since
    /// the page was asked for. A page that the scan has already had gives nothing.
    pub fn advance(&mut self, page: KeyPage, published: &Published) -> Vec<Candidate> {
        if self.next_page().as_ref() != Some(&page.start) {
            return Vec::new();
        }
        let (PageStart { prefix, from }, mut keys) = (&page.start, page.records);
        let last_stored = keys.last().filter(|_| !page.is_last).map(|it| it.0.clone());
        let is_in_page = |key: &&[u8]| {
            key.starts_with(prefix) && last_stored.as_deref().is_none_or(|last| *key <= last)
        };
        // The first keys of the union are among the first keys of its parts.
        let unwritten = published.unwritten.under_from(prefix, from, PAGE_KEYS);
        let staged = self.staged.iter().take(PAGE_KEYS).map(Vec::as_slice);
        let newer = unwritten.map(|it| it.0).chain(staged).filter(is_in_page);
        keys.extend(newer.map(|key| (key.into(), None)));
        keys.sort_by(|left, right| left.0.cmp(&right.0));
        keys.dedup_by(|later, earlier| later.0 == earlier.0);
        keys.truncate(PAGE_KEYS);

        match keys.last() {
            Some((last, _)) if !page.is_last || keys.len() == PAGE_KEYS => {
                self.from = [last, &b"\0"[..]].concat();
            }
            _ => {
                self.prefixes.pop();
                self.from = self.prefixes.last().cloned().unwrap_or_default();
            }
        }
        self.staged = self.staged.split_off(&self.from);
        keys
    }
}
