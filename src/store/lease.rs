//! Which trees' directories are kept: the one that the log names, and those that are open.
//! Any other is unfinished or replaced, and is deleted.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::files::{self, AtPath, StoreError};
use super::layout::TREES;

pub struct Leases {
    pub directory: PathBuf,
    in_use: Mutex<TreesInUse>,
}

#[derive(Default)]
struct TreesInUse {
    /// `None` while it is not known which tree the log names, and then nothing is deleted.
    named: Option<u64>,
    open: BTreeSet<u64>,
}

/// Keeps a tree's directory for as long as the tree is open.
pub struct Lease {
    leases: Arc<Leases>,
    pub number: u64,
    pub path: PathBuf,
}

impl Leases {
    pub fn new(directory: PathBuf) -> Arc<Self> {
        let in_use = Mutex::default();
        Arc::new(Self { directory, in_use })
    }

    pub fn lease(self: &Arc<Self>, number: u64) -> Lease {
        self.in_use.lock().open.insert(number);
        Lease {
            leases: self.clone(),
            number,
            path: files::path_of(&self.directory, number),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_use.lock().open.is_empty()
    }

    /// Notes which tree the log names, or that this is in doubt.
    pub fn set_named(&self, named: Option<u64>) {
        self.sweep(|in_use| in_use.named = named);
    }

    /// Where a tree that is set aside goes, in place of being deleted.
    pub fn aside(&self, number: u64) -> PathBuf {
        self.directory
            .with_file_name(format!("ironkeeper-set-aside-{number:016x}"))
    }

    fn discard(&self, number: u64) -> Result<(), StoreError> {
        let path = files::path_of(&self.directory, number);
        let aside = self.aside(number).join(TREES);
        if !aside.try_exists().at(&aside)? {
            return fs::remove_dir_all(&path).at(&path);
        }
        fs::rename(&path, files::path_of(&aside, number)).at(&path)?;
        files::sync_directory(&aside)
    }

    /// Makes the change, then deletes the trees that are no longer in use.
    fn sweep(&self, change: impl FnOnce(&mut TreesInUse)) {
        let in_use = &mut *self.in_use.lock();
        change(in_use);
        let Some(named) = in_use.named else {
            return;
        };
        let swept = files::numbered(&self.directory).and_then(|numbers| {
            let unused = numbers.into_iter();
            let mut unused = unused.filter(|it| *it != named && !in_use.open.contains(it));
            unused.try_for_each(|number| self.discard(number))
        });
        if let Err(cause) = swept {
            warn!("cannot delete an unused tree: {cause}");
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases
            .sweep(|in_use| _ = in_use.open.remove(&self.number));
    }
}
