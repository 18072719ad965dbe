//! Data of either kind, read without changing it.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{bail, ensure};
use bytes::BytesMut;
use jute::{RawTxn, Zxid};
use tracing::warn;

use super::directory::{Epochs, JavaDirectories, LOG, VERSION_2};
use super::load::{self, ImportedTree, LogTail};
use super::log::LogFile;
use super::migration::{HistoryOwner, history_owner};
use crate::config::{Config, StorageConfig};
use crate::store::files::AtPath;
use crate::store::{Log, MigrationState, ReadOnlyStore, TREES, TempTree};
use crate::tree::{self, Import, MemoryStorage, Storage};

/// A running server may delete a file just before we open it.
const ATTEMPTS_BESIDE_A_SERVER: usize = 5;

pub enum Source {
    Ours(StorageConfig),
    Java(JavaDirectories),
    Snapshot(PathBuf),
    /// One of Java's logs.
    Log(PathBuf),
}

/// A whole tree.
pub struct Contents {
    pub tree: Arc<dyn Storage>,
    pub epochs: Epochs,
    /// Holds the tree's files, if they are temporary.
    _temp_tree: Option<TempTree>,
}

impl Source {
    /// What a start with these settings would serve, if anything.
    pub fn of_server(config: &StorageConfig) -> anyhow::Result<Option<Self>> {
        let migration = ReadOnlyStore::open(config)?.and_then(|it| it.log().migration());
        Ok(match history_owner(config, migration)? {
            HistoryOwner::Empty => None,
            HistoryOwner::Ours => Some(Self::Ours(config.clone())),
            HistoryOwner::Javas(_) => Some(Self::Java(JavaDirectories::of(config))),
        })
    }

    /// A file, a data directory, or a directory that has Java's files directly in it.
    pub fn at(path: &Path, log_dir: Option<&Path>, config: &Config) -> anyhow::Result<Self> {
        if !path.metadata().at(path)?.is_dir() {
            ensure!(log_dir.is_none(), "--log-dir needs a directory to go with");
            let is_log = path.file_prefix().is_some_and(|prefix| prefix == LOG);
            return Ok(if is_log { Self::Log } else { Self::Snapshot }(path.into()));
        }
        let log_dir = log_dir.unwrap_or(path);
        log_dir.read_dir().at(log_dir)?;
        let storage = StorageConfig {
            data_dir: path.into(),
            data_log_dir: log_dir.into(),
            ..config.storage.clone()
        };
        let migration = match path.join(TREES).is_dir() {
            true => ReadOnlyStore::open(&storage)?.and_then(|it| it.log().migration()),
            false => None,
        };
        if migration.is_some_and(|it| it != MigrationState::Javas) {
            if history_owner(&storage, migration).is_err() {
                warn!("reading Ironkeeper's history; for Java's, name the version-2 directory");
            }
            return Ok(Self::Ours(storage));
        }
        let inner = |directory: &Path| match directory.join(VERSION_2) {
            inner if inner.is_dir() => inner,
            _ => directory.into(),
        };
        let java = JavaDirectories {
            snapshots: inner(path),
            logs: inner(log_dir),
        };
        let found = java.list()?;
        ensure!(
            !(found.snapshots.is_empty() && found.logs.is_empty()),
            "{}: it holds no snapshot, log or tree",
            path.display()
        );
        Ok(Self::Java(java))
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Ours(_) => "Ironkeeper's files",
            Self::Java(_) => "Java ZooKeeper's files",
            Self::Snapshot(_) => "a snapshot",
            Self::Log(_) => "a log",
        }
    }

    /// The tree after every logged transaction.
    pub fn contents(&self, config: &Config) -> anyhow::Result<Contents> {
        if let Self::Ours(storage) = self {
            return Ok(read_ours(storage, config, LogTail::Committed)?.0);
        }
        let temp_tree = TempTree::create(&config.storage)?;
        let loaded = self.load(temp_tree.tree.clone(), config)?;
        if let Some(evidence) = loaded.fuzziness {
            warn!("the snapshot mixes earlier and later states: {evidence}");
        }
        Ok(Contents {
            tree: loaded.import.finish(loaded.base)?.0,
            epochs: loaded.epochs,
            _temp_tree: Some(temp_tree),
        })
    }

    /// Like [`Self::contents`], after reading all that a server might come to need.
    pub fn verify(&self, config: &Config) -> anyhow::Result<Contents> {
        let contents = self.contents(config)?;
        if let Self::Ours(storage) = self {
            tree::verify(&*contents.tree).at(&storage.data_dir)?;
            read_with_retries(storage, |store| visit_ours(store.log(), |_| Ok(())))?;
        }
        Ok(contents)
    }

    /// Builds the same tree in `tree`, which holds only the initial nodes.
    pub(super) fn load(
        &self,
        tree: Arc<dyn Storage>,
        config: &Config,
    ) -> anyhow::Result<ImportedTree> {
        let import = load::begin_import(tree, config)?;
        match self {
            Self::Ours(_) => copy(&self.contents(config)?, import),
            Self::Java(java) => {
                load::load_directories(java, &java.list()?, import, LogTail::Committed, config)
            }
            Self::Snapshot(path) => load::load_snapshot(path, import, config),
            Self::Log(path) => bail!("{}: a log alone holds no tree", path.display()),
        }
    }

    /// Visits every logged transaction, in the order of the files.
    pub fn visit_log(
        &self,
        config: &Config,
        mut visit: impl FnMut(&RawTxn) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let paths = match self {
            Self::Ours(storage) => return visit_ours(open_ours(storage)?.log(), visit),
            Self::Java(java) => {
                let logs = java.list()?.logs.into_iter().filter(|log| log.bytes > 0);
                logs.map(|log| log.path).collect()
            }
            Self::Snapshot(path) => bail!("{}: a snapshot has no log", path.display()),
            Self::Log(path) => vec![path.clone()],
        };
        for path in paths {
            let mut log = LogFile::open(&path, &config.rules)?;
            while let Some(txn) = log.next_record()? {
                visit(&txn)?;
            }
        }
        Ok(())
    }
}

fn open_ours(storage: &StorageConfig) -> anyhow::Result<ReadOnlyStore> {
    let store = ReadOnlyStore::open(storage)?.ok_or("Ironkeeper has no log here");
    Ok(store.at(&storage.data_log_dir)?)
}

fn visit_ours(log: &Log, visit: impl FnMut(&RawTxn) -> anyhow::Result<()>) -> anyhow::Result<()> {
    log.reader().visit(log.base(), log.last(), visit)
}

fn read_with_retries<T>(
    storage: &StorageConfig,
    mut read: impl FnMut(&mut ReadOnlyStore) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut attempts = 1;
    loop {
        let mut store = open_ours(storage)?;
        match read(&mut store) {
            Err(_) if store.is_running && attempts < ATTEMPTS_BESIDE_A_SERVER => attempts += 1,
            Err(cause) if store.is_running => {
                return Err(cause.context("a running server may have changed these files"));
            }
            outcome => return outcome,
        }
    }
}

/// Replays the log over the stored tree, in memory. With an open tail the tree ends at the commit
/// point, and the later transactions are given beside it.
pub(super) fn read_ours(
    storage: &StorageConfig,
    config: &Config,
    tail: LogTail,
) -> anyhow::Result<(Contents, Vec<RawTxn>)> {
    read_with_retries(storage, |store| {
        let stored = store.tree()?;
        let (log, label) = (store.log(), tree::stored_zxid(&*stored)?);
        let mut import = load::begin_import(MemoryStorage::over(stored), config)?;
        let mut open = Vec::new();
        log.reader().visit(label, log.last(), |txn| {
            match tail == LogTail::Open && txn.zxid > log.committed() {
                true => open.push(txn.clone()),
                false => import.replay(txn, label)?,
            }
            anyhow::Ok(())
        })?;
        let (accepted, current) = log.epochs();
        let contents = Contents {
            tree: import.finish(label)?.0,
            epochs: Epochs { accepted, current }.with(log.last().max(label)),
            _temp_tree: None,
        };
        Ok((contents, open))
    })
}

/// The stored tree, with the log replayed up to the zxid that `last` picks from the log and the
/// stored tree's zxid.
pub fn read_through(
    storage: &StorageConfig,
    config: &Config,
    mut last: impl FnMut(&Log, Zxid) -> anyhow::Result<Zxid>,
) -> anyhow::Result<Contents> {
    read_with_retries(storage, |store| {
        let mut tree = store.tree()?;
        let (log, stored) = (store.log(), tree::stored_zxid(&*tree)?);
        let last = last(log, stored)?;
        if last > stored {
            let mut import = load::begin_import(MemoryStorage::over(tree), config)?;
            let replay = |txn: &RawTxn| anyhow::Ok(import.replay(txn, stored)?);
            log.reader().visit(stored, last, replay)?;
            tree = import.finish(stored)?.0;
        }
        Ok(Contents {
            tree,
            epochs: Epochs::default().with(last),
            _temp_tree: None,
        })
    })
}

fn copy(contents: &Contents, import: Import) -> anyhow::Result<ImportedTree> {
    let mut writer = BufWriter::new(ImportWriter(import, BytesMut::new()));
    tree::dump(&*contents.tree, &mut writer)?;
    let ImportWriter(import, _) = writer.into_inner().map_err(io::Error::from)?;
    Ok(ImportedTree {
        import,
        base: tree::stored_zxid(&*contents.tree)?,
        open: Vec::new(),
        epochs: contents.epochs,
        is_blank: false,
        fuzziness: None,
    })
}

/// Imports a snapshot's body as it is written.
struct ImportWriter(Import, BytesMut);

impl Write for ImportWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.extend_from_slice(bytes);
        self.0.read_body(&mut self.1).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
