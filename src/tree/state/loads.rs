//! What one reader has fetched from storage, and what it has yet to fetch.
//!
//! The fetching goes in steps of a bounded size. Only [`Fetch::run`] blocks, and it takes none of
//! the tree's locks.

use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ahash::{HashMap, HashSet};
use jute::SessionId;
use parking_lot::RwLockWriteGuard;

use super::cache::{self, Cache};
use super::published::ReadPin;
use super::scans::{Page, PageRequest, ScanHandle, ScanResult, ScanTurn};
use super::{NameList, Published, Tree};
use crate::tree::keys::{self, RecordKey};
use crate::tree::path::Path;
use crate::tree::{Node, StorageError};

/// One step reads this many nodes, or this much data, or this much of a scan's keys.
const NODES_PER_FETCH: usize = 64;
const DATA_BYTES_PER_FETCH: usize = 1 << 20;
const PAGE_BYTES: usize = 128 << 10;
/// After this much the read runs again, since it may now know that it has to be refused.
const BYTES_PER_RUN: usize = 8 << 20;
/// Beyond this, loads are not kept from one request for the next.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// How many nodes go into the cache, or how much goes out of it, before others get the tree's lock.
const NODES_PER_LOCK: usize = 256;
const EVICTED_BYTES_PER_LOCK: usize = 256 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Missing {
    Node(Path),
    Data(Path),
    Children(Path),
    Ephemerals(SessionId),
    /// The count of a node's descendants, apart from its children.
    Descendants(Path),
    /// The slices of a long transaction that are not yet published.
    RestOfTxn,
}

/// While the read pin is held, no flush batch is retired that storage lacked when the pin was
/// taken. So whatever is stale here is superseded in memory, where a view looks first.
pub struct Loads {
    read_pin: ReadPin,
    pub(super) nodes: HashMap<Path, Option<Node>>,
    pub(super) data: HashMap<Path, Option<Arc<[u8]>>>,
    /// These need no pin to stay current.
    scans: HashMap<Missing, ScanHandle>,
    wanted: Wanted,
    pinned_bytes: usize,
    scanned_bytes: usize,
    pub(super) has_answered: AtomicBool,
}

/// What the last run of the read lacked. Each list is fetched from its end.
#[derive(Default)]
struct Wanted {
    nodes: Vec<Path>,
    data: Vec<Path>,
    scans: Vec<Missing>,
    rest_of_txn: bool,
    /// How much has been loaded since that run.
    loaded_bytes: usize,
}

/// One step's reads from storage.
pub struct Fetch(Step);

enum Step {
    Nodes(Vec<Path>),
    Data(Vec<Path>),
    Page(Missing, PageRequest),
    RestOfTxn(Arc<OnceLock<()>>),
}

pub struct Fetched(Contents);

enum Contents {
    Nodes(Vec<Path>, Vec<Option<Vec<u8>>>),
    /// There may be fewer values than paths.
    Data(Vec<Path>, Vec<Option<Arc<[u8]>>>),
    Page(Missing, Page),
    None,
}

impl Loads {
    pub fn new(tree: &Tree) -> Self {
        Self {
            read_pin: tree.read().read_pin.clone(),
            nodes: HashMap::default(),
            data: HashMap::default(),
            scans: HashMap::default(),
            wanted: Wanted::default(),
            pinned_bytes: 0,
            scanned_bytes: 0,
            has_answered: false.into(),
        }
    }

    /// The memory that this reader's fetches have taken.
    pub fn bytes(&self) -> usize {
        self.pinned_bytes + self.scanned_bytes
    }

    /// Whether these loads are mostly for requests that have been answered, and should be let go.
    pub fn is_spent(&mut self) -> bool {
        take(self.has_answered.get_mut()) && self.bytes() > MAX_KEPT_BYTES
    }

    pub(super) fn found(&self, subject: &Missing) -> Option<ScanResult> {
        self.scans.get(subject)?.found()
    }

    /// Takes every step at once, and so blocks on storage. The read may still lack something.
    pub fn fetch(&mut self, tree: &Tree, missing: Vec<Missing>) -> Result<(), StorageError> {
        self.want(missing);
        while let Some(fetch) = self.next_fetch(tree) {
            self.add(tree, fetch.run(tree)?)?;
        }
        Ok(())
    }

    pub fn want(&mut self, missing: Vec<Missing>) {
        self.wanted = Wanted::default();
        for item in HashSet::from_iter(missing) {
            match item {
                Missing::Node(path) => self.wanted.nodes.push(path),
                Missing::Data(path) => self.wanted.data.push(path),
                Missing::RestOfTxn => self.wanted.rest_of_txn = true,
                scan => self.wanted.scans.push(scan),
            }
        }
    }

    /// If not, the read should run again.
    pub fn wants_more(&self) -> bool {
        let wanted = &self.wanted;
        let records = wanted.nodes.len() + wanted.data.len() + wanted.scans.len();
        (records > 0 || wanted.rest_of_txn) && wanted.loaded_bytes <= BYTES_PER_RUN
    }

    /// The lock to hold for the next step, if that is a page of a scan.
    pub fn next_turn(&mut self, tree: &Tree) -> Option<ScanTurn> {
        self.next_scan(tree).map(|(_, scan)| scan.turn())
    }

    /// `None` when the read should run again. [`Self::add`] must follow before the next call.
    pub fn next_fetch(&mut self, tree: &Tree) -> Option<Fetch> {
        self.renew_pin(&tree.read());
        if !self.wants_more() {
            return None;
        }
        if take(&mut self.wanted.rest_of_txn)
            && let Some(partial) = &tree.read().partial
        {
            return Some(Fetch(Step::RestOfTxn(partial.end.clone())));
        }
        while let Some((subject, scan)) = self.next_scan(tree) {
            match scan.next_page(PAGE_BYTES) {
                Some(request) => return Some(Fetch(Step::Page(subject.clone(), request))),
                None => self.wanted.scans.pop(),
            };
        }
        let some_of = |paths: &mut Vec<Path>| {
            let some = paths.split_off(paths.len().saturating_sub(NODES_PER_FETCH));
            Some(some).filter(|some| !some.is_empty())
        };
        let nodes = some_of(&mut self.wanted.nodes).map(Step::Nodes);
        let step = nodes.or_else(|| some_of(&mut self.wanted.data).map(Step::Data));
        step.map(Fetch)
    }

    fn next_scan(&mut self, tree: &Tree) -> Option<(&Missing, &ScanHandle)> {
        let subject = self.wanted.scans.last()?;
        let join = || {
            let (prefix, nothing) = scan_of(subject);
            tree.read().scans.join(prefix, nothing)
        };
        Some((
            subject,
            self.scans.entry(subject.clone()).or_insert_with(join),
        ))
    }

    pub fn add(&mut self, tree: &Tree, fetched: Fetched) -> Result<(), StorageError> {
        let before = self.bytes();
        match fetched.0 {
            Contents::Nodes(paths, values) => {
                self.nodes.reserve(paths.len());
                for (path, value) in paths.into_iter().zip(values) {
                    let node = tree.read_node(&path, value)?;
                    self.pinned_bytes += cache::weight(&path, node.as_ref());
                    self.nodes.insert(path, node);
                }
            }
            Contents::Data(mut paths, values) => {
                self.wanted.data.extend(paths.drain(values.len()..));
                for (path, data) in paths.into_iter().zip(values) {
                    self.pinned_bytes += data.as_ref().map_or(0, |it| it.len());
                    // A write can take the record away, but then memory has the answer.
                    if self.data.insert(path.clone(), data).is_some() {
                        return Err(StorageError::bad_record(&keys::data(&path)));
                    }
                }
            }
            Contents::Page(subject, page) => {
                self.scanned_bytes += self.scans[&subject].add_page(page, &tree.read().unwritten);
            }
            Contents::None => {}
        }
        self.wanted.loaded_bytes += self.bytes() - before;
        Ok(())
    }

    /// Call it before a wait of unknown length. What needed the pin is fetched again.
    pub fn release_pin(&mut self) {
        (self.nodes, self.data, self.pinned_bytes) = Default::default();
        self.read_pin = ReadPin::default();
    }

    /// Trades a pin that keeps a batch from being retired for the current one. Whatever has changed
    /// under the old pin is still in the cache, and is taken from there.
    fn renew_pin(&mut self, published: &Published) {
        if Arc::ptr_eq(&self.read_pin, &published.read_pin) {
            return;
        }
        for (path, node) in &mut self.nodes {
            if let Some(entry) = published.cache.get(path) {
                node.clone_from(&entry.node);
            }
        }
        self.data.retain(|path, _| {
            let lacks_data = |node: &Node| !node.content.is_loaded();
            let cached = published.cache.get(path);
            cached.is_none_or(|entry| entry.node.as_ref().is_some_and(lacks_data))
        });
        self.read_pin = published.read_pin.clone();
    }

    /// Leaves what was fetched in the cache, for the next reader. The time that this takes grows
    /// with [`Self::bytes`], but each hold of the tree's lock is short.
    pub fn share(mut self, tree: &Tree) {
        let mut nodes = take(&mut self.nodes).into_iter();
        while nodes.len() > 0 {
            let cache = &mut tree.write().cache;
            let some = nodes.by_ref().take(NODES_PER_LOCK);
            some.for_each(|(path, node)| cache.offer_node(path, node));
            cache.make_room();
        }
        for (path, data) in take(&mut self.data) {
            if let Some(data) = data {
                let cache = &mut tree.write().cache;
                cache.offer_data(&path, data);
                cache.make_room();
            }
        }
        self.release_pin();
        for (subject, scan) in &self.scans {
            if let Missing::Children(path) = subject {
                share_children(tree, path, scan);
            }
        }
    }
}

fn share_children(tree: &Tree, path: &str, scan: &ScanHandle) {
    let names = || match scan.found()? {
        ScanResult::Names(names) => Some(names),
        ScanResult::Count(_) => None,
    };
    let (mut published, bytes) = (tree.write(), names().map(|it| it.memory_bytes()));
    let Some(bytes) = bytes.filter(|it| published.cache.admits_list(*it)) else {
        return;
    };
    // Another reader of this scan may have been quicker.
    let is_wanted = |cache: &Cache| cache.get(path).is_some_and(|it| it.children().is_none());
    for _ in 0..bytes / EVICTED_BYTES_PER_LOCK {
        let cache = &mut published.cache;
        if is_wanted(cache) && cache.free_bytes() < bytes {
            cache.keep_free(cache.free_bytes() + EVICTED_BYTES_PER_LOCK);
            RwLockWriteGuard::bump(&mut published);
        }
    }
    if let Some(names) = names().filter(|_| is_wanted(&published.cache)) {
        published.cache.offer_children(path, names);
        published.cache.make_room();
    }
}

fn scan_of(subject: &Missing) -> (RecordKey, ScanResult) {
    let no_names = || ScanResult::Names(NameList::default());
    match subject {
        Missing::Children(path) => (keys::children(path), no_names()),
        Missing::Ephemerals(session) => (keys::ephemerals(*session), no_names()),
        Missing::Descendants(path) => {
            let [_, further_down] = keys::descendants(path);
            (further_down, ScanResult::Count(0))
        }
        Missing::Node(_) | Missing::Data(_) | Missing::RestOfTxn => {
            unreachable!("it needs no scan")
        }
    }
}

impl Fetch {
    /// Whether this is all that a lone miss or a short listing needs.
    pub fn is_brief(&self) -> bool {
        match &self.0 {
            Step::Nodes(paths) | Step::Data(paths) => paths.len() == 1,
            Step::Page(_, request) => request.is_first(),
            Step::RestOfTxn(_) => false,
        }
    }

    /// Blocks on storage.
    pub fn run(self, tree: &Tree) -> Result<Fetched, StorageError> {
        Ok(Fetched(match self.0 {
            Step::Nodes(paths) => {
                let values = tree.load_records(&paths)?;
                Contents::Nodes(paths, values)
            }
            Step::Data(paths) => {
                let (mut values, mut bytes) = (Vec::new(), 0);
                while bytes < DATA_BYTES_PER_FETCH
                    && let Some(path) = paths.get(values.len())
                {
                    let value = tree.missed().get(&keys::data(path))?;
                    bytes += value.as_ref().map_or(0, Vec::len);
                    values.push(value.map(Arc::from));
                }
                Contents::Data(paths, values)
            }
            Step::RestOfTxn(end) => {
                end.wait();
                Contents::None
            }
            Step::Page(subject, request) if request.is_first() => {
                Contents::Page(subject, request.read(tree.missed())?)
            }
            // What a snapshot reads does not push the useful blocks out of the store's cache.
            Step::Page(subject, request) => {
                Contents::Page(subject, request.read(&*tree.storage.snapshot())?)
            }
        }))
    }
}
