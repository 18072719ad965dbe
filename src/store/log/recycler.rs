//! The work on the log's files for which no write has to wait: saving a trimmed manifest, making
//! the spare segment, and deleting.
//!
//! A sync that only overwrites a file is about twice as fast as one that also grows it, and freeing
//! a file's blocks can hold up other syncs. So the files of trimmed segments are used again.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::Trailing;

use super::directory::{LogDirectory, SpareState};
use super::segment::{SEGMENT_BYTES, SegmentWriter};
use crate::store::files::{self, AtPath, StoreError};

/// Enough for what the longest flush batch frees at once.
const MAX_REUSABLE_FILES: usize = 6;
/// A segment's last group ends beyond `SEGMENT_BYTES`.
const SPARE_BYTES: u64 = SEGMENT_BYTES + (256 << 10);
/// A file never shrinks, so a longer one would keep its extra room for good.
const REUSABLE_BYTES: RangeInclusive<u64> = SEGMENT_BYTES..=SEGMENT_BYTES + (2 << 20);
/// A file that is not reused this soon is deleted, which frees its room and drops its old data.
const MAX_REUSE_WAIT: Duration = Duration::from_secs(10);
/// The zeros are synced in parts, so that the log's syncs do not queue behind all of them.
const ZEROS_PER_SYNC: u64 = 1 << 20;

pub struct Recycler {
    directory: Arc<LogDirectory>,
    force_sync: bool,
    /// Each file with the time at which it becomes surplus, oldest first.
    reusable: VecDeque<(u64, Instant)>,
    pub(super) max_reuse_wait: Duration,
    surplus: Vec<u64>,
    next_deletion: Instant,
}

enum Task {
    Save,
    Classify(u64),
    MakeSpare,
    Delete(u64),
}

impl Recycler {
    pub(super) fn new(directory: Arc<LogDirectory>, force_sync: bool) -> Self {
        Self {
            directory,
            force_sync,
            reusable: VecDeque::new(),
            max_reuse_wait: MAX_REUSE_WAIT,
            surplus: Vec::new(),
            next_deletion: Instant::now(),
        }
    }

    /// Waits for a task and does it. Says whether there may be more: none come once the log is dropped.
    pub fn work(&mut self) -> Result<bool, StoreError> {
        let directory = self.directory.clone();
        let mut contents = directory.contents.lock();
        let task = loop {
            let now = Instant::now();
            while let Some((number, _)) = self.reusable.pop_front_if(|(_, due)| *due <= now) {
                self.surplus.push(number);
            }
            let may_delete = contents.is_closed || now >= self.next_deletion;
            let is_wanted = matches!(contents.spare, SpareState::Wanted | SpareState::Overdue);
            if !contents.unlisted.is_empty() {
                break Task::Save;
            } else if let Some(number) = contents.unused.pop_front() {
                break Task::Classify(number);
            } else if is_wanted && !contents.is_closed {
                break Task::MakeSpare;
            } else if let Some(number) = self.surplus.pop_if(|_| may_delete) {
                break Task::Delete(number);
            } else if contents.is_closed {
                return Ok(false);
            } else if !self.surplus.is_empty() {
                (directory.changed).wait_until(&mut contents, self.next_deletion);
            } else if let Some(&(_, due)) = self.reusable.front() {
                directory.changed.wait_until(&mut contents, due);
            } else {
                directory.changed.wait(&mut contents);
            }
        };
        drop(contents);
        match task {
            Task::Save => directory.save()?,
            Task::Classify(number) => self.classify(number)?,
            Task::MakeSpare => self.make_spare()?,
            Task::Delete(number) => {
                let pause = files::delete_with_pause(&files::path_of(&directory.path, number))?;
                self.next_deletion = Instant::now() + pause;
            }
        }
        Ok(true)
    }

    fn classify(&mut self, number: u64) -> Result<(), StoreError> {
        let path = files::path_of(&self.directory.path, number);
        let fits = REUSABLE_BYTES.contains(&path.metadata().at(&path)?.len());
        match fits && self.reusable.len() < MAX_REUSABLE_FILES {
            true => self
                .reusable
                .push_back((number, Instant::now() + self.max_reuse_wait)),
            false => self.surplus.push(number),
        }
        Ok(())
    }

    fn make_spare(&mut self) -> Result<(), StoreError> {
        let spare = self.directory.new_identity(self.force_sync);
        self.reuse_file(spare.number)?;
        let directory = &self.directory;
        let mut writer = SegmentWriter::open(&directory.path, spare)?;
        writer.mark_empty()?;
        while self.force_sync
            && writer.allocated() < SEGMENT_BYTES
            && matches!(directory.contents.lock().spare, SpareState::Wanted)
        {
            let rest = SPARE_BYTES - writer.allocated();
            writer.allocate(if rest < 2 * ZEROS_PER_SYNC {
                rest
            } else {
                ZEROS_PER_SYNC
            })?;
        }
        directory.contents.lock().manifest.spare = Trailing(Some(spare));
        directory.save()?;
        directory.contents.lock().spare = SpareState::Ready(writer);
        Ok(())
    }

    /// Gives this number to an old file, if there is one that nobody reads. A file with a second
    /// name is part of somebody's copy of the log.
    fn reuse_file(&mut self, number: u64) -> Result<(), StoreError> {
        while let Some((old, _)) = self.reusable.pop_front() {
            let path = files::path_of(&self.directory.path, old);
            let file = File::open(&path).at(&path)?;
            if file.metadata().at(&path)?.nlink() == 1 && file.try_lock().is_ok() {
                return fs::rename(&path, files::path_of(&self.directory.path, number)).at(&path);
            }
            self.surplus.push(old);
        }
        Ok(())
    }
}
