//! A SNAP as it arrives in pieces: a snapshot's body, and the transactions replayed over it.

use bytes::{Bytes, BytesMut};
use jute::{Decode, Encode, Epoch, Packet, SNAP_SIGNATURE, Zxid};

use crate::fixtures::{self, MemoryStorage};
use crate::samples;
use ironkeeper::tree::{self, TransferError};
use ironkeeper::zab::SnapshotReceiver;

const PIECE_BYTES: usize = 97;

pub fn run(input: &[u8]) -> Option<()> {
    let (label, rest) = Zxid::split(input).ok()?;
    match receive(label, rest) {
        Err(TransferError::Storage(cause)) => panic!("this would stop the server: {cause}"),
        other => other.ok()?,
    }
}

fn receive(label: Zxid, bytes: &[u8]) -> Result<Option<()>, TransferError> {
    let tree = MemoryStorage::initialized();
    let mut receiver =
        SnapshotReceiver::new(tree, label, fixtures::rules(), fixtures::MEMORY_BYTES)?;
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
    let seed = |held: usize, label: usize| {
        let mut writer = fixtures::new_writer();
        txns[..held]
            .iter()
            .for_each(|txn| fixtures::follow(&mut writer, txn));
        let mut bytes = Zxid(label as i64).to_bytes();
        tree::dump(&*fixtures::flush(&mut writer), &mut bytes).unwrap();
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
    vec![seed(9, 9), seed(9, 4), seed(txns.len(), txns.len())]
}
