//! RocksDB's MANIFEST, which lists a tree's files.
//!
//! RocksDB refuses some tails that a power cut leaves, and takes some damage for a torn tail: it
//! then opens an older tree and deletes the newer files. So ours is checked first. It may have a
//! torn tail only while a table is staged: nothing but an ingestion appends to it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::files::{self, AtPath, StoreError};
use super::tables;

/// Each change writes and syncs a new MANIFEST, and only then does CURRENT name it. But whatever
/// the options, an ingestion appends until the file has grown by a quarter.
pub const REPLACE_WHOLE: &str = "max_manifest_file_size=1;max_manifest_space_amp_pct=0";

const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;
const CRC_MASK: u32 = 0xa282_ead8;
/// A record is a whole change, or its first, a middle or its last part.
const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;

/// Leaves one whole MANIFEST, durably named, whatever change a crash interrupted.
///
/// RocksDB does not sync the directory between making a MANIFEST and naming it in CURRENT, so a
/// power cut may keep only the second step. The change was then not complete, and the one before
/// holds. That is the newest only because no half-written one outlives a start.
pub fn recover(tree: &Path) -> Result<(), StoreError> {
    let number_of = |name: &str| name.strip_prefix("MANIFEST-")?.parse::<u64>().ok();
    let current = tree.join("CURRENT");
    let line = fs::read_to_string(&current).at(&current)?;
    let named = line.strip_suffix('\n').and_then(number_of);
    let mut manifests = BTreeMap::new();
    for entry in fs::read_dir(tree).at(tree)? {
        let name = entry.at(tree)?.file_name().to_string_lossy().into_owned();
        manifests.extend(number_of(&name).zip(Some(name)));
    }
    if let Some((&newest, name)) = manifests.last_key_value()
        && named > Some(newest)
    {
        warn!(
            "{}: it names a later MANIFEST than there is, so {name} is used",
            current.display()
        );
        files::replace(&current, format!("{name}\n").as_bytes())?;
    }
    if let Some((path, whole)) = check(tree)? {
        warn!(file = ?path, "dropping the torn tail that an ingestion has left");
        files::replace(&path, &whole)?;
    }
    // A killed process may not have synced its last change, whose staged table goes next.
    let path = named_by_current(tree)?;
    (fs::File::open(&path).and_then(|it| it.sync_all())).at(&path)?;
    files::sync_directory(tree)?;
    let mut unfinished = manifests
        .iter()
        .filter(|(number, _)| Some(**number) > named);
    unfinished.try_for_each(|(_, name)| files::remove(&tree.join(name)))
}

/// Refuses a MANIFEST with any flaw but the torn tail of an ingestion. For such a tail it gives
/// the file's name, and its bytes before the tail.
pub fn check(tree: &Path) -> Result<Option<(PathBuf, Vec<u8>)>, StoreError> {
    let path = named_by_current(tree)?;
    let mut manifest = fs::read(&path).at(&path)?;
    let whole = whole_bytes(&manifest);
    if whole == manifest.len() {
        return Ok(None);
    }
    let begins_change = |offset| matches!(record_at(&manifest, offset), Some((WHOLE | FIRST, _)));
    let has_later_change = (skip_padding(whole) + 1..manifest.len()).any(begins_change);
    if whole == 0 || has_later_change || tables::staged(tree)?.is_empty() {
        return Err(StoreError::new(&path, "it is damaged"));
    }
    manifest.truncate(whole);
    Ok(Some((path, manifest)))
}

fn named_by_current(tree: &Path) -> Result<PathBuf, StoreError> {
    let current = tree.join("CURRENT");
    let line = fs::read_to_string(&current).at(&current)?;
    let path = line.strip_suffix('\n').map(|name| tree.join(name));
    path.filter(|path| path.is_file())
        .ok_or_else(|| StoreError::new(&current, format!("it is damaged, or {line:?} is missing")))
}

/// Where the last change ends that has no flaw in it or before it.
fn whole_bytes(manifest: &[u8]) -> usize {
    let (mut whole, mut offset) = (0, 0);
    while let Some((kind, end)) = record_at(manifest, skip_padding(offset)) {
        offset = end;
        if matches!(kind, WHOLE | LAST) {
            whole = end;
        }
    }
    whole
}

/// No record begins in the last few bytes of a block.
fn skip_padding(offset: usize) -> usize {
    match BLOCK_BYTES - offset % BLOCK_BYTES < HEADER_BYTES {
        true => offset.next_multiple_of(BLOCK_BYTES),
        false => offset,
    }
}

/// The kind and the end of a sound record: a checksum, a length, a kind and a body.
fn record_at(manifest: &[u8], offset: usize) -> Option<(u8, usize)> {
    let &[a, b, c, d, low, high, kind @ WHOLE..=LAST, ..] = manifest.get(offset..)? else {
        return None;
    };
    let end = offset + HEADER_BYTES + usize::from(u16::from_le_bytes([low, high]));
    let crc = crc32c::crc32c(manifest.get(offset + HEADER_BYTES - 1..end)?);
    let masked = crc.rotate_right(15).wrapping_add(CRC_MASK);
    (masked == u32::from_le_bytes([a, b, c, d])).then_some((kind, end))
}

#[cfg(test)]
mod tests {
    use rocksdb::{DB, Options};

    use super::*;

    /// A half-written MANIFEST that was left lying was once taken for the one before.
    #[test]
    fn two_interrupted_changes_leave_the_last_whole_manifest() {
        let directory = tempfile::TempDir::new().unwrap();
        let (tree, current) = (directory.path(), directory.path().join("CURRENT"));
        drop(DB::open_default(tree).unwrap());
        let whole = fs::read_to_string(&current).unwrap();

        fs::write(tree.join("MANIFEST-000100"), "").unwrap();
        recover(tree).unwrap();
        fs::write(&current, "MANIFEST-000104\n").unwrap();
        recover(tree).unwrap();
        assert_eq!(fs::read_to_string(&current).unwrap(), whole);
    }

    /// A power cut during an ingestion once left a tree that was refused as damaged.
    #[test]
    fn only_the_last_change_may_be_torn_and_only_beside_a_staged_table() {
        let directory = tempfile::TempDir::new().unwrap();
        let (tree, staged) = (directory.path(), directory.path().join("1.staged"));
        drop(DB::open_default(tree).unwrap());
        let path = tree.join(fs::read_to_string(tree.join("CURRENT")).unwrap().trim());
        let whole = fs::read(&path).unwrap();
        let (_, first_end) = record_at(&whole, 0).unwrap();
        let (change, mut flawed) = (&whole[..first_end], whole[..first_end].to_vec());
        flawed[HEADER_BYTES] ^= 1;
        for tail in [&change[..3], &change[..first_end - 1], &flawed, &[0; 20]] {
            fs::write(&path, [&whole, tail].concat()).unwrap();
            recover(tree).unwrap_err();
            fs::write(&staged, "").unwrap();
            recover(tree).unwrap();
            assert_eq!(fs::read(&path).unwrap(), whole);

            fs::write(&path, [&whole, &flawed, change].concat()).unwrap();
            recover(tree).unwrap_err();
            fs::remove_file(&staged).unwrap();
        }
    }

    /// Long keys make records that span blocks, and each length ends them at another place.
    #[test]
    fn a_manifest_of_several_blocks_passes_only_whole() {
        let directory = tempfile::TempDir::new().unwrap();
        let tree = directory.path();
        let mut options = Options::default()
            .get_options_from_string(REPLACE_WHOLE)
            .unwrap();
        options.create_if_missing(true);
        options.set_disable_auto_compactions(true);
        let db = DB::open(&options, tree).unwrap();
        let mut names = std::collections::BTreeSet::new();
        for length in [100, 16_200, 50_000] {
            db.put(vec![b'k'; length], "").unwrap();
            db.flush().unwrap();
            assert!(check(tree).unwrap().is_none());
            let name = fs::read_to_string(tree.join("CURRENT")).unwrap();
            let manifest = fs::read(tree.join(name.trim())).unwrap();
            let is_whole = |length| whole_bytes(&manifest[..length]) == length;
            assert!(!(manifest.len() - 7..manifest.len()).any(is_whole));
            assert!(names.insert(name), "the MANIFEST was appended to");
        }
    }
}
