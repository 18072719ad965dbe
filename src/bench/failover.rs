//! Times a change of leader as a client sees it: the longest wait for a write, up to the first of
//! the new epoch. That may be an earlier write, which the new leader has found in its history.
//! Someone else must stop the leader.

use std::cmp::max_by_key;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time;

use super::check::WrongReply;
use super::latencies::Recorder;
use super::nodes::NodeRequest;
use super::options::Options;
use super::pool::{LockedWorker, WorkerPool};
use crate::client::BadReply;

const WRITE: NodeRequest = NodeRequest::Write(0);
/// Far more eager than a real client, so that the figure is the servers' and not the client's.
const RETRY_AFTER: Duration = Duration::from_millis(1);
/// A server that has yet to find a leader may accept a connection and never answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(250);

pub async fn run(pool: &WorkerPool, options: &Options) -> Result<Recorder> {
    // After a write of its own, a session's last zxid is of the present epoch.
    let first_write = |mut worker: LockedWorker| async move { worker.call(WRITE).await };
    pool.each(first_write).await?;
    let (recorder, duration) = (Recorder::without_window(), options.duration);
    let phase = format!("Writing until the leader changes, for at most {duration:?}");
    let task = |worker| await_new_epoch(worker, options.clone(), recorder.clone());
    pool.run(&phase, task).await?;
    Ok(recorder)
}

async fn await_new_epoch(
    mut worker: LockedWorker,
    options: Options,
    recorder: Recorder,
) -> Result<()> {
    let epoch = worker.session.last_zxid().epoch();
    let start = Instant::now();
    let (mut acknowledged, mut longest) = (start, start..start);
    while !worker.progress.is_interrupted() {
        let is_in_time = acknowledged - start < options.duration;
        ensure!(is_in_time, "the leader did not change");
        write_anywhere(&mut worker, &options).await?;
        let now = Instant::now();
        longest = max_by_key(longest, acknowledged..now, |it| it.end - it.start);
        if worker.session.last_zxid().epoch() != epoch {
            recorder.record_by_start(longest, 1);
            break;
        }
        acknowledged = now;
        worker.progress.add_replies(1);
    }
    Ok(())
}

/// Tries the servers in turn until one acknowledges a write. A wrong reply is never retried.
async fn write_anywhere(worker: &mut LockedWorker, options: &Options) -> Result<()> {
    let is_lost = |error: &anyhow::Error| !error.is::<BadReply>() && !error.is::<WrongReply>();
    let start = Instant::now();
    let mut outcome = worker.call(WRITE).await;
    for address in options.servers.iter().cycle() {
        // One timeout to give up on a silent server, and one to find another.
        if !outcome.as_ref().is_err_and(is_lost) || start.elapsed() > 2 * options.timeout {
            break;
        }
        time::sleep(RETRY_AFTER).await;
        outcome = async {
            time::timeout(HANDSHAKE_TIMEOUT, worker.session.resume(address)).await??;
            worker.call(WRITE).await
        }
        .await;
    }
    outcome
}
