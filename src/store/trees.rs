//! Opening, creating and replacing the stored tree.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use jute::{Epoch, Zxid};
use tracing::warn;

use super::Log;
use super::files::{self, AtPath, StoreError};
use super::layout::{LOG, TREES};
use super::lease::Leases;
use super::rocks::RocksTree;
use crate::config::StorageConfig;
use crate::tree::{self, Storage};

/// RocksDB's share of the memory budget.
const ROCKSDB_SHARE: usize = 4;

/// What RocksDB leaves of the memory budget for the tree's own cache.
pub fn tree_memory_bytes(config: &StorageConfig) -> usize {
    config.cache_bytes - config.cache_bytes / ROCKSDB_SHARE
}

pub struct Trees {
    pub(super) leases: Arc<Leases>,
    memory_bytes: AtomicUsize,
}

impl Trees {
    pub(super) fn new(directory: PathBuf, config: &StorageConfig) -> Self {
        Self {
            leases: Leases::new(directory),
            memory_bytes: (config.cache_bytes / ROCKSDB_SHARE).into(),
        }
    }

    /// Gives RocksDB its share of a new memory budget, in this tree and in those that follow it.
    pub fn resize_cache(&self, tree: &dyn Storage, config: &StorageConfig) {
        (self.memory_bytes).store(config.cache_bytes / ROCKSDB_SHARE, Relaxed);
        tree.resize_cache(self.memory_bytes());
    }

    fn memory_bytes(&self) -> usize {
        self.memory_bytes.load(Relaxed)
    }

    /// Opens the tree that the log names.
    pub(super) fn open(&self, number: u64) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = RocksTree::open(self.leases.lease(number), self.memory_bytes())?;
        self.leases.set_named(Some(number));
        Ok(Arc::new(tree))
    }

    pub(super) fn open_read_only(&self, number: u64) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = RocksTree::open_read_only(self.leases.lease(number), self.memory_bytes())?;
        Ok(Arc::new(tree))
    }

    pub fn are_closed(&self) -> bool {
        self.leases.is_empty()
    }

    /// From now on, no thread that lets go of a tree waits for its deletion.
    pub fn delete_in_background(&self) {
        self.leases.delete_in_background();
    }

    /// A tree without a record. It is deleted when dropped, unless it is installed.
    pub fn create_empty_tree(&self) -> Result<Arc<dyn Storage>, StoreError> {
        let lease = self.leases.lease(files::random_number());
        let tree = RocksTree::create(lease, self.memory_bytes())?;
        files::sync_directory(&self.leases.directory)?;
        Ok(Arc::new(tree))
    }

    /// Like [`Self::create_empty_tree`], with a new server's nodes.
    pub fn create_tree(&self) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = self.create_empty_tree()?;
        tree::initialize(&*tree).at(&self.leases.directory)?;
        Ok(tree)
    }

    /// In one step: empties the log, makes it go on from this tree, and enters the epoch.
    pub fn install(
        &self,
        log: &mut Log,
        tree: &dyn Storage,
        base: Zxid,
        epoch: Option<Epoch>,
    ) -> Result<(), StoreError> {
        self.leases.set_named(None);
        log.restart(tree.number(), base, epoch)?;
        self.leases.set_named(Some(tree.number()));
        Ok(())
    }

    /// Makes a data directory of the log and of the tree that it names. The tree moves there when
    /// it would otherwise be deleted.
    pub fn set_aside(&self, log: &Log) -> Result<(), StoreError> {
        let aside = self
            .leases
            .aside(log.tree().expect("a running server has a tree"));
        log.copy_to(&aside.join(LOG))?;
        files::create_directory(&aside.join(TREES))?;
        warn!(directory = ?aside, "a snapshot replaces data that no other member may have, so \
            that is set aside. `ironkeeper inspect` reads it; delete it when it is not wanted");
        Ok(())
    }
}
