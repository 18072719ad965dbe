//! What the four-letter words, the AdminServer and the metrics share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use jute::Zxid;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::status_page::Timeline;
use crate::auth::Security;
use crate::config::Config;
use crate::server::Monitor;
use crate::server::status::{DiskStatus, Status};

/// Tools take the ZooKeeper version from the start of this, and some insist on the date's form.
pub const VERSION: &str = concat!(
    "3.9.7-ironkeeper-",
    env!("CARGO_PKG_VERSION"),
    ", built on ",
    env!("IRONKEEPER_BUILD_TIME"),
    " UTC"
);
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";
/// Java's default. The mask is only stored: `RUST_LOG` decides what is logged.
const TRACE_MASK: i64 = 306;

pub struct Admin {
    /// As at the start. [`Monitor::config`] has what a reload has changed.
    pub config: Config,
    pub security: Arc<Security>,
    pub monitor: Arc<Monitor>,
    pub trace_mask: AtomicI64,
    pub timeline: Mutex<Timeline>,
    pub restore_requests: mpsc::Sender<RestoreRequest>,
    /// One for each [`Cost`], so that a long listing delays no scrape.
    permits: [Arc<Semaphore>; 2],
}

#[derive(Clone, Copy)]
pub enum Cost {
    Fixed,
    /// The work grows with the number of watches, sessions or nodes.
    Listing,
}

/// Asks for the server to be stopped, restored and started again.
pub struct RestoreRequest {
    pub snapshot: PathBuf,
    pub allow_fuzzy: bool,
    /// Takes the zxid that the server starts from.
    pub outcome: oneshot::Sender<anyhow::Result<Zxid>>,
}

impl Admin {
    /// Whoever runs the server carries out the restores.
    pub fn new(
        config: Config,
        security: Arc<Security>,
        monitor: Arc<Monitor>,
    ) -> (Arc<Self>, mpsc::Receiver<RestoreRequest>) {
        let (restore_requests, receiver) = mpsc::channel(1);
        let admin = Self {
            config,
            security,
            monitor,
            trace_mask: TRACE_MASK.into(),
            timeline: Mutex::default(),
            restore_requests,
            permits: [2, 1].map(|count| Arc::new(Semaphore::new(count))),
        };
        (Arc::new(admin), receiver)
    }

    pub fn disk(&self) -> DiskStatus {
        self.monitor.disk(&self.config.storage)
    }

    /// `None` while the server serves no clients.
    pub fn serving_status(&self) -> Option<Status> {
        Some(self.monitor.status()).filter(|status| status.mode().is_some())
    }

    pub async fn permit(&self, cost: Cost) -> OwnedSemaphorePermit {
        let permit = self.permits[cost as usize].clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    /// Runs `job` on the blocking pool, of whose threads all such jobs take only a few.
    pub async fn run_blocking<T: Send + 'static>(
        self: Arc<Self>,
        cost: Cost,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let permit = self.permit(cost).await;
        match spawn_blocking(move || (job(&self), permit).0).await {
            Ok(result) => result,
            // The server is stopping.
            Err(_) => std::future::pending().await,
        }
    }
}
