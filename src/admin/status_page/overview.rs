//! What the page shows of the server. Session ids are left out: a reader could take a session over.

use std::cmp::Reverse;
use std::time::Instant;

use jute::ServerId;
use serde_json::{Value, json};

use crate::admin::{Admin, VERSION, info};
use crate::config::Member;
use crate::meter::Operation;
use crate::server::clock;
use crate::server::status::{ConnectionStatus, EnsembleStatus, Mode};

const BUSIEST: usize = 10;

pub fn of(admin: &Admin) -> Value {
    let (status, disk) = (admin.monitor.status(), admin.disk());
    let members = status.membership.iter().flat_map(|it| &it.members);
    let members = members.filter_map(|(id, it)| Some(member(*id, it, status.ensemble()?)));
    let metrics = admin.monitor.meter.since_start(Instant::now());
    let operations = Operation::ALL.iter().zip(&metrics.latencies);
    let operations = operations.map(|((_, name, kind), times)| {
        let (count, sum) = (times.all.totals.count, times.all.totals.sum);
        let (median, p99) = (times.recent.quantile(0.5), times.recent.quantile(0.99));
        json!({"name": name, "kind": kind, "count": count, "sum": sum, "median": median, "p99": p99})
    });
    json!({
        "version": VERSION,
        "id": status.ensemble().map(|it| it.id.to_string()),
        "mode": status.mode().map(Mode::name),
        "uptime": status.uptime.as_millis() as u64,
        "zxid": status.zxid.to_string(),
        "nodes": status.znodes.saturating_sub(1),
        "sessions": status.replica.sessions + status.replica.local_sessions,
        "connections": status.connections,
        "watches": status.watches,
        "cacheBytes": status.cache_bytes,
        "diskBytes": disk.tree_bytes + disk.log_bytes,
        "members": Vec::from_iter(members),
        "operations": Vec::from_iter(operations),
        "busiest": busiest(admin.monitor.connections.list()),
        "hasTree": admin.config.admin.tree_browser,
    })
}

/// Only a leader knows the state of the other members.
fn member(id: ServerId, member: &Member, ensemble: &EnsembleStatus) -> Value {
    let learner = ensemble.learners.iter().find(|it| it.id == id);
    let role = match (ensemble.leader == Some(id), member.observer) {
        (true, _) => "leader",
        (false, true) => "observer",
        (false, false) if ensemble.leader.is_some() => "follower",
        (false, false) => "voter",
    };
    let state = match learner {
        _ if id == ensemble.id => "this server",
        Some(learner) if learner.is_synced => "in sync",
        Some(_) => "catching up",
        None if ensemble.leading_for.is_some() => "not connected here",
        None => "",
    };
    let peer = member.peers.first();
    let address = peer.map(|it| info::host_and_port(&it.host, it.quorum_port));
    let lag = learner.and_then(|it| it.lag);
    json!({"id": id.to_string(), "address": address, "role": role, "state": state, "lag": lag})
}

fn busiest(mut connections: Vec<ConnectionStatus>) -> Vec<Value> {
    let now_ms = clock::now().wall_ms;
    let rate =
        |it: &ConnectionStatus| it.received * 1000 / (now_ms - it.established_ms).max(1000) as u64;
    connections.sort_unstable_by_key(|it| Reverse((rate(it), it.received)));
    let described = connections.iter().filter_map(|connection| {
        let session = connection.session.as_ref()?;
        Some(json!({
            "address": connection.peer.to_string(),
            "rate": rate(connection),
            "requests": connection.received,
            "latency": session.latency.mean(),
            "last": info::last_operation(session),
        }))
    });
    described.take(BUSIEST).collect()
}
