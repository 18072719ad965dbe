//! The log and the tree on disk. `docs/storage.md` describes the files.

pub mod files;
mod log;
mod read_only;
mod rocks;
pub mod rocks_manifest;
#[cfg(test)]
mod tests;
mod trees;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use files::Context;
pub use files::{StoreError, apply as change_file, remove as remove_file};
pub use log::{Log, LogReader, MigrationState};
pub use read_only::{Reading, Scratch};
pub use trees::Trees;

use crate::config::StorageConfig;
use crate::tree::Storage;

pub const TREES: &str = "ironkeeper-tree";
pub const LOG: &str = "ironkeeper-log";

/// RocksDB's share of the memory budget.
const ROCKSDB_SHARE: usize = 4;

pub struct Store {
    pub log: Log,
    pub tree: Arc<dyn Storage>,
    pub trees: Arc<Trees>,
    /// What is left of the memory budget for the tree's own cache.
    pub spare_bytes: usize,
    /// Keeps other servers out of both directories.
    pub locks: [File; 2],
}

/// A store that is locked, and whose tree is not yet open or made.
pub struct Directories {
    pub log: Log,
    pub trees: Arc<Trees>,
    paths: [PathBuf; 2],
    spare_bytes: usize,
    locks: [File; 2],
}

impl Directories {
    pub fn lock(config: &StorageConfig) -> Result<Self, StoreError> {
        let trees = own_directory(&config.data_dir, TREES, config.create_directories)?;
        let logs = own_directory(&config.data_log_dir, LOG, config.create_directories)?;
        let locks = [files::lock(&trees)?, files::lock(&logs)?];
        if !has_log(&trees, &logs)? {
            Log::create(&logs)?;
        }
        let rocksdb_bytes = config.cache_bytes / ROCKSDB_SHARE;
        Ok(Self {
            log: Log::open(&logs, config)?,
            trees: Trees::new(trees.clone(), rocksdb_bytes),
            paths: [trees, logs],
            spare_bytes: config.cache_bytes - rocksdb_bytes,
            locks,
        })
    }

    /// A tree to fill and install. Those that earlier attempts have left are deleted.
    pub fn create_tree(&self) -> Result<Arc<dyn Storage>, StoreError> {
        // If the named tree is not here, the others belong to another log.
        let named = self.log.tree();
        if named.is_none_or(|number| files::path_of(&self.paths[0], number).is_dir()) {
            self.trees.keep_only(named);
        }
        self.trees.create_tree()
    }

    /// Opens the tree that the log names, or begins an empty history.
    pub fn open(mut self) -> Result<Store, StoreError> {
        let tree = match self.log.tree() {
            Some(number) => self.trees.open(number)?,
            None => {
                let tree = self.create_tree()?;
                self.trees
                    .install(&mut self.log, &*tree, jute::Zxid::ZERO, None)?;
                tree
            }
        };
        Ok(Store {
            log: self.log,
            tree,
            trees: self.trees,
            spare_bytes: self.spare_bytes,
            locks: self.locks,
        })
    }

    /// After a refusal, removes the directories if they have never held a history.
    pub fn abandon(self) -> Result<(), StoreError> {
        if self.log.tree().is_none() && files::numbered(&self.paths[0])?.is_empty() {
            for path in &self.paths {
                fs::remove_dir_all(path).at(path)?;
            }
        }
        Ok(())
    }
}

/// The log's manifest comes first, and names the tree only once that is whole. So either one
/// found without the other means that a directory was lost or is not the right one.
fn has_log(trees: &Path, logs: &Path) -> Result<bool, StoreError> {
    if logs.try_exists().at(logs)? && Log::exists(logs)? {
        return Ok(true);
    }
    if trees.try_exists().at(trees)?
        && let Some(tree) = files::numbered(trees)?.first()
    {
        let cause = format!("its log is not in {}; is dataLogDir right?", logs.display());
        return Err(StoreError::new(&files::path_of(trees, *tree), cause));
    }
    Ok(false)
}

fn own_directory(parent: &Path, name: &str, may_create: bool) -> Result<PathBuf, StoreError> {
    require_parent(parent, may_create)?;
    let path = parent.join(name);
    files::create_directory(&path)?;
    Ok(path)
}

fn require_parent(parent: &Path, may_create: bool) -> Result<(), StoreError> {
    let cause = "it does not exist, and datadir.autocreate is false";
    match may_create || parent.is_dir() {
        true => Ok(()),
        false => Err(StoreError::new(parent, cause)),
    }
}
