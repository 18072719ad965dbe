//! Looks at the server and at its leader now and then, and keeps the page's timeline.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::events::{self, OwnView};
use super::timeline::{Point, STEP, Tone};
use crate::admin::cluster::{MemberState, Role};
use crate::admin::members::{MemberRequest, QUICK};
use crate::admin::{Admin, Cost};
use crate::meter::{Distribution, Operation};
use crate::server::clock;

const TICK: Duration = Duration::from_secs(1);
/// A tick that is this late shows that the whole process has not run.
const PAUSE: Duration = Duration::from_secs(3);

/// The lags that the leader has told since the last point: the greatest, and the latest.
type Lags = Arc<Mutex<[Option<u64>; 2]>>;

pub async fn get(State(admin): State<Arc<Admin>>) -> Json<Value> {
    let job = |admin: &Admin| {
        let (timeline, step_ms) = (admin.timeline.lock().clone(), STEP.as_millis() as u64);
        json!({"points": timeline.points, "stepMs": step_ms, "events": timeline.events})
    };
    Json(admin.run_blocking(Cost::Fixed, job).await)
}

/// Records for as long as the current tokio runtime lives, if any port serves the page.
pub fn record_timeline(admin: &Arc<Admin>) {
    let ports = &admin.config.admin;
    if ports.metrics.or(ports.secure_metrics).is_none() && ports.commands.is_none() {
        return;
    }
    let lags = Lags::default();
    add_events(admin, [(Tone::Plain, "This server has started".into())]);
    tokio::spawn(record_own_events(admin.clone()));
    tokio::spawn(record_points(admin.clone(), lags.clone()));
    if admin.config.ensemble.is_some() {
        tokio::spawn(record_members(admin.clone(), lags));
    }
}

fn add_events(admin: &Admin, events: impl IntoIterator<Item = (Tone, String)>) {
    for (tone, text) in events {
        (admin.timeline.lock()).add_event(clock::now().wall_ms, tone, text);
    }
}

async fn record_own_events(admin: Arc<Admin>) {
    let mut before = OwnView::default();
    loop {
        let began = Instant::now();
        sleep(TICK).await;
        if began.elapsed() > TICK + PAUSE {
            let seconds = (began.elapsed() - TICK).as_secs();
            let text = format!("This server has not run for about {seconds} s");
            add_events(&admin, [(Tone::Bad, text)]);
        }
        let view = own_view(&admin);
        add_events(&admin, view.events_since(&before));
        before = view;
    }
}

fn own_view(admin: &Admin) -> OwnView {
    let (status, _) = admin.monitor.replica_status();
    let ensemble = status.ensemble.unwrap_or_default();
    let membership = admin.monitor.membership().into_iter();
    OwnView {
        mode: status.mode,
        leader: ensemble.leader,
        elections: ensemble.elections,
        is_draining: ensemble.is_draining,
        is_stalled: admin.monitor.is_stalled(Instant::now()),
        is_tree_disputed: ensemble.is_tree_disputed,
        members: membership.flat_map(|it| it.members.into_keys()).collect(),
    }
}

/// Only the leader knows who is in sync. Asking every member would fill the logs of Java's.
async fn record_members(admin: Arc<Admin>, lags: Lags) {
    let (own, mut before) = (admin.own_id(), BTreeSet::new());
    loop {
        let (leader, mut lag) = (admin.monitor.leader(), None);
        if let Some(leader) = leader
            && let Ok(state) = admin.ask_member(leader, &MemberRequest::State, QUICK).await
            && let MemberState {
                role: Some(Role::Leader),
                learners,
                ..
            } = state
        {
            let in_sync = learners.iter().filter(|it| it.is_synced).map(|it| it.id);
            let in_sync = in_sync
                .chain([leader.0])
                .filter(|id| *id != own.0)
                .collect();
            add_events(&admin, events::arrivals_and_departures(&before, &in_sync));
            (before, lag) = (in_sync, learners.iter().filter_map(|it| it.lag).max());
        }
        {
            let [greatest, latest] = &mut *lags.lock();
            (*greatest, *latest) = (lag.max(*greatest), lag);
        }
        let is_remote = leader.is_some_and(|it| it != own);
        sleep(if is_remote { STEP } else { TICK }).await;
    }
}

/// Running totals, of which two make a point.
struct Reading {
    at: Instant,
    /// Of reads, pings aside, and of writes.
    latencies: [Distribution; 2],
    elections: u64,
}

async fn record_points(admin: Arc<Admin>, lags: Lags) {
    let mut before = Reading {
        at: admin.monitor.began,
        latencies: Default::default(),
        elections: 0,
    };
    loop {
        sleep(STEP).await;
        let now = admin.clone().run_blocking(Cost::Fixed, Reading::take).await;
        let [greatest, latest] = &mut *lags.lock();
        let point = now.point_since(&before, greatest.take().or(*latest));
        admin.timeline.lock().add_point(point);
        before = now;
    }
}

impl Reading {
    fn take(admin: &Admin) -> Self {
        let at = Instant::now();
        let metrics = admin.monitor.meter.since_start(at);
        let mut latencies = <[Distribution; 2]>::default();
        for (&(operation, _, kind), times) in Operation::ALL.iter().zip(&metrics.latencies) {
            if operation != Operation::Ping {
                latencies[usize::from(kind == "write")].merge(&times.all);
            }
        }
        Self {
            at,
            latencies,
            elections: own_view(admin).elections,
        }
    }

    fn point_since(&self, before: &Self, lag: Option<u64>) -> Point {
        let [reads, writes] = [0, 1].map(|it| self.latencies[it].since(&before.latencies[it]));
        let seconds = (self.at - before.at).as_secs_f32();
        Point {
            time: clock::now().wall_ms,
            reads: reads.totals.count as f32 / seconds,
            writes: writes.totals.count as f32 / seconds,
            read_micros: reads.quantile(0.99),
            write_micros: writes.quantile(0.99),
            lag,
            elections: self.elections.saturating_sub(before.elections),
        }
    }
}
