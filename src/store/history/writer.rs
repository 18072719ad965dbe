//! Appends blocks to the history, and keeps it within its age, its size and the disk's room.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jute::Zxid;
use rustix::fs::{OFlags, statvfs};
use tracing::{info, warn};

use super::block::with_crc;
use super::block_writer::{BlockFile, BlockWriter};
use super::file::{self, FileHeader, HEADER_BYTES, HistoryFiles, MAGIC, VERSION};
use crate::config::{HistoryLimits, StorageConfig};
use crate::store::files::{self, AtPath, StoreError};
use crate::store::layout::set_aside_directory;
use crate::tree::undo::UndoBlock;

/// A file takes this share of the size and of the age, since the history gives way by whole files.
const FILES_PER_LIMIT: u32 = 24;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The history leaves this much of its file system free, or half of a small one.
const RESERVED_BYTES: u64 = 2 << 30;

pub struct HistoryWriter {
    config: StorageConfig,
    directory: PathBuf,
    /// Oldest first. The last may be open.
    files: VecDeque<KeptFile>,
    open: Option<OpenFile>,
    last_number: u64,
    /// Where the last file ends, and where the transactions do, of which some may not be written.
    written_through: Zxid,
    end: Option<End>,
    blocks: BlockWriter,
}

struct KeptFile {
    path: PathBuf,
    tree: u64,
    after: Zxid,
    through: Zxid,
    since_ms: i64,
    bytes: u64,
    written_at: SystemTime,
}

struct OpenFile {
    file: BlockFile,
    created_at: SystemTime,
    is_synced: bool,
}

#[derive(Clone, Copy)]
struct End {
    tree: u64,
    zxid: Zxid,
    /// Of the last record, or of the start of the range.
    time_ms: i64,
}

impl HistoryWriter {
    /// Drops a torn tail, and whatever is later than the log. It writes nothing new.
    pub fn open(config: &StorageConfig, last_logged: Zxid) -> Result<Self, StoreError> {
        let mut writer = Self {
            config: config.clone(),
            directory: file::directory_of(config),
            files: VecDeque::new(),
            open: None,
            last_number: 0,
            written_through: Zxid::NONE,
            end: None,
            blocks: BlockWriter::default(),
        };
        if let Err(cause) = writer.recover(last_logged) {
            warn!("the history cannot be read, and begins afresh: {cause}");
            Self::delete(config)?;
            (writer.files, writer.end) = Default::default();
        }
        Ok(writer)
    }

    /// For a server that is stopped, and takes other data.
    pub fn delete(config: &StorageConfig) -> Result<(), StoreError> {
        let directory = file::directory_of(config);
        let mut numbers = file::numbers(&directory)?.into_iter();
        numbers.try_for_each(|it| files::remove(&files::path_of(&directory, it)))
    }

    /// The last transaction that the history has, if it is of this tree.
    pub fn end_for(&self, tree: u64) -> Option<Zxid> {
        self.end.filter(|it| it.tree == tree).map(|it| it.zxid)
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|it| it.bytes).sum()
    }

    /// The earliest time from which the history has no gap.
    pub fn since_ms(&self) -> Option<i64> {
        let mut position = self.end?.zxid;
        let unbroken = self.files.iter().rev();
        let unbroken =
            unbroken.take_while(|it| std::mem::replace(&mut position, it.after) == it.through);
        unbroken.last().map(|it| it.since_ms)
    }

    fn recover(&mut self, limit: Zxid) -> Result<(), StoreError> {
        (self.open, self.end) = (None, None);
        let mut found = HistoryFiles::open(&self.config)?.files;
        found.retain(|it| it.header.after <= limit && !self.is_set_aside(it.header.tree));
        for number in file::numbers(&self.directory)? {
            self.last_number = self.last_number.max(number);
            if found.binary_search_by_key(&number, |it| it.number).is_err() {
                files::remove(&files::path_of(&self.directory, number))?;
            }
        }
        if let Some(last) = found.last_mut() {
            let file = File::options().read(true).write(true).open(&last.path);
            let (file, header) = (file.at(&last.path)?, &last.header);
            let blocks = last.blocks(&file)?.into_iter();
            let kept = blocks.take_while(|it| it.header.through <= limit && it.is_whole(&file));
            let (bytes, zxid, time_ms) = match kept.last() {
                Some(it) => (it.header.end, it.header.through, it.header.last_ms),
                None => (HEADER_BYTES as u64, header.after, header.since_ms),
            };
            // A cut would renew the file's time, by which it expires.
            if file.metadata().at(&last.path)?.len() != bytes {
                file.set_len(bytes).at(&last.path)?;
            }
            file.sync_data().at(&last.path)?;
            (last.through, self.written_through) = (zxid, zxid);
            self.end = Some(End {
                tree: header.tree,
                zxid,
                time_ms,
            });
        }
        self.files.clear();
        for file in found {
            let metadata = file.path.metadata().at(&file.path)?;
            self.files.push_back(KeptFile {
                tree: file.header.tree,
                after: file.header.after,
                through: file.through,
                since_ms: file.header.since_ms,
                bytes: metadata.len(),
                written_at: metadata.modified().at(&file.path)?,
                path: file.path,
            });
        }
        Ok(())
    }

    /// The ensemble has not gone the way of a tree that is set aside.
    fn is_set_aside(&self, tree: u64) -> bool {
        set_aside_directory(&self.config.data_dir, tree).is_dir()
    }

    /// A block that does not follow the last begins a new range. One that finds no room, or fails,
    /// leaves a gap.
    pub fn append(
        &mut self,
        block: &UndoBlock,
        limits: HistoryLimits,
        now: SystemTime,
    ) -> Result<(), StoreError> {
        let tree = block.tree_number();
        let start = match self.end {
            Some(end) if (end.tree, end.zxid) == (tree, block.after) => end,
            _ => self.begin_range(tree, block.after, now)?,
        };
        let end = End {
            tree,
            zxid: block.through,
            time_ms: block.times_ms.map_or(start.time_ms, |it| it.1),
        };
        self.end = Some(end);
        let written = self.write(block, (start, end), limits, now);
        if self.written_through != end.zxid {
            self.open = None;
        }
        written
    }

    fn begin_range(&mut self, tree: u64, zxid: Zxid, now: SystemTime) -> Result<End, StoreError> {
        self.close()?;
        let is_void = |it: &KeptFile| it.through > zxid || self.is_set_aside(it.tree);
        if self.files.iter().any(is_void) {
            self.recover(zxid)?;
        }
        info!(after = %zxid, "this server's history of changes begins");
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH);
        let time_ms = since_1970.unwrap_or_default().as_millis() as i64;
        Ok(End {
            tree,
            zxid,
            time_ms,
        })
    }

    fn write(
        &mut self,
        block: &UndoBlock,
        (start, end): (End, End),
        limits: HistoryLimits,
        now: SystemTime,
    ) -> Result<(), StoreError> {
        let file_bytes = (limits.max_bytes / u64::from(FILES_PER_LIMIT)).min(MAX_FILE_BYTES);
        if self.files.back().is_some_and(|it| it.bytes >= file_bytes) {
            self.close()?;
        }
        if !self.make_room(stored_bytes_at_most(block), limits)? {
            return Ok(());
        }
        if self.open.is_none() {
            self.create_file(start, now)?;
        }
        if let (Some(open), Some(kept)) = (&mut self.open, self.files.back_mut())
            && end.zxid > start.zxid
        {
            open.is_synced = false;
            let written = (self.blocks).write(&open.file, kept.bytes, block, end.time_ms);
            (kept.bytes, kept.written_at) = (written.at(&kept.path)?, now);
            (kept.through, self.written_through) = (end.zxid, end.zxid);
        }
        Ok(())
    }

    fn create_file(&mut self, start: End, now: SystemTime) -> Result<(), StoreError> {
        files::create_directory(&self.directory)?;
        let header = FileHeader {
            magic: MAGIC,
            version: VERSION,
            tree: start.tree,
            after: start.zxid,
            since_ms: start.time_ms,
            previous_end: self.written_through,
        };
        let path = files::path_of(&self.directory, self.last_number + 1);
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(true).mode(0o600);
        let file = options.open(&path).at(&path)?;
        file.write_all_at(&with_crc(&header), 0).at(&path)?;
        file.sync_data().at(&path)?;
        files::sync_directory(&self.directory)?;
        (self.last_number, self.written_through) = (self.last_number + 1, start.zxid);
        let mut direct = File::options();
        let direct = direct
            .write(true)
            .custom_flags(OFlags::DIRECT.bits() as i32);
        let file = BlockFile {
            cached: file,
            direct: direct.open(&path).ok(),
        };
        self.files.push_back(KeptFile {
            path,
            tree: start.tree,
            after: start.zxid,
            through: start.zxid,
            since_ms: start.time_ms,
            bytes: HEADER_BYTES as u64,
            written_at: now,
        });
        self.open = Some(OpenFile {
            file,
            created_at: now,
            is_synced: true,
        });
        Ok(())
    }

    /// After a failure the next block begins a new file.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        if let (Some(open), Some(kept)) = (self.open.take(), self.files.back()) {
            if !open.is_synced {
                open.file.cached.sync_data().at(&kept.path)?;
            }
            let is_synced = true;
            self.open = Some(OpenFile { is_synced, ..open });
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), StoreError> {
        self.sync().map(|()| self.open = None)
    }

    /// Deletes what is too old or has no room. The history keeps its place in an empty file.
    pub fn expire(&mut self, limits: HistoryLimits, now: SystemTime) -> Result<(), StoreError> {
        // An operator who needs room may have deleted files.
        self.open
            .take_if(|_| self.files.back().is_some_and(|it| !it.path.exists()));
        self.files.retain(|it| it.path.exists());
        let age = |time| now.duration_since(time).unwrap_or(Duration::ZERO);
        let has_blocks = self.files.back().is_some_and(|it| it.through > it.after);
        let is_due = |it: &OpenFile| age(it.created_at) > limits.retention / FILES_PER_LIMIT;
        if has_blocks && self.open.as_ref().is_some_and(is_due) {
            self.close()?;
        }
        while self.files.len() > usize::from(self.open.is_some())
            && age(self.files[0].written_at) > limits.retention
        {
            self.delete_oldest()?;
        }
        match (self.make_room(0, limits)?, self.end) {
            (true, Some(end)) if self.open.is_none() => self.create_file(end, now),
            _ => Ok(()),
        }
    }

    /// Deletes every file. The next [`Self::expire`] begins the history again, where it has ended.
    pub fn purge(&mut self) -> Result<(), StoreError> {
        if !self.files.is_empty() {
            (self.open, self.files) = Default::default();
            Self::delete(&self.config)?;
        }
        Ok(())
    }

    /// Says whether there is room for so many more bytes, once the oldest files have given way.
    fn make_room(&mut self, bytes: u64, limits: HistoryLimits) -> Result<bool, StoreError> {
        let on_disk = self.bytes() as i64 + spare_bytes(&self.config.data_dir)?;
        let room = on_disk.min(limits.max_bytes as i64) - bytes as i64 - HEADER_BYTES as i64;
        while !self.files.is_empty() && self.bytes() as i64 > room {
            self.delete_oldest()?;
        }
        Ok(room >= 0)
    }

    fn delete_oldest(&mut self) -> Result<(), StoreError> {
        let path = &self.files[0].path;
        if path.try_exists().at(path)? {
            fs::remove_file(path).at(path)?;
        }
        self.files.pop_front();
        self.open.take_if(|_| self.files.is_empty());
        Ok(())
    }
}

/// What does not compress grows a little, and there may be padding.
fn stored_bytes_at_most(block: &UndoBlock) -> u64 {
    (block.bytes() + block.bytes() / 16 + 256) as u64
}

/// How much more than its reserve the file system has free.
fn spare_bytes(directory: &Path) -> Result<i64, StoreError> {
    let disk = statvfs(directory).at(directory)?;
    let [all, free] = [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
    Ok(free.min(1 << 60) as i64 - RESERVED_BYTES.min(all / 2) as i64)
}
