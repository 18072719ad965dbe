//! The log's files at a start. The input is the manifest and then each segment, as buffers.
//!
//! It is tried as it is, and with the segments' checksums mended, which reaches what they guard.

use std::fs;

use jute::{Decode, Encode, Zxid};

use crate::fixtures::CONFIG;
use crate::samples;
use ironkeeper::store::{Log, files, rocks_manifest};

const MAX_SEGMENTS: usize = 4;

pub fn run(input: &[u8]) -> Option<()> {
    let files = Vec::<&[u8]>::decode(input).ok()?;
    let (manifest, segments) = files.split_first()?;
    recover_tree(manifest, segments);
    let segments = segments.iter().take(MAX_SEGMENTS);
    start(manifest, segments.clone().map(|bytes| mended(bytes)));
    start(manifest, segments.map(|bytes| bytes.to_vec()))
}

/// The same files, as RocksDB's `CURRENT` and its MANIFESTs.
fn recover_tree(current: &[u8], manifests: &[&[u8]]) {
    let directory = tempfile::tempdir().unwrap();
    for (number, bytes) in manifests.iter().take(MAX_SEGMENTS).enumerate() {
        fs::write(directory.path().join(format!("MANIFEST-{number}")), bytes).unwrap();
    }
    for current in [current, b"MANIFEST-1\n"] {
        fs::write(directory.path().join("CURRENT"), current).unwrap();
        let _ = rocks_manifest::recover(directory.path());
    }
}

fn start(manifest: &[u8], segments: impl Iterator<Item = Vec<u8>>) -> Option<()> {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::write(directory.join("manifest"), manifest).unwrap();
    for (number, bytes) in (1..).zip(segments) {
        fs::write(files::path_of(directory, number), bytes).unwrap();
    }
    let mut log = Log::open(directory, &CONFIG.storage).ok()?;
    log.tree()?;
    let mut position = log.base();
    log.recover(position).ok()?;
    let last = *log.epoch_ends().last().unwrap();
    while position < last {
        let txns = log.reader().read(position, last).ok()?;
        assert!(!txns.is_empty());
        for txn in txns {
            assert!(txn.zxid.follows(position));
            position = txn.zxid;
        }
    }
    Some(())
}

/// A group is a mark of 8 bytes, a length, a checksum and then the payload.
fn mended(segment: &[u8]) -> Vec<u8> {
    let (mut mended, mut rest) = (Vec::new(), segment);
    while let Ok((((mark, length), _), after)) = <((u64, u32), u32)>::split(rest)
        && let Some((payload, after)) = after.split_at_checked(length as usize)
    {
        ((mark, length), crc32fast::hash(payload)).encode(&mut mended);
        mended.extend(payload);
        rest = after;
    }
    mended.extend(rest);
    mended
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![seed(false, false), seed(true, false), seed(true, true)]
}

/// Lists the second segment as the spare. A segment begins with its salt.
fn with_spare(manifest: &[u8], second: &[u8]) -> Vec<u8> {
    let (format, (_, body)) = <((u64, i32), (u32, &[u8]))>::decode(manifest).unwrap();
    let spare = (2_u64, (u64::split(second).unwrap().0, true));
    let body = [body, &spare.to_bytes()].concat();
    (format, (crc32fast::hash(&body), body.as_slice())).to_bytes()
}

fn seed(is_sealed: bool, has_spare: bool) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    Log::create(directory).unwrap();
    let mut log = Log::open(directory, &CONFIG.storage).unwrap();
    log.restart(1, Zxid::ZERO, None).unwrap();
    let first_manifest = fs::read(directory.join("manifest")).unwrap();
    for (number, group) in samples::txns().chunks(3).enumerate() {
        log.append(group, group[0].zxid).unwrap();
        if is_sealed && number % 2 == 1 {
            log.seal().unwrap();
        }
    }
    let mut numbers = files::numbered(directory).unwrap();
    numbers.sort_unstable();
    let mut contents = vec![fs::read(directory.join("manifest")).unwrap()];
    for number in numbers {
        let mut bytes = fs::read(files::path_of(directory, number)).unwrap();
        // Most of it is zeros.
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) + 32);
        contents.push(bytes);
    }
    if has_spare {
        contents[0] = with_spare(&first_manifest, &contents[2]);
    }
    Vec::from_iter(contents.iter().map(Vec::as_slice)).to_bytes()
}
