//! Seeded restores of random trees, with either kind of leader and small transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;
use jute::{
    ANY_VERSION, AclEntry, CreateMode, CreateRequest, CreateTtlRequest, ErrorCode, Identity,
    Permissions, SessionId, SetAclRequest, SetDataRequest, TxnHeader, VersionedPath, Write,
};
use rand::prelude::*;

use super::plan::{Action, Deletions, Planner, Step};
use super::transactions::{Leader, Transaction, build};
use crate::config::Config;
use crate::tree::undo::pairs;
use crate::tree::{
    Credentials, Failure, ImageReader, MemoryStorage, NodeImage, Requester, Subtree, TreeWriter,
    path,
};

const PATHS: [&str; 9] = [
    "/a",
    "/a/x",
    "/a/x/1",
    "/a/x/2",
    "/a/x y",
    "/a/x y/1",
    "/a/z",
    "/a/z/1",
    "/a/z/1/deep",
];
const VALUES: [Option<&[u8]>; 4] = [None, Some(b""), Some(b"one"), Some(&[7; 300])];

type Nodes = BTreeMap<String, NodeImage>;

struct Live {
    storage: Arc<MemoryStorage>,
    writer: TreeWriter,
    nodes: Nodes,
    deletions: Deletions,
}

impl Live {
    fn new() -> Self {
        let rules = Config::for_tests("zookeeper.extendedTypesEnabled=true").rules;
        let storage = MemoryStorage::initialized();
        Self {
            writer: TreeWriter::open(storage.clone(), rules.into(), 0).unwrap(),
            storage,
            nodes: Nodes::new(),
            deletions: Deletions::new(),
        }
    }

    fn write(&mut self, write: Write) -> Option<Failure> {
        let header = TxnHeader {
            session: SessionId(1),
            cxid: 1,
            zxid: self.writer.staged_zxid().next(),
            time_ms: 0,
        };
        let requester = Requester {
            credentials: &Credentials::new(vec![Identity::new("super", "")]),
            session: Ok(()),
            membership: Ok(&[]),
        };
        let staged = (self.writer).prepare(header, &requester, Ok(write), &mut BytesMut::new());
        let tree = self.writer.tree().clone();
        let outcome = self.writer.publish(&mut tree.write(), staged.unwrap());
        tree.request_flush();
        self.writer.poll_flush().unwrap().write().unwrap();
        self.writer.on_flushed();
        let nodes = ImageReader::new(&*self.storage).nodes(&Subtree::whole("/a"));
        let nodes = Nodes::from_iter(nodes.map(Result::unwrap));
        for (path, old) in std::mem::replace(&mut self.nodes, nodes) {
            if (self.nodes.get(&path)).is_none_or(|it| it.stat.czxid != old.stat.czxid) {
                self.deletions.entry(path).or_default().push(old);
            }
        }
        outcome.failure()
    }

    fn change(&mut self, random: &mut StdRng) {
        let (path, version) = (Some((*PATHS.choose(random).unwrap()).into()), ANY_VERSION);
        let reader = |user: u8| AclEntry {
            permissions: Permissions::READ,
            who: Identity::new("digest", format!("user{user}:hash")),
        };
        let acls = [
            vec![AclEntry::OPEN],
            vec![reader(1)],
            vec![reader(2)],
            vec![reader(1), reader(2)],
        ];
        let (data, acl) = (
            *VALUES.choose(random).unwrap(),
            acls.choose(random).cloned(),
        );
        let create = |mode| CreateRequest {
            path: path.clone(),
            data,
            acl: acl.clone(),
            mode,
        };
        self.write(match random.random_range(0..30) {
            0 => Write::Create(create(CreateMode::EPHEMERAL)),
            1 => Write::CreateContainer(create(CreateMode::CONTAINER)),
            2 => Write::CreateTtl(CreateTtlRequest {
                create: create(CreateMode::TTL),
                ttl_ms: 5000,
            }),
            3..12 => Write::Create(create(CreateMode::PERSISTENT)),
            12..22 => Write::Delete(VersionedPath { path, version }),
            22..27 => Write::SetData(SetDataRequest {
                path,
                data,
                version,
            }),
            _ => Write::SetAcl(SetAclRequest { path, acl, version }),
        });
    }

    fn plan(&self, wanted: &Nodes, may_overwrite: bool) -> Vec<Step> {
        let listed = |nodes: &Nodes| {
            let mut nodes = Vec::from_iter(nodes.clone());
            nodes.sort_by_key(|it| {
                path::split(&it.0).map(|(a, b)| format!("{}\0{b}", path::stem(a)))
            });
            nodes.into_iter().map(Ok)
        };
        let mut planner = Planner::new(&self.deletions, may_overwrite);
        pairs(listed(wanted), listed(&self.nodes)).for_each(|it| planner.add(it.unwrap()));
        planner.finish()
    }

    fn run(&mut self, txn: &Transaction) -> Option<Failure> {
        self.write(Write::decode(txn.opcode, &txn.body).unwrap())
    }
}

fn scenario(seed: u64) -> (StdRng, Live, Nodes, Leader) {
    println!("seed {seed}");
    let (mut random, mut live) = (StdRng::seed_from_u64(seed), Live::new());
    (0..60).for_each(|_| live.change(&mut random));
    let wanted = live.nodes.clone();
    live.deletions.clear();
    (0..80).for_each(|_| live.change(&mut random));
    let takes_terms = random.random();
    let leader = Leader {
        takes_terms,
        max_request_bytes: *[if takes_terms { 1 } else { 5000 }, 1 << 20]
            .choose(&mut random)
            .unwrap(),
    };
    (random, live, wanted, leader)
}

fn may_read(node: &NodeImage, user: &str) -> bool {
    let mut readers = node
        .acl_entries()
        .into_iter()
        .filter(|it| it.permissions.intersects(Permissions::READ));
    readers.any(|it| it.who == Identity::ANYONE || it.who.id().starts_with(user))
}

#[test]
fn a_restore_that_is_stopped_and_run_again_ends_in_the_wanted_tree() {
    let mut seen = Vec::new();
    for seed in 0..400 {
        let (mut random, mut live, wanted, leader) = scenario(seed);
        let (before, gone, may_overwrite) =
            (live.nodes.clone(), live.deletions.clone(), random.random());
        let had = |path: &String| {
            let standing = [&wanted, &before].map(|it| it.get(path).map(|it| it.stat));
            Vec::from_iter(
                gone.get(path)
                    .into_iter()
                    .flatten()
                    .map(|it| it.stat)
                    .chain(standing.into_iter().flatten()),
            )
        };
        for count in [random.random_range(0..4), usize::MAX] {
            let steps = live.plan(&wanted, may_overwrite);
            seen.extend(steps.iter().map(|it| it.action));
            for txn in build(&steps, leader).unwrap().iter().take(count) {
                assert_eq!(live.run(txn), None);
                for (path, node) in live
                    .nodes
                    .iter()
                    .filter(|it| before.get(it.0) != Some(it.1))
                {
                    let [old, new] = [&wanted, &before].map(|it| it.get(path));
                    if new.is_none_or(|it| it.stat.czxid != node.stat.czxid) {
                        assert!(had(path).iter().all(|it| node.stat.cversion >= it.cversion));
                    }
                    for user in ["user1", "user2", "other"]
                        .into_iter()
                        .filter(|it| may_read(node, it))
                    {
                        let mut owners = old.into_iter().chain(new);
                        assert!(owners.any(|it| it.data == node.data && may_read(it, user)));
                    }
                }
            }
        }
        let left = live.plan(&wanted, may_overwrite);
        assert!(
            left.iter().all(|it| matches!(it.action, Action::Keep(_))),
            "{left:?}"
        );
        assert!(build(&left, leader).unwrap().is_empty());
        for (path, old) in wanted.iter().filter(|it| !it.1.is_ephemeral()) {
            if left.iter().all(|it| it.path != *path) {
                let node = &live.nodes[path];
                assert!(node.has_contents_of(old), "{path}");
                for had in had(path) {
                    let (stat, is_new) = (node.stat, had.mzxid != old.stat.mzxid);
                    let is_untouched = before
                        .get(path)
                        .is_some_and(|it| it.stat == had && it.data == old.data);
                    assert!(
                        stat.version >= had.version + i32::from(is_new && !is_untouched),
                        "{path}"
                    );
                    assert!(stat.aversion >= had.aversion && stat.cversion >= had.cversion);
                }
            }
        }
        for (path, new) in before
            .iter()
            .filter(|it| it.1.is_ephemeral() || !may_overwrite)
        {
            assert!(live.nodes[path].has_contents_of(new), "{path}");
        }
        let is_expected = |it: &String| {
            wanted.get(it).is_some_and(|it| !it.is_ephemeral()) || before.contains_key(it)
        };
        assert!(live.nodes.keys().all(is_expected));
    }
    for action in [
        Action::Create,
        Action::Overwrite,
        Action::Replace,
        Action::Delete,
        Action::Raise,
    ] {
        assert!(seen.contains(&action), "no {action:?}");
    }
}

#[test]
fn a_write_after_the_plan_is_never_overwritten() {
    let mut refusals = 0;
    for seed in 0..400 {
        let (mut random, mut live, wanted, mut leader) = scenario(seed);
        leader.takes_terms = true;
        let transactions = build(&live.plan(&wanted, true), leader).unwrap();
        let before = live.nodes.clone();
        (0..8).for_each(|_| live.change(&mut random));
        let mut written = live.nodes.clone();
        written.retain(|path, new| {
            before
                .get(path)
                .is_none_or(|it| it.stat.mzxid != new.stat.mzxid)
        });
        let refusal = transactions.iter().find_map(|it| live.run(it));
        refusals += u32::from(refusal.is_some_and(|it| it.1 == ErrorCode::BAD_VERSION));
        for (path, new) in written {
            let node = &live.nodes[&path];
            assert!(
                node.data == new.data && may_read(node, "other") <= may_read(&new, "other"),
                "{path}"
            );
        }
    }
    assert!(refusals > 50, "{refusals}");
}
