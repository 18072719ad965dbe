//! The standard lock recipe: join the queue with an ephemeral sequential node, list the queue,
//! and watch the node ahead. Each holder lets go at once. The queue is under the first node.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jute::{CreateMode, Decode, Encode, ErrorCode, EventType, OpCode, Stat, Text};
use parking_lot::Mutex;

use super::check::{WrongReply, check_results};
use super::latencies::Recorder;
use super::nodes::{self, MultiBody, Nodes};
use super::options::Options;
use super::pool::{LockedWorker, WorkerPool};
use crate::client::BadReply;

const NAME: &str = "lock-";
const HISTORY_PER_MULTI: u32 = 100;

/// The number that the server appends to a sequential node's name, and so a place in the queue.
type Sequence = u32;

pub async fn run(pool: &WorkerPool, options: &Options) -> Result<Recorder> {
    let queue = Queue::new(Nodes::from(options).path(0));
    make_history(pool, &queue, options.history).await?;
    let recorder = Recorder::start(options);
    let hand_offs = Arc::new(HandOffs::new(recorder.clone()));
    let task = |worker| contend(worker, queue.clone(), hand_offs.clone());
    pool.run(&Recorder::phase(options), task).await?;
    Ok(recorder)
}

#[derive(Clone)]
struct Queue {
    parent: String,
    prefix: String,
}

impl Queue {
    fn new(parent: &str) -> Self {
        Self {
            parent: parent.to_owned(),
            prefix: format!("{parent}/{NAME}"),
        }
    }

    fn join(&self) -> impl Encode {
        nodes::create_as(CreateMode::EPHEMERAL_SEQUENTIAL, &self.prefix, &[])
    }

    fn path(&self, sequence: Sequence) -> String {
        format!("{}{sequence:010}", self.prefix)
    }
}

fn sequence_in(name: &[u8], prefix: &str) -> Result<Sequence, WrongReply> {
    let digits = name.strip_prefix(prefix.as_bytes());
    digits
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .ok_or_else(|| WrongReply::Path(String::from_utf8_lossy(name).into_owned()))
}

/// Finds the sequence number just ahead of `own` in a list of children, which must hold `own` too.
fn predecessor(own: Sequence, children: &[u8]) -> Result<Option<Sequence>> {
    let (count, mut rest) = i32::split(children)?;
    let (mut ahead, mut is_listed) = (None, false);
    for _ in 0..count {
        let name;
        (name, rest) = <&[u8]>::split(rest)?;
        let sequence = sequence_in(name, NAME)?;
        is_listed |= sequence == own;
        ahead = ahead.max((sequence < own).then_some(sequence));
    }
    ensure!(is_listed, "the lock's children lack the session's own node");
    Ok(ahead)
}

/// Times the passing of the lock from one holder to the next, and checks their order.
struct HandOffs {
    last: Mutex<Option<(Sequence, Instant)>>,
    recorder: Recorder,
}

impl HandOffs {
    fn new(recorder: Recorder) -> Self {
        let last = Mutex::default();
        Self { last, recorder }
    }

    fn on_acquired(&self, own: Sequence) -> Result<()> {
        let (mut last, now) = (self.last.lock(), Instant::now());
        if let Some((before, released)) = last.replace((own, now)) {
            ensure!(
                before < own,
                "place {before} got the lock before place {own}"
            );
            self.recorder.record_by_end(released..now, 1);
        }
        Ok(())
    }
}

async fn contend(mut worker: LockedWorker, queue: Queue, hand_offs: Arc<HandOffs>) -> Result<()> {
    while !hand_offs.recorder.is_over(Instant::now()) && !worker.progress.is_interrupted() {
        let own = acquire(&mut worker, &queue).await?;
        hand_offs.on_acquired(own)?;
        let path = queue.path(own);
        let deletion = nodes::delete(&path);
        worker.session.require(OpCode::DELETE, deletion).await?;
        worker.progress.add_replies(1);
    }
    Ok(())
}

async fn acquire(worker: &mut LockedWorker, queue: &Queue) -> Result<Sequence> {
    let created = worker.session.require(OpCode::CREATE, queue.join()).await?;
    let own = sequence_in(Decode::decode(created)?, &queue.prefix).context("bad reply")?;
    let mut gone = None;
    loop {
        let (session, list) = (&mut worker.session, nodes::read(&queue.parent));
        let children = session.require(OpCode::GET_CHILDREN, list).await?;
        let Some(ahead) = predecessor(own, children).context("bad reply")? else {
            return Ok(own);
        };
        let (path, is_new) = (queue.path(ahead), gone.replace(ahead) != Some(ahead));
        ensure!(is_new, "{path:?} is listed after its deletion");
        match session.call(OpCode::GET_DATA, nodes::watch(&path)).await? {
            Ok(_) => worker.expect_event(EventType::DELETED, &path).await?,
            Err(ErrorCode::NO_NODE) => {}
            Err(error) => return Err(BadReply::Refused(error)).context("bad reply"),
        }
    }
}

/// Passes nodes through the queue until it has seen `wanted`, counting the nodes of earlier runs.
async fn make_history(pool: &WorkerPool, queue: &Queue, wanted: u32) -> Result<()> {
    let (mut worker, parent) = (pool.any_worker(), nodes::read(&queue.parent));
    let stat = Stat::decode(worker.session.require(OpCode::EXISTS, parent).await?)?;
    drop(worker);
    // A child counts once as it comes, and once as it goes.
    let seen = stat.cversion.unsigned_abs() / 2;
    if seen < wanted {
        let missing = Arc::new(AtomicU32::new(wanted - seen));
        let phase = format!("Creating and deleting {} lock nodes", wanted - seen);
        let task = |worker| add_history(worker, queue.clone(), missing.clone());
        pool.run(&phase, task).await?;
    }
    Ok(())
}

async fn add_history(
    mut worker: LockedWorker,
    queue: Queue,
    missing: Arc<AtomicU32>,
) -> Result<()> {
    let take = |missing: u32| (missing > 0).then(|| missing.saturating_sub(HISTORY_PER_MULTI));
    while !worker.progress.is_interrupted()
        && let Ok(missing) = missing.fetch_update(Relaxed, Relaxed, take)
    {
        let count = missing.min(HISTORY_PER_MULTI) as usize;
        let (mut creations, mut deletions) = <(MultiBody, MultiBody)>::default();
        for _ in 0..count {
            creations.push(OpCode::CREATE, queue.join());
        }
        let created = worker.session.require(OpCode::MULTI, creations).await?;
        check_results(created, OpCode::CREATE, count, |_, path: Text| {
            sequence_in(path.as_bytes(), &queue.prefix)?;
            deletions.push(OpCode::DELETE, nodes::delete(&path));
            Ok(())
        })
        .context("bad reply")?;
        let deleted = worker.session.require(OpCode::MULTI, deletions).await?;
        check_results(deleted, OpCode::DELETE, count, |_, ()| Ok(())).context("bad reply")?;
        worker.progress.add_replies(count);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_predecessor_in_any_order() {
        let children = ["lock-0000000009", "lock-0000000004", "lock-0000000002"][..].to_bytes();
        assert_eq!(predecessor(9, &children).unwrap(), Some(4));
        assert_eq!(predecessor(2, &children).unwrap(), None);
        assert!(predecessor(5, &children).is_err());
        assert!(predecessor(2, &["lock-0000000002", "other"][..].to_bytes()).is_err());
    }

    #[test]
    fn rejects_a_hand_off_out_of_order() {
        let hand_offs = HandOffs::new(Recorder::without_window());
        let outcomes = [1, 3, 2].map(|own| hand_offs.on_acquired(own).is_ok());
        assert_eq!(outcomes, [true, true, false]);
    }
}
