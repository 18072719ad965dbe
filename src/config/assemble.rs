//! Builds the typed configuration from the honoured settings.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::ensemble::{self, ConfigFiles};
use super::protection::{self, KnownPorts};
use super::settings::Settings;
use super::{
    AdminConfig, ClientAuth, ClientConfig, ConfigError, EnsembleConfig, IpVersions, ReaperConfig,
    RequestRules, SecurityConfig, StorageConfig, admin, clients, log_level, rules, security,
    storage,
};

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
    /// `None` leaves the level to the command line and the environment.
    pub log_level: Option<LevelFilter>,
    /// What the rest was made from, for a reload to compare with.
    pub(super) settings: Arc<Settings>,
}

impl Config {
    pub fn trusts_peer(&self, source: IpAddr) -> bool {
        let mut trusted = self.ensemble.iter().flat_map(|it| &it.trusted_addresses);
        trusted.any(|it| it.contains(&source.to_canonical()))
    }
}

pub fn assemble(settings: &mut Settings, config_files: ConfigFiles) -> Result<Config, ConfigError> {
    let tick_ms = settings.get("tickTime")?.decimal(1..=i32::MAX)?;
    let tick = Duration::from_millis(tick_ms as u64);
    let mut storage = storage::assemble(settings)?;
    let (ensemble, ports) = ensemble::assemble(settings, config_files, tick)?;
    let known = KnownPorts {
        has_peers: ensemble.is_some(),
        has_secure_port: ports.secure.is_some(),
    };
    protection::judge(settings, known);
    let mut rules = rules::assemble(settings, &ports)?;
    if let Some(ensemble) = &ensemble {
        storage.force_sync &= ensemble::syncs_its_log(settings, ensemble, &rules)?;
    }
    if ensemble.is_none() {
        // Only the four-letter words use it, but a misspelt value still gets its notice.
        settings.flag("readonlymode.enabled")?;
    }
    let admin = admin::assemble(settings)?;
    let clients = clients::assemble(settings, ports, tick_ms)?;
    let peer_timeout = ensemble.as_ref().map(|it| it.init_limit);
    let security = security::assemble(settings, &clients, &admin, peer_timeout)?;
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
        reaper: rules::reaper(settings)?,
        admin,
        ensemble,
        log_level: log_level::assemble(settings)?,
        settings: settings.clone().into(),
    };
    if config.rules.schemes.demands("sasl") && config.security.sasl.is_none() {
        let notice = "SASL is demanded, and NO client can pass it: there is no JAAS file";
        settings.notices.push(notice.into());
    }
    Ok(config)
}
