//! The drivers: they own the sockets, disks and clocks, and join the parts.

mod clients;
pub mod clock;
mod commands;
mod connection_registry;
mod disk;
mod events;
mod handshake_limiter;
mod link_handle;
mod listener;
mod monitor;
mod peers;
mod standby;
pub mod status;
mod writer;

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::unbounded;
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinSet;

pub use clients::{FourLetterWord, WordHandler};
pub use commands::Caller;
pub use disk::{FileCheck, at_low_priority};
pub use handshake_limiter::HandshakeLimiter;
pub use listener::PortError;
pub use monitor::Monitor;
pub use peers::ELECTIONS;

use crate::auth::{Audit, Security};
use crate::config::Config;
use crate::interop;
use crate::meter::Span;
use crate::replica::{Recovered, Replica};
use crate::store::{self, HistoryWriter, LiveFiles, Store, Trees};
use crate::tree;
use crate::zab::{LogState, PeerSettings};
use clients::{BULK_TURNS_PER_THREAD, ClientContext, Loaders};
use disk::{HistoryThread, LogAppender, LogProgress, LogQueue};
use events::{Event, Events};
use peers::{PeerNetwork, Peers};
use writer::{DiskTimeouts, Drivers, READER_THREADS};

/// A server whose data is open, and that does not listen yet.
pub struct Server {
    config: Config,
    store: Store,
    history: HistoryWriter,
    replica: Replica,
    monitor: Arc<Monitor>,
}

impl Server {
    pub fn open(config: &Config, monitor: Arc<Monitor>) -> anyhow::Result<Self> {
        let began = Instant::now();
        let mut store = interop::open(config)?;
        let log = &mut store.log;
        log.recover(tree::stored_zxid(&*store.tree)?)?;
        // A standalone server's history is its own from the start. A member's comes from a leader.
        match config.ensemble {
            None => log.initialize()?,
            Some(_) if log.is_unused() => log.forget_history()?,
            Some(_) => {}
        }
        for marker in config.ensemble.iter().flat_map(|it| &it.initialize_markers) {
            store::remove_file(marker)?;
        }
        let (accepted_epoch, current_epoch) = log.epochs();
        let history = HistoryWriter::open(&config.storage, log.last());
        let recovered = Recovered {
            log: LogState {
                epoch_ends: log.epoch_ends(),
                committed: log.committed(),
                accepted_epoch,
                current_epoch,
                blank: !log.is_initialized(),
                record: log.record().clone(),
            },
            tree: store.tree.clone(),
            history_end: history.end_for(store.tree.number()),
            memory_bytes: store::tree_memory_bytes(&config.storage),
        };

        let (meter, now) = (monitor.meter.clone(), clock::now());
        let settings = PeerSettings::new(config, rand::random);
        let replica = Replica::new(config, settings, recovered, meter, now)?;
        monitor.meter.time(Span::Opening, began.elapsed());
        monitor.report(&replica, replica.status());
        Ok(Self {
            config: config.clone(),
            store,
            history,
            replica,
            monitor,
        })
    }

    pub fn trees(&self) -> Arc<Trees> {
        self.store.trees.clone()
    }

    /// Serves until `stop` is ready or something fails. Connections and the tree close soon after.
    pub async fn run(
        self,
        security: Arc<Security>,
        audit: Option<Arc<Audit>>,
        words: WordHandler,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let Self {
            config,
            mut store,
            history,
            mut replica,
            monitor,
        } = self;
        // The audit log outlasts a restore, so the other threads share its watchdog.
        let watchdog = audit.as_deref().map(Audit::watchdog).unwrap_or_default();
        replica.secure(security.passwords.clone(), audit);
        // A SNAP may replace the tree, which is then deleted as soon as nobody holds it.
        drop(store.tree);
        let (events, event_queue) = mpsc::unbounded_channel();
        let writer_runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;

        let (flushes, flush_queue) = unbounded();
        let (history_work, history_queue) = unbounded();
        let (ready, is_ready) = oneshot::channel();
        let memberships = watch::Sender::new(replica.peer().memberships().clone());
        monitor.attach(events.clone(), memberships.subscribe());
        monitor.attach_files(LiveFiles::new(&store.trees, &store.log), &store.trees);

        let mut listeners = JoinSet::new();
        listeners.spawn(disk::run_scrub(monitor.clone()));
        let mut threads = Threads {
            running: JoinSet::new(),
            events: events.clone(),
        };
        let peers = config.ensemble.clone().map(|ensemble| {
            let network = PeerNetwork {
                ensemble,
                rules: Arc::new(config.rules.clone()),
                trees: store.trees.clone(),
                events: events.clone(),
                monitor: monitor.clone(),
                memberships: memberships.clone(),
                allowlist: replica.peer().allowlist().into(),
                token: replica.peer().token(),
                warnings: Default::default(),
                runtime: writer_runtime.handle().clone(),
                workers: Handle::current(),
                security: security.clone(),
            };
            let runtime = runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let (peers, elections) = Peers::start(network, runtime.handle(), &mut listeners);
            threads.spawn(c"election", move |_| {
                runtime.block_on(elections);
                Ok(())
            });
            anyhow::Ok(peers)
        });
        let peers = peers.transpose()?;
        let context = ClientContext {
            tls_handshakes: Semaphore::new(config.clients.max_tls_handshakes),
            bulk_turns: Semaphore::new(
                BULK_TURNS_PER_THREAD * Handle::current().metrics().num_workers(),
            ),
            events: events.clone(),
            monitor: monitor.clone(),
            words,
            security,
            loaders: Loaders::new()?,
        };
        let (is_standalone, addresses) = (peers.is_none(), memberships.subscribe());
        let ensemble = config.ensemble.clone();
        listeners.spawn(async move {
            // A member listens at once, so that it can say that it has no quorum.
            if is_standalone && is_ready.await.is_err() {
                return std::future::pending().await;
            }
            clients::serve(context, config.ip_versions, ensemble, addresses).await
        });

        let (logging, storing, recording) = (watchdog.clone(), watchdog.clone(), watchdog.clone());
        let timeouts = config.ensemble.as_ref().map(|it| DiskTimeouts {
            turn: it.sync_limit,
            disk_call: it.init_limit,
        });
        let log_reader = store.log.reader();
        let mut recycler = store.log.recycler();
        store.trees.delete_in_background();
        let appender = LogAppender {
            log: store.log,
            trees: store.trees,
            files: config.ensemble.map(|it| it.files),
            meter: monitor.meter.clone(),
            config: config.storage,
            progress: LogProgress::default(),
        };
        let (log, log_work) = LogQueue::new(appender, events.clone());
        let log = Arc::new(log);
        let readers = runtime::Builder::new_current_thread()
            .max_blocking_threads(READER_THREADS)
            .thread_name("reader")
            .build()?;
        let drivers = Drivers {
            log: log.clone(),
            lone_append: None,
            log_reader,
            history: history_work,
            watchdog,
            peers,
            events,
            runtime: Handle::current(),
            readers: readers.into(),
            ready: Some(ready),
        };
        threads.spawn(c"log", move |events| log_work(events, &logging));
        threads.spawn(c"recycler", move |_| {
            while recycler.work()? {}
            Ok(())
        });
        let history = HistoryThread {
            writer: history,
            flushes,
            monitor: monitor.clone(),
            warnings: Default::default(),
        };
        threads.spawn(c"history", move |_| {
            history.run(&history_queue, &recording);
            Ok(())
        });
        let (meter, observer) = (monitor.meter.clone(), monitor.clone());
        threads.spawn(c"write-behind", move |events| {
            disk::run_write_behind(&flush_queue, events, &meter, &storing)
        });
        threads.spawn(c"writer", move |_| {
            let work = writer::run(replica, event_queue, drivers, &observer, timeouts);
            match is_standalone {
                true => standby::block_on(work, &*log, &Handle::current()),
                false => writer_runtime.block_on(work),
            }
        });

        let first = tokio::select! {
            () = stop => Ok(()),
            Some(ended) = threads.running.join_next() => ended?,
            // The peers' listeners are cancelled when the writer thread ends, which then says why.
            Some(Ok(ended)) = listeners.join_next() => ended,
        };
        listeners.abort_all();
        let result = first.and(threads.stop().await);
        monitor.detach();
        drop((store.locks, memberships));
        result
    }
}

struct Threads {
    running: JoinSet<anyhow::Result<()>>,
    events: Events,
}

impl Threads {
    /// `top -H` and the benchmark find the thread by its name.
    fn spawn(
        &mut self,
        name: &'static CStr,
        work: impl FnOnce(&Events) -> anyhow::Result<()> + Send + 'static,
    ) {
        let events = self.events.clone();
        self.running.spawn_blocking(move || {
            rustix::thread::set_name(name)?;
            work(&events)
        });
    }

    /// The writer thread stops first. The others follow when they have done what it gave them.
    async fn stop(self) -> anyhow::Result<()> {
        let _ = self.events.send(Event::Stop(Ok(())));
        self.running.join_all().await.into_iter().collect()
    }
}
