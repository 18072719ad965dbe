//! Writing a batch as sorted tables, which RocksDB then ingests in one step.
//!
//! A table is staged in the tree's directory. RocksDB links it under a name of its own, syncs the
//! directory, lists it in the MANIFEST, and only then removes the staged name. Where the link
//! fails, RocksDB copies the table instead.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rocksdb::{DB, IngestExternalFileOptions, Options, SstFileWriter, WriteBatch};
use tracing::warn;

use super::files::{self, AtPath, StoreError};
use crate::tree::{BatchWriter, StorageError};

const STAGED_EXTENSION: &str = "staged";
/// How RocksDB begins the message of a link that has failed.
const LINK_FAILURE: &str = "IO error: while link file";

/// Where in RocksDB a batch is expected to land.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    /// As one table, which reads and a compaction soon need.
    First,
    /// As tables of this many bytes, which may be a whole tree.
    Last(u64),
}

pub struct TableWriter<'a> {
    db: &'a DB,
    options: &'a Options,
    level: Level,
    /// The last of `staged`, until it is finished.
    table: Option<SstFileWriter<'a>>,
    staged: Vec<PathBuf>,
}

impl<'a> TableWriter<'a> {
    pub fn new(db: &'a DB, options: &'a Options, level: Level) -> Result<Self, StoreError> {
        // Ingestion does not wait while compaction is far behind, but a write does.
        db.write_without_wal(WriteBatch::default()).at(db.path())?;
        Ok(Self {
            db,
            options,
            level,
            table: None,
            staged: Vec::new(),
        })
    }

    fn begin_table(&mut self) -> Result<SstFileWriter<'a>, StoreError> {
        // A name is never used twice: after a crash it may be a link to a live table.
        let path = files::path_of(self.db.path(), files::random_number());
        let path = path.with_extension(STAGED_EXTENSION);
        let table = SstFileWriter::create(self.options);
        table.open(&path).at(&path)?;
        self.staged.push(path);
        Ok(table)
    }

    /// Also syncs the table.
    fn finish_table(&mut self) -> Result<(), StoreError> {
        let finished = self.table.take().map_or(Ok(()), |mut it| it.finish());
        finished.at(self.db.path())
    }

    fn ingest(&self, staged: &[PathBuf], links: bool) -> Result<(), rocksdb::Error> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(links);
        self.db.ingest_external_file_opts(&options, staged.to_vec())
    }
}

impl BatchWriter for TableWriter<'_> {
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StorageError> {
        let table = match &mut self.table {
            Some(table) => table,
            None => {
                let table = self.begin_table()?;
                self.table.insert(table)
            }
        };
        let added = match value {
            Some(value) => table.put(key, value),
            None => table.delete(key),
        };
        added.at(self.db.path())?;
        if matches!(self.level, Level::Last(max_bytes) if table.file_size() >= max_bytes) {
            self.finish_table()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        self.finish_table()?;
        // After a power cut, a staged name is what excuses a torn tail of the MANIFEST.
        files::sync_directory(self.db.path())?;
        let staged = std::mem::take(&mut self.staged);
        let read_soon = staged.first().filter(|_| self.level == Level::First);
        let read_soon = read_soon.map(|it| File::open(it).at(it)).transpose()?;
        match self.ingest(&staged, true) {
            // A file system without hard links says EPERM, which RocksDB takes for a fault.
            Err(cause) if cause.as_ref().starts_with(LINK_FAILURE) => {
                self.ingest(&staged, false).at(self.db.path())?;
                (staged.iter()).try_for_each(|path| fs::remove_file(path).at(path))?;
            }
            linked => {
                linked.at(self.db.path())?;
                read_soon.iter().for_each(prefetch);
            }
        }
        Ok(())
    }
}

/// RocksDB drops a table from the page cache as it writes it, and its C API cannot turn that off.
/// Reading it back at once and in order saves each miss a wait for the disk.
fn prefetch(table: &File) {
    use rustix::fs::{Advice, fadvise};
    // For one call Linux reads no more than the device's readahead, which is this by default.
    const STEP_BYTES: u64 = 128 << 10;
    let length = table.metadata().map_or(0, |it| it.len());
    for offset in (0..length).step_by(STEP_BYTES as usize) {
        // Advice that fails costs only speed.
        let _ = fadvise(table, offset, STEP_BYTES.try_into().ok(), Advice::WillNeed);
    }
}

/// Disposes of the staged tables that a crash or a failure has left. `try_open` must read every
/// table that the MANIFEST lists, and change nothing.
///
/// When an ingestion fails RocksDB removes its link or copy, even if the MANIFEST that lists
/// it is in force and only the last sync has failed. The staged table takes its place.
pub fn recover(
    tree: &Path,
    try_open: impl Fn() -> Result<(), rocksdb::Error>,
) -> Result<(), StoreError> {
    let mut staged = staged(tree)?;
    if !staged.is_empty()
        && let Err(refusal) = try_open()
    {
        let missing = missing_table(tree, refusal.as_ref());
        let missing = missing.ok_or(&refusal).at(tree)?;
        let mut candidates = staged.iter();
        loop {
            let candidate = candidates.next().ok_or(&refusal).at(tree)?;
            fs::rename(candidate, &missing).at(&missing)?;
            // The MANIFEST has each table's length and unique id, so no other passes for it.
            match try_open() {
                Ok(()) => break,
                Err(_) => fs::rename(&missing, candidate).at(candidate)?,
            }
        }
        staged.retain(|path| path.exists());
        files::sync_directory(tree)?;
        warn!(file = ?missing, "a table that a failed write had removed is restored");
    }
    (staged.iter()).try_for_each(|path| fs::remove_file(path).at(path))
}

pub fn staged(tree: &Path) -> Result<Vec<PathBuf>, StoreError> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(tree).at(tree)? {
        paths.push(entry.at(tree)?.path());
    }
    paths.retain(|path| path.extension() == Some(STAGED_EXTENSION.as_ref()));
    Ok(paths)
}

fn missing_table(tree: &Path, refusal: &str) -> Option<PathBuf> {
    let (before, _) = refusal.rsplit_once(".sst")?;
    let (_, number) = before.rsplit_once('/')?;
    let path = tree.join(format!("{number}.sst"));
    (!path.exists()).then_some(path)
}
