//! A membership as text: in files, on the wire and in `/zookeeper/config`.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use encoding_rs::UTF_8;
use indexmap::IndexMap;
use java_properties::PropertiesIter;
use jute::{ServerId, Zxid};

use super::hierarchy::Hierarchy;
use super::{Member, Membership};

pub fn is_membership_key(key: &str) -> bool {
    let prefixes = ["server.", "group", "weight"];
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

pub fn parse_version(hex: &str) -> Option<Zxid> {
    let version = i64::from_str_radix(hex, 16).ok()?;
    (version >= 0).then_some(Zxid(version))
}

/// Lines that are each valid, but have not been checked against one another.
#[derive(Default)]
pub struct MembershipBuilder {
    version: Zxid,
    members: BTreeMap<ServerId, Member>,
    hierarchy: Option<Hierarchy>,
}

impl MembershipBuilder {
    pub fn add(&mut self, key: &str, value: &str) -> Result<(), String> {
        let id = key.split_once('.').map_or(key, |(_, id)| id);
        if key == "version" {
            self.version = parse_version(value).ok_or("a version must be a hex number")?;
        } else if key.starts_with("server.") {
            self.members.insert(server_id(id)?, Member::parse(value)?);
        } else if key.starts_with("group") {
            let servers = value.split(':').map(server_id);
            let groups = &mut self.hierarchy.get_or_insert_default().groups;
            groups.insert(number(id)?, servers.collect::<Result<_, _>>()?);
        } else if key.starts_with("weight") {
            let weight = u64::try_from(number(value)?).or(Err("a weight cannot be negative"))?;
            let weights = &mut self.hierarchy.get_or_insert_default().weights;
            weights.insert(server_id(id)?, weight);
        } else {
            return Err("only server, group and weight lines belong in a membership".into());
        }
        Ok(())
    }

    pub fn has_servers(&self) -> bool {
        !self.members.is_empty()
    }

    pub fn finish(self) -> Result<Membership, String> {
        let mut membership = Membership {
            version: self.version,
            members: self.members,
            hierarchy: None,
        };
        if membership.voters().next().is_none() {
            return Err("a membership needs a voter".into());
        }
        if let Some(hierarchy) = self.hierarchy {
            membership.hierarchy = Some(hierarchy.complete(membership.voters())?);
        }
        if !membership.is_quorum(|_| true) {
            return Err("with these weights, even all the voters are no quorum".into());
        }
        Ok(membership)
    }
}

/// On the wire, a negative id stands for an unlisted observer or for nobody.
pub(super) fn server_id(text: &str) -> Result<ServerId, String> {
    match number(text)? {
        ..0 => Err("a server's id cannot be negative".into()),
        id => Ok(ServerId(id)),
    }
}

fn number(text: &str) -> Result<i64, String> {
    let parsed = text.trim().parse();
    parsed.map_err(|_| format!("{text:?} must be a number"))
}

impl Membership {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lines = IndexMap::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
            .read_into(|key, value| drop(lines.insert(key, value)))
            .or(Err("a \\u escape is malformed"))?;
        let mut builder = MembershipBuilder::default();
        for (key, value) in lines {
            let added = builder.add(key.trim(), value.trim());
            added.map_err(|cause| format!("{}: {cause}", key.escape_debug()))?;
        }
        builder.finish()
    }
}

impl Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, member) in in_java_order(&self.members, |id| id.0) {
            writeln!(f, "server.{id}={member}")?;
        }
        if let Some(Hierarchy { groups, weights }) = &self.hierarchy {
            let grouped = groups.values().flatten().count();
            for (group, servers) in in_java_order(groups, |group| group) {
                let mut servers = Vec::from_iter(servers);
                servers.sort_by_key(|id| java_bucket(id.0, grouped));
                let servers = Vec::from_iter(servers.iter().map(ToString::to_string));
                writeln!(f, "group.{group}={}", servers.join(":"))?;
            }
            for (id, weight) in in_java_order(weights, |id| id.0) {
                writeln!(f, "weight.{id}={weight}")?;
            }
        }
        write!(f, "version={:x}", self.version.0)
    }
}

/// Each server writes `/zookeeper/config` for itself, and Java lists it from hash maps. The same
/// order gives a mixed ensemble the same bytes, unless two ids share a bucket.
fn in_java_order<K: Copy, V>(map: &BTreeMap<K, V>, number: fn(K) -> i64) -> Vec<(&K, &V)> {
    let mut entries = Vec::from_iter(map);
    entries.sort_by_key(|(key, _)| java_bucket(number(**key), map.len()));
    entries
}

fn java_bucket(key: i64, entries: usize) -> usize {
    let buckets = (entries * 4).div_ceil(3).next_power_of_two().max(16);
    let hash = (key ^ (key >> 32)) as u32;
    (hash ^ (hash >> 16)) as usize % buckets
}
