//! One file of the log: groups of transactions, each written and synced as one, and then zeros.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jute::{Decode, Encode, RawTxn, Zxid, records};

use super::manifest::Segment;
use crate::store::files::{self, AtPath, StoreError};

/// A sync that only overwrites is about twice as fast as one that also grows the file, so zeros
/// are written this far ahead. One write waits for the zeros, so they are few.
const PREALLOCATION_BYTES: usize = 128 << 10;
const MAX_IDLE_BYTES: usize = 2 << 20;
/// A group this long gains less from the zeros than they cost.
const LONG_GROUP_BYTES: usize = 32 << 10;

const HEADER_BYTES: usize = 16;

records! {
    /// The payload follows: the commit point, then each transaction as a buffer.
    struct GroupHeader {
        mark: u64,
        payload_bytes: u32,
        payload_crc: u32,
    }
}

impl Segment {
    pub fn path(&self, directory: &Path) -> PathBuf {
        files::path_of(directory, self.number)
    }

    /// After a failed sync Linux still shows the bytes, but no later sync writes them out.
    pub fn write_again(&self, directory: &Path, range: Range<u64>) -> Result<(), StoreError> {
        let path = self.path(directory);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let file = File::options().read(true).write(true).open(&path);
        file.and_then(|file| {
            file.read_exact_at(&mut bytes, range.start)?;
            file.write_all_at(&bytes, range.start)?;
            file.sync_data()
        })
        .at(&path)
    }

    fn mark_at(&self, offset: u64) -> u64 {
        self.salt.wrapping_add(offset)
    }
}

pub struct SegmentWriter {
    segment: Segment,
    path: PathBuf,
    file: File,
    end: u64,
    allocated: u64,
    buffer: Vec<u8>,
}

impl SegmentWriter {
    pub fn create(directory: &Path, segment: Segment) -> Result<Self, StoreError> {
        let path = segment.path(directory);
        let file = File::create(&path).at(&path)?;
        file.sync_all().at(&path)?;
        files::sync_directory(directory)?;
        Ok(Self {
            segment,
            path,
            file,
            end: 0,
            allocated: 0,
            buffer: Vec::new(),
        })
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    pub fn write_group(&mut self, txns: &[RawTxn], committed: Zxid) -> Result<(), StoreError> {
        let buffer = &mut self.buffer;
        buffer.clear();
        buffer.shrink_to(MAX_IDLE_BYTES);
        let lengths = txns.iter().map(|txn| size_of::<u32>() + txn.bytes.len());
        buffer.reserve(HEADER_BYTES + size_of::<Zxid>() + lengths.sum::<usize>());
        buffer.resize(HEADER_BYTES, 0);
        committed.encode(buffer);
        txns.iter().for_each(|txn| txn.bytes.encode(buffer));

        let (mut header, payload) = buffer.split_at_mut(HEADER_BYTES);
        let payload_bytes = u32::try_from(payload.len()).at(&self.path)?;
        GroupHeader {
            mark: self.segment.mark_at(self.end),
            payload_bytes,
            payload_crc: crc32fast::hash(payload),
        }
        .encode(&mut header);

        let end = self.end + buffer.len() as u64;
        if end > self.allocated && buffer.len() < LONG_GROUP_BYTES {
            buffer.resize(PREALLOCATION_BYTES, 0);
        }
        self.file.write_all_at(buffer, self.end).at(&self.path)?;
        self.allocated = self.allocated.max(self.end + buffer.len() as u64);
        self.end = end;
        Ok(())
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync_data().at(&self.path)
    }
}

pub struct Group {
    pub committed: Zxid,
    pub txns: Vec<RawTxn>,
}

/// What follows a segment's last whole group.
#[derive(Debug, PartialEq, Eq)]
pub enum Tail {
    Clean,
    /// The remains of a group whose writing did not end.
    Torn,
    /// Another group was begun, so the broken one had been whole and synced.
    Damaged,
}

pub struct SegmentReader {
    segment: Segment,
    path: PathBuf,
    file: File,
    offset: u64,
}

impl SegmentReader {
    pub fn open(directory: &Path, segment: Segment) -> Result<Self, StoreError> {
        let path = segment.path(directory);
        Ok(Self {
            segment,
            file: File::open(&path).at(&path)?,
            path,
            offset: 0,
        })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn damage(&self, detail: &str) -> StoreError {
        StoreError::new(
            &self.path,
            format!("the log is damaged at offset {}: {detail}", self.offset),
        )
    }

    /// `None` if no whole group is there.
    pub fn next_group(&mut self) -> Result<Option<Group>, StoreError> {
        let Some(payload) = self.read_payload().at(&self.path)? else {
            return Ok(None);
        };
        let group = parse_group(&payload).map_err(|cause| self.damage(&cause.to_string()))?;
        self.offset += (HEADER_BYTES + payload.len()) as u64;
        Ok(Some(group))
    }

    fn read_payload(&self) -> io::Result<Option<Bytes>> {
        let mut header = [0; HEADER_BYTES];
        let start = self.offset + HEADER_BYTES as u64;
        let Some(available) = self.file.metadata()?.len().checked_sub(start) else {
            return Ok(None);
        };
        self.file.read_exact_at(&mut header, self.offset)?;
        let header = GroupHeader::decode(&header).expect("a whole header");
        // No payload is empty, though the CRC of one would be the zeros that a torn header has.
        let fits = (1..=available).contains(&header.payload_bytes.into());
        if header.mark != self.segment.mark_at(self.offset) || !fits {
            return Ok(None);
        }
        let mut payload = vec![0; header.payload_bytes as usize];
        self.file.read_exact_at(&mut payload, start)?;
        Ok((crc32fast::hash(&payload) == header.payload_crc).then(|| payload.into()))
    }

    /// Judges what follows the last group, and syncs what a killed process left unsynced.
    pub fn tail(&mut self) -> Result<Tail, StoreError> {
        let mut bytes = Vec::new();
        self.file
            .read_to_end(&mut bytes)
            .and_then(|_| self.file.sync_data())
            .at(&self.path)?;
        let rest = &bytes[self.offset as usize..];
        if rest.iter().all(|byte| *byte == 0) {
            return Ok(Tail::Clean);
        }
        let mut later = (self.offset..).zip(rest.windows(size_of::<u64>())).skip(1);
        let has_later_group =
            later.any(|(offset, bytes)| bytes == self.segment.mark_at(offset).to_be_bytes());
        Ok(if has_later_group && self.segment.synced {
            Tail::Damaged
        } else {
            Tail::Torn
        })
    }
}

fn parse_group(payload: &Bytes) -> Result<Group, jute::Malformed> {
    let (committed, mut rest) = Zxid::split(payload)?;
    let mut txns = Vec::new();
    while !rest.is_empty() {
        let txn;
        (txn, rest) = <&[u8]>::split(rest)?;
        txns.push(RawTxn::new(payload.slice_ref(txn))?);
    }
    Ok(Group { committed, txns })
}
