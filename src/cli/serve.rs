//! `ironkeeper serve`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{Defines, Failure, NO_ADMIN_SERVER, UNEXPECTED_ERROR, bad_data};
use crate::admin::{self, AdminServerError};
use crate::config::Config;
use crate::server::Server;
use crate::store::StoreError;
use crate::tree::StorageError;

/// Bounds how many cache misses read the disk at once.
const MAX_BLOCKING_THREADS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    defines: Defines,

    /// Without one: clients on 127.0.0.1:2181, data in ./data, metrics on 127.0.0.1:7000
    zoo_cfg: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let loaded = options.defines.load(options.zoo_cfg.as_deref())?;
    info!(version = admin::VERSION, "starting Ironkeeper");
    loaded.notices.iter().for_each(|notice| warn!("{notice}"));
    let server = Server::open(&loaded.config).map_err(bad_data)?;
    run_until_signalled(server, loaded.config).map_err(|cause| match cause {
        _ if cause.is::<StorageError>() || cause.is::<StoreError>() => bad_data(cause),
        _ if cause.is::<AdminServerError>() => (NO_ADMIN_SERVER, cause),
        _ => (UNEXPECTED_ERROR, cause),
    })
}

fn run_until_signalled(server: Server, config: Config) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    runtime.block_on(async {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            info!("stopping");
        };
        if let Some(address) = config.admin.metrics {
            let monitor = server.monitor();
            admin::start_metrics(address, Arc::new(move || monitor.status()))
                .context("cannot serve metrics")?;
        }
        admin::start_commands(&config, server.monitor())?;
        let words = Box::new(move |word, status: &dyn Fn() -> _| {
            admin::answer_word(&config.admin, word, status)
        });
        server.run(words, stop).await
    })
}
