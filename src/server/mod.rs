//! The drivers: they own the sockets, disks and clocks, and join the parts.

mod clock;
mod connection;
mod disk;
mod listener;
mod monitor;
mod recovery;
mod replica;
pub mod status;
mod writer;

use std::sync::Arc;

use anyhow::Context as _;
use crossbeam_channel::{Sender, unbounded};
use tokio::task::JoinSet;
use tracing::info;

pub use connection::WordHandler;
pub use monitor::Monitor;

use crate::config::Config;
use crate::store::Store;
use clock::Now;
use connection::Context;
use replica::Replica;
use writer::Event;

/// A server whose data is recovered, and that does not listen yet.
pub struct Server {
    config: Config,
    store: Store,
    replica: Replica,
    monitor: Arc<Monitor>,
}

impl Server {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let mut store = Store::open(&config.storage)?;
        let writer = recovery::recover(config, &mut store)?;
        let monitor = Arc::new(Monitor::new());
        let replica = Replica::new(config, writer, monitor.meter.clone(), Now::read());
        monitor.observe(&replica);
        Ok(Self {
            config: config.clone(),
            store,
            replica,
            monitor,
        })
    }

    pub fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
    }

    /// Serves until `stop` is ready or the disk fails. Connections end with the runtime.
    pub async fn run(
        self,
        words: WordHandler,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let Self {
            config,
            store: Store { log, locks, .. },
            replica,
            monitor,
        } = self;
        let limits = config.clients;
        let port = listener::bind(limits.host.as_deref(), limits.port, limits.listen_backlog)
            .await
            .with_context(|| {
                format!(
                    "cannot listen for clients on {}:{}",
                    limits.host.as_deref().unwrap_or("*"),
                    limits.port
                )
            })?;
        info!(address = %port.local_addr()?, "serving clients");

        let (events, event_queue) = unbounded();
        let (log_jobs, log_queue) = unbounded();
        let (generations, generation_queue) = unbounded();
        let mut threads = Threads {
            running: JoinSet::new(),
            events: events.clone(),
        };
        let (observer, slow_sync) = (monitor.clone(), config.storage.slow_sync_warning);
        threads.spawn(move |events| disk::run_log(log, &log_queue, events, &observer, slow_sync));
        let trims = log_jobs.clone();
        threads.spawn(move |events| disk::run_write_behind(&generation_queue, &trims, events));
        let (observer, disk) = (
            monitor.clone(),
            writer::Disk {
                log: log_jobs,
                generations,
            },
        );
        threads.spawn(move |_| writer::run(replica, &event_queue, &disk, &observer));

        let context = Arc::new(Context {
            limits,
            events,
            monitor,
            words,
        });
        let accepting = tokio::spawn(listener::serve_clients(port, context));
        let first = tokio::select! {
            () = stop => None,
            ended = threads.running.join_next() => ended,
        };
        accepting.abort();
        let result = first
            .transpose()?
            .unwrap_or(Ok(()))
            .and(threads.stop().await);
        drop(locks);
        result
    }
}

struct Threads {
    running: JoinSet<anyhow::Result<()>>,
    events: Sender<Event>,
}

impl Threads {
    fn spawn(&mut self, work: impl FnOnce(&Sender<Event>) -> anyhow::Result<()> + Send + 'static) {
        let events = self.events.clone();
        self.running.spawn_blocking(move || work(&events));
    }

    /// The writer stops first. The others follow when they have done what it gave them.
    async fn stop(self) -> anyhow::Result<()> {
        let _ = self.events.send(Event::Stop(Ok(())));
        self.running.join_all().await.into_iter().collect()
    }
}
