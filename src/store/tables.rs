//! Writing a batch as sorted tables, which RocksDB then ingests in one step.
//!
//! A table is staged in the tree's directory. RocksDB links it under a name of its own, syncs the
//! directory, lists it in a new MANIFEST, and only then removes the staged name.

use std::fs;
use std::path::{Path, PathBuf};

use rocksdb::{DB, IngestExternalFileOptions, Options, SstFileWriter, WriteBatch};
use tracing::warn;

use super::files::{self, AtPath, StoreError};
use crate::tree::{BatchWriter, StorageError};

const STAGED_EXTENSION: &str = "staged";

pub struct TableWriter<'a> {
    db: &'a DB,
    options: &'a Options,
    max_table_bytes: u64,
    /// The last of `staged`, until it is finished.
    table: Option<SstFileWriter<'a>>,
    staged: Vec<PathBuf>,
}

impl<'a> TableWriter<'a> {
    pub fn new(db: &'a DB, options: &'a Options, max_table_bytes: u64) -> Result<Self, StoreError> {
        // Ingestion does not wait while compaction is far behind, but a write does.
        db.write_without_wal(WriteBatch::default()).at(db.path())?;
        Ok(Self {
            db,
            options,
            max_table_bytes,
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
        if table.file_size() >= self.max_table_bytes {
            self.finish_table()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        self.finish_table()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let staged = std::mem::take(&mut self.staged);
        let ingested = self.db.ingest_external_file_opts(&options, staged);
        Ok(ingested.at(self.db.path())?)
    }
}

/// Disposes of the staged tables that a crash or a failure has left. `try_open` must read every
/// table that the MANIFEST lists, and change nothing.
///
/// When an ingestion fails RocksDB removes its link to the table, even if the MANIFEST that lists
/// it is in force and only the last sync has failed. That link is made again.
pub fn recover(
    tree: &Path,
    try_open: impl Fn() -> Result<(), rocksdb::Error>,
) -> Result<(), StoreError> {
    let mut staged = Vec::new();
    for entry in fs::read_dir(tree).at(tree)? {
        staged.push(entry.at(tree)?.path());
    }
    staged.retain(|path| path.extension() == Some(STAGED_EXTENSION.as_ref()));
    if !staged.is_empty()
        && let Err(refusal) = try_open()
    {
        let missing = missing_table(tree, refusal.as_ref());
        let missing = missing.ok_or(&refusal).at(tree)?;
        let mut candidates = staged.iter();
        loop {
            let candidate = candidates.next().ok_or(&refusal).at(tree)?;
            fs::hard_link(candidate, &missing).at(&missing)?;
            // The MANIFEST has each table's length and unique id, so no other passes for it.
            match try_open() {
                Ok(()) => break,
                Err(_) => files::remove(&missing)?,
            }
        }
        files::sync_directory(tree)?;
        warn!(file = ?missing, "a table that a failed write had removed is restored");
    }
    (staged.iter()).try_for_each(|path| fs::remove_file(path).at(path))
}

fn missing_table(tree: &Path, refusal: &str) -> Option<PathBuf> {
    let (before, _) = refusal.rsplit_once(".sst")?;
    let (_, number) = before.rsplit_once('/')?;
    let path = tree.join(format!("{number}.sst"));
    (!path.exists()).then_some(path)
}
