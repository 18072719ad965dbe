//! Who a connection is, and what ACLs let it do.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexSet;
use jute::{AclEntry, ErrorCode, Identity, Permissions};
use openssl::hash::{MessageDigest, hash};
use subtle::ConstantTimeEq;

use super::ids::{self, Principal};
use super::{Acl, ip};
use crate::config::{RequestRules, Secret};

/// The identities of a connection travel with each of its writes, so their size is limited.
const MAX_IDENTITY_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Default)]
pub struct Credentials {
    pub identities: Vec<Identity<'static>>,
}

impl Credentials {
    pub fn of_peer(address: IpAddr) -> Self {
        Self {
            identities: vec![Identity::new("ip", ip::spell(address))],
        }
    }

    /// Takes an `auth` request. Any password succeeds: a wrong one just gives another identity.
    pub fn authenticate(
        &mut self,
        rules: &RequestRules,
        scheme: &str,
        credential: Option<&[u8]>,
    ) -> Result<(), ErrorCode> {
        let schemes = &rules.schemes;
        match (scheme, credential) {
            _ if !schemes.provides(scheme) => Err(ErrorCode::AUTH_FAILED),
            ("ip", _) => Ok(()),
            ("x509", _) if self.has("x509") => Ok(()),
            ("ensemble", name) => {
                let (name, ours) = (name.unwrap_or_default(), &schemes.ensemble_names);
                let is_ours = name.is_empty()
                    || ours.is_empty()
                    || ours.iter().any(|it| it.as_bytes() == name);
                is_ours.then_some(()).ok_or(ErrorCode::BAD_ARGUMENTS)
            }
            ("digest", Some(credential)) => {
                let id = digest_id(rules, &String::from_utf8_lossy(credential))?;
                let is_it = |secret: &Secret| secret.0.as_bytes().ct_eq(id.as_bytes()).into();
                let is_super = schemes.super_digest.as_ref().is_some_and(is_it);
                self.add_user("digest", id, is_super)
            }
            _ => Err(ErrorCode::AUTH_FAILED),
        }
    }

    pub fn certify(&mut self, rules: &RequestRules, subject: String) -> Result<(), ErrorCode> {
        let is_super = rules.schemes.super_subject.as_ref() == Some(&subject);
        self.add_user("x509", subject, is_super)
    }

    pub fn add_sasl_user(&mut self, rules: &RequestRules, id: String) -> Result<(), ErrorCode> {
        let is_super = rules.schemes.super_users.contains(&id);
        self.add_user("sasl", id, is_super)
    }

    /// Whether the caller has an id of a scheme that `enforce.auth.schemes` demands, if any is.
    pub fn is_admitted(&self, rules: &RequestRules) -> bool {
        let demanded = &rules.schemes.demanded;
        demanded.is_empty() || demanded.iter().any(|scheme| self.has(scheme))
    }

    /// For a caller who has not come through a client port: whether it could use the tree there.
    pub fn could_be_client(&self, rules: &RequestRules) -> bool {
        let could_connect = !rules.schemes.needs_certificate || self.has("x509");
        (could_connect && self.is_admitted(rules)) || self.is_super()
    }

    fn has(&self, scheme: &str) -> bool {
        self.identities.iter().any(|it| it.scheme() == scheme)
    }

    fn add_user(
        &mut self,
        scheme: &'static str,
        id: String,
        is_super: bool,
    ) -> Result<(), ErrorCode> {
        if is_super {
            self.add(Identity::new("super", ""))?;
        }
        self.add(Identity::new(scheme, id))
    }

    fn add(&mut self, identity: Identity<'static>) -> Result<(), ErrorCode> {
        if self.identities.contains(&identity) {
            return Ok(());
        }
        let bytes: usize = self.identities.iter().map(|held| held.id().len()).sum();
        if bytes + identity.id().len() > MAX_IDENTITY_BYTES {
            return Err(ErrorCode::AUTH_FAILED);
        }
        self.identities.push(identity);
        Ok(())
    }

    /// The schemes and user names, for `whoAmI`.
    pub fn users(&self) -> Vec<(&str, &str)> {
        self.identities
            .iter()
            .map(|identity| match identity.scheme() {
                "digest" => ("digest", user_of(identity.id())),
                scheme => (scheme, identity.id()),
            })
            .collect()
    }

    /// Passes if the ACL grants any one of the wanted rights (Java's `ZooKeeperServer.checkACL`).
    #[inline]
    pub fn check_acl(
        &self,
        rules: &RequestRules,
        acl: &Acl,
        wanted: Permissions,
    ) -> Result<(), ErrorCode> {
        let grants = |entry: &AclEntry| {
            entry.permissions.intersects(wanted) && self.matches(rules, &entry.who)
        };
        let is_allowed =
            acl.is_open() || rules.skip_acl || acl.entries.iter().any(grants) || self.is_super();
        is_allowed.then_some(()).ok_or(ErrorCode::NO_AUTH)
    }

    pub fn is_super(&self) -> bool {
        self.has("super")
    }

    fn matches(&self, rules: &RequestRules, who: &Identity) -> bool {
        let mut held = self
            .identities
            .iter()
            .filter(|it| it.scheme() == who.scheme());
        match who.scheme() {
            "world" => who.id() == "anyone",
            scheme if !rules.schemes.provides(scheme) => false,
            "digest" | "x509" => held.any(|identity| identity.id() == who.id()),
            "sasl" => {
                let is_anyone = rules.schemes.any_sasl_user.as_deref() == Some(who.id());
                held.any(|identity| is_anyone || [who.id(), "super"].contains(&identity.id()))
            }
            "ip" => ip::parse_network(who.id()).is_some_and(|network| {
                held.filter_map(|identity| ip::parse_address(identity.id()))
                    .any(|address| network.contains(&address))
            }),
            _ => false,
        }
    }

    /// An ACL as this caller may see it: password hashes are for its administrators.
    pub fn visible_entries<'a>(&self, rules: &RequestRules, acl: &'a Acl) -> Vec<AclEntry<'a>> {
        let mut entries: Vec<AclEntry> = acl.entries.clone();
        if self.check_acl(rules, acl, Permissions::ADMIN).is_err() {
            for entry in entries.iter_mut().filter(|it| it.who.scheme() == "digest") {
                entry.who = Identity::new("digest", format!("{}:x", user_of(entry.who.id())));
            }
        }
        entries
    }

    /// Validates an ACL that this caller wants to set, and expands its `auth` entries
    /// (Java's `PrepRequestProcessor.fixupACL`).
    pub(super) fn fixup_acl<'a>(
        &self,
        rules: &RequestRules,
        requested: Option<Vec<AclEntry<'a>>>,
        expansion_budget: &mut usize,
    ) -> Result<Vec<AclEntry<'a>>, ErrorCode> {
        let requested = requested
            .filter(|entries| !entries.is_empty())
            .ok_or(ErrorCode::INVALID_ACL)?;
        if requested == [AclEntry::OPEN] {
            return Ok(requested);
        }
        let mut expanded = Vec::new();
        for entry in IndexSet::<_>::from_iter(requested) {
            if entry.who.scheme() != "auth" {
                validate_id(rules, &entry.who)?;
                expanded.push(entry);
                continue;
            }
            let before = expanded.len();
            let is_user =
                |it: &&Identity| it.scheme() != "ip" && rules.schemes.provides(it.scheme());
            for who in self.identities.iter().filter(is_user) {
                *expansion_budget = expansion_budget
                    .checked_sub(who.id().len())
                    .ok_or(ErrorCode::MARSHALLING_ERROR)?;
                expanded.push(AclEntry {
                    permissions: entry.permissions,
                    who: who.clone(),
                });
            }
            if expanded.len() == before {
                return Err(ErrorCode::INVALID_ACL);
            }
        }
        Ok(expanded)
    }
}

fn validate_id(rules: &RequestRules, who: &Identity) -> Result<(), ErrorCode> {
    let id = || who.id.as_deref().ok_or(ErrorCode::MARSHALLING_ERROR);
    let is_valid = match who.scheme() {
        "world" => id()? == "anyone",
        scheme if !rules.schemes.provides(scheme) => false,
        "sasl" => Principal::parse(id()?).is_some(),
        "x509" => ids::is_distinguished_name(id()?),
        "digest" => id()?.trim_end_matches(':').matches(':').count() == 1,
        "ip" => ip::parse_network(id()?).is_some(),
        _ => false,
    };
    is_valid.then_some(()).ok_or(ErrorCode::INVALID_ACL)
}

fn digest_id(rules: &RequestRules, credential: &str) -> Result<String, ErrorCode> {
    let algorithm = MessageDigest::from_nid(rules.schemes.digest_hash);
    let hashed = algorithm.and_then(|it| hash(it, credential.as_bytes()).ok());
    let hashed = BASE64_STANDARD.encode(hashed.ok_or(ErrorCode::AUTH_FAILED)?);
    Ok(format!("{}:{hashed}", user_of(credential)))
}

fn user_of(text: &str) -> &str {
    text.split_once(':').map_or(text, |(user, _)| user)
}
