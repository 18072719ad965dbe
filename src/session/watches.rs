//! Who watches which path, and how.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use jute::{ErrorCode, EventType};
use parking_lot::{Mutex, MutexGuard};

use super::{Client, ClientId};
use crate::tree::path::{self, Path};

/// What the tables spend on a watched path, apart from its text.
const OVERHEAD_BYTES: usize = 256;

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Kinds: u8 {
        const DATA = 1;
        const CHILD = 2;
        const PERSISTENT = 4;
        const RECURSIVE = 8;
        const ONE_SHOT = Self::DATA.bits() | Self::CHILD.bits();
    }
}

impl Kinds {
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

    fn hearing(event: EventType) -> Self {
        match event {
            EventType::DELETED => Self::all(),
            EventType::CHILDREN_CHANGED => Self::CHILD | Self::PERSISTENT,
            _ => Self::DATA | Self::PERSISTENT | Self::RECURSIVE,
        }
    }

    /// Java counts the entries in its two tables: one for data and one for children.
    fn count(self) -> u64 {
        let tables = [EventType::DATA_CHANGED, EventType::CHILDREN_CHANGED].map(Self::hearing);
        tables
            .into_iter()
            .map(|table| u64::from(self.intersects(table)))
            .sum()
    }
}

pub struct Watches {
    by_path: HashMap<Path, BTreeMap<ClientId, Kinds>>,
    by_client: HashMap<ClientId, Watcher>,
    count: u64,
    /// How many clients have a recursive watch on each path that has any.
    recursive: BTreeMap<Path, usize>,
    max_bytes_per_client: usize,
}

struct Watcher {
    client: Arc<Client>,
    paths: HashSet<Path>,
    bytes: usize,
}

impl Watches {
    pub fn new(max_bytes_per_client: usize) -> Self {
        Self {
            by_path: HashMap::default(),
            by_client: HashMap::default(),
            count: 0,
            recursive: BTreeMap::new(),
            max_bytes_per_client,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, client: &Arc<Client>, path: &str, kinds: Kinds) -> Result<(), ErrorCode> {
        let shared: Path = self
            .by_path
            .get_key_value(path)
            .map_or_else(|| path.into(), |(path, _)| path.clone());
        let watcher = self.by_client.entry(client.id).or_insert_with(|| Watcher {
            client: client.clone(),
            paths: HashSet::default(),
            bytes: 0,
        });
        if watcher.paths.insert(shared.clone()) {
            if watcher.bytes + weight(path) > self.max_bytes_per_client {
                watcher.paths.remove(path);
                return Err(ErrorCode::QUOTA_EXCEEDED);
            }
            watcher.bytes += weight(path);
        }
        let held = self
            .by_path
            .entry(shared)
            .or_default()
            .entry(client.id)
            .or_default();
        let before = std::mem::replace(held, *held | kinds);
        self.recount(path, before, before | kinds);
        Ok(())
    }

    pub fn has(&self, client: ClientId, path: &str, kinds: Kinds) -> bool {
        let held = self
            .by_path
            .get(path)
            .and_then(|watchers| watchers.get(&client));
        held.is_some_and(|held| held.intersects(kinds))
    }

    pub fn remove(&mut self, client: ClientId, path: &str, kinds: Kinds) {
        let Some(watchers) = self.by_path.get_mut(path) else {
            return;
        };
        let Some(held) = watchers.get_mut(&client) else {
            return;
        };
        let before = std::mem::replace(held, *held - kinds);
        if held.is_empty() {
            watchers.remove(&client);
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
            if let Some(watcher) = self.by_client.get_mut(&client) {
                watcher.paths.remove(path);
                watcher.bytes -= weight(path);
            }
        }
        self.recount(path, before, before - kinds);
    }

    /// Lets others have the lock now and then, since every write needs it.
    pub fn remove_client(watches: &Mutex<Self>, client: ClientId) {
        const PATHS_PER_LOCK: usize = 1024;
        let mut watches = watches.lock();
        let Some(watcher) = watches.by_client.get_mut(&client) else {
            return;
        };
        for (number, path) in (1_usize..).zip(std::mem::take(&mut watcher.paths)) {
            watches.remove(client, &path, Kinds::all());
            if number.is_multiple_of(PATHS_PER_LOCK) {
                MutexGuard::bump(&mut watches);
            }
        }
        watches.by_client.remove(&client);
    }

    /// Visits each client that an event concerns, once, and uses up its one-shot watches.
    pub fn fire(&mut self, event: EventType, path: &str, mut notify: impl FnMut(&Arc<Client>)) {
        if self.by_path.is_empty() {
            return;
        }
        let hearing = Kinds::hearing(event);
        let mut concerned: Vec<_> = self.watchers(path, hearing).collect();
        if !self.recursive.is_empty() && hearing.contains(Kinds::RECURSIVE) {
            let last_up_to = |path: &str| {
                let range = (Bound::Unbounded, Bound::Included(path));
                let last = self.recursive.range::<str, _>(range).next_back();
                last.map(|(path, _)| &**path)
            };
            concerned.extend(
                path::lineage_among(path, last_up_to)
                    .flat_map(|ancestor| self.watchers(ancestor, Kinds::RECURSIVE)),
            );
            concerned.sort_unstable();
            concerned.dedup();
        }
        for client in concerned {
            self.remove(client, path, hearing & Kinds::ONE_SHOT);
            notify(&self.by_client[&client].client);
        }
    }

    fn watchers(&self, path: &str, kinds: Kinds) -> impl Iterator<Item = ClientId> + use<'_> {
        let watchers = self.by_path.get(path).into_iter().flatten();
        watchers
            .filter(move |(_, held)| held.intersects(kinds))
            .map(|(client, _)| *client)
    }

    fn recount(&mut self, path: &str, before: Kinds, after: Kinds) {
        self.count = self.count + after.count() - before.count();
        if (after - before).contains(Kinds::RECURSIVE) {
            *self.recursive.entry(path.into()).or_default() += 1;
        } else if (before - after).contains(Kinds::RECURSIVE) {
            let clients = self.recursive.get_mut(path).expect("it was counted");
            *clients -= 1;
            if *clients == 0 {
                self.recursive.remove(path);
            }
        }
    }
}

fn weight(path: &str) -> usize {
    OVERHEAD_BYTES + path.len()
}
