//! zoo.cfg and `-D` settings, as one typed value.

mod assemble;
mod client_address;
mod ensemble;
mod error;
mod files;
mod ip_versions;
mod jvm;
mod load;
#[cfg(test)]
mod manual;
mod membership;
mod misspelling;
mod protection;
mod schemes;
mod security;
mod settings;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod throttles;
mod tls;
mod value;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jute::ServerId;

pub use assemble::LoadedConfig;
pub use error::ConfigError;
pub use files::{FileChange, MembershipFiles};
pub use ip_versions::IpVersions;
pub use jvm::jvm_options;
pub use load::{directory_in, load, review};
pub use membership::{
    ClientAddress, ClientPort, ClientPorts, Member, Membership, PeerAddress, host, spell_ipv6,
};
pub use schemes::Schemes;
pub use security::{AuditConfig, PeerSaslConfig, SaslConfig, SecretStep, SecurityConfig};
pub use settings::Written;
pub use throttles::{HandshakeLimits, RequestLimits};
pub use tls::{ClientAuth, StoreConfig, TlsConfig};

#[derive(Debug, Clone)]
pub struct Config {
    pub tick: Duration,
    pub ip_versions: IpVersions,
    pub storage: StorageConfig,
    pub clients: ClientConfig,
    pub rules: RequestRules,
    pub reaper: ReaperConfig,
    pub admin: AdminConfig,
    pub security: SecurityConfig,
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleConfig>,
}

#[derive(Debug, Clone)]
pub struct EnsembleConfig {
    pub id: ServerId,
    /// This server's line at the start. The membership lacks it while it waits to be added.
    pub own: Member,
    /// The client ports that zoo.cfg sets apart from that line.
    pub fixed_clients: ClientPorts,
    pub membership: Membership,
    /// A newer membership that was proposed, and is not known to be committed.
    pub pending: Option<Membership>,
    pub init_limit: Duration,
    pub sync_limit: Duration,
    pub dial_timeout: Duration,
    /// Bounds a dial too, where a server has several addresses.
    pub reachability_timeout: Option<Duration>,
    /// For how long a leader is dialled at most, and the pause between two dials.
    pub connect_limit: Duration,
    pub redial_pause: Duration,
    /// For an election connection's hello, and for what is sent on it.
    pub election_timeout: Duration,
    pub election_bind_attempts: Option<u64>,
    /// How long a new leader waits for a quorum to connect.
    pub max_epoch_wait: Duration,
    pub observer_election_delay: Duration,
    pub observer_reconnect_delay: Duration,
    pub max_snapshot_transfers: usize,
    pub max_diff_transfers: usize,
    pub min_notification_interval: Duration,
    pub max_notification_interval: Duration,
    /// Whether a single voter would restart as a standalone server.
    pub standalone_enabled: bool,
    /// Whether the peer ports are bound on every address.
    pub listen_on_all: bool,
    pub ip_versions: IpVersions,
    pub tcp_keep_alive: bool,
    pub multi_address: bool,
    pub observer_master_port: Option<u16>,
    pub local_sessions: bool,
    pub upgrade_local_sessions: bool,
    pub read_only_mode: bool,
    pub leader_serves: bool,
    pub force_snapshots: bool,
    /// A server that connects from one of these is taken at its word.
    pub trusted_addresses: Vec<ipnet::IpNet>,
    /// Whether a server that has no data may ever vote.
    pub create_database: bool,
    /// The files that allow it for this start alone. The server removes them.
    pub initialize_markers: Vec<PathBuf>,
    pub files: MembershipFiles,
}

impl EnsembleConfig {
    /// `None` if the membership gives this server no client port, which leaves them as they are.
    pub fn client_ports(&self, membership: &Membership) -> Option<ClientPorts> {
        let listed = &membership.members.get(&self.id)?.clients;
        let address = |port| listed.get(port).or(self.fixed_clients.get(port)).cloned();
        (!listed.is_empty()).then(|| ClientPorts::from_fn(address))
    }
}

#[derive(Debug, Clone)]
pub struct StorageConfig {
    pub data_dir: PathBuf,
    pub data_log_dir: PathBuf,
    pub create_directories: bool,
    pub force_sync: bool,
    pub slow_sync_warning: Duration,
    /// How long a sync may wait for more transactions, in all and for each next one.
    pub flush_delay: Duration,
    pub flush_poll: Duration,
    pub max_batch_txns: usize,
    /// Covers the node cache, and RocksDB's blocks, indexes and memtables.
    pub cache_bytes: usize,
    /// How much log is kept behind the tree on disk.
    pub log_retention_bytes: u64,
    /// Whether Java's logs are converted without a snapshot.
    pub trust_empty_snapshot: bool,
    pub ignore_digest_mismatch: bool,
}

#[derive(Debug, Clone)]
pub struct ClientConfig {
    /// There is at least one of these two. A host name is resolved when the port is bound.
    pub address: Option<ClientAddress>,
    pub secure_address: Option<ClientAddress>,
    pub max_tls_handshakes: usize,
    pub listen_backlog: Option<u32>,
    pub tcp_keep_alive: bool,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub max_connections: Option<usize>,
    pub max_connections_per_address: Option<usize>,
    pub handshake_timeout: Duration,
    pub max_frame_bytes: usize,
    pub max_outstanding_requests: usize,
    /// For the requests of all connections, and as much again for their replies.
    pub buffer_bytes: usize,
    /// For the watches of one connection.
    pub max_watch_bytes: usize,
    pub handshakes: Option<HandshakeLimits>,
    pub requests: RequestLimits,
}

impl ClientConfig {
    pub fn ports(&self) -> ClientPorts {
        ClientPorts {
            plain: self.address.clone(),
            secure: self.secure_address.clone(),
        }
    }

    /// The plain one, if there is one.
    pub fn first_address(&self) -> &ClientAddress {
        let first = self.address.as_ref().or(self.secure_address.as_ref());
        first.expect("there is a client port")
    }
}

/// The settings that decide what a request may do.
#[derive(Debug, Clone)]
pub struct RequestRules {
    pub skip_acl: bool,
    pub schemes: Schemes,
    pub ttl_nodes: bool,
    /// Whether a snapshot may mark TTL nodes as ZooKeeper 3.5.3 did.
    pub old_ttl_nodes: bool,
    pub enforce_quota: bool,
    pub reconfig: bool,
    /// Whether transactions carry the tree's digest.
    pub txn_digests: bool,
    /// Whether a `closeSession` transaction lists the ephemerals that it deletes.
    pub close_session_lists: bool,
    /// The longest transaction that a server with these settings accepts from a peer.
    pub max_txn_bytes: usize,
    pub multi_read_max_ops: Option<usize>,
    /// Of the data and the children's names that one `multiRead` returns.
    pub multi_read_max_bytes: usize,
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
    /// The four-letter words that are listed. `*` stands for all.
    pub words: Vec<String>,
    pub metrics: Option<SocketAddr>,
    /// With HTTPS. If it is the same address, that port takes both.
    pub secure_metrics: Option<SocketAddr>,
    pub commands: Option<CommandsConfig>,
    pub tree_browser: bool,
    pub written: Vec<Written>,
}

impl AdminConfig {
    /// `zkServer.sh status` depends on `srvr`, so no whitelist excludes it.
    pub fn allowed_words(&self) -> impl Iterator<Item = &str> {
        let listed = self.words.iter().map(String::as_str);
        let has_srvr = listed.clone().any(|word| word == "srvr" || word == "*");
        listed.chain((!has_srvr).then_some("srvr"))
    }
}

/// The AdminServer.
#[derive(Debug, Clone)]
pub struct CommandsConfig {
    pub address: SocketAddr,
    /// It has no slash at its end.
    pub path: String,
    pub idle_timeout: Duration,
    pub snapshots: bool,
    pub restores: bool,
    pub snapshot_interval: Duration,
    pub trust_forwarded_for: bool,
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}
