//! The tree as readers see it: everything that has been applied, and nothing else.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use jute::{Decode, Zxid, records};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::acl::AclTable;
use super::cache::{Cache, Place};
use super::children::Names;
use super::edit::Change;
use super::node::Lifetime;
use super::path::{self, Path};
use super::tally::DescendantCount;
use super::unwritten::Unwritten;
use super::{Node, Records, Storage, StorageError, keys, quota};

pub struct Tree {
    published: RwLock<Published>,
    pub(super) storage: Arc<dyn Storage>,
    pub(super) acls: AclTable,
    misses: AtomicU64,
    /// Asks the writer for a generation, however small.
    pub(super) is_store_wanted: AtomicBool,
}

pub struct Published {
    pub summary: Summary,
    pub(super) cache: Cache,
    pub(super) unwritten: Unwritten,
    /// Each reader that is loading holds a clone. See [`super::Loads`].
    pub(super) ticket: Arc<()>,
    pub(super) tallies: Vec<Weak<DescendantCount>>,
}

records! {
    /// What is known of the whole tree without a scan.
    #[derive(Copy, Default)]
    pub struct Summary {
        zxid: Zxid,
        digest: u64,
        nodes: u64,
        ephemerals: u64,
        /// Of all paths and data.
        bytes: u64,
    }
}

impl Summary {
    /// The number of the last generation written, and the summary as of then.
    pub(super) fn load(records: &dyn Records) -> Result<(u64, Self), StorageError> {
        let value = records.get(keys::SUMMARY)?;
        let decoded = value.and_then(|value| Decode::decode(&value).ok());
        decoded.ok_or_else(|| StorageError::bad_record(keys::SUMMARY))
    }

    pub(super) fn add(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_add(node.hash(path));
        self.nodes += 1;
        self.ephemerals += u64::from(node.session().is_some());
        self.bytes += (path.len() + node.content.len()) as u64;
    }

    pub(super) fn subtract(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.hash(path));
        self.nodes -= 1;
        self.ephemerals -= u64::from(node.session().is_some());
        self.bytes -= (path.len() + node.content.len()) as u64;
    }
}

impl Tree {
    pub(super) fn open(
        storage: Arc<dyn Storage>,
        cache_bytes: usize,
    ) -> Result<Self, StorageError> {
        let (generation, summary) = Summary::load(&*storage)?;
        let published = Published {
            summary,
            cache: Cache::new(cache_bytes, generation),
            unwritten: Unwritten::new(generation + 1),
            ticket: Arc::new(()),
            tallies: Vec::new(),
        };
        let acls = AclTable::load(&*storage)?;
        Ok(Self {
            published: published.into(),
            storage,
            acls,
            misses: 0.into(),
            is_store_wanted: false.into(),
        })
    }

    /// Nothing may read the disk while it holds this.
    pub fn read(&self) -> RwLockReadGuard<'_, Published> {
        self.published.read()
    }

    /// Nothing may read the disk while it holds this.
    pub fn write(&self) -> RwLockWriteGuard<'_, Published> {
        self.published.write()
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    /// Has all that is published so far stored soon, and gives the generation that will do it.
    pub fn store_soon(&self) -> u64 {
        let generation = self.read().unwritten.generation;
        self.is_store_wanted.store(true, Relaxed);
        generation
    }

    pub fn has_stored(&self, generation: u64) -> Result<bool, StorageError> {
        Ok(Summary::load(&*self.storage)?.0 >= generation)
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }

    /// Storage, for a read that the cache could not answer.
    pub(super) fn missed(&self) -> &dyn Records {
        self.misses.fetch_add(1, Relaxed);
        &*self.storage
    }

    pub(super) fn load_node(&self, path: &str) -> Result<Option<Node>, StorageError> {
        Node::load(self.missed(), &self.acls, path)
    }

    pub(super) fn load_nodes(&self, paths: &[Path]) -> Result<Vec<Option<Node>>, StorageError> {
        self.misses.fetch_add(paths.len() as u64, Relaxed);
        let keys = Vec::from_iter(paths.iter().map(|path| keys::node(path)));
        let found = keys.iter().zip(self.storage.get_many(&keys)?);
        let read = |(key, value): (&keys::Key, Option<Vec<u8>>)| {
            value
                .map(|it| Node::from_record(key, &it, &self.acls))
                .transpose()
        };
        found.map(read).collect()
    }

    /// A node from memory or else from storage, with a shared copy of its path.
    /// For the writer only: anyone else could be overtaken by a change between the two.
    pub(super) fn published_node(
        &self,
        path: &str,
    ) -> Result<(Path, Option<Node>, Place), StorageError> {
        let published = self.read();
        if let Some((place, path, entry)) = published.cache.find(path) {
            return Ok((path.clone(), entry.node.clone(), place));
        }
        let is_absent = published.rules_out(path);
        drop(published);
        let node = if is_absent {
            None
        } else {
            self.load_node(path)?
        };
        Ok((path.into(), node, Place::UNKNOWN))
    }

    /// What follows the prefix in each stored key that has it.
    pub(super) fn load_names(&self, prefix: &[u8]) -> Result<Names, StorageError> {
        let mut names = Vec::new();
        self.missed().scan(prefix, |key, _| {
            names.push(keys::text_after(prefix, key)?.into());
            Ok(())
        })?;
        Ok(Names::from_iter(names))
    }
}

pub(super) enum Lookup<'a> {
    Present(&'a Node),
    Absent,
    Unknown,
}

impl Published {
    pub fn cache_bytes(&self) -> usize {
        self.cache.bytes()
    }

    /// What memory alone says of a path.
    #[inline]
    pub(super) fn lookup(&self, path: &str) -> Lookup<'_> {
        match self.cache.get(path) {
            Some(entry) => entry.node.as_ref().map_or(Lookup::Absent, Lookup::Present),
            None if self.rules_out(path) => Lookup::Absent,
            None => Lookup::Unknown,
        }
    }

    /// Whether a path that is not cached is known not to exist.
    fn rules_out(&self, path: &str) -> bool {
        !path::is_valid(path)
            || path::split(path).is_some_and(|(parent, name)| {
                self.cache.get(parent).is_some_and(|parent| {
                    parent.node.as_ref().is_none_or(|node| node.children == 0)
                        || parent.lacks_child(name)
                })
            })
    }

    /// Brings the result of [`Tree::load_names`] up to date.
    pub(super) fn correct(&self, prefix: &[u8], names: &mut Names) {
        for (key, exists) in self.unwritten.under(prefix) {
            let name = keys::text_after(prefix, key).expect("our own key");
            if exists {
                names.insert(name.into());
            } else {
                names.remove(name);
            }
        }
    }

    /// Gives the node's number among those that this generation changes. A new one gets `next`.
    pub(super) fn take(&mut self, change: &Change, place: Place, next: usize) -> usize {
        let path = &change.path;
        if let (Some(node), None) | (None, Some(node)) = (&change.before, &change.after) {
            let exists = change.after.is_some();
            self.unwritten.flip(keys::node(path), exists);
            for key in index_keys(path, node) {
                self.unwritten.flip(key, exists);
            }
            if let Some((parent, name)) = path::split(path) {
                self.cache.set_child(parent, name, exists);
            }
        }
        let revision = (self.unwritten.generation, next);
        self.cache
            .put_changed(path, place, change.after.clone(), revision)
    }
}

/// The keys that list a node, apart from its own. They never change in its life.
pub(super) fn index_keys(path: &str, node: &Node) -> impl Iterator<Item = keys::Key> + use<> {
    let by_lifetime = match node.lifetime() {
        Lifetime::Persistent => None,
        Lifetime::Ephemeral(session) => Some(keys::member(&keys::ephemerals(session), path)),
        Lifetime::Container | Lifetime::Ttl { .. } => Some(keys::member(keys::REAPABLE, path)),
    };
    by_lifetime
        .into_iter()
        .chain(quota::limited_by(path).map(|root| keys::member(keys::QUOTAS, root)))
}
