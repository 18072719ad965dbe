//! `ironkeeper serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process};

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;
use tracing::{info, warn};

use super::{
    BAD_CONFIGURATION, Defines, Failure, NO_ADMIN_SERVER, NO_ELECTION_PORT, UNEXPECTED_ERROR,
    bad_data,
};
use crate::admin::{self, Admin, AdminServerError, Restoration};
use crate::auth::{self, Audit, Security};
use crate::config::Config;
use crate::interop::{self, RestoreOptions, Source};
use crate::server::{ELECTIONS, Monitor, PortError, Server};
use crate::store::StoreError;
use crate::tree::StorageError;

const CLOSE_POLL: Duration = Duration::from_millis(10);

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
    let bad_setting = |cause| (BAD_CONFIGURATION, cause);
    let security = Arc::new(Security::load(&loaded.config.security).map_err(bad_setting)?);
    info!(version = admin::VERSION, "starting Ironkeeper");
    let notices = loaded.notices.iter().chain(&security.notices);
    notices.for_each(|notice| warn!("{notice}"));
    auth::exposure(&loaded.config)
        .iter()
        .for_each(|line| warn!("{line}"));
    let audit = loaded.config.security.audit.as_ref().map(Audit::start);
    let audit = audit.transpose().map_err(bad_setting)?.map(Arc::new);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build();
    let unexpected = |cause: io::Error| (UNEXPECTED_ERROR, cause.into());
    let runtime = runtime.map_err(unexpected)?;
    let listen = || {
        runtime
            .block_on(async { Signals::new() })
            .map_err(unexpected)
    };
    // A conversion can take long, and process 1 ignores the signals that it does not handle.
    let (mut early, signals) = (listen()?, listen()?);
    let impatient = runtime.spawn(async move {
        early.next().await;
        process::exit(0)
    });
    let monitor = Monitor::new();
    let server = Server::open(&loaded.config, monitor.clone()).map_err(bad_data)?;
    impatient.abort();
    let served = runtime.block_on(run_until_signalled(
        signals,
        server,
        monitor,
        security,
        audit,
        &loaded.config,
    ));
    served.map_err(|cause| match cause {
        _ if cause.is::<StorageError>() || cause.is::<StoreError>() => bad_data(cause),
        _ if cause.is::<AdminServerError>() => (NO_ADMIN_SERVER, cause),
        _ if cause
            .downcast_ref()
            .is_some_and(|it: &PortError| it.purpose == ELECTIONS) =>
        {
            (NO_ELECTION_PORT, cause)
        }
        _ => (UNEXPECTED_ERROR, cause),
    })
}

struct Signals(Signal, Signal);

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self(
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

async fn run_until_signalled(
    mut signals: Signals,
    mut server: Server,
    monitor: Arc<Monitor>,
    security: Arc<Security>,
    audit: Option<Arc<Audit>>,
    config: &Config,
) -> anyhow::Result<()> {
    let (admin, mut restorations) = Admin::new(config.clone(), security.clone(), monitor.clone());
    security.watch_stores();
    admin::start_metrics(&admin)?;
    admin::start_commands(admin.clone())?;
    tokio::spawn(tell_systemd(monitor.clone()));
    loop {
        let (trees, mut restoration) = (server.trees(), None);
        let stop = async {
            tokio::select! {
            () = signals.next() => {}
            asked = restorations.recv() => restoration = asked,
            }
            info!("stopping");
        };
        let words = admin::word_handler(admin.clone());
        server
            .run(security.clone(), audit.clone(), words, stop)
            .await?;
        let Some(Restoration {
            snapshot,
            allow_fuzzy,
            outcome,
        }) = restoration
        else {
            return Ok(());
        };
        while !trees.are_closed() {
            tokio::time::sleep(CLOSE_POLL).await;
        }
        let (source, options) = (
            Source::Snapshot(snapshot),
            RestoreOptions {
                replace: true,
                epoch: None,
                allow_fuzzy,
                stands_alone: true,
            },
        );
        let restored = block_in_place(|| interop::restore(config, &source, &options));
        server = block_in_place(|| Server::open(config, monitor.clone()))?;
        // Its caller may be gone.
        let _ = outcome.send(restored);
    }
}

/// A member is ready without a quorum, or the first to start would wait for ever.
async fn tell_systemd(monitor: Arc<Monitor>) {
    let mut is_listening = monitor.is_listening.subscribe();
    if is_listening.wait_for(|it| *it).await.is_ok()
        && let Err(cause) = sd_notify::notify(&[NotifyState::Ready])
    {
        warn!("cannot tell systemd that the server is ready: {cause}");
    }
}
