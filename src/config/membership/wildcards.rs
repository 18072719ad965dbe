//! A member may write a wildcard in its own server line. That says where it listens, and tells the
//! others nothing of where to find it.

use jute::ServerId;

use super::host::{is_local, is_wildcard};
use super::{Member, Membership, PeerAddress};

impl Membership {
    /// Replaces each member's wildcards, except those of `own`, by the hosts that `known` has.
    pub fn completed<'a>(
        mut self,
        own: Option<ServerId>,
        known: impl Fn(ServerId) -> Option<&'a Member>,
    ) -> Self {
        for (&id, member) in &mut self.members {
            if let Some(known) = known(id).filter(|_| Some(id) != own) {
                member.complete(known);
            }
        }
        self
    }

    /// Whether the two differ only where one has a wildcard, and the other a host.
    pub fn matches(&self, other: &Self) -> bool {
        let complete =
            |one: &Self, by: &Self| one.clone().completed(None, |id| by.members.get(&id));
        complete(self, other) == complete(other, self)
    }
}

impl Member {
    pub fn listens_on_wildcard(&self) -> bool {
        self.peers.iter().all(|it| is_wildcard(&it.host))
    }

    /// Where the server whose line is `own` can dial this member. A wildcard counts only where the
    /// lines describe a single machine, and there stands for loopback.
    pub fn dialable(&self, own: &Member) -> impl Iterator<Item = PeerAddress> {
        self.peers.iter().filter_map(|peer| {
            let is_neighbour = |ours: &PeerAddress| {
                is_local(&ours.host) && ours.election_port != peer.election_port
            };
            let host = match is_wildcard(&peer.host) {
                true => own.peers.iter().all(is_neighbour).then_some("127.0.0.1")?,
                false => &peer.host,
            };
            Some(PeerAddress {
                host: host.to_owned(),
                ..*peer
            })
        })
    }

    fn complete(&mut self, known: &Member) {
        let mut named = known.peers.iter().filter(|it| !is_wildcard(&it.host));
        let (all, Some(first)) = (named.clone(), named.next()) else {
            return;
        };
        for peer in self.peers.iter_mut().filter(|it| is_wildcard(&it.host)) {
            let same_port = all.clone().find(|it| it.quorum_port == peer.quorum_port);
            peer.host.clone_from(&same_port.unwrap_or(first).host);
        }
        self.sort_peers();
    }
}
