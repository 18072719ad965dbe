//! Nodes, known absences and child lists, within a budget of bytes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indexmap::IndexMap;

use super::Node;
use super::path::Path;

pub type Names = BTreeSet<Box<str>>;

/// A slot in the table and its index, and the headers and padding of two allocations.
const ENTRY_OVERHEAD: usize = size_of::<(u64, Path, Entry)>() + 64;
const NAME_OVERHEAD: usize = 40;
/// How many unwritten entries one insertion passes over in its search for room.
const PATIENCE: usize = 32;

/// Evicts by the clock algorithm, so a hit only sets a flag and readers can share the cache.
pub struct Cache {
    entries: IndexMap<Path, Entry, ahash::RandomState>,
    hand: usize,
    bytes: usize,
    budget: usize,
    /// Entries changed in a later generation must stay: storage may not have them.
    retired: u64,
}

pub struct Entry {
    /// `None` for a node known to be absent.
    pub node: Option<Node>,
    children: Option<Box<Children>>,
    changed_in: u64,
    used: AtomicBool,
}

struct Children {
    names: Names,
    bytes: usize,
}

impl Entry {
    /// The complete list, if it is cached.
    pub fn children(&self) -> Option<&Names> {
        self.children.as_ref().map(|children| &children.names)
    }

    fn take_children_bytes(&mut self) -> usize {
        self.children.take().map_or(0, |children| children.bytes)
    }
}

pub fn weight(path: &str, node: Option<&Node>) -> usize {
    ENTRY_OVERHEAD + path.len() + node.map_or(0, |node| node.content.loaded_len())
}

impl Cache {
    pub fn new(budget: usize, retired: u64) -> Self {
        Self {
            entries: IndexMap::default(),
            hand: 0,
            bytes: 0,
            budget,
            retired,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<(&Path, &Entry)> {
        let (path, entry) = self.entries.get_key_value(path)?;
        // Writing only when it differs keeps the line shared between cores.
        if !entry.used.load(Relaxed) {
            entry.used.store(true, Relaxed);
        }
        Some((path, entry))
    }

    /// Takes a change, and keeps it until its generation is retired.
    /// Says whether this generation was not keeping the entry already.
    pub fn put_changed(&mut self, path: &Path, node: Option<Node>, generation: u64) -> bool {
        let mut is_newly_kept = true;
        self.bytes += weight(path, node.as_ref());
        if let Some(entry) = self.entries.get_mut(path) {
            self.bytes -= weight(path, entry.node.as_ref());
            if node.is_none() {
                self.bytes -= entry.take_children_bytes();
            }
            is_newly_kept = entry.changed_in != generation;
            (entry.node, entry.changed_in) = (node, generation);
        } else {
            let entry = Entry {
                node,
                children: None,
                changed_in: generation,
                used: false.into(),
            };
            self.entries.insert(path.clone(), entry);
        }
        self.evict(PATIENCE);
        is_newly_kept
    }

    /// Takes what a reader loaded, unless the cache has the node, which may be newer.
    pub fn offer_node(&mut self, path: Path, node: Option<Node>) {
        if let indexmap::map::Entry::Vacant(slot) = self.entries.entry(path) {
            self.bytes += weight(slot.key(), node.as_ref());
            slot.insert(Entry {
                node,
                children: None,
                changed_in: 0,
                used: false.into(),
            });
        }
    }

    pub fn offer_data(&mut self, path: &str, data: Arc<[u8]>) {
        let node = self
            .entries
            .get_mut(path)
            .and_then(|entry| entry.node.as_mut());
        if let Some(node) = node.filter(|node| !node.content.is_loaded()) {
            self.bytes += data.len();
            node.content.bytes = Some(data);
        }
    }

    /// Takes a complete and current list.
    pub fn offer_children(&mut self, path: &str, names: Names) {
        let bytes = names.iter().map(|name| NAME_OVERHEAD + name.len()).sum();
        // A list that pushed everything else out would not last, either.
        if let Some(entry) = self
            .entries
            .get_mut(path)
            .filter(|_| bytes <= self.budget / 2)
        {
            self.bytes = self.bytes + bytes - entry.take_children_bytes();
            entry.children = Some(Box::new(Children { names, bytes }));
        }
    }

    /// Keeps the parent's list current, if it is cached.
    pub fn set_child(&mut self, parent: &str, name: &str, exists: bool) {
        let Some(children) = self
            .entries
            .get_mut(parent)
            .and_then(|entry| entry.children.as_mut())
        else {
            return;
        };
        let bytes = NAME_OVERHEAD + name.len();
        if exists && children.names.insert(name.into()) {
            children.bytes += bytes;
            self.bytes += bytes;
        } else if !exists && children.names.remove(name) {
            children.bytes -= bytes;
            self.bytes -= bytes;
        }
    }

    pub fn retire(&mut self, generation: u64) {
        self.retired = generation;
        self.evict(self.entries.len());
    }

    pub fn make_room(&mut self) {
        self.evict(PATIENCE);
    }

    fn evict(&mut self, mut patience: usize) {
        while self.bytes > self.budget && patience > 0 && !self.entries.is_empty() {
            self.hand = (self.hand + 1) % self.entries.len();
            let entry = &mut self.entries[self.hand];
            if std::mem::take(entry.used.get_mut()) {
                continue;
            }
            self.bytes -= entry.take_children_bytes();
            if entry.changed_in > self.retired {
                patience -= 1;
            } else if let Some((path, entry)) = self.entries.swap_remove_index(self.hand) {
                self.bytes -= weight(&path, entry.node.as_ref());
            }
        }
    }
}
