//! Reading the log in order, across segments, and checking that nothing is missing.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use jute::Zxid;

use super::manifest::Segment;
use super::segment::{Group, SegmentReader};
use crate::store::StoreError;

pub struct Cursor {
    directory: PathBuf,
    pub(super) reader: SegmentReader,
    later: VecDeque<Segment>,
    /// The last zxid read, or the one before the first segment.
    pub(super) position: Zxid,
    skip_through: Zxid,
}

impl Cursor {
    /// The first segment must begin at or before `after`.
    pub(super) fn new(
        directory: &Path,
        segments: &[Segment],
        after: Zxid,
    ) -> Result<Self, StoreError> {
        let first = segments.partition_point(|segment| segment.after <= after) - 1;
        Ok(Self {
            directory: directory.to_owned(),
            reader: SegmentReader::open(directory, segments[first])?,
            later: segments[first + 1..].iter().copied().collect(),
            position: segments[first].after,
            skip_through: after,
        })
    }

    pub fn next_group(&mut self) -> Result<Option<Group>, StoreError> {
        while let Some(next) = self.later.pop_front_if(|next| next.after == self.position) {
            self.reader = SegmentReader::open(&self.directory, next)?;
        }
        let end = self.later.front().map(|next| next.after);
        let Some(mut group) = self.reader.next_group()? else {
            return match end {
                Some(end) => Err(self.reader.damage(&format!(
                    "it ends at {}, and should at {end}",
                    self.position
                ))),
                None => Ok(None),
            };
        };
        group
            .txns
            .retain(|txn| end.is_none_or(|end| txn.zxid <= end));
        for txn in &group.txns {
            if !txn.zxid.follows(self.position) {
                return Err(self
                    .reader
                    .damage(&format!("{} follows {}", txn.zxid, self.position)));
            }
            self.position = txn.zxid;
        }
        group.txns.retain(|txn| txn.zxid > self.skip_through);
        Ok(Some(group))
    }
}
