//! Who watches which path, and how (Java's `WatchManager`). Each path and each watcher is kept
//! once, and a watch is two numbers.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use ahash::{HashMap, HashSet, RandomState};
use hashbrown::HashTable;
use jute::{ErrorCode, EventType, SessionId, Zxid};
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;

use crate::tree::{Acl, path};

/// What a watch is charged, apart from its path's text.
const OVERHEAD_BYTES: usize = 256;
/// Long work lets others have the lock after this many paths, since every write needs it.
const PATHS_PER_LOCK: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// A connection, as its watches see it.
pub trait Watcher: Send + Sync {
    fn id(&self) -> ConnectionId;
    fn session(&self) -> SessionId;
    /// Queues an event, if the client may read its node. Says whether to call [`Self::wake`].
    fn notify(&self, zxid: Zxid, event: EventType, path: &str, acl: &Acl) -> bool;
    fn wake(&self);
}

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct WatchKinds: u8 {
        const DATA = 1;
        const CHILD = 2;
        const PERSISTENT = 4;
        const RECURSIVE = 8;
        const ONE_SHOT = Self::DATA.bits() | Self::CHILD.bits();
    }
}

impl WatchKinds {
    /// The mode of an `addWatch`.
    pub fn from_mode(mode: i32) -> Option<Self> {
        [Self::PERSISTENT, Self::RECURSIVE]
            .get(usize::try_from(mode).ok()?)
            .copied()
    }

    /// The type of a `checkWatches` or `removeWatches`.
    pub fn from_type(kind: i32) -> Option<Self> {
        match kind {
            1 => Some(Self::CHILD),
            2 => Some(Self::DATA),
            3 => Some(Self::all()),
            4 => Some(Self::PERSISTENT),
            5 => Some(Self::RECURSIVE),
            _ => None,
        }
    }

    fn triggered_by(event: EventType) -> Self {
        match event {
            EventType::DELETED => Self::all(),
            EventType::CHILDREN_CHANGED => Self::CHILD | Self::PERSISTENT,
            _ => Self::DATA | Self::PERSISTENT | Self::RECURSIVE,
        }
    }

    /// Java counts the entries in its two tables: one for data and one for children.
    fn count(self) -> u64 {
        let tables = [EventType::DATA_CHANGED, EventType::CHILDREN_CHANGED].map(Self::triggered_by);
        tables
            .into_iter()
            .map(|table| u64::from(self.intersects(table)))
            .sum()
    }
}

type PathKey = u32;
type WatcherKey = u32;

pub struct Watches {
    paths: Slab<Watched>,
    path_index: HashTable<PathKey>,
    hasher: RandomState,
    watchers: Slab<WatcherEntry>,
    watcher_index: HashMap<ConnectionId, WatcherKey>,
    count: u64,
    /// How many clients have a recursive watch on each path that has any.
    recursive: BTreeMap<Box<str>, usize>,
    max_bytes_per_client: usize,
}

struct Watched {
    path: Box<str>,
    /// Ascending, and never empty.
    by: Vec<(WatcherKey, WatchKinds)>,
}

struct WatcherEntry {
    watcher: Arc<dyn Watcher>,
    paths: HashSet<PathKey>,
    bytes: usize,
}

impl Watched {
    fn position(&self, watcher: WatcherKey) -> Result<usize, usize> {
        self.by.binary_search_by_key(&watcher, |(key, _)| *key)
    }
}

impl Watches {
    pub fn new(max_bytes_per_client: usize) -> Self {
        Self {
            paths: Slab::new(),
            path_index: HashTable::new(),
            hasher: RandomState::new(),
            watchers: Slab::new(),
            watcher_index: HashMap::default(),
            count: 0,
            recursive: BTreeMap::new(),
            max_bytes_per_client,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(
        &mut self,
        client: &Arc<impl Watcher + 'static>,
        path: &str,
        kinds: WatchKinds,
    ) -> Result<(), ErrorCode> {
        let watcher = *self.watcher_index.entry(client.id()).or_insert_with(|| {
            self.watchers.insert(WatcherEntry {
                watcher: client.clone(),
                paths: HashSet::default(),
                bytes: 0,
            }) as WatcherKey
        });
        let known = self.find(path);
        let own = &self.watchers[watcher as usize];
        if own.bytes + weight(path) > self.max_bytes_per_client
            && known.is_none_or(|key| !own.paths.contains(&key))
        {
            return Err(ErrorCode::QUOTA_EXCEEDED);
        }
        let key = known.unwrap_or_else(|| self.insert(path));
        let watched = &mut self.paths[key as usize];
        let position = watched.position(watcher).unwrap_or_else(|position| {
            // Doubling would waste a third of what a watch takes.
            if watched.by.len() == watched.by.capacity() {
                watched.by.reserve_exact(1 + watched.by.len() / 4);
            }
            watched.by.insert(position, (watcher, WatchKinds::empty()));
            let own = &mut self.watchers[watcher as usize];
            own.paths.insert(key);
            own.bytes += weight(path);
            position
        });
        let held = watched.by[position].1;
        self.set(key, position, held | kinds);
        Ok(())
    }

    pub fn has(&self, client: ConnectionId, path: &str, kinds: WatchKinds) -> bool {
        let held = self.locate(client, self.find(path));
        held.is_some_and(|(.., held)| held.intersects(kinds))
    }

    pub fn remove(&mut self, client: ConnectionId, path: &str, kinds: WatchKinds) {
        if let Some((key, position, held)) = self.locate(client, self.find(path)) {
            self.set(key, position, held - kinds);
        }
    }

    /// What Java keeps in its table for data. Watches may come and go meanwhile.
    pub fn list_data(watches: &Mutex<Self>) -> BTreeMap<Box<str>, Vec<SessionId>> {
        let (mut listed, kinds) = (
            Vec::new(),
            WatchKinds::triggered_by(EventType::DATA_CHANGED),
        );
        let mut watches = watches.lock();
        for key in 0..watches.paths.capacity() {
            if let Some(watched) = watches.paths.get(key) {
                let found = watches.watchers_of(Some(key as PathKey), kinds);
                let sessions = found.map(|it| watches.watchers[it as usize].watcher.session());
                listed.push((watched.path.clone(), Vec::from_iter(sessions)));
            }
            if key.is_multiple_of(PATHS_PER_LOCK) {
                MutexGuard::bump(&mut watches);
            }
        }
        drop(watches);
        listed
            .into_iter()
            .filter(|(_, sessions)| !sessions.is_empty())
            .collect()
    }

    pub fn knows(&self, client: ConnectionId) -> bool {
        self.watcher_index.contains_key(&client)
    }

    pub fn remove_watcher(watches: &Mutex<Self>, client: ConnectionId) {
        let mut watches = watches.lock();
        let Some(&watcher) = watches.watcher_index.get(&client) else {
            return;
        };
        let keys = std::mem::take(&mut watches.watchers[watcher as usize].paths);
        for (number, key) in (1_usize..).zip(keys) {
            if let Some((key, position, _)) = watches.locate(client, Some(key)) {
                watches.set(key, position, WatchKinds::empty());
            }
            if number.is_multiple_of(PATHS_PER_LOCK) {
                MutexGuard::bump(&mut watches);
            }
        }
        watches.watcher_index.remove(&client);
        watches.watchers.remove(watcher as usize);
    }

    /// Visits each client that an event concerns, once, and uses up its one-shot watches.
    pub fn fire(
        &mut self,
        event: EventType,
        path: &str,
        mut notify: impl FnMut(&Arc<dyn Watcher>),
    ) {
        if self.paths.is_empty() {
            return;
        }
        let (triggered, own) = (WatchKinds::triggered_by(event), self.find(path));
        let mut concerned: Vec<_> = self.watchers_of(own, triggered).collect();
        if !self.recursive.is_empty() && triggered.contains(WatchKinds::RECURSIVE) {
            let last_up_to = |path: &str| {
                let range = (Bound::Unbounded, Bound::Included(path));
                let last = self.recursive.range::<str, _>(range).next_back();
                last.map(|(path, _)| &**path)
            };
            concerned.extend(
                path::lineage_among(path, last_up_to).flat_map(|ancestor| {
                    self.watchers_of(self.find(ancestor), WatchKinds::RECURSIVE)
                }),
            );
            concerned.sort_unstable();
            concerned.dedup();
        }
        for watcher in &concerned {
            notify(&self.watchers[*watcher as usize].watcher);
        }
        if let Some(key) = own.filter(|_| !concerned.is_empty()) {
            // From the end, so that a removal moves only those that stay.
            for position in (0..self.paths[key as usize].by.len()).rev() {
                let held = self.paths[key as usize].by[position].1;
                self.set(key, position, held - (triggered & WatchKinds::ONE_SHOT));
            }
        }
    }

    fn find(&self, path: &str) -> Option<PathKey> {
        let is_it = |key: &PathKey| *self.paths[*key as usize].path == *path;
        let found = self.path_index.find(self.hasher.hash_one(path), is_it);
        found.copied()
    }

    fn insert(&mut self, path: &str) -> PathKey {
        let (path, by) = (Box::from(path), Vec::new());
        let key = self.paths.insert(Watched { path, by }) as PathKey;
        let hash_of = |key: &PathKey| self.hasher.hash_one(&*self.paths[*key as usize].path);
        self.path_index.insert_unique(hash_of(&key), key, hash_of);
        key
    }

    fn locate(
        &self,
        client: ConnectionId,
        key: Option<PathKey>,
    ) -> Option<(PathKey, usize, WatchKinds)> {
        let watched = self.paths.get(key? as usize)?;
        let position = watched.position(*self.watcher_index.get(&client)?).ok()?;
        Some((key?, position, watched.by[position].1))
    }

    fn watchers_of(
        &self,
        key: Option<PathKey>,
        kinds: WatchKinds,
    ) -> impl Iterator<Item = WatcherKey> {
        let all = key.into_iter().flat_map(|key| &self.paths[key as usize].by);
        all.filter(move |(_, held)| held.intersects(kinds))
            .map(|(watcher, _)| *watcher)
    }

    /// Changes one client's watches on one path. What is left empty goes.
    fn set(&mut self, key: PathKey, position: usize, after: WatchKinds) {
        let Watched { path, by } = &mut self.paths[key as usize];
        let before = std::mem::replace(&mut by[position].1, after);
        self.count = self.count + after.count() - before.count();
        if (after - before).contains(WatchKinds::RECURSIVE) {
            *self.recursive.entry(path.clone()).or_default() += 1;
        } else if (before - after).contains(WatchKinds::RECURSIVE) {
            let clients = self.recursive.get_mut(path).expect("it was counted");
            *clients -= 1;
            if *clients == 0 {
                self.recursive.remove(path);
            }
        }
        if after.is_empty() {
            let own = &mut self.watchers[by.remove(position).0 as usize];
            own.paths.remove(&key);
            own.bytes -= weight(path);
        }
        if by.is_empty() {
            let hash = self.hasher.hash_one(&**path);
            let entry = self.path_index.find_entry(hash, |it| *it == key);
            entry.expect("a watched path is indexed").remove();
            self.paths.remove(key as usize);
        }
    }
}

fn weight(path: &str) -> usize {
    OVERHEAD_BYTES + path.len()
}
