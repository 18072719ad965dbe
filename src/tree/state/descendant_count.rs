//! Counting a node's descendants. The scan takes too long to hold a read pin, so it counts as of
//! one flush batch, and the `TreeWriter` adds each later batch before retiring it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::unwritten::Unwritten;
use crate::tree::path::Path;
use crate::tree::{Records, StorageError, Summary, keys};

pub struct DescendantCount {
    pub path: Path,
    /// The last batch that the scanned snapshot holds.
    scanned_batch: u64,
    count: AtomicI64,
}

impl DescendantCount {
    pub fn new(path: Path, snapshot: &dyn Records) -> Result<Self, StorageError> {
        Ok(Self {
            path,
            scanned_batch: Summary::load(snapshot)?.0,
            count: 0.into(),
        })
    }

    pub fn scan(&self, snapshot: &dyn Records) -> Result<(), StorageError> {
        let mut stored = 0;
        for prefix in keys::descendants(&self.path) {
            snapshot.for_each(&prefix, |_, _| {
                stored += 1;
                Ok(())
            })?;
        }
        self.count.fetch_add(stored, Relaxed);
        Ok(())
    }

    pub fn current(&self, unwritten: &Unwritten) -> i64 {
        self.count.load(Relaxed) + self.growth(unwritten, u64::MAX)
    }

    /// Call it just before the batch is retired.
    pub fn add_batch(&self, unwritten: &Unwritten, batch: u64) {
        self.count.fetch_add(self.growth(unwritten, batch), Relaxed);
    }

    fn growth(&self, unwritten: &Unwritten, through: u64) -> i64 {
        let batches = self.scanned_batch + 1..=through;
        let growth = keys::descendants(&self.path).map(|it| unwritten.growth(&batches, &it));
        growth.iter().sum()
    }
}
