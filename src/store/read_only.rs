//! Reading a store without changing it, whether or not a server has it open.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use tempfile::TempDir;

use super::files::{self, AtPath, StoreError};
use super::layout::{LOG, TREES, has_log, require_parent};
use super::{Log, Trees};
use crate::config::StorageConfig;
use crate::tree::{self, Storage};

pub struct ReadOnlyStore {
    config: StorageConfig,
    log: Log,
    pub is_running: bool,
}

impl ReadOnlyStore {
    /// `None` if no log is there.
    pub fn open(config: &StorageConfig) -> Result<Option<Self>, StoreError> {
        require_parent(&config.data_dir, config.create_directories)?;
        require_parent(&config.data_log_dir, config.create_directories)?;
        let logs = config.data_log_dir.join(LOG);
        if !has_log(&config.data_dir.join(TREES), &logs)? {
            return Ok(None);
        }
        let is_running = files::is_locked(&logs);
        Ok(Some(Self {
            config: config.clone(),
            log: Log::open_with(&logs, config, is_running)?,
            is_running,
        }))
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// The tree as it is stored, from which the log goes on.
    pub fn tree(&mut self) -> Result<Arc<dyn Storage>, StoreError> {
        let config = &self.config;
        let (trees, logs) = (config.data_dir.join(TREES), config.data_log_dir.join(LOG));
        let number = self.log.tree().ok_or("it names no tree").at(&logs)?;
        let tree = Trees::new(trees.clone(), config).open_read_only(number)?;
        if self.is_running {
            // The tree may have passed the end that we saw.
            self.log = Log::open_with(&logs, config, true)?;
            if self.log.tree() != Some(number) {
                return Err(StoreError::new(&trees, "the server has replaced its tree"));
            }
        }
        self.log
            .check_against(tree::stored_zxid(&*tree).at(&trees)?)?;
        Ok(tree)
    }
}

/// A tree in the system's temporary directory, for looking at Java's files.
pub struct TempTree {
    pub tree: Arc<dyn Storage>,
    /// Declared last, so that it outlasts the tree.
    _directory: TempDir,
}

impl TempTree {
    pub fn create(config: &StorageConfig) -> Result<Self, StoreError> {
        let directory = tempfile::Builder::new()
            .prefix("ironkeeper-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .at(&std::env::temp_dir())?;
        let trees = Trees::new(directory.path().into(), config);
        Ok(Self {
            tree: trees.create_tree()?,
            _directory: directory,
        })
    }
}
