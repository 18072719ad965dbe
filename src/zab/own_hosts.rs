//! The hosts that the others have for a server whose own line has a wildcard.
//!
//! Java takes over the lines that it is sent, and dials a wildcard as it is. So each server is
//! sent the host that its own vote gave, and one server's mistake does not spread.

use std::collections::BTreeMap;

use jute::ServerId;

use super::memberships;
use crate::config::{Member, Membership};

/// Our server line, by the server that has it.
#[derive(Default)]
pub struct OwnHosts(pub BTreeMap<ServerId, Member>);

impl OwnHosts {
    pub fn note(&mut self, own: ServerId, from: ServerId, membership: &[u8]) {
        let theirs = memberships::parse(membership).ok();
        let line = theirs.and_then(|mut it| it.members.remove(&own));
        let line = line.filter(|it| !it.listens_on_wildcard());
        self.0.extend(line.map(|it| (from, it)));
    }

    /// Puts the host that `other` has for us in place of our wildcard. A vote can wait for a member
    /// that has yet to start, and then has the host on which the rest agree.
    pub fn as_known_to(&self, own: ServerId, other: ServerId, all: &Membership) -> Membership {
        let is_agreed = |one: &&Member| self.0.values().all(|it| it.peers == one.peers);
        let agreed = self.0.values().next().filter(is_agreed);
        let line = |id| self.0.get(&other).or(agreed).filter(|_| id == own);
        all.clone().completed(None, line)
    }
}
