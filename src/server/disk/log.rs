//! The thread that appends to the transaction log and syncs it (Java's `SyncRequestProcessor`).

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use jute::{RawTxn, Zxid};
use parking_lot::Mutex;
use tracing::warn;

use super::watchdog::DiskWatchdog;
use crate::config::{MembershipFiles, StorageConfig};
use crate::meter::{Amount, Count, Meter, Span};
use crate::replica::Input;
use crate::server::events::{Event, Events};
use crate::store::{self, Log, StoreError, Trees};
use crate::zab::{self, LogOp, Memberships};

pub enum LogJob {
    Run(Vec<LogOp>),
    /// The server is stopping in good order.
    Seal,
}

/// A standalone server's writer thread syncs a lone write itself while syncs are quicker than this.
/// Waking the log's thread, and being woken by it, would take as long as the sync.
const QUICK_SYNC: Duration = Duration::from_micros(500);

pub struct LogAppender {
    pub log: Log,
    pub trees: Arc<Trees>,
    pub files: Option<MembershipFiles>,
    pub meter: Arc<Meter>,
    pub config: StorageConfig,
    /// How many jobs have come through the queue.
    pub jobs_taken: u64,
    pub last_sync: Duration,
}

/// The writer thread's way to the log.
pub struct LogQueue {
    appender: Arc<Mutex<LogAppender>>,
    /// Each job comes with the time at which it was sent.
    jobs: Sender<(LogJob, Instant)>,
    jobs_sent: u64,
}

impl LogQueue {
    /// Also gives the work of the log's thread, which ends once the queue is dropped.
    pub fn new(
        appender: LogAppender,
    ) -> (
        Self,
        impl FnOnce(&Events, &DiskWatchdog) -> anyhow::Result<()>,
    ) {
        let (appender, (jobs, queue)) = (Arc::new(Mutex::new(appender)), unbounded());
        let shared = appender.clone();
        let work = move |events: &Events, watchdog: &DiskWatchdog| {
            let mut seal_due = shared.lock().log.seal_due();
            loop {
                let first = match seal_due {
                    Some(due) => queue.recv_deadline(due),
                    None => queue.recv().map_err(RecvTimeoutError::from),
                };
                let appender = &mut *shared.lock();
                let done = match first {
                    Ok(first) => appender.run_queued(first, &queue, events, watchdog),
                    Err(RecvTimeoutError::Timeout) => {
                        watchdog.run(|| Ok(appender.log.seal_if_due(Instant::now())?))
                    }
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                };
                // After a failure the writer thread must not carry on by itself.
                done.inspect_err(|_| appender.last_sync = Duration::MAX)?;
                seal_due = appender.log.seal_due();
            }
        };
        let queue = Self {
            appender,
            jobs,
            jobs_sent: 0,
        };
        (queue, work)
    }

    pub fn send(&mut self, job: LogJob) {
        self.jobs_sent += 1;
        // A thread that is gone has failed, and the server is stopping.
        let _ = self.jobs.send((job, Instant::now()));
    }

    /// Does the work on this thread if nothing is ahead of it and the disk is quick.
    pub fn run_or_send(&mut self, operations: Vec<LogOp>, events: &Events) -> anyhow::Result<()> {
        let queued = if let Some(mut appender) = self.appender.try_lock()
            && appender.jobs_taken == self.jobs_sent
            && appender.last_sync < QUICK_SYNC
            && appender.config.flush_delay.is_zero()
        {
            let was_sealed = appender.log.seal_due().is_none();
            appender.run(operations, events)?;
            // While no seal is due the log's thread has no deadline. An empty job gives it one.
            (was_sealed && appender.log.seal_due().is_some()).then(Vec::new)
        } else {
            Some(operations)
        };
        if let Some(operations) = queued {
            self.send(LogJob::Run(operations));
        }
        Ok(())
    }
}

impl LogAppender {
    fn run_queued(
        &mut self,
        first: (LogJob, Instant),
        jobs: &Receiver<(LogJob, Instant)>,
        events: &Events,
        watchdog: &DiskWatchdog,
    ) -> anyhow::Result<()> {
        let (operations, is_last) = self.gather(first, jobs);
        watchdog.run(|| self.run(operations, events))?;
        if is_last {
            self.log.seal()?;
        }
        Ok(())
    }

    fn run(&mut self, operations: Vec<LogOp>, events: &Events) -> anyhow::Result<()> {
        let (mut queue, max_txns) = (operations.into(), self.config.max_batch_txns);
        while let Some((operation, count)) = LogOp::pop_merged(&mut queue, max_txns) {
            self.perform(operation)?;
            let logged = zab::Input::Logged {
                operations: count,
                base: self.log.base(),
            };
            // The writer thread is gone only when the server is stopping.
            let _ = events.send(Event::Input(Input::Peer(logged)));
        }
        Ok(())
    }

    /// Takes what has queued, and with `flushDelay` waits for more. Says whether a stop is among it.
    fn gather(
        &mut self,
        first: (LogJob, Instant),
        jobs: &Receiver<(LogJob, Instant)>,
    ) -> (Vec<LogOp>, bool) {
        let (began, config) = (Instant::now(), &self.config);
        let (mut operations, mut txn_count, mut next) = (Vec::new(), 0, Some(first));
        while let Some((job, sent)) = next {
            self.jobs_taken += 1;
            let LogJob::Run(more) = job else {
                return (operations, true);
            };
            for operation in &more {
                if let LogOp::Append(txns, _) = operation {
                    txn_count += txns.len();
                    (self.meter.samples()).time(Span::LogWait, began - sent, txns.len() as u64);
                }
            }
            operations.extend(more);
            let delay = config
                .flush_delay
                .saturating_sub(began.elapsed())
                .min(config.flush_poll);
            next = match txn_count {
                count if count >= config.max_batch_txns => None,
                count if count == 0 || delay.is_zero() => jobs.try_recv().ok(),
                _ => jobs.recv_timeout(delay).ok(),
            };
        }
        (operations, false)
    }

    fn perform(&mut self, operation: LogOp) -> anyhow::Result<()> {
        let log = &mut self.log;
        match operation {
            LogOp::Append(txns, committed) => {
                for batch in txns.chunks(self.config.max_batch_txns) {
                    self.append(batch, committed)?;
                }
            }
            LogOp::Truncate(keep) => log.truncate(keep)?,
            LogOp::AcceptEpoch(epoch) => log.accept_epoch(epoch)?,
            LogOp::EnterEpoch(epoch) => log.enter_epoch(epoch)?,
            LogOp::Install(new) => {
                if new.keeps_old {
                    self.trees.set_aside(log)?;
                }
                self.trees
                    .install(log, &*new.tree, new.base, Some(new.epoch))?
            }
            LogOp::SaveMemberships(memberships) => {
                self.save(&memberships)
                    .context("cannot save the membership")?;
            }
            LogOp::SaveRecord(record) => log.save_record(*record)?,
            LogOp::Trim(obsolete) => log.trim(obsolete)?,
        }
        Ok(())
    }

    fn append(&mut self, txns: &[RawTxn], committed: Zxid) -> Result<(), StoreError> {
        let began = Instant::now();
        self.log.append(txns, committed)?;
        let took = began.elapsed();
        self.last_sync = took;
        let (mut samples, count) = (self.meter.samples(), txns.len() as u64);
        samples.time(Span::LogSync, took, 1);
        samples.time_shared(Span::LogWork, took, count);
        samples.amount(Amount::LogBatch, count);
        drop(samples);
        if took > self.config.slow_sync_warning {
            self.meter.count(Count::SlowSyncs);
            warn!(?took, "syncing the log was slow, which delays every write");
        }
        Ok(())
    }

    fn save(&self, Memberships { active, pending }: &Memberships) -> anyhow::Result<()> {
        if let Some(files) = &self.files
            && let Some(zoo_cfg) = files.zoo_cfg()
        {
            for change in files.changes(active, pending.as_ref())? {
                store::change_file(&change, zoo_cfg)?;
            }
        }
        Ok(())
    }
}
