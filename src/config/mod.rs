//! zoo.cfg and `-D` settings, as one typed value.

mod assemble;
mod error;
#[cfg(test)]
mod manual;
mod members;
mod settings;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::ConfigError;
use settings::Settings;
use sources::Entry;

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
    // As in Java, the last entry for a key wins, and the file comes last.
    let mut entries = sources::jvm_flags(jvm_flags)?;
    entries.extend(sources::command_line(defines));
    let Some(path) = file else {
        return load_without_file(entries);
    };
    entries.extend(sources::read_file(path)?);
    assemble::assemble(Settings::sort(entries, file)?)
}

fn load_without_file(defines: Vec<Entry>) -> Result<Loaded, ConfigError> {
    let entries = sources::built_in().chain(defines).collect();
    let mut loaded = assemble::assemble(Settings::sort(entries, None)?)?;
    let config = &loaded.config;
    let metrics = config.admin.metrics.map(|address| address.to_string());
    let notice = format!(
        "no zoo.cfg was given: clients on {}:{}, data in {:?}, metrics on {}, words {}",
        config.clients.host.as_deref().unwrap_or("*").escape_debug(),
        config.clients.port,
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
}

#[cfg(test)]
impl Config {
    /// Unless the text says otherwise, data is in `data` and the system picks the client port.
    pub fn for_tests(zoo_cfg_text: &str) -> Self {
        let path = Path::new("zoo.cfg");
        let text = format!("dataDir=data\nclientPort=0\n{zoo_cfg_text}");
        sources::parse_file(path, &text)
            .and_then(|entries| Settings::sort(entries, Some(path)))
            .and_then(assemble::assemble)
            .unwrap_or_else(|error| panic!("{error}"))
            .config
    }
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
}

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<secret>")
    }
}
