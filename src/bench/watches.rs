//! The workloads with many watchers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jute::EventType;
use tokio::time;

use super::fleet::{Fleet, Script, phase};
use super::meter::Meter;
use super::nodes::{Key, Nodes, Request};
use super::options::Options;
use super::progress::Progress;
use super::session::{Job, Session};

const WATCHED: Key = 0;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
const NOTICE_INTERRUPT_WITHIN: Duration = Duration::from_millis(50);

/// Changes a node that all sessions watch, again and again. Setting the watches is not timed.
pub async fn notify(fleet: &mut Fleet, options: &Options) -> Result<Meter> {
    let path: Arc<str> = Nodes::from(options).path(WATCHED).into();
    let meter = Meter::start(options);
    phase(&Meter::phase(options), async |progress| {
        while !meter.is_over(Instant::now()) && !progress.is_interrupted() {
            fleet.play(progress, || SetWatch).await?;
            let not_listening = Arc::new(AtomicU16::new(options.connections));
            let listener = || Listener {
                path: Arc::clone(&path),
                not_listening: Arc::clone(&not_listening),
                changed: None,
                notified: None,
            };
            let listeners = fleet.play(progress, listener).await?;
            let changed = listeners.iter().find_map(|listener| listener.changed);
            let last = listeners
                .iter()
                .filter_map(|listener| listener.notified)
                .max();
            let (changed, last) = changed.zip(last).context("nobody changed the node")?;
            meter.record_by_start(changed..last, 1);
            progress.add_replies(1);
        }
        Ok(meter)
    })
    .await
}

struct SetWatch;

impl Script for SetWatch {
    async fn play(&mut self, session: &mut Session, _: &Progress) -> Result<()> {
        let watch = session.send(Request::Watch(WATCHED), Instant::now());
        session.expect_reply(watch).await
    }
}

/// Waits for the event. The last to start listening makes the change.
struct Listener {
    path: Arc<str>,
    not_listening: Arc<AtomicU16>,
    changed: Option<Instant>,
    notified: Option<Instant>,
}

impl Script for Listener {
    async fn play(&mut self, session: &mut Session, _: &Progress) -> Result<()> {
        self.changed = (self.not_listening.fetch_sub(1, Relaxed) == 1).then(Instant::now);
        let change = self
            .changed
            .map(|now| session.send(Request::Write(WATCHED), now));
        session
            .expect_event(EventType::DATA_CHANGED, &self.path)
            .await?;
        self.notified = Some(Instant::now());
        match change {
            Some(change) => session.expect_reply(change).await,
            None => Ok(()),
        }
    }
}

/// Spreads watches evenly over the nodes, which is what is timed, and keeps their sessions alive.
pub async fn hold(fleet: &mut Fleet, options: &Options) -> Result<Meter> {
    let meter = Meter::new(Duration::ZERO, Duration::ZERO);
    let each = u64::from(options.watches);
    let mut total = 0;
    let job = || {
        total += each;
        SetWatches {
            numbers: total - each..total,
            keys: options.keys().into(),
            in_flight: options.in_flight.into(),
            meter: meter.clone(),
        }
    };
    fleet.run("Setting watches", job).await?;

    let name = format!("Holding {total} watches for {:?}", options.duration);
    phase(&name, async |progress| {
        let start = Instant::now();
        let mut keep_alive = start;
        while start.elapsed() < options.duration && !progress.is_interrupted() {
            if Instant::now() >= keep_alive {
                keep_alive += KEEP_ALIVE_EVERY;
                fleet.sync(&options.root).await?;
            }
            time::sleep(NOTICE_INTERRUPT_WITHIN).await;
        }
        Ok(meter)
    })
    .await
}

struct SetWatches {
    numbers: Range<u64>,
    keys: u64,
    in_flight: usize,
    meter: Meter,
}

impl Job for SetWatches {
    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn next_request(&mut self, _: Instant) -> Option<Request> {
        Some(Request::Watch(self.numbers.next()? % self.keys))
    }

    fn on_replies(&mut self, span: Range<Instant>, count: u64) {
        self.meter.record_by_start(span, count);
    }
}
