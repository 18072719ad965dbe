//! A writer that may not block, beside one that may. Its loads return late, while other sessions
//! write and flush batches come and go.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use jute::{
    ANY_VERSION, AclEntry, CreateMode, CreateRequest, Decode, ErrorCode, Multi,
    RemoveRecursiveRequest, SetDataRequest, Txn, VersionedPath, Write,
};
use rand::prelude::*;

use super::*;

const STATS: &str = "/zookeeper/quota/big/zookeeper_stats";
const OWNER: SessionId = SessionId(1);
const OTHER: SessionId = SessionId(2);
/// Enough for several pages.
const CHILDREN: usize = 2500;

/// Storage that only a load may read, and that counts what scans visit.
struct Guarded {
    inner: Arc<MemoryStorage>,
    is_open: AtomicBool,
    scanned: AtomicUsize,
}

impl Records for Guarded {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        assert!(self.is_open.load(Relaxed), "the writer reads the disk");
        self.inner.get(key)
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visitor) -> Result<(), StorageError> {
        assert!(self.is_open.load(Relaxed), "the writer scans the disk");
        self.inner.scan(prefix, from, &mut |key, value| {
            self.scanned.fetch_add(1, Relaxed);
            visit(key, value)
        })
    }
}

impl Records for &Guarded {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        (**self).get(key)
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visitor) -> Result<(), StorageError> {
        (**self).scan(prefix, from, visit)
    }
}

impl Storage for Guarded {
    fn number(&self) -> u64 {
        self.inner.number()
    }

    /// Nothing is written while a load runs.
    fn snapshot(&self) -> Box<dyn Records + '_> {
        Box::new(self)
    }

    fn begin(&self) -> Result<Box<dyn BatchWriter + '_>, StorageError> {
        self.inner.begin()
    }
}

struct Member {
    storage: Arc<Guarded>,
    writer: TreeWriter,
    staged: Vec<Staged>,
    loads: usize,
    tries: usize,
}

impl Member {
    fn open(stored: Arc<MemoryStorage>) -> Self {
        let storage = Arc::new(Guarded {
            inner: stored,
            is_open: true.into(),
            scanned: 0.into(),
        });
        let rules = Arc::new(Config::for_tests("").rules);
        let mut writer = TreeWriter::open(storage.clone(), rules, 0).unwrap();
        writer.may_block = false;
        storage.is_open.store(false, Relaxed);
        storage.scanned.store(0, Relaxed);
        Self {
            storage,
            writer,
            staged: Vec::new(),
            loads: 0,
            tries: 0,
        }
    }

    fn reading<T>(&self, work: impl FnOnce() -> T) -> T {
        self.storage.is_open.store(true, Relaxed);
        let result = work();
        self.storage.is_open.store(false, Relaxed);
        result
    }

    fn run_loads(&mut self) -> Vec<Loaded> {
        let mut loads = Vec::new();
        self.writer.poll_loads(|load| loads.push(load));
        self.loads += loads.len();
        self.reading(|| loads.into_iter().map(|it| it.run().unwrap()).collect())
    }

    fn deliver(&mut self, loaded: Vec<Loaded>) {
        (loaded.into_iter()).for_each(|it| self.writer.on_loaded(it).unwrap());
    }

    fn publish(&mut self) {
        (self.staged.drain(..)).for_each(|it| drop(publish(&mut self.writer, it)));
    }

    fn store(&mut self) {
        self.publish();
        self.writer.write_behind.freeze().write().unwrap();
        self.writer.on_flushed();
    }

    fn follow(&mut self, txn: &Txn) {
        let mut prefetch = None;
        let staged = loop {
            match self.writer.stage(txn, 0) {
                Err(StorageError::WouldBlock) => {}
                other => break other.unwrap(),
            }
            let id = *prefetch.insert(self.writer.prefetch(prefetch, |it| it.txn(txn)));
            while !self.writer.has_loaded(id) {
                let loaded = self.run_loads();
                self.deliver(loaded);
            }
        };
        assert!(staged.agrees_with(txn.digest));
        prefetch.inspect(|it| self.writer.release(*it));
        self.staged.push(staged);
    }

    fn usage(&mut self) -> Option<Vec<u8>> {
        self.publish();
        self.reading(|| usage_in(&self.writer))
    }
}

fn usage_in(writer: &TreeWriter) -> Option<Vec<u8>> {
    read(writer.tree(), |view| match view.node(STATS)? {
        Some(node) => Ok(view.data(STATS, node)?.map(Vec::from)),
        None => Ok(None),
    })
}

struct Ensemble {
    leader: Member,
    follower: Member,
    /// Prepares each write again, and may block.
    referee: TreeWriter,
    /// What the leader's loads have read, and the leader has yet to get.
    late: Vec<Loaded>,
    rng: StdRng,
}

impl Ensemble {
    /// `/big` has stored children, which are `OWNER`'s ephemerals, and the nodes for a quota.
    fn new(seed: u64) -> Self {
        let mut all = Self {
            leader: Member::open(MemoryStorage::initialized()),
            follower: Member::open(MemoryStorage::initialized()),
            referee: open_writer(&MemoryStorage::initialized(), 64 << 20),
            late: Vec::new(),
            rng: StdRng::seed_from_u64(seed),
        };
        let limits = "/zookeeper/quota/big/zookeeper_limits";
        let parents = ["/big", "/big/sub", "/zookeeper/quota/big", limits];
        let parents = parents.map(|path| create(path.into(), CreateMode::PERSISTENT));
        let children = (0..CHILDREN).map(|it| create(child(it), CreateMode::EPHEMERAL));
        all.write(OWNER, &multi(parents.into_iter().chain(children)), |_| {});
        for member in [&mut all.leader, &mut all.follower] {
            member.store();
            *member = Member::open(member.storage.inner.clone());
        }
        all
    }

    /// Runs `meanwhile` each time that a load has read storage, and has not returned.
    fn write(&mut self, session: SessionId, write: &Write, mut meanwhile: impl FnMut(&mut Self)) {
        let (mut prefetch, mut bytes) = (None, BytesMut::new());
        let prepare = |writer: &mut TreeWriter, out: &mut BytesMut| {
            let requester = Requester {
                credentials: &Credentials::default(),
                session: Ok(()),
                membership: Ok(&[]),
            };
            let header = header(session, writer.staged_zxid().next());
            writer.prepare(header, &requester, Ok(write.clone()), out)
        };
        let staged = loop {
            let writer = &mut self.leader.writer;
            self.leader.tries += 1;
            assert!(self.leader.tries < 100_000, "a write is tried for ever");
            match prepare(writer, &mut bytes) {
                Err(StorageError::WouldBlock) => {}
                other => break other.unwrap(),
            }
            let id = *prefetch.insert(writer.prefetch(prefetch, |it| it.write(session, write)));
            while !self.leader.writer.has_loaded(id) {
                self.late.extend(self.leader.run_loads());
                meanwhile(self);
                self.leader.deliver(std::mem::take(&mut self.late));
            }
        };
        prefetch.inspect(|it| self.leader.writer.release(*it));
        let expected = prepare(&mut self.referee, &mut BytesMut::new()).unwrap();
        assert_eq!(
            (staged.outcome(), staged.digest()),
            (expected.outcome(), expected.digest())
        );
        publish(&mut self.referee, expected);
        self.leader.staged.push(staged);
        self.follower.follow(&Txn::decode(&bytes).unwrap());
    }

    /// Changes some nodes below `/big`, and perhaps publishes or stores that.
    fn churn(&mut self) {
        let late = std::mem::take(&mut self.late);
        for _ in 0..8 {
            let rng = &mut self.rng;
            let path = child(rng.random_range(0..CHILDREN * 5 / 4));
            let (session, version) = (*[OWNER, OTHER].choose(rng).unwrap(), ANY_VERSION);
            let write = match rng.random_range(0..3) {
                0 => create(path, CreateMode(rng.random_range(0..2))),
                1 => delete(path),
                _ => Write::SetData(SetDataRequest {
                    path: Some(path.into()),
                    data: Some(&[7; 400][..rng.random_range(0..400)]),
                    version,
                }),
            };
            self.write(session, &write, |_| {});
        }
        match self.rng.random_range(0..3) {
            0 => self.leader.store(),
            1 => self.leader.publish(),
            _ => {}
        }
        self.late = late;
    }

    fn assert_usages_agree(&mut self) {
        let expected = usage_in(&self.referee);
        assert!(expected.is_some());
        assert_eq!(
            [self.leader.usage(), self.follower.usage()],
            [expected.clone(), expected]
        );
    }
}

fn child(number: usize) -> String {
    format!("{}/{number}", ["/big", "/big/sub"][number % 2])
}

fn create(path: String, mode: CreateMode) -> Write<'static> {
    Write::Create2(CreateRequest {
        path: Some(path.into()),
        data: Some(b"count=1"),
        acl: Some(vec![AclEntry::OPEN]),
        mode,
    })
}

fn delete(path: String) -> Write<'static> {
    let (path, version) = (Some(path.into()), ANY_VERSION);
    Write::Delete(VersionedPath { path, version })
}

fn multi(operations: impl IntoIterator<Item = Write<'static>>) -> Write<'static> {
    Write::Multi(Multi(operations.into_iter().collect()))
}

fn remove(path: &str, limit: usize) -> Write<'static> {
    let (path, limit) = (Some(path.to_owned().into()), limit as u32);
    Write::RemoveRecursive(RemoveRecursiveRequest { path, limit })
}

fn create_stats() -> Write<'static> {
    create(STATS.into(), CreateMode::PERSISTENT)
}

#[test]
fn a_count_is_exact_whatever_changes_during_its_scan() {
    for seed in 0..8 {
        let mut all = Ensemble::new(seed);
        all.leader.writer.logs_usage = seed % 2 == 0;
        all.churn();
        let own = create("/big/own".into(), CreateMode::PERSISTENT);
        all.write(OTHER, &multi([own, create_stats()]), Ensemble::churn);
        all.assert_usages_agree();
    }
}

#[test]
fn one_scan_at_the_leader_serves_every_count_of_a_multi() {
    let mut all = Ensemble::new(0);
    all.leader.writer.logs_usage = true;
    let again = (0..20).flat_map(|_| [delete(STATS.into()), create_stats()]);
    all.write(
        OTHER,
        &multi([create_stats()].into_iter().chain(again)),
        |_| {},
    );
    let scanned = [&all.leader, &all.follower].map(|it| it.storage.scanned.load(Relaxed));
    assert_eq!(scanned, [CHILDREN + 1, 0]);
    all.assert_usages_agree();
}

#[test]
fn a_session_loses_every_ephemeral_whatever_changes_while_they_are_listed() {
    for seed in 0..8 {
        let mut all = Ensemble::new(seed);
        all.write(OTHER, &create_stats(), |_| {});
        all.churn();
        all.write(OWNER, &Write::CloseSession(()), Ensemble::churn);
        all.assert_usages_agree();
    }
}

#[test]
fn a_subtree_goes_whole_whatever_changes_while_it_is_listed() {
    for seed in 0..8 {
        let mut all = Ensemble::new(seed);
        all.write(OTHER, &create_stats(), |_| {});
        all.churn();
        let own = create("/big/sub/own".into(), CreateMode::PERSISTENT);
        let removals = [remove("/big/sub", CHILDREN), remove("/big", CHILDREN)];
        let write = multi([own].into_iter().chain(removals));
        all.write(OTHER, &write, Ensemble::churn);
        assert_eq!(all.leader.staged.last().unwrap().outcome().failure(), None);
        all.assert_usages_agree();
        assert_eq!(all.leader.writer.held_nodes(), 0);
    }
}

#[test]
fn a_removals_limit_counts_only_the_nodes_that_are_left() {
    let kept = 10;
    for (limit, failure) in [
        (kept + 1, Some((CHILDREN - kept, ErrorCode::NOT_EMPTY))),
        (kept + 2, None),
    ] {
        let mut all = Ensemble::new(0);
        let deletions = (kept..CHILDREN).map(|it| delete(child(it)));
        all.write(
            OTHER,
            &multi(deletions.chain([remove("/big", limit)])),
            |_| {},
        );
        assert_eq!(all.leader.staged[0].outcome().failure(), failure);
    }
}

#[test]
fn a_multi_of_many_removals_is_tried_only_a_few_times() {
    let mut all = Ensemble::new(0);
    let roots = || (0..300).map(|it| format!("/big/dir{it}"));
    let paths = roots().flat_map(|it| [it.clone(), it + "/leaf"]);
    all.write(
        OTHER,
        &multi(paths.map(|it| create(it, CreateMode::PERSISTENT))),
        |_| {},
    );
    all.leader.store();
    all.leader = Member::open(all.leader.storage.inner.clone());
    all.write(OTHER, &multi(roots().map(|it| remove(&it, 2))), |_| {});
    assert_eq!(all.leader.staged[0].outcome().failure(), None);
    assert!(all.leader.loads < 60, "{} loads", all.leader.loads);
}

/// Two such removals once took each other's listing away, for ever.
#[test]
fn subtrees_that_a_multi_fills_or_empties_need_no_further_try() {
    let mut all = Ensemble::new(0);
    let (roots, persistent) = (
        Vec::from_iter((0..50).map(|it| format!("/r{it}"))),
        |path| create(path, CreateMode::PERSISTENT),
    );
    let fill =
        |root: &String| ["/a", "/a/1", "/b", "/c"].map(|it| persistent(format!("{root}{it}")));
    let make = |root: &String| [persistent(root.clone())].into_iter().chain(fill(root));
    let filled = roots
        .iter()
        .flat_map(|it| fill(it).into_iter().chain([remove(it, 5)]));
    let emptied = roots.iter().flat_map(|it| {
        [
            delete(format!("{it}/b")),
            delete(format!("{it}/c")),
            remove(it, 3),
        ]
    });
    for write in [
        multi(roots.iter().map(|it| persistent(it.clone()))),
        multi(filled),
        multi(roots.iter().flat_map(make)),
        multi(emptied),
    ] {
        all.leader.tries = 0;
        all.write(OTHER, &write, |_| {});
        assert_eq!(all.leader.staged[0].outcome().failure(), None);
        assert!(all.leader.tries <= 3, "{} tries", all.leader.tries);
        all.leader.store();
    }
}

#[test]
fn a_removal_that_is_undone_costs_as_much_as_one_that_is_not() {
    let mut all = Ensemble::new(0);
    for last in [
        delete("/missing".into()),
        create("/new".into(), CreateMode::PERSISTENT),
    ] {
        all.write(OTHER, &multi([remove("/big", usize::MAX), last]), |_| {});
    }
    let [undone, done] = [0, 1].map(|it| all.leader.staged[it].cost());
    assert!(undone >= done, "{undone} < {done}");
}

#[test]
fn a_multi_of_cold_nodes_takes_a_load_for_each_thousand_and_holds_nothing_afterwards() {
    let mut all = Ensemble::new(0);
    let sequential = (0..500).map(|_| create("/big/".into(), CreateMode::PERSISTENT_SEQUENTIAL));
    let deletions = (0..CHILDREN).map(|it| delete(child(it)));
    all.write(OTHER, &multi(deletions.chain(sequential)), |_| {});
    assert_eq!(all.leader.loads, 4);
    all.leader.publish();
    assert_eq!(all.leader.writer.held_nodes(), 0);
}

#[test]
fn slices_hold_only_a_few_pages_of_ephemerals() {
    let Ensemble { mut leader, .. } = Ensemble::new(0);
    let (mut prefetch, mut deleted) = (None, 0);
    loop {
        match leader.writer.has_more_ephemerals(OWNER, 0) {
            Err(_) => {
                let id = *prefetch.insert(leader.writer.prefetch(prefetch, |_| {}));
                while !leader.writer.has_loaded(id) {
                    let loaded = leader.run_loads();
                    leader.deliver(loaded);
                }
                assert!(leader.writer.held_nodes() < CHILDREN / 2);
            }
            Ok(true) => {
                let header = header(SessionId::NONE, leader.writer.staged_zxid().next());
                let slice = leader
                    .writer
                    .delete_ephemerals(header, OWNER, &mut BytesMut::new());
                let slice = slice.unwrap().unwrap();
                deleted += slice.ended_ephemerals().filter(|it| it.0 == OWNER).count();
                leader.staged.push(slice);
                leader.store();
            }
            Ok(false) => break,
        }
    }
    assert_eq!(deleted, CHILDREN);
}
