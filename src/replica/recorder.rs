//! Gathers the undo records of applied transactions into blocks, for the history's thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jute::Zxid;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::tree::undo::{Author, UndoBlock};
use crate::tree::{Staged, TreeWriter};

/// No record waits longer for its block to be written.
const BLOCK_DELAY: Duration = Duration::from_secs(1);
/// With this much waiting for the history's thread, nothing more is applied.
const MAX_QUEUED_BYTES: usize = 16 << 20;

/// Jobs are done in order, and a flush batch is written only after the jobs before it.
pub enum HistoryJob {
    Append(QueuedBlock),
    /// Is answered once the blocks before it are written.
    Barrier(oneshot::Sender<()>),
    Purge(oneshot::Sender<Result<(), String>>),
}

/// Counts as queued until it is dropped.
pub struct QueuedBlock(pub Box<UndoBlock>, Arc<AtomicUsize>);

impl Drop for QueuedBlock {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.bytes(), Relaxed);
    }
}

#[derive(Default)]
pub struct HistoryRecorder {
    /// `None` while nothing is recorded.
    block: Option<UndoBlock>,
    /// A start replays transactions that the history has already, with their authors.
    recorded_through: Zxid,
    pub due: Option<Instant>,
    pub jobs: Vec<HistoryJob>,
    queued_bytes: Arc<AtomicUsize>,
}

impl HistoryRecorder {
    /// `end` is that of the history on disk, which goes on if it reaches the tree.
    pub fn new(config: &Config, tree: &TreeWriter, end: Option<Zxid>) -> Self {
        let (mut recorder, stored) = (Self::default(), tree.staged_zxid());
        match end.filter(|it| *it >= stored) {
            _ if config.storage.history.is_none() => {}
            Some(end) => {
                recorder.block = Some(UndoBlock::new(tree, stored));
                recorder.recorded_through = end;
            }
            None if config.ensemble.is_none() => recorder.begin(tree, stored),
            None => {}
        }
        recorder
    }

    /// Call it only while the tree is exactly that of `applied`. After a SNAP from Java it is not,
    /// until the server is up to date.
    pub fn begin(&mut self, tree: &TreeWriter, applied: Zxid) {
        if self.block.is_none() {
            (self.block, self.recorded_through) = (Some(UndoBlock::new(tree, applied)), applied);
            self.queue(UndoBlock::new(tree, applied));
        }
    }

    pub fn stop(&mut self, tree: &TreeWriter) {
        self.end_block(tree);
        self.block = None;
    }

    /// Call it before the transaction is published.
    #[inline]
    pub fn record(&mut self, tree: &TreeWriter, txn: &Staged, author: &Author, now: Instant) {
        let Some(block) = &mut self.block else {
            return;
        };
        if txn.header.zxid <= self.recorded_through {
            *block = UndoBlock::new(tree, txn.header.zxid);
            return;
        }
        block.add(tree, txn, author);
        match block.is_full() {
            true => self.end_block(tree),
            false => _ = self.due.get_or_insert_with(|| now + BLOCK_DELAY),
        }
    }

    /// Queues what has been recorded so far.
    pub fn end_block(&mut self, tree: &TreeWriter) {
        self.due = None;
        if let Some(block) = self.block.take_if(|it| it.through > it.after) {
            self.block = Some(block.successor(tree));
            self.queue(block);
        }
    }

    fn queue(&mut self, block: UndoBlock) {
        self.queued_bytes.fetch_add(block.bytes(), Relaxed);
        let queued = QueuedBlock(block.into(), self.queued_bytes.clone());
        self.jobs.push(HistoryJob::Append(queued));
    }

    pub fn is_behind(&self) -> bool {
        self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES
    }
}
