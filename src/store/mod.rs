//! The log and the tree on disk (Java's `FileTxnSnapLog`). `docs/storage.md` describes the files.

pub mod files;
mod history;
mod last_backup;
mod layout;
mod lease;
mod live_files;
mod log;
mod read_only;
mod rocks;
pub mod rocks_manifest;
mod tables;
#[cfg(test)]
mod tests;
mod trees;
mod watchdog;

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use files::AtPath;
pub use files::{StoreError, apply as change_file, remove as remove_file, replace_private};
pub use history::{HistoryFiles, HistoryRange, HistoryWriter, Page, Scan};
pub use last_backup::{last_backup_age, note_backup};
pub use layout::{HISTORY, LOG, TREES};
use layout::{has_log, own_directory};
pub use live_files::LiveFiles;
pub use log::{Log, LogReader, MigrationState, Recycler};
pub use read_only::{ReadOnlyStore, TempTree};
pub use trees::{Trees, tree_memory_bytes};
pub use watchdog::DiskWatchdog;

use crate::config::StorageConfig;
use crate::tree::Storage;

pub struct Store {
    pub log: Log,
    pub tree: Arc<dyn Storage>,
    pub trees: Arc<Trees>,
    /// Keeps other servers out of both directories.
    pub locks: [File; 2],
}

/// A store that is locked, and whose tree is not yet open or made.
pub struct Directories {
    pub log: Log,
    pub trees: Arc<Trees>,
    paths: [PathBuf; 2],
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
        let paths = [trees.clone(), logs];
        let trees = Arc::new(Trees::new(trees, config));
        Ok(Self {
            log: Log::open(&paths[1], config)?,
            trees,
            paths,
            locks,
        })
    }

    /// A tree to fill and install. The trees that earlier attempts have left are deleted.
    pub fn create_tree(&self) -> Result<Arc<dyn Storage>, StoreError> {
        // If the named tree is not here, the others belong to another log.
        let named = self.log.tree();
        if named.is_none_or(|number| files::path_of(&self.paths[0], number).is_dir()) {
            self.trees.leases.set_named(Some(named.unwrap_or(0)));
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
