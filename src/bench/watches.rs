//! The workloads with many watchers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jute::EventType;
use tokio::time;

use super::latencies::Recorder;
use super::nodes::{NodeNumber, NodeRequest, Nodes};
use super::options::Options;
use super::pool::{LockedWorker, WorkerPool};
use super::worker::RequestSource;

const WATCHED: NodeNumber = 0;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
const NOTICE_INTERRUPT_WITHIN: Duration = Duration::from_millis(50);

/// Changes a node that all sessions watch, again and again. Setting the watches is not timed.
pub async fn notify(pool: &WorkerPool, options: &Options) -> Result<Recorder> {
    let path: Arc<str> = Nodes::from(options).path(WATCHED).into();
    let (recorder, progress) = (Recorder::start(options), &pool.progress);
    let watch =
        |mut worker: LockedWorker| async move { worker.call(NodeRequest::Watch(WATCHED)).await };
    let changes = async {
        while !recorder.is_over(Instant::now()) && !progress.is_interrupted() {
            pool.each(watch).await?;
            let not_waiting = Arc::new(AtomicU16::new(options.connections));
            let wait = |worker| await_change(worker, path.clone(), not_waiting.clone());
            let times = pool.each(wait).await?;
            let changed = times.iter().find_map(|(changed, _)| *changed);
            let last = times.iter().map(|(_, notified)| *notified).max();
            let (changed, last) = changed.zip(last).context("nobody changed the node")?;
            recorder.record_by_start(changed..last, 1);
            progress.add_replies(1);
        }
        Ok(recorder)
    };
    progress.phase(&Recorder::phase(options), changes).await
}

/// The last worker to start waiting makes the change. Returns when it did, and when the event came.
async fn await_change(
    mut worker: LockedWorker,
    path: Arc<str>,
    not_waiting: Arc<AtomicU16>,
) -> Result<(Option<Instant>, Instant)> {
    let changed = (not_waiting.fetch_sub(1, Relaxed) == 1).then(Instant::now);
    if changed.is_some() {
        worker.send(NodeRequest::Write(WATCHED));
    }
    worker.expect_event(EventType::DATA_CHANGED, &path).await?;
    let notified = Instant::now();
    if changed.is_some() {
        worker.expect_reply(NodeRequest::Write(WATCHED)).await?;
    }
    Ok((changed, notified))
}

/// Spreads watches evenly over the nodes, which is what is timed, and keeps their sessions alive.
pub async fn hold(pool: &WorkerPool, options: &Options) -> Result<Recorder> {
    let recorder = Recorder::without_window();
    let (each, in_flight) = (u64::from(options.watches), options.in_flight.into());
    let mut total = 0;
    let task = |mut worker: LockedWorker| {
        total += each;
        let watches = SetWatches {
            numbers: total - each..total,
            keys: options.keys().into(),
            recorder: recorder.clone(),
        };
        async move { worker.pipeline(watches, in_flight).await }
    };
    pool.run("Setting watches", task).await?;

    let holding = async {
        let start = Instant::now();
        let mut keep_alive = start;
        while start.elapsed() < options.duration && !pool.progress.is_interrupted() {
            if Instant::now() >= keep_alive {
                keep_alive += KEEP_ALIVE_EVERY;
                pool.sync(&options.root).await?;
            }
            time::sleep(NOTICE_INTERRUPT_WITHIN).await;
        }
        Ok(recorder)
    };
    let name = format!("Holding {total} watches for {:?}", options.duration);
    pool.progress.phase(&name, holding).await
}

struct SetWatches {
    numbers: Range<u64>,
    keys: u64,
    recorder: Recorder,
}

impl RequestSource for SetWatches {
    fn next_request(&mut self, _: Instant) -> Option<NodeRequest> {
        Some(NodeRequest::Watch(self.numbers.next()? % self.keys))
    }

    fn on_replies(&mut self, span: Range<Instant>, count: u64) {
        self.recorder.record_by_start(span, count);
    }
}
