//! The server's running totals, under ZooKeeper's names where it has the same quantity.

mod distribution;
#[cfg(test)]
mod tests;
mod traffic;
mod window;

use std::mem::take;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jute::OpCode;
use parking_lot::{Mutex, MutexGuard};

pub use distribution::{Distribution, Totals, micros};
pub use traffic::Traffic;
pub use window::Times;
use window::{Slice, Window};

/// Connections add to different ones, so that they do not queue on a lock.
const SHARDS: usize = 16;
/// One more takes the spans, so that the writer does not queue behind a connection.
const SPAN_SHARD: usize = SHARDS;

/// Declares an enum whose variants have a name and a description.
macro_rules! named {
    ($(pub enum $type:ident { $($variant:ident $name:literal $about:literal,)* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $type {
            $($variant,)*
        }

        impl $type {
            /// In the order of the variants.
            pub const ALL: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $about),)*];
        }
    )*};
}

named! {
    pub enum Count {
        Handshakes "connection_request_count" "Handshakes from clients.",
        HandshakesThrottled "connection_rejected" "Handshakes that the throttle refused.",
        HandshakesOverdue "sessionless_connections_expired" "Connections without a handshake.",
        ConnectionsEnded "connection_drop_count" "Client connections that have ended.",
        SessionsResumed "connection_revalidate_count" "Sessions resumed here.",
        SessionsRevalidated "revalidate_count" "Sessions that learners asked about.",
        SessionsExpired "stale_sessions_expired" "Sessions that this server has expired.",
        AuthFailures "auth_failed_count" "Failed authentications.",
        TlsRefused "tls_handshake_exceeded" "TLS handshakes past the limit.",
        TlsFailures "unsuccessful_handshake" "TLS handshakes that failed.",
        PlainRemote "non_mtls_remote_conn_count" "Plain connections to a unified port.",
        PlainLocal "non_mtls_local_conn_count" "The same, from this machine.",
        Proposals "proposal_count" "Transactions that this server has proposed.",
        Commits "commit_count" "Committed transactions that it has applied.",
        DigestMismatches "digest_mismatches_count" "Wrong tree digests.",
        ThrottledOps "throttled_ops" "Writes refused after throttled_op_wait_time.",
        StaleRequests "stale_requests_dropped" "Writes that waited for a session's timeout.",
        LargeRequests "large_requests_rejected" "Requests past largeRequestMaxBytes.",
        BackupErrors "snapshot_error_count" "Backups that failed.",
        BackupsLimited "snapshot_rate_limited_count" "Backups that came too soon.",
        RestoreErrors "restore_error_count" "Restores that failed.",
        RestoresLimited "restore_rate_limited_count" "Restores that came too soon.",
        SlowSyncs "ironkeeper_slow_syncs_total" "Syncs past fsync.warningthresholdms.",
    }

    pub enum Span {
        LogSync "fsynctime" "Milliseconds for a sync of the log.",
        Backup "snapshottime" "Milliseconds for a backup.",
        Restore "restore_time" "Milliseconds for a restore.",
        Opening "dbinittime" "Milliseconds for opening the data.",
        Election "election_time" "Milliseconds for an election.",
        FollowerSync "follower_sync_time" "Milliseconds for catching up as a follower.",
        ObserverSync "observer_sync_time" "Milliseconds for catching up as an observer.",
        Outage "unavailable_time" "Milliseconds for which a member had no quorum.",
        Store "ironkeeper_store_time" "Milliseconds for storing a generation in RocksDB.",
        StoreStall "ironkeeper_store_stall_time" "Milliseconds for which writes waited for that.",
    }

    pub enum Operation {
        Create "create" "write",
        Delete "delete" "write",
        SetData "setData" "write",
        SetAcl "setACL" "write",
        Multi "multi" "write",
        Reconfig "reconfig" "write",
        CloseSession "closeSession" "write",
        Sync "sync" "read",
        Exists "exists" "read",
        GetData "getData" "read",
        GetChildren "getChildren" "read",
        MultiRead "multiRead" "read",
        Ping "ping" "read",
        Other "other" "read",
    }
}

impl Operation {
    fn of(opcode: OpCode) -> Self {
        match opcode {
            OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {
                Self::Create
            }
            OpCode::DELETE => Self::Delete,
            OpCode::SET_DATA => Self::SetData,
            OpCode::SET_ACL => Self::SetAcl,
            OpCode::MULTI => Self::Multi,
            OpCode::RECONFIG => Self::Reconfig,
            OpCode::CLOSE_SESSION => Self::CloseSession,
            OpCode::SYNC => Self::Sync,
            OpCode::EXISTS => Self::Exists,
            OpCode::GET_DATA => Self::GetData,
            OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2 => Self::GetChildren,
            OpCode::MULTI_READ => Self::MultiRead,
            OpCode::PING => Self::Ping,
            _ => Self::Other,
        }
    }
}

/// The traffic of many connections.
#[derive(Debug, Clone, Copy, Default)]
pub struct Flow {
    pub received: u64,
    pub received_bytes: u64,
    /// The lengths of the frames.
    pub sent: Totals,
    /// When the last frame was queued, and its length.
    pub last_sent: Option<(Instant, u64)>,
}

#[derive(Debug, Clone, Default)]
pub struct Readings {
    pub flow: Flow,
    pub counts: [u64; Count::ALL.len()],
    /// From reading a request to having its reply ready, by [`Operation`].
    pub latencies: [Times; Operation::ALL.len()],
    pub spans: [Times; Span::ALL.len()],
}

/// What has been measured in one slice, and is not yet in the periods.
#[derive(Default)]
struct Samples {
    flow: Flow,
    latencies: [Distribution; Operation::ALL.len()],
    spans: [Distribution; Span::ALL.len()],
}

struct Shard {
    slice: Slice,
    samples: Samples,
}

#[derive(Default)]
struct Period {
    flow: Flow,
    latencies: [Window; Operation::ALL.len()],
    spans: [Window; Span::ALL.len()],
}

#[derive(Default)]
struct Periods {
    since_start: Period,
    since_reset: Period,
}

pub struct Meter {
    /// Each is emptied into the periods when its slice ends, and when the meter is read.
    shards: Vec<Mutex<Shard>>,
    /// Locked after a shard.
    periods: Mutex<Periods>,
    counts: [AtomicU64; Count::ALL.len()],
    outstanding_requests: AtomicUsize,
    outstanding_bytes: AtomicUsize,
}

impl Readings {
    pub fn count(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }

    /// Of the operations whose description is `kind`.
    pub fn latency(&self, kind: &str) -> Times {
        let mut all = Times::default();
        for ((.., description), latency) in Operation::ALL.iter().zip(&self.latencies) {
            if *description == kind {
                all.merge(latency);
            }
        }
        all
    }

    pub fn overall_latency(&self) -> Totals {
        let mut overall = Totals::default();
        for latency in &self.latencies {
            overall.merge(&latency.all.totals);
        }
        overall
    }
}

impl Period {
    fn add(&mut self, slice: Slice, samples: &Samples) {
        let (flow, more) = (&mut self.flow, &samples.flow);
        flow.received += more.received;
        flow.received_bytes += more.received_bytes;
        flow.sent.merge(&more.sent);
        flow.last_sent = flow.last_sent.max(more.last_sent);
        let windows = self.latencies.iter_mut().chain(&mut self.spans);
        for (window, times) in windows.zip(samples.latencies.iter().chain(&samples.spans)) {
            window.add(slice, times);
        }
    }
}

impl Default for Meter {
    fn default() -> Self {
        let slice = Slice::beginning(Instant::now());
        let shard = |_| {
            let samples = Samples::default();
            Mutex::new(Shard { slice, samples })
        };
        Self {
            shards: (0..=SPAN_SHARD).map(shard).collect(),
            periods: Mutex::default(),
            counts: Default::default(),
            outstanding_requests: 0.into(),
            outstanding_bytes: 0.into(),
        }
    }
}

impl Meter {
    /// No count or sum in these ever falls.
    pub fn since_start(&self, now: Instant) -> Readings {
        self.read(&self.collect().since_start, now)
    }

    /// As in Java, the [`Count`]s go on through a reset.
    pub fn since_reset(&self, now: Instant) -> Readings {
        self.read(&self.collect().since_reset, now)
    }

    pub fn reset(&self) {
        self.collect().since_reset = Period::default();
    }

    fn read(&self, period: &Period, now: Instant) -> Readings {
        Readings {
            flow: period.flow,
            counts: self.counts.each_ref().map(|count| count.load(Relaxed)),
            latencies: period.latencies.each_ref().map(|it| it.read(now)),
            spans: period.spans.each_ref().map(|it| it.read(now)),
        }
    }

    fn collect(&self) -> MutexGuard<'_, Periods> {
        for shard in &self.shards {
            self.empty(&mut shard.lock());
        }
        self.periods.lock()
    }

    fn empty(&self, shard: &mut Shard) {
        let (samples, periods) = (take(&mut shard.samples), &mut *self.periods.lock());
        periods.since_start.add(shard.slice, &samples);
        periods.since_reset.add(shard.slice, &samples);
    }

    #[inline]
    fn shard(&self, index: usize, now: Instant) -> MutexGuard<'_, Shard> {
        let mut shard = self.shards[index].lock();
        if shard.slice.has_ended(now) {
            self.empty(&mut shard);
            shard.slice = shard.slice.advanced_to(now);
        }
        shard
    }

    pub fn count(&self, count: Count) {
        self.add(count, 1);
    }

    pub fn add(&self, count: Count, more: u64) {
        self.counts[count as usize].fetch_add(more, Relaxed);
    }

    pub fn time(&self, span: Span, took: Duration) {
        let samples = &mut self.shard(SPAN_SHARD, Instant::now()).samples;
        samples.spans[span as usize].record(micros(took), 1);
    }

    /// `connection` is any number that tells connections apart.
    pub fn add_traffic(&self, connection: usize, traffic: &Traffic, now: Instant) {
        let Samples {
            flow, latencies, ..
        } = &mut self.shard(connection % SHARDS, now).samples;
        flow.received += traffic.received;
        flow.received_bytes += traffic.received_bytes;
        flow.sent.merge(&traffic.sent);
        if traffic.sent.count > 0 {
            flow.last_sent = Some((now, traffic.last_sent_bytes));
        }
        for run in &traffic.answers {
            latencies[Operation::of(run.opcode) as usize]
                .record(micros(now - run.received), run.count);
        }
    }

    /// The requests that connections have passed on, and that are not yet answered.
    pub fn outstanding_requests(&self) -> usize {
        self.outstanding_requests.load(Relaxed)
    }

    pub(super) fn outstanding_bytes(&self) -> usize {
        self.outstanding_bytes.load(Relaxed)
    }

    pub(super) fn begin(&self, requests: usize, bytes: usize) {
        self.outstanding_requests.fetch_add(requests, Relaxed);
        self.outstanding_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn end(&self, bytes: usize) {
        self.outstanding_requests.fetch_sub(1, Relaxed);
        self.outstanding_bytes.fetch_sub(bytes, Relaxed);
    }
}
