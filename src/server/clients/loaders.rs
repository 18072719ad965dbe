//! The threads that read storage for connections whose reads miss the cache.
//!
//! A connection has one step of its load under way at a time, and steps are served in the order of
//! their arrival. So connections take turns, however much each of them needs.

use std::io;
use std::sync::Arc;

use rustix::process::setpriority_process;
use rustix::thread::gettid;
use tokio::runtime;
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::task::spawn_blocking;

use crate::net::ThreadPool;
use crate::session::{Budget, Connection};
use crate::tree::{Fetch, Fetched, Loads, StorageError, Tree};

/// Bounds how many misses read the disk at once.
const MAX_THREADS: usize = 16;
/// The loader threads give way to cached reads and to writes, and so must hold no lock that those need.
const NICENESS: i32 = 10;

/// Some threads are kept from batches and scans, so that a lone miss does not queue behind those.
const MAX_BATCHES: usize = 12;

/// Once all loads together hold this much, only one long load goes on at a time.
const BUDGET_BYTES: usize = 64 << 20;
/// Putting more than this into the cache takes too long for a connection's thread.
const MAX_BRIEFLY_SHARED_BYTES: usize = 1 << 20;

pub struct Loaders {
    threads: ThreadPool,
    batches: Semaphore,
    budget: Arc<Budget>,
    /// Held by the one load that goes beyond the budget, so that long loads never all wait.
    overdraft: Mutex<()>,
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
            threads: runtime.into(),
            batches: Semaphore::new(MAX_BATCHES),
            budget: Budget::new(BUDGET_BYTES),
            overdraft: Mutex::new(()),
        })
    }

    /// Answers reads that are due, like [`Connection::load`].
    pub async fn load(&self, connection: &Arc<Connection>) -> io::Result<Result<(), StorageError>> {
        let tree = &connection.service.tree;
        let (mut loads, mut share, mut overdraft) = (Loads::new(tree), self.budget.share(), None);
        while let Err(missing) = connection.answer_from(&loads)
            && !loads.is_spent()
        {
            loads.want(missing);
            while loads.wants_more() {
                share.set(loads.bytes());
                if overdraft.is_none() && share.blocks_others() && connection.may_wait() {
                    overdraft = Some(lock(&self.overdraft, &mut loads).await);
                }
                let turn = loads.next_turn(tree);
                let _turn = match &turn {
                    // Nobody would get the result of this scan.
                    Some(_) if connection.is_closed() => break,
                    Some(turn) => Some(lock(turn, &mut loads).await),
                    None => None,
                };
                let Some(fetch) = loads.next_fetch(tree) else {
                    break;
                };
                let fetched = self.run(fetch, tree.clone()).await?;
                if let Err(failure) = fetched.and_then(|it| loads.add(tree, it)) {
                    return Ok(Err(failure));
                }
            }
        }
        if loads.bytes() <= MAX_BRIEFLY_SHARED_BYTES {
            loads.share(tree);
        } else {
            let tree = tree.clone();
            spawn_blocking(move || loads.share(&tree)).await?;
        }
        Ok(Ok(()))
    }

    async fn run(
        &self,
        fetch: Fetch,
        tree: Arc<Tree>,
    ) -> io::Result<Result<Fetched, StorageError>> {
        let _permit = self.batches.acquire_many((!fetch.is_brief()).into()).await;
        Ok(self
            .threads
            .spawn_blocking(move || fetch.run(&tree))
            .await?)
    }
}

/// Another client decides how long this waits, so the read pin is not held meanwhile.
async fn lock<'a>(mutex: &'a Mutex<()>, loads: &mut Loads) -> MutexGuard<'a, ()> {
    if let Ok(guard) = mutex.try_lock() {
        return guard;
    }
    loads.release_pin();
    mutex.lock().await
}
