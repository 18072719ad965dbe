//! The thread that appends to the transaction log and syncs it (Java's `SyncRequestProcessor`).

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::Context;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use jute::{RawTxn, Zxid};
use parking_lot::Mutex;
use tracing::warn;

use crate::config::{MembershipFiles, StorageConfig};
use crate::meter::{Amount, Count, Meter, Span};
use crate::replica::Input;
use crate::server::events::{Event, Events};
use crate::server::standby::IdleWork;
use crate::store::{self, DiskWatchdog, Log, StoreError, Trees};
use crate::zab::{self, LogOp, Memberships};

pub enum LogJob {
    Run(Vec<LogOp>),
    /// The server is stopping in good order.
    Seal,
}

pub struct LogAppender {
    pub log: Log,
    pub trees: Arc<Trees>,
    pub files: Option<MembershipFiles>,
    pub meter: Arc<Meter>,
    pub config: StorageConfig,
    pub progress: LogProgress,
}

#[derive(Default)]
pub struct LogProgress {
    /// How many jobs have come through the queue.
    jobs_taken: u64,
    /// Is ahead of the queue. Whichever thread takes the appender next does it first.
    lone_append: Option<Vec<LogOp>>,
    has_failed: bool,
}

/// The writer thread's way to the log.
pub struct LogQueue {
    appender: Arc<Mutex<LogAppender>>,
    /// Each job comes with the time at which it was sent.
    jobs: Sender<(LogJob, Instant)>,
    jobs_sent: AtomicU64,
    events: Events,
}

impl LogQueue {
    /// Also gives the work of the log's thread, which ends once the queue is dropped.
    pub fn new(
        appender: LogAppender,
        events: Events,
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
                if appender.progress.has_failed
                    || matches!(first, Err(RecvTimeoutError::Disconnected))
                {
                    return Ok(());
                }
                appender.take_turn(events, |appender| match first {
                    Ok(first) => appender.run_queued(first, &queue, events, watchdog),
                    Err(_) => watchdog.run(|| Ok(appender.log.seal_if_due(Instant::now())?)),
                })?;
                seal_due = appender.log.seal_due();
            }
        };
        let queue = Self {
            appender,
            jobs,
            jobs_sent: 0.into(),
            events,
        };
        (queue, work)
    }

    pub fn send(&self, job: LogJob) {
        self.jobs_sent.fetch_add(1, Relaxed);
        // A thread that is gone has failed, and the server is stopping.
        let _ = self.jobs.send((job, Instant::now()));
    }

    /// Leaves an append as [`IdleWork`] if nothing is ahead of it, and otherwise sends it.
    pub fn leave(&self, append: Vec<LogOp>) {
        if let Some(mut appender) = self.appender.try_lock()
            && !appender.progress.has_failed
            && appender.progress.jobs_taken == self.jobs_sent.load(Relaxed)
            && appender.progress.lone_append.is_none()
            && appender.config.flush_delay.is_zero()
        {
            appender.progress.lone_append = Some(append);
        } else {
            self.send(LogJob::Run(append));
        }
    }
}

impl IdleWork for LogQueue {
    fn is_waiting(&self) -> bool {
        (self.appender.try_lock()).is_some_and(|it| it.progress.lone_append.is_some())
    }

    fn run(&self) -> anyhow::Result<()> {
        let appender = &mut *self.appender.lock();
        let was_sealed = appender.log.seal_due().is_none();
        appender.take_turn(&self.events, |_| Ok(()))?;
        // While no seal is due the log's thread has no deadline. An empty job gives it one.
        if was_sealed && appender.log.seal_due().is_some() {
            self.send(LogJob::Run(Vec::new()));
        }
        Ok(())
    }
}

impl LogAppender {
    /// Does the lone append and then `work`, unless either thread has had a failure.
    fn take_turn(
        &mut self,
        events: &Events,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // The thread that had the failure reports it.
        if mem::replace(&mut self.progress.has_failed, true) {
            return Ok(());
        }
        if let Some(append) = self.progress.lone_append.take() {
            self.run(append, events)?;
        }
        work(self)?;
        self.progress.has_failed = false;
        Ok(())
    }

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
            self.progress.jobs_taken += 1;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::store::Directories;

    /// Nobody would take the append, and the writer thread would try for ever instead of stopping.
    #[test]
    fn no_idle_work_is_left_after_a_failure() {
        let directory = tempfile::TempDir::new().unwrap();
        let config = StorageConfig {
            data_dir: directory.path().into(),
            data_log_dir: directory.path().into(),
            ..Config::for_tests("").storage
        };
        let store = Directories::lock(&config).unwrap().open().unwrap();
        let appender = LogAppender {
            log: store.log,
            trees: store.trees,
            files: None,
            meter: Arc::default(),
            config,
            progress: LogProgress::default(),
        };
        let (events, _inbox) = tokio::sync::mpsc::unbounded_channel();
        let (queue, _work) = LogQueue::new(appender, events.clone());
        queue.leave(Vec::new());
        assert!(queue.is_waiting());

        let fail = |_: &mut _| anyhow::bail!("the disk is full");
        queue.appender.lock().take_turn(&events, fail).unwrap_err();
        queue.leave(Vec::new());
        assert!(!queue.is_waiting());
    }
}
