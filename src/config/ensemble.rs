//! Decides whether a server stands alone, and builds an ensemble member's settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use jute::ServerId;

use super::settings::{POSITIVE, Settings, ZERO_OR_MORE};
use super::sources::{self, ConfigEntry, ConfigSource};
use super::{
    ClientPorts, ConfigError, IpVersions, Member, Membership, MembershipFiles, RequestRules,
    clients, files, table,
};

/// A session's id begins with a byte of its server's id.
const MAX_DISTINCT_ID: i64 = 255;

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
    /// A second limit on a dial, where a server has several addresses.
    pub reachability_timeout: Option<Duration>,
    /// For how long a leader is dialled at most, and the pause between two dials.
    pub connect_limit: Duration,
    pub redial_pause: Duration,
    /// The time for an election connection's hello, and for each write to it.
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
    /// A server that connects from one of these networks need not prove its id.
    pub trusted_addresses: Vec<ipnet::IpNet>,
    /// Whether a server that has no data may ever vote.
    pub create_database: bool,
    /// The `initialize` files that allow a vote for this start alone. The server removes them.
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

/// How long a connection stays open without a leader's confirmation of its session. That leaves its
/// client a third of the timeout to move in, since its last ping may be a third older.
pub fn confirmation_limit(timeout_ms: i32, sync_limit: Duration) -> Duration {
    sync_limit.min(Duration::from_millis(timeout_ms.max(0) as u64) / 3)
}

/// Where the settings that are in files of their own come from.
#[derive(Clone, Copy)]
pub struct ConfigFiles<'a> {
    pub zoo_cfg: Option<&'a Path>,
    /// Stands in for `myid`, so that the data directories are not read.
    pub id: Option<ServerId>,
}

/// Also gives the client ports, since the server's own line may supply them.
pub fn assemble(
    settings: &mut Settings,
    config_files: ConfigFiles,
    tick: Duration,
) -> Result<(Option<EnsembleConfig>, ClientPorts), ConfigError> {
    let standalone = settings.get("standaloneEnabled")?;
    let standalone_enabled = standalone.boolean()?;
    // The only voter of a membership that lacks this server is another.
    let is_member = !standalone_enabled || settings.given(files::OWN_LINE).is_some();
    let membership = match files::read_active(settings)? {
        Some(listed) if listed.voters().count() > 1 || is_member => listed,
        None if !standalone_enabled => return Err(standalone.error("false needs a server line")),
        listed => return Ok((None, stand_alone(settings, listed)?)),
    };
    let init_limit = ticks(settings, "initLimit", tick)?;
    let sync_limit = ticks(settings, "syncLimit", tick)?;
    let (id, initialize_markers) = match config_files.id {
        Some(id) => (id, Vec::new()),
        None => (read_id(settings)?, initialize_markers(settings)),
    };
    let own = own_line(settings, &membership, id)?;
    let clients = clients::choose_ports(settings, Some(&own))?;
    let fixed_clients = ClientPorts::from_fn(|port| {
        let is_fixed = own.clients.get(port).is_none();
        clients.get(port).filter(|_| is_fixed).cloned()
    });
    check_election_algorithm(settings)?;
    check_peer_type(settings, own.observer)?;
    let multi_address = settings.switch("multiAddress.enabled")?;
    let addresses = membership.check_address_count(multi_address);
    addresses.map_err(|cause| ConfigError::new(&settings.home, cause))?;
    let may_change = settings.switch("reconfigEnabled")?;
    let zoo_cfg = config_files.zoo_cfg.filter(|_| may_change);
    let pending = match zoo_cfg {
        Some(zoo_cfg) => files::read_pending(zoo_cfg, membership.version)?,
        None => None,
    };
    let observer_master = settings.get("observerMasterPort")?;
    let observer_master = observer_master.decimal(i32::MIN..=u16::MAX.into())?;
    let checks_reachability = settings.switch("multiAddress.reachabilityCheckEnabled")?;
    let reachability = settings.millis("multiAddress.reachabilityCheckTimeoutMs", POSITIVE)?;
    let or_sync_limit = |ms: Option<u64>| ms.map_or(sync_limit, Duration::from_millis);
    let connect_ticks = settings.optional("connectToLearnerMasterLimit", 1)?;
    let count = |name| Ok(settings.get(name)?.number(POSITIVE)? as usize);
    let ensemble = EnsembleConfig {
        reachability_timeout: checks_reachability.then_some(reachability),
        connect_limit: connect_ticks.map_or(init_limit, |count| tick * count as u32),
        redial_pause: settings.millis("leaderConnectDelayDuringRetryMs", POSITIVE)?,
        election_timeout: or_sync_limit(settings.optional("quorumCnxnTimeoutMs", 1)?),
        election_bind_attempts: settings.optional("electionPortBindRetry", 1)?,
        max_epoch_wait: or_sync_limit(settings.optional("leader.maxTimeToWaitForEpoch", 1)?),
        observer_election_delay: settings.millis("observer.election.DelayMs", ZERO_OR_MORE)?,
        observer_reconnect_delay: settings.millis("observer.reconnectDelayMs", ZERO_OR_MORE)?,
        max_snapshot_transfers: count("leader.maxConcurrentSnapSyncs")?,
        max_diff_transfers: count("leader.maxConcurrentDiffSyncs")?,
        id,
        membership,
        pending,
        init_limit,
        sync_limit,
        dial_timeout: settings.millis("cnxTimeout", POSITIVE)?,
        min_notification_interval: settings
            .millis("fastleader.minNotificationInterval", POSITIVE)?,
        max_notification_interval: settings
            .millis("fastleader.maxNotificationInterval", POSITIVE)?,
        standalone_enabled,
        listen_on_all: settings.switch("quorumListenOnAllIPs")? || own.listens_on_wildcard(),
        ip_versions: IpVersions::read(settings)?,
        tcp_keep_alive: settings.flag("tcpKeepAlive")?,
        multi_address,
        observer_master_port: (observer_master > 0).then_some(observer_master as u16),
        local_sessions: settings.switch("localSessionsEnabled")?,
        upgrade_local_sessions: settings.switch("localSessionsUpgradingEnabled")?,
        read_only_mode: settings.flag("readonlymode.enabled")?,
        leader_serves: !settings.is("leaderServes", "no", "yes")?,
        force_snapshots: settings.flag("forceSnapshotSync")?,
        trusted_addresses: trusted_addresses(settings)?,
        create_database: settings.flag("db.autocreate")? || !initialize_markers.is_empty(),
        initialize_markers,
        files: MembershipFiles {
            zoo_cfg: zoo_cfg.map(Path::to_owned),
            id,
            own: own.clone(),
        },
        own,
        fixed_clients,
    };
    Ok((Some(ensemble), clients))
}

/// An observer acknowledges nothing, so it need not sync, unless it may become a voter.
pub fn syncs_its_log(
    settings: &mut Settings,
    ensemble: &EnsembleConfig,
    rules: &RequestRules,
) -> Result<bool, ConfigError> {
    let entry = match settings.find("observer.syncEnabled") {
        Some(entry) => entry,
        None => settings.get("syncEnabled")?,
    };
    if entry.boolean()? || !ensemble.membership.is_observer(ensemble.id) {
        return Ok(true);
    }
    if rules.reconfig {
        settings.note_no_effect(&entry, "a reconfiguration may make this observer a voter");
    }
    Ok(rules.reconfig)
}

fn stand_alone(
    settings: &mut Settings,
    listed: Option<Membership>,
) -> Result<ClientPorts, ConfigError> {
    let members = listed.map(|listed| listed.members).unwrap_or_default();
    if members.len() > 1 {
        let cause = "an observer needs two voters, or standaloneEnabled=false";
        return Err(ConfigError::new(&settings.home, cause));
    }
    let written = settings.family("");
    let idle = written.filter(|(name, _)| table::is_for_ensembles(name));
    for entry in idle.map(|(_, entry)| entry.clone()).collect::<Vec<_>>() {
        settings.note_no_effect(&entry, "only an ensemble uses it");
    }
    // Where the two differ, zoo.cfg wins, as it does in a Java that has no myid.
    let by_line = clients::choose_ports(settings, members.values().next());
    by_line.or_else(|difference| {
        let written = clients::choose_ports(settings, None)?;
        settings
            .notices
            .push(format!("{difference}, so the line is not used"));
        Ok(written)
    })
}

fn ticks(settings: &Settings, name: &str, tick: Duration) -> Result<Duration, ConfigError> {
    let count = settings.get(name)?.decimal(1..=i32::MAX)?;
    Ok(tick * count as u32)
}

fn read_id(settings: &mut Settings) -> Result<ServerId, ConfigError> {
    let path = Path::new(&settings.get("dataDir")?.value).join("myid");
    let text = sources::read_text(&path)?;
    let mut lines = text.trim_start().split(['\r', '\n']);
    let first_line = lines.next().unwrap_or_default();
    let entry = ConfigEntry::new(ConfigSource::file(&path, None), "server id", first_line);
    let id = entry.value.parse().ok().filter(|id| *id >= 0);
    let id = id.ok_or_else(|| entry.expected("the N of this server's server.N line"))?;
    if id >= MAX_DISTINCT_ID && settings.flag("extendedTypesEnabled")? {
        // Its sessions could be taken for the owners of TTL nodes.
        return Err(entry.expected("at most 254, since extendedTypesEnabled is on"));
    }
    if id > MAX_DISTINCT_ID {
        let remark =
            "exceeds 255: it must differ from the others modulo 256, or session ids may clash";
        settings.notices.push(entry.notice(remark));
    }
    Ok(ServerId(id))
}

fn own_line(
    settings: &Settings,
    membership: &Membership,
    id: ServerId,
) -> Result<Member, ConfigError> {
    match (membership.members.get(&id), settings.given(files::OWN_LINE)) {
        (Some(listed), _) => Ok(listed.clone()),
        (None, Some(kept)) => Member::parse(&kept.value).map_err(|cause| kept.error(cause)),
        (None, None) => Err(ConfigError::new(
            &settings.home,
            format!(
                "myid says {id}, and the membership has no server.{id}. Correct myid, or give \
                 this server's addresses in {} to have it wait for a reconfig",
                files::OWN_LINE
            ),
        )),
    }
}

pub fn trusted_addresses(settings: &Settings) -> Result<Vec<IpNet>, ConfigError> {
    let Some(entry) = settings.given("ironkeeper.trustedPeerAddresses") else {
        return Ok(Vec::new());
    };
    let parse = |text: String| {
        super::parse_network(&text).map_err(|_| {
            entry.expected("IP addresses or networks such as 10.1.0.0/16, with commas")
        })
    };
    entry.list().map(parse).collect()
}

/// Java looks in the log's directory, and its manual names the other.
fn initialize_markers(settings: &Settings) -> Vec<PathBuf> {
    let directories = ["dataDir", "dataLogDir"].map(|name| settings.find(name));
    let marker = |directory: ConfigEntry| Path::new(&directory.value).join("initialize");
    let markers = directories.into_iter().flatten().map(marker);
    markers.filter(|path| path.exists()).collect()
}

fn check_election_algorithm(settings: &Settings) -> Result<(), ConfigError> {
    let algorithm = settings.get("electionAlg")?;
    match algorithm.value.parse() {
        Ok(3) => Ok(()),
        _ => Err(algorithm.expected("3")),
    }
}

fn check_peer_type(settings: &mut Settings, listed_as_observer: bool) -> Result<(), ConfigError> {
    let Some(entry) = settings.find("peerType") else {
        return Ok(());
    };
    let observer = match entry.value.to_ascii_lowercase().as_str() {
        "observer" => true,
        "participant" => false,
        _ => return Err(entry.expected("observer or participant")),
    };
    if observer != listed_as_observer {
        settings.note_no_effect(&entry, "this server's line gives it the other role");
    }
    Ok(())
}
