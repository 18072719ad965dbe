//! Builds the tree that Java would load from its files, and refuses files that may be incomplete.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::bail;
use jute::{Epoch, RawTxn, Zxid};
use tracing::{info, warn};

use super::damage::{DamagedSnapshot, Diagnosis, diagnose};
use super::directory::{Epochs, JavaDirectories, JavaFile, JavaFiles, SNAPSHOT, parse_file_name};
use super::ephemerals::LoggedEphemerals;
use super::log::LogFile;
use super::progress::ProgressLog;
use super::snapshot::SnapshotFile;
use crate::config::Config;
use crate::store::StoreError;
use crate::tree::{Import, Storage, StorageError};

/// The share of the cache's budget for a tree that is being built. Few of its nodes are read again.
const IMPORT_SHARE: usize = 2;
/// Java's files do not say what is committed. A member keeps this much out of its tree, which is
/// several times what Java's leader leaves open. A TRUNC to before that brings a SNAP.
const OPEN_TXNS: usize = 10_000;
const OPEN_BYTES: usize = 16 << 20;
/// A running Java member applies what a quorum has logged, so its own log can lag behind its
/// snapshot. The log is waited for until the snapshot is this old.
const MAX_LOG_LAG: Duration = Duration::from_secs(10);
const LOG_POLL: Duration = Duration::from_millis(500);

/// A tree that is built, and not yet finished.
pub struct ImportedTree {
    pub import: Import,
    /// The tree's zxid.
    pub base: Zxid,
    /// The transactions after `base`, which stay out of the tree.
    pub open: Vec<RawTxn>,
    pub epochs: Epochs,
    /// Whether there was neither a snapshot nor a transaction.
    pub is_blank: bool,
    /// What shows that the tree mixes earlier and later states.
    pub fuzziness: Option<&'static str>,
}

/// Whether a log's last transactions count as committed, or a leader may still take them back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogTail {
    Committed,
    Open,
}

impl LogTail {
    pub fn of(config: &Config) -> Self {
        (config.ensemble.as_ref()).map_or(Self::Committed, |_| Self::Open)
    }
}

pub fn begin_import(tree: Arc<dyn Storage>, config: &Config) -> Result<Import, StorageError> {
    let memory_bytes = config.storage.cache_bytes / IMPORT_SHARE;
    Import::new(tree, Arc::new(config.rules.clone()), memory_bytes)
}

/// A snapshot with no log. If Java wrote it under load, nothing can make it exact.
pub fn load_snapshot(
    path: &Path,
    mut import: Import,
    config: &Config,
) -> anyhow::Result<ImportedTree> {
    let snapshot = SnapshotFile::verify(path, &config.rules).map_err(|failure| failure.error)?;
    snapshot.read_into(&mut import)?;
    if let Some((zxid, digest)) = snapshot.digest {
        import.compare(zxid, digest);
    }
    let has_orphans = import.adopt_orphans()?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Java names a snapshot after the zxid at which it began to write it.
    let has_later_nodes =
        matches!(parse_file_name(&name), (SNAPSHOT, Some(label)) if label < snapshot.latest);
    let fuzziness = match snapshot.digest {
        _ if import.take_disagreement().is_some() => Some("its nodes do not match its digest"),
        // The digest does not cover ACLs, and Java writes their table before the nodes.
        _ if import.has_unlisted_acl() => Some("a node cites an ACL that it does not list"),
        Some(_) => None,
        None if has_later_nodes => Some("a node is later than the zxid in its name"),
        None if has_orphans => Some("a node belongs to a session that it does not list"),
        None => None,
    };
    Ok(ImportedTree {
        import,
        base: snapshot.latest,
        open: Vec::new(),
        epochs: Epochs::default().with(snapshot.latest),
        is_blank: false,
        fuzziness,
    })
}

pub fn load_directories(
    java: &JavaDirectories,
    found: &JavaFiles,
    import: Import,
    tail: LogTail,
    config: &Config,
) -> anyhow::Result<ImportedTree> {
    java.refuse_misplaced(found)?;
    let mut epochs = java.epochs()?;
    let mut damaged = Vec::new();
    let (label, snapshot) = newest_snapshot(found, config, &mut damaged)?.unzip();
    if snapshot.is_some() && !java.logs.is_dir() {
        let cause = "Java makes this directory at each start, so dataLogDir is wrong or not \
                     mounted. If the snapshot is all that there is, create the directory";
        return Err(StoreError::new(&java.logs, cause).into());
    }
    let mut replay = LogReplay::new(import, label.unwrap_or(Zxid::ZERO), snapshot, tail)?;
    // A running Java may have begun a log since `found`, whose writes the snapshot already holds.
    let mut logs = java.list()?.logs;
    let mut replayed = replay.read_logs(&logs, config);
    while replayed.is_ok() && replay.may_catch_up() {
        thread::sleep(LOG_POLL);
        logs = java.list()?.logs;
        replayed = replay.read_logs(&logs, config);
    }
    for snapshot in &damaged {
        let reason = match &replayed {
            Ok(()) => snapshot.why_logs_cannot_replace(&logs, |zxid| replay.has(zxid)),
            Err(cause) if cause.is::<StoreError>() => Some(format!("they are not whole ({cause})")),
            Err(_) => break,
        };
        if let Some(reason) = reason {
            return Err(snapshot.refusal(&java.logs, &reason));
        }
    }
    replayed?;
    if let Some(newest) = found.snapshots.last().filter(|it| it.zxid > replay.last) {
        // A member may have been receiving that snapshot, or have named it for its own epoch.
        if config.ensemble.is_none() && newest.zxid.counter() > 0 {
            let cause = format!(
                "it is incomplete, and later than the logs in {}, which end at {}. So a log is \
                 missing. To go on without those writes, move this snapshot away",
                java.logs.display(),
                replay.last
            );
            return Err(StoreError::new(&newest.path, cause).into());
        }
    }
    let is_blank = label.is_none() && replay.last == Zxid::ZERO;
    if is_blank {
        // With the epoch of a history that it has lost, a member could win an election.
        epochs = epochs.with(Zxid::ZERO);
        epochs.current = Epoch(0);
    }
    let epochs = epochs.with(replay.last);
    let epoch_starts = std::mem::take(&mut replay.epoch_starts);
    let (mut import, base, open) = replay.finish(java)?;
    for snapshot in &damaged {
        if let Some(reason) =
            snapshot.why_epochs_are_incomplete(&logs, &epoch_starts, import.agreed_at())
        {
            return Err(snapshot.refusal(&java.logs, &reason));
        }
    }
    if let Some(since) = import.take_disagreement() {
        let fault = format!("from transaction {since} on, the tree does not match Java's digest");
        if !config.storage.ignore_digest_mismatch {
            bail!(
                "{}: {fault}. A log may be missing. Java also gets digests wrong, as with paths \
                 beyond ASCII when its charset is not UTF-8; ironkeeper.ignoreDigestMismatch=true \
                 accepts the tree as it is",
                java.logs.display()
            );
        }
        warn!("{fault}");
    }
    for DamagedSnapshot { error, .. } in &damaged {
        warn!("skipping {error}. The other files stand in for it; check the disk");
    }
    Ok(ImportedTree {
        import,
        base,
        open,
        epochs,
        is_blank,
        fuzziness: None,
    })
}

/// The newest whole snapshot, and the zxid in its name. Later, damaged ones go into `damaged`.
fn newest_snapshot(
    found: &JavaFiles,
    config: &Config,
    damaged: &mut Vec<DamagedSnapshot>,
) -> anyhow::Result<Option<(Zxid, SnapshotFile)>> {
    let mut skipped = None;
    for file in found.snapshots.iter().rev() {
        match SnapshotFile::verify(&file.path, &config.rules) {
            Ok(snapshot) => return Ok(Some((file.zxid, snapshot))),
            Err(failure) => match diagnose(file, failure) {
                Diagnosis::Incomplete(error) => {
                    warn!("skipping {error}");
                    // The snapshot at zxid 0 is of the empty tree.
                    skipped = skipped.or((file.zxid > Zxid::ZERO).then_some(error));
                }
                Diagnosis::Damaged(snapshot) => damaged.push(snapshot),
                Diagnosis::Unreadable(error) => return Err(error.into()),
            },
        }
    }
    let first_log = found.logs.iter().find(|log| log.bytes > 0);
    if let Some(newest) = damaged.first()
        && !(first_log.is_some() && config.storage.trust_empty_snapshot)
    {
        bail!(
            "{}. No earlier snapshot is whole. Put back a copy of one, or start a member of a \
             healthy ensemble empty. If the logs go back to the first write, \
             set snapshot.trust.empty=true",
            newest.error
        );
    }
    let cause = "no snapshot goes with this log. If ZooKeeper 3.4 never wrote one, \
                 set snapshot.trust.empty=true";
    match (first_log, skipped) {
        (Some(_), _) if config.storage.trust_empty_snapshot => Ok(None),
        (_, Some(error)) => Err(error.into()),
        (Some(log), None) => Err(StoreError::new(&log.path, cause).into()),
        (None, None) => Ok(None),
    }
}

struct LogReplay {
    import: Import,
    snapshot: Option<SnapshotFile>,
    tail: LogTail,
    label: Zxid,
    /// The tree's zxid.
    base: Zxid,
    open: VecDeque<RawTxn>,
    open_bytes: usize,
    last: Zxid,
    /// The last zxid read of each epoch.
    ends: BTreeMap<Epoch, Zxid>,
    /// Each zxid that followed one of an earlier epoch.
    epoch_starts: Vec<Zxid>,
    /// Only for a snapshot without a digest, which may be from before ZooKeeper 3.6.
    ephemerals: Option<LoggedEphemerals>,
}

impl LogReplay {
    fn new(
        mut import: Import,
        label: Zxid,
        snapshot: Option<SnapshotFile>,
        tail: LogTail,
    ) -> anyhow::Result<Self> {
        if let Some(snapshot) = &snapshot {
            info!(file = ?snapshot.path, "reading Java's snapshot");
            snapshot.read_into(&mut import)?;
        }
        let mut replay = Self {
            import,
            snapshot,
            tail,
            label,
            base: label,
            open: VecDeque::new(),
            open_bytes: 0,
            last: label,
            ends: BTreeMap::new(),
            epoch_starts: Vec::new(),
            ephemerals: None,
        };
        replay.compare_with_snapshot();
        Ok(replay)
    }

    fn compare_with_snapshot(&mut self) {
        let digest = self.snapshot.as_ref().and_then(|it| it.digest);
        if let Some((zxid, digest)) = digest.filter(|(zxid, _)| *zxid == self.base) {
            self.import.compare(zxid, digest);
        }
    }

    fn read_logs(&mut self, logs: &[JavaFile], config: &Config) -> anyhow::Result<()> {
        let before = logs.partition_point(|log| log.zxid <= self.label);
        let lacks_digest = self.snapshot.as_ref().is_some_and(|it| it.digest.is_none());
        if lacks_digest && self.ephemerals.is_none() {
            self.ephemerals = Some(LoggedEphemerals::read(
                &logs[..before],
                self.label,
                &config.rules,
            ));
        }
        let logs = match &logs[before.saturating_sub(1)..] {
            // Java was killed as it made this file.
            [earlier @ .., newest] if newest.bytes == 0 => earlier,
            all => all,
        };
        if logs.is_empty() && self.snapshot.is_some() {
            warn!("no log goes with the snapshot; if Java wrote one, dataLogDir is not right");
        }
        let mut progress = ProgressLog::new("replaying the log");
        for file in logs {
            let mut log = LogFile::open(&file.path, &config.rules)?;
            while let Some(txn) = log.next_record()? {
                let (zxid, last) = (txn.zxid, self.last);
                // Java can log a transaction twice.
                if self.has(zxid) {
                    continue;
                }
                if !zxid.follows(last) {
                    let detail = format!("transaction {zxid} follows {last}; is a file missing?");
                    return Err(log.damage(detail).into());
                }
                self.push(txn)?;
                progress.report(&file.path, log.offset, file.bytes);
            }
        }
        Ok(())
    }

    /// Whether that transaction is in the snapshot, or has been read from a log.
    fn has(&self, zxid: Zxid) -> bool {
        zxid <= self.label || self.ends.get(&zxid.epoch()) >= Some(&zxid)
    }

    fn push(&mut self, txn: RawTxn) -> anyhow::Result<()> {
        self.epoch_starts
            .extend((txn.zxid.epoch() > self.last.epoch()).then_some(txn.zxid));
        self.last = txn.zxid;
        self.ends.insert(txn.zxid.epoch(), txn.zxid);
        self.open_bytes += txn.bytes.len();
        self.open.push_back(txn);
        while let Some(txn) = self.next_for_tree() {
            self.open_bytes -= txn.bytes.len();
            self.import.replay(&txn, self.label)?;
            for path in self.ephemerals.iter_mut().flat_map(|it| it.follow(&txn)) {
                self.import.note_deletion(&path, txn.zxid)?;
            }
            self.base = txn.zxid;
            self.compare_with_snapshot();
        }
        Ok(())
    }

    /// Whatever has left a trace in the snapshot must go into the tree.
    fn next_for_tree(&mut self) -> Option<RawTxn> {
        let is_due = self.tail == LogTail::Committed
            || self.open.len() > OPEN_TXNS
            || self.open_bytes > OPEN_BYTES
            || self.is_fuzzy()
            || self.import.lacks_an_acl();
        self.open.pop_front_if(|_| is_due)
    }

    fn is_fuzzy(&self) -> bool {
        let is_behind = |snapshot: &SnapshotFile| self.base < snapshot.latest;
        self.snapshot.as_ref().is_some_and(is_behind)
    }

    /// Whether a running Java may still log what its snapshot holds.
    fn may_catch_up(&self) -> bool {
        let age = |it: &SnapshotFile| it.path.metadata().ok()?.modified().ok()?.elapsed().ok();
        self.is_fuzzy() && (self.snapshot.as_ref().and_then(age)).is_some_and(|it| it < MAX_LOG_LAG)
    }

    fn finish(mut self, java: &JavaDirectories) -> anyhow::Result<(Import, Zxid, Vec<RawTxn>)> {
        if let Some(snapshot) = self.snapshot.as_ref().filter(|_| self.is_fuzzy()) {
            let cause = format!(
                "it holds parts of later transactions, but the logs in {} end at {}. \
                 If none is missing, run Java once more, so that it catches up",
                java.logs.display(),
                self.last
            );
            return Err(StoreError::new(&snapshot.path, cause).into());
        }
        self.import.adopt_orphans()?;
        let open = Vec::from(self.open);
        self.import.dry_run(&open, self.label)?;
        Ok((self.import, self.base, open))
    }
}
