//! Who watches which path, and how.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use jute::EventType;

use super::{Client, ClientId};
use crate::tree::path::{self, Path};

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

#[derive(Default)]
pub struct Watches {
    by_path: HashMap<Path, BTreeMap<ClientId, Kinds>>,
    by_client: HashMap<ClientId, Watcher>,
    count: u64,
    recursive: u64,
}

struct Watcher {
    client: Arc<Client>,
    paths: HashSet<Path>,
}

impl Watches {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, client: &Arc<Client>, path: &str, kinds: Kinds) {
        let path = self
            .by_path
            .get_key_value(path)
            .map_or_else(|| path.into(), |(path, _)| path.clone());
        let watcher = self.by_client.entry(client.id).or_insert_with(|| Watcher {
            client: client.clone(),
            paths: HashSet::default(),
        });
        watcher.paths.insert(path.clone());
        let held = self
            .by_path
            .entry(path)
            .or_default()
            .entry(client.id)
            .or_default();
        let before = std::mem::replace(held, *held | kinds);
        self.recount(before, before | kinds);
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
            }
        }
        self.recount(before, before - kinds);
    }

    pub fn remove_client(&mut self, client: ClientId) {
        for path in self
            .by_client
            .remove(&client)
            .into_iter()
            .flat_map(|watcher| watcher.paths)
        {
            self.remove(client, &path, Kinds::all());
        }
    }

    /// Visits each client that an event concerns, once, and uses up its one-shot watches.
    pub fn fire(&mut self, event: EventType, path: &str, mut notify: impl FnMut(&Arc<Client>)) {
        if self.by_path.is_empty() {
            return;
        }
        let hearing = Kinds::hearing(event);
        let mut concerned: Vec<_> = self.watchers(path, hearing).collect();
        if self.recursive > 0 && hearing.contains(Kinds::RECURSIVE) {
            concerned.extend(
                path::lineage(path)
                    .skip(1)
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

    fn recount(&mut self, before: Kinds, after: Kinds) {
        let recursive = |kinds: Kinds| u64::from(kinds.contains(Kinds::RECURSIVE));
        self.count = self.count + after.count() - before.count();
        self.recursive = self.recursive + recursive(after) - recursive(before);
    }
}
