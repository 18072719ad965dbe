//! Decides whose files hold the history, and takes it over from Java's.
//!
//! The log's manifest holds the migration state, which decides. Zxids never do: two histories can
//! share them.

use std::io::ErrorKind;

use anyhow::{bail, ensure};
use jute::{EnsembleIdentity, EnsembleRecord, Zxid};
use tracing::info;

use super::directory::{JavaDirectories, JavaFiles};
use super::load::{self, ImportedTree, LogTail};
use crate::config::{Config, StorageConfig};
use crate::net;
use crate::store::{self, Directories, HistoryWriter, MigrationState, Store};

pub enum HistoryOwner {
    /// Nobody has written.
    Empty,
    Ours,
    Javas(JavaFiles),
}

/// Fails where the files leave a choice that only the operator can make.
pub fn history_owner(
    config: &StorageConfig,
    migration: Option<MigrationState>,
) -> anyhow::Result<HistoryOwner> {
    let java = JavaDirectories::of(config);
    let found = java.list()?;
    let ours = format!(
        "{} and {}",
        config.data_dir.join(store::TREES).display(),
        config.data_log_dir.join(store::LOG).display()
    );
    // Epochs alone are no history to put in the place of one that was here.
    let was_here = migration == Some(MigrationState::Javas)
        || (migration.is_none() && java.any_fence().is_some());
    let is_gone = was_here && found.snapshots.is_empty() && found.logs.is_empty();
    match (migration, found.first().filter(|_| !is_gone)) {
        (None | Some(MigrationState::Javas), Some(_)) => Ok(HistoryOwner::Javas(found)),
        (None, None) => match java.any_fence() {
            None => Ok(HistoryOwner::Empty),
            Some(fence) => bail!(
                "{}: Ironkeeper has served from here, but {ours} hold no data. Put them back, or \
                 restore a backup with `ironkeeper import`. To start empty, delete this file in \
                 dataDir and dataLogDir",
                fence.display()
            ),
        },
        (Some(MigrationState::Javas), None) => bail!(
            "{}: the data was exported to here and is gone, and Ironkeeper's own may be stale. \
             Put Java's files back. To start empty, move {ours} away",
            java.snapshots.display()
        ),
        (Some(MigrationState::Ours | MigrationState::Changing), None) => Ok(HistoryOwner::Ours),
        (Some(MigrationState::Changing), Some(_)) if java.is_fenced() => Ok(HistoryOwner::Ours),
        (Some(MigrationState::Ours | MigrationState::Changing), Some(file)) => bail!(
            "{}: both Java ZooKeeper and Ironkeeper have written here, and either history may be \
             the right one. To keep Java's, move {ours} away. To keep Ironkeeper's, move Java's \
             snapshot, log and epoch files out of version-2, in dataDir and dataLogDir. \
             `ironkeeper inspect` shows each",
            file.path.display()
        ),
    }
}

/// Opens a server's store, after converting Java's files if they hold the history.
pub fn open(config: &Config) -> anyhow::Result<Store> {
    let java = JavaDirectories::of(&config.storage);
    let mut store = with_directories(config, |directories| {
        if let HistoryOwner::Javas(found) =
            history_owner(&config.storage, directories.log.migration())?
        {
            convert(directories, &java, &found, config)?;
        }
        Ok(())
    })?
    .open()?;
    finish_migration(&mut store.log, &java)?;
    Ok(store)
}

/// Locks the directories for `work`. If the work fails on their first use, they are removed.
pub fn with_directories(
    config: &Config,
    work: impl FnOnce(&mut Directories) -> anyhow::Result<()>,
) -> anyhow::Result<Directories> {
    let mut directories = Directories::lock(&config.storage)?;
    match work(&mut directories) {
        Ok(()) => Ok(directories),
        Err(cause) => {
            // The first failure is the one to report.
            let _ = directories.abandon();
            Err(cause)
        }
    }
}

fn convert(
    directories: &mut Directories,
    java: &JavaDirectories,
    found: &JavaFiles,
    config: &Config,
) -> anyhow::Result<()> {
    require_java_stopped(config)?;
    info!(directory = ?java.snapshots, "converting Java ZooKeeper's data");
    let import = load::begin_import(directories.create_tree()?, config)?;
    let loaded = load::load_directories(java, found, import, LogTail::of(config), config)?;
    ensure!(
        java.list()? == *found,
        "{}: the files changed while they were read; is Java still running?",
        java.snapshots.display()
    );
    let record = EnsembleRecord {
        identity: directories.log.record().identity,
        ..EnsembleRecord::default()
    };
    let last = take_over(&config.storage, directories, java, loaded, record)?;
    info!(zxid = %last, "converted Java ZooKeeper's data");
    Ok(())
}

/// Java locks nothing, but a server that runs with this zoo.cfg has the client port.
pub fn require_java_stopped(config: &Config) -> anyhow::Result<()> {
    let address = config.clients.first_address();
    let (versions, port) = (config.ip_versions, address.port);
    let address = versions.first(address.listen_host(), port);
    let bound = address.and_then(|it| net::listen(it, versions, None));
    ensure!(
        !bound.is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse),
        "port {port} is in use, so Java may still be running on {}; stop it first",
        config.storage.data_dir.display()
    );
    Ok(())
}

/// Makes the tree the server's history, and gives its last zxid. [`finish_migration`] must follow.
pub fn take_over(
    config: &StorageConfig,
    directories: &mut Directories,
    java: &JavaDirectories,
    loaded: ImportedTree,
    record: EnsembleRecord,
) -> anyhow::Result<Zxid> {
    let (tree, base) = loaded.import.finish(loaded.base)?;
    let Directories { log, trees, .. } = directories;
    if log.migration().is_none() && java.list()?.first().is_some() {
        // Until the last step below, a start after a crash converts Java's files afresh.
        log.set_migration(MigrationState::Javas)?;
    }
    java.fence()?;
    // The new history may be another ensemble's, so the members must agree on the identity again.
    let identity = EnsembleIdentity {
        is_confirmed: false,
        ..record.identity
    };
    log.save_record(EnsembleRecord { identity, ..record })?;
    let epoch = (!loaded.is_blank).then_some(loaded.epochs.current);
    // The changes that it has recorded may have zxids that mean others in the new tree.
    HistoryWriter::delete(config)?;
    trees.install(log, &*tree, base, epoch)?;
    if loaded.is_blank {
        log.forget_history()?;
    }
    log.append(&loaded.open, base)?;
    log.seal()?;
    log.accept_epoch(loaded.epochs.accepted)?;
    log.set_migration(MigrationState::Changing)?;
    Ok(log.last())
}

/// Leaves `version-2` with the fence and none of Java's files.
pub fn finish_migration(log: &mut store::Log, java: &JavaDirectories) -> anyhow::Result<()> {
    java.fence()?;
    if log.migration() == Some(MigrationState::Changing) {
        java.set_aside()?;
        log.set_migration(MigrationState::Ours)?;
    }
    Ok(())
}
