//! `ironkeeper serve`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{error, info, warn};
use tracing_subscriber::EnvFilter;

use crate::admin;
use crate::config::{self, Config};
use crate::server::Server;
use crate::store::StoreError;
use crate::tree::StorageError;

/// ZooKeeper's exit codes.
const UNEXPECTED_ERROR: u8 = 1;
const BAD_CONFIGURATION: u8 = 2;
const BAD_DATA_DIRECTORY: u8 = 3;

/// Bounds how many cache misses read the disk at once.
const MAX_BLOCKING_THREADS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// A setting, as Java takes it. SERVER_JVMFLAGS and JVMFLAGS are read too
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    defines: Vec<String>,

    /// Without one: clients on 127.0.0.1:2181, data in ./data, metrics on 127.0.0.1:7000
    zoo_cfg: Option<PathBuf>,
}

pub fn run(options: &Options) -> ExitCode {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::builder()
                .with_default_directive(LevelFilter::INFO.into())
                .from_env_lossy(),
        )
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // It would report a full disk under stderr on stderr, and panic.
        .log_internal_errors(false)
        .init();
    match serve(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err((code, cause)) => {
            error!("{cause:#}");
            code.into()
        }
    }
}

fn serve(options: &Options) -> Result<(), (u8, anyhow::Error)> {
    let jvm_flags = ["SERVER_JVMFLAGS", "JVMFLAGS"].map(|name| {
        std::env::var_os(name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    });
    let loaded = config::load(options.zoo_cfg.as_deref(), &options.defines, &jvm_flags)
        .map_err(|cause| (BAD_CONFIGURATION, cause.into()))?;
    info!(version = admin::VERSION, "starting Ironkeeper");
    loaded.notices.iter().for_each(|notice| warn!("{notice}"));
    allow_all_open_files();
    let server = Server::open(&loaded.config).map_err(|cause| (BAD_DATA_DIRECTORY, cause))?;
    run_until_signalled(server, loaded.config).map_err(|cause| {
        match cause.is::<StorageError>() || cause.is::<StoreError>() {
            true => (BAD_DATA_DIRECTORY, cause),
            false => (UNEXPECTED_ERROR, cause),
        }
    })
}

/// The JVM does this too, so deployments count on it.
fn allow_all_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(cause) = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    ) {
        warn!("cannot raise the limit on open files: {cause}");
    }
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
        let words = Box::new(move |word, status: &dyn Fn() -> _| {
            admin::answer_word(&config.admin, word, status)
        });
        server.run(words, stop).await
    })
}
