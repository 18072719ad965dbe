//! `ironkeeper serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, process, thread};

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;
use tracing::{info, warn};

use super::exit::{ExitError, NO_ADMIN_SERVER, NO_ELECTION_PORT, bad_configuration, bad_data};
use super::settings::{Defines, jvm_flags};
use crate::admin::control::SetLogLevel;
use crate::admin::control::{Control, Reloader};
use crate::admin::{self, Admin, AdminServerError};
use crate::auth::{self, Audit, Security};
use crate::config::{self, Config};
use crate::interop::{self, RestoreOptions, Source};
use crate::server::{ELECTIONS, Monitor, PortError, Server};
use crate::store::StoreError;
use crate::tree::StorageError;

const CLOSE_POLL: Duration = Duration::from_millis(10);

/// A signal ends the process this much later at most. That is safe, as a crash is.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

const MAX_BLOCKING_THREADS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    defines: Defines,

    /// Without one: clients on 127.0.0.1:2181, data in ./data, metrics on 127.0.0.1:7000
    zoo_cfg: Option<PathBuf>,
}

pub fn run(options: &Options, set_level: SetLogLevel) -> Result<(), ExitError> {
    let loaded = options.defines.load(options.zoo_cfg.as_deref())?;
    let config = &loaded.config.clone();
    set_level(config.log_level);
    let security = Arc::new(Security::load(&config.security).map_err(bad_configuration)?);
    info!(version = admin::VERSION, "starting Ironkeeper");
    let notices = loaded.notices.iter().chain(&security.notices);
    for notice in notices.chain(&auth::exposure(config)) {
        warn!("{notice}");
    }
    let audit = config.security.audit.as_ref().map(Audit::start);
    let audit = audit.transpose().map_err(bad_configuration)?.map(Arc::new);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .build()?;
    let listen = || runtime.block_on(async { Signals::new() });
    // A conversion can take long, and process 1 ignores the signals that it does not handle.
    let (mut early, mut overdue, signals) = (listen()?, listen()?, listen()?);
    // A SIGHUP that comes during the start is acted on after it.
    let hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    let exit_on_signal = runtime.spawn(async move {
        early.next().await;
        process::exit(0)
    });
    runtime.spawn(async move {
        overdue.next().await;
        thread::spawn(exit_when_overdue);
    });
    let (zoo_cfg, defines) = (options.zoo_cfg.clone(), options.defines.defines.clone());
    let load = move || config::load(zoo_cfg.as_deref(), &defines, &jvm_flags());
    let reloader = Reloader::new(loaded, Box::new(load), set_level);
    let monitor = Monitor::new(config);
    let server = Server::open(config, monitor.clone()).map_err(bad_data)?;
    exit_on_signal.abort();
    let serving = run_until_signalled(
        signals,
        (hangups, reloader),
        server,
        monitor,
        security,
        audit,
        config,
    );
    runtime
        .block_on(serving)
        .map_err(|cause| match cause.downcast_ref::<PortError>() {
            _ if cause.is::<StorageError>() || cause.is::<StoreError>() => bad_data(cause),
            _ if cause.is::<AdminServerError>() => ExitError(NO_ADMIN_SERVER, cause),
            Some(error) if error.purpose == ELECTIONS => ExitError(NO_ELECTION_PORT, cause),
            _ => cause.into(),
        })
}

struct Signals(Signal, Signal);

impl Signals {
    fn new() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self(terminate, signal(SignalKind::interrupt())?))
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
    (mut hangups, reloader): (Signal, Arc<Reloader>),
    mut server: Server,
    monitor: Arc<Monitor>,
    security: Arc<Security>,
    audit: Option<Arc<Audit>>,
    config: &Config,
) -> anyhow::Result<()> {
    let (admin, mut restore_requests) =
        Admin::new(config.clone(), security.clone(), monitor.clone());
    security.watch_stores();
    admin::start_metrics_server(&admin)?;
    admin::start_admin_server(admin.clone())?;
    let control = Control::start(admin.clone(), audit.clone(), reloader);
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            control.reload_on_sighup().await;
        }
    });
    admin::record_timeline(&admin);
    tokio::spawn(tell_systemd(monitor.clone()));
    loop {
        let (trees, mut request) = (server.trees(), None);
        let stop = async {
            tokio::select! {
                () = signals.next() => admin::control::step_down(&monitor).await,
                asked = restore_requests.recv() => request = asked,
            }
            info!("stopping");
        };
        let words = admin::four_letter_word_handler(admin.clone());
        server
            .run(security.clone(), audit.clone(), words, stop)
            .await?;
        let Some(request) = request else {
            return Ok(());
        };
        while !trees.are_closed() {
            tokio::time::sleep(CLOSE_POLL).await;
        }
        let source = Source::Snapshot(request.snapshot);
        let options = RestoreOptions {
            replace: true,
            epoch: None,
            allow_fuzzy: request.allow_fuzzy,
            stands_alone: true,
        };
        let restored = block_in_place(|| interop::restore(config, &source, &options));
        server = block_in_place(|| Server::open(&monitor.config(), monitor.clone()))?;
        // The HTTP client that asked may be gone.
        let _ = request.outcome.send(restored);
    }
}

/// A disk may be hanging. A log line could wait for it, and so could RocksDB's exit handlers.
fn exit_when_overdue() {
    thread::sleep(STOP_TIMEOUT);
    signal_hook::low_level::exit(0)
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
