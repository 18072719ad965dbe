use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::config::Config;
use crate::tree::{Batch, Records};

/// A place for data directories.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn open_with(&self, data: &str, log: &str, settings: &str) -> Result<Store, StoreError> {
        Directories::lock(&StorageConfig {
            data_dir: self.path(data),
            data_log_dir: self.path(log),
            ..Config::for_tests(settings).storage
        })?
        .open()
    }

    fn open(&self) -> Store {
        self.open_with("data", "log", "").unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A refused start must name its cause, and leave every file's contents as they were.
    #[track_caller]
    fn assert_refused(&self, data: &str, log: &str, cause: &str) {
        let before = contents(self.0.path());
        let error = self.open_with(data, log, "").err().expect("a refusal");
        assert!(contents(self.0.path()) == before, "a file has changed");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Of every file below a directory, except our locks.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(contents(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files.retain(|path, _| !path.ends_with("lock"));
    files
}

#[test]
fn a_cached_read_gives_the_record_or_would_block() {
    let machine = Machine::new();
    let written = machine.open().tree.write(batch(&[("key", Some("value"))]));
    written.unwrap();
    let tree = machine.open().tree;
    let cold = tree.get_cached(b"key");
    assert!(
        matches!(cold, Err(crate::tree::StorageError::WouldBlock)),
        "{cold:?}"
    );
    for (key, value) in [("key", Some(b"value".to_vec())), ("absent", None)] {
        assert_eq!(tree.get(key.as_bytes()).unwrap(), value);
        assert_eq!(tree.get_cached(key.as_bytes()).unwrap(), value);
    }
}

#[test]
fn most_reads_of_many_keys_leave_the_block_cache_alone() {
    let (machine, value) = (Machine::new(), "x".repeat(1000));
    let keys = Vec::from_iter((0..1024).map(|number| format!("key{number:04}")));
    let records = Vec::from_iter(keys.iter().map(|key| (&**key, Some(&*value))));
    machine.open().tree.write(batch(&records)).unwrap();
    let tree = machine.open().tree;
    let keys = Vec::from_iter(keys.into_iter().map(String::into_bytes));
    for some in keys.chunks(64) {
        assert!(tree.get_many(some).unwrap().iter().all(Option::is_some));
    }
    let cached = keys.iter().filter(|it| tree.get_cached(it).is_ok()).count();
    assert!((200..500).contains(&cached), "{cached} are cached");
}

fn batch(records: &[(&str, Option<&str>)]) -> Batch {
    records
        .iter()
        .map(|&(key, value)| (key.into(), value.map(Vec::from)))
        .collect()
}

fn scan(records: &dyn Records, prefix: &str, from: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        found.push(format!("{}={}", key.escape_ascii(), value.escape_ascii()));
        Ok(true)
    };
    let [prefix, from] = [prefix, from].map(str::as_bytes);
    records.scan(prefix, from, &mut visit).unwrap();
    found
}

#[test]
fn a_written_batch_is_in_the_files_before_the_store_is_closed() {
    let machine = Machine::new();
    let store = machine.open();
    for records in [
        [("x1", Some("gone")), ("x2", Some("old"))],
        [("x1", None), ("x2", Some("new"))],
    ] {
        store.tree.write(batch(&records)).unwrap();
    }
    // RocksDB flushes as it closes, so only a copy shows what a crash would leave.
    let copy = Machine::new();
    for (path, bytes) in contents(machine.0.path()) {
        let path = copy.0.path().join(path.strip_prefix(&machine.0).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(scan(&*copy.open().tree, "x", "x"), ["x2=new"]);
}

#[test]
fn scans_keep_to_their_prefix_and_snapshots_to_their_time() {
    let machine = Machine::new();
    let store = machine.open();
    let records = ["w", "x1", "x2", "y"].map(|key| (key, Some("old")));
    store.tree.write(batch(&records)).unwrap();
    let snapshot = store.tree.snapshot();
    let changes = [("x1", None), ("x3", Some("new"))];
    store.tree.write(batch(&changes)).unwrap();

    assert_eq!(scan(&*snapshot, "x", "x"), ["x1=old", "x2=old"]);
    assert_eq!(snapshot.get(b"x3").unwrap(), None);
    assert_eq!(scan(&*store.tree, "x", "x"), ["x2=old", "x3=new"]);
    assert_eq!(scan(&*store.tree, "x", "x3"), ["x3=new"]);
}

#[test]
fn a_second_server_is_refused_until_the_first_is_gone() {
    let machine = Machine::new();
    let first = machine.open();
    for (data, log) in [("data", "log"), ("data", "other"), ("other", "log")] {
        machine.assert_refused(data, log, "in use by another server");
    }
    drop(first);
    machine.open();
}

#[test]
fn the_tree_and_the_log_can_share_a_directory() {
    let machine = Machine::new();
    let trees = [(); 2].map(|()| machine.open_with("both", "both", "").unwrap().log.tree());
    assert!(trees[0].is_some() && trees[0] == trees[1]);
}

#[test]
fn an_unknown_format_is_refused_untouched() {
    let machine = Machine::new();
    machine.open();
    let manifest = machine.path("log").join(LOG).join("manifest");
    let mut bytes = fs::read(&manifest).unwrap();
    bytes[8..12].copy_from_slice(&999_i32.to_be_bytes());
    fs::write(manifest, bytes).unwrap();
    machine.assert_refused("data", "log", "format version 999");
}

#[test]
fn a_tree_and_a_log_are_refused_without_each_other() {
    let machine = Machine::new();
    machine.open();
    machine.open_with("other-data", "other-log", "").unwrap();
    for (data, log, hint) in [
        ("data", "empty", "is dataLogDir right?"),
        ("empty", "log", "is dataDir right?"),
        ("other-data", "log", "is dataDir right?"),
    ] {
        machine.assert_refused(data, log, hint);
    }
    machine.open();
}

#[test]
fn segments_without_a_manifest_are_refused() {
    let machine = Machine::new();
    machine.open();
    fs::remove_file(machine.path("log").join(LOG).join("manifest")).unwrap();
    machine.assert_refused("data", "log", "manifest: it is missing");
}

#[test]
fn a_first_start_that_was_cut_short_is_begun_again() {
    let machine = Machine::new();
    let logs = machine.path("log").join(LOG);
    fs::create_dir_all(&logs).unwrap();
    Log::create(&logs).unwrap();
    fs::create_dir_all(files::path_of(&machine.path("data").join(TREES), 7)).unwrap();
    assert_eq!(machine.open().log.last(), jute::Zxid::ZERO);
}

#[test]
fn without_autocreate_the_directories_must_exist() {
    let machine = Machine::new();
    let open = || machine.open_with("data", "log", "datadir.autocreate=false");
    for directory in ["data", "log"].map(|name| machine.path(name)) {
        let refusal = open().err().expect("a refusal").to_string();
        let expected = format!("{}: it does not exist", directory.display());
        assert!(refusal.starts_with(&expected), "{refusal}");
        fs::create_dir(directory).unwrap();
    }
    open().unwrap();
}

fn tree_directory(machine: &Machine, store: &Store) -> PathBuf {
    files::path_of(&machine.path("data").join(TREES), store.tree.number())
}

fn files_ending(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = directory.read_dir().unwrap().map(|it| it.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|it| it.extension() == Some(extension.as_ref())));
    paths.sort();
    paths
}

#[test]
fn a_batch_that_is_not_committed_is_never_seen_and_leaves_no_file() {
    let machine = Machine::new();
    let store = machine.open();
    let directory = tree_directory(&machine, &store);
    store.tree.begin().unwrap().put(b"x", Some(b"")).unwrap();
    assert_eq!(files_ending(&directory, "staged").len(), 1);
    drop(store);
    assert_eq!(machine.open().tree.get(b"x").unwrap(), None);
    assert_eq!(files_ending(&directory, "staged").len(), 0);
}

/// RocksDB leaves things this way when the sync after naming its new MANIFEST fails.
#[test]
fn a_listed_table_that_has_only_its_staged_name_is_restored_and_no_other_passes_for_it() {
    let machine = Machine::new();
    let store = machine.open();
    let directory = tree_directory(&machine, &store);
    for value in ["old", "new"] {
        store.tree.write(batch(&[("x", Some(value))])).unwrap();
    }
    drop(store);
    let [.., old, new] = &files_ending(&directory, "sst")[..] else {
        panic!("each batch is a table");
    };
    let table = fs::read(new).unwrap();
    fs::remove_file(new).unwrap();
    fs::copy(old, directory.join("1.staged")).unwrap();
    machine.assert_refused("data", "log", new.to_str().unwrap());

    fs::write(directory.join("2.staged"), table).unwrap();
    assert_eq!(scan(&*machine.open().tree, "x", "x"), ["x=new"]);
}

#[test]
fn a_batch_is_read_back_without_a_wait_for_the_disk() {
    let read_from_disk = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        let bytes = counts
            .lines()
            .find_map(|it| it.strip_prefix("read_bytes: "));
        bytes.unwrap().parse::<usize>().unwrap()
    };
    let (machine, value) = (Machine::new(), vec![7; 16 << 10]);
    let store = machine.open();
    let keys = Vec::from_iter((0..1000).map(|number| format!("x{number:03}").into_bytes()));
    let records = keys.iter().map(|key| (key.clone(), Some(value.clone())));
    store.tree.write(records.collect()).unwrap();
    let before = read_from_disk();
    for key in &keys {
        assert!(store.tree.get(key).unwrap().unwrap() == value);
    }
    let bytes = read_from_disk() - before;
    assert!(bytes < keys.len() * value.len() / 4, "{bytes} were read");
}
