//! The thread that writes the change history. No failure of it stops the server: it leaves a gap.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::meter::Count;
use crate::replica::HistoryJob;
use crate::server::monitor::Monitor;
use crate::server::status::HistoryStatus;
use crate::store::{DiskWatchdog, HistoryWriter, StoreError};
use crate::tree::FlushBatch;
use crate::zab::RateLimitedLog;

/// How often the history is synced, and checked against its limits and the disk's free space.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub enum HistoryWork {
    Job(HistoryJob),
    /// Goes on to write-behind once the history is durable, since only the log can rebuild records.
    Flush(Box<FlushBatch>),
}

pub struct HistoryThread {
    pub writer: HistoryWriter,
    pub flushes: Sender<FlushBatch>,
    pub monitor: Arc<Monitor>,
    pub warnings: RateLimitedLog,
}

impl HistoryThread {
    pub fn run(mut self, queue: &Receiver<HistoryWork>, watchdog: &DiskWatchdog) {
        let mut upkeep_due = Instant::now();
        loop {
            if Instant::now() >= upkeep_due {
                let kept = watchdog.run(|| self.keep_up());
                self.report(kept);
                upkeep_due = Instant::now() + UPKEEP_INTERVAL;
            }
            let done = match queue.recv_deadline(upkeep_due) {
                Ok(work) => watchdog.run_in_parts(|next_part| self.perform(work, next_part)),
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            self.report(done);
        }
        let synced = self.writer.sync();
        self.report(synced);
    }

    fn keep_up(&mut self) -> Result<(), StoreError> {
        match self.monitor.config().storage.history {
            Some(limits) => (self.writer.expire(limits, SystemTime::now())).and(self.writer.sync()),
            None => self.writer.purge(),
        }
    }

    /// Whoever has asked may be gone, and write-behind is only when the server is stopping.
    fn perform(
        &mut self,
        work: HistoryWork,
        next_part: &mut dyn FnMut(),
    ) -> Result<(), StoreError> {
        match work {
            HistoryWork::Job(HistoryJob::Append(block)) => {
                if let Some(limits) = self.monitor.config().storage.history {
                    self.writer
                        .append(&block.0, limits, SystemTime::now(), next_part)?;
                }
            }
            HistoryWork::Job(HistoryJob::Barrier(done)) => _ = done.send(()),
            HistoryWork::Job(HistoryJob::Purge(done)) => {
                let (purged, begun) = (self.writer.purge(), self.keep_up());
                let _ = done.send(purged.map_err(|it| it.to_string()));
                begun?;
            }
            HistoryWork::Flush(batch) => {
                let synced = self.writer.sync();
                let _ = self.flushes.send(*batch);
                synced?;
            }
        }
        Ok(())
    }

    fn report(&mut self, outcome: Result<(), StoreError>) {
        if let Err(cause) = outcome {
            self.monitor.meter.count(Count::HistoryErrors);
            let message = format!("this server's history of changes may have a gap: {cause}");
            self.warnings.warn(Instant::now(), message);
        }
        *self.monitor.history.lock() = HistoryStatus {
            bytes: self.writer.bytes(),
            since_ms: self.writer.since_ms(),
        };
    }
}
