//! Counting a node's descendants. That takes too long to hold a ticket, so the count is of one
//! stored generation, and the writer adds each later one to it before forgetting that.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::path::Path;
use super::published::Summary;
use super::{Published, Records, StorageError, Tree, keys};

pub(super) struct DescendantCount {
    pub path: Path,
    /// The one that was scanned.
    generation: u64,
    count: AtomicI64,
}

impl DescendantCount {
    /// Scans a snapshot that was made under the ticket, which it gives up first.
    pub fn take(
        tree: &Tree,
        snapshot: &dyn Records,
        path: Path,
        ticket: Arc<()>,
    ) -> Result<Arc<Self>, StorageError> {
        let tally = Arc::new(Self {
            path,
            generation: Summary::load(snapshot)?.0,
            count: 0.into(),
        });
        let mut published = tree.write();
        published.tallies.retain(|other| other.strong_count() > 0);
        published.tallies.push(Arc::downgrade(&tally));
        drop((published, ticket));

        let mut stored = 0;
        for prefix in keys::descendants(&tally.path) {
            snapshot.scan(&prefix, |_, _| {
                stored += 1;
                Ok(())
            })?;
        }
        tally.count.fetch_add(stored, Relaxed);
        Ok(tally)
    }

    pub fn current(&self, published: &Published) -> i64 {
        self.count.load(Relaxed) + self.growth(published, u64::MAX)
    }

    fn growth(&self, published: &Published, through: u64) -> i64 {
        let generations = self.generation + 1..=through;
        let growth = keys::descendants(&self.path)
            .map(|prefix| published.unwritten.growth(&generations, &prefix));
        growth.iter().sum()
    }
}

impl Published {
    /// Call it just before a generation is retired.
    pub(super) fn keep_tallies(&self, retiring: u64) {
        for tally in self.tallies.iter().filter_map(|tally| tally.upgrade()) {
            tally.count.fetch_add(tally.growth(self, retiring), Relaxed);
        }
    }
}
