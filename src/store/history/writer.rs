//! Appends blocks to the history, and finds its end at a start.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use jute::Zxid;
use rustix::fs::OFlags;
use tracing::{info, warn};

use super::block::with_crc;
use super::block_writer::{BlockFile, BlockWriter};
use super::file::{
    self, FILE_HEADER_BYTES, FileHeader, HistoryFile, HistoryFiles, HistoryRange, MAGIC, VERSION,
};
use super::kept::{KeptFile, KeptFiles, Room};
use crate::config::{HistoryLimits, StorageConfig};
use crate::store::files::{self, AtPath, StoreError};
use crate::store::layout::set_aside_directory;
use crate::tree::undo::UndoBlock;

/// A file takes this share of the size and of the age, since the history gives way by whole files.
const FILES_PER_LIMIT: u32 = 24;
const MAX_FILE_BYTES: u64 = 16 << 20;
const NO_ROOM: &str = "ironkeeper.historySizeMb or the disk's free space leaves no room";

pub struct HistoryWriter {
    config: StorageConfig,
    directory: PathBuf,
    files: KeptFiles,
    /// The last of the files, while it goes on where the transactions do.
    open: Option<OpenFile>,
    last_number: u64,
    /// Where the transactions end, of which some may not be written.
    end: Option<End>,
    blocks: BlockWriter,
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
    /// Drops a torn tail, and whatever is later than the log. If that fails, each block tries again.
    pub fn open(config: &StorageConfig, last_logged: Zxid) -> Self {
        let mut writer = Self {
            config: config.clone(),
            directory: file::directory_of(config),
            files: KeptFiles::default(),
            open: None,
            last_number: 0,
            end: None,
            blocks: BlockWriter::default(),
        };
        if let Err(cause) = writer.recover(last_logged) {
            warn!("this server's history of changes may have a gap: {cause}");
        }
        writer
    }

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
        self.files.bytes()
    }

    /// The earliest time from which the history has no gap.
    pub fn since_ms(&self) -> Option<i64> {
        let is_current = self.files.0.back()?.range.through == self.end?.zxid;
        Some(
            self.files
                .unbroken()
                .last()
                .filter(|_| is_current)?
                .since_ms,
        )
    }

    fn recover(&mut self, limit: Zxid) -> Result<(), StoreError> {
        (self.files, self.open, self.end) = Default::default();
        let mut found = HistoryFiles::open(&self.config)?.files;
        // The ensemble has not gone the way of a tree that is set aside, or of those before it.
        let is_set_aside =
            |it: &HistoryFile| set_aside_directory(&self.config.data_dir, it.header.tree).is_dir();
        found.drain(..found.iter().rposition(is_set_aside).map_or(0, |it| it + 1));
        found.retain(|it| it.header.after <= limit);
        for number in file::numbers(&self.directory)? {
            self.last_number = self.last_number.max(number);
            if found.binary_search_by_key(&number, |it| it.number).is_err() {
                files::remove(&files::path_of(&self.directory, number))?;
            }
        }
        let end = found.last_mut().map(|it| cut(it, limit)).transpose()?;
        for file in found {
            let metadata = file.path.metadata().at(&file.path)?;
            self.files.0.push_back(KeptFile {
                range: file.range(),
                bytes: metadata.len(),
                written_at: metadata.modified().at(&file.path)?,
                path: file.path,
            });
        }
        self.end = end;
        Ok(())
    }

    /// A block that does not follow the last begins a new range, and one that fails leaves a gap.
    /// `on_progress` is called as each part of a long block is done.
    pub fn append(
        &mut self,
        block: &UndoBlock,
        limits: HistoryLimits,
        now: SystemTime,
        on_progress: &mut dyn FnMut(),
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
        let file_bytes = (limits.max_bytes / u64::from(FILES_PER_LIMIT)).min(MAX_FILE_BYTES);
        if self.files.0.back().is_some_and(|it| it.bytes >= file_bytes) {
            self.close()?;
        }
        if self.open.is_none() {
            self.create_file(start, limits, now)?;
        }
        match end.zxid > start.zxid {
            true => self.write(block, end, limits, now, on_progress),
            false => Ok(()),
        }
    }

    fn begin_range(&mut self, tree: u64, zxid: Zxid, now: SystemTime) -> Result<End, StoreError> {
        self.recover(zxid)?;
        info!(after = %zxid, "this server's history of changes begins");
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH);
        let time_ms = since_1970.unwrap_or_default().as_millis() as i64;
        Ok(End {
            tree,
            zxid,
            time_ms,
        })
    }

    /// Room is made as the block is written, since only then is its compressed length known.
    fn write(
        &mut self,
        block: &UndoBlock,
        end: End,
        limits: HistoryLimits,
        now: SystemTime,
        on_progress: &mut dyn FnMut(),
    ) -> Result<(), StoreError> {
        let (room, files) = (room(&self.config, limits), &mut self.files);
        let open = self.open.as_mut().expect("a file is open");
        let start = files.0.back().expect("the open file is kept").bytes;
        let mut grow_to = |length: u64| {
            on_progress();
            let growth = length.saturating_sub(files.0[files.0.len() - 1].bytes);
            let has_room =
                growth == 0 || files.make_room(growth, room, 1).map_err(io::Error::other)?;
            files.0.back_mut().expect("it is spared").bytes += growth;
            has_room.then_some(()).ok_or(io::Error::other(NO_ROOM))
        };
        open.is_synced = false;
        let written = (self.blocks).write(&open.file, start, block, end.time_ms, &mut grow_to);
        let kept = files.0.back_mut().expect("it is spared");
        if let Err(cause) = written {
            let failure = StoreError::new(&kept.path, cause);
            if open.file.cached.set_len(start).is_ok() {
                kept.bytes = start;
            }
            // The blocks before this one may still have to be synced.
            return self.close().and(Err(failure));
        }
        (kept.range.through, kept.written_at) = (end.zxid, now);
        Ok(())
    }

    fn create_file(
        &mut self,
        start: End,
        limits: HistoryLimits,
        now: SystemTime,
    ) -> Result<(), StoreError> {
        let bytes = FILE_HEADER_BYTES as u64;
        if !self.files.make_room(bytes, room(&self.config, limits), 0)? {
            return Err(StoreError::new(&self.directory, NO_ROOM));
        }
        files::create_directory(&self.directory)?;
        let header = FileHeader {
            magic: MAGIC,
            version: VERSION,
            tree: start.tree,
            after: start.zxid,
            since_ms: start.time_ms,
            previous_end: self
                .files
                .0
                .back()
                .map_or(Zxid::NONE, |it| it.range.through),
        };
        let path = files::path_of(&self.directory, self.last_number + 1);
        let mut options = File::options();
        let cached = options.write(true).create(true).truncate(true).mode(0o600);
        let cached = cached.open(&path).at(&path)?;
        cached.write_all_at(&with_crc(&header), 0).at(&path)?;
        cached.sync_data().at(&path)?;
        files::sync_directory(&self.directory)?;
        let mut direct = File::options();
        let direct = direct
            .write(true)
            .custom_flags(OFlags::DIRECT.bits() as i32);
        let direct = direct.open(&path).ok();
        self.last_number += 1;
        self.files.0.push_back(KeptFile {
            path,
            range: HistoryRange {
                after: start.zxid,
                through: start.zxid,
                since_ms: start.time_ms,
            },
            bytes,
            written_at: now,
        });
        self.open = Some(OpenFile {
            file: BlockFile { cached, direct },
            created_at: now,
            is_synced: true,
        });
        Ok(())
    }

    /// After a failure the next block begins a new file.
    pub fn sync(&mut self) -> Result<(), StoreError> {
        if let (Some(open), Some(kept)) = (self.open.take(), self.files.0.back()) {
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
        let (last, file_age) = (self.files.0.back(), limits.retention / FILES_PER_LIMIT);
        let is_due = |it: &OpenFile| {
            now.duration_since(it.created_at)
                .is_ok_and(|age| age > file_age)
        };
        let has_blocks = last.is_some_and(|it| it.range.through > it.range.after);
        if last.is_some_and(|it| !it.path.exists()) || (has_blocks && self.open.iter().any(is_due))
        {
            self.close()?;
        }
        self.files.0.retain(|it| it.path.exists());
        (self.files).expire(limits.retention, now, self.open.iter().count())?;
        self.files.make_room(0, room(&self.config, limits), 0)?;
        self.open.take_if(|_| self.files.0.is_empty());
        match self.end {
            Some(end) if self.open.is_none() => self.create_file(end, limits, now),
            _ => Ok(()),
        }
    }

    /// Deletes every file. The next [`Self::expire`] begins the history again, where it has ended.
    pub fn purge(&mut self) -> Result<(), StoreError> {
        self.open = None;
        Self::delete(&self.config)?;
        self.files.0.clear();
        Ok(())
    }
}

fn room(config: &StorageConfig, limits: HistoryLimits) -> Room<'_> {
    Room {
        data_dir: &config.data_dir,
        max_bytes: limits.max_bytes,
    }
}

/// Leaves the last file with its whole blocks up to `limit`, and syncs it.
fn cut(last: &mut HistoryFile, limit: Zxid) -> Result<End, StoreError> {
    let file = File::options().read(true).write(true).open(&last.path);
    let (file, header) = (file.at(&last.path)?, &last.header);
    let blocks = last.blocks(&file)?.into_iter();
    let kept = blocks.take_while(|it| it.header.through <= limit && it.is_whole(&file));
    let (bytes, zxid, time_ms) = match kept.last() {
        Some(it) => (it.header.end, it.header.through, it.header.last_ms),
        None => (FILE_HEADER_BYTES as u64, header.after, header.since_ms),
    };
    // A needless cut would renew the file's time, by which it expires.
    if file.metadata().at(&last.path)?.len() != bytes {
        file.set_len(bytes).at(&last.path)?;
    }
    file.sync_data().at(&last.path)?;
    last.through = zxid;
    Ok(End {
        tree: header.tree,
        zxid,
        time_ms,
    })
}
