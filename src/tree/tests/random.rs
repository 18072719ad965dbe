//! Seeded runs against the model. Writes, publication, write-behind, readers that miss the cache
//! and crashes each advance by one step at a time, in any order.

use std::collections::VecDeque;

use bytes::BytesMut;
use jute::{
    ANY_VERSION, AclEntry, CheckStatRequest, CreateMode, CreateRequest, Decode, Identity, Multi,
    Permissions, RemoveRecursiveRequest, SetAclRequest, SetDataRequest, Stat, Txn, VersionedPath,
    Write,
};
use rand::prelude::*;

use super::model::{Model, Znode};
use super::past::RecordedHistory;
use super::*;

const SEEDS: u64 = 24;
const STEPS: usize = 4000;
const MAX_STAGED: usize = 12;
const SESSIONS: [SessionId; 3] = [SessionId(1), SessionId(2), SessionId(-3)];
/// Some names begin with others, so that a careless prefix scan meets the wrong nodes.
const PATHS: [&str; 12] = [
    "/a", "/a/x", "/a/x/1", "/a/x/2", "/a/x y", "/a/x y/1", "/a/z", "/a b", "/a b/x", "/ab",
    "/ab/x", "/ab/y",
];
static DATA: [u8; 2000] = {
    let (mut data, mut index) = ([0; 2000], 0);
    while index < data.len() {
        data[index] = index as u8;
        index += 1;
    }
    data
};

#[test]
fn the_tree_matches_the_model() {
    let (mut batches, mut misses) = (0, 0);
    for seed in 0..SEEDS {
        println!("seed {seed}");
        // No cache at all, room for a few nodes, and room for all.
        let mut run = Run::new(seed, [0, 13 << 10, 128 << 10][seed as usize % 3]);
        (0..STEPS).for_each(|_| run.step());
        run.crash();
        let part = Subtree {
            root: any_path(&mut run.rng).into(),
            depth: [None, Some(0), Some(1)][seed as usize / 3 % 3],
        };
        for subtree in [Subtree::whole(path::ROOT), part] {
            run.history.check(&run.storage, &subtree);
        }
        batches += run.batches;
        misses += run.misses;
    }
    assert!(
        batches > 10 * SEEDS && misses > 100 * SEEDS,
        "only {batches} batches and {misses} misses"
    );
}

struct Run {
    rng: StdRng,
    memory_bytes: usize,
    storage: Arc<MemoryStorage>,
    /// The transaction with zxid 1 comes first.
    log: Vec<BytesMut>,
    writer: TreeWriter,
    history: RecordedHistory,
    published: Model,
    /// Each with the model after it.
    staged: VecDeque<(Staged, Model)>,
    write_behind: FlushStep,
    readers: [Option<Reader>; 2],
    batches: u64,
    misses: u64,
}

#[derive(Default)]
enum FlushStep {
    #[default]
    Idle,
    Frozen(FlushBatch),
    Stored,
}

struct Reader {
    query: ReadQuery,
    loads: Loads,
    missing: Vec<Missing>,
}

impl Run {
    fn new(seed: u64, memory_bytes: usize) -> Self {
        let storage = MemoryStorage::initialized();
        let writer = open_writer(&storage, memory_bytes);
        Self {
            rng: StdRng::seed_from_u64(seed),
            memory_bytes,
            history: RecordedHistory::new(&writer),
            writer,
            storage,
            log: Vec::new(),
            published: Model::default(),
            staged: VecDeque::new(),
            write_behind: FlushStep::Idle,
            readers: [None, None],
            batches: 0,
            misses: 0,
        }
    }

    fn step(&mut self) {
        match self.rng.random_range(0..1000) {
            0..300 if self.staged.len() < MAX_STAGED => self.prepare(),
            0..600 => self.publish(),
            600..700 => self.write_behind(),
            700..965 => self.read(0),
            // So slow that whole batches pass between its steps.
            965..978 => self.read(1),
            978..998 => self.check_everything(),
            _ => self.crash(),
        }
    }

    fn prepare(&mut self) {
        let latest = self.staged.back().map(|(.., model)| model);
        let mut model = latest.unwrap_or(&self.published).clone();
        let rng = &mut self.rng;
        let session = *SESSIONS.choose(rng).unwrap();
        let write = match rng.random_range(0..100) {
            _ if !model.sessions.contains_key(&session) => {
                Write::CreateSession(rng.random_range(1..1000))
            }
            0..4 => Write::CloseSession(()),
            4..15 => Write::SetAcl(SetAclRequest {
                path: Some(any_path(rng).into()),
                acl: any_acl(rng),
                version: any_version(rng),
            }),
            15..30 => {
                let count = rng.random_range(0..4);
                Write::Multi(Multi((0..count).map(|_| any_operation(rng)).collect()))
            }
            _ => any_operation(rng),
        };

        let header = header(session, Zxid(self.log.len() as i64 + 1));
        let expected = model.write(header, &write);
        let requester = Requester {
            credentials: &Credentials::default(),
            session: Ok(()),
            membership: Ok(&[]),
        };
        let mut txn = BytesMut::new();
        // Only a writer that may not block lists subtrees in pages.
        self.writer.may_block = self.rng.random();
        let (writer, mut prefetch) = (&mut self.writer, None);
        let staged = loop {
            match writer.prepare(header, &requester, Ok(write.clone()), &mut txn) {
                Err(StorageError::WouldBlock) => {}
                other => break other.unwrap(),
            }
            let id = *prefetch.insert(writer.prefetch(prefetch, |it| it.write(session, &write)));
            while !writer.has_loaded(id) {
                let mut loads = Vec::new();
                writer.poll_loads(|load| loads.push(load.run().unwrap()));
                (loads.into_iter()).for_each(|it| writer.on_loaded(it).unwrap());
            }
        };
        prefetch.inspect(|it| writer.release(*it));
        let effects = staged.outcome().by_operation(&write).map(|it| it.1.clone());
        assert_eq!(Vec::from_iter(effects), expected, "{write:?}");
        self.history.expect(&self.writer, &model);
        self.log.push(txn);
        self.staged.push_back((staged, model));
    }

    fn publish(&mut self) {
        if let Some((staged, model)) = self.staged.pop_front() {
            self.history.record(&self.writer, &staged);
            publish(&mut self.writer, staged);
            if self.rng.random_ratio(1, 20) {
                self.history.write(&self.writer);
            }
            self.published = model;
        }
    }

    fn write_behind(&mut self) {
        match std::mem::take(&mut self.write_behind) {
            FlushStep::Idle => {
                if self.rng.random_ratio(1, 20) {
                    self.writer.tree().request_flush();
                }
                if let Some(batch) = self.writer.poll_flush() {
                    self.history.write(&self.writer);
                    self.write_behind = FlushStep::Frozen(batch);
                }
            }
            FlushStep::Frozen(batch) => {
                batch.write().unwrap();
                self.batches += 1;
                self.write_behind = FlushStep::Stored;
            }
            FlushStep::Stored => self.writer.on_flushed(),
        }
    }

    fn read(&mut self, index: usize) {
        let tree = self.writer.tree();
        let mut reader = self.readers[index].take().unwrap_or_else(|| Reader {
            query: ReadQuery::any(&mut self.rng),
            loads: Loads::new(tree),
            missing: Vec::new(),
        });
        if reader.missing.is_empty() {
            let query = reader.query;
            match attempt(tree, &reader.loads, |view| query.ask(view)) {
                Ok(answer) => {
                    assert_eq!(answer, query.expect(&self.published), "{query:?}");
                    return reader.loads.share(tree);
                }
                Err(missing) => reader.missing = missing,
            }
        } else {
            let missing = std::mem::take(&mut reader.missing);
            reader.loads.fetch(tree, missing).unwrap();
            self.misses += 1;
        }
        self.readers[index] = Some(reader);
    }

    fn check_everything(&self) {
        let (tree, model) = (self.writer.tree(), &self.published);
        let about_paths = PATHS.into_iter().flat_map(ReadQuery::about);
        for query in about_paths.chain(SESSIONS.map(ReadQuery::Ephemerals)) {
            let answer = read(tree, |view| query.ask(view));
            assert_eq!(answer, query.expect(model), "{query:?}");
        }
        assert_eq!(self.writer.sessions(), &model.sessions);

        let mut summary = Summary::default();
        let reserved = [path::ROOT, path::SYSTEM, path::QUOTAS, path::CONFIG];
        for path in reserved.into_iter().chain(PATHS) {
            if let Some(node) = read(tree, |view| Ok(view.node(path)?.cloned())) {
                summary.add(path, &node);
            }
        }
        summary.zxid = Zxid((self.log.len() - self.staged.len()) as i64);
        assert_eq!(tree.read().summary, summary);
    }

    /// Keeps storage, and the log as far as it was published or a little further.
    fn crash(&mut self) {
        let logged = self.rng.random_range(0..=self.staged.len());
        self.log
            .truncate(self.log.len() - self.staged.len() + logged);
        if let Some((.., model)) = self.staged.drain(..).take(logged).next_back() {
            self.published = model;
        }
        (self.write_behind, self.readers) = Default::default();
        self.writer = open_writer(&self.storage, self.memory_bytes);
        let stored = self.writer.tree().read().summary.zxid;
        (self.history).crash(&self.writer, Zxid(self.log.len() as i64));
        for bytes in &self.log[stored.0 as usize..] {
            let txn = Txn::decode(bytes).unwrap();
            let staged = self.writer.stage(&txn, bytes.len()).unwrap();
            assert!(staged.agrees_with(txn.digest), "{txn:?}");
            self.history.record(&self.writer, &staged);
            publish(&mut self.writer, staged);
        }
        self.check_everything();
    }
}

#[derive(Debug, Clone, Copy)]
enum ReadQuery {
    Node(&'static str),
    Children(&'static str),
    Descendants(&'static str),
    Ephemerals(SessionId),
}

#[derive(Debug, PartialEq)]
enum ReadResult {
    NoNode,
    Node(Znode),
    Names(Vec<String>),
    Count(i64),
}

impl ReadQuery {
    fn about(path: &'static str) -> [Self; 3] {
        [Self::Node, Self::Children, Self::Descendants].map(|query| query(path))
    }

    fn any(rng: &mut StdRng) -> Self {
        if rng.random_ratio(1, 8) {
            return Self::Ephemerals(*SESSIONS.choose(rng).unwrap());
        }
        *Self::about(any_path(rng)).choose(rng).unwrap()
    }

    fn ask(self, view: &View) -> Result<ReadResult, Unloaded> {
        let list = |names: &NameList| ReadResult::Names(names.iter().map(String::from).collect());
        let path = match self {
            Self::Ephemerals(session) => return Ok(list(&view.ephemerals(session)?)),
            Self::Node(path) | Self::Children(path) | Self::Descendants(path) => path,
        };
        let Some(node) = view.node(path)? else {
            return Ok(ReadResult::NoNode);
        };
        Ok(match self {
            Self::Children(_) => list(&*view.children(path, node)?),
            Self::Descendants(_) => ReadResult::Count(view.descendants(path, node)?),
            _ => ReadResult::Node(Znode {
                stat: node.stat(),
                data: view.data(path, node)?.map(Vec::from),
                acl: node
                    .acl()
                    .entries()
                    .iter()
                    .map(AclEntry::to_static)
                    .collect(),
            }),
        })
    }

    fn expect(self, model: &Model) -> ReadResult {
        match self {
            Self::Ephemerals(session) => ReadResult::Names(model.ephemerals(session)),
            Self::Node(path) | Self::Children(path) | Self::Descendants(path)
                if !model.nodes.contains_key(path) =>
            {
                ReadResult::NoNode
            }
            Self::Node(path) => ReadResult::Node(model.nodes[path].clone()),
            Self::Children(path) => {
                let names = model.descendants(path).filter(|rest| !rest.contains('/'));
                ReadResult::Names(names.map(String::from).collect())
            }
            Self::Descendants(path) => ReadResult::Count(model.descendants(path).count() as i64),
        }
    }
}

fn any_operation(rng: &mut StdRng) -> Write<'static> {
    let (path, version) = (Some(any_path(rng).into()), any_version(rng));
    // On both sides of the length at which data gets a record of its own.
    let length = *[0, 5, 256, 257, 1500].choose(rng).unwrap();
    let data = rng
        .random_ratio(9, 10)
        .then_some(&DATA[rng.random_range(0..256)..][..length]);
    let create = CreateRequest {
        path: path.clone(),
        data,
        acl: any_acl(rng),
        mode: CreateMode(rng.random_ratio(1, 4).into()),
    };
    match rng.random_range(0..24) {
        0..9 => Write::Create2(create),
        9..13 => Write::CreateIfNotExists(create),
        13..16 => Write::Delete(VersionedPath { path, version }),
        16 => Write::TryRemove(VersionedPath { path, version }),
        17 => Write::RemoveRecursive(RemoveRecursiveRequest {
            path,
            limit: rng.random_range(0..6),
        }),
        18 => Write::CheckNotExists(VersionedPath { path, version }),
        19 => Write::CheckStat(CheckStatRequest {
            node: VersionedPath { path, version },
            stat: Box::new(Stat {
                cversion: any_version(rng),
                num_children: any_version(rng),
                ..Stat::decode(&[u8::MAX; size_of::<Stat>()]).unwrap()
            }),
        }),
        _ => Write::SetData(SetDataRequest {
            path,
            data,
            version,
        }),
    }
}

fn any_path(rng: &mut StdRng) -> &'static str {
    PATHS.choose(rng).unwrap()
}

fn any_version(rng: &mut StdRng) -> i32 {
    rng.random_range(-8..2).max(ANY_VERSION)
}

/// All of them let anyone do anything.
fn any_acl(rng: &mut StdRng) -> Option<Vec<AclEntry<'static>>> {
    let extra = rng.random_bool(0.5).then(|| AclEntry {
        permissions: Permissions::READ,
        who: Identity::new("digest", format!("user{}:hash", rng.random_range(0..6))),
    });
    Some([AclEntry::OPEN].into_iter().chain(extra).collect())
}
