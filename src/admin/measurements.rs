//! The one list behind `mntr` and `/metrics`. Names and types are ZooKeeper's, where it has them.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::server::status::{EnsembleStatus, Mode, Status, Timings};

pub struct Measurement {
    pub name: &'static str,
    pub help: &'static str,
    pub value: Value,
}

pub enum Value {
    Gauge(u64),
    /// A gauge with a fraction. Readers of `mntr` need the others to be integers.
    Mean(f64),
    Counter(u64),
    Summary(Timings),
}

pub fn measure(status: &Status) -> Vec<Measurement> {
    use Value::{Counter, Gauge, Mean, Summary};
    let latency = &status.latency;
    #[rustfmt::skip]
    let server = [
        ("uptime", "Milliseconds since the start.", Gauge(whole_ms(status.uptime))),
        ("avg_latency", "Mean milliseconds for a request.", Mean(mean_ms(latency))),
        ("min_latency", "Milliseconds for the fastest request.", Gauge(whole_ms(latency.min))),
        ("max_latency", "Milliseconds for the slowest request.", Gauge(whole_ms(latency.max))),
        ("packets_received", "Packets from clients.", Gauge(status.packets_received)),
        ("packets_sent", "Packets to clients.", Gauge(status.packets_sent)),
        ("num_alive_connections", "Open client connections.", Gauge(status.connections)),
        ("outstanding_requests", "Requests not yet answered.", Gauge(status.outstanding_requests)),
        ("global_sessions", "Live sessions.", Gauge(status.sessions)),
        ("znode_count", "Nodes in the tree.", Gauge(status.znodes)),
        ("ephemerals_count", "Ephemeral nodes.", Gauge(status.ephemerals)),
        ("watch_count", "Watches that are set.", Gauge(status.watches)),
        ("approximate_data_size", "Bytes of all paths and data.", Gauge(status.data_bytes)),
        ("auth_failed_count", "Failed authentications.", Gauge(status.auth_failures)),
        ("digest_mismatches_count", "Wrong tree digests.", Counter(status.digest_mismatches)),
        ("fsynctime", "Milliseconds for a sync of the log.", Summary(status.log_syncs)),
        ("ironkeeper_cache_bytes", "Bytes in the node cache.", Gauge(status.cache_bytes)),
        ("ironkeeper_cache_misses_total", "Look-ups that missed it.", Counter(status.cache_misses)),
    ];
    // What the system cannot tell is left out.
    #[rustfmt::skip]
    let process = [
        open_files().map(|count| ("open_file_descriptor_count", "Open files.", Gauge(count))),
        file_limit().map(|count| ("max_file_descriptor_count", "Files allowed.", Gauge(count))),
    ];
    let ensemble = status.ensemble.iter();
    server
        .into_iter()
        .chain(ensemble.flat_map(|ensemble| measure_ensemble(ensemble, status.mode)))
        .chain(process.into_iter().flatten())
        .map(|(name, help, value)| Measurement { name, help, value })
        .collect()
}

/// As in Java, a gauge exists only in the roles in which it means something.
fn measure_ensemble(
    status: &EnsembleStatus,
    mode: Option<Mode>,
) -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    use Value::{Counter, Gauge};
    let leads = mode == Some(Mode::Leader);
    let has_leader = leads || matches!(mode, Some(Mode::Follower | Mode::Observer));
    let has_observers = leads || status.synced_observers > 0;
    #[rustfmt::skip]
    let all = [
        (true, "looking_count", "Elections begun.", Counter(status.elections)),
        (true, "diff_count", "Learners caught up from the log.", Counter(status.diffs_sent)),
        (true, "snap_count", "Learners sent a snapshot.", Counter(status.snapshots_sent)),
        (has_leader, "quorum_size", "Voters in the membership.", Gauge(status.voters)),
        (leads, "learners", "Connected followers and observers.", Gauge(status.learners)),
        (leads, "synced_followers", "Followers that caught up.", Gauge(status.synced_followers)),
        (leads, "synced_non_voting_followers", "Those of them without a vote.",
            Gauge(status.synced_non_voting_followers)),
        (has_observers, "synced_observers", "Observers that caught up.",
            Gauge(status.synced_observers)),
    ];
    #[rustfmt::skip]
    let sizes = status.proposal_sizes.map(|sizes| [
        (leads, "last_proposal_size", "Bytes in the last proposal.", Gauge(sizes.last)),
        (leads, "min_proposal_size", "Bytes in the smallest proposal.", Gauge(sizes.min)),
        (leads, "max_proposal_size", "Bytes in the largest proposal.", Gauge(sizes.max)),
    ]);
    all.into_iter()
        .chain(sizes.into_iter().flatten())
        .filter_map(|(shown, name, help, value)| shown.then_some((name, help, value)))
}

pub fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

pub fn fractional_ms(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

pub fn mean_ms(timings: &Timings) -> f64 {
    fractional_ms(timings.total) / timings.count.max(1) as f64
}

fn open_files() -> Option<u64> {
    let listed = fs::read_dir("/dev/fd").ok()?.count() as u64;
    // One of them is the listing itself.
    listed.checked_sub(1)
}

fn file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}
