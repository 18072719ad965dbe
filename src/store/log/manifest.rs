//! The file that says what the log consists of. Replacing it changes all of that at once.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::BufMut;
use jute::{
    Decode, Encode, EnsembleRecord, Epoch, Malformed, Parsed, Trailing, Zxid, invalid, records,
};

use crate::store::files::{self, AtPath, StoreError};

const MAGIC: u64 = u64::from_be_bytes(*b"IRONKEEP");
/// One version covers the formats of both the log and the tree.
const FORMAT_VERSION: i32 = 2;

records! {
    #[derive(Default)]
    pub struct Manifest {
        /// The number of the tree's directory, or 0 while there is none.
        tree: u64,
        accepted_epoch: Epoch,
        current_epoch: Epoch,
        /// Whether the log holds a whole history. A member that began empty may have lost what it
        /// had promised, and has none until it enters an epoch.
        initialized: bool,
        migration: MigrationState,
        /// Oldest first. A segment ends where the next one begins, whatever else its file holds.
        segments: Vec<Segment>,
        /// The ensemble's secret is in here, so the file is private.
        record: EnsembleRecord,
        /// A file that is ready to be the next segment. It is one as soon as it has a group, so a
        /// full segment is left without a wait for the manifest.
        spare: Trailing<SegmentIdentity>,
    }

    #[derive(Copy)]
    pub struct Segment {
        number: u64,
        /// A random number that marks this segment's groups, so that no data passes for one.
        salt: u64,
        /// The last zxid before the segment.
        after: Zxid,
        /// What was known to be committed when the segment began.
        committed: Zxid,
        /// Whether each group was synced before the next was written.
        synced: bool,
    }

    /// The part of a [`Segment`] that is known before its place in the log is.
    #[derive(Copy, Default)]
    pub struct SegmentIdentity {
        number: u64,
        salt: u64,
        synced: bool,
    }
}

impl SegmentIdentity {
    pub fn begin(self, after: Zxid, committed: Zxid) -> Segment {
        Segment {
            number: self.number,
            salt: self.salt,
            after,
            committed,
            synced: self.synced,
        }
    }
}

/// Whose files hold the server's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum MigrationState {
    #[default]
    Ours,
    /// Ours. Java's files are being set aside or written, and hold nothing more.
    Changing,
    /// Java's. The tree and the log may be stale.
    Javas,
}

impl<'a> Decode<'a> for MigrationState {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, number) = i32::parse(input)?;
        let migration = match number {
            0 => Self::Ours,
            1 => Self::Changing,
            2 => Self::Javas,
            _ => return invalid(input),
        };
        Ok((rest, migration))
    }
}

impl Encode for MigrationState {
    fn encode(&self, out: &mut impl BufMut) {
        (*self as i32).encode(out);
    }
}

impl Manifest {
    pub fn path(directory: &Path) -> PathBuf {
        directory.join("manifest")
    }

    pub fn lists(&self, number: u64) -> bool {
        self.segments.iter().any(|it| it.number == number)
    }

    /// Adds the newest segment, and drops those that it leaves empty.
    pub fn push(&mut self, segment: Segment) {
        self.segments.retain(|it| it.after < segment.after);
        self.segments.push(segment);
    }

    pub fn load(directory: &Path) -> Result<Self, StoreError> {
        let path = Self::path(directory);
        let bytes = fs::read(&path).at(&path)?;
        match <(u64, i32)>::split(&bytes) {
            Ok(((MAGIC, version @ 1..=FORMAT_VERSION), rest)) => match <(u32, &[u8])>::decode(rest)
            {
                Ok((crc, body)) if crc == crc32fast::hash(body) => {
                    Self::decode_version(version, body).at(&path)
                }
                _ => Err(StoreError::new(&path, "it is damaged")),
            },
            Ok(((MAGIC, version), _)) => {
                let cause = format!(
                    "it has format version {version}, and this release reads up to {FORMAT_VERSION}"
                );
                Err(StoreError::new(&path, cause))
            }
            _ => Err("it is damaged, or is not Ironkeeper's").at(&path),
        }
    }

    /// Format 1 ends before the record. The next save writes today's format.
    fn decode_version(version: i32, body: &[u8]) -> Result<Self, Malformed> {
        match version {
            1 => Self::decode(&[body, &EnsembleRecord::default().to_bytes()].concat()),
            _ => Self::decode(body),
        }
    }

    pub fn save(&self, directory: &Path) -> Result<(), StoreError> {
        let body = self.to_bytes();
        let file = (
            (MAGIC, FORMAT_VERSION),
            (crc32fast::hash(&body), body.as_slice()),
        );
        files::replace_private(&Self::path(directory), &file.to_bytes())
    }
}
