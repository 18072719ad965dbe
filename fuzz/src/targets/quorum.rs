//! The packets of the quorum port. Transactions are applied, and forwarded requests prepared.

use bytes::{Bytes, BytesMut};
use jute::*;
use tokio_util::codec::Decoder;

use crate::fixtures::{self, CONFIG};
use crate::samples;
use ironkeeper::tree::{Credentials, Lifetime};

pub fn run(input: &[u8]) -> Option<()> {
    let mut input = BytesMut::from(input);
    let mut packets = PacketDecoder::new(CONFIG.rules.max_txn_bytes);
    let mut writer = fixtures::new_writer();
    while let Ok(Some(packet)) = packets.decode(&mut input) {
        let again = packets.decode(&mut BytesMut::from(&*packet.to_bytes()));
        assert_eq!(again.unwrap().as_ref(), Some(&packet));
        let staged = match packet {
            Packet::Proposal(raw) | Packet::Inform(raw, _) => {
                let mut txn = Txn::decode(&raw.bytes).unwrap();
                // A snapshot has the same bytes for such an owner as for a TTL of ZooKeeper 3.5.3.
                if txn.header.session.0 & !Lifetime::MAX_TTL_MS == i64::MIN {
                    continue;
                }
                // The protocol lets no other through.
                txn.header.zxid = writer.staged_zxid().next();
                writer.stage(&txn, raw.bytes.len()).unwrap()
            }
            Packet::Request(request) => {
                let listed = Vec::<Identity>::decode(&request.identities).unwrap_or_default();
                let identities = listed.iter().map(Identity::to_static).collect();
                let write = Write::decode(request.header.opcode, &request.body);
                fixtures::prepare(&mut writer, &Credentials::new(identities), write).0
            }
            _ => continue,
        };
        fixtures::publish(&mut writer, staged);
    }
    fixtures::check_stored(fixtures::flush(&mut writer));
    input.is_empty().then_some(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let restore = Write::Restore(RestoreRequest {
        writes: samples::writes()[1..3].into(),
        terms: vec![RestoreTerms::NONE; 2],
    });
    let forwarded = [restore].into_iter().chain(samples::writes()).map(|write| {
        let identities = match write {
            Write::Restore(_) => vec![Identity::new("super", "")],
            _ => fixtures::credentials().identities().into(),
        };
        Packet::Request(Forwarded {
            applied: Zxid::NONE,
            session: fixtures::SESSION,
            header: RequestHeader {
                xid: 1,
                opcode: write.opcode(),
            },
            body: write.to_bytes().into(),
            identities: identities.to_bytes().into(),
        })
    });
    let touch = Touch {
        session: fixtures::SESSION,
        timeout_ms: 1000,
    };
    let others = [
        Packet::LearnerInfo(Box::new(LearnerInfo {
            id: ServerId(1),
            observer: false,
            accepted_epoch: Epoch(1),
            membership_version: Zxid::ZERO,
            peer: samples::peer_info(),
        })),
        Packet::LeaderInfo(Epoch(2), samples::peer_info().into()),
        Packet::Record(Box::new(EnsembleRecord {
            members: vec![MemberRecord::default()],
            ..EnsembleRecord::default()
        })),
        Packet::RecordStored(Zxid(1)),
        Packet::ObserverReport(LearnerReport {
            id: ServerId(4),
            features: Features::ALL,
            is_proved: true,
        }),
        Packet::Refusal("it is not a member".into()),
        Packet::AckEpoch {
            last: Zxid(1),
            current: Epoch(1),
        },
        Packet::NewLeader {
            epoch: Epoch(2),
            membership: Bytes::from(samples::MEMBERSHIP),
        },
        Packet::Commit(Zxid(1), Some(ServerId(1))),
        Packet::Inform(samples::txns().remove(1), Some(ServerId(1))),
        Packet::Pong(1, vec![touch]),
        Packet::Revalidate(touch),
        Packet::Revalidated(fixtures::SESSION, true),
        Packet::Confirm(ConfirmRequest {
            sent_us: 1,
            applied: Zxid(1),
            is_leaving: false,
        }),
        Packet::Confirmed(1),
        Packet::Claim(Claim {
            touch,
            applied: Zxid(1),
        }),
        Packet::Command(Command {
            kind: CommandKind::DRAIN,
            server: ServerId(1),
            member_key: Key(1),
        }),
        Packet::Verdict(VerdictKind::DONE.into()),
        Packet::HandOver(ServerId(1)),
        Packet::Authors(vec![AuthorRun {
            first: Zxid(1),
            last: Zxid(2),
            author: Bytes::from("author"),
        }]),
    ];
    vec![
        samples::concat(samples::txns().into_iter().map(Packet::Proposal)),
        samples::concat(forwarded),
        samples::concat(others),
    ]
}
