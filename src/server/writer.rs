//! The writer thread, which runs the replica. It serves the peers' sockets too, which halves the
//! number of threads that a write has to wake.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::sleep_until;
use tracing::warn;

use super::clock;
use super::disk::{HistoryWork, LogJob, LogQueue};
use super::events::{Event, Events};
use super::monitor::Monitor;
use super::peers::Peers;
use crate::net::ThreadPool;
use crate::replica::{Input, LatencyTracker, Output, POLL, Replica, TurnTimes};
use crate::store::{DiskWatchdog, LogReader};
use crate::zab::{self, Action, LogOp};

/// How many of the replica's loads reach the disk at once: more than the long ones, and yet few,
/// since the allocator keeps some megabytes for each thread that reads RocksDB.
pub const READER_THREADS: usize = 6;

/// Where the replica's work goes.
pub struct Drivers {
    pub log: Arc<LogQueue>,
    /// A lone append, which waits for the end of the turn in case more work comes.
    pub lone_append: Option<Vec<LogOp>>,
    pub log_reader: LogReader,
    pub history: Sender<HistoryWork>,
    pub watchdog: DiskWatchdog,
    pub peers: Option<Peers>,
    pub events: Events,
    pub runtime: Handle,
    pub readers: ThreadPool,
    /// Told when the replica first serves, and what the start wrote is on disk.
    pub ready: Option<oneshot::Sender<()>>,
}

/// How long a member waits for its disk before it counts as stalled.
pub struct DiskTimeouts {
    /// For a turn of the writer thread, which hears no peer meanwhile.
    pub turn: Duration,
    /// For a read or a write of the log, the tree or the audit log, on another thread.
    pub disk_call: Duration,
}

impl DiskTimeouts {
    /// A member without its disk falls silent, so that its clients move and another leads.
    fn block_while_disk_hangs(&self, watchdog: &DiskWatchdog, monitor: &Monitor) {
        while let Some(began) = watchdog.oldest().filter(|it| it.elapsed() > self.disk_call) {
            warn!("the disk has not answered for initLimit; serving nobody until it does");
            monitor.expect_turn_by(Some(began));
            watchdog.join(began);
        }
    }
}

pub async fn run(
    mut replica: Replica,
    mut events: mpsc::UnboundedReceiver<Event>,
    mut drivers: Drivers,
    monitor: &Monitor,
    timeouts: Option<DiskTimeouts>,
) -> anyhow::Result<()> {
    let (mut credits, mut batch) = (Vec::new(), Vec::new());
    let mut timer = pin!(sleep_until(Instant::now().into()));
    let mut latencies = LatencyTracker::default();
    loop {
        // The links send what the last turn gave them.
        if drivers.peers.is_some() {
            yield_now().await;
        }
        let now = Instant::now();
        let mut deadline = replica.deadline(now);
        // Another thread may have ended the congestion since these were kept.
        if !credits.is_empty() {
            deadline = deadline.min(now + POLL);
        }
        if deadline > now || !events.is_empty() {
            // A timer that fires early only brings an idle turn.
            if timer.is_elapsed() || timer.deadline() > deadline.into() {
                timer.as_mut().reset(deadline.into());
            }
            tokio::select! {
                biased;
                _ = events.recv_many(&mut batch, usize::MAX) => {}
                () = &mut timer => {}
                () = leave_lone_append(&mut drivers) => {}
            }
        }
        if let Some(append) = drivers.lone_append.take() {
            drivers.log.send(LogJob::Run(append));
        }
        if let Some(timeouts) = &timeouts {
            timeouts.block_while_disk_hangs(&drivers.watchdog, monitor);
            monitor.expect_turn_by(Some(Instant::now() + timeouts.turn));
        }
        let now = clock::now();
        for event in batch.drain(..) {
            match event {
                Event::Submissions(connection, writes, at) => {
                    replica.handle(Input::Submissions(connection, writes, at), now)?
                }
                Event::Input(input) => replica.handle(input, now)?,
                Event::Paced(input, credit) => {
                    // A vote adds no work, and heartbeats may be behind it.
                    let is_vote = matches!(input, Input::Peer(zab::Input::Notified(..)));
                    replica.handle(input, now)?;
                    credits.extend((!is_vote).then_some(credit));
                }
                Event::Accepted(link, handle) => drivers.peers().on_accepted(link, handle),
                Event::Ask(question) => question(&replica),
                Event::Stop(result) => {
                    replica.stop_serving();
                    replica.poll_history(true, |output| drivers.perform(output));
                    if result.is_ok() {
                        drivers.log.send(LogJob::Seal);
                    }
                    return result;
                }
            }
        }
        replica.propose(now)?;
        let handled = Instant::now();
        // The followers get the commit first, so that all members apply it at the same time.
        if drivers.peers.is_some() && replica.is_long_txn_next() {
            replica.advance_peer(|output| drivers.perform(output))?;
            yield_now().await;
        }
        replica.advance(now, |output| drivers.perform(output))?;
        if !replica.is_congested() {
            credits.clear();
        }
        let (status, began, ended) = (replica.status(), now, Instant::now());
        let times = TurnTimes {
            began,
            handled,
            ended,
        };
        latencies.on_turn(&replica, &status, times);
        monitor.report(&replica, status);
        monitor.expect_turn_by(None);
        let has_started =
            |_: &mut _| replica.mode().is_some() && replica.peer().history().is_log_idle();
        if let Some(ready) = drivers.ready.take_if(has_started) {
            let _ = ready.send(());
        }
    }
}

/// Is reached only when there is nothing else to do, and never ends.
async fn leave_lone_append(drivers: &mut Drivers) {
    if let Some(append) = drivers.lone_append.take() {
        drivers.log.leave(append);
    }
    std::future::pending().await
}

/// A thread that is gone has failed, and the server is stopping. So sends are not checked.
impl Drivers {
    fn perform(&mut self, output: Output) {
        match output {
            Output::Flush(batch) => drop(self.history.send(HistoryWork::Flush(batch.into()))),
            Output::History(job) => drop(self.history.send(HistoryWork::Job(job))),
            Output::FanOut(fan_out) => drop(self.runtime.spawn(async move {
                while fan_out.step() {
                    yield_now().await;
                }
            })),
            Output::Load(load) => self.read(self.readers.handle(), move || {
                Input::Loaded(load.run().into())
            }),
            Output::SendSnapshot(link, tree, label) => {
                self.peers().send_snapshot(link, tree, label)
            }
            Output::Peer(Action::Log(operations)) => self.log(operations),
            Output::Peer(Action::ReadLog(read)) => {
                let reader = self.log_reader.clone();
                self.read(&self.runtime, move || {
                    let txns = reader.read(read.after, read.through).map_err(Into::into);
                    Input::Peer(zab::Input::LogRead(read, txns))
                });
            }
            Output::Peer(action) => self.peers().perform(action),
        }
    }

    /// Reads the disk on a thread of normal priority, since writes wait for the result.
    fn read(&self, threads: &Handle, work: impl FnOnce() -> Input + Send + 'static) {
        let (events, watchdog) = (self.events.clone(), self.watchdog.clone());
        threads.spawn_blocking(move || drop(events.send(Event::Input(watchdog.run(work)))));
    }

    fn log(&mut self, operations: Vec<LogOp>) {
        if let Some(earlier) = self.lone_append.take() {
            self.log.send(LogJob::Run(earlier));
        }
        match &operations[..] {
            // A member's writer thread has no standby: it serves its peers' sockets too.
            [LogOp::Append(txns, _)] if txns.len() == 1 && self.peers.is_none() => {
                self.lone_append = Some(operations)
            }
            _ => self.log.send(LogJob::Run(operations)),
        }
    }

    fn peers(&mut self) -> &mut Peers {
        self.peers.as_mut().expect("only a member has peers")
    }
}
