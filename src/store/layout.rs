//! The two directories of a store, in `dataDir` and `dataLogDir`.

use std::path::{Path, PathBuf};

use super::Log;
use super::files::{self, AtPath, StoreError};

pub const TREES: &str = "ironkeeper-tree";
/// Inside `TREES`, so that whoever moves or wipes the tree takes its history along.
pub const HISTORY: &str = "history";
pub const LOG: &str = "ironkeeper-log";

/// The log's manifest comes first, and names the tree only once that is whole. So either one
/// found without the other means that a directory was lost or is not the right one.
pub fn has_log(trees: &Path, logs: &Path) -> Result<bool, StoreError> {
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

/// Where a tree that is set aside goes, in place of being deleted.
pub fn set_aside_directory(data_dir: &Path, tree: u64) -> PathBuf {
    data_dir.join(format!("ironkeeper-set-aside-{tree:016x}"))
}

pub fn own_directory(parent: &Path, name: &str, may_create: bool) -> Result<PathBuf, StoreError> {
    require_parent(parent, may_create)?;
    let path = parent.join(name);
    files::create_directory(&path)?;
    Ok(path)
}

pub fn require_parent(parent: &Path, may_create: bool) -> Result<(), StoreError> {
    let cause = "it does not exist, and datadir.autocreate is false";
    match may_create || parent.is_dir() {
        true => Ok(()),
        false => Err(StoreError::new(parent, cause)),
    }
}
