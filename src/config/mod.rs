//! zoo.cfg and `-D` settings, as one typed value.

mod assemble;
mod client_address;
mod ensemble;
mod error;
mod files;
#[cfg(test)]
mod manual;
mod membership;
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
use std::path::{Path, PathBuf};
use std::time::Duration;

use jute::ServerId;

use ensemble::Surroundings;
pub use error::ConfigError;
pub use files::{FileChange, MembershipFiles};
pub use membership::{ClientAddress, Member, Membership, PeerAddress};
pub use schemes::Schemes;
pub use security::{AuditConfig, PeerSaslConfig, SaslConfig, SecretStep, SecurityConfig};
use settings::Settings;
pub use settings::Written;
use sources::{Entry, Origin};
pub use throttles::{HandshakeLimits, RequestLimits};
pub use tls::{ClientAuth, StoreConfig, TlsConfig};

#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    /// What the operator should be told, a line each.
    pub notices: Vec<String>,
}

/// `defines` are the command line's `key=value` pairs, and `jvm_flags` the values of
/// `SERVER_JVMFLAGS` and then `JVMFLAGS`.
pub fn load(
    file: Option<&Path>,
    defines: &[String],
    jvm_flags: &[String],
) -> Result<Loaded, ConfigError> {
    let entries = read_entries(file, defines, jvm_flags)?;
    match file {
        Some(_) => load_entries(entries, file),
        None => load_without_file(entries),
    }
}

/// `dataDir` or `dataLogDir`, as the file has it.
pub fn directory_in(file: &Path, key: &str) -> Result<String, ConfigError> {
    let (settings, _) = Settings::sort_all(sources::read_file(file)?, Some(file));
    let entry = settings.get(key).or_else(|_| settings.get("dataDir"))?;
    entry.non_empty().map(str::to_owned)
}

/// All that can be said of a configuration, where [`load`] stops at the first fault.
pub struct Review {
    pub faults: Vec<ConfigError>,
    pub notices: Vec<String>,
    /// As it would be without the refused settings.
    pub config: Option<Config>,
}

pub fn review(file: &Path, defines: &[String], jvm_flags: &[String]) -> Review {
    let zoo_cfg = Some(file);
    let (mut faults, mut notices) = Default::default();
    let loaded = read_entries(zoo_cfg, defines, jvm_flags).and_then(|entries| {
        let settings;
        (settings, faults) = Settings::sort_all(entries, zoo_cfg);
        notices = settings.notices.clone();
        assemble::assemble(settings, Surroundings { zoo_cfg, id: None })
    });
    let (config, notices) = match loaded {
        Ok(loaded) => (Some(loaded.config), loaded.notices),
        Err(fault) => {
            faults.push(fault);
            (None, notices)
        }
    };
    Review {
        faults,
        notices,
        config,
    }
}

/// As in Java, the last entry for a key wins, and the file comes last.
fn read_entries(
    file: Option<&Path>,
    defines: &[String],
    jvm_flags: &[String],
) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = sources::jvm_flags(jvm_flags)?;
    entries.extend(sources::command_line(defines));
    entries.extend(
        file.map(sources::read_file)
            .transpose()?
            .unwrap_or_default(),
    );
    Ok(entries)
}

fn load_entries(entries: Vec<Entry>, zoo_cfg: Option<&Path>) -> Result<Loaded, ConfigError> {
    let surroundings = Surroundings { zoo_cfg, id: None };
    assemble::assemble(Settings::sort(entries, zoo_cfg)?, surroundings)
}

fn load_without_file(defines: Vec<Entry>) -> Result<Loaded, ConfigError> {
    let entries = sources::built_in().chain(defines).collect();
    let mut loaded = load_entries(entries, None)?;
    let config = &loaded.config;
    if config.ensemble.is_some() && config.rules.reconfig {
        let cause = "reconfigEnabled: it needs a zoo.cfg, to keep the membership in";
        return Err(ConfigError::new(&Origin::CommandLine, cause));
    }
    let metrics = config.admin.metrics.map(|address| address.to_string());
    let notice = format!(
        "no zoo.cfg was given: clients on {}, data in {:?}, metrics on {}, words {}",
        config.clients.first_address(),
        config.storage.data_dir,
        metrics.as_deref().unwrap_or("no port"),
        config.admin.words.join(",").escape_debug(),
    );
    loaded.notices.insert(0, notice);
    Ok(loaded)
}

#[derive(Debug, Clone)]
pub struct Config {
    pub tick: Duration,
    pub storage: StorageConfig,
    pub clients: ClientConfig,
    pub rules: Rules,
    pub reaper: ReaperConfig,
    pub admin: AdminConfig,
    pub security: SecurityConfig,
    /// `None` for a standalone server.
    pub ensemble: Option<EnsembleConfig>,
}

#[cfg(test)]
impl Config {
    /// Unless the text says otherwise, data is in `data` and the system picks the client port.
    pub fn for_tests(zoo_cfg_text: &str) -> Self {
        Self::in_memory(None, zoo_cfg_text)
    }

    /// A member of an ensemble, with no files. `-D` settings may be written like the others.
    pub fn for_member(id: i64, zoo_cfg_text: &str) -> Self {
        let text = format!("initLimit=10\nsyncLimit=5\n{zoo_cfg_text}");
        Self::in_memory(Some(ServerId(id)), &text)
    }

    fn in_memory(id: Option<ServerId>, zoo_cfg_text: &str) -> Self {
        let text = format!("dataDir=data\nclientPort=0\n{zoo_cfg_text}");
        sources::parse_file(Path::new("zoo.cfg"), &text)
            .and_then(|entries| Settings::sort(entries, None))
            .and_then(|settings| assemble::assemble(settings, Surroundings { zoo_cfg: None, id }))
            .unwrap_or_else(|error| panic!("{error}"))
            .config
    }
}

#[derive(Debug, Clone)]
pub struct EnsembleConfig {
    pub id: ServerId,
    /// It lists this server.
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
    pub epoch_patience: Duration,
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
    pub tcp_keep_alive: bool,
    pub multi_address: bool,
    pub observer_master_port: Option<u16>,
    pub local_sessions: bool,
    pub upgrade_local_sessions: bool,
    pub read_only_mode: bool,
    pub leader_serves: bool,
    pub force_snapshots: bool,
    /// Whether a server that has no data may vote.
    pub create_database: bool,
    /// The files that allow it for this start alone. The server removes them.
    pub initialize_markers: Vec<PathBuf>,
    pub files: MembershipFiles,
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
    /// The plain one, if there is one.
    pub fn first_address(&self) -> &ClientAddress {
        let first = self.address.as_ref().or(self.secure_address.as_ref());
        first.expect("there is a client port")
    }
}

/// The settings that decide what a request may do.
#[derive(Debug, Clone)]
pub struct Rules {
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
    pub commands: Option<CommandsConfig>,
    pub tree_browser: bool,
    pub written: Vec<Written>,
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
