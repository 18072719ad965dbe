//! The settings of the log and the stored tree.

use std::path::PathBuf;
use std::time::Duration;

use super::ConfigError;
use super::settings::{POSITIVE, Settings, ZERO_OR_MORE};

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
    /// Covers the node cache, and RocksDB's blocks and indexes.
    pub cache_bytes: usize,
    /// How much log is kept behind the tree on disk.
    pub log_retention_bytes: u64,
    /// Whether Java's logs are converted without a snapshot.
    pub trust_empty_snapshot: bool,
    pub ignore_digest_mismatch: bool,
    pub scrub: ScrubConfig,
    /// `None` if no history of changes is kept.
    pub history: Option<HistoryLimits>,
}

#[derive(Debug, Clone, Copy)]
pub struct HistoryLimits {
    pub retention: Duration,
    pub max_bytes: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct ScrubConfig {
    /// The pause between two passes. `None` if there are none.
    pub interval: Option<Duration>,
    pub bytes_per_second: u64,
}

pub fn assemble(settings: &mut Settings) -> Result<StorageConfig, ConfigError> {
    let data_dir = settings.get("dataDir")?;
    let data_log_dir = settings.find("dataLogDir");
    let cache_bytes = settings.mebibytes("ironkeeper.cacheSizeMb", ZERO_OR_MORE)?;
    let flush_delay = settings.millis("flushDelay", ZERO_OR_MORE)?;
    let flush_poll = settings
        .optional("maxWriteQueuePollTime", 0)?
        .map(Duration::from_millis);
    let scrub_interval = settings.millis("ironkeeper.scrubIntervalMs", 0..=i64::MAX)?;
    let history = HistoryLimits {
        retention: settings.millis("ironkeeper.historyRetentionMs", 0..=i64::MAX)?,
        max_bytes: settings.mebibytes("ironkeeper.historySizeMb", ZERO_OR_MORE)?,
    };
    Ok(StorageConfig {
        data_dir: data_dir.non_empty()?.into(),
        data_log_dir: data_log_dir.unwrap_or(data_dir).non_empty()?.into(),
        create_directories: settings.flag("datadir.autocreate")?,
        force_sync: !settings.is("forceSync", "no", "yes")?,
        slow_sync_warning: settings.millis("fsync.warningthresholdms", 0..=i64::MAX)?,
        flush_delay,
        flush_poll: flush_poll.unwrap_or(flush_delay / 3),
        max_batch_txns: settings.limit("maxBatchSize")?.unwrap_or(usize::MAX),
        cache_bytes: usize::try_from(cache_bytes).unwrap_or(usize::MAX),
        log_retention_bytes: settings.mebibytes("ironkeeper.logRetentionMb", ZERO_OR_MORE)?,
        trust_empty_snapshot: settings.flag("snapshot.trust.empty")?,
        ignore_digest_mismatch: settings.switch("ironkeeper.ignoreDigestMismatch")?,
        scrub: ScrubConfig {
            interval: (!scrub_interval.is_zero()).then_some(scrub_interval),
            bytes_per_second: settings.mebibytes("ironkeeper.scrubMbPerSecond", POSITIVE)?,
        },
        history: (history.max_bytes > 0 && !history.retention.is_zero()).then_some(history),
    })
}
