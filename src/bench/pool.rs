//! All the workers of a run, which go through each phase together.

use std::sync::Arc;

use anyhow::{Context, Result};
use jute::OpCode;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinSet;

use super::options::Options;
use super::progress::Progress;
use super::worker::Worker;
use crate::client::Session;

/// Fewer than the 50 connections that Java lets wait for an accept.
const HANDSHAKES_AT_ONCE: usize = 32;

/// A worker that one task has to itself, until the task ends.
pub type LockedWorker = OwnedMutexGuard<Worker>;

#[derive(Default)]
pub struct WorkerPool {
    workers: Vec<Arc<Mutex<Worker>>>,
    pub progress: Arc<Progress>,
}

impl WorkerPool {
    pub async fn open(options: &Options, connections: u16) -> Result<Self> {
        let mut addresses = options.servers.iter().cycle().take(connections.into());
        let (mut pool, mut opening) = (Self::default(), JoinSet::new());
        loop {
            for address in addresses.by_ref().take(HANDSHAKES_AT_ONCE - opening.len()) {
                let (address, timeout) = (address.clone(), options.timeout);
                opening.spawn(async move {
                    let session = Session::open(&address, timeout).await;
                    session.with_context(|| server(&address))
                });
            }
            let Some(session) = opening.join_next().await else {
                return Ok(pool);
            };
            let worker = Worker::new(session??, options.into(), pool.progress.clone());
            pool.workers.push(Arc::new(worker.into()));
        }
    }

    pub fn any_worker(&self) -> LockedWorker {
        lock(&self.workers[0])
    }

    /// Runs a task for each worker, and returns all their results or the first failure.
    pub async fn each<T, F>(&self, mut task: impl FnMut(LockedWorker) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (mut tasks, mut results) = (JoinSet::new(), Vec::new());
        for worker in &self.workers {
            let (task, worker) = (task(lock(worker)), worker.clone());
            let context = move || server(&lock(&worker).session.address);
            tasks.spawn(async move { task.await.with_context(context) });
        }
        while let Some(result) = tasks.join_next().await {
            results.push(result??);
        }
        Ok(results)
    }

    /// A phase that consists of one task for each worker.
    pub async fn run<F>(&self, phase: &str, task: impl FnMut(LockedWorker) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.progress.phase(phase, self.each(task)).await.map(drop)
    }

    /// Lets every session see what the others wrote, though its server may lag.
    pub async fn sync(&self, path: &str) -> Result<()> {
        let sync = |mut worker: LockedWorker| {
            let path = path.to_owned();
            async move { worker.session.require(OpCode::SYNC, &*path).await.map(drop) }
        };
        self.each(sync).await.map(drop)
    }

    pub async fn close(self) -> Result<()> {
        let close = |mut worker: LockedWorker| async move {
            let reply = worker.session.require(OpCode::CLOSE_SESSION, ());
            reply.await.map(drop)
        };
        self.each(close).await.map(drop)
    }
}

fn lock(worker: &Arc<Mutex<Worker>>) -> LockedWorker {
    let worker = worker.clone().try_lock_owned();
    worker.expect("a worker has one task at a time")
}

fn server(address: &str) -> String {
    format!("server {address:?}")
}
