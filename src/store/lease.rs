//! Which trees' directories are kept: the one that the log names, and those that are open.
//! Any other is unfinished or replaced, and is deleted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tracing::warn;

use super::files::{self, AtPath, StoreError};
use super::layout::{TREES, set_aside_directory};

pub struct Leases {
    pub directory: PathBuf,
    in_use: Mutex<TreesInUse>,
}

#[derive(Default)]
struct TreesInUse {
    /// `None` while it is not known which tree the log names, and then nothing is deleted.
    named: Option<u64>,
    /// Includes those that are being deleted.
    open: BTreeSet<u64>,
    deletes_in_background: bool,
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
    pub fn set_named(self: &Arc<Self>, named: Option<u64>) {
        self.sweep(|in_use| in_use.named = named);
    }

    pub fn aside(&self, number: u64) -> PathBuf {
        set_aside_directory(&self.directory.with_file_name(""), number)
    }

    pub fn delete_in_background(&self) {
        self.in_use.lock().deletes_in_background = true;
    }

    /// Says whether the tree had a place to go to.
    fn move_aside(&self, number: u64) -> Result<bool, StoreError> {
        let path = files::path_of(&self.directory, number);
        let aside = self.aside(number).join(TREES);
        let is_wanted = aside.try_exists().at(&aside)?;
        if is_wanted {
            fs::rename(&path, files::path_of(&aside, number)).at(&path)?;
            files::sync_directory(&aside)?;
        }
        Ok(is_wanted)
    }

    fn discard(self: &Arc<Self>, number: u64, in_use: &mut TreesInUse) -> Result<(), StoreError> {
        let path = files::path_of(&self.directory, number);
        if self.move_aside(number)? {
            return Ok(());
        }
        if !in_use.deletes_in_background {
            return fs::remove_dir_all(&path).at(&path);
        }
        let leases = self.clone();
        let delete = move || {
            if let Err(cause) = delete_slowly(&files::path_of(&leases.directory, number)) {
                warn!("cannot delete an unused tree: {cause}");
            }
            leases.in_use.lock().open.remove(&number);
        };
        thread::Builder::new().spawn(delete).at(&path)?;
        in_use.open.insert(number);
        Ok(())
    }

    /// Makes the change, then deletes the trees that are no longer in use.
    fn sweep(self: &Arc<Self>, change: impl FnOnce(&mut TreesInUse)) {
        let in_use = &mut *self.in_use.lock();
        change(in_use);
        let Some(named) = in_use.named else {
            return;
        };
        let swept = files::numbered(&self.directory).and_then(|mut unused| {
            unused.retain(|it| *it != named && !in_use.open.contains(it));
            (unused.into_iter()).try_for_each(|number| self.discard(number, in_use))
        });
        if let Err(cause) = swept {
            warn!("cannot delete an unused tree: {cause}");
        }
    }
}

fn delete_slowly(tree: &Path) -> Result<(), StoreError> {
    for entry in fs::read_dir(tree).at(tree)? {
        let pause = files::delete_with_pause(&entry.at(tree)?.path())?;
        thread::sleep(pause);
    }
    fs::remove_dir(tree).at(tree)
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases
            .sweep(|in_use| _ = in_use.open.remove(&self.number));
    }
}
