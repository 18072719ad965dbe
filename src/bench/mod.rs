//! `ironkeeper bench`: a pipelining load generator for any ZooKeeper server.
//!
//! It often shares its cores with the server, so it works in batches and allocates nothing for a
//! request.

mod alarm;
mod check;
mod connection;
mod failover;
mod fleet;
mod load;
mod lock;
mod meter;
mod multi;
mod nodes;
mod options;
mod progress;
mod report;
mod root;
mod session;
mod watches;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

use fleet::{Fleet, Interrupted};
use meter::Meter;
use options::Kind;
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
    options.check()?;
    let mut fleet = Fleet::open(options, options.connections).await?;
    let root = Root::claim(fleet.any_session(), options)
        .await
        .with_context(|| format!("cannot work under {:?}", options.root))?;
    let meter = measure_and_clean_up(fleet, &root, options)
        .await
        .inspect_err(|_| {
            eprintln!(
                "Nodes may remain under {:?}: zkCli's `deleteall` removes them.",
                options.root
            );
        })??;
    let report = Report::new(options, &meter)?;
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
) -> Result<Result<Meter, Interrupted>> {
    let outcome = match measure(&mut fleet, root, options).await {
        Ok(meter) => Ok(meter),
        Err(error) => Err(error.downcast::<Interrupted>()?),
    };
    if let Kind::Hold = options.kind() {
        // The watches must go before their nodes do.
        fleet.close().await?;
        fleet = Fleet::open(options, 1).await?;
    }
    if !options.keep {
        root.remove(&mut fleet).await?;
    } else if outcome.is_ok() {
        root.restore(&mut fleet).await?;
    }
    fleet.close().await?;
    Ok(outcome)
}

async fn measure(fleet: &mut Fleet, root: &Root, options: &Options) -> Result<Meter> {
    root.restore(fleet).await?;
    fleet.sync(&options.root).await?;
    let meter = match options.kind() {
        Kind::Requests(mix) => load::run(fleet, root, mix, options).await,
        Kind::Lock => lock::run(fleet, options).await,
        Kind::Watch => watches::notify(fleet, options).await,
        Kind::Hold => watches::hold(fleet, options).await,
        Kind::Failover => failover::run(fleet, options).await,
    }?;
    eprintln!("Measured");
    Ok(meter)
}
