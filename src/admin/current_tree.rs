//! Brings the stored tree up to date, for those who read it whole.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::server::Monitor;
use crate::tree::{StorageError, Tree};

const FLUSH_POLL: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(60);
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StaleTree {
    #[error("it has no leader, or has lost touch with it, so its tree may be out of date")]
    NoLeader,
    #[error("it has not caught up with a leader and its quorum in {SYNC_TIMEOUT:?}")]
    Behind,
    #[error("its tree was not stored: its disk is too slow")]
    NotStored,
    #[error("its stored tree cannot be read: {0}")]
    Unreadable(StorageError),
}

/// Waits until this server has applied every write that any member has acknowledged so far.
pub async fn await_sync(monitor: &Monitor) -> Result<Arc<Tree>, StaleTree> {
    let synced = timeout(SYNC_TIMEOUT, monitor.sync()).await;
    let synced = synced.map_err(|_| StaleTree::Behind)?;
    (synced.and_then(|()| monitor.tree())).ok_or(StaleTree::NoLeader)
}

/// Waits until storage has every write that this server has acknowledged so far.
pub async fn await_flush(monitor: &Monitor, tree: &Arc<Tree>) -> Result<(), StaleTree> {
    // Even an empty batch is a table, and brings the next compaction nearer. Damage is fatal there.
    let checked = tree.clone();
    if let Ok(Ok(true)) = spawn_blocking(move || checked.is_stored()).await {
        return Ok(());
    }
    let (batch, began) = (tree.request_flush(), Instant::now());
    monitor.wake_writer();
    loop {
        let flushing = tree.clone();
        match spawn_blocking(move || flushing.has_flushed(batch)).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Err(cause)) => return Err(StaleTree::Unreadable(cause)),
            _ => {}
        }
        // A restore cannot replace the tree while this call holds it.
        if !monitor.last_tree().is_some_and(|it| Arc::ptr_eq(&it, tree)) {
            return Err(StaleTree::NoLeader);
        }
        if began.elapsed() > FLUSH_TIMEOUT {
            return Err(StaleTree::NotStored);
        }
        sleep(FLUSH_POLL).await;
    }
}
