//! Finding where the log ends, at a start.

use std::ops::Range;
use std::path::Path;

use jute::Zxid;
use tracing::warn;

use super::cursor::Cursor;
use super::manifest::Manifest;
use super::segment::{SEGMENT_BYTES, SegmentReader, Tail};
use crate::store::files::StoreError;

#[derive(Default)]
pub struct LogEnd {
    pub last: Zxid,
    pub committed: Zxid,
    /// In the newest segment.
    pub last_group: Range<u64>,
    pub needs_seal: bool,
}

impl LogEnd {
    /// Makes the manifest's spare a segment if the log had moved on to it, and otherwise drops it.
    /// `is_running` says that a server has the log open, so that its tail is not final.
    pub fn find(
        directory: &Path,
        manifest: &mut Manifest,
        is_running: bool,
    ) -> Result<Self, StoreError> {
        let (mut end, mut empty_spare) = (Self::default(), None);
        if let Some(spare) = manifest.spare.0.take() {
            let mut reader = SegmentReader::open(directory, spare.begin(Zxid::ZERO, Zxid::ZERO))?;
            let group = reader.next_group()?;
            match group.and_then(|it| Some((it.txns.first()?.zxid, it.committed))) {
                // The log never moves on to the spare at a change of epoch.
                Some((first, committed)) => {
                    let after = Zxid(first.0.saturating_sub(1));
                    manifest.push(spare.begin(after, committed.min(after)));
                }
                None => empty_spare = Some(reader),
            }
        }
        let Some(&newest) = manifest.segments.last() else {
            return Ok(end);
        };
        let mut cursor = Cursor::new(directory, &[newest], newest.after)?;
        end.committed = newest.committed;
        while let Some(group) = cursor.next_group()? {
            end.committed = group.committed;
            end.needs_seal = newest.synced && !group.txns.is_empty();
            end.last_group = end.last_group.end..cursor.reader.offset();
        }
        end.last = cursor.position;
        if !is_running {
            end.judge_tails(cursor.reader, empty_spare)?;
        }
        Ok(end)
    }

    /// The log may have moved on to `spare` though that begins with no whole group.
    fn judge_tails(
        &self,
        mut newest: SegmentReader,
        spare: Option<SegmentReader>,
    ) -> Result<(), StoreError> {
        let tail = newest.tail()?;
        // Only a full segment is left for the spare. Damage may hide its last group, so its file's
        // length decides. A clean stop leaves an empty file, and the spare is then not searched.
        if let Some(mut spare) = spare
            && (tail == Tail::Torn || newest.file_bytes()? >= SEGMENT_BYTES)
        {
            let spares_tail = spare.tail()?;
            if spares_tail == Tail::Torn && (tail == Tail::Torn || newest.offset() < SEGMENT_BYTES)
            {
                return Err(newest.damage("a group is broken, and the next segment was begun"));
            }
            self.judge_tail(&spare, spares_tail)?;
        }
        self.judge_tail(&newest, tail)
    }

    fn judge_tail(&self, reader: &SegmentReader, tail: Tail) -> Result<(), StoreError> {
        match tail {
            Tail::Clean => {}
            Tail::Torn => warn!(
                file = ?reader.path(),
                offset = reader.offset(),
                last_zxid = %self.last,
                "dropping the log's torn tail"
            ),
            Tail::Damaged => return Err(reader.damage("a group is broken, and later ones exist")),
        }
        Ok(())
    }
}
