//! Java dumps its tree while it applies transactions. Each test takes a short history, makes every
//! snapshot that such a dump could give, and expects the replay to leave the exact tree.

use std::collections::BTreeMap;

use bytes::BytesMut;
use jute::*;

use ironkeeper::config::Config;
use ironkeeper::tree::MemoryStorage;
use ironkeeper::zab::SnapshotReceiver;

const SESSION: SessionId = SessionId(5);
const OPEN_ACL: i64 = -1;
const OTHER_ACL: i64 = 7;
/// In the order of the dump.
const PATHS: [&str; 3] = ["/p", "/p/x", "/p/y"];

#[derive(Debug, Clone, Default, PartialEq)]
struct Dump {
    sessions: Vec<(SessionId, i32)>,
    has_other_acl: bool,
    nodes: BTreeMap<String, (Vec<u8>, i64, StoredStat)>,
}

fn other_acl() -> Vec<AclEntry<'static>> {
    let (permissions, who) = (Permissions::READ, Identity::ANYONE);
    vec![AclEntry { permissions, who }]
}

fn create(path: &'static str, parent_cversion: i32) -> CreateTxn<'static> {
    let (path, data, acl) = (path.into(), Some(&b""[..]), vec![AclEntry::OPEN]);
    CreateTxn {
        node: NewNode { path, data, acl },
        ephemeral: false,
        parent_cversion,
    }
}

fn zxid(count: usize) -> Zxid {
    Zxid(Epoch(1).start().0 + count as i64)
}

/// Takes a SNAP with this label, and then the history from `from` on.
fn receive(dump: &Dump, label: usize, history: &[TxnBody], from: usize) -> Dump {
    let acls = Vec::from_iter(dump.has_other_acl.then(|| (OTHER_ACL, other_acl())));
    let mut bytes = (&dump.sessions, acls).to_bytes();
    for (path, (data, acl, stat)) in &dump.nodes {
        ((&**path, &**data), (acl, stat)).encode(&mut bytes);
    }
    (SNAPSHOT_END, SNAP_SIGNATURE).encode(&mut bytes);
    for (index, body) in history.iter().enumerate().skip(from) {
        let header = TxnHeader {
            session: SESSION,
            cxid: 0,
            zxid: zxid(index + 1),
            time_ms: index as i64,
        };
        let txn = (header, (body.opcode(), body)).to_bytes();
        Packet::Proposal(RawTxn::new(txn.into()).unwrap()).encode(&mut bytes);
        Packet::Commit(header.zxid, None).encode(&mut bytes);
    }
    let (epoch, membership) = (Epoch(1), Default::default());
    Packet::NewLeader { epoch, membership }.encode(&mut bytes);

    let (tree, config) = (MemoryStorage::empty(), Config::for_tests(""));
    let header = jute::SnapFormat::ZooKeeper.labelled(zxid(label));
    let mut receiver = SnapshotReceiver::new(tree, header, config.rules.into(), 0).unwrap();
    assert!(receiver.feed(&mut BytesMut::from(&*bytes)).unwrap());
    let mut body = Vec::new();
    ironkeeper::tree::dump(&*receiver.finish().unwrap().tree.snapshot(), &mut body).unwrap();
    parse(&body)
}

fn parse(mut body: &[u8]) -> Dump {
    let (mut parser, mut dump) = (SnapshotParser::new(1 << 10), Dump::default());
    while let Some((item, size)) = parser.next(body).unwrap() {
        body = &body[size..];
        match item {
            SnapshotItem::Session(session, timeout_ms) => dump.sessions.push((session, timeout_ms)),
            SnapshotItem::Node(node) if !node.path.starts_with("/zookeeper") => {
                let is_open = node.acl == OPEN_ACL;
                let acl = if is_open { OPEN_ACL } else { OTHER_ACL };
                dump.has_other_acl |= !is_open;
                let value = (node.data.unwrap().to_vec(), acl, node.stat);
                dump.nodes.insert(node.path.into(), value);
            }
            _ => {}
        }
    }
    dump
}

/// `overstatement` is how far the label may run ahead of what the dump surely holds.
fn assert_every_dump_is_repaired(rest: &[TxnBody<'static>], overstatement: usize) {
    let history = [&[TxnBody::Create(create("/p", 1))], rest].concat();
    let end = history.len();
    let exact = Vec::from_iter((0..=end).map(|n| receive(&Dump::default(), 0, &history[..n], 0)));
    for start in 1..end {
        let mut dumps = vec![(start, exact[start].clone())];
        for path in PATHS {
            let continuations = dumps.iter().flat_map(|(time, dump)| {
                (*time..=end).map(|later| {
                    let mut dump = dump.clone();
                    dump.nodes.remove(path);
                    let node = exact[later].nodes.get(path);
                    dump.nodes.extend(node.map(|it| (path.into(), it.clone())));
                    (later, dump)
                })
            });
            dumps = continuations.collect();
        }
        for (_, dump) in dumps {
            let repaired = receive(&dump, start + overstatement, &history, start);
            assert_eq!(repaired, exact[end], "after {start} of {dump:#?}");
        }
    }
}

#[test]
fn zookeeper_3125_3145_3249_replay_leaves_pzxid_and_cversion_right() {
    let ephemeral = CreateTxn {
        ephemeral: true,
        ..create("/p/y", 2)
    };
    let history = [
        TxnBody::CreateSession(4000),
        TxnBody::Create(create("/p/x", 1)),
        TxnBody::Create(ephemeral),
        TxnBody::Delete("/p/x".into()),
        TxnBody::Create(create("/p/x", 3)),
        TxnBody::CloseSession(CloseSessionTxn {
            paths: Some(vec!["/p/y".into()]),
        }),
    ];
    (2..=history.len()).for_each(|count| assert_every_dump_is_repaired(&history[..count], 0));
}

#[test]
fn zookeeper_3306_4846_an_acl_may_first_appear_after_the_table() {
    let mut guarded = create("/p/x", 1);
    guarded.node.acl = other_acl();
    let history = [
        TxnBody::Create(guarded),
        TxnBody::Create(create("/p/y", 2)),
        TxnBody::SetAcl(SetAclTxn {
            path: "/p/y".into(),
            acl: other_acl(),
            aversion: 1,
        }),
    ];
    assert_every_dump_is_repaired(&history, 0);
}

#[test]
fn zookeeper_3127_3144_the_label_may_name_a_multi_or_a_session_that_is_not_all_there() {
    let parts = [create("/p/x", 1), create("/p/y", 2)].map(|it| TxnPart(TxnBody::Create(it)));
    let history = [TxnBody::Multi(parts.into()), TxnBody::CreateSession(4000)];
    assert_every_dump_is_repaired(&history, 1);
}
