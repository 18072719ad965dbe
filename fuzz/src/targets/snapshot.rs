//! A SNAP as it arrives in pieces: a snapshot's body, and the transactions replayed over it.

use bytes::{Bytes, BytesMut};
use jute::{Decode, Encode, Epoch, Packet, SNAP_SIGNATURE, SnapFormat, SnapHeader, Zxid};

use crate::fixtures::{self, MemoryStorage};
use crate::samples;
use ironkeeper::tree::{self, TransferError};
use ironkeeper::zab::SnapshotReceiver;

const PIECE_BYTES: usize = 97;

pub fn run(input: &[u8]) -> Option<()> {
    let (label, rest) = Zxid::split(input).ok()?;
    let attempts = [
        (SnapFormat::ZooKeeper, rest),
        (SnapFormat::Records, rest),
        (SnapFormat::Records, &mended(rest)),
    ];
    let outcomes = attempts.map(
        |(format, bytes)| match receive(format.labelled(label), bytes) {
            Err(TransferError::Storage(cause)) => panic!("this would stop the server: {cause}"),
            other => other.ok()?,
        },
    );
    outcomes.into_iter().flatten().next()
}

/// Gives each chunk of records its checksum, which reaches what that guards.
fn mended(mut rest: &[u8]) -> Vec<u8> {
    let mut mended = Vec::new();
    while let Ok(((_, chunk), after)) = <(u32, &[u8])>::split(rest) {
        (crc32fast::hash(chunk), chunk).encode(&mut mended);
        rest = after;
        if chunk.is_empty() {
            break;
        }
    }
    mended.extend(rest);
    mended
}

fn receive(header: SnapHeader, bytes: &[u8]) -> Result<Option<()>, TransferError> {
    let tree = MemoryStorage::empty();
    let mut receiver =
        SnapshotReceiver::new(tree, header, fixtures::rules(), fixtures::MEMORY_BYTES)?;
    let mut input = BytesMut::new();
    for piece in bytes.chunks(PIECE_BYTES) {
        input.extend_from_slice(piece);
        if receiver.feed(&mut input)? {
            fixtures::check_stored(receiver.finish()?.tree);
            return Ok(Some(()));
        }
    }
    Ok(None)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let txns = samples::txns();
    // A fuzzy snapshot holds more than its label says.
    let seed = |format, held: usize, label: usize| {
        let mut writer = fixtures::new_writer();
        txns[..held]
            .iter()
            .for_each(|txn| fixtures::follow(&mut writer, txn));
        let mut bytes = Zxid(label as i64).to_bytes();
        let records = fixtures::flush(&mut writer);
        match format {
            SnapFormat::ZooKeeper => tree::dump(&*records, &mut bytes).unwrap(),
            SnapFormat::Records => tree::send_records(&*records, &mut bytes).unwrap(),
        }
        SNAP_SIGNATURE.encode(&mut bytes);
        for txn in &txns[label..] {
            (
                Packet::Proposal(txn.clone()),
                Packet::Commit(txn.zxid, None),
            )
                .encode(&mut bytes);
        }
        let (epoch, membership) = (Epoch(1), Bytes::new());
        Packet::NewLeader { epoch, membership }.encode(&mut bytes);
        bytes
    };
    vec![
        seed(SnapFormat::ZooKeeper, 9, 9),
        seed(SnapFormat::ZooKeeper, 9, 4),
        seed(SnapFormat::ZooKeeper, txns.len(), txns.len()),
        // Records are never ahead of their label, and the flush takes a zxid.
        seed(SnapFormat::Records, 9, 10),
        seed(SnapFormat::Records, txns.len() - 1, txns.len()),
    ]
}
