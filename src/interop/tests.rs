//! Files that no living Java server writes: old formats, damage and holes.

use std::fs;
use std::path::PathBuf;

use adler2::adler32_slice;
use jute::{
    AclEntry, CloseSessionTxn, CreateTxn, Encode, Epoch, NewNode, Permissions, RawTxn, SessionId,
    SnapshotNode, StoredStat, Txn, TxnBody, TxnDigest, TxnHeader, Zxid,
};
use tempfile::TempDir;

use super::*;
use crate::config::Config;
use crate::tree::undo::PastTree;
use crate::tree::{self, ImageReader, Lifetime, NodeImage, Subtree};

const SESSION: SessionId = SessionId(7);
const NEXT_EPOCH: i64 = 0x1_0000_0001;
const UNLISTED_ACL: &str = "/unlisted";
const MEMBERS: &str = "server.1=127.0.0.1:1:2\nserver.2=127.0.0.1:3:4\n";

struct DataDir(TempDir, Config);

impl DataDir {
    fn with(mut config: Config) -> Self {
        let directory = TempDir::new().unwrap();
        config.storage.data_dir = directory.path().into();
        config.storage.data_log_dir = directory.path().into();
        config.clients.address.as_mut().unwrap().host = Some("127.0.0.1".into());
        let dir = Self(directory, config);
        fs::create_dir(dir.path("")).unwrap();
        dir.write("snapshot.0", snapshot(&[], &[]));
        dir
    }

    fn new(settings: &str) -> Self {
        Self::with(Config::for_tests(settings))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("version-2").join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn contents(&self) -> anyhow::Result<source::Contents> {
        let source = Source::of_server(&self.1.storage)?;
        source.expect("there is data").verify(&self.1)
    }

    /// The nodes outside `/zookeeper`, after a conversion.
    fn nodes(&self) -> Vec<(String, NodeImage)> {
        open(&self.1).unwrap();
        let tree = self.contents().unwrap().tree;
        let nodes = ImageReader::new(&*tree).nodes(&Subtree::whole("/"));
        let mut nodes = Vec::from_iter(nodes.map(Result::unwrap));
        nodes.retain(|(path, _)| !path.starts_with("/zookeeper"));
        nodes
    }

    fn paths(&self) -> Vec<String> {
        self.nodes().into_iter().map(|(path, _)| path).collect()
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let refusal = format!("{:#}", open(&self.1).err().expect("a refusal"));
        assert!(refusal.contains(cause), "{refusal}");
    }

    /// A snapshot as we write one, with both trailers.
    fn backup(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_snapshot(&*self.contents().unwrap().tree, &self.1.rules, &mut bytes).unwrap();
        bytes
    }
}

fn owned_by(ephemeral_owner: i64) -> StoredStat {
    StoredStat {
        ephemeral_owner,
        ..StoredStat::default()
    }
}

/// As 3.4 writes one: no `/zookeeper/config`, and no trailers.
fn snapshot(sessions: &[SessionId], nodes: &[(&str, StoredStat)]) -> Vec<u8> {
    let mut bytes = b"ZKSN\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xff".to_vec();
    let sessions: Vec<_> = sessions.iter().map(|session| (session, 30_000)).collect();
    (sessions, 0).encode(&mut bytes);
    let reserved = ["", "/zookeeper", "/zookeeper/quota"].map(|path| (path, owned_by(0)));
    for &(path, stat) in reserved.iter().chain(nodes) {
        let node = SnapshotNode {
            path: path.into(),
            data: Some(&[]),
            acl: if path == UNLISTED_ACL { 9 } else { -1 },
            stat,
        };
        node.encode(&mut bytes);
    }
    "/".encode(&mut bytes);
    (u64::from(adler32_slice(&bytes)), "/").encode(&mut bytes);
    bytes
}

fn txn(zxid: i64, body: TxnBody) -> Vec<u8> {
    let header = TxnHeader {
        session: SESSION,
        cxid: 1,
        zxid: Zxid(zxid),
        time_ms: 1,
    };
    let digest = None;
    Txn {
        header,
        body,
        digest,
    }
    .to_bytes()
}

/// The transaction that creates `/<zxid in hex>`.
fn create(zxid: i64) -> Vec<u8> {
    let node = NewNode {
        path: format!("/{zxid:x}").into(),
        data: None,
        acl: vec![AclEntry::OPEN],
    };
    let body = CreateTxn {
        node,
        ephemeral: false,
        parent_cversion: -1,
    };
    txn(zxid, TxnBody::Create(body))
}

fn log_of(txns: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut bytes = log::HEADER.to_vec();
    for txn in txns {
        log::write_record(&RawTxn::new(txn.into()).unwrap(), &mut bytes).unwrap();
    }
    bytes
}

fn creates(zxids: impl IntoIterator<Item = i64>) -> Vec<u8> {
    log_of(zxids.into_iter().map(create))
}

#[test]
fn the_oldest_transactions_are_read() {
    let dir = DataDir::new("");
    dir.write(
        "snapshot.0",
        snapshot(&[SESSION], &[("/e", owned_by(SESSION.0))]),
    );
    let without_cversion = |zxid| create(zxid).split_last_chunk::<4>().unwrap().0.to_vec();
    let close = txn(3, TxnBody::CloseSession(CloseSessionTxn { paths: None }));
    dir.write(
        "log.1",
        log_of([without_cversion(1), without_cversion(2), close]),
    );
    let nodes = dir.nodes();
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|it| &it.0)),
        ["/", "/1", "/2"]
    );
    // Twice the two creations, less the three children.
    assert_eq!(nodes[0].1.client_stat().cversion, 1);
}

#[test]
fn a_session_that_ends_during_an_old_snapshot_raises_its_parents_pzxid() {
    let dir = DataDir::new("");
    let ephemeral = |zxid, path: &'static str| {
        let node = NewNode {
            path: path.into(),
            data: None,
            acl: vec![AclEntry::OPEN],
        };
        let body = CreateTxn {
            node,
            ephemeral: true,
            parent_cversion: 1,
        };
        txn(zxid, TxnBody::Create(body))
    };
    let (created, deleted) = (ephemeral(2, "/q/e"), TxnBody::Delete("/q/e".into()));
    let close = TxnBody::CloseSession(CloseSessionTxn { paths: None });
    dir.write("log.1", log_of([ephemeral(1, "/p/e"), created]));
    dir.write("log.3", log_of([txn(3, deleted), txn(4, close)]));
    let parents = [("/p", owned_by(0)), ("/q", owned_by(0))];
    dir.write("snapshot.2", snapshot(&[SESSION], &parents));
    let pzxids = Vec::from_iter(dir.nodes().iter().map(|it| it.1.stat.pzxid));
    assert_eq!(pzxids[1..], [Zxid(4), Zxid(3)]);
}

#[test]
fn the_ttl_nodes_of_3_5_3_are_kept_or_refused() {
    let dirs = ["", "extendedTypesEnabled=true\nemulate353TTLNodes=true"].map(DataDir::new);
    for dir in &dirs {
        let nodes = [
            ("/c", owned_by(i64::MIN)),
            ("/t", owned_by(i64::MIN | 5000)),
        ];
        dir.write("snapshot.0", snapshot(&[], &nodes));
    }
    dirs[0].assert_refused("emulate353TTLNodes");
    let lifetimes = Vec::from_iter(dirs[1].nodes().iter().map(|it| it.1.lifetime()));
    assert_eq!(
        lifetimes[1..],
        [Lifetime::Container, Lifetime::Ttl { ms: 5000 }]
    );
}

#[test]
fn an_ephemeral_without_a_session_gets_one_that_expires() {
    let dir = DataDir::new("");
    dir.write("snapshot.0", snapshot(&[], &[("/e", owned_by(9))]));
    let tree = PastTree::new(open(&dir.1).unwrap().tree).unwrap();
    assert_eq!(tree.sessions().unwrap(), [(SessionId(9), 1)].into());
    assert_eq!(tree.ephemerals().unwrap()[&SessionId(9)], ["/e"]);
}

#[test]
fn a_node_whose_acl_java_has_lost_is_open_to_nobody() {
    let dir = DataDir::new("");
    dir.write("snapshot.0", snapshot(&[], &[(UNLISTED_ACL, owned_by(0))]));
    for _ in 0..2 {
        let (_, node) = dir.nodes().pop().unwrap();
        let granted = Vec::from_iter(node.acl_entries().iter().map(|it| it.permissions));
        assert_eq!(granted, [Permissions::NONE]);
        export(&dir.1).unwrap();
    }
}

#[test]
fn a_lone_snapshot_without_a_digest_is_refused_if_it_shows_a_mix_of_states() {
    let at_2 = StoredStat {
        mzxid: Zxid(2),
        ..owned_by(0)
    };
    for (name, node, evidence) in [
        ("snapshot.2", ("/n", at_2), None),
        ("backup", ("/n", owned_by(SESSION.0)), None),
        ("snapshot.1", ("/n", at_2), Some("the zxid in its name")),
        ("backup", ("/n", owned_by(9)), Some("a session")),
        ("backup", (UNLISTED_ACL, at_2), Some("an ACL")),
    ] {
        let (source, dir) = (DataDir::new(""), DataDir::new(""));
        source.write(name, snapshot(&[SESSION], &[node]));
        let import = |allow_fuzzy| {
            let options = RestoreOptions {
                stands_alone: true,
                replace: true,
                epoch: None,
                allow_fuzzy,
            };
            restore(&dir.1, &Source::Snapshot(source.path(name)), &options)
        };
        if let Some(evidence) = evidence {
            let refusal = import(false).unwrap_err().to_string();
            assert!(refusal.contains(evidence), "{refusal}");
        }
        import(evidence.is_some()).unwrap();
    }
}

#[test]
fn our_own_backup_of_a_lost_acl_is_not_fuzzy() {
    let dir = DataDir::new("");
    dir.write("snapshot.0", snapshot(&[], &[(UNLISTED_ACL, owned_by(0))]));
    dir.write("backup", dir.backup());
    let temp_tree = crate::store::TempTree::create(&dir.1.storage).unwrap();
    let loaded = Source::Snapshot(dir.path("backup")).load(temp_tree.tree.clone(), &dir.1);
    assert_eq!(loaded.unwrap().fuzziness, None);
}

#[test]
fn logs_without_a_snapshot_need_trust() {
    let dirs = ["", "snapshot.trust.empty=true"].map(DataDir::new);
    for dir in &dirs {
        fs::remove_file(dir.path("snapshot.0")).unwrap();
        dir.write("log.1", creates([1]));
    }
    dirs[0].assert_refused("snapshot.trust.empty");
    assert_eq!(dirs[1].paths(), ["/", "/1"]);
}

/// The zxids in a log file.
fn read_log(dir: &DataDir, bytes: &[u8]) -> anyhow::Result<Vec<i64>> {
    dir.write("log.1", bytes);
    let mut zxids = Vec::new();
    Source::Log(dir.path("log.1")).visit_log(&dir.1, |txn| {
        zxids.push(txn.zxid.0);
        Ok(())
    })?;
    Ok(zxids)
}

#[test]
fn a_log_may_be_torn_anywhere() {
    let (dir, whole, first) = (DataDir::new(""), creates(1..=2), creates([1]).len());
    for length in first..whole.len() {
        for padding in [0, 500] {
            let bytes = [&whole[..length], &vec![0; padding]].concat();
            assert_eq!(read_log(&dir, &bytes).unwrap(), [1], "{length}");
        }
    }
}

#[test]
fn damage_before_the_last_record_is_never_taken_for_the_end() {
    let (dir, whole) = (DataDir::new(""), [creates(1..=3), vec![0; 500]].concat());
    let second = creates([1]).len()..creates(1..=2).len();
    let flipped = second.clone().flat_map(|offset| {
        [1, 0x80].map(|bit| {
            let mut bytes = whole.clone();
            bytes[offset] ^= bit;
            bytes
        })
    });
    let mut zeroed = whole.clone();
    zeroed[second.clone()].fill(0);
    for bytes in flipped.chain([zeroed]) {
        let refusal = read_log(&dir, &bytes).unwrap_err().to_string();
        let expected = format!("log.1: the log cannot be read at offset {}", second.start);
        assert!(refusal.contains(&expected), "{refusal}");
    }
}

#[test]
fn no_cut_or_changed_snapshot_passes() {
    let dir = DataDir::new("");
    dir.write("log.1", creates(1..=2));
    let whole = dir.backup();
    let verify = |bytes: &[u8]| {
        dir.write("backup", bytes);
        snapshot::SnapshotFile::verify(&dir.path("backup"), &dir.1.rules)
    };
    let without_trailers = [whole.len(), whole.len() - 21, whole.len() - 54];
    for length in 0..=whole.len() {
        match verify(&whole[..length]) {
            Ok(_) => assert!(without_trailers.contains(&length), "{length}"),
            Err(failure) => assert!(failure.is_incomplete && !without_trailers.contains(&length)),
        }
    }
    for offset in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[offset] ^= 1;
        let error = verify(&bytes).err().expect("damage passed").error;
        assert!(error.to_string().contains("offset"), "{error}");
    }
}

#[test]
fn a_damaged_snapshot_is_refused_and_an_unfinished_one_skipped() {
    let dir = DataDir::new("");
    dir.write("log.1", creates(1..=2));
    let mut bytes = snapshot(&[], &[("/1", owned_by(0))]);
    let length = bytes.len();
    bytes[length - 30] ^= 1;
    dir.write("snapshot.1", &bytes);
    dir.assert_refused("snapshot.1: the snapshot cannot be read at offset");
    bytes[length / 2..].fill(0);
    dir.write("snapshot.1", &bytes);
    dir.write("log.3", []);
    assert_eq!(dir.paths(), ["/", "/1", "/2"]);
}

#[test]
fn a_damaged_snapshot_is_skipped_only_if_the_logs_hold_all_of_it() {
    let dir = DataDir::new("");
    dir.write("log.1", creates(1..=3));
    let whole = dir.backup();
    // The seal between the trailers vouches for both.
    let shared_seal = whole.len() - 34..whole.len() - 21;
    for offset in (0..whole.len()).step_by(7) {
        let mut bytes = whole.clone();
        bytes[offset] ^= 1;
        // It was begun at 2, and took in a later write.
        dir.write("snapshot.2", bytes);
        dir.write("log.1", creates(1..=3));
        let outcome = dir.contents();
        assert_eq!(outcome.is_ok(), !shared_seal.contains(&offset), "{offset}");
        dir.write("log.1", creates(1..=2));
        if let Err(refusal) = dir.contents() {
            assert!(refusal.to_string().contains("move this snapshot away"));
        } else {
            panic!("a write is lost with damage at {offset}");
        }
    }
}

#[test]
fn a_snapshot_that_shows_nothing_needs_the_log_that_was_begun_with_it() {
    let dir = DataDir::new("");
    dir.write("snapshot.2", [0x55; 500]);
    dir.write("log.1", creates(1..=2));
    dir.assert_refused("not show its last transaction");
    dir.write("log.4", creates([4]));
    dir.assert_refused("transaction 0x4 follows 0x2");
    dir.write("log.3", creates([3]));
    assert_eq!(dir.paths(), ["/", "/1", "/2", "/3", "/4"]);
}

/// The zxids show no gap where the snapshot ends an epoch.
#[test]
fn no_log_stands_in_for_a_snapshot_that_came_from_a_leader() {
    for name in ["snapshot.5", "snapshot.100000000"] {
        let dir = DataDir::new("");
        dir.write("log.1", creates(1..=2));
        dir.write(name, [0x55; 500]);
        dir.write("log.100000001", creates([0x1_0000_0001]));
        dir.assert_refused("cannot stand in for it");
    }
}

/// A log that begins the next epoch, with the digest of a history that had the zxids 1 and 2.
fn next_epochs_log() -> Vec<u8> {
    let whole = DataDir::new("");
    whole.write("log.1", creates([1, 2, NEXT_EPOCH]));
    let summary = tree::summary(&*whole.contents().unwrap().tree).unwrap();
    let digest = (TxnDigest::VERSION, summary.digest);
    log_of([[create(NEXT_EPOCH), digest.to_bytes()].concat()])
}

#[test]
fn only_a_digest_lets_the_logs_of_several_epochs_stand_in_for_a_snapshot() {
    let mut dir = DataDir::new("");
    dir.1.storage.ignore_digest_mismatch = true;
    dir.write("snapshot.100000001", [0x55; 500]);
    dir.write("log.100000001", creates([NEXT_EPOCH]));
    dir.write("log.100000002", creates([NEXT_EPOCH + 1]));
    dir.assert_refused("no digest shows");
    dir.write("log.100000001", next_epochs_log());
    dir.write("log.1", creates([1]));
    dir.assert_refused("no digest shows");
    dir.write("log.1", creates([1, 2]));
    assert_eq!(dir.paths().len(), 5);
}

#[test]
fn a_snapshot_of_an_unknown_version_is_not_taken_for_damage() {
    let (dir, mut bytes) = (DataDir::new(""), b"ZKSN\0\0\0\x03 and so on".to_vec());
    (u64::from(adler32_slice(&bytes)), "/").encode(&mut bytes);
    dir.write("snapshot.1", bytes);
    dir.write("log.1", creates([1]));
    dir.write("log.2", creates([2]));
    dir.assert_refused("snapshot of version 2");
}

#[test]
fn repeats_are_passed_over_and_holes_refused() {
    let dir = DataDir::new("");
    dir.write("log.1", creates(1..=2));
    dir.write("log.4", creates([4]));
    dir.assert_refused("transaction 0x4 follows 0x2");
    dir.write("log.2", creates(2..=3));
    assert_eq!(dir.paths(), ["/", "/1", "/2", "/3", "/4"]);
}

#[test]
fn only_the_digest_shows_that_the_end_of_an_epoch_is_missing() {
    for config in [Config::for_tests(""), Config::for_member(1, MEMBERS)] {
        let mut dir = DataDir::with(config);
        dir.write("log.1", creates([1, 2]));
        dir.write("log.100000001", next_epochs_log());
        dir.contents().unwrap();
        dir.write("log.1", creates([1]));
        dir.assert_refused("does not match Java's digest");
        dir.1.storage.ignore_digest_mismatch = true;
        assert_eq!(dir.paths(), ["/", "/1", "/100000001"]);
    }
}

#[test]
fn a_member_keeps_its_epochs_and_leaves_open_what_no_node_shows() {
    let dir = DataDir::with(Config::for_member(1, MEMBERS));
    let from_the_future = StoredStat {
        mzxid: Zxid(2),
        ..owned_by(0)
    };
    dir.write("snapshot.0", snapshot(&[], &[("/2", from_the_future)]));
    dir.write("log.1", creates([1]));
    dir.assert_refused("parts of later transactions");
    dir.write("log.1", creates(1..=4));
    dir.write("acceptedEpoch", "five");
    dir.assert_refused("acceptedEpoch: it must hold a decimal number");
    dir.write("acceptedEpoch", "5\r\n");
    dir.write("currentEpoch", "4");
    for _ in 0..2 {
        let log = open(&dir.1).unwrap().log;
        assert_eq!((log.committed(), log.last()), (Zxid(2), Zxid(4)));
        assert_eq!(log.epochs(), (Epoch(5), Epoch(4)));
        drop(log);
        assert_eq!(export(&dir.1).unwrap(), Some(Zxid(4)));
        assert!(dir.path("snapshot.2").exists());
    }
}

/// `check` beside a running Java once refused a snapshot whose log began after the listing.
#[test]
fn a_log_that_is_begun_during_the_read_is_replayed() {
    let (dir, mut stat) = (DataDir::new(""), owned_by(0));
    stat.mzxid = Zxid(2);
    dir.write("log.1", creates([1]));
    dir.write("snapshot.0", snapshot(&[], &[("/2", stat)]));
    let java = directory::JavaDirectories::of(&dir.1.storage);
    let found = java.list().unwrap();
    dir.write("log.2", creates([2]));
    let import = load::begin_import(tree::MemoryStorage::initialized(), &dir.1).unwrap();
    let loaded = load::load_directories(&java, &found, import, load::LogTail::Committed, &dir.1);
    assert_eq!(loaded.unwrap().base, Zxid(2));
}

#[test]
fn a_log_that_lags_behind_a_new_snapshot_is_waited_for() {
    let (dir, mut stat) = (DataDir::new(""), owned_by(0));
    stat.mzxid = Zxid(2);
    dir.write("log.1", creates([1]));
    dir.write("snapshot.0", snapshot(&[], &[("/2", stat)]));
    dir.write("later", creates([1, 2]));
    std::thread::scope(|scope| {
        let check = scope.spawn(|| dir.contents().map(drop));
        // Only time can show that the check does not give up.
        std::thread::sleep(std::time::Duration::from_secs(1));
        assert!(!check.is_finished());
        fs::rename(dir.path("later"), dir.path("log.1")).unwrap();
        check.join().unwrap().unwrap();
    });
}

#[test]
fn a_snapshot_that_is_finished_during_the_read_counts_as_incomplete() {
    let (dir, whole) = (DataDir::new(""), snapshot(&[], &[]));
    dir.write("snapshot.0", &whole[..50]);
    let found = directory::JavaDirectories::of(&dir.1.storage).list();
    let file = &found.unwrap().snapshots[0];
    let failure = snapshot::SnapshotFile::verify(&file.path, &dir.1.rules).err();
    dir.write("snapshot.0", whole);
    let diagnosis = damage::diagnose(file, failure.unwrap());
    assert!(matches!(diagnosis, damage::Diagnosis::Incomplete(_)));
}

#[test]
fn epochs_without_a_history_give_no_vote() {
    let dir = DataDir::with(Config::for_member(1, MEMBERS));
    fs::remove_file(dir.path("snapshot.0")).unwrap();
    dir.write("currentEpoch", "4");
    let log = open(&dir.1).unwrap().log;
    assert_eq!(
        (log.is_initialized(), log.epochs()),
        (false, (Epoch(4), Epoch(0)))
    );
    drop(log);
    let refusal = export(&dir.1).unwrap_err().to_string();
    assert!(refusal.contains("no history yet"), "{refusal}");
}

#[test]
fn data_that_has_gone_is_not_taken_for_a_new_server() {
    let dir = DataDir::new("");
    open(&dir.1).unwrap();
    export(&dir.1).unwrap();
    fs::rename(dir.path(""), dir.0.path().join("away")).unwrap();
    dir.assert_refused("exported to here and is gone");

    fs::rename(dir.0.path().join("away"), dir.path("")).unwrap();
    open(&dir.1).unwrap();
    for name in [crate::store::TREES, crate::store::LOG] {
        fs::remove_dir_all(dir.0.path().join(name)).unwrap();
    }
    dir.assert_refused("Ironkeeper has served from here");
}

#[test]
fn files_copied_in_behind_the_fence_are_a_second_history() {
    let dir = DataDir::new("");
    open(&dir.1).unwrap();
    dir.write("snapshot.0", snapshot(&[], &[]));
    dir.assert_refused("both Java ZooKeeper and Ironkeeper have written");
}

#[test]
fn logs_beside_the_snapshots_need_to_belong_there() {
    let mut dir = DataDir::new("");
    dir.write("log.1", creates([1]));
    dir.1.storage.data_log_dir = dir.0.path().join("elsewhere");
    dir.assert_refused("are dataDir and dataLogDir right?");
}
