//! Which schemes of authentication there are, who is special in them, and which are demanded.

use openssl::nid::Nid;

use super::settings::Settings;
use super::sources::ConfigEntry;
use super::{ConfigError, Secret};

const PACKAGE: &str = "org.apache.zookeeper.server.auth.";
const PROVIDERS: [(&str, &str); 5] = [
    ("DigestAuthenticationProvider", "digest"),
    ("IPAuthenticationProvider", "ip"),
    ("SASLAuthenticationProvider", "sasl"),
    ("X509AuthenticationProvider", "x509"),
    ("EnsembleAuthenticationProvider", "ensemble"),
];
const HASHES: [(&str, Nid); 16] = [
    ("SHA1", Nid::SHA1),
    ("SHA-1", Nid::SHA1),
    ("SHA", Nid::SHA1),
    ("SHA-224", Nid::SHA224),
    ("SHA224", Nid::SHA224),
    ("SHA-256", Nid::SHA256),
    ("SHA256", Nid::SHA256),
    ("SHA-384", Nid::SHA384),
    ("SHA384", Nid::SHA384),
    ("SHA-512", Nid::SHA512),
    ("SHA512", Nid::SHA512),
    ("SHA3-224", Nid::SHA3_224),
    ("SHA3-256", Nid::SHA3_256),
    ("SHA3-384", Nid::SHA3_384),
    ("SHA3-512", Nid::SHA3_512),
    ("MD5", Nid::MD5),
];

#[derive(Debug, Clone)]
pub struct Schemes {
    provided: Vec<&'static str>,
    /// A connection needs an id of one of these, unless there are none.
    pub demanded: Vec<String>,
    /// Whether every client port needs a certificate.
    pub needs_certificate: bool,
    pub digest_hash: Nid,
    pub super_digest: Option<Secret>,
    pub super_subject: Option<String>,
    pub super_users: Vec<String>,
    /// In an ACL, this id stands for every SASL user.
    pub any_sasl_user: Option<String>,
    /// Whether a connection outlives a failed SASL exchange.
    pub keeps_failed_clients: bool,
    pub ensemble_names: Vec<String>,
}

impl Schemes {
    pub fn provides(&self, scheme: &str) -> bool {
        self.provided.contains(&scheme)
    }

    pub fn demands(&self, scheme: &str) -> bool {
        self.demanded.iter().any(|it| it == scheme)
    }
}

pub fn assemble(settings: &mut Settings, has_secure_port: bool) -> Result<Schemes, ConfigError> {
    let provided = provided(settings, has_secure_port)?;
    let demanded = demanded(settings, &provided)?;
    let ensemble = settings.given("ensembleAuthName");
    if let Some(entry) = ensemble
        .as_ref()
        .filter(|_| !provided.contains(&"ensemble"))
    {
        return Err(entry.error(lacks_provider("ensemble")));
    }
    let value = |name| settings.given(name).map(|it| it.value);
    let further_users = settings
        .family("superUser.")
        .map(|(_, it)| it.value.clone());
    let hash = settings.get("DigestAuthenticationProvider.digestAlg")?;
    Ok(Schemes {
        needs_certificate: false,
        demanded,
        provided,
        digest_hash: hash.one_of(HASHES)?,
        super_digest: value("DigestAuthenticationProvider.superDigest").map(Secret),
        super_subject: value("X509AuthenticationProvider.superUser"),
        super_users: (further_users.filter(|it| !it.is_empty()))
            .chain(value("superUser"))
            .collect(),
        any_sasl_user: value("letAnySaslUserDoX"),
        keeps_failed_clients: settings.switch("allowSaslFailedClients")?,
        ensemble_names: ensemble.iter().flat_map(ConfigEntry::list).collect(),
    })
}

fn provided(
    settings: &mut Settings,
    has_secure_port: bool,
) -> Result<Vec<&'static str>, ConfigError> {
    let mut provided = vec!["ip"];
    let has_tls = has_secure_port || settings.switch("client.portUnification")?;
    provided.extend(has_tls.then_some("x509"));
    provided.extend((settings.flag("DigestAuthenticationProvider.enabled")?).then_some("digest"));
    for (name, entry) in settings.family("authProvider.") {
        let class = entry.value.strip_prefix(PACKAGE);
        match PROVIDERS.iter().find(|(known, _)| Some(*known) == class) {
            // Java asks the provider of this name about a client's certificate.
            Some((_, scheme)) if name != "x509" || *scheme == "x509" => provided.push(scheme),
            None if entry.value.is_empty() => {}
            _ => return Err(entry.expected("one of ZooKeeper's own providers, as no Java runs")),
        }
    }
    Ok(provided)
}

fn demanded(settings: &mut Settings, provided: &[&str]) -> Result<Vec<String>, ConfigError> {
    let (sasl, enabled) = (
        settings.get("sessionRequireClientSASLAuth")?,
        settings.get("enforce.auth.enabled")?,
    );
    let listed = settings.given("enforce.auth.schemes");
    let (entry, schemes) = match listed {
        _ if sasl.boolean()? => (sasl, vec!["sasl".to_owned()]),
        idle if !enabled.boolean()? => {
            idle.inspect(|it| settings.note_no_effect(it, "enforce.auth.enabled is NOT on"));
            return Ok(Vec::new());
        }
        Some(listed) if listed.list().next().is_some() => (listed.clone(), listed.list().collect()),
        _ => return Err(enabled.error("it needs enforce.auth.schemes")),
    };
    match schemes.iter().find(|it| !provided.contains(&it.as_str())) {
        Some(scheme) => Err(entry.error(lacks_provider(scheme))),
        None => Ok(schemes),
    }
}

fn lacks_provider(scheme: &str) -> String {
    format!("no authProvider setting provides the scheme {scheme:?}")
}
