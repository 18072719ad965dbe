//! The one list behind `mntr` and `/metrics`. Names and types are ZooKeeper's, where it has them.

use std::collections::BTreeMap;

use jute::ServerId;

use super::process;
use crate::meter::{Amount, Count, MeterSnapshot, Span, Times, Totals};
use crate::server::status::{DiskStatus, EnsembleStatus, LearnerStatus, Mode, Sizes, Status};

/// A metric's name, help text and value.
pub type Metric = (&'static str, &'static str, Value);

pub enum Value {
    Gauge(u64),
    /// A gauge that may be negative.
    Signed(i64),
    /// A gauge with a fraction. Readers of `mntr` need the other gauges to be integers.
    Fraction(f64),
    Counter(u64),
    Summary(Times, Unit),
    /// A summary without quantiles.
    Sums(Totals),
    /// Values of one type, each for a namespace or a server.
    ByKey(Vec<(String, Value)>),
}

/// How many recorded units make one unit that is shown.
#[derive(Clone, Copy)]
pub struct Unit(pub u64);

const MILLISECONDS: Unit = Unit(1000);
pub const UNSCALED: Unit = Unit(1);

use Value::{ByKey, Counter, Fraction, Gauge, Summary};

/// Counts, sums and quantiles come from `metrics`. The gauges of the least, mean and greatest
/// latency come from `status`, so `srst` always resets them.
#[rustfmt::skip]
pub fn measure(status: &Status, metrics: &MeterSnapshot, disk: &DiskStatus) -> Vec<Metric> {
    let (traffic, replica) = (&metrics.traffic, &status.replica);
    let latency = status.metrics.overall_latency();
    let summary = |kind| Summary(metrics.latency(kind), MILLISECONDS);
    let span = |span: Span| Summary(metrics.spans[span as usize].clone(), MILLISECONDS);
    let by_member = |all: &BTreeMap<ServerId, Times>, unit| {
        ByKey(all.iter().map(|(id, it)| (id.to_string(), Summary(it.clone(), unit))).collect())
    };
    let mut all = vec![
        ("uptime", "Milliseconds since the start.", Gauge(status.uptime.as_millis() as u64)),
        ("avg_latency", "Mean milliseconds for a request.", Fraction(latency.mean() / 1e3)),
        ("min_latency", "Milliseconds for the fastest request.", Gauge(latency.min / 1000)),
        ("max_latency", "Milliseconds for the slowest request.", Gauge(latency.max / 1000)),
        ("readlatency", "Milliseconds for a read.", summary("read")),
        ("updatelatency", "Milliseconds for a write.", summary("write")),
        ("packets_received", "Packets from clients.", Gauge(traffic.received)),
        ("packets_sent", "Packets to clients.", Gauge(traffic.sent.count)),
        ("bytes_received_count", "Bytes of requests.", Counter(traffic.received_bytes)),
        ("response_bytes", "Bytes of replies and events.", Counter(traffic.sent.sum)),
        ("num_alive_connections", "Open client connections.", Gauge(status.connections)),
        ("outstanding_requests", "Requests not yet answered.", Gauge(status.outstanding_requests)),
        ("outstanding_tls_handshake", "TLS handshakes under way on secureClientPort.",
            Gauge(status.tls_handshakes)),
        ("stale_requests", "Writes that waited for a session's timeout.",
            Counter(metrics.count(Count::StaleRequests))),
        ("startup_snap_load_time", "Milliseconds for opening the data.", span(Span::Opening)),
        ("sync_processor_queue_flush_time_ms", "Milliseconds for a sync of the log.", span(Span::LogSync)),
        ("reads_issued_from_session_queue", "Reads that a write had held up.",
            Summary(metrics.amounts[Amount::ReadsAfterWrite as usize].clone(), UNSCALED)),
        ("ack_latency", "Milliseconds from a proposal until a member had synced it.",
            by_member(&metrics.acks, MILLISECONDS)),
        ("learner_handler_qp_size", "Proposals that a follower had yet to log when it was sent more.",
            by_member(&metrics.backlogs, UNSCALED)),
        ("connection_drop_probability", "The throttle's chance of a random refusal.",
            Fraction(replica.handshake_drop_chance)),
        ("global_sessions", "Live sessions.", Gauge(replica.sessions)),
        ("local_sessions", "Sessions that only this server knows.", Gauge(replica.local_sessions)),
        ("znode_count", "Nodes in the tree.", Gauge(status.znodes)),
        ("ephemerals_count", "Ephemeral nodes.", Gauge(status.ephemerals)),
        ("watch_count", "Watches that are set.", Gauge(status.watches)),
        ("approximate_data_size", "Bytes of all paths and data.", Gauge(status.data_bytes)),
        ("ironkeeper_has_quorum", "1 while this server takes writes.",
            Gauge(status.has_quorum().into())),
        ("ironkeeper_is_leader", "1 while it leads an ensemble.",
            Gauge((status.mode() == Some(Mode::Leader)).into())),
        ("ironkeeper_tree_disputed", "1 while a member has another tree, and no quorum this one.",
            Gauge(status.ensemble().is_some_and(|it| it.is_tree_disputed).into())),
        ("ironkeeper_keeps_clients", "1 while connections outlive the leader, as every member is able.",
            Gauge(status.ensemble().is_some_and(|it| it.keeps_clients).into())),
        ("ironkeeper_draining", "1 from `ironkeeper drain` until it is undone.",
            Gauge(status.ensemble().is_some_and(|it| it.is_draining).into())),
        ("ironkeeper_keyed_passwords", "1 while the ensemble's secret keys session passwords.",
            Gauge(status.replica.has_keyed_passwords.into())),
        ("ironkeeper_cache_bytes", "Bytes in the node cache.", Gauge(status.cache_bytes)),
        ("ironkeeper_cache_misses_total", "Look-ups that missed it.", Counter(status.cache_misses)),
        ("ironkeeper_tree_disk_bytes", "Bytes of the tree's files.", Gauge(disk.tree_bytes)),
        ("ironkeeper_log_disk_bytes", "Bytes of the log's files.", Gauge(disk.log_bytes)),
        ("ironkeeper_history_disk_bytes", "Bytes of the history's files.", Gauge(status.history.bytes)),
        ("ironkeeper_history_seconds", "How far back this server's history of changes reaches.",
            Gauge(status.history.seconds())),
        ("ironkeeper_damaged", "1 once the scrub or `verify` has found this server's files damaged.",
            Gauge(status.scrub.damage.is_some().into())),
        ("ironkeeper_scrub_passes_total", "Passes of the scrub over all files.", Counter(status.scrub.passes)),
        ("ironkeeper_scrub_bytes_total", "Bytes that the scrub has checked.", Counter(status.scrub.bytes)),
    ];
    all.extend(status.reply_sizes().into_iter().flat_map(|Sizes { last, min, max }| [
        ("last_client_response_size", "Bytes in the last reply.", Gauge(last)),
        ("min_client_response_size", "Bytes in the smallest reply.", Gauge(min)),
        ("max_client_response_size", "Bytes in the largest reply.", Gauge(max)),
    ]));
    all.extend(Count::ALL.iter().map(|&(count, name, help)| match count {
        Count::AuthFailures | Count::PlainRemote | Count::PlainLocal => (name, help, Gauge(metrics.count(count))),
        _ => (name, help, Counter(metrics.count(count))),
    }));
    all.extend(Span::ALL.iter().map(|&(it, name, help)| (name, help, span(it))));
    let amounts = Amount::ALL.iter().zip(&metrics.amounts);
    all.extend(amounts.map(|(&(_, name, help), it)| (name, help, Summary(it.clone(), UNSCALED))));
    all.extend(disk.engine.iter().map(|&(name, help, value)| (name, help, Gauge(value))));
    all.extend(status.ensemble().map(counters_of).into_iter().flatten());
    // What the system cannot tell is left out, and so is a gauge that means nothing in this role.
    let optional = [
        ("open_file_descriptor_count", "Open files.", process::open_files()),
        ("max_file_descriptor_count", "Files allowed.", process::max_files()),
        ("ironkeeper_disk_free_bytes", "Bytes free on the fuller disk.", disk.free_bytes),
        ("ironkeeper_resident_bytes", "The process's resident memory.", process::resident_bytes()),
        ("ironkeeper_last_scrub_age_seconds", "Seconds since the scrub's last pass.",
            status.scrub.last_pass.map(|it| it.elapsed().as_secs())),
        ("ironkeeper_last_backup_age_seconds", "Seconds since `ironkeeper backup` last succeeded here.",
            disk.last_backup_age.map(|it| it.as_secs())),
    ];
    let roles = status.ensemble().map(|it| gauges_of(status, it)).into_iter().flatten();
    let present = |(name, help, value): (_, _, Option<u64>)| Some((name, help, Gauge(value?)));
    all.extend(optional.into_iter().chain(roles).filter_map(present));
    all
}

#[rustfmt::skip]
fn counters_of(ensemble: &EnsembleStatus) -> [Metric; 4] {
    [
        ("looking_count", "Elections begun.", Counter(ensemble.elections)),
        ("quit_leading_due_to_disloyal_voter", "Terms given up because voters had turned to another leader.", Counter(ensemble.disloyal_voter_quits)),
        ("diff_count", "Learners caught up from the log.", Counter(ensemble.diffs_sent)),
        ("snap_count", "Learners sent a snapshot.", Counter(ensemble.snapshots_sent)),
    ]
}

#[rustfmt::skip]
fn gauges_of(
    status: &Status,
    ensemble: &EnsembleStatus,
) -> [(&'static str, &'static str, Option<u64>); 11] {
    let leads = status.mode() == Some(Mode::Leader);
    let membership = status.membership.as_ref().filter(|_| status.has_quorum());
    let votes = |it: &LearnerStatus| membership.is_some_and(|all| all.is_voter(it.id));
    let synced = |is_wanted: &dyn Fn(&LearnerStatus) -> bool| {
        ensemble.learners.iter().filter(|it| it.is_synced && is_wanted(it)).count() as u64
    };
    let (observers, sizes) = (synced(&|it| it.is_observer), ensemble.proposal_sizes);
    [
        ("quorum_size", "Voters in the membership.",
            membership.map(|it| it.voters().count() as u64)),
        ("leader_uptime", "Milliseconds as leader.",
            ensemble.leading_for.map(|time| time.as_millis() as u64)),
        ("learners", "Connected followers and observers.",
            leads.then_some(ensemble.learners.len() as u64)),
        ("synced_followers", "Followers that caught up.",
            leads.then(|| synced(&|it| !it.is_observer))),
        ("synced_non_voting_followers", "Those of them without a vote.",
            leads.then(|| synced(&|it| !it.is_observer && !votes(it)))),
        ("synced_observers", "Observers that caught up.",
            (leads || observers > 0).then_some(observers)),
        ("pending_syncs", "Syncs that wait for the quorum.", leads.then_some(ensemble.pending_syncs)),
        ("observer_master_id", "The server that this observer learns from.",
            ensemble.master.filter(|_| status.mode() == Some(Mode::Observer)).map(|id| id.0 as u64)),
        ("last_proposal_size", "Bytes in the last proposal.", sizes.map(|it| it.last)),
        ("min_proposal_size", "Bytes in the smallest proposal.", sizes.map(|it| it.min)),
        ("max_proposal_size", "Bytes in the largest proposal.", sizes.map(|it| it.max)),
    ]
}
