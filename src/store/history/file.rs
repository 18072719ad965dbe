//! The history's files, and which transactions they cover.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use jute::{Zxid, records};

use super::block::{StoredBlock, read_checked};
use crate::config::StorageConfig;
use crate::store::files::{self, AtPath, StoreError};
use crate::store::layout::{HISTORY, TREES};

pub const MAGIC: u64 = u64::from_be_bytes(*b"IRONHIST");
pub const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = 48;

records! {
    pub struct FileHeader {
        magic: u64,
        version: u32,
        /// The number of the tree whose changes these are.
        tree: u64,
        after: Zxid,
        /// From this time until the first record, the tree was that of `after`.
        since_ms: i64,
        /// Where the file before this one ends, so that no reader need walk it for that.
        previous_end: Zxid,
    }

    /// A history has every change after `after`, up to and including `through`.
    #[derive(Copy)]
    pub struct HistoryRange {
        after: Zxid,
        through: Zxid,
        /// The earliest time that it covers.
        since_ms: i64,
    }
}

pub struct HistoryFile {
    pub number: u64,
    pub path: PathBuf,
    pub header: FileHeader,
    pub through: Zxid,
}

impl HistoryFile {
    pub fn range(&self) -> HistoryRange {
        HistoryRange {
            after: self.header.after,
            through: self.through,
            since_ms: self.header.since_ms,
        }
    }

    pub fn open(&self) -> Result<File, StoreError> {
        File::open(&self.path).at(&self.path)
    }

    /// The blocks that follow one another from the file's start, oldest first.
    pub fn blocks(&self, file: &File) -> Result<Vec<StoredBlock>, StoreError> {
        let (mut blocks, mut offset, mut end) =
            (Vec::new(), FILE_HEADER_BYTES as u64, self.header.after);
        while let Some(block) = StoredBlock::read(file, offset).at(&self.path)?
            && block.header.after == end
            && block.header.through > end
        {
            (offset, end) = (block.header.end, block.header.through);
            blocks.push(block);
        }
        Ok(blocks)
    }
}

/// The files as they are when this is made, whether or not a server is writing them.
pub struct HistoryFiles {
    pub(super) directory: PathBuf,
    /// Oldest first. Those without a whole header are left out.
    pub(super) files: Vec<HistoryFile>,
}

pub fn directory_of(config: &StorageConfig) -> PathBuf {
    config.data_dir.join(TREES).join(HISTORY)
}

impl HistoryFiles {
    pub fn open(config: &StorageConfig) -> Result<Self, StoreError> {
        let (directory, mut found) = (directory_of(config), Vec::<HistoryFile>::new());
        for number in numbers(&directory)?.into_iter().rev() {
            let next = found.last().filter(|it| it.number - 1 == number);
            let end = next.map(|it| it.header.previous_end);
            found.extend(read_file(&directory, number, end)?);
        }
        found.reverse();
        Ok(Self {
            directory,
            files: found,
        })
    }

    /// Oldest first. There is a gap between any two.
    pub fn ranges(&self) -> Vec<HistoryRange> {
        let runs = (self.files).chunk_by(|one, next| one.through == next.header.after);
        let range = |run: &[HistoryFile]| HistoryRange {
            through: run[run.len() - 1].through,
            ..run[0].range()
        };
        runs.map(range).collect()
    }
}

/// In order.
pub fn numbers(directory: &Path) -> Result<Vec<u64>, StoreError> {
    let mut numbers = match directory.try_exists().at(directory)? {
        true => files::numbered(directory)?,
        false => Vec::new(),
    };
    numbers.sort_unstable();
    Ok(numbers)
}

fn read_file(
    directory: &Path,
    number: u64,
    end: Option<Zxid>,
) -> Result<Option<HistoryFile>, StoreError> {
    let path = files::path_of(directory, number);
    let file = match File::open(&path) {
        // The server has just let it expire.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.at(&path)?,
    };
    let header = read_checked::<FileHeader, FILE_HEADER_BYTES>(&file, 0).at(&path)?;
    let Some(header) = header.filter(|it| (it.magic, it.version) == (MAGIC, VERSION)) else {
        return Ok(None);
    };
    let mut found = HistoryFile {
        number,
        path,
        through: end.unwrap_or(header.after).max(header.after),
        header,
    };
    if end.is_none()
        && let Some(last) = found.blocks(&file)?.last()
    {
        found.through = last.header.through;
    }
    Ok(Some(found))
}
