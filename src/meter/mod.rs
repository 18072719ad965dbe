//! The server's running totals, under ZooKeeper's names where it has the same quantity.

mod distribution;
mod traffic;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jute::OpCode;
use parking_lot::Mutex;

pub use distribution::{Distribution, Totals, micros};
pub use traffic::Traffic;

/// Connections add to different ones, so that they do not queue on a lock.
const SHARDS: usize = 16;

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
#[derive(Debug, Clone, Default)]
pub struct Flow {
    pub received: u64,
    pub received_bytes: u64,
    /// The lengths of the frames.
    pub sent: Totals,
    /// When the last frame was queued, and its length.
    pub last_sent: Option<(Instant, u64)>,
    /// From reading a request to having its reply ready, by [`Operation`].
    pub latencies: [Distribution; Operation::ALL.len()],
}

#[derive(Debug, Clone, Default)]
pub struct Readings {
    pub flow: Flow,
    pub counts: [u64; Count::ALL.len()],
    pub spans: [Distribution; Span::ALL.len()],
}

#[derive(Default)]
pub struct Meter {
    flows: [Mutex<Flow>; SHARDS],
    counts: [AtomicU64; Count::ALL.len()],
    spans: Mutex<[Distribution; Span::ALL.len()]>,
    outstanding_requests: AtomicUsize,
    outstanding_bytes: AtomicUsize,
}

impl Readings {
    pub fn count(&self, count: Count) -> u64 {
        self.counts[count as usize]
    }

    /// Of the operations whose description is among `kinds`.
    pub fn latency(&self, kinds: &[&str]) -> Distribution {
        let mut all = Distribution::default();
        for ((.., kind), latency) in Operation::ALL.iter().zip(&self.flow.latencies) {
            if kinds.contains(kind) {
                all.merge(latency);
            }
        }
        all
    }

    pub fn overall_latency(&self) -> Totals {
        self.latency(&["read", "write"]).totals
    }
}

impl Meter {
    pub fn read(&self) -> Readings {
        let mut all = Flow::default();
        for flow in self.flows.iter().map(Mutex::lock) {
            all.received += flow.received;
            all.received_bytes += flow.received_bytes;
            all.sent.merge(&flow.sent);
            all.last_sent = all.last_sent.max(flow.last_sent);
            for (own, more) in all.latencies.iter_mut().zip(&flow.latencies) {
                own.merge(more);
            }
        }
        Readings {
            flow: all,
            counts: self.counts.each_ref().map(|count| count.load(Relaxed)),
            spans: *self.spans.lock(),
        }
    }

    /// As in Java, the counts go on.
    pub fn reset(&self) {
        self.flows
            .iter()
            .for_each(|flow| *flow.lock() = Flow::default());
        *self.spans.lock() = Default::default();
    }

    pub fn count(&self, count: Count) {
        self.add(count, 1);
    }

    pub fn add(&self, count: Count, more: u64) {
        self.counts[count as usize].fetch_add(more, Relaxed);
    }

    pub fn time(&self, span: Span, took: Duration) {
        self.spans.lock()[span as usize].record(micros(took), 1);
    }

    /// `connection` is any number that tells connections apart.
    pub fn add_traffic(&self, connection: usize, traffic: &Traffic, now: Instant) {
        let flow = &mut *self.flows[connection % SHARDS].lock();
        flow.received += traffic.received;
        flow.received_bytes += traffic.received_bytes;
        flow.sent.merge(&traffic.sent);
        if traffic.sent.count > 0 {
            flow.last_sent = Some((now, traffic.last_sent_bytes));
        }
        for run in &traffic.answers {
            flow.latencies[Operation::of(run.opcode) as usize]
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
