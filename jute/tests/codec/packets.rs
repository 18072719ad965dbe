//! The quorum port's packets: a type, a zxid, data and identities.

use std::io;

use bytes::{Bytes, BytesMut};
use ironkeeper_jute::*;
use tokio_util::codec::Decoder;

use crate::properties::mutations;
use crate::vectors::{TXN_HEADER, bytes};

const ZXID: Zxid = Zxid(0x4_0000_0005);
const SESSION: SessionId = SessionId(9);

/// In a vector, `Z` is `ZXID`, `E` its epoch's start, `-` a zxid of -1, `_` null, and `T` a txn.
fn expand(fields: &str) -> Vec<u8> {
    let txn = format!("{TXN_HEADER} fffffff6 00000fa0");
    let fields = fields.split(' ').map(|field| match field {
        "Z" => "0000000400000005",
        "E" => "0000000400000000",
        "-" => "ffffffffffffffff",
        "_" => "ffffffff",
        "T" => &txn,
        hex => hex,
    });
    bytes(&String::from_iter(fields))
}

#[rustfmt::skip]
fn vectors() -> Vec<(Packet, Vec<u8>)> {
    let (txn, epoch) = (|| RawTxn::new(expand("T").into()).unwrap(), Epoch(4));
    let (id, touch) = (ServerId(3), Touch { session: SESSION, timeout_ms: 16 });
    let peer = |features| PeerInfo { features, ..PeerInfo::default() };
    let (java, marked) = (Features::NONE, Features::CATCH_UP);
    let info = |observer, features| Packet::LearnerInfo(Box::new(LearnerInfo {
        id, observer, accepted_epoch: epoch, membership_version: ZXID, peer: peer(features),
    }));
    let member = MemberRecord { id, has_joined: true, features: Features(15), is_proved: true, ..Default::default() };
    let identity = EnsembleIdentity {
        id: EnsembleId(7), is_confirmed: true, proposed_in: epoch, password_key: Key(1), member_key: Key(2),
    };
    let record = EnsembleRecord {
        version: ZXID, identity, passwords: PasswordStep::KEYED, last_voters: LastVoters::Listed(vec![id]), members: vec![member],
    };
    let request = |identities| Packet::Request(Forwarded {
        session: SESSION,
        header: RequestHeader { xid: 7, opcode: OpCode::SYNC },
        body: Bytes::from("hi"),
        identities: expand(identities).into(),
        applied: Zxid::NONE,
    });
    [
        (request("_"), "00000001 - 00000012 0000000000000009 00000007 00000009 6869 _"),
        (request("00000001 00000001 61 00000001 62"),
            "00000001 - 00000012 0000000000000009 00000007 00000009 6869 00000001 00000001 61 00000001 62"),
        (Packet::Proposal(txn()), "00000002 Z 00000024 T _"),
        (Packet::Ack(ZXID), "00000003 Z _ _"),
        (Packet::Commit(ZXID, None), "00000004 Z _ _"),
        (Packet::Ping(ZXID.0), "00000005 Z _ _"),
        (Packet::Pong(ZXID.0, vec![]), "00000005 Z 00000000 _"),
        (Packet::Pong(ZXID.0, vec![touch; 2]),
            "00000005 Z 00000018 0000000000000009 00000010 0000000000000009 00000010 _"),
        (Packet::Revalidate(touch), "00000006 - 0000000c 0000000000000009 00000010 _"),
        (Packet::Revalidated(SESSION, true), "00000006 - 00000009 0000000000000009 01 _"),
        (Packet::Synced, "00000007 0000000000000000 _ _"),
        (Packet::Inform(txn(), None), "00000008 Z 00000024 T _"),
        (Packet::Commit(ZXID, Some(id)), "00000009 Z 00000008 0000000000000003 _"),
        (Packet::NewLeader { epoch, membership: Bytes::from("hi") }, "0000000a E 00000002 6869 _"),
        (info(false, marked), "0000000b E 0000001e 0000000000000003 00010000 Z 69726f6e6b6565706572 _"),
        (info(false, java), "0000000b E 00000014 0000000000000003 00010000 Z _"),
        (Packet::UpToDate, "0000000c - _ _"),
        (Packet::Diff(ZXID), "0000000d Z _ _"),
        (Packet::Trunc(ZXID), "0000000e Z _ _"),
        (Packet::Snap(SnapFormat::ZooKeeper.labelled(ZXID)), "0000000f Z _ _"),
        (Packet::Snap(SnapFormat::Records.labelled(ZXID)), "000003f2 Z _ _"),
        (info(true, java), "00000010 E 00000014 0000000000000003 00010000 Z _"),
        (Packet::LeaderInfo(epoch, peer(java).into()), "00000011 E 00000004 00010000 _"),
        (Packet::LeaderInfo(epoch, peer(marked).into()), "00000011 E 0000000e 00010000 69726f6e6b6565706572 _"),
        (Packet::AckEpoch { last: ZXID, current: epoch }, "00000012 Z 00000004 00000004 _"),
        (Packet::AckEpoch { last: Zxid::NONE, current: Epoch::NONE }, "00000012 - 00000004 ffffffff _"),
        (Packet::Inform(txn(), Some(id)), "00000013 Z 0000002c 0000000000000003 T _"),
        (Packet::Record(record.into()), "000003e9 - 00000060 Z 0000000000000007 01 00000004 \
            00000000000000000000000000000001 00000000000000000000000000000002 00000003 \
            00000003 00000001 0000000000000003 00000001 0000000000000003 01 0000000f 01 00 00000000 _"),
        (Packet::RecordStored(ZXID), "000003ea Z _ _"),
        (Packet::ObserverReport(LearnerReport { id, features: marked, is_proved: true }),
            "000003eb - 0000000d 0000000000000003 00000001 01 _"),
        (Packet::Refusal("hi".into()), "000003ec - 00000002 6869 _"),
        (Packet::Confirm(ConfirmRequest { sent_us: 5, applied: ZXID, is_leaving: true }),
            "000003fc - 00000011 0000000000000005 Z 01 _"),
        (Packet::Confirmed(5), "000003fd - 00000008 0000000000000005 _"),
        (Packet::Claim(Claim { touch, applied: ZXID }), "000003fe - 00000014 0000000000000009 00000010 Z _"),
        (Packet::Command(Command { kind: CommandKind::DRAIN, server: id, member_key: Key(2) }),
            "000003ff - 0000001c 00000002 0000000000000003 00000000000000000000000000000002 _"),
        (Packet::Verdict(VerdictKind::LAGGING.about(id)), "00000400 - 0000000c 00000007 0000000000000003 _"),
        (Packet::HandOver(id), "00000401 - 00000008 0000000000000003 _"),
        (Packet::Unknown(20), "00000014 0000000000000000 _ _"),
    ]
    .map(|(packet, fields)| (packet, expand(fields)))
    .into()
}

fn decode(input: &[u8]) -> io::Result<Option<Packet>> {
    PacketDecoder::new(1 << 20).decode(&mut BytesMut::from(input))
}

#[test]
fn each_packet_and_its_bytes_turn_into_each_other() {
    for (packet, bytes) in vectors() {
        assert_eq!(hex::encode(packet.to_bytes()), hex::encode(&bytes));
        assert_eq!(decode(&bytes).unwrap(), Some(packet));
    }
}

#[test]
fn packets_come_out_whole_wherever_the_stream_is_cut() {
    let (packets, parts): (Vec<_>, Vec<_>) = vectors().into_iter().unzip();
    for chunk_size in 1..100 {
        let (mut input, mut read) = (BytesMut::new(), Vec::new());
        for chunk in parts.concat().chunks(chunk_size) {
            input.extend_from_slice(chunk);
            while let Some(packet) = PacketDecoder::new(100).decode(&mut input).unwrap() {
                read.push(packet);
            }
        }
        assert_eq!(read, packets);
        assert!(input.is_empty());
    }
}

#[test]
fn a_learner_may_give_no_membership_version_or_more_than_one() {
    let version = |fields| match decode(&expand(fields)).unwrap() {
        Some(Packet::LearnerInfo(info)) => info.membership_version,
        other => panic!("{other:?}"),
    };
    let without = "0000000b E 0000000c 0000000000000003 00010000 _";
    assert_eq!(version(without), Zxid::ZERO);
    let with_more = "0000000b E 00000015 0000000000000003 00010000 Z 77 _";
    assert_eq!(version(with_more), ZXID);
}

#[test]
fn a_later_version_may_add_features_and_fields() {
    let peer = PeerInfo {
        features: Features(u32::MAX),
        ..PeerInfo::default()
    };
    let data = [b"\0\x01\0\0ironkeeper", &*peer.to_bytes(), b"more"].concat();
    let packet = ((17, Epoch(4).start()), (data.as_slice(), -1)).to_bytes();
    let expected = Packet::LeaderInfo(Epoch(4), peer.into());
    assert_eq!(decode(&packet).unwrap(), Some(expected));
}

#[test]
fn a_whole_packet_with_bad_data_is_refused() {
    for (fault, fields) in [
        ("a txn under another zxid", "00000002 E 00000024 T _"),
        ("no txn", "00000002 Z _ _"),
        ("half a touch", "00000005 Z 00000004 00000009 _"),
        ("no epoch", "00000012 Z _ _"),
        ("no successor", "00000009 Z _ _"),
        ("no request header", "00000001 - 00000008 Z _"),
        ("a negative length", "00000003 Z fffffffe _"),
    ] {
        assert!(decode(&expand(fields)).is_err(), "{fault}");
    }
    let bodiless = format!("00000002 Z 00000020 {TXN_HEADER} fffffff6 _");
    assert!(decode(&expand(&bodiless)).is_err());
}

#[test]
fn a_length_past_the_limit_is_refused_at_once_and_a_lesser_one_reserves_no_room() {
    assert!(decode(&expand("00000002 Z 00200000")).is_err());
    let mut input = BytesMut::from(&*expand("00000002 Z 00100000"));
    let capacity = input.capacity();
    let outcome = PacketDecoder::new(1 << 20).decode(&mut input);
    assert_eq!((outcome.unwrap(), input.capacity()), (None, capacity));
}

#[test]
fn a_damaged_packet_is_refused_or_read_as_another() {
    for (_, original) in vectors() {
        for input in (0..30).flat_map(|seed| mutations(seed, &original)) {
            if let Ok(Some(packet)) = decode(&input) {
                assert_eq!(decode(&packet.to_bytes()).unwrap(), Some(packet));
            }
        }
    }
}
