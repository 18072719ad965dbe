//! `ironkeeper bench`: a pipelining load generator for any ZooKeeper server.
//!
//! The generator often shares its cores with the server, so it works in batches and allocates
//! nothing for a request.

mod check;
mod clickhouse;
mod failover;
mod latencies;
mod load;
mod lock;
mod nodes;
mod options;
mod pool;
mod progress;
mod report;
mod root;
mod timer;
mod watches;
mod worker;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

use latencies::Recorder;
use options::Kind;
pub use options::Options;
use pool::WorkerPool;
use progress::Interrupted;
use report::Report;
use root::Root;

pub fn run(options: &Options) -> ExitCode {
    match runtime(options.threads).and_then(|runtime| runtime.block_on(bench(options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn runtime(threads: u16) -> Result<Runtime> {
    let mut builder = match threads {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(threads.into());
    Ok(builder.enable_all().build()?)
}

async fn bench(options: &Options) -> Result<()> {
    options.check()?;
    let pool = WorkerPool::open(options, options.connections).await?;
    let root = Root::claim(&mut pool.any_worker().session, options)
        .await
        .with_context(|| format!("cannot work under {:?}", options.root))?;
    let path = &options.root;
    let warn =
        |_: &_| eprintln!("Nodes may remain under {path:?}: zkCli's `deleteall` removes them.");
    let outcome = measure_and_clean_up(pool, &root, options).await;
    let recorder = outcome.inspect_err(warn)??;
    let report = Report::new(options, &recorder)?;
    let text = if options.json {
        serde_json::to_string(&report)?
    } else {
        report.to_string()
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Cleans up after an interruption too, but not after a fault, when the nodes are worth a look.
async fn measure_and_clean_up(
    mut pool: WorkerPool,
    root: &Root,
    options: &Options,
) -> Result<Result<Recorder, Interrupted>> {
    let outcome = match measure(&pool, root, options).await {
        Ok(recorder) => Ok(recorder),
        Err(error) => Err(error.downcast::<Interrupted>()?),
    };
    if let Kind::Hold = options.kind() {
        // The watches must go before their nodes do.
        pool.close().await?;
        pool = WorkerPool::open(options, 1).await?;
    }
    if !options.keep {
        root.remove(&pool).await?;
    } else if outcome.is_ok() {
        root.restore(&pool).await?;
    }
    pool.close().await?;
    Ok(outcome)
}

async fn measure(pool: &WorkerPool, root: &Root, options: &Options) -> Result<Recorder> {
    root.restore(pool).await?;
    pool.sync(&options.root).await?;
    let recorder = match options.kind() {
        Kind::Requests(mix) => load::run(pool, root, mix, options).await,
        Kind::BatchRead => clickhouse::read_batches(pool, options).await,
        Kind::DropTable => clickhouse::drop_tables(pool, root, options).await,
        Kind::Lock => lock::run(pool, options).await,
        Kind::Watch => watches::notify(pool, options).await,
        Kind::Hold => watches::hold(pool, options).await,
        Kind::Failover => failover::run(pool, options).await,
    }?;
    eprintln!("Measured");
    Ok(recorder)
}
