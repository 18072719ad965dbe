//! One trip to storage on behalf of the `TreeWriter`, which a driver makes on another thread.

use std::sync::Arc;

use super::key_scan::{KeyPage, PageStart};
use super::prefetch::{PrefetchId, Scanned};
use crate::tree::path::Path;
use crate::tree::{StorageError, Tree};

pub struct Load {
    pub(super) tree: Arc<Tree>,
    pub(super) prefetch: PrefetchId,
    pub(super) flushes: u64,
    pub(super) nodes: Vec<Path>,
    pub(super) pages: Vec<(Scanned, PageStart)>,
}

pub struct Loaded {
    pub(super) tree_number: u64,
    pub(super) prefetch: PrefetchId,
    /// How many flush batches had been stored when the load was asked for.
    pub(super) flushes: u64,
    pub(super) records: Vec<Option<Vec<u8>>>,
    pub(super) pages: Vec<(Scanned, KeyPage)>,
}

impl Load {
    /// Blocks on storage, for a time that does not grow with the tree.
    pub fn run(self) -> Result<Loaded, StorageError> {
        let mut pages = Vec::new();
        for (scanned, start) in self.pages {
            // What is read through a snapshot displaces nothing from the store's cache.
            let page = start.read(&*self.tree.storage.snapshot())?;
            let is_full = page.is_full();
            pages.push((scanned, page));
            if is_full {
                break;
            }
        }
        Ok(Loaded {
            tree_number: self.tree.storage.number(),
            prefetch: self.prefetch,
            flushes: self.flushes,
            records: self.tree.load_records(&self.nodes)?,
            pages,
        })
    }
}
