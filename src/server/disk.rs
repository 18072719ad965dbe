//! The two threads that wait for the disk: one for the log, and one for the tree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::Receiver;
use jute::{RawTxn, Zxid};
use tracing::warn;

use super::monitor::Monitor;
use super::replica::Input;
use super::writer::{Event, Events};
use crate::config::MembershipFiles;
use crate::store::{self, Log, StoreError, Trees};
use crate::tree::Generation;
use crate::zab::{self, LogOp, Memberships};

pub enum LogJob {
    Run(Vec<LogOp>),
    /// The server is stopping in good order.
    Seal,
}

pub struct LogThread {
    pub log: Log,
    pub trees: Arc<Trees>,
    pub files: Option<MembershipFiles>,
    pub monitor: Arc<Monitor>,
    pub slow_sync: Duration,
}

impl LogThread {
    /// Runs until every sender of jobs is gone. Appends that have queued share one sync.
    pub fn run(mut self, jobs: &Receiver<LogJob>, events: &Events) -> anyhow::Result<()> {
        while let Ok(first) = jobs.recv() {
            let (mut operations, mut is_last) = (Vec::new(), false);
            for job in std::iter::once(first).chain(jobs.try_iter().take(jobs.len())) {
                match job {
                    LogJob::Run(more) => operations.extend(more),
                    LogJob::Seal => is_last = true,
                }
            }
            let mut operations = operations.into_iter().peekable();
            while let Some(mut operation) = operations.next() {
                let mut count = 1;
                while let LogOp::Append { txns, committed } = &mut operation
                    && let Some(LogOp::Append {
                        txns: more,
                        committed: later,
                    }) = operations.peek_mut()
                {
                    txns.append(more);
                    (*committed, count) = (*later, count + 1);
                    operations.next();
                }
                self.perform(operation)?;
                let logged = zab::Input::Logged {
                    operations: count,
                    base: self.log.base(),
                };
                // The writer is gone only when the server is stopping.
                let _ = events.send(Event::Input(Input::Peer(logged)));
            }
            if is_last {
                self.log.seal()?;
            }
        }
        Ok(())
    }

    fn perform(&mut self, operation: LogOp) -> anyhow::Result<()> {
        let log = &mut self.log;
        match operation {
            LogOp::Append { txns, committed } => self.append(&txns, committed)?,
            LogOp::Truncate(keep) => log.truncate(keep)?,
            LogOp::AcceptEpoch(epoch) => log.accept_epoch(epoch)?,
            LogOp::EnterEpoch(epoch) => log.enter_epoch(epoch)?,
            LogOp::Install { tree, base, epoch } => {
                self.trees.install(log, &*tree, base, Some(epoch))?
            }
            LogOp::SaveMemberships(memberships) => {
                self.save(&memberships)
                    .context("cannot save the membership")?;
            }
            LogOp::Trim(obsolete) => log.trim(obsolete)?,
        }
        Ok(())
    }

    fn append(&mut self, txns: &[RawTxn], committed: Zxid) -> Result<(), StoreError> {
        let began = Instant::now();
        self.log.append(txns, committed)?;
        let took = began.elapsed();
        self.monitor.time_log_sync(took);
        if took > self.slow_sync {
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

pub fn run_write_behind(generations: &Receiver<Generation>, events: &Events) -> anyhow::Result<()> {
    for generation in generations {
        let tree = generation.tree_number();
        let stored = generation.write()?;
        // The writer is gone only when the server is stopping.
        let _ = events.send(Event::Input(Input::GenerationWritten(tree, stored)));
    }
    Ok(())
}
