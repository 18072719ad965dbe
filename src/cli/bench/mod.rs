//! `ironkeeper bench`: a pipelining load generator for any ZooKeeper server.
//!
//! It often shares its cores with the server, so it works in batches and allocates nothing for a
//! request.

mod check;
mod connection;
mod fleet;
mod load;
mod nodes;
mod options;
mod progress;
mod report;
mod root;
mod session;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use tokio::runtime::{Builder, Runtime};

use fleet::{Fleet, Interrupted};
pub use options::Options;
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
    Ok(builder
        .worker_threads(threads.into())
        .enable_all()
        .build()?)
}

async fn bench(options: &Options) -> Result<()> {
    let mut fleet = Fleet::open(options).await?;
    let root = Root::claim(fleet.any_session(), options)
        .await
        .with_context(|| format!("cannot work under {:?}", options.root))?;
    let latencies_ns = measure_and_clean_up(fleet, &root, options)
        .await
        .inspect_err(|_| {
            eprintln!(
                "Nodes may remain under {:?}: zkCli's `deleteall` removes them.",
                options.root
            );
        })??;
    let report = Report::new(options, &latencies_ns)?;
    let text = if options.json {
        serde_json::to_string(&report)?
    } else {
        report.to_string()
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Cleans up after an interruption too, but not after a fault, when the nodes are worth a look.
async fn measure_and_clean_up(
    mut fleet: Fleet,
    root: &Root,
    options: &Options,
) -> Result<Result<Histogram<u64>, Interrupted>> {
    let outcome = match measure(&mut fleet, root, options).await {
        Ok(latencies_ns) => Ok(latencies_ns),
        Err(error) => Err(error.downcast::<Interrupted>()?),
    };
    if !options.keep {
        root.remove(&mut fleet).await?;
    } else if outcome.is_ok() {
        root.resize(&mut fleet, options.nodes.into()).await?;
    }
    fleet.close().await?;
    Ok(outcome)
}

async fn measure(fleet: &mut Fleet, root: &Root, options: &Options) -> Result<Histogram<u64>> {
    root.resize(fleet, options.nodes.into()).await?;
    fleet.sync(&options.root).await?;
    load::run(fleet, root, options).await
}
