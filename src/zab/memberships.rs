//! The membership in force, and the one that may replace it.

use bytes::Bytes;
use jute::{Decode, OpCode, RawTxn, ServerId, Txn, TxnBody};

use crate::config::{Member, Membership};

/// Java takes a line with this prefix for a comment.
const PENDING_PREFIX: &str = "#pending ";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Memberships {
    pub active: Membership,
    /// A newer membership that is not known to be committed.
    pub pending: Option<Membership>,
}

impl Memberships {
    fn both(&self) -> impl Iterator<Item = &Membership> {
        std::iter::once(&self.active).chain(&self.pending)
    }

    pub fn latest(&self) -> &Membership {
        self.pending.as_ref().unwrap_or(&self.active)
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        self.both().find_map(|it| it.members.get(&id))
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.both().any(|it| it.is_voter(id))
    }

    /// Whether a vote for this server counts.
    pub fn may_lead(&self, id: ServerId) -> bool {
        self.both().any(|it| it.may_lead(id))
    }

    /// Each server of either membership, once.
    pub fn members(&self) -> impl Iterator<Item = ServerId> {
        let joining = self.pending.iter().flat_map(|it| it.members.keys());
        let joining = joining.filter(|id| !self.active.members.contains_key(id));
        self.active.members.keys().chain(joining).copied()
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> {
        self.members().filter(|id| self.is_voter(*id))
    }

    /// While two memberships are possible, a decision needs a quorum of each.
    pub fn is_quorum(&self, counts: impl Fn(ServerId) -> bool) -> bool {
        self.both().all(|it| it.is_quorum(&counts))
    }

    /// Whether no quorum can do without one of these servers.
    pub fn meets_every_quorum(&self, counts: impl Fn(ServerId) -> bool) -> bool {
        self.both().all(|it| !it.is_quorum(|id| !counts(id)))
    }

    /// The active membership, after the pending one if a voter needs that to know the candidate.
    pub fn text_for_vote(&self, candidate: ServerId) -> Bytes {
        let mut text = String::new();
        if self.may_lead(candidate) && !self.active.may_lead(candidate) {
            for line in self.latest().to_string().lines() {
                text += &format!("{PENDING_PREFIX}{line}\n");
            }
        }
        (text + &self.active.to_string()).into()
    }

    /// Whether a leader can go on leading when the pending membership takes over.
    pub fn keeps_leader(&self, leader: ServerId) -> bool {
        let addresses = |it: &Membership| {
            let peers = it.members.get(&leader).map(|member| &member.peers);
            let peers = peers.into_iter().flatten();
            let mut all: Vec<_> = peers.map(|it| (it.host.clone(), it.quorum_port)).collect();
            all.sort_unstable();
            all
        };
        // A server goes on listening on its wildcard when it gets a name.
        let named = |id| self.latest().members.get(&id);
        let active = self.active.clone().completed(None, named);
        self.latest().is_voter(leader) && addresses(self.latest()) == addresses(&active)
    }
}

pub fn parse(text: &[u8]) -> Result<Membership, String> {
    Membership::parse(&String::from_utf8_lossy(text))
}

/// The other half of [`Memberships::text_for_vote`].
pub fn parse_pending(text: &[u8]) -> Option<Membership> {
    let lines = str::from_utf8(text).ok()?.lines();
    let lines = Vec::from_iter(lines.map_while(|line| line.strip_prefix(PENDING_PREFIX)));
    Membership::parse(&lines.join("\n")).ok()
}

/// The membership that a transaction proposes, if it is a reconfiguration.
pub fn proposed_by(txn: &RawTxn) -> Option<Result<Membership, String>> {
    if txn.opcode() != OpCode::RECONFIG {
        return None;
    }
    let TxnBody::Reconfig(change) = Txn::decode(&txn.bytes).ok()?.body else {
        return None;
    };
    Some(parse(change.data.unwrap_or_default()))
}
