//! What Ironkeeper servers tell each other beyond ZooKeeper's protocol.

use std::fmt;

use bytes::{BufMut, Bytes};

use crate::{Decode, Encode, Epoch, Malformed, Parsed, ServerId, Zxid, invalid};

/// Ends a vote and the first packet in each direction, where Java reads no further.
const MARK: &[u8] = b"ironkeeper";

numbers! {
    /// What a server can do that Java cannot. A link has the features that both of its ends have.
    pub struct Features(u32) {
        NONE = 0,
        /// A learner reports its progress during a transfer, and takes a TRUNC to an epoch's start.
        CATCH_UP = 1,
        /// A server stores the [`EnsembleRecord`], answers a [`Callback`] and sends a [`PeerInfo`].
        RECORD = 2,
        KEYED_PASSWORDS = 4,
        DIGEST_PROBES = 8,
        /// A learner takes the outcomes of its requests in each session's order, and in no other.
        SESSION_ORDER = 16,
        /// A server never resumes a session that is marked as closing.
        SLICED_CLOSE = 32,
        /// A server takes a new quota's usage from the transaction that creates its node.
        LOGGED_USAGE = 64,
        /// A learner takes a SNAP as the records of the stored tree.
        SNAP_OF_RECORDS = 128,
        /// A server keeps its clients while the leader changes, takes heartbeats, and hands over.
        FAILOVER = 256,
        /// A server answers a [`RelayHello`].
        RELAY = 512,
        /// A learner takes the authors of proposals.
        AUTHORS = 1024,
        /// A leader takes a [`crate::RestoreRequest`].
        RESTORE = 2048,
        /// A leader takes ClickHouse Keeper's writes.
        KEEPER_WRITES = 4096,
        ALL = 8191,
    }

    pub struct EnsembleId(u64) {
        NONE = 0,
    }

    /// Which session passwords an ensemble issues. A leader moves one step at a time, and members
    /// at neighbouring steps take each other's passwords.
    pub struct PasswordStep(i32) {
        /// ZooKeeper's passwords, which follow from the session's id.
        DERIVED = 0,
        /// Derived passwords, while a member that cannot check keyed ones waits for the clients.
        REVERTING = 1,
        /// Keyed passwords. Sessions from before this step may still show derived ones.
        RENEWING = 2,
        KEYED = 3,
    }
}

/// A random secret, which is never printed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Key(pub u128);

/// Among whom writes were last committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum LastVoters {
    /// The membership in force.
    #[default]
    Current,
    /// No other server holds a write that this one lacks.
    Alone,
    /// A server that was alone has begun an epoch, and a quorum may or may not have followed.
    Forming,
    Listed(Vec<ServerId>),
}

records! {
    /// What a server says about itself.
    #[derive(Default)]
    pub struct PeerInfo {
        features: Features,
        ensemble: EnsembleId,
        is_confirmed: bool,
        /// Whether the server has no history, and so may have forgotten what it promised.
        is_blank: bool,
        accepted_epoch: Epoch,
        current_epoch: Epoch,
        last: Zxid,
        /// As in its [`EnsembleRecord`].
        last_voters: LastVoters,
        credentials: PeerCredentials,
        /// Asks for the receiver's digest at this zxid.
        probe: DigestProbe,
        /// The sender's digest for the receiver's probe.
        answer: DigestProbe,
        /// Whether the sender has stopped hearing the leader that its vote names.
        suspects_leader: bool,
    }

    /// Sent only to a member's listed address.
    #[derive(Copy, Default)]
    pub struct PeerCredentials {
        /// The token of this process, for a [`Callback`].
        token: Key,
        member_key: Key,
    }

    #[derive(Copy, Default)]
    pub struct DigestProbe {
        /// 0 stands for no probe.
        number: u64,
        zxid: Zxid,
        digest: u64,
    }

    /// In place of a hello on the election port: asks the server there whether it has this id and
    /// this token. If so, it answers with a true byte.
    #[derive(Copy)]
    pub struct Callback {
        magic: i64,
        id: ServerId,
        token: Key,
    }

    /// In place of a hello on the election port. SASL follows as usual, then a frame with a
    /// [`RelayedRequest`], and then one with the answer's buffer.
    #[derive(Copy)]
    pub struct RelayHello {
        magic: i64,
        from: ServerId,
    }

    /// One member's part in an operator's command.
    #[derive(Copy)]
    pub struct RelayedRequest<'a> {
        to: ServerId,
        member_key: Key,
        body: &'a [u8],
    }

    /// What an ensemble knows about itself. Its leader writes it, and every member stores it.
    #[derive(Default)]
    pub struct EnsembleRecord {
        /// The epoch of the leader that wrote the record, and a count.
        version: Zxid,
        identity: EnsembleIdentity,
        passwords: PasswordStep,
        last_voters: LastVoters,
        members: Vec<MemberRecord>,
    }

    #[derive(Copy, Default)]
    pub struct EnsembleIdentity {
        id: EnsembleId,
        /// Whether a quorum has stored the identity. Until then a leader may replace it.
        is_confirmed: bool,
        proposed_in: Epoch,
        /// The ensemble's secret is these two keys.
        password_key: Key,
        member_key: Key,
    }

    #[derive(Copy, Default)]
    pub struct MemberRecord {
        id: ServerId,
        has_joined: bool,
        /// The member's features when it last joined.
        features: Features,
        /// Whether the member has ever been shown to be at its listed address.
        is_proved: bool,
        /// The ensemble began empty and without this member, so any data that it has is foreign.
        must_be_empty: bool,
        /// The epoch of a history with which the member was refused, or 0.
        refused_epoch: Epoch,
    }

    /// A learner, as its leader needs to know it.
    #[derive(Copy)]
    pub struct LearnerReport {
        id: ServerId,
        features: Features,
        is_proved: bool,
    }
}

/// Who has asked for some transactions that follow one another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuthorRun {
    pub first: Zxid,
    pub last: Zxid,
    pub author: Bytes,
}

impl<'a> Decode<'a> for AuthorRun {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, ((first, last), author)) = Decode::parse(input)?;
        let author = Bytes::copy_from_slice(author);
        Ok((
            rest,
            Self {
                first,
                last,
                author,
            },
        ))
    }
}

impl Encode for AuthorRun {
    fn encode(&self, out: &mut impl BufMut) {
        ((self.first, self.last), &*self.author).encode(out);
    }
}

impl Features {
    pub fn has(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl PasswordStep {
    pub fn issues_keyed(self) -> bool {
        self >= Self::RENEWING
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::DERIVED => "ZooKeeper's, until every member can check keyed ones",
            Self::REVERTING => {
                "going back to ZooKeeper's, for a member that cannot check keyed ones"
            }
            Self::RENEWING => "keyed, and older sessions get theirs as they reconnect",
            _ => "keyed",
        }
    }
}

impl Callback {
    /// Negative, as the versions of a hello are.
    pub const MAGIC: i64 = -i64::from_be_bytes(*b"CALLBACK");
}

impl RelayHello {
    pub const MAGIC: i64 = -i64::from_be_bytes(*b"RELAYCMD");
}

impl PeerInfo {
    /// What the mark says with nothing after it.
    fn bare() -> Self {
        Self {
            features: Features::CATCH_UP,
            ..Self::default()
        }
    }

    /// Reads the end of a message. A later version may add fields.
    pub(crate) fn from_trailer(trailer: &[u8]) -> Result<Self, Malformed> {
        match trailer.strip_prefix(MARK) {
            None => Ok(Self::default()),
            Some([]) => Ok(Self::bare()),
            Some(fields) => Self::decode(fields),
        }
    }

    pub(crate) fn to_trailer(&self) -> Vec<u8> {
        match self {
            _ if *self == Self::default() => Vec::new(),
            _ if *self == Self::bare() => MARK.into(),
            _ => [MARK, &self.to_bytes()].concat(),
        }
    }

    pub fn confirmed_ensemble(&self) -> Option<EnsembleId> {
        self.is_confirmed.then_some(self.ensemble)
    }
}

impl EnsembleRecord {
    pub fn member(&self, id: ServerId) -> MemberRecord {
        let found = self.members.iter().find(|it| it.id == id).copied();
        found.unwrap_or(MemberRecord {
            id,
            ..MemberRecord::default()
        })
    }

    pub fn member_mut(&mut self, id: ServerId) -> &mut MemberRecord {
        let index = self.members.iter().position(|it| it.id == id);
        let index = index.unwrap_or_else(|| {
            self.members.push(self.member(id));
            self.members.len() - 1
        });
        &mut self.members[index]
    }
}

impl<'a> Decode<'a> for LastVoters {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        match i32::parse(input)? {
            (rest, 0) => Ok((rest, Self::Current)),
            (rest, 1) => Ok((rest, Self::Alone)),
            (rest, 2) => Ok((rest, Self::Forming)),
            (rest, 3) => Vec::parse(rest).map(|(rest, ids)| (rest, Self::Listed(ids))),
            _ => invalid(input),
        }
    }
}

impl Encode for LastVoters {
    fn encode(&self, out: &mut impl BufMut) {
        match self {
            Self::Current => 0.encode(out),
            Self::Alone => 1.encode(out),
            Self::Forming => 2.encode(out),
            Self::Listed(ids) => (3, ids).encode(out),
        }
    }
}

impl<'a> Decode<'a> for Key {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        u128::parse(input).map(|(rest, number)| (rest, Self(number)))
    }
}

impl Encode for Key {
    fn encode(&self, out: &mut impl BufMut) {
        self.0.encode(out);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

impl fmt::Display for EnsembleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
