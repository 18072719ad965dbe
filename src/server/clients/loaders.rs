//! The threads that read storage for connections whose reads miss the cache.

use std::io;
use std::sync::Arc;

use rustix::process::setpriority_process;
use rustix::thread::gettid;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

use crate::session::{Connection, Lane};
use crate::tree::{Loads, Missing, StorageError};

/// Bounds how many misses read the disk at once.
const MAX_THREADS: usize = 16;
/// The loader threads give way to cached reads and to writes, and so must hold no lock that those need.
const NICENESS: i32 = 10;

/// Some threads are kept from batches and scans, so that a lone miss does not queue behind those.
const MAX_BATCHES: usize = 12;

pub struct Loaders {
    runtime: Option<Runtime>,
    batches: Semaphore,
}

impl Loaders {
    pub fn new() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .max_blocking_threads(MAX_THREADS)
            .thread_name("loader")
            .on_thread_start(|| {
                // It fails only where the whole process is nicer already.
                let _ = setpriority_process(Some(gettid()), NICENESS);
            })
            .build()?;
        Ok(Self {
            runtime: Some(runtime),
            batches: Semaphore::new(MAX_BATCHES),
        })
    }

    /// Answers the reads that are due, like [`Connection::load`].
    pub async fn load(&self, connection: &Arc<Connection>) -> io::Result<Result<(), StorageError>> {
        let (runtime, tree) = (
            self.runtime.as_ref().expect("it is not dropped"),
            &connection.service.tree,
        );
        let mut loads = Loads::new(tree);
        while let Err(missing) = connection.answer_from(Lane::Waiting, &loads) {
            let is_brief = matches!(missing[..], [Missing::Node(_) | Missing::Data(_)]);
            let _permit = self.batches.acquire_many((!is_brief).into()).await;
            let tree = tree.clone();
            let fetch = move || loads.fetch(&tree, missing).map(|()| loads);
            loads = match runtime.spawn_blocking(fetch).await? {
                Ok(loads) => loads,
                Err(failure) => return Ok(Err(failure)),
            };
        }
        loads.share(tree);
        Ok(Ok(()))
    }
}

impl Drop for Loaders {
    /// A task may not wait for threads.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
