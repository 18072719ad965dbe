//! zoo.cfg and `-D` settings, as one typed value.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Config {
    pub tick: Duration,
    pub storage: StorageConfig,
    pub clients: ClientConfig,
    pub rules: Rules,
    pub reaper: ReaperConfig,
    pub admin: AdminConfig,
}

#[derive(Debug, Clone)]
pub struct StorageConfig {
    pub data_dir: PathBuf,
    pub data_log_dir: PathBuf,
    pub create_directories: bool,
    pub force_sync: bool,
    pub slow_sync_warning: Duration,
    /// Covers the node cache, and RocksDB's blocks, indexes and memtables.
    pub cache_bytes: usize,
    /// How much log is kept behind the tree on disk.
    pub log_retention_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct ClientConfig {
    /// A host name is resolved when the port is bound. `None` means every address.
    pub host: Option<String>,
    pub port: u16,
    pub listen_backlog: Option<u32>,
    pub tcp_keep_alive: bool,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub max_connections: Option<usize>,
    pub max_connections_per_address: Option<usize>,
    pub handshake_timeout: Duration,
    pub max_frame_bytes: usize,
    pub max_outstanding_requests: usize,
}

/// The settings that decide what a request may do.
#[derive(Debug, Clone)]
pub struct Rules {
    pub skip_acl: bool,
    pub digest_scheme: bool,
    pub super_digest: Option<Secret>,
    pub ttl_nodes: bool,
    pub enforce_quota: bool,
    pub reconfig: bool,
    /// Whether transactions carry the tree's digest.
    pub txn_digests: bool,
    /// Whether a `closeSession` transaction lists the ephemerals that it deletes.
    pub close_session_lists: bool,
}

/// When containers and TTL nodes are deleted.
#[derive(Debug, Clone)]
pub struct ReaperConfig {
    pub interval: Duration,
    pub max_per_minute: u32,
    pub max_never_used: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct AdminConfig {
    /// The four-letter words that are allowed. `*` allows all.
    pub words: Vec<String>,
    pub metrics: Option<SocketAddr>,
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}
