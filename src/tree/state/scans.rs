//! Scans of all keys with one prefix: a node's children, a session's ephemerals, or a count of
//! descendants.
//!
//! A scan goes a page at a time, and needs a read pin only for one page. What it has passed is kept
//! current as changes are published. So it ends on the published state however long it takes, and
//! all readers who want the same keys share it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use super::name_list::NameList;
use super::unwritten::{KEY_OVERHEAD, Unwritten};
use crate::tree::keys::{self, RecordKey};
use crate::tree::{Records, StorageError};

/// The scans that some reader holds, by prefix.
#[derive(Clone, Default)]
pub struct Scans(Arc<Mutex<BTreeMap<RecordKey, Scan>>>);

struct Scan {
    found: ScanResult,
    /// The first key that is not covered, or `None` once all are.
    next: Option<RecordKey>,
    holders: usize,
    turn: ScanTurn,
}

/// Readers lock this while they fetch a page, or they would all fetch the same one.
pub type ScanTurn = Arc<tokio::sync::Mutex<()>>;

#[derive(Clone)]
pub enum ScanResult {
    /// What follows the prefix in each key.
    Names(NameList),
    Count(i64),
}

/// One reader's hold on a scan.
pub struct ScanHandle {
    scans: Scans,
    prefix: RecordKey,
}

pub struct PageRequest {
    prefix: RecordKey,
    from: RecordKey,
    /// Roughly how many bytes of keys to take, of the stored and of the unwritten.
    bytes: usize,
}

pub struct Page {
    request: PageRequest,
    names: NameList,
    next: Option<RecordKey>,
}

impl Scans {
    /// A new scan begins with `nothing`, which says whether it lists or counts.
    pub fn join(&self, prefix: RecordKey, nothing: ScanResult) -> ScanHandle {
        let new = || Scan {
            found: nothing,
            next: Some(prefix.clone()),
            holders: 0,
            turn: ScanTurn::default(),
        };
        (self.0.lock().entry(prefix.clone()).or_insert_with(new)).holders += 1;
        let scans = self.clone();
        ScanHandle { scans, prefix }
    }

    /// Notes that a key has come into existence, or gone out of it.
    pub fn on_flip(&self, key: &[u8], exists: bool) {
        let (mut scans, mut rest) = (self.0.lock(), key);
        while let Some((prefix, scan)) = scans
            .range_mut::<[u8], _>((Bound::Unbounded, Bound::Included(rest)))
            .next_back()
        {
            let shared = prefix
                .iter()
                .zip(rest)
                .take_while(|it| it.0 == it.1)
                .count();
            // Any further prefix of the key comes before this one, and so begins it too.
            rest = &key[..shared.min(prefix.len() - 1)];
            if shared < prefix.len() || !is_before(key, scan.next.as_deref()) {
                continue;
            }
            match &mut scan.found {
                ScanResult::Names(names) => names.set(name_in(prefix, key), exists),
                ScanResult::Count(count) => *count += if exists { 1 } else { -1 },
            }
        }
    }
}

impl ScanHandle {
    /// The published state, once the scan is complete. Call it under the tree's lock.
    pub fn found(&self) -> Option<ScanResult> {
        self.with(|scan| scan.next.is_none().then(|| scan.found.clone()))
    }

    pub fn turn(&self) -> ScanTurn {
        self.with(|scan| scan.turn.clone())
    }

    /// `None` once the scan is complete.
    pub fn next_page(&self, bytes: usize) -> Option<PageRequest> {
        let from = self.with(|scan| scan.next.clone())?;
        let prefix = self.prefix.clone();
        Some(PageRequest {
            prefix,
            from,
            bytes,
        })
    }

    /// Takes a page that was read under a read pin that is still held. Gives the memory it adds.
    pub fn add_page(&self, page: Page, unwritten: &Unwritten) -> usize {
        let (prefix, from) = (&self.prefix, &page.request.from);
        let (mut names, mut next) = (page.names, page.next);
        if let Some(end) = unwritten.first_beyond(prefix, from, page.request.bytes)
            && is_before(end, next.as_deref())
        {
            names = names.range(|name| match name < &end[prefix.len()..] {
                true => Ordering::Equal,
                false => Ordering::Greater,
            });
            next = Some(end.to_vec());
        }
        for (key, exists) in unwritten.between(prefix, from, next.as_deref()) {
            names.set(name_in(prefix, key), exists);
        }
        self.with(|scan| {
            // Another reader may have added this page meanwhile.
            if scan.next.as_ref() != Some(from) {
                return 0;
            }
            scan.next = next;
            match &mut scan.found {
                ScanResult::Names(all) => {
                    all.append(&names);
                    names.memory_bytes()
                }
                ScanResult::Count(count) => {
                    *count += names.len() as i64;
                    0
                }
            }
        })
    }

    fn with<T>(&self, work: impl FnOnce(&mut Scan) -> T) -> T {
        work(
            self.scans
                .0
                .lock()
                .get_mut(&self.prefix)
                .expect("it is held"),
        )
    }
}

impl Drop for ScanHandle {
    fn drop(&mut self) {
        let mut scans = self.scans.0.lock();
        let scan = scans.get_mut(&self.prefix).expect("it is held");
        scan.holders -= 1;
        if scan.holders == 0 {
            let ended = scans.remove(&self.prefix);
            // Freeing a long list takes too long for the lock.
            drop(scans);
            drop(ended);
        }
    }
}

impl PageRequest {
    pub fn is_first(&self) -> bool {
        self.from == self.prefix
    }

    /// Blocks on storage.
    pub fn read(self, records: &dyn Records) -> Result<Page, StorageError> {
        let (mut names, mut next, mut taken) = (NameList::default(), None, 0);
        records.scan(&self.prefix, &self.from, &mut |key, _| {
            if taken > self.bytes {
                next = Some(key.to_vec());
                return Ok(false);
            }
            taken += KEY_OVERHEAD + key.len();
            names.push(keys::text_after(&self.prefix, key)?);
            Ok(true)
        })?;
        Ok(Page {
            request: self,
            names,
            next,
        })
    }
}

fn is_before(key: &[u8], end: Option<&[u8]>) -> bool {
    end.is_none_or(|end| key < end)
}

fn name_in<'a>(prefix: &[u8], key: &'a [u8]) -> &'a str {
    keys::text_after(prefix, key).expect("our own key")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;
    use crate::tree::{MemoryStorage, Storage};

    /// Some begin with others, as those of nested counts do.
    const PREFIXES: [&str; 5] = ["x", "xa", "xab", "xb", "xbba"];

    /// Keys flip, batches are stored and retired, and readers come, fetch and go, in any order.
    #[test]
    fn scans_end_on_the_published_keys_and_stay_current() {
        let mut checks = 0;
        for seed in 0..20 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (storage, scans) = (MemoryStorage::initialized(), Scans::default());
            let (mut unwritten, mut model) = (Unwritten::new(1), BTreeSet::new());
            let mut readers: [Option<(ScanHandle, Option<Page>)>; 6] = Default::default();
            let mut is_frozen = false;
            for _ in 0..6000 {
                // A reader with a page in hand stands for a read pin.
                let is_pinned = readers.iter().flatten().any(|it| it.1.is_some());
                let reader = readers.choose_mut(rng).unwrap();
                match (rng.random_range(0..100), reader.take()) {
                    (0..30, kept) => {
                        let letters = (0..rng.random_range(1..6)).map(|_| rng.random_range(97..99));
                        let key = Vec::from_iter([b'x'].into_iter().chain(letters));
                        let exists = model.insert(key.clone()) || !model.remove(&key);
                        scans.on_flip(&key, exists);
                        unwritten.flip(key, exists);
                        *reader = kept;
                    }
                    (30..32, kept) if !is_frozen => {
                        let changes = unwritten.freeze();
                        let records = changes.iter().map(|it| (it.0.clone(), it.1.then(Vec::new)));
                        storage.write(records.collect()).unwrap();
                        (is_frozen, *reader) = (true, kept);
                    }
                    (30..50, kept) if !is_pinned => {
                        unwritten.retire();
                        (is_frozen, *reader) = (false, kept);
                    }
                    (50..55, _) => {}
                    (_, None) => {
                        let prefix = PREFIXES.choose(rng).unwrap();
                        let nothing = match prefix.len() % 2 {
                            0 => ScanResult::Count(0),
                            _ => ScanResult::Names(NameList::default()),
                        };
                        *reader = Some((scans.join(prefix.as_bytes().into(), nothing), None));
                    }
                    (_, Some((scan, Some(page)))) => {
                        scan.add_page(page, &unwritten);
                        *reader = Some((scan, None));
                    }
                    (_, Some((scan, None))) => {
                        let prefix = &*scan.prefix;
                        let expected = model.iter().filter_map(|key| key.strip_prefix(prefix));
                        match scan.found() {
                            Some(ScanResult::Names(names)) => {
                                assert!(names.iter().map(str::as_bytes).eq(expected), "{seed}")
                            }
                            Some(ScanResult::Count(count)) => {
                                assert_eq!(count, expected.count() as i64)
                            }
                            None => {}
                        }
                        let request = scan.next_page(rng.random_range(0..8 * KEY_OVERHEAD));
                        checks += usize::from(request.is_none());
                        *reader = Some((scan, request.map(|it| it.read(&*storage).unwrap())));
                    }
                }
            }
            drop(readers);
            assert!(scans.0.lock().is_empty());
        }
        assert!(checks > 5000, "only {checks} checks");
    }
}
