//! How far another server is trusted, and why one is refused.

use std::collections::{BTreeMap, BTreeSet};

use jute::{EnsembleId, Epoch, ServerId};

use crate::config::Member;

/// What is known of who is at the other end of a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PeerTrust {
    /// No address is listed for the id that the server claims.
    Unlisted,
    /// The server claims a listed id, and nothing shows that it is at that address.
    Unverified,
    Address,
    /// By TLS, SASL or `ironkeeper.trustedPeerAddresses`.
    Vouched,
}

/// What the drivers need, beside the memberships, to check a connection.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allowlist {
    pub invited: BTreeMap<ServerId, Member>,
    /// Servers that have once proved their address, and must do so from then on.
    pub proved: BTreeSet<ServerId>,
}

impl Allowlist {
    /// Whether a connection may speak under this id.
    pub fn takes(&self, id: ServerId, trust: PeerTrust) -> bool {
        trust >= PeerTrust::Address || !self.proved.contains(&id)
    }
}

/// Each message gives the cause and the remedy, for the logs at both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "server {0} is refused: it is not a member. It gets no data until a reconfig or the \
         leader's zoo.cfg lists it, or TLS, SASL or ironkeeper.trustedPeerAddresses vouches for it"
    )]
    Unlisted(ServerId),
    #[error(
        "server {0} is refused: it does not connect from its listed address, and nothing there \
         confirms the connection. Check that no two servers have the same myid. If it is behind \
         NAT or a proxy, use TLS or SASL, or put the address that it comes from in \
         ironkeeper.trustedPeerAddresses on the other members"
    )]
    WrongAddress(ServerId),
    #[error(
        "server {} holds the data of another ensemble ({}) than server {} ({}), so each refuses \
         the other and keeps its data. On the one that has the wrong volume, {REMEDY}",
        theirs.0, theirs.1, ours.0, ours.1
    )]
    OtherEnsemble {
        theirs: (ServerId, EnsembleId),
        ours: (ServerId, EnsembleId),
    },
    #[error(
        "server {0} is refused, and keeps its data: its history is of epoch {1}, which this \
         ensemble has not had, so it is another ensemble's. On that server, {REMEDY}"
    )]
    LaterEpoch(ServerId, Epoch),
    #[error(
        "server {0} is refused, and keeps its data: the other members began empty without it, \
         and are another ensemble. On server {0}, {REMEDY}"
    )]
    AbsentAtFounding(ServerId),
    #[error(
        "server {0} is not elected: it has come back without the ensemble's id, so its data may be \
         another ensemble's. It can follow once the others have a leader"
    )]
    LostId(ServerId),
}

const REMEDY: &str = "mount the right one, or move ironkeeper-tree, ironkeeper-log and version-2 \
    away so that it starts empty. If its data is the one to serve, move the others' away instead, \
    and start it before them";
