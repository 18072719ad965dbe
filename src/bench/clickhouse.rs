//! ClickHouse's work. Like ClickHouse, it asks which of Keeper's extensions the server offers.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jute::{Buffer, Decode, ErrorCode, KeeperFlags, OpCode, Text};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::check::check_results;
use super::latencies::Recorder;
use super::nodes::{self, MultiBody, NodeRequest, Nodes};
use super::options::Options;
use super::pool::{LockedWorker, WorkerPool};
use super::root::Root;
use super::worker::Worker;
use crate::client::Session;

/// How many deletions ClickHouse puts into one multi.
const MULTI_SIZE: usize = 100;
/// How many nodes each directory of a table has, counting itself.
const DIRECTORY_NODES: u32 = 100;

/// Times each batch of reads: one `multiRead`, or else as many pipelined `getData`.
pub async fn read_batches(pool: &WorkerPool, options: &Options) -> Result<Recorder> {
    let (recorder, count) = (Recorder::start(options), options.batch_size);
    let mut seeds = Xoshiro256PlusPlus::seed_from_u64(options.seed);
    let task = |mut worker: LockedWorker| {
        let (recorder, nodes) = (recorder.clone(), Nodes::from(options));
        let mut random = Xoshiro256PlusPlus::from_rng(&mut seeds);
        async move {
            let has_multi_read = is_offered(&mut worker.session, KeeperFlags::MULTI_READ).await?;
            while let Some(start) = next_start(&worker, &recorder) {
                let seed = random.random();
                let requests = match has_multi_read {
                    true => vec![NodeRequest::ReadMany { seed, count }],
                    false => (nodes.pick(seed, count).map(NodeRequest::Read)).collect(),
                };
                requests.iter().for_each(|it| worker.send(*it));
                for request in requests {
                    worker.expect_reply(request).await?;
                }
                recorder.record_by_start(start..Instant::now(), 1);
                worker.progress.add_replies(1);
            }
            Ok(())
        }
    };
    pool.run(&Recorder::phase(options), task).await?;
    Ok(recorder)
}

/// Makes a table's nodes again and again, and times only their removal.
pub async fn drop_tables(pool: &WorkerPool, root: &Root, options: &Options) -> Result<Recorder> {
    let (recorder, numbers) = (Recorder::start(options), root.children.transient());
    let task = |mut worker: LockedWorker| {
        let (recorder, value) = (recorder.clone(), Nodes::from(options).value(0).to_vec());
        let table = format!("{}/{}", options.root, numbers.next_child());
        let (paths, is_recursive) = (paths_in(&table, options.table_size), options.recursive);
        async move {
            let is_atomic = is_recursive
                && is_offered(&mut worker.session, KeeperFlags::REMOVE_RECURSIVE).await?;
            while next_start(&worker, &recorder).is_some() {
                let session = &mut worker.session;
                create(session, &paths, &value).await?;
                let start = Instant::now();
                match is_atomic {
                    true => remove_recursively(session, &table).await?,
                    false => list_and_delete(session, &table).await?,
                }
                recorder.record_by_start(start..Instant::now(), 1);
                let left = session.call(OpCode::EXISTS, nodes::read(&table)).await?;
                ensure!(left == Err(ErrorCode::NO_NODE), "{table:?} is still there");
                worker.progress.add_replies(1);
            }
            Ok(())
        }
    };
    pool.run(&Recorder::phase(options), task).await?;
    Ok(recorder)
}

fn next_start(worker: &Worker, recorder: &Recorder) -> Option<Instant> {
    Some(Instant::now()).filter(|now| !recorder.is_over(*now) && !worker.progress.is_interrupted())
}

async fn is_offered(session: &mut Session, flag: KeeperFlags) -> Result<bool> {
    let request = nodes::read("/keeper/feature_flags");
    let Ok(reply) = session.call(OpCode::GET_DATA, request).await? else {
        return Ok(false);
    };
    let flags = KeeperFlags::decode(Buffer::decode(reply)?.unwrap_or_default());
    Ok(flags.is_ok_and(|it| it.has(flag)))
}

/// Each after its parent.
fn paths_in(table: &str, count: u32) -> Vec<String> {
    let path = |number: u32| match (number / DIRECTORY_NODES, number % DIRECTORY_NODES) {
        (directory, 0) => format!("{table}/{directory}"),
        (directory, part) => format!("{table}/{directory}/all_{part}_{part}_0"),
    };
    Vec::from_iter(
        [table.to_owned()]
            .into_iter()
            .chain((0..count - 1).map(path)),
    )
}

async fn create(session: &mut Session, paths: &[String], value: &[u8]) -> Result<()> {
    for some in paths.chunks(MULTI_SIZE) {
        let mut multi = MultiBody::default();
        (some.iter()).for_each(|path| multi.push(OpCode::CREATE, nodes::create(path, value)));
        let reply = session.require(OpCode::MULTI, multi).await?;
        check_results(reply, OpCode::CREATE, some.len(), |_, _: Text| Ok(()))?;
    }
    Ok(())
}

async fn remove_recursively(session: &mut Session, table: &str) -> Result<()> {
    match session
        .call(OpCode::REMOVE_RECURSIVE, (table, u32::MAX))
        .await?
    {
        Ok(_) => Ok(()),
        Err(_) => list_and_delete(session, table).await,
    }
}

/// How ClickHouse drops most of a table on any server, where it expects no deeper nodes.
async fn list_and_delete(session: &mut Session, table: &str) -> Result<()> {
    let directories = children_of(session, table).await?;
    for directory in &directories {
        let parts = children_of(session, directory).await?;
        delete(session, &parts).await?;
    }
    delete(session, &directories).await?;
    delete(session, &[table.to_owned()]).await
}

async fn children_of(session: &mut Session, parent: &str) -> Result<Vec<String>> {
    let reply = session.require(OpCode::GET_CHILDREN, nodes::read(parent));
    let names = Vec::<Text>::decode(reply.await?)?;
    Ok(names.iter().map(|it| format!("{parent}/{it}")).collect())
}

async fn delete(session: &mut Session, paths: &[String]) -> Result<()> {
    for some in paths.chunks(MULTI_SIZE) {
        let mut multi = MultiBody::default();
        (some.iter()).for_each(|path| multi.push(OpCode::DELETE, nodes::delete(path)));
        let reply = session.require(OpCode::MULTI, multi).await?;
        check_results(reply, OpCode::DELETE, some.len(), |_, ()| Ok(())).context("bad reply")?;
    }
    Ok(())
}
