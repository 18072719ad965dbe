//! RocksDB's MANIFEST, which lists a tree's files.
//!
//! RocksDB refuses some tails that a power cut leaves, and takes some damage for a torn tail: it
//! then opens an older tree and deletes the newer files. So ours has no tail, and is checked first.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tracing::warn;

use super::files::{self, AtPath, StoreError};

/// Each change writes and syncs a new MANIFEST, and only then does CURRENT name it.
pub const REPLACE_WHOLE: &str = "max_manifest_file_size=1;max_manifest_space_amp_pct=0";

const BLOCK_BYTES: usize = 32 << 10;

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
    check(tree)?;
    files::sync_directory(tree)?;
    let mut unfinished = manifests
        .iter()
        .filter(|(number, _)| Some(**number) > named);
    unfinished.try_for_each(|(_, name)| files::remove(&tree.join(name)))
}

/// Checks what RocksDB lets pass. RocksDB verifies the checksums itself.
pub fn check(tree: &Path) -> Result<(), StoreError> {
    let current = tree.join("CURRENT");
    let line = fs::read_to_string(&current).at(&current)?;
    let path = line.strip_suffix('\n').map(|name| tree.join(name));
    let path = path.filter(|path| path.is_file()).ok_or_else(|| {
        StoreError::new(&current, format!("it is damaged, or {line:?} is missing"))
    })?;
    match is_framed(&fs::read(&path).at(&path)?) {
        true => Ok(()),
        false => Err(StoreError::new(&path, "it is damaged")),
    }
}

/// A record is a checksum, a length, a type and a body. None crosses the end of a block.
fn is_framed(manifest: &[u8]) -> bool {
    manifest.chunks(BLOCK_BYTES).all(|block| {
        let mut rest = block;
        while let [_, _, _, _, low, high, kind, body @ ..] = rest {
            match body.get(usize::from(u16::from_le_bytes([*low, *high]))..) {
                // A whole change, or its first, a middle or its last part.
                Some(after) if (1..=4).contains(kind) => rest = after,
                _ => return false,
            }
        }
        rest.is_empty() || block.len() == BLOCK_BYTES
    })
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
            check(tree).unwrap();
            let name = fs::read_to_string(tree.join("CURRENT")).unwrap();
            let manifest = fs::read(tree.join(name.trim())).unwrap();
            assert!((1..8).all(|cut| !is_framed(&manifest[..manifest.len() - cut])));
            assert!(names.insert(name), "the MANIFEST was appended to");
        }
    }
}
