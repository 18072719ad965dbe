//! The trees' directories. The log names one of them; any other is unfinished or replaced.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use jute::{Epoch, Zxid};
use parking_lot::Mutex;
use tracing::warn;

use super::files::{self, Context, StoreError};
use super::rocks::RocksTree;
use super::{LOG, Log, TREES};
use crate::tree::{self, Storage};

pub struct Trees {
    directory: PathBuf,
    memory_bytes: usize,
    wanted: Mutex<Wanted>,
}

#[derive(Default)]
struct Wanted {
    /// `None` while it is not known which tree the log names, and then nothing is deleted.
    named: Option<u64>,
    open: BTreeSet<u64>,
}

/// Keeps a tree's directory for as long as the tree is open.
pub(super) struct Lease {
    trees: Arc<Trees>,
    pub number: u64,
    pub path: PathBuf,
}

impl Trees {
    pub(super) fn new(directory: PathBuf, memory_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            directory,
            memory_bytes,
            wanted: Mutex::default(),
        })
    }

    /// Opens the tree that the log names.
    pub(super) fn open(self: &Arc<Self>, number: u64) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = RocksTree::open(self.lease(number), self.memory_bytes)?;
        self.sweep(|wanted| wanted.named = Some(number));
        Ok(Arc::new(tree))
    }

    pub(super) fn open_read_only(
        self: &Arc<Self>,
        number: u64,
    ) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = RocksTree::open_read_only(self.lease(number), self.memory_bytes)?;
        Ok(Arc::new(tree))
    }

    pub fn are_closed(&self) -> bool {
        self.wanted.lock().open.is_empty()
    }

    /// Deletes what unfinished work has left. The log names this tree, or none.
    pub(super) fn keep_only(&self, named: Option<u64>) {
        self.sweep(|wanted| wanted.named = Some(named.unwrap_or(0)));
    }

    /// A tree with a new server's nodes. It is deleted when dropped, unless it is installed.
    pub fn create_tree(self: &Arc<Self>) -> Result<Arc<dyn Storage>, StoreError> {
        let tree = RocksTree::create(self.lease(files::random_number()), self.memory_bytes)?;
        tree::initialize(&tree).at(&self.directory)?;
        files::sync_directory(&self.directory)?;
        Ok(Arc::new(tree))
    }

    /// In one step: empties the log, makes it go on from this tree, and enters the epoch.
    pub fn install(
        &self,
        log: &mut Log,
        tree: &dyn Storage,
        base: Zxid,
        epoch: Option<Epoch>,
    ) -> Result<(), StoreError> {
        self.wanted.lock().named = None;
        log.restart(tree.number(), base, epoch)?;
        self.sweep(|wanted| wanted.named = Some(tree.number()));
        Ok(())
    }

    /// Makes a data directory of the log and of the tree that it names. The tree moves there when
    /// it would otherwise be deleted.
    pub fn set_aside(&self, log: &Log) -> Result<(), StoreError> {
        let aside = self.aside(log.tree().expect("a running server has a tree"));
        log.copy_to(&aside.join(LOG))?;
        files::create_directory(&aside.join(TREES))?;
        warn!(directory = ?aside, "a snapshot replaces data that no other member may have, so \
            that is set aside. `ironkeeper inspect` reads it; delete it when it is not wanted");
        Ok(())
    }

    fn aside(&self, number: u64) -> PathBuf {
        self.directory
            .with_file_name(format!("ironkeeper-set-aside-{number:016x}"))
    }

    fn discard(&self, number: u64) -> Result<(), StoreError> {
        let (path, aside) = (
            files::path_of(&self.directory, number),
            self.aside(number).join(TREES),
        );
        if !aside.try_exists().at(&aside)? {
            return fs::remove_dir_all(&path).at(&path);
        }
        fs::rename(&path, files::path_of(&aside, number)).at(&path)?;
        files::sync_directory(&aside)
    }

    fn lease(self: &Arc<Self>, number: u64) -> Lease {
        self.wanted.lock().open.insert(number);
        Lease {
            trees: self.clone(),
            number,
            path: files::path_of(&self.directory, number),
        }
    }

    /// Makes the change, then deletes the trees that are no longer wanted.
    fn sweep(&self, change: impl FnOnce(&mut Wanted)) {
        let wanted = &mut *self.wanted.lock();
        change(wanted);
        let Some(named) = wanted.named else {
            return;
        };
        let swept = files::numbered(&self.directory).and_then(|numbers| {
            let unwanted = numbers.into_iter();
            let mut unwanted = unwanted.filter(|it| *it != named && !wanted.open.contains(it));
            unwanted.try_for_each(|number| self.discard(number))
        });
        if let Err(cause) = swept {
            warn!("cannot delete an unused tree: {cause}");
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.trees
            .sweep(|wanted| _ = wanted.open.remove(&self.number));
    }
}
