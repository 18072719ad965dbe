//! The way back: writes our history as the files that Java starts from.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{bail, ensure};
use jute::{Encode, ErrorCode, RawTxn, SessionId, Txn, TxnBody, TxnHeader, Zxid};
use tracing::warn;

use super::directory::{self, ACCEPTED_EPOCH, CURRENT_EPOCH, JavaDirectories, VERSION_2};
use super::load::LogTail;
use super::migration::{self, HistoryOwner};
use super::source::{self, Contents, Source};
use super::{log, snapshot};
use crate::config::Config;
use crate::store::files::{self, AtPath};
use crate::store::{HistoryWriter, MigrationState, ReadOnlyStore};
use crate::tree;

/// Hands the server's own directories to Java. Gives the last zxid, unless Java had them already.
pub fn export(config: &Config) -> anyhow::Result<Option<Zxid>> {
    let java = JavaDirectories::of(&config.storage);
    let nothing = || format!("{}: it holds no data", config.storage.data_dir.display());
    ensure!(Source::of_server(&config.storage)?.is_some(), nothing());
    let mut last = None;
    let _locks = migration::with_directories(config, |directories| {
        let log = &mut directories.log;
        match migration::history_owner(&config.storage, log.migration())? {
            HistoryOwner::Empty => bail!(nothing()),
            HistoryOwner::Javas(_) => {}
            HistoryOwner::Ours => {
                let history = ExportedHistory::read(config)?;
                if config.ensemble.is_none() && log.record().passwords.issues_keyed() {
                    warn!(
                        "Java cannot check keyed session passwords, and will tell clients that their \
                         sessions have expired. To keep them, first serve with \
                         ironkeeper.keyedPasswords=false until they have reconnected, and export again"
                    );
                }
                migration::finish_migration(log, &java)?;
                log.set_migration(MigrationState::Changing)?;
                last = Some(history.write(&java, config)?);
                log.set_migration(MigrationState::Javas)?;
                // Under Java, nothing would let the deleted values in it expire.
                HistoryWriter::delete(&config.storage)?;
            }
        }
        Ok(java.lift_fence()?)
    })?;
    Ok(last)
}

/// Writes a data directory for Java elsewhere, and changes nothing in the server's own.
pub fn export_copy(config: &Config, target: &Path) -> anyhow::Result<Zxid> {
    let data_dir = config.storage.data_dir.display();
    let is_ours = matches!(Source::of_server(&config.storage)?, Some(Source::Ours(_)));
    ensure!(is_ours, "{data_dir}: Ironkeeper has no data here");
    let history = ExportedHistory::read(config)?;
    files::create_directory(target)?;
    let is_empty = target.read_dir().at(target)?.next().is_none();
    ensure!(is_empty, "{}: it is not empty", target.display());
    let java = JavaDirectories {
        snapshots: target.join(VERSION_2),
        logs: target.join(VERSION_2),
    };
    // Like a backup, the copy holds all data, and the hashes of passwords.
    DirBuilder::new()
        .mode(0o700)
        .create(&java.logs)
        .at(&java.logs)?;
    files::sync_directory(target)?;
    // Java must not start from half of an export.
    java.fence()?;
    let last = history.write(&java, config)?;
    if let Some(ensemble) = &config.ensemble {
        let line = format!("{}\n", ensemble.id);
        files::replace(&target.join("myid"), line.as_bytes())?;
    }
    java.lift_fence()?;
    Ok(last)
}

struct ExportedHistory {
    contents: Contents,
    /// Transactions not known to be committed. In a log, a TRUNC can still take them back.
    open: Vec<RawTxn>,
}

impl ExportedHistory {
    fn read(config: &Config) -> anyhow::Result<Self> {
        let storage = &config.storage;
        // An empty snapshot would let Java vote.
        ensure!(
            ReadOnlyStore::open(storage)?.is_some_and(|it| it.log().is_initialized()),
            "{}: this member has no history yet. Empty its directories except for myid, and \
             start Java with db.autocreate=false",
            storage.data_dir.display()
        );
        let (contents, open) = source::read_ours(storage, config, LogTail::of(config))?;
        tree::verify(&*contents.tree).at(&storage.data_dir)?;
        Ok(Self { contents, open })
    }

    /// Gives the last zxid.
    fn write(&self, java: &JavaDirectories, config: &Config) -> anyhow::Result<Zxid> {
        let Contents { tree, epochs, .. } = &self.contents;
        let label = tree::stored_zxid(&**tree)?;
        let anchor = (label > Zxid::ZERO).then(|| anchor(label));
        let txns: Vec<_> = anchor.iter().chain(&self.open).collect();
        if let Some(first) = txns.first() {
            let name = directory::file_name(directory::LOG, first.zxid);
            files::replace_with(&java.logs.join(name), |out| {
                out.write_all(log::HEADER)?;
                txns.iter().try_for_each(|txn| log::write_record(txn, out))
            })?;
        }
        for (name, epoch) in [
            (ACCEPTED_EPOCH, epochs.accepted),
            (CURRENT_EPOCH, epochs.current),
        ] {
            files::replace(&java.snapshots.join(name), epoch.to_string().as_bytes())?;
        }
        // Nobody loads a directory that lacks a snapshot, so the snapshot comes last.
        let name = directory::file_name(directory::SNAPSHOT, label);
        files::replace_with(&java.snapshots.join(name), |out| {
            snapshot::write(&**tree, &config.rules, out)
        })?;
        Ok(txns.last().map_or(label, |txn| txn.zxid))
    }
}

/// Java's TRUNC keeps the first record at or after its zxid (`FileTxnLog.truncate`), so the log
/// must begin at the snapshot's. This record stands there. Java neither replays nor sends it.
fn anchor(zxid: Zxid) -> RawTxn {
    let txn = Txn {
        header: TxnHeader {
            session: SessionId::NONE,
            cxid: 0,
            zxid,
            time_ms: 0,
        },
        body: TxnBody::Error(ErrorCode::OK),
        digest: None,
    };
    let bytes = txn.to_bytes().into();
    RawTxn { zxid, bytes }
}
