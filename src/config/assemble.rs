//! Builds the typed configuration from the honoured settings.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::ensemble::{self, Surroundings};
use super::protection::{self, Ports};
use super::settings::{POSITIVE, Settings, ZERO_OR_MORE, millis, optional};
use super::sources::Entry;
use super::table::{PROMETHEUS_PROVIDER, SILENT_METRICS_PROVIDERS};
use super::{
    AdminConfig, ClientAuth, ClientConfig, ClientPorts, CommandsConfig, Config, ConfigError,
    IpVersions, ReaperConfig, RequestRules, StorageConfig,
};
use super::{schemes, security, throttles};

const ANY: RangeInclusive<i32> = i32::MIN..=i32::MAX;
const MEBIBYTE: u64 = 1 << 20;

#[derive(Debug)]
pub struct LoadedConfig {
    pub config: Config,
    /// What the operator should be told, a line each.
    pub notices: Vec<String>,
}

pub fn assemble(
    settings: &mut Settings,
    surroundings: Surroundings,
) -> Result<Config, ConfigError> {
    let tick_ms = settings.get("tickTime")?.decimal(1..=i32::MAX)?;
    let tick = Duration::from_millis(tick_ms as u64);
    let mut storage = storage(settings)?;
    let (ensemble, ports) = ensemble::assemble(settings, surroundings, tick)?;
    let known = Ports {
        has_peers: ensemble.is_some(),
        has_secure_port: ports.secure.is_some(),
    };
    protection::judge(settings, known);
    let mut rules = rules(settings, &ports)?;
    if let Some(ensemble) = &ensemble {
        storage.force_sync &= ensemble::syncs_its_log(settings, ensemble, &rules)?;
    }
    let read_only_mode = match &ensemble {
        Some(ensemble) => ensemble.read_only_mode,
        None => settings.flag("readonlymode.enabled")?,
    };
    let admin = admin(settings, read_only_mode)?;
    let clients = clients(settings, ports, tick_ms)?;
    let peer_patience = ensemble.as_ref().map(|it| it.init_limit);
    let security = security::assemble(settings, &clients, &admin, peer_patience)?;
    let client_auth = security.client_tls.as_ref().map(|it| it.client_auth);
    rules.schemes.needs_certificate =
        clients.address.is_none() && client_auth == Some(ClientAuth::Need);
    let config = Config {
        tick,
        ip_versions: IpVersions::read(settings)?,
        storage,
        security,
        clients,
        rules,
        reaper: reaper(settings)?,
        admin,
        ensemble,
    };
    if config.rules.schemes.demands("sasl") && config.security.sasl.is_none() {
        let notice = "SASL is demanded, and NO client can pass it: there is no JAAS file";
        settings.notices.push(notice.into());
    }
    Ok(config)
}

fn storage(settings: &mut Settings) -> Result<StorageConfig, ConfigError> {
    let data_dir = settings.get("dataDir")?;
    let data_log_dir = settings.find("dataLogDir");
    let cache_bytes = bytes(settings, "ironkeeper.cacheSizeMb")?;
    let flush_delay = millis(settings, "flushDelay", ZERO_OR_MORE)?;
    let flush_poll = optional(settings, "maxWriteQueuePollTime", 0)?.map(Duration::from_millis);
    Ok(StorageConfig {
        data_dir: directory(&data_dir)?,
        data_log_dir: directory(&data_log_dir.unwrap_or(data_dir))?,
        create_directories: settings.flag("datadir.autocreate")?,
        force_sync: !settings.is("forceSync", "no", "yes")?,
        slow_sync_warning: millis(settings, "fsync.warningthresholdms", 0..=i64::MAX)?,
        flush_delay,
        flush_poll: flush_poll.unwrap_or(flush_delay / 3),
        max_batch_txns: optional(settings, "maxBatchSize", 1)?.map_or(usize::MAX, |it| it as usize),
        cache_bytes: usize::try_from(cache_bytes).unwrap_or(usize::MAX),
        log_retention_bytes: bytes(settings, "ironkeeper.logRetentionMb")?,
        trust_empty_snapshot: settings.flag("snapshot.trust.empty")?,
        ignore_digest_mismatch: settings.get("ironkeeper.ignoreDigestMismatch")?.boolean()?,
    })
}

fn clients(
    settings: &mut Settings,
    ports: ClientPorts,
    tick_ms: i32,
) -> Result<ClientConfig, ConfigError> {
    let session_timeouts = session_timeouts(settings, tick_ms)?;
    let backlog = settings.get("clientPortListenBacklog")?.decimal(ANY)?;
    let per_address = settings.get("maxClientCnxns")?.decimal(ANY)?;
    let in_all = optional(settings, "maxCnxns", 1)?;
    let outstanding = settings.get("globalOutstandingLimit")?.number(POSITIVE)?;
    let mebibytes = |name| settings.get(name)?.number(POSITIVE);
    let buffer_bytes = mebibytes("ironkeeper.clientBufferMb")? as u64 * MEBIBYTE;
    let watch_bytes = mebibytes("ironkeeper.watchLimitMb")? as u64 * MEBIBYTE;
    if ports.is_empty() {
        return Err(settings.missing("clientPort"));
    }
    let handshakes = optional(settings, "netty.server.outstandingHandshake.limit", 1)?;
    Ok(ClientConfig {
        address: ports.plain,
        secure_address: ports.secure,
        max_tls_handshakes: handshakes.unwrap_or(i32::MAX as u64) as usize,
        listen_backlog: (backlog > 0).then_some(backlog as u32),
        tcp_keep_alive: settings.flag("clientTcpKeepAlive")?,
        min_session_timeout_ms: *session_timeouts.start(),
        max_session_timeout_ms: *session_timeouts.end(),
        max_connections: in_all.map(|it| it as usize),
        max_connections_per_address: (per_address > 0).then_some(per_address as usize),
        handshake_timeout: millis(settings, "nio.sessionlessCnxnTimeout", POSITIVE)?,
        max_frame_bytes: settings.get("jute.maxbuffer")?.number(POSITIVE)? as usize,
        max_outstanding_requests: outstanding as usize,
        buffer_bytes: buffer_bytes as usize,
        max_watch_bytes: watch_bytes as usize,
        handshakes: throttles::handshakes(settings)?,
        requests: throttles::requests(settings)?,
    })
}

fn session_timeouts(settings: &Settings, tick_ms: i32) -> Result<RangeInclusive<i32>, ConfigError> {
    let timeout_ms = |entry: &Entry, default_ticks| match entry.decimal(ANY)? {
        -1 => Ok(tick_ms.saturating_mul(default_ticks)),
        given => Ok(given.max(0)),
    };
    let min = settings.get("minSessionTimeout")?;
    let max = settings.get("maxSessionTimeout")?;
    let (min_ms, max_ms) = (timeout_ms(&min, 2)?, timeout_ms(&max, 20)?);
    if min_ms > max_ms {
        let written = if !max.is_written() { min } else { max };
        return Err(written.error(format!(
            "the shortest session timeout ({min_ms} ms) exceeds the longest ({max_ms} ms)"
        )));
    }
    Ok(min_ms..=max_ms)
}

fn rules(settings: &mut Settings, ports: &ClientPorts) -> Result<RequestRules, ConfigError> {
    Ok(RequestRules {
        skip_acl: settings.is("skipACL", "yes", "no")?,
        schemes: schemes::assemble(settings, ports.secure.is_some())?,
        ttl_nodes: settings.flag("extendedTypesEnabled")?,
        old_ttl_nodes: settings.flag("emulate353TTLNodes")?,
        enforce_quota: settings.flag("enforceQuota")?,
        reconfig: settings.get("reconfigEnabled")?.boolean()?,
        txn_digests: settings.flag("digest.enabled")?,
        close_session_lists: settings.flag("closeSessionTxn.enabled")?,
        max_txn_bytes: max_txn_bytes(settings)?,
        multi_read_max_ops: optional(settings, "multiRead.maxOps", 1)?.map(|it| it as usize),
        multi_read_max_bytes: optional(settings, "multiRead.maxResponseBytes", 1)?
            .map_or(usize::MAX, |it| it as usize),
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

fn reaper(settings: &Settings) -> Result<ReaperConfig, ConfigError> {
    let max_per_minute = settings.get("znode.container.maxPerMinute")?;
    let never_used = millis(
        settings,
        "znode.container.maxNeverUsedIntervalMs",
        0..=i64::MAX,
    )?;
    Ok(ReaperConfig {
        interval: millis(settings, "znode.container.checkIntervalMs", POSITIVE)?,
        max_per_minute: max_per_minute.number(POSITIVE)? as u32,
        max_never_used: (!never_used.is_zero()).then_some(never_used),
    })
}

fn admin(settings: &mut Settings, read_only_mode: bool) -> Result<AdminConfig, ConfigError> {
    let mut words = Vec::from_iter(settings.get("4lw.commands.whitelist")?.list());
    // Read-only clients look for a better server with `isro`.
    words.extend(read_only_mode.then(|| "isro".into()));
    let [metrics, secure_metrics] = metrics_addresses(settings)?;
    Ok(AdminConfig {
        words,
        metrics,
        secure_metrics,
        commands: commands(settings)?,
        tree_browser: settings.get("ironkeeper.treeBrowser")?.boolean()?,
        written: settings.written.clone(),
    })
}

fn commands(settings: &mut Settings) -> Result<Option<CommandsConfig>, ConfigError> {
    if settings.is("admin.enableServer", "false", "true")? {
        return Ok(None);
    }
    let port = settings.get("admin.serverPort")?.port()?;
    let path = settings.get("admin.commandURL")?;
    if !path.value.is_empty() && !path.value.starts_with('/') {
        return Err(path.expected("a path that begins with /"));
    }
    Ok(Some(CommandsConfig {
        address: resolve(&settings.get("admin.serverAddress")?, port, settings)?,
        path: path.value.trim_end_matches('/').to_owned(),
        idle_timeout: millis(settings, "admin.idleTimeout", POSITIVE)?,
        snapshots: settings.flag("admin.snapshot.enabled")?,
        restores: settings.flag("admin.restore.enabled")?,
        snapshot_interval: millis(settings, "admin.rateLimiterIntervalInMS", ZERO_OR_MORE)?,
        trust_forwarded_for: settings.flag("IPAuthenticationProvider.usexforwardedfor")?,
    }))
}

/// For HTTP and for HTTPS.
fn metrics_addresses(settings: &mut Settings) -> Result<[Option<SocketAddr>; 2], ConfigError> {
    let get = |name| settings.get(&format!("metricsProvider.{name}"));
    let (host, plain, secure) = (get("httpHost")?, get("httpPort")?, get("httpsPort")?);
    match settings.find("metricsProvider.className") {
        Some(class) if class.value == PROMETHEUS_PROVIDER => {
            let address = |port: &Entry| match port.value.as_str() {
                "-1" => Ok(None),
                _ => resolve(&host, port.port()?, settings).map(Some),
            };
            return Ok(match address(&secure)? {
                Some(secure) if !plain.is_written() => [None, Some(secure)],
                secure => [address(&plain)?, secure],
            });
        }
        Some(class) if !SILENT_METRICS_PROVIDERS.contains(&class.value.as_str()) => {
            let reason = format!("no Java class can run; {PROMETHEUS_PROVIDER} turns /metrics on");
            settings.note_no_effect(&class, &reason);
        }
        _ => {}
    }
    for entry in [host, plain, secure].into_iter().filter(Entry::is_written) {
        settings.note_no_effect(&entry, "metricsProvider.className is not Prometheus's");
    }
    Ok([None, None])
}

fn resolve(host: &Entry, port: u16, settings: &Settings) -> Result<SocketAddr, ConfigError> {
    let first = IpVersions::read(settings)?.first(host.host(), port);
    first.map_err(|_| host.expected("an address, or a name that resolves"))
}

fn directory(entry: &Entry) -> Result<PathBuf, ConfigError> {
    entry.non_empty().map(PathBuf::from)
}

fn bytes(settings: &Settings, name: &str) -> Result<u64, ConfigError> {
    Ok(settings.get(name)?.number(ZERO_OR_MORE)? as u64 * MEBIBYTE)
}
