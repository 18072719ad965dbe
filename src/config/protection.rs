//! The one rule for a security setting that is misplaced, misspelt or beyond us: it stops the start
//! if it asks for a protection that applies to this server and is off. Otherwise it gets a notice.

use super::settings::{IgnoredEntry, Settings};
use super::table::{self, Feature, PROMETHEUS_PROVIDER, Support, Trigger};
use super::value::{is_among, truth};

/// An unknown key that begins so, and is `true`, asks for the second feature where there is the
/// first. The first match counts.
const FAMILIES: [(&str, Feature, Feature); 5] = [
    ("ssl.quorum.", Feature::Peers, Feature::PeerTls),
    ("ssl.", Feature::Clients, Feature::ClientTls),
    (
        "metricsProvider.ssl.",
        Feature::Metrics,
        Feature::MetricsTls,
    ),
    ("quorum.auth.", Feature::Peers, Feature::RequiredPeerSasl),
    ("enforce.auth.", Feature::Clients, Feature::Enforcement),
];

/// What the settings alone do not say of a server.
#[derive(Clone, Copy)]
pub struct KnownPorts {
    pub has_peers: bool,
    pub has_secure_port: bool,
}

enum Protection {
    NotAskedFor,
    NotApplicable,
    On,
    Off,
}

/// Turns each ignored entry into a notice or a refusal.
pub fn judge(settings: &mut Settings, ports: KnownPorts) {
    for ignored in std::mem::take(&mut settings.ignored) {
        let IgnoredEntry { entry, cause, .. } = &ignored;
        let remark = match (ProtectionCheck { settings, ports }).protection(&ignored) {
            Protection::Off => {
                let refusal = entry.error(format!("refused, because {cause}"));
                settings.refusals.push(refusal);
                continue;
            }
            Protection::NotAskedFor => "",
            Protection::NotApplicable => ". This server has nothing that it would protect",
            Protection::On => ". That protection is on anyway",
        };
        settings.note_no_effect(entry, &format!("{cause}{remark}"));
    }
}

struct ProtectionCheck<'a> {
    settings: &'a Settings,
    ports: KnownPorts,
}

impl ProtectionCheck<'_> {
    fn protection(&self, IgnoredEntry { entry, name, .. }: &IgnoredEntry) -> Protection {
        // What a person means by `"true"` or `true # always` is clear enough.
        let value = entry.value.split('#').next().unwrap_or_default();
        let value = value.trim_matches(|it: char| it.is_whitespace() || "\"';,".contains(it));
        let Some((scope, is_on)) = self.request(name, value).filter(|_| !value.is_empty()) else {
            return Protection::NotAskedFor;
        };
        match (self.has(scope, name), is_on) {
            (false, _) => Protection::NotApplicable,
            (true, true) => Protection::On,
            (true, false) => Protection::Off,
        }
    }

    /// If this asks for a protection: the feature that it protects, and whether it is on.
    fn request(&self, name: &str, value: &str) -> Option<(Feature, bool)> {
        let Some(row) = table::row(name) else {
            let (_, scope, feature) = FAMILIES.iter().find(|it| name.starts_with(it.0))?;
            return truth(value)?.then(|| (*scope, self.has(*feature, name)));
        };
        if let Support::Refused { unless, .. } = row.support {
            return (!is_among(value, unless)).then_some((row.scope, false));
        }
        let in_force = |name| self.settings.given(name).map(|it| it.value);
        let is_on = match row.trigger? {
            Trigger::For(_) if truth(value) == Some(false) => return None,
            Trigger::For(feature) => self.has(feature, name),
            Trigger::Among(values) => {
                let rank = |value: &str| values.iter().position(|it| is_among(value, &[it]));
                in_force(name).and_then(|it| rank(&it)) >= Some(rank(value)?)
            }
            Trigger::Presence => in_force(name).is_some(),
            Trigger::Exactly => {
                let stems = row.keys().filter_map(|key| key.strip_suffix('*'));
                let siblings = stems.flat_map(|stem| self.settings.family(stem));
                let mut values = siblings
                    .map(|(_, it)| it.value.clone())
                    .chain(in_force(name));
                values.any(|it| it.eq_ignore_ascii_case(value))
            }
        };
        Some((row.scope, is_on))
    }

    fn has(&self, feature: Feature, name: &str) -> bool {
        let has = |feature| self.has(feature, name);
        let value = |name| self.settings.given(name).map(|it| it.value);
        let is_true = |name| value(name).and_then(|it| truth(&it)) == Some(true);
        match feature {
            Feature::Clients => true,
            Feature::Peers => self.ports.has_peers,
            Feature::AdminServer => value("admin.enableServer").as_deref() != Some("false"),
            Feature::Metrics => {
                value("metricsProvider.className").as_deref() == Some(PROMETHEUS_PROVIDER)
            }
            Feature::ClientTls => self.ports.has_secure_port || is_true("client.portUnification"),
            Feature::PeerTls => {
                has(Feature::Peers) && (is_true("sslQuorum") || is_true("portUnification"))
            }
            Feature::AdminTls => {
                has(Feature::AdminServer)
                    && (is_true("admin.forceHttps") || is_true("admin.portUnification"))
            }
            Feature::MetricsTls => {
                let port = value("metricsProvider.httpsPort");
                has(Feature::Metrics) && port.is_some_and(|it| it != "-1")
            }
            Feature::Tls if name.starts_with("ssl.quorum.") => {
                has(Feature::PeerTls) || has(Feature::AdminTls)
            }
            Feature::Tls if name.starts_with("metricsProvider.") => has(Feature::MetricsTls),
            Feature::Tls => has(Feature::ClientTls),
            Feature::AnyTls => [
                Feature::ClientTls,
                Feature::PeerTls,
                Feature::AdminTls,
                Feature::MetricsTls,
            ]
            .into_iter()
            .any(has),
            Feature::Sasl => value("java.security.auth.login.config").is_some(),
            Feature::PeerSasl => has(Feature::Peers) && is_true("quorum.auth.enableSasl"),
            Feature::RequiredPeerSasl => is_true("quorum.auth.serverRequireSasl"),
            Feature::Enforcement => {
                is_true("enforce.auth.enabled") || is_true("sessionRequireClientSASLAuth")
            }
            Feature::Audit => is_true("audit.enable"),
        }
    }
}
