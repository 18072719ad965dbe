//! Reads, writes and quota errors by namespace, which is the first name in a path.
//!
//! Each thread counts in a table of its own, under whatever names it meets. A review, when the
//! metrics are read, decides which names get a series. All the rest is summed without a name.

use std::collections::BTreeMap;
use std::mem::{replace, take};

use ahash::RandomState;
use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use thread_local::ThreadLocal;

use super::Totals;

/// How many namespaces have a series. Each keeps its series for as long as it may be listed.
pub const MAX_NAMESPACES: usize = 100;
/// How many more names are told apart until the next review.
const MAX_CANDIDATES: usize = 400;
pub const MAX_NAME_BYTES: usize = 128;
/// What Java charges a read for its stat.
const STAT_BYTES: usize = 68;

/// In bytes of paths and data.
#[derive(Debug, Clone, Copy, Default)]
pub struct NamespaceUsage {
    pub reads: Totals,
    pub writes: Totals,
    pub quota_errors: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct UsagePeriods {
    pub since_start: NamespaceUsage,
    pub since_reset: NamespaceUsage,
}

#[derive(Default)]
pub struct Namespaces {
    tables: ThreadLocal<Mutex<NamespaceTable>>,
    /// Locked before a table, and never while the tree is read.
    collected: Mutex<Collected>,
    reviewing: Mutex<()>,
}

/// The alignment keeps two threads' tables out of one cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct NamespaceTable {
    named: IndexMap<Box<str>, NamespaceUsage, RandomState>,
    unnamed: NamespaceUsage,
    /// The index in `named` that was used last.
    last: usize,
    /// The reads of a request that may yet fail or be run again, each with its index and bytes.
    pending: Vec<(Option<usize>, u64)>,
}

#[derive(Default)]
struct Collected {
    named: BTreeMap<Box<str>, UsagePeriods>,
    candidates: BTreeMap<Box<str>, UsagePeriods>,
    unnamed: UsagePeriods,
}

impl NamespaceUsage {
    fn merge(&mut self, more: &Self) {
        self.reads.merge(&more.reads);
        self.writes.merge(&more.writes);
        self.quota_errors += more.quota_errors;
    }
}

impl UsagePeriods {
    fn add(&mut self, more: &NamespaceUsage) {
        self.since_start.merge(more);
        self.since_reset.merge(more);
    }
}

impl NamespaceTable {
    /// The read counts only after [`Self::confirm_reads`].
    #[inline]
    pub fn on_read(&mut self, path: &str, bytes: usize) {
        if let Some(name) = namespace_of(path) {
            let index = self.index_of(name);
            self.pending
                .push((index, (path.len() + bytes + STAT_BYTES) as u64));
        }
    }

    #[inline]
    pub fn confirm_reads(&mut self) {
        while let Some((index, bytes)) = self.pending.pop() {
            self.at(index).reads.record(bytes, 1);
        }
    }

    pub fn discard_reads(&mut self) {
        self.pending.clear();
    }

    #[inline]
    pub fn on_write(&mut self, path: &str, bytes: usize) {
        if let Some(name) = namespace_of(path) {
            let index = self.index_of(name);
            self.at(index).writes.record((path.len() + bytes) as u64, 1);
        }
    }

    pub fn on_quota_error(&mut self, path: &str) {
        let index = namespace_of(path).and_then(|name| self.index_of(name));
        self.at(index).quota_errors += 1;
    }

    #[inline]
    fn at(&mut self, index: Option<usize>) -> &mut NamespaceUsage {
        match index {
            Some(index) => &mut self.named[index],
            None => &mut self.unnamed,
        }
    }

    #[inline]
    fn index_of(&mut self, name: &str) -> Option<usize> {
        if (self.named.get_index(self.last)).is_none_or(|(last, _)| **last != *name) {
            let has_room =
                self.named.len() < MAX_NAMESPACES + MAX_CANDIDATES && name.len() <= MAX_NAME_BYTES;
            self.last = match self.named.get_index_of(name) {
                None if has_room => self.named.insert_full(name.into(), Default::default()).0,
                known => known?,
            };
        }
        Some(self.last)
    }
}

impl Namespaces {
    /// This thread's table. Only a reader of the metrics ever competes for it.
    #[inline]
    pub fn table(&self) -> MutexGuard<'_, NamespaceTable> {
        self.tables.get_or_default().lock()
    }

    /// Gives the usage of each namespace that has a series, and under `None` that of all others.
    pub fn review(
        &self,
        mut is_listed: impl FnMut(&str) -> bool,
    ) -> Vec<(Option<Box<str>>, UsagePeriods)> {
        let _alone = self.reviewing.lock();
        let [named, candidates] = {
            let all = self.collect();
            [&all.named, &all.candidates].map(|it| Vec::from_iter(it.keys().cloned()))
        };
        let names = named.into_iter().chain(candidates);
        let listed = Vec::from_iter(names.filter(|it| is_listed(it)).take(MAX_NAMESPACES));

        let all = &mut *self.collected.lock();
        let (mut before, mut candidates) = (take(&mut all.named), take(&mut all.candidates));
        for name in listed {
            let usage = before.remove(&name).or_else(|| candidates.remove(&name));
            all.named.insert(name, usage.unwrap_or_default());
        }
        // What a lost series has shown stays out of the sum, whose rate would jump.
        for usage in candidates.values() {
            all.unnamed.since_start.merge(&usage.since_start);
            all.unnamed.since_reset.merge(&usage.since_reset);
        }
        let named = all.named.clone().into_iter();
        let named = named.map(|(name, usage)| (Some(name), usage));
        named.chain([(None, all.unnamed)]).collect()
    }

    /// As with every counter, the quota errors go on.
    pub(super) fn reset(&self) {
        let all = &mut *self.collect();
        let each = all.named.values_mut().chain(all.candidates.values_mut());
        for UsagePeriods { since_reset, .. } in each.chain([&mut all.unnamed]) {
            (since_reset.reads, since_reset.writes) = Default::default();
        }
    }

    fn collect(&self) -> MutexGuard<'_, Collected> {
        let mut guard = self.collected.lock();
        let all = &mut *guard;
        for table in &self.tables {
            // The names with a series go in first, so that new names cannot crowd them out.
            let mut fresh = NamespaceTable::default();
            let unused = |name| (name, NamespaceUsage::default());
            fresh.named.extend(all.named.keys().cloned().map(unused));
            let table = replace(&mut *table.lock(), fresh);
            all.unnamed.add(&table.unnamed);
            for (name, usage) in table.named {
                let has_room = all.candidates.len() < MAX_CANDIDATES;
                match (all.named.get_mut(&name)).or(all.candidates.get_mut(&name)) {
                    Some(known) => known.add(&usage),
                    None if has_room => all.candidates.entry(name).or_default().add(&usage),
                    None => all.unnamed.add(&usage),
                }
            }
        }
        guard
    }
}

#[inline]
fn namespace_of(path: &str) -> Option<&str> {
    let names = path.strip_prefix('/')?;
    let end = names.bytes().position(|byte| byte == b'/');
    Some(&names[..end.unwrap_or(names.len())]).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes(all: &Namespaces, is_listed: fn(&str) -> bool) -> BTreeMap<Option<Box<str>>, u64> {
        let reviewed = all.review(is_listed).into_iter();
        reviewed
            .map(|(name, it)| (name, it.since_start.writes.count))
            .collect()
    }

    #[test]
    fn a_flood_of_names_takes_no_count_from_a_series_and_loses_none() {
        let all = Namespaces::default();
        all.table().on_write("/zoo/a", 0);
        writes(&all, |_| true);
        writes(&all, |_| true);
        (0..5000).for_each(|number| all.table().on_write(&format!("/{number}"), 0));
        all.table().on_write("/zoo", 0);
        assert_eq!(all.table().named.len(), MAX_NAMESPACES + MAX_CANDIDATES);

        let counts = writes(&all, |_| true);
        assert_eq!(
            (counts.len(), counts[&Some("zoo".into())]),
            (MAX_NAMESPACES + 1, 2)
        );
        assert_eq!(counts.values().sum::<u64>(), 5002);
    }

    #[test]
    fn a_series_that_is_lost_adds_only_what_comes_later_to_the_rest() {
        let all = Namespaces::default();
        (0..5).for_each(|_| all.table().on_write("/a", 0));
        writes(&all, |_| true);
        assert_eq!(writes(&all, |_| false), [(None, 0)].into());
        all.table().on_write("/a", 0);
        assert_eq!(writes(&all, |_| false), [(None, 1)].into());
    }
}
