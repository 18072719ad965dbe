//! What holds for every request and transaction.

use std::collections::BTreeSet;

use ironkeeper_jute::{Decode, Encode, Malformed, OpCode, Read, Txn, TxnBody, Write};
use rand::RngExt;

use crate::arbitrary::{Arbitrary, Source};

const SEEDS: u64 = 500;
const MUTATIONS_PER_SEED: usize = 20;

fn samples<T: Arbitrary>() -> impl Iterator<Item = (u64, T)> {
    (0..SEEDS).map(|seed| (seed, Source::new(seed).any()))
}

/// Copies with one to three bytes changed.
pub fn mutations(seed: u64, original: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut random = Source::new(seed).0;
    (0..MUTATIONS_PER_SEED).map(move |_| {
        let mut bytes = original.to_vec();
        for _ in 0..random.random_range(1..=3).min(bytes.len()) {
            bytes[random.random_range(0..original.len())] = random.random();
        }
        bytes
    })
}

macro_rules! properties {
    ($module:ident: $type:ident) => {
        mod $module {
            use super::*;

            #[test]
            fn samples_cover_every_variant() {
                let declared = (-128..1024)
                    .map(OpCode)
                    .filter(|&opcode| $type::has_opcode(opcode));
                let sampled = samples::<$type>().map(|(_, value)| value.opcode());
                assert_eq!(BTreeSet::from_iter(sampled), BTreeSet::from_iter(declared));
            }

            #[test]
            fn round_trips_and_uses_every_byte() {
                for (seed, value) in samples::<$type>() {
                    let bytes = value.to_bytes();
                    let parsed = $type::parse(value.opcode(), &bytes);
                    assert_eq!(parsed, Ok((&[][..], value)), "seed {seed}");
                }
            }

            #[test]
            fn every_cut_is_reported() {
                for (seed, value) in samples::<$type>() {
                    let bytes = value.to_bytes();
                    // A closeSession has cuts that are valid, and a test of its own.
                    if value.opcode() == OpCode::CLOSE_SESSION {
                        continue;
                    }
                    for end in 0..bytes.len() {
                        let cut = $type::decode(value.opcode(), &bytes[..end]);
                        assert_eq!(cut, Err(Malformed::Truncated), "seed {seed}, end {end}");
                    }
                }
            }

            #[test]
            fn damage_is_refused_or_reads_as_a_value_that_round_trips() {
                for (seed, value) in samples::<$type>() {
                    for bytes in mutations(seed, &value.to_bytes()) {
                        if let Ok(damaged) = $type::decode(value.opcode(), &bytes) {
                            let again = damaged.to_bytes();
                            let decoded = $type::decode(value.opcode(), &again);
                            assert_eq!(decoded, Ok(damaged), "seed {seed}");
                        }
                    }
                }
            }
        }
    };
}

properties!(writes: Write);
properties!(reads: Read);
properties!(txn_bodies: TxnBody);

#[test]
fn txns_round_trip_with_and_without_a_digest() {
    for (seed, txn) in samples::<Txn>() {
        let bytes = txn.to_bytes();
        assert_eq!(Txn::split(&bytes), Ok((txn, &[][..])), "seed {seed}");
    }
}

fn is_close_session((_, txn): &(u64, Txn)) -> bool {
    txn.body.opcode() == OpCode::CLOSE_SESSION
}

#[test]
fn a_cut_txn_reads_only_where_its_digest_begins() {
    for (seed, txn) in samples::<Txn>().filter(|sample| !is_close_session(sample)) {
        let bytes = txn.to_bytes();
        let bare = Txn {
            digest: None,
            ..txn
        };
        let digest_start = bare.to_bytes().len();
        for end in 0..bytes.len() {
            let expected = if end == digest_start {
                Ok(bare.clone())
            } else {
                Err(Malformed::Truncated)
            };
            assert_eq!(
                Txn::decode(&bytes[..end]),
                expected,
                "seed {seed}, end {end}"
            );
        }
    }
}

/// A closeSession's list and digest are both optional and untagged, so a piece of one can pass for
/// the other.
#[test]
fn a_cut_close_session_is_refused_or_is_another_whole_txn() {
    for (seed, txn) in samples::<Txn>().filter(is_close_session) {
        let bytes = txn.to_bytes();
        for end in 0..bytes.len() {
            if let Ok(cut) = Txn::decode(&bytes[..end]) {
                assert_eq!(cut.to_bytes(), bytes[..end], "seed {seed}, end {end}");
            }
        }
    }
}

#[test]
fn a_damaged_txn_is_refused_or_reads_as_one_that_round_trips() {
    for (seed, txn) in samples::<Txn>() {
        for bytes in mutations(seed, &txn.to_bytes()) {
            if let Ok(damaged) = Txn::decode(&bytes) {
                let again = damaged.to_bytes();
                assert_eq!(Txn::decode(&again), Ok(damaged), "seed {seed}");
            }
        }
    }
}
