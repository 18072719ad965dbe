//! The log and the tree on disk. `docs/storage.md` describes the files.

mod files;
mod log;
mod rocks;
mod rocks_manifest;
#[cfg(test)]
mod tests;
mod trees;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

pub use files::{StoreError, apply as change_file, remove as remove_file};
pub use log::{Log, LogReader};
pub use trees::Trees;

use crate::config::StorageConfig;
use crate::tree::Storage;

const TREES: &str = "ironkeeper-tree";
const LOG: &str = "ironkeeper-log";
const JAVA_DATA: &str = "version-2";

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

impl Store {
    pub fn open(config: &StorageConfig) -> Result<Self, StoreError> {
        let trees = own_directory(&config.data_dir, TREES, config.create_directories)?;
        let logs = own_directory(&config.data_log_dir, LOG, config.create_directories)?;
        let locks = [files::lock(&trees)?, files::lock(&logs)?];

        // The log's manifest comes first, and names the tree only once that is whole. So either
        // one found without the other means that a directory was lost or is not the right one.
        if !Log::exists(&logs)? {
            if let Some(tree) = files::numbered(&trees)?.first() {
                let cause = format!("its log is not in {}; is dataLogDir right?", logs.display());
                return Err(StoreError::new(&files::path_of(&trees, *tree), cause));
            }
            Log::create(&logs)?;
        }
        let mut log = Log::open(&logs, config)?;

        let rocksdb_bytes = config.cache_bytes / ROCKSDB_SHARE;
        let trees = Trees::new(trees, rocksdb_bytes);
        let tree = match log.tree() {
            Some(number) => trees.open(number)?,
            None => {
                let tree = trees.plant()?;
                trees.install(&mut log, &*tree, jute::Zxid::ZERO, None)?;
                tree
            }
        };
        Ok(Self {
            log,
            tree,
            trees,
            spare_bytes: config.cache_bytes - rocksdb_bytes,
            locks,
        })
    }
}

fn own_directory(
    parent: &Path,
    name: &str,
    may_create: bool,
) -> Result<std::path::PathBuf, StoreError> {
    if !may_create && !parent.is_dir() {
        return Err(StoreError::new(
            parent,
            "it does not exist, and datadir.autocreate is false",
        ));
    }
    let java = parent.join(JAVA_DATA);
    if java
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(StoreError::new(
            &java,
            "it holds Java ZooKeeper's data, which cannot be read yet",
        ));
    }
    let path = parent.join(name);
    files::create_directory(&path)?;
    Ok(path)
}
