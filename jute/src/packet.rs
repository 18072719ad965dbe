//! What a leader and its learners send each other. Packets have no length in front of them.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::codec::{length, take_next};
use crate::{
    AuthorRun, Buffer, Claim, Command, ConfirmRequest, Decode, Encode, EnsembleRecord, Epoch,
    Identity, LearnerReport, Malformed, PeerInfo, RawTxn, RequestHeader, ServerId, SessionId,
    Trailing, Txn, Verdict, Zxid,
};

/// Follows the body of a SNAP.
pub const SNAP_SIGNATURE: &str = "BenWasHere";
const PROTOCOL_VERSION: i32 = 0x10000;
/// Room for a packet's header and identities, beside its data.
const OVERHEAD_BYTES: usize = 256 << 10;

numbers! {
    /// The `type` of a `QuorumPacket`.
    pub struct PacketKind(i32) {
        REQUEST = 1,
        PROPOSAL = 2,
        ACK = 3,
        COMMIT = 4,
        PING = 5,
        REVALIDATE = 6,
        SYNC = 7,
        INFORM = 8,
        COMMIT_AND_ACTIVATE = 9,
        NEW_LEADER = 10,
        FOLLOWER_INFO = 11,
        UP_TO_DATE = 12,
        DIFF = 13,
        TRUNC = 14,
        SNAP = 15,
        OBSERVER_INFO = 16,
        LEADER_INFO = 17,
        ACK_EPOCH = 18,
        INFORM_AND_ACTIVATE = 19,
        RECORD = 1001,
        RECORD_STORED = 1002,
        OBSERVER_REPORT = 1003,
        REFUSAL = 1004,
        SNAP_OF_RECORDS = 1010,
        CONFIRM = 1020,
        CONFIRMED = 1021,
        CLAIM = 1022,
        COMMAND = 1023,
        VERDICT = 1024,
        HAND_OVER = 1025,
        AUTHORS = 1030,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Packet {
    LearnerInfo(Box<LearnerInfo>),
    /// The features in the `PeerInfo` are those of the link.
    LeaderInfo(Epoch, Box<PeerInfo>),
    /// `current` is `NONE` if the new epoch had been accepted before.
    /// `last` is `NONE` to ask for a SNAP.
    AckEpoch {
        last: Zxid,
        current: Epoch,
    },
    Diff(Zxid),
    /// Names the last transaction to keep.
    Trunc(Zxid),
    /// A snapshot's body and [`SNAP_SIGNATURE`] follow.
    Snap(SnapHeader),
    NewLeader {
        epoch: Epoch,
        membership: Bytes,
    },
    UpToDate,
    Proposal(RawTxn),
    Ack(Zxid),
    /// The commit of a reconfiguration names who leads after it.
    Commit(Zxid, Option<ServerId>),
    /// A proposal and its commit in one, for observers.
    Inform(RawTxn, Option<ServerId>),
    Request(Forwarded),
    /// The ping's number comes back in the answer.
    Ping(i64),
    Pong(i64, Vec<Touch>),
    Revalidate(Touch),
    Revalidated(SessionId, bool),
    /// Answers the oldest forwarded `sync`.
    Synced,
    /// A learner shows its own before ACKEPOCH, and is sent each new one. This packet and the next
    /// three need [`crate::Features::RECORD`].
    Record(Box<EnsembleRecord>),
    /// Acknowledges the record of this version.
    RecordStored(Zxid),
    /// From an observer master, about an observer that has come to it.
    ObserverReport(LearnerReport),
    /// In place of LEADERINFO: the cause and the remedy, for the learner's log.
    Refusal(String),
    /// This packet and the next five need [`crate::Features::FAILOVER`].
    Confirm(ConfirmRequest),
    /// Repeats the time of a [`ConfirmRequest`].
    Confirmed(u64),
    /// It is answered as a REVALIDATE is.
    Claim(Claim),
    Command(Command),
    /// Answers the oldest command.
    Verdict(Verdict),
    /// Everything is committed, and this server leads next.
    HandOver(ServerId),
    /// Comes ahead of the proposals. It needs [`crate::Features::AUTHORS`].
    Authors(Vec<AuthorRun>),
    /// A later version may send these, and they are passed over.
    Unknown(i32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SnapHeader {
    pub label: Zxid,
    pub format: SnapFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapFormat {
    ZooKeeper,
    /// The records of Ironkeeper's tree. This needs [`crate::Features::SNAP_OF_RECORDS`].
    Records,
}

impl SnapFormat {
    pub fn labelled(self, label: Zxid) -> SnapHeader {
        let format = self;
        SnapHeader { label, format }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LearnerInfo {
    pub id: ServerId,
    pub observer: bool,
    pub accepted_epoch: Epoch,
    pub membership_version: Zxid,
    pub peer: PeerInfo,
}

/// A client's request, on its way to the leader.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forwarded {
    pub session: SessionId,
    pub header: RequestHeader,
    pub body: Bytes,
    /// An encoded list of [`Identity`], which may be null.
    pub identities: Bytes,
    /// What the client's member had applied when it sent this. `NONE` for a local session, and
    /// without [`crate::Features::FAILOVER`].
    pub applied: Zxid,
}

records! {
    /// Says that a session's client is alive.
    #[derive(Copy)]
    pub struct Touch {
        session: SessionId,
        timeout_ms: i32,
    }

    struct QuorumPacket<'a> {
        kind: PacketKind,
        zxid: Zxid,
        data: Buffer<'a>,
    }
}

const NULL: Buffer = None;

impl Encode for Packet {
    fn encode(&self, out: &mut impl BufMut) {
        let bare = |kind, zxid| (kind, (zxid, NULL));
        match self {
            Self::LearnerInfo(info) => {
                let kind = match info.observer {
                    true => PacketKind::OBSERVER_INFO,
                    false => PacketKind::FOLLOWER_INFO,
                };
                let data = (info.id, (PROTOCOL_VERSION, info.membership_version));
                let zxid = info.accepted_epoch.start();
                put(out, kind, zxid, data, &info.peer.to_trailer());
            }
            Self::LeaderInfo(epoch, peer) => {
                let (zxid, trailer) = (epoch.start(), peer.to_trailer());
                put(
                    out,
                    PacketKind::LEADER_INFO,
                    zxid,
                    PROTOCOL_VERSION,
                    &trailer,
                );
            }
            Self::AckEpoch { last, current } => {
                put(out, PacketKind::ACK_EPOCH, *last, current, &[])
            }
            Self::Diff(zxid) => bare(PacketKind::DIFF, *zxid).encode(out),
            Self::Trunc(zxid) => bare(PacketKind::TRUNC, *zxid).encode(out),
            Self::Snap(SnapHeader { label, format }) => match format {
                SnapFormat::ZooKeeper => bare(PacketKind::SNAP, *label).encode(out),
                SnapFormat::Records => bare(PacketKind::SNAP_OF_RECORDS, *label).encode(out),
            },
            Self::NewLeader { epoch, membership } => {
                put(out, PacketKind::NEW_LEADER, epoch.start(), (), membership);
            }
            Self::UpToDate => bare(PacketKind::UP_TO_DATE, Zxid::NONE).encode(out),
            Self::Proposal(txn) => put(out, PacketKind::PROPOSAL, txn.zxid, (), &txn.bytes),
            Self::Ack(zxid) => bare(PacketKind::ACK, *zxid).encode(out),
            Self::Commit(zxid, None) => bare(PacketKind::COMMIT, *zxid).encode(out),
            Self::Commit(zxid, Some(leader)) => {
                put(out, PacketKind::COMMIT_AND_ACTIVATE, *zxid, leader, &[]);
            }
            Self::Inform(txn, None) => put(out, PacketKind::INFORM, txn.zxid, (), &txn.bytes),
            Self::Inform(txn, Some(leader)) => {
                put(
                    out,
                    PacketKind::INFORM_AND_ACTIVATE,
                    txn.zxid,
                    leader,
                    &txn.bytes,
                );
            }
            Self::Request(request) => {
                let head = (request.session, request.header);
                put(
                    out,
                    PacketKind::REQUEST,
                    request.applied,
                    head,
                    &request.body,
                );
                return out.put_slice(&request.identities);
            }
            Self::Ping(number) => bare(PacketKind::PING, Zxid(*number)).encode(out),
            Self::Pong(number, touches) => {
                let mut data = Vec::new();
                touches.iter().for_each(|touch| touch.encode(&mut data));
                put(out, PacketKind::PING, Zxid(*number), (), &data);
            }
            Self::Revalidate(touch) => put(out, PacketKind::REVALIDATE, Zxid::NONE, touch, &[]),
            Self::Revalidated(session, valid) => {
                put(
                    out,
                    PacketKind::REVALIDATE,
                    Zxid::NONE,
                    (session, valid),
                    &[],
                );
            }
            Self::Synced => bare(PacketKind::SYNC, Zxid::ZERO).encode(out),
            Self::Record(record) => {
                put(out, PacketKind::RECORD, Zxid::NONE, (), &record.to_bytes())
            }
            Self::RecordStored(version) => bare(PacketKind::RECORD_STORED, *version).encode(out),
            Self::ObserverReport(it) => put(out, PacketKind::OBSERVER_REPORT, Zxid::NONE, it, &[]),
            Self::Refusal(text) => put(out, PacketKind::REFUSAL, Zxid::NONE, (), text.as_bytes()),
            Self::Confirm(it) => put(out, PacketKind::CONFIRM, Zxid::NONE, it, &[]),
            Self::Confirmed(sent_us) => put(out, PacketKind::CONFIRMED, Zxid::NONE, sent_us, &[]),
            Self::Claim(it) => put(out, PacketKind::CLAIM, Zxid::NONE, it, &[]),
            Self::Command(it) => put(out, PacketKind::COMMAND, Zxid::NONE, (), &it.to_bytes()),
            Self::Verdict(it) => put(out, PacketKind::VERDICT, Zxid::NONE, it, &[]),
            Self::HandOver(successor) => {
                put(out, PacketKind::HAND_OVER, Zxid::NONE, successor, &[])
            }
            Self::Authors(runs) => put(out, PacketKind::AUTHORS, Zxid::NONE, (), &runs.to_bytes()),
            Self::Unknown(kind) => bare(PacketKind(*kind), Zxid::ZERO).encode(out),
        }
        NULL.encode(out);
    }
}

/// Writes a packet whose data is a few fixed fields and then any bytes.
#[inline]
fn put(out: &mut impl BufMut, kind: PacketKind, zxid: Zxid, head: impl Encode, tail: &[u8]) {
    let mut room = [0; 24];
    let mut unused = room.as_mut_slice();
    head.encode(&mut unused);
    let unused = unused.len();
    let head = &room[..room.len() - unused];
    (kind, (zxid, length(head.len() + tail.len()))).encode(out);
    out.put_slice(head);
    out.put_slice(tail);
}

impl Packet {
    /// The name for log lines, which must not show what a packet carries.
    pub fn name(&self) -> &'static str {
        match self {
            Self::LearnerInfo(_) => "FOLLOWERINFO",
            Self::LeaderInfo(..) => "LEADERINFO",
            Self::AckEpoch { .. } => "ACKEPOCH",
            Self::Diff(_) => "DIFF",
            Self::Trunc(_) => "TRUNC",
            Self::Snap(_) => "SNAP",
            Self::NewLeader { .. } => "NEWLEADER",
            Self::UpToDate => "UPTODATE",
            Self::Proposal(_) => "PROPOSAL",
            Self::Ack(_) => "ACK",
            Self::Commit(..) => "COMMIT",
            Self::Inform(..) => "INFORM",
            Self::Request(_) => "REQUEST",
            Self::Ping(_) | Self::Pong(..) => "PING",
            Self::Revalidate(_) | Self::Revalidated(..) => "REVALIDATE",
            Self::Synced => "SYNC",
            Self::Record(_) => "RECORD",
            Self::RecordStored(_) => "RECORDSTORED",
            Self::ObserverReport(_) => "OBSERVERREPORT",
            Self::Refusal(_) => "REFUSAL",
            Self::Confirm(_) => "CONFIRM",
            Self::Confirmed(_) => "CONFIRMED",
            Self::Claim(_) => "CLAIM",
            Self::Command(_) => "COMMAND",
            Self::Verdict(_) => "VERDICT",
            Self::HandOver(_) => "HANDOVER",
            Self::Authors(_) => "AUTHORS",
            Self::Unknown(_) => "an unknown packet",
        }
    }

    /// `bytes` holds exactly one packet.
    fn read(bytes: &Bytes) -> Result<Self, Malformed> {
        let (QuorumPacket { kind, zxid, data }, identities) = QuorumPacket::split(bytes)?;
        let body = data.unwrap_or_default();
        // What is logged must be readable later, so it is decoded in full now.
        let txn = |txn: &[u8]| match Txn::decode(txn)?.header.zxid == zxid {
            true => RawTxn::new(bytes.slice_ref(txn)),
            false => Err(Malformed::Invalid),
        };
        Ok(match kind {
            PacketKind::FOLLOWER_INFO | PacketKind::OBSERVER_INFO => {
                let (((id, _), Trailing(version)), rest) = <((_, i32), _)>::split(body)?;
                Self::LearnerInfo(Box::new(LearnerInfo {
                    id,
                    observer: kind == PacketKind::OBSERVER_INFO,
                    accepted_epoch: zxid.epoch(),
                    membership_version: version.unwrap_or_default(),
                    peer: PeerInfo::from_trailer(rest)?,
                }))
            }
            PacketKind::LEADER_INFO => {
                let peer = PeerInfo::from_trailer(i32::split(body)?.1)?;
                Self::LeaderInfo(zxid.epoch(), peer.into())
            }
            PacketKind::ACK_EPOCH => Self::AckEpoch {
                last: zxid,
                current: Epoch::decode(body)?,
            },
            PacketKind::DIFF => Self::Diff(zxid),
            PacketKind::TRUNC => Self::Trunc(zxid),
            PacketKind::SNAP => Self::Snap(SnapFormat::ZooKeeper.labelled(zxid)),
            PacketKind::SNAP_OF_RECORDS => Self::Snap(SnapFormat::Records.labelled(zxid)),
            PacketKind::NEW_LEADER => Self::NewLeader {
                epoch: zxid.epoch(),
                membership: bytes.slice_ref(body),
            },
            PacketKind::UP_TO_DATE => Self::UpToDate,
            PacketKind::PROPOSAL => Self::Proposal(txn(body)?),
            PacketKind::ACK => Self::Ack(zxid),
            PacketKind::COMMIT => Self::Commit(zxid, None),
            PacketKind::COMMIT_AND_ACTIVATE => Self::Commit(zxid, Some(ServerId::decode(body)?)),
            PacketKind::INFORM => Self::Inform(txn(body)?, None),
            PacketKind::INFORM_AND_ACTIVATE => {
                let (leader, rest) = ServerId::split(body)?;
                Self::Inform(txn(rest)?, Some(leader))
            }
            PacketKind::REQUEST => {
                let ((session, header), body) = Decode::split(body)?;
                Self::Request(Forwarded {
                    session,
                    header,
                    body: bytes.slice_ref(body),
                    identities: bytes.slice_ref(identities),
                    applied: zxid,
                })
            }
            PacketKind::PING if data.is_none() => Self::Ping(zxid.0),
            PacketKind::PING => {
                let touches = body.chunks(size_of::<i64>() + size_of::<i32>());
                Self::Pong(zxid.0, Result::from_iter(touches.map(Touch::decode))?)
            }
            // Only its length tells the question from the answer.
            PacketKind::REVALIDATE => match Touch::decode(body) {
                Ok(touch) => Self::Revalidate(touch),
                Err(_) => {
                    let (session, valid) = Decode::decode(body)?;
                    Self::Revalidated(session, valid)
                }
            },
            PacketKind::SYNC => Self::Synced,
            PacketKind::RECORD => Self::Record(EnsembleRecord::decode(body)?.into()),
            PacketKind::RECORD_STORED => Self::RecordStored(zxid),
            PacketKind::OBSERVER_REPORT => Self::ObserverReport(LearnerReport::decode(body)?),
            PacketKind::REFUSAL => Self::Refusal(String::from_utf8_lossy(body).into()),
            PacketKind::CONFIRM => Self::Confirm(Decode::decode(body)?),
            PacketKind::CONFIRMED => Self::Confirmed(Decode::decode(body)?),
            PacketKind::CLAIM => Self::Claim(Decode::decode(body)?),
            PacketKind::COMMAND => Self::Command(Decode::decode(body)?),
            PacketKind::VERDICT => Self::Verdict(Decode::decode(body)?),
            PacketKind::HAND_OVER => Self::HandOver(Decode::decode(body)?),
            PacketKind::AUTHORS => Self::Authors(Decode::decode(body)?),
            PacketKind(other) => Self::Unknown(other),
        })
    }
}

/// Splits packets off a buffer, and reserves no room for one that is announced.
#[derive(Debug, Clone, Copy)]
pub struct PacketDecoder {
    limit: usize,
}

impl PacketDecoder {
    /// `max_txn_bytes` is the longest transaction allowed.
    pub fn new(max_txn_bytes: usize) -> Self {
        let limit = max_txn_bytes + OVERHEAD_BYTES;
        Self { limit }
    }
}

impl Decoder for PacketDecoder {
    type Item = Packet;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Packet>> {
        let parsed = <(QuorumPacket, Option<Vec<Identity>>)>::parse(input);
        let Some((_, size)) = take_next(input, parsed, self.limit).map_err(io::Error::other)?
        else {
            return Ok(None);
        };
        let packet = Packet::read(&input.split_to(size).freeze());
        packet.map(Some).map_err(io::Error::other)
    }
}
