use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirEntryExt, FileExt};
use std::path::PathBuf;

use jute::{Encode, SessionId, TxnHeader};
use tempfile::TempDir;

use super::*;
use crate::config::Config;

/// A log's directory, which outlives the logs that are opened on it.
struct Disk {
    directory: TempDir,
    config: StorageConfig,
}

impl Disk {
    /// Dropping a log is a crash that loses nothing.
    fn with_log(settings: &str) -> (Self, Log) {
        let disk = Self {
            directory: TempDir::new().unwrap(),
            config: Config::for_tests(settings).storage,
        };
        Log::create(disk.path()).unwrap();
        let mut log = disk.open().unwrap();
        log.restart(1, Zxid::ZERO, None).unwrap();
        (disk, log)
    }

    fn open(&self) -> Result<Log, StoreError> {
        Log::open(self.path(), &self.config)
    }

    /// What a start would replay over a tree that is stored this far.
    fn replay(&self, stored: i64) -> Result<Vec<RawTxn>, StoreError> {
        let mut log = self.open()?;
        log.recover(Zxid(stored))?;
        log.reader().read(Zxid(stored), log.last())
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = self.path().read_dir().unwrap();
        paths
            .map(|entry| entry.unwrap().path())
            .map(|path| (path.clone(), fs::read(path).unwrap()))
            .collect()
    }

    /// Why a start is refused. It must leave every file as it was.
    #[track_caller]
    fn refusal(&self, stored: i64) -> String {
        let before = self.files();
        let error = self.replay(stored).expect_err("the log was accepted");
        assert!(self.files() == before, "a refused start changed a file");
        error.to_string()
    }
}

fn txn(zxid: i64, body: &[u8]) -> RawTxn {
    let header = TxnHeader {
        session: SessionId(1),
        cxid: 1,
        zxid: Zxid(zxid),
        time_ms: 1,
    };
    RawTxn::new((header, body).to_bytes().into()).unwrap()
}

fn txns(zxids: RangeInclusive<i64>) -> Vec<RawTxn> {
    zxids.map(|zxid| txn(zxid, b"body")).collect()
}

/// Returns the segment's file, and where the group ends in it.
fn append(log: &mut Log, txns: &[RawTxn]) -> (PathBuf, usize) {
    log.append(txns, log.last()).unwrap();
    let path = log
        .manifest
        .segments
        .last()
        .unwrap()
        .path(&log.directory.path);
    (path, log.writer.as_ref().unwrap().len() as usize)
}

fn append_sealed(log: &mut Log, zxids: RangeInclusive<i64>) -> (PathBuf, usize) {
    let written = append(log, &txns(zxids));
    log.seal().unwrap();
    written
}

/// Leaves out most of the zeros, which only slow a test down.
fn contents(path: &Path, end: usize) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    bytes.resize(end + 64, 0);
    bytes
}

fn flipped(bytes: &[u8], offset: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[offset] ^= 1 << (offset % 8);
    bytes
}

#[track_caller]
fn assert_names(message: &str, path: &Path, cause: &str) {
    assert!(
        message.contains(path.to_str().unwrap()) && message.contains(cause),
        "{message}"
    );
}

#[test]
fn replay_starts_after_any_zxid_across_groups_segments_and_restarts() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=3));
    append_sealed(&mut log, 4..=5);
    append(&mut log, &txns(6..=6));
    append(&mut disk.open().unwrap(), &txns(7..=9));
    for stored in 0..=9 {
        assert_eq!(disk.replay(stored).unwrap(), txns(stored + 1..=9));
    }
    assert_eq!(disk.open().unwrap().committed, Zxid(6));
}

#[test]
fn a_tail_cut_at_any_byte_leaves_the_whole_groups_before_it() {
    let (disk, mut log) = Disk::with_log("");
    let (path, first_end) = append(&mut log, &txns(1..=1));
    let (_, end) = append(&mut log, &txns(2..=3));
    let whole = contents(&path, end);
    for cut in 0..=end {
        let kept = match cut {
            _ if cut == end => 3,
            _ if cut >= first_end => 1,
            _ => 0,
        };
        // The file either ends at the cut, or has its preallocated zeros there.
        for length in [cut, whole.len()] {
            let mut bytes = whole[..cut].to_vec();
            bytes.resize(length, 0);
            fs::write(&path, bytes).unwrap();
            assert_eq!(disk.replay(0).unwrap(), txns(1..=kept), "cut at {cut}");
        }
    }
}

#[test]
fn a_last_group_whose_start_never_reached_the_disk_is_dropped() {
    let (disk, mut log) = Disk::with_log("");
    let (path, start) = append(&mut log, &txns(1..=1));
    let (_, end) = append(&mut log, &txns(2..=3));
    let mut bytes = contents(&path, end);
    // The mark is random, so a byte of it may have been zero all along.
    for hole_end in start + size_of::<u64>()..=end {
        bytes[start..hole_end].fill(0);
        fs::write(&path, &bytes).unwrap();
        assert_eq!(disk.replay(0).unwrap(), txns(1..=1), "hole to {hole_end}");
    }
}

#[test]
fn a_dropped_tail_never_comes_back() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=1));
    let (path, end) = append(&mut log, &txns(2..=3));
    let whole = contents(&path, end);
    fs::write(&path, &whole[..end - 1]).unwrap();

    let successor = [txn(2, b"another")];
    append(&mut disk.open().unwrap(), &successor);
    fs::write(&path, whole).unwrap();
    assert_eq!(
        disk.replay(0).unwrap(),
        [&txns(1..=1)[..], &successor].concat()
    );
}

#[test]
fn damage_to_any_byte_of_an_earlier_group_is_refused() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=1));
    let (path, earlier_end) = append(&mut log, &txns(2..=3));
    let (_, end) = append(&mut log, &txns(4..=4));
    let whole = contents(&path, end);
    for offset in 0..earlier_end {
        fs::write(&path, flipped(&whole, offset)).unwrap();
        assert_names(&disk.refusal(0), &path, "damaged");
    }
}

#[test]
fn damage_to_any_byte_of_a_sealed_segment_is_refused() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=1));
    let (path, end) = append_sealed(&mut log, 2..=3);
    let whole = contents(&path, end);
    for offset in 0..end {
        for bytes in [&flipped(&whole, offset), &whole[..offset]] {
            fs::write(&path, bytes).unwrap();
            assert_names(&disk.refusal(0), &path, "should at 0x3");
        }
    }
    assert_eq!(disk.replay(3).unwrap(), [], "the tree does not need it");
}

/// Returns where the seal ends.
fn idle(log: &mut Log) -> usize {
    log.seal_if_due(Instant::now() + SEAL_DELAY).unwrap();
    log.writer.as_ref().unwrap().len() as usize
}

#[test]
fn an_idle_log_is_sealed_once_and_without_a_new_manifest() {
    let (disk, mut log) = Disk::with_log("");
    let manifest = || fs::read(Manifest::path(disk.path())).unwrap();
    let (began, before) = (Instant::now(), manifest());
    for zxid in 1..=3 {
        let (_, end) = append(&mut log, &txns(zxid..=zxid));
        log.seal_if_due(began + SEAL_DELAY / 2).unwrap();
        assert!(log.seal_due().is_some());
        let sealed_end = idle(&mut log);
        assert!(sealed_end > end && idle(&mut log) == sealed_end);
    }
    assert_eq!(manifest(), before);
    assert_eq!(disk.open().unwrap().seal_due(), None);
    for stored in 0..=3 {
        assert_eq!(disk.replay(stored).unwrap(), txns(stored + 1..=3));
    }
}

#[test]
fn damage_to_any_byte_of_an_idle_logs_last_group_is_refused() {
    for is_reopened in [false, true] {
        let (disk, mut log) = Disk::with_log("");
        let (path, end) = append(&mut log, &txns(1..=2));
        if is_reopened {
            log = disk.open().unwrap();
        }
        idle(&mut log);
        let whole = contents(&path, end + 64);
        for offset in 0..end {
            fs::write(&path, flipped(&whole, offset)).unwrap();
            assert_names(&disk.refusal(0), &path, "damaged");
        }
    }
}

#[test]
fn a_torn_seal_loses_nothing_and_is_due_again() {
    let (disk, mut log) = Disk::with_log("");
    let (path, start) = append(&mut log, &txns(1..=2));
    let end = idle(&mut log);
    let whole = contents(&path, end);
    for offset in start..end {
        for bytes in [&flipped(&whole, offset), &whole[..offset]] {
            fs::write(&path, bytes).unwrap();
            assert_eq!(disk.replay(0).unwrap(), txns(1..=2));
            assert!(disk.open().unwrap().seal_due().is_some());
        }
    }
}

#[test]
fn without_force_sync_no_seal_is_due() {
    let (disk, mut log) = Disk::with_log("forceSync=no");
    append(&mut log, &txns(1..=2));
    assert_eq!(log.seal_due().or(disk.open().unwrap().seal_due()), None);
}

#[test]
fn data_that_imitates_a_group_does_not_turn_a_torn_tail_into_damage() {
    let (disk, mut log) = Disk::with_log("");
    let (path, start) = append(&mut log, &txns(1..=1));
    // Even a true copy of a group, salt and all, belongs at another offset.
    let imitation = contents(&path, start);
    let (_, end) = append(&mut log, &[txn(2, &imitation), txn(3, b"body")]);
    fs::write(&path, &contents(&path, end)[..end - 1]).unwrap();
    assert_eq!(disk.replay(0).unwrap(), txns(1..=1));
}

#[test]
fn a_missing_segment_is_refused() {
    let (disk, mut log) = Disk::with_log("");
    let paths = [
        append_sealed(&mut log, 1..=2).0,
        append_sealed(&mut log, 3..=4).0,
        append(&mut log, &txns(5..=6)).0,
    ];
    for path in paths {
        let aside = path.with_extension("aside");
        fs::rename(&path, &aside).unwrap();
        assert_names(&disk.refusal(0), &path, "No such file");
        fs::rename(&aside, &path).unwrap();
    }
    assert_eq!(disk.replay(0).unwrap(), txns(1..=6));
}

#[test]
fn a_segment_that_the_manifest_never_listed_is_ignored_and_deleted() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=2));
    let stray = files::path_of(disk.path(), 7);
    fs::write(&stray, "the remains of a crash").unwrap();
    append(&mut disk.open().unwrap(), &txns(3..=3));
    assert_eq!(disk.replay(0).unwrap(), txns(1..=3));
    assert!(!stray.exists());
}

#[test]
fn damage_to_any_byte_of_the_manifest_is_refused() {
    let (disk, _) = Disk::with_log("");
    let path = Manifest::path(disk.path());
    let whole = fs::read(&path).unwrap();
    for offset in 0..whole.len() {
        for bytes in [&flipped(&whole, offset), &whole[..offset]] {
            fs::write(&path, bytes).unwrap();
            assert_names(&disk.refusal(0), &path, "");
        }
    }
}

#[test]
fn an_unknown_format_version_is_named() {
    let (disk, _) = Disk::with_log("");
    let path = Manifest::path(disk.path());
    let mut bytes = fs::read(&path).unwrap();
    bytes[8..12].copy_from_slice(&999_i32.to_be_bytes());
    fs::write(&path, bytes).unwrap();
    assert_names(&disk.refusal(0), &path, "format version 999");
}

#[test]
fn trimming_keeps_all_that_the_tree_lacks() {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let paths = [1..=2, 3..=4, 5..=6].map(|zxids| append_sealed(&mut log, zxids).0);
    for stored in 0..=6 {
        log.trim(Zxid(stored)).unwrap();
        assert_eq!(disk.replay(stored).unwrap(), txns(stored + 1..=6));
        assert_eq!(
            paths.each_ref().map(|path| path.exists()),
            [2, 4, 6].map(|last| last > stored)
        );
    }
    assert_names(&disk.refusal(5), disk.path(), "the tree is at 0x5");
}

#[test]
fn trimming_keeps_the_configured_amount_behind_the_tree() {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=2");
    for zxid in 1..=5 {
        append(&mut log, &[txn(zxid, &[7; 1 << 20])]);
        log.seal().unwrap();
    }
    log.trim(Zxid(4)).unwrap();
    assert_eq!(disk.replay(2).unwrap().len(), 3);
    assert_names(&disk.refusal(1), disk.path(), "runs from 0x2");
}

#[test]
fn a_full_segment_is_sealed_by_the_next_write() {
    let (disk, mut log) = Disk::with_log("");
    let long = [txn(1, &vec![7; SEGMENT_BYTES as usize])];
    append(&mut log, &long);
    append(&mut log, &txns(2..=2));
    assert_eq!(log.manifest.segments.last().unwrap().after, Zxid(1));
    assert!(disk.replay(0).unwrap()[..1] == long);
}

#[test]
fn a_synced_log_that_ends_before_the_tree_is_refused() {
    let (disk, mut log) = Disk::with_log("");
    append(&mut log, &txns(1..=2));
    assert_names(&disk.refusal(3), disk.path(), "the tree is at 0x3");
}

#[test]
fn without_force_sync_a_hole_ends_the_log() {
    let (mut disk, mut log) = Disk::with_log("forceSync=no");
    let (path, start) = append(&mut log, &txns(1..=1));
    let (_, hole_end) = append(&mut log, &txns(2..=2));
    let (_, end) = append(&mut log, &txns(3..=3));
    let mut bytes = contents(&path, end);
    bytes[start..hole_end].fill(0);
    fs::write(&path, bytes).unwrap();
    // What counts is how the segment was written, and not today's setting.
    disk.config.force_sync = true;
    assert_eq!(disk.replay(0).unwrap(), txns(1..=1));
}

#[test]
fn without_force_sync_the_log_restarts_from_a_tree_that_is_ahead() {
    let (disk, mut log) = Disk::with_log("forceSync=no");
    append(&mut log, &txns(1..=2));
    assert_eq!(disk.replay(5).unwrap(), []);
    append(&mut disk.open().unwrap(), &txns(6..=7));
    assert_eq!(disk.replay(5).unwrap(), txns(6..=7));
}

#[test]
#[should_panic(expected = "transaction 0x3 is logged after 0x1")]
fn a_gap_is_never_logged() {
    let (_disk, mut log) = Disk::with_log("");
    append(&mut log, &[txn(1, b""), txn(3, b"")]);
}

/// Four of these fill a segment.
fn quarter(zxid: i64) -> [RawTxn; 1] {
    [txn(zxid, &vec![7; SEGMENT_BYTES as usize / 4])]
}

/// Fills the newest segment, and lets the recycler make the spare. Gives the spare's file.
fn fill(log: &mut Log, recycler: &mut Recycler) -> PathBuf {
    for _ in 0..4 {
        append(log, &quarter(log.last().0 + 1));
    }
    let spare = |log: &Log| match &log.directory.contents.lock().spare {
        directory::SpareState::Ready(writer) => Some(writer.identity.number),
        _ => None,
    };
    while spare(log).is_none() {
        recycler.work().unwrap();
    }
    files::path_of(&log.directory.path, spare(log).unwrap())
}

fn inodes(disk: &Disk) -> BTreeMap<PathBuf, u64> {
    let entries = disk.path().read_dir().unwrap().map(Result::unwrap);
    entries.map(|it| (it.path(), it.ino())).collect()
}

/// The log then ends with the full segment before a spare that has been a segment.
fn with_recycled_spare() -> (Disk, Log, PathBuf) {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let recycler = &mut log.recycler();
    let first = inodes(&disk).into_values().collect::<Vec<_>>();
    fill(&mut log, recycler);
    append(&mut log, &txns(5..=5));
    log.trim(Zxid(5)).unwrap();
    let spare = fill(&mut log, recycler);
    assert!(first.contains(&inodes(&disk)[&spare]));
    assert_eq!(fs::read(&spare).unwrap()[1 << 20], 7);
    (disk, log, spare)
}

#[test]
fn with_a_recycler_neither_a_full_segment_nor_trimming_touches_the_directory() {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let recycler = &mut log.recycler();
    for _ in 0..3 {
        let spare = fill(&mut log, recycler);
        let (before, length) = (inodes(&disk), spare.metadata().unwrap().len());
        let stored = log.last();
        let next = txns(stored.0 + 1..=stored.0 + 2);
        assert_eq!(append(&mut log, &next).0, spare);
        log.trim(stored).unwrap();
        assert_eq!((log.base(), inodes(&disk)), (stored, before));
        assert_eq!(spare.metadata().unwrap().len(), length);
        assert_eq!(log.reader().read(stored, log.last()).unwrap(), next);
        assert_eq!(disk.replay(stored.0).unwrap(), next);
    }
    assert_eq!(files::numbered(disk.path()).unwrap().len(), 2);
}

#[test]
fn what_a_recycled_file_held_is_neither_replayed_nor_a_torn_tail() {
    let (disk, mut log, _) = with_recycled_spare();
    assert_eq!(disk.open().unwrap().last(), Zxid(9));
    append(&mut log, &txns(10..=11));
    assert_eq!(disk.replay(9).unwrap(), txns(10..=11));
    let newest = *log.manifest.segments.last().unwrap();
    let mut reader = segment::SegmentReader::open(disk.path(), newest).unwrap();
    while reader.next_group().unwrap().is_some() {}
    assert_eq!(reader.tail().unwrap(), segment::Tail::Clean);
}

#[test]
fn a_spare_in_use_is_checked_like_any_segment() {
    let (disk, mut log, spare) = with_recycled_spare();
    let full = log.manifest.segments[0].path(disk.path());
    let flip = |path: &Path, offset| fs::write(path, flipped(&fs::read(path).unwrap(), offset));
    append(&mut log, &txns(10..=10));
    flip(&spare, 30).unwrap();
    assert_eq!(disk.open().unwrap().last(), Zxid(9), "a torn tail");
    append(&mut log, &txns(11..=11));
    assert_names(&disk.refusal(5), &spare, "damaged");
    flip(&spare, 30).unwrap();

    flip(&full, SEGMENT_BYTES as usize).unwrap();
    assert_names(&disk.refusal(5), &full, "should at 0x9");
    fs::remove_file(&spare).unwrap();
    assert_names(&disk.refusal(5), &spare, "No such file");
}

#[test]
fn a_torn_group_in_the_spare_never_comes_back() {
    let (disk, mut log, spare) = with_recycled_spare();
    append(&mut log, &txns(10..=10));
    let whole = fs::read(&spare).unwrap();
    fs::write(&spare, flipped(&whole, 30)).unwrap();
    let successor = [txn(10, b"another")];
    append(&mut disk.open().unwrap(), &successor);
    fs::write(&spare, whole).unwrap();
    assert_eq!(disk.replay(9).unwrap(), successor);
}

#[test]
fn a_file_that_is_being_read_is_not_recycled() {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let recycler = &mut log.recycler();
    fill(&mut log, recycler);
    let mut reader = segment::SegmentReader::open(disk.path(), log.manifest.segments[0]).unwrap();
    append(&mut log, &txns(5..=5));
    log.trim(Zxid(5)).unwrap();
    fill(&mut log, recycler);
    append(&mut log, &txns(10..=10));
    assert!(reader.next_group().unwrap().unwrap().txns == quarter(1));
}

#[test]
fn without_its_spare_a_segment_grows_to_twice_its_length() {
    let (disk, mut log) = Disk::with_log("");
    let _idle = log.recycler();
    for zxid in 1..=9 {
        append(&mut log, &quarter(zxid));
    }
    assert_eq!(disk.open().unwrap().epoch_ends(), [0, 8, 9].map(Zxid));
}

#[test]
fn damage_on_both_sides_of_the_move_to_the_spare_is_no_torn_tail() {
    let cases = [([0xff; 2], 0), ([0xff; 2], 1), ([0; 2], 1), ([0, 0xff], 0)];
    for (fillers, later_groups) in cases {
        let (disk, mut log) = Disk::with_log("");
        let recycler = &mut log.recycler();
        let spare = fill(&mut log, recycler);
        let full = log.manifest.segments[0];
        let mut reader = segment::SegmentReader::open(disk.path(), full).unwrap();
        (0..3).for_each(|_| drop(reader.next_group().unwrap()));
        for zxid in 5..=5 + later_groups {
            append(&mut log, &txns(zxid..=zxid));
        }
        let places = [(reader.path(), reader.offset()), (&spare, 0)];
        for ((path, offset), filler) in places.into_iter().zip(fillers) {
            let file = fs::File::options().write(true).open(path).unwrap();
            file.write_all_at(&[filler; 16], offset).unwrap();
        }
        assert!(disk.refusal(0).contains("a group is broken"));
    }
}

/// Trims a segment that is full, and was linked or lengthened by `change`. Gives the next spare.
fn spare_after_trimming(change: impl FnOnce(&Path)) -> Vec<u8> {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let recycler = &mut log.recycler();
    fill(&mut log, recycler);
    change(&log.manifest.segments[0].path(disk.path()));
    append(&mut log, &txns(5..=5));
    log.trim(Zxid(5)).unwrap();
    fs::read(fill(&mut log, recycler)).unwrap()
}

#[test]
fn a_file_that_has_a_second_name_or_is_too_long_is_not_recycled() {
    let is_recycled = |spare: Vec<u8>| spare[1 << 20] == 7;
    let link = |path: &Path| fs::hard_link(path, path.with_extension("copy")).unwrap();
    let lengthen = |path: &Path| {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_len(SEGMENT_BYTES * 3 / 2).unwrap();
    };
    assert!(is_recycled(spare_after_trimming(|_| {})));
    assert!(!is_recycled(spare_after_trimming(link)));
    assert!(!is_recycled(spare_after_trimming(lengthen)));
}

#[test]
fn a_file_that_no_spare_needs_is_deleted() {
    let (disk, mut log) = Disk::with_log("ironkeeper.logRetentionMb=0");
    let recycler = &mut log.recycler();
    recycler.max_reuse_wait = Duration::from_millis(20);
    fill(&mut log, recycler);
    let full = log.manifest.segments[0].path(disk.path());
    append(&mut log, &txns(5..=5));
    log.trim(Zxid(5)).unwrap();
    while full.exists() {
        recycler.work().unwrap();
    }
    assert_eq!(files::numbered(disk.path()).unwrap().len(), 1);
}
