//! The files that a server keeps, and how they give way to the age, the size and the disk's room.

use std::collections::VecDeque;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::statvfs;

use super::file::HistoryRange;
use crate::store::files::{AtPath, StoreError};

/// The history leaves this much of its file system free, or half of a small one.
const RESERVED_BYTES: u64 = 2 << 30;

pub struct KeptFile {
    pub path: PathBuf,
    pub range: HistoryRange,
    pub bytes: u64,
    pub written_at: SystemTime,
}

/// Oldest first.
#[derive(Default)]
pub struct KeptFiles(pub VecDeque<KeptFile>);

/// How much the history may take.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub data_dir: &'a Path,
    pub max_bytes: u64,
}

impl KeptFiles {
    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|it| it.bytes).sum()
    }

    /// The ranges that lead up to the last without a gap, newest first.
    pub fn unbroken(&self) -> impl Iterator<Item = HistoryRange> {
        let mut later: Option<HistoryRange> = None;
        let ranges = self.0.iter().rev().map(|it| it.range);
        ranges.take_while(move |it| {
            later
                .replace(*it)
                .is_none_or(|later| later.after == it.through)
        })
    }

    /// Deletes the files that are too old, and any before them. It spares the last `spared`.
    pub fn expire(
        &mut self,
        retention: Duration,
        now: SystemTime,
        spared: usize,
    ) -> Result<(), StoreError> {
        let is_old = |it: &KeptFile| {
            now.duration_since(it.written_at)
                .is_ok_and(|age| age > retention)
        };
        let last_old = self.0.iter().take(self.0.len() - spared).rposition(is_old);
        (0..last_old.map_or(0, |it| it + 1)).try_for_each(|_| self.delete_oldest())
    }

    /// Says whether there is room for so many more bytes, once the oldest files have given way.
    pub fn make_room(&mut self, bytes: u64, room: Room, spared: usize) -> Result<bool, StoreError> {
        let disk = statvfs(room.data_dir).at(room.data_dir)?;
        let [all, free] = [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
        let mut needed = self.bytes() + bytes;
        let on_disk = self
            .bytes()
            .saturating_add(free)
            .saturating_sub(RESERVED_BYTES.min(all / 2));
        let limit = on_disk.min(room.max_bytes);
        while needed > limit && self.0.len() > spared {
            needed -= self.0[0].bytes;
            self.delete_oldest()?;
        }
        Ok(needed <= limit)
    }

    fn delete_oldest(&mut self) -> Result<(), StoreError> {
        if let Err(cause) = fs::remove_file(&self.0[0].path)
            && cause.kind() != ErrorKind::NotFound
        {
            return Err(cause).at(&self.0[0].path);
        }
        self.0.pop_front();
        Ok(())
    }
}
