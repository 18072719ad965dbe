//! Who a connection is, and what ACLs let it do.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use indexmap::IndexSet;
use jute::{AclEntry, ErrorCode, Identity, Permissions};
use openssl::hash::{MessageDigest, hash};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;

use super::acl::user_of;
use super::acl_index::AclIndex;
use super::identity_set::IdentitySet;
use super::ids::{self, Principal};
use super::{Acl, ip};
use crate::config::{RequestRules, Secret};

/// The identities of a connection travel with each of its writes, so their size is limited.
const MAX_IDENTITY_BYTES: usize = 64 << 10;
/// With longer ids than this in all, a caller remembers what long ACLs grant it.
const FEW_IDENTITY_BYTES: usize = 128;
const MAX_REMEMBERED: usize = 4096;

/// A check never costs the product of entries and identities: it goes through the entries of a
/// short ACL and searches the identities, or through the identities and searches a long ACL.
#[derive(Debug, Default)]
pub struct Credentials {
    identities: IdentitySet,
    /// What long ACLs grant to these identities, by each index's serial number.
    remembered: Mutex<BTreeMap<u64, Permissions>>,
}

impl Clone for Credentials {
    fn clone(&self) -> Self {
        Self {
            identities: self.identities.clone(),
            remembered: Mutex::default(),
        }
    }
}

impl Credentials {
    /// For identities that have been proven elsewhere.
    pub fn new(identities: Vec<Identity<'static>>) -> Self {
        Self {
            identities: IdentitySet::new(identities),
            remembered: Mutex::default(),
        }
    }

    pub fn of_peer(address: IpAddr) -> Self {
        Self::new(vec![Identity::new("ip", ip::spell(address))])
    }

    pub fn identities(&self) -> &[Identity<'static>] {
        self.identities.as_slice()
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
        self.identities.ids_of(scheme).next().is_some()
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
        if self.identities.contains(identity.scheme(), identity.id()) {
            return Ok(());
        }
        if self.identities.id_bytes() + identity.id().len() > MAX_IDENTITY_BYTES {
            return Err(ErrorCode::AUTH_FAILED);
        }
        self.identities.insert(identity);
        self.remembered.get_mut().clear();
        Ok(())
    }

    /// The schemes and user names, for `whoAmI`.
    pub fn users(&self) -> Vec<(&str, &str)> {
        self.identities()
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
        let is_allowed = acl.is_open()
            || rules.skip_acl
            || self.is_granted(rules, acl, wanted)
            || self.is_super();
        is_allowed.then_some(()).ok_or(ErrorCode::NO_AUTH)
    }

    pub fn is_super(&self) -> bool {
        self.has("super")
    }

    fn is_granted(&self, rules: &RequestRules, acl: &Acl, wanted: Permissions) -> bool {
        let Some(index) = acl.index() else {
            let mut granting = acl
                .entries()
                .iter()
                .filter(|it| it.permissions.intersects(wanted));
            return granting.any(|entry| self.matches(rules, &entry.who));
        };
        let look_up = || self.look_up(rules, acl, index);
        if self.identities.id_bytes() <= FEW_IDENTITY_BYTES {
            return look_up().intersects(wanted);
        }
        let mut remembered = self.remembered.lock();
        if remembered.len() == MAX_REMEMBERED {
            remembered.clear();
        }
        let granted = remembered.entry(index.serial).or_insert_with(look_up);
        granted.intersects(wanted)
    }

    fn matches(&self, rules: &RequestRules, who: &Identity) -> bool {
        let holds = |id| self.identities.contains(who.scheme(), id);
        match who.scheme() {
            "world" => who.id() == "anyone",
            scheme if !rules.schemes.provides(scheme) => false,
            "digest" | "x509" => holds(who.id()),
            "sasl" if rules.schemes.any_sasl_user.as_deref() == Some(who.id()) => self.has("sasl"),
            "sasl" => holds(who.id()) || holds("super"),
            "ip" => ip::parse_network(who.id()).is_some_and(|network| {
                let mut addresses = self.identities.ids_of("ip").filter_map(ip::parse_address);
                addresses.any(|address| network.contains(&address))
            }),
            _ => false,
        }
    }

    /// All that a long ACL grants, by the rules of [`Self::matches`].
    fn look_up(&self, rules: &RequestRules, acl: &Acl, index: &AclIndex) -> Permissions {
        // Going through the entries is cheaper if they are shorter than the identities.
        if acl.encoded().len() < self.identities.id_bytes() {
            let matching = acl
                .entries()
                .iter()
                .filter(|it| self.matches(rules, &it.who));
            return matching.fold(Permissions::NONE, |all, entry| all | entry.permissions);
        }
        let of_user = |scheme: &str, id: &str| index.of_user(acl.entries(), scheme, id);
        let granted_to = |held: &Identity| match (held.scheme(), held.id()) {
            (scheme, _) if !rules.schemes.provides(scheme) => Permissions::NONE,
            (scheme @ ("digest" | "x509"), id) => of_user(scheme, id),
            ("sasl", "super") => index.all_sasl,
            ("sasl", id) => {
                let any_user = rules.schemes.any_sasl_user.as_deref();
                of_user("sasl", id) | any_user.map_or(Permissions::NONE, |it| of_user("sasl", it))
            }
            ("ip", id) => {
                ip::parse_address(id).map_or(Permissions::NONE, |it| index.of_address(it))
            }
            _ => Permissions::NONE,
        };
        let each = self.identities().iter().map(granted_to);
        each.fold(index.anyone, |all, granted| all | granted)
    }

    /// An ACL's encoded list as this caller may see it: password hashes are for its administrators.
    pub fn visible_acl(&self, rules: &RequestRules, acl: &Acl) -> Bytes {
        match self.check_acl(rules, acl, Permissions::ADMIN) {
            Ok(()) => acl.encoded().clone(),
            Err(_) => acl.encoded_without_hashes(),
        }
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
            for who in self.identities().iter().filter(is_user) {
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
