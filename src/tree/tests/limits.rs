//! Counters at their ends, and work that must not grow with the tree.

use bytes::BytesMut;
use jute::{
    ANY_VERSION, AclEntry, CreateMode, CreateRequest, CreateTxn, Decode, ErrorCode, NewNode,
    SetAclRequest, SetAclTxn, SetDataRequest, SetDataTxn, Stat, Txn, TxnBody, VersionedPath, Write,
};

use super::*;

const SESSION: SessionId = SessionId(1);

/// A leader, and a follower that applies its transactions.
struct Pair {
    storage: Arc<MemoryStorage>,
    leader: TreeWriter,
    follower: TreeWriter,
}

impl Pair {
    fn new() -> Self {
        let storage = MemoryStorage::initialized();
        Self {
            leader: open_writer(&storage, 0),
            follower: open_writer(&MemoryStorage::initialized(), 0),
            storage,
        }
    }

    fn next_header(&self, session: SessionId) -> TxnHeader {
        header(session, Zxid(self.leader.staged_zxid().0 + 1))
    }

    fn write_as(&mut self, session: SessionId, write: Write) -> Effect {
        let requester = Requester {
            credentials: &Credentials::default(),
            session: Ok(()),
            membership: Ok(&[]),
        };
        let (header, mut bytes) = (self.next_header(session), BytesMut::new());
        let staged = self
            .leader
            .prepare(header, &requester, Ok(write), &mut bytes);
        let txn = Txn::decode(&bytes).unwrap();
        let followed = self.follower.stage(&txn, bytes.len()).unwrap();
        assert!(followed.agrees_with(txn.digest));
        publish(&mut self.follower, followed);
        match publish(&mut self.leader, staged.unwrap()) {
            Outcome::Single(effect) => effect,
            multi => panic!("{multi:?}"),
        }
    }

    fn write(&mut self, write: Write) -> Effect {
        self.write_as(SESSION, write)
    }

    /// A transaction that stands for billions.
    fn leap(&mut self, body: TxnBody) {
        let txn = Txn {
            header: self.next_header(SESSION),
            body,
            digest: None,
        };
        for writer in [&mut self.leader, &mut self.follower] {
            let staged = writer.stage(&txn, 0).unwrap();
            publish(writer, staged);
        }
    }

    fn store(&mut self) {
        self.leader.write_behind.freeze().write().unwrap();
        self.leader.on_flushed();
    }

    fn restart(&mut self) {
        self.store();
        self.leader = open_writer(&self.storage, 0);
    }

    fn stat(&self, path: &str) -> Option<Stat> {
        read(self.leader.tree(), |view| {
            Ok(view.node(path)?.map(Node::stat))
        })
    }
}

fn create(path: &str, mode: CreateMode) -> Write<'_> {
    Write::Create(CreateRequest {
        path: Some(path.into()),
        data: None,
        acl: Some(vec![AclEntry::OPEN]),
        mode,
    })
}

fn created(effect: Effect) -> String {
    let Effect::Created(path, _) = effect else {
        panic!("nothing is created: {effect:?}");
    };
    path.to_string()
}

#[test]
fn the_last_sequence_number_is_refused_while_it_is_taken() {
    let mut pair = Pair::new();
    pair.write(create("/q", CreateMode::PERSISTENT));
    pair.leap(TxnBody::Create(CreateTxn {
        node: NewNode {
            path: "/q/old".into(),
            data: None,
            acl: vec![AclEntry::OPEN],
        },
        ephemeral: false,
        parent_cversion: i32::MAX - 1,
    }));
    let next = || create("/q/", CreateMode::PERSISTENT_SEQUENTIAL);
    assert_eq!(created(pair.write(next())), "/q/2147483646");
    assert_eq!(created(pair.write(next())), "/q/2147483647");
    for _ in 0..2 {
        assert_eq!(pair.write(next()), Effect::Failed(ErrorCode::NODE_EXISTS));
        pair.restart();
    }
    let named = create("/q/named", CreateMode::PERSISTENT);
    assert_eq!(created(pair.write(named)), "/q/named");

    pair.write(Write::Delete(VersionedPath {
        path: Some("/q/2147483647".into()),
        version: ANY_VERSION,
    }));
    assert_eq!(created(pair.write(next())), "/q/2147483647");
    assert_eq!(pair.stat("/q").unwrap().num_children, 4);
}

#[test]
fn versions_wrap_around_and_still_guard_writes() {
    let mut pair = Pair::new();
    pair.write(create("/v", CreateMode::PERSISTENT));
    pair.leap(TxnBody::SetData(SetDataTxn {
        path: "/v".into(),
        data: None,
        version: i32::MAX,
    }));
    pair.leap(TxnBody::SetAcl(SetAclTxn {
        path: "/v".into(),
        acl: vec![AclEntry::OPEN],
        aversion: i32::MAX,
    }));
    let writes = |version| {
        let (path, acl) = (Some("/v".into()), Some(vec![AclEntry::OPEN]));
        let set_data = SetDataRequest {
            path: path.clone(),
            data: None,
            version,
        };
        let set_acl = SetAclRequest { path, acl, version };
        [Write::SetData(set_data), Write::SetAcl(set_acl)]
    };
    for (version, next) in [(i32::MAX, i32::MIN), (i32::MIN, i32::MIN + 1)] {
        for write in writes(version) {
            assert!(matches!(pair.write(write.clone()), Effect::Changed(_)));
            assert_eq!(pair.write(write), Effect::Failed(ErrorCode::BAD_VERSION));
        }
        pair.restart();
        let stat = pair.stat("/v").unwrap();
        assert_eq!((stat.version, stat.aversion), (next, next));
    }
}

#[test]
fn closing_a_session_scans_storage_only_if_it_has_had_ephemerals() {
    let mut pair = Pair::new();
    let owners = [
        (SessionId(-1), "/a"),
        (SessionId(0xff), "/b"),
        (SessionId(0x100), "/c"),
    ];
    for (owner, path) in owners {
        pair.write_as(owner, create(path, CreateMode::EPHEMERAL));
    }
    pair.restart();

    pair.write(Write::CloseSession(()));
    assert_eq!(pair.leader.tree().misses(), 1, "the start reads the quotas");
    for (owner, path) in owners {
        let before = pair.leader.tree().misses();
        pair.write_as(owner, Write::CloseSession(()));
        let misses = pair.leader.tree().misses() - before;
        assert!(
            misses <= 3,
            "{misses} reads for one scan, a node and its parent"
        );
        assert_eq!(pair.stat(path), None);
    }
    assert!(pair.leader.owners().next().is_none());
}

/// A scan used to hold its read pin, and writes stopped once two flush batches were full.
#[test]
fn batches_are_retired_between_the_steps_of_a_long_load() {
    let mut pair = Pair::new();
    let long = |number| format!("/big/stored/{number}{}", "x".repeat(10_000));
    for path in ["/big", "/big/stored"] {
        pair.write(create(path, CreateMode::PERSISTENT));
    }
    for number in 100..200 {
        pair.write(create(&long(number), CreateMode::PERSISTENT));
    }
    pair.store();

    let (tree, mut steps) = (pair.leader.tree().clone(), 0);
    let mut loads = Loads::new(&tree);
    let sizes = |view: &View| {
        let [big, stored] = ["/big", "/big/stored"].map(|path| view.node(path));
        let (big, stored) = (big?.unwrap(), stored?.unwrap());
        let listed = view.children("/big/stored", stored);
        Ok((view.descendants("/big", big)?, listed?.len()))
    };
    while let Err(missing) = attempt(&tree, &loads, sizes) {
        loads.want(missing);
        while let Some(fetch) = loads.next_fetch(&tree) {
            assert!(pair.leader.poll_flush().is_none() && !pair.leader.awaits_readers());
            let fetched = fetch.run(&tree).unwrap();
            steps += 1;
            // One comes before all that has been scanned, and one after it.
            for start in ["/big/stored/0", "/big/stored/9"] {
                pair.write(create(start, CreateMode::PERSISTENT_SEQUENTIAL));
            }
            pair.store();
            loads.add(&tree, fetched).unwrap();
        }
    }
    assert!(steps > 10, "only {steps} steps");
    let children = 100 + 2 * steps;
    assert_eq!(
        attempt(&tree, &loads, sizes),
        Ok((children as i64 + 1, children))
    );
}
