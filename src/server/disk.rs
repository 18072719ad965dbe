//! The two threads that wait for the disk: one for the log, and one for the tree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use jute::Zxid;
use tracing::warn;

use super::monitor::Monitor;
use super::replica::Input;
use super::writer::Event;
use crate::store::Log;
use crate::tree::Generation;
use crate::zab::LogWrite;

pub enum LogJob {
    Write(LogWrite),
    /// The tree is stored this far.
    Trim(Zxid),
}

/// Runs until every sender of jobs is gone. Whatever has queued is one group, with one sync.
pub fn run_log(
    mut log: Log,
    jobs: &Receiver<LogJob>,
    events: &Sender<Event>,
    monitor: &Arc<Monitor>,
    slow_sync: Duration,
) -> anyhow::Result<()> {
    while let Ok(first) = jobs.recv() {
        let (mut txns, mut committed, mut stored) = (Vec::new(), Zxid::ZERO, None);
        for job in std::iter::once(first).chain(jobs.try_iter().take(jobs.len())) {
            match job {
                LogJob::Write(mut write) => {
                    txns.append(&mut write.txns);
                    committed = write.committed;
                }
                LogJob::Trim(zxid) => stored = Some(zxid),
            }
        }
        if !txns.is_empty() {
            let began = Instant::now();
            log.append(&txns, committed)?;
            let took = began.elapsed();
            // The writer is gone only when the server is stopping.
            let _ = events.send(Event::Input(Input::LogDurable(log.last())));
            monitor.time_log_sync(took);
            if took > slow_sync {
                warn!(?took, "syncing the log was slow, which delays every write");
            }
        }
        if let Some(stored) = stored {
            log.trim(stored)?;
        }
    }
    Ok(log.seal()?)
}

pub fn run_write_behind(
    generations: &Receiver<Generation>,
    log: &Sender<LogJob>,
    events: &Sender<Event>,
) -> anyhow::Result<()> {
    for generation in generations {
        let stored = generation.write()?;
        // Either is gone only when the server is stopping.
        let _ = events.send(Event::Input(Input::GenerationWritten));
        let _ = log.send(LogJob::Trim(stored));
    }
    Ok(())
}
