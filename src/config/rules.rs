//! The settings that decide what a request may do, and when containers expire.

use std::time::Duration;

use super::schemes::{self, Schemes};
use super::settings::{POSITIVE, Settings, ZERO_OR_MORE};
use super::{ClientPorts, ConfigError};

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
    /// A session with more ephemerals loses them in several transactions, where every member can.
    pub max_ephemerals_per_txn: usize,
    pub multi_read_max_ops: Option<usize>,
    /// The limit on the data and the children's names that one `multiRead` returns.
    pub multi_read_max_bytes: usize,
}

/// When containers and TTL nodes are deleted.
#[derive(Debug, Clone)]
pub struct ReaperConfig {
    pub interval: Duration,
    pub max_per_minute: u32,
    pub max_never_used: Option<Duration>,
}

pub fn assemble(settings: &mut Settings, ports: &ClientPorts) -> Result<RequestRules, ConfigError> {
    Ok(RequestRules {
        skip_acl: settings.is("skipACL", "yes", "no")?,
        schemes: schemes::assemble(settings, ports.secure.is_some())?,
        ttl_nodes: settings.flag("extendedTypesEnabled")?,
        old_ttl_nodes: settings.flag("emulate353TTLNodes")?,
        enforce_quota: settings.flag("enforceQuota")?,
        reconfig: settings.switch("reconfigEnabled")?,
        txn_digests: settings.flag("digest.enabled")?,
        close_session_lists: settings.flag("closeSessionTxn.enabled")?,
        max_txn_bytes: max_txn_bytes(settings)?,
        max_ephemerals_per_txn: 100_000,
        multi_read_max_ops: settings.limit("multiRead.maxOps")?,
        multi_read_max_bytes: settings
            .limit("multiRead.maxResponseBytes")?
            .unwrap_or(usize::MAX),
    })
}

fn max_txn_bytes(settings: &Settings) -> Result<usize, ConfigError> {
    const MIN_EXTRA_BYTES: i64 = 1024;
    let frame = settings.get("jute.maxbuffer")?.number(POSITIVE)?;
    let extra = match settings.find("jute.maxbuffer.extrasize") {
        Some(extra) => extra.number(ZERO_OR_MORE)?,
        None => frame,
    };
    Ok((frame + extra.max(MIN_EXTRA_BYTES)).min(i32::MAX.into()) as usize)
}

pub fn reaper(settings: &Settings) -> Result<ReaperConfig, ConfigError> {
    let max_per_minute = settings.get("znode.container.maxPerMinute")?;
    let never_used = settings.millis("znode.container.maxNeverUsedIntervalMs", 0..=i64::MAX)?;
    Ok(ReaperConfig {
        interval: settings.millis("znode.container.checkIntervalMs", POSITIVE)?,
        max_per_minute: max_per_minute.number(POSITIVE)? as u32,
        max_never_used: (!never_used.is_zero()).then_some(never_used),
    })
}
