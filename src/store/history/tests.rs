use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use jute::{
    ANY_VERSION, AclEntry, CreateMode, CreateRequest, SessionId, SetDataRequest, TxnHeader, Write,
    Zxid,
};
use rand::prelude::*;
use tempfile::TempDir;

use super::file::directory_of;
use super::*;
use crate::config::{Config, HistoryLimits, StorageConfig};
use crate::store::StoreError;
use crate::tree::undo::{Author, Undo, UndoBlock};
use crate::tree::{Credentials, MemoryStorage, Requester, Subtree, TreeWriter};

const HOUR: Duration = Duration::from_secs(3600);
const LIMITS: HistoryLimits = HistoryLimits {
    retention: HOUR.saturating_mul(24),
    max_bytes: 1 << 20,
};

/// Writes the node `/a` again and again, a block for each transaction.
struct Rig {
    config: StorageConfig,
    tree: TreeWriter,
    writer: HistoryWriter,
    now: SystemTime,
    /// What each transaction has written, beginning with zxid 1.
    values: Vec<Vec<u8>>,
    _directory: TempDir,
}

impl Rig {
    fn new() -> Self {
        let (directory, Config { storage, rules, .. }) =
            (TempDir::new().unwrap(), Config::for_tests(""));
        let config = StorageConfig {
            data_dir: directory.path().into(),
            ..storage
        };
        Self {
            tree: TreeWriter::open(MemoryStorage::initialized(), Arc::new(rules), 1 << 30).unwrap(),
            writer: HistoryWriter::open(&config, Zxid::ZERO),
            config,
            now: SystemTime::now(),
            values: Vec::new(),
            _directory: directory,
        }
    }

    fn last(&self) -> Zxid {
        Zxid(self.values.len() as i64)
    }

    fn apply(&mut self, value: Vec<u8>) -> UndoBlock {
        let (path, data) = (Some("/a".into()), Some(&value[..]));
        let write = match self.values.is_empty() {
            true => Write::Create(CreateRequest {
                path,
                data,
                acl: Some(vec![AclEntry::OPEN]),
                mode: CreateMode::PERSISTENT,
            }),
            false => Write::SetData(SetDataRequest {
                path,
                data,
                version: ANY_VERSION,
            }),
        };
        let header = TxnHeader {
            session: SessionId(1),
            cxid: 1,
            zxid: self.last().next(),
            time_ms: self.last().next().0,
        };
        let requester = Requester {
            credentials: &Credentials::default(),
            session: Ok(()),
            membership: Ok(&[]),
        };
        let staged = (self.tree).prepare(header, &requester, Ok(write), &mut BytesMut::new());
        let (staged, mut block) = (staged.unwrap(), UndoBlock::new(&self.tree, self.last()));
        block.add(&self.tree, &staged, &Author::default());
        let tree = self.tree.tree().clone();
        self.tree.publish(&mut tree.write(), staged);
        self.values.push(value);
        block
    }

    fn write_value(&mut self, value: Vec<u8>) {
        let block = self.apply(value);
        self.writer
            .append(&block, LIMITS, self.now, &mut || {})
            .unwrap();
    }

    fn write(&mut self, count: usize, bytes: usize) {
        for _ in 0..count {
            let random = StdRng::seed_from_u64(self.values.len() as u64);
            self.write_value(random.random_iter().take(bytes).collect());
        }
    }

    fn ranges(&self) -> Vec<(i64, i64)> {
        let ranges = HistoryFiles::open(&self.config).unwrap().ranges();
        ranges.iter().map(|it| (it.after.0, it.through.0)).collect()
    }

    /// Whatever is read must be what was written.
    fn read(&self, after: i64, through: i64) -> Result<(), StoreError> {
        let files = HistoryFiles::open(&self.config)?;
        let mut scan = Scan::new(&Subtree::node("/a"), Zxid(after), Zxid(through));
        let mut expected = (after..through).rev();
        while scan.through > scan.after {
            let page = files.scan(&scan)?;
            for record in page.records {
                let before = expected.next().unwrap();
                assert_eq!(record.zxid.0, before + 1);
                if let Undo::Patch(_, old) = record.undo {
                    assert_eq!(old.data.unwrap(), self.values[before as usize - 1]);
                }
            }
            (scan.through, scan.skip) = page.next;
        }
        assert_eq!(expected.next(), None);
        Ok(())
    }

    fn paths(&self) -> Vec<std::path::PathBuf> {
        let files = HistoryFiles::open(&self.config).unwrap().files;
        files.into_iter().map(|it| it.path).collect()
    }

    fn bytes_on_disk(&self) -> u64 {
        let files = fs::read_dir(directory_of(&self.config)).unwrap();
        files.map(|it| it.unwrap().metadata().unwrap().len()).sum()
    }

    fn reopen(&mut self, last_logged: Zxid) {
        self.writer = HistoryWriter::open(&self.config, last_logged);
    }
}

#[test]
fn the_oldest_files_give_way_to_the_budget() {
    let mut rig = Rig::new();
    for _ in 0..300 {
        rig.write(1, 10_000);
        assert!(rig.bytes_on_disk() <= LIMITS.max_bytes);
    }
    assert_eq!(rig.bytes_on_disk(), rig.writer.bytes());
    let [(after, 300)] = rig.ranges()[..] else {
        panic!("{:?}", rig.ranges())
    };
    assert!((195..=210).contains(&after), "{after}");
    assert_eq!(rig.writer.since_ms(), Some(after));
    rig.read(after, 300).unwrap();
    rig.read(after - 1, 300).unwrap_err();
}

#[test]
fn values_are_compressed_and_may_span_chunks() {
    let mut rig = Rig::new();
    (0..20).for_each(|it| rig.write_value(vec![it; 63_990 + 20_000 * usize::from(it)]));
    assert!(rig.bytes_on_disk() < 50_000);
    rig.read(0, 20).unwrap();
}

#[test]
fn an_idle_history_expires_and_keeps_its_place() {
    let mut rig = Rig::new();
    rig.write(3, 10);
    for hour in 1..=26 {
        rig.writer.expire(LIMITS, rig.now + hour * HOUR).unwrap();
        assert_eq!(rig.ranges(), [if hour <= 24 { (0, 3) } else { (3, 3) }]);
    }
    assert_eq!(rig.writer.since_ms(), Some(3));
    rig.write(2, 10);
    rig.read(3, 5).unwrap();
}

#[test]
fn a_lost_block_leaves_a_gap_that_no_scan_crosses() {
    let mut rig = Rig::new();
    rig.write(3, 10);
    rig.apply(Vec::new());
    rig.write(2, 10);
    assert_eq!(rig.ranges(), [(0, 3), (4, 6)]);
    rig.read(0, 6).unwrap_err();
    rig.read(0, 3).and(rig.read(4, 6)).unwrap();
}

#[test]
fn a_block_beyond_the_budget_is_left_out() {
    let mut rig = Rig::new();
    rig.write_value(vec![0; 1_900_000]);
    rig.write(1, 1_900_000);
    assert_eq!(
        rig.ranges(),
        [(0, 2)],
        "it is the compressed length that counts"
    );
    let block = rig.apply(Vec::new());
    let refusal = rig.writer.append(&block, LIMITS, rig.now, &mut || {});
    assert!(refusal.unwrap_err().to_string().contains("no room"));
    rig.write(2, 10);
    assert_eq!(rig.ranges().pop(), Some((3, 5)));
    assert!(rig.bytes_on_disk() == rig.writer.bytes() && rig.writer.bytes() < 100_000);
}

#[test]
fn a_file_that_cannot_be_read_costs_no_other() {
    let mut rig = Rig::new();
    rig.write(3, 10);
    let unreadable = crate::store::files::path_of(&directory_of(&rig.config), 9);
    fs::create_dir(&unreadable).unwrap();
    rig.reopen(rig.last());
    fs::remove_dir(&unreadable).unwrap();
    rig.write(2, 10);
    rig.read(0, 5).unwrap();
}

#[test]
fn a_purge_that_has_failed_can_be_repeated() {
    let mut rig = Rig::new();
    rig.write(3, 10);
    let undeletable = crate::store::files::path_of(&directory_of(&rig.config), 0);
    fs::create_dir(&undeletable).unwrap();
    rig.writer.purge().unwrap_err();
    fs::remove_dir(&undeletable).unwrap();
    rig.writer.purge().unwrap();
    assert_eq!(rig.bytes_on_disk(), 0);
}

#[test]
fn the_history_of_a_tree_that_is_set_aside_goes_with_that_of_earlier_trees() {
    let (mut rig, mut other) = (Rig::new(), Rig::new());
    rig.write(3, 10);
    other.write(5, 10);
    let block = other.apply(Vec::new());
    rig.writer
        .append(&block, LIMITS, rig.now, &mut || {})
        .unwrap();
    assert_eq!(rig.ranges(), [(0, 3), (5, 6)]);
    let aside =
        crate::store::layout::set_aside_directory(&rig.config.data_dir, block.tree_number());
    fs::create_dir(aside).unwrap();
    rig.reopen(Zxid(100));
    assert_eq!(rig.ranges(), []);
}

#[test]
fn what_the_log_has_lost_is_dropped() {
    let mut rig = Rig::new();
    rig.write(30, 10_000);
    rig.reopen(Zxid(12));
    assert_eq!(rig.ranges(), [(0, 12)]);
    rig.read(0, 12).unwrap();
}

#[test]
fn a_purge_outlasts_a_restart() {
    let mut rig = Rig::new();
    rig.write(5, 1000);
    rig.writer.purge().unwrap();
    rig.writer.expire(LIMITS, rig.now).unwrap();
    rig.reopen(rig.last());
    assert_eq!(rig.ranges(), [(5, 5)]);
    assert!(rig.bytes_on_disk() < 100);
}

#[test]
fn a_tail_that_is_torn_anywhere_is_dropped_whole_blocks_at_a_time() {
    let mut rig = Rig::new();
    rig.write(4, 20);
    let path = rig.paths().pop().unwrap();
    let whole = fs::read(&path).unwrap();
    for index in (file::FILE_HEADER_BYTES..whole.len()).step_by(7) {
        let mut holed = whole.clone();
        holed[index] ^= 1;
        for torn in [&whole[..index], &holed] {
            fs::write(&path, torn).unwrap();
            rig.reopen(rig.last());
            let [(0, through @ 0..4)] = rig.ranges()[..] else {
                panic!("{:?}", rig.ranges())
            };
            rig.read(0, through).unwrap();
        }
    }
}

#[test]
fn damage_to_any_byte_gives_an_error_or_the_right_records() {
    let mut rig = Rig::new();
    rig.write(3, 300);
    rig.reopen(rig.last());
    rig.write(1, 10);
    let path = rig.paths().remove(0);
    let whole = fs::read(&path).unwrap();
    let is_noticed = |index: &usize| {
        let mut damaged = whole.clone();
        damaged[*index] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        rig.read(0, 4).is_err()
    };
    assert_eq!((0..whole.len()).filter(is_noticed).count(), whole.len());
}
