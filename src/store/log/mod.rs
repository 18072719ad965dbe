//! The transaction log (Java's `FileTxnLog`): segment files, which a manifest lists.
//!
//! A segment is never written again once the log has moved on from it or been reopened. Dropping a
//! torn tail, a prefix or everything is one replacement of the manifest.

mod cursor;
mod directory;
mod end;
mod manifest;
mod recycler;
mod segment;
#[cfg(test)]
mod tests;

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{EnsembleRecord, Epoch, RawTxn, Zxid};
use tracing::warn;

use super::files::{self, AtPath, StoreError};
use crate::config::StorageConfig;
pub use cursor::LogReader;
use directory::LogDirectory;
use end::LogEnd;
use manifest::Manifest;
pub use manifest::MigrationState;
pub use recycler::Recycler;
use segment::{SEGMENT_BYTES, SegmentWriter};

/// The spare is asked for once a segment is this long, so a log that is hardly used has none.
const SPARE_WANTED_BYTES: u64 = SEGMENT_BYTES / 4;
/// A seal costs a sync, so it waits this long for the next group, which seals one for free.
const SEAL_DELAY: Duration = Duration::from_millis(500);

/// Drop the log after an error: what reached the disk is known only to the next [`Log::open`].
pub struct Log {
    directory: Arc<LogDirectory>,
    has_recycler: bool,
    /// This copy never lists the spare: the recycler makes that on its own thread, and lists it in
    /// the copy that `directory` saves.
    manifest: Manifest,
    /// Begun by the first write or seal, so that a start which is refused changes nothing.
    writer: Option<SegmentWriter>,
    /// Where the newest segment's last group was found.
    last_group: Range<u64>,
    /// Set only while the last group is whole and synced: a seal behind any other would turn a
    /// torn tail into damage.
    seal_due: Option<Instant>,
    last: Zxid,
    committed: Zxid,
    force_sync: bool,
    retention_bytes: u64,
}

impl Log {
    pub(super) fn exists(directory: &Path) -> Result<bool, StoreError> {
        let path = Manifest::path(directory);
        let exists = path.try_exists().at(&path)?;
        if !exists && !files::numbered(directory)?.is_empty() {
            return Err("it is missing, though the log has segments").at(&path);
        }
        Ok(exists)
    }

    pub fn create(directory: &Path) -> Result<(), StoreError> {
        Manifest::default().save(directory)
    }

    pub fn open(directory: &Path, config: &StorageConfig) -> Result<Self, StoreError> {
        Self::open_with(directory, config, false)
    }

    /// `is_running` says that a server has the log open, so that its tail is not final.
    pub(super) fn open_with(
        directory: &Path,
        config: &StorageConfig,
        is_running: bool,
    ) -> Result<Self, StoreError> {
        let mut manifest = Manifest::load(directory)?;
        // A process that was killed may have replaced the manifest without syncing that.
        files::sync_directory(directory)?;
        let end = LogEnd::find(directory, &mut manifest, is_running)?;
        Ok(Self {
            directory: LogDirectory::new(directory, manifest.clone())?.into(),
            has_recycler: false,
            manifest,
            writer: None,
            last_group: end.last_group,
            seal_due: end.needs_seal.then(Instant::now),
            last: end.last,
            committed: end.committed,
            force_sync: config.force_sync,
            retention_bytes: config.log_retention_bytes,
        })
    }

    /// Hands over the work that no write depends on. Without a recycler the log does it in line.
    pub fn recycler(&mut self) -> Recycler {
        self.has_recycler = true;
        Recycler::new(self.directory.clone(), self.force_sync)
    }

    pub fn tree(&self) -> Option<u64> {
        (self.manifest.tree != 0).then_some(self.manifest.tree)
    }

    /// `None` while there is no tree, and so no history of ours.
    pub fn migration(&self) -> Option<MigrationState> {
        self.tree().map(|_| self.manifest.migration)
    }

    pub fn set_migration(&mut self, migration: MigrationState) -> Result<(), StoreError> {
        self.manifest.migration = migration;
        self.save()
    }

    pub fn last(&self) -> Zxid {
        self.last
    }

    pub fn base(&self) -> Zxid {
        self.manifest.segments[0].after
    }

    pub fn committed(&self) -> Zxid {
        self.committed
    }

    /// Where the segments begin and the log ends, ascending. These include the end of each epoch.
    pub fn epoch_ends(&self) -> Vec<Zxid> {
        let starts = self.manifest.segments.iter().map(|segment| segment.after);
        let earlier = starts.filter(|zxid| *zxid < self.last);
        earlier.chain([self.last]).collect()
    }

    /// Java's `acceptedEpoch` and `currentEpoch`.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        (self.manifest.accepted_epoch, self.manifest.current_epoch)
    }

    pub fn is_initialized(&self) -> bool {
        self.manifest.initialized
    }

    /// Whether the log is initialized, though it holds neither an epoch nor a transaction.
    pub fn is_unused(&self) -> bool {
        self.is_initialized() && (self.manifest.current_epoch, self.last) == (Epoch(0), Zxid::ZERO)
    }

    pub fn record(&self) -> &EnsembleRecord {
        &self.manifest.record
    }

    pub fn save_record(&mut self, record: EnsembleRecord) -> Result<(), StoreError> {
        self.manifest.record = record;
        self.save()
    }

    /// Copies the log, without the ensemble's record.
    pub(super) fn copy_to(&self, directory: &Path) -> Result<(), StoreError> {
        files::create_directory(directory)?;
        for segment in &self.manifest.segments {
            let path = segment.path(&self.directory.path);
            let mut original = fs::File::open(&path).at(&path)?;
            files::replace_with(&segment.path(directory), |out| {
                std::io::copy(&mut original, out)
            })?;
        }
        let record = EnsembleRecord::default();
        Manifest {
            record,
            ..self.manifest.clone()
        }
        .save(directory)
    }

    pub fn reader(&self) -> LogReader {
        LogReader(self.directory.clone())
    }

    pub fn initialize(&mut self) -> Result<(), StoreError> {
        match std::mem::replace(&mut self.manifest.initialized, true) {
            true => Ok(()),
            false => self.save(),
        }
    }

    /// Marks the server as a member that may have lost its data.
    pub fn forget_history(&mut self) -> Result<(), StoreError> {
        (self.manifest.initialized, self.manifest.current_epoch) = (false, Epoch(0));
        self.save()
    }

    pub fn accept_epoch(&mut self, epoch: Epoch) -> Result<(), StoreError> {
        self.manifest.accepted_epoch = epoch;
        self.save()
    }

    pub fn enter_epoch(&mut self, epoch: Epoch) -> Result<(), StoreError> {
        (self.manifest.current_epoch, self.manifest.initialized) = (epoch, true);
        self.save()
    }

    /// Drops everything after this zxid, which the log holds or begins after.
    pub fn truncate(&mut self, keep: Zxid) -> Result<(), StoreError> {
        let (base, committed) = (self.base(), self.committed);
        assert!(
            keep >= base.max(committed),
            "the log is cut to {keep}, below {base} or {committed}"
        );
        self.seal_due = None;
        if let Some(writer) = self.writer.take() {
            writer.sync()?;
        }
        self.last = keep;
        self.writer = Some(self.begin_segment()?);
        Ok(())
    }

    /// Checks that the log can go on from a tree that is stored as far as `stored`.
    pub(super) fn check_against(&self, stored: Zxid) -> Result<(), StoreError> {
        let (segments, base, last) = (&self.manifest.segments, self.base(), self.last);
        if stored < base || (stored > last && segments[segments.len() - 1].synced) {
            let cause = format!("the log runs from {base} to {last}, but the tree is at {stored}");
            return Err(StoreError::new(&self.directory.path, cause));
        }
        Ok(())
    }

    pub fn recover(&mut self, stored: Zxid) -> Result<(), StoreError> {
        self.check_against(stored)?;
        if stored > self.last {
            warn!(log = %self.last, tree = %stored, "unsynced writes were lost; the log restarts from the tree");
            self.restart(self.manifest.tree, stored, None)?;
        } else if let Some(newest) = self.manifest.segments.last() {
            newest.write_again(&self.directory.path, std::mem::take(&mut self.last_group))?;
        }
        Ok(())
    }

    /// Writes a group with the known commit point, and syncs it unless `forceSync` is off.
    pub fn append(&mut self, txns: &[RawTxn], committed: Zxid) -> Result<(), StoreError> {
        for run in txns.chunk_by(|left, right| left.zxid.epoch() == right.zxid.epoch()) {
            // Each epoch begins a segment, so that the manifest says where the one before ends.
            let newest = self.manifest.segments[self.manifest.segments.len() - 1];
            if run[0].zxid.epoch() != self.last.epoch() && newest.after != self.last {
                self.seal()?;
            }
            self.append_run(run, committed.min(run[run.len() - 1].zxid))?;
        }
        Ok(())
    }

    fn append_run(&mut self, txns: &[RawTxn], committed: Zxid) -> Result<(), StoreError> {
        self.seal_due = None;
        let writer = match self.writer.take() {
            Some(full) if full.len() >= SEGMENT_BYTES => self.leave_full_segment(full)?,
            Some(writer) => writer,
            None => self.begin_segment()?,
        };
        let writer = self.writer.insert(writer);
        for txn in txns {
            let (zxid, last) = (txn.zxid, self.last);
            assert!(
                zxid.follows(last),
                "transaction {zxid} is logged after {last}"
            );
            self.last = zxid;
        }
        self.committed = self.committed.max(committed);
        writer.write_group(txns, self.committed)?;
        if self.force_sync {
            writer.sync()?;
            self.seal_due = Some(Instant::now() + SEAL_DELAY);
        }
        if writer.len() >= SPARE_WANTED_BYTES {
            self.directory.ask_for_spare();
        }
        Ok(())
    }

    /// Records where the log ends, so that damage to its last group is not taken for a torn tail.
    pub fn seal(&mut self) -> Result<(), StoreError> {
        self.truncate(self.last)
    }

    /// When [`Self::seal_if_due`] will have work, unless another group comes first.
    pub fn seal_due(&self) -> Option<Instant> {
        self.seal_due
    }

    /// Seals the last group of an idle log with an empty one, which leaves the manifest alone.
    pub fn seal_if_due(&mut self, now: Instant) -> Result<(), StoreError> {
        if self.seal_due.take_if(|due| *due <= now).is_none() {
            return Ok(());
        }
        match &mut self.writer {
            Some(writer) => {
                writer.write_group(&[], self.committed)?;
                writer.sync()
            }
            // The group is an earlier process's, and its segment may end in a torn tail.
            None => self.seal(),
        }
    }

    /// Drops old segments, keeping all after `stored` and the configured amount before it.
    pub fn trim(&mut self, stored: Zxid) -> Result<(), StoreError> {
        let segments = &self.manifest.segments;
        let mut obsolete = segments
            .partition_point(|segment| segment.after <= stored)
            .saturating_sub(1);
        let mut kept_bytes = 0;
        while obsolete > 0 && kept_bytes < self.retention_bytes {
            obsolete -= 1;
            let path = segments[obsolete].path(&self.directory.path);
            kept_bytes += path.metadata().at(&path)?.len();
        }
        if obsolete > 0 {
            self.manifest.segments.drain(..obsolete);
            match self.has_recycler {
                true => self.directory.update(&self.manifest),
                false => self.save()?,
            }
        }
        Ok(())
    }

    /// Empties the log, and makes it go on from a tree that is stored as far as `base`.
    pub fn restart(
        &mut self,
        tree: u64,
        base: Zxid,
        epoch: Option<Epoch>,
    ) -> Result<(), StoreError> {
        if let Some(epoch) = epoch {
            (self.manifest.current_epoch, self.manifest.initialized) = (epoch, true);
        }
        (self.manifest.tree, self.last, self.committed) = (tree, base, base);
        self.manifest.segments.clear();
        self.writer = Some(self.begin_segment()?);
        Ok(())
    }

    fn begin_segment(&mut self) -> Result<SegmentWriter, StoreError> {
        let identity = self.directory.new_identity(self.force_sync);
        let writer = SegmentWriter::open(&self.directory.path, identity)?;
        self.list(&writer);
        self.save()?;
        Ok(writer)
    }

    fn list(&mut self, writer: &SegmentWriter) {
        (self.manifest).push(writer.identity.begin(self.last, self.committed));
        (self.last_group, self.seal_due) = (0..0, None);
    }

    /// Moves on to the spare, which the manifest on disk lists already. While the spare is late
    /// the full segment grows, up to twice its length.
    fn leave_full_segment(&mut self, full: SegmentWriter) -> Result<SegmentWriter, StoreError> {
        let spare = self.directory.take_spare();
        if spare.is_none() && self.has_recycler && full.len() < 2 * SEGMENT_BYTES {
            return Ok(full);
        }
        if !self.force_sync {
            full.sync()?;
        }
        let Some(spare) = spare else {
            return self.begin_segment();
        };
        self.list(&spare);
        self.directory.update(&self.manifest);
        Ok(spare)
    }

    /// Replaces the manifest. What that no longer lists is then recycled or deleted.
    fn save(&self) -> Result<(), StoreError> {
        self.directory.update(&self.manifest);
        self.directory.save()?;
        match self.has_recycler {
            true => Ok(()),
            false => self.directory.delete_unused(),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.directory.close();
    }
}
