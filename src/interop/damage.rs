//! What a damaged snapshot could hold, so that the logs can be shown to hold all of that too.

use std::path::Path;

use adler2::Adler32;
use jute::{Decode, Zxid};

use super::directory::JavaFile;
use super::snapshot::{DIGEST_BYTES, SEAL_BYTES, SnapshotEnd, SnapshotError, ZXID_BYTES, seal};
use crate::store::StoreError;

pub struct DamagedSnapshot {
    pub error: StoreError,
    /// From the file's name: the last zxid when Java began to write it.
    label: Zxid,
    /// From each whole trailer: the last zxid when Java had written the nodes.
    ends: Vec<Zxid>,
}

/// What is wrong with a snapshot that fails its checks.
pub enum Diagnosis {
    /// The writing of the file was cut short.
    Incomplete(StoreError),
    Damaged(DamagedSnapshot),
    /// The file is as Java wrote it, or cannot be opened.
    Unreadable(StoreError),
}

pub fn diagnose(file: &JavaFile, failure: SnapshotError) -> Diagnosis {
    let end = SnapshotEnd::of(&file.path);
    // A running Java may have written the end since the check failed.
    if failure.is_incomplete && file.path.metadata().is_ok_and(|it| it.len() > file.bytes) {
        return Diagnosis::Incomplete(failure.error);
    }
    let Ok(SnapshotEnd::Unsealed(last_bytes)) = end else {
        return Diagnosis::Unreadable(failure.error);
    };
    let before_last_trailer = last_bytes.len().saturating_sub(ZXID_BYTES + SEAL_BYTES);
    let ends = [
        trailer(&last_bytes, ZXID_BYTES),
        trailer(&last_bytes, DIGEST_BYTES),
        trailer(&last_bytes[..before_last_trailer], DIGEST_BYTES),
    ];
    let ends = Vec::from_iter(ends.into_iter().flatten());
    // A damaged length also leads past the end of the file, but leaves the trailers in place.
    if failure.is_incomplete && ends.is_empty() {
        return Diagnosis::Incomplete(failure.error);
    }
    Diagnosis::Damaged(DamagedSnapshot {
        error: failure.error,
        label: file.zxid,
        ends,
    })
}

impl DamagedSnapshot {
    /// Why the logs may lack something that this snapshot holds, if they may.
    pub fn why_logs_cannot_replace(
        &self,
        logs: &[JavaFile],
        is_replayed: impl Fn(Zxid) -> bool,
    ) -> Option<String> {
        // The first zxid of an epoch is no transaction's.
        let known = self.ends.iter().chain([&self.label]);
        let txns = Vec::from_iter(known.filter(|zxid| zxid.counter() > 0));
        if let Some(missing) = txns.iter().find(|zxid| !is_replayed(***zxid)) {
            return Some(format!("they lack its transaction {missing}"));
        }
        // Java begins a new log with each snapshot, for the writes that overlap with it.
        let has_next_log = logs.iter().any(|log| log.zxid > self.label);
        let is_bounded = has_next_log || !self.ends.is_empty();
        let is_placed = self.label == Zxid::ZERO || !txns.is_empty();
        (!(is_bounded && is_placed)).then(|| "it does not show its last transaction".into())
    }

    /// Zxids do not show that the end of an epoch is missing, so a later digest has to.
    /// The tree last matched a digest at `agreed_at`.
    pub fn why_epochs_are_incomplete(
        &self,
        logs: &[JavaFile],
        epoch_starts: &[Zxid],
        agreed_at: Zxid,
    ) -> Option<String> {
        let next_log = logs.iter().map(|log| log.zxid).find(|it| *it > self.label);
        let end = self.ends.iter().max().copied().or(next_log);
        let end = end.max(Some(self.label));
        let unproven = epoch_starts
            .iter()
            .find(|it| Some(**it) <= end && **it > agreed_at)?;
        Some(format!(
            "no digest shows that nothing is missing before transaction {unproven}"
        ))
    }

    pub fn refusal(&self, logs: &Path, reason: &str) -> anyhow::Error {
        anyhow::anyhow!(
            "{}. The logs in {} cannot stand in for it, since {reason}. Put back a copy of it or of \
             the missing log, or start a member of a healthy ensemble empty. To go on with what \
             the logs hold, move this snapshot away",
            self.error,
            logs.display()
        )
    }
}

/// The zxid at the start of the trailer that `bytes` end with. Each seal's checksum continues the
/// one before, so a trailer can be checked without the body.
fn trailer(bytes: &[u8], length: usize) -> Option<Zxid> {
    let start = bytes.len().checked_sub(2 * SEAL_BYTES + length)?;
    let (covered, last_seal) = bytes[start..].split_at(SEAL_BYTES + length);
    let mut checksum = Adler32::from_checksum(u64::decode(covered).ok()?.try_into().ok()?);
    checksum.write_slice(covered);
    let zxid = Zxid::decode(&covered[SEAL_BYTES..]).ok();
    zxid.filter(|_| last_seal == seal(&checksum))
}
