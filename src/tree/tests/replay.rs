//! Transactions that meet a tree which is ahead of them, as after one of Java's fuzzy snapshots.

use jute::{
    AclEntry, CloseSessionTxn, CreateTxn, ErrorCode, NewNode, Permissions, SetAclTxn, SetDataTxn,
    Stat, Txn, TxnBody, TxnDigest, TxnPart,
};

use super::*;

const NO_NODE: Outcome = Outcome::Single(Effect::Failed(ErrorCode::NO_NODE));

struct Replay(TreeWriter);

impl Replay {
    fn with_nodes(paths: &[&str]) -> Self {
        let mut replay = Self(open_writer(&MemoryStorage::initialized(), 0));
        for path in paths {
            replay.apply(TxnBody::Create(create(path)));
        }
        replay
    }

    fn stage(&mut self, body: TxnBody) -> Staged {
        let txn = Txn {
            header: header(SessionId(1), self.0.summary.zxid.next()),
            body,
            digest: None,
        };
        self.0.stage(&txn, 0).unwrap()
    }

    fn apply(&mut self, body: TxnBody) -> Outcome {
        let staged = self.stage(body);
        publish(&mut self.0, staged)
    }

    fn node(&self, path: &str) -> Option<Node> {
        read(self.0.tree(), |view| Ok(view.node(path)?.cloned()))
    }

    fn stat(&self, path: &str) -> Stat {
        self.node(path).unwrap().stat()
    }
}

fn create(path: &str) -> CreateTxn<'_> {
    CreateTxn {
        node: NewNode {
            path: path.into(),
            data: None,
            acl: vec![AclEntry::OPEN],
        },
        ephemeral: false,
        parent_cversion: -1,
    }
}

#[test]
fn changes_to_missing_nodes_are_passed_over() {
    let mut replay = Replay::with_nodes(&[]);
    let digest = replay.0.summary.digest;
    let path = "/gone/x";
    for body in [
        TxnBody::Create(create(path)),
        TxnBody::Delete(path.into()),
        TxnBody::SetData(SetDataTxn {
            path: path.into(),
            data: None,
            version: 1,
        }),
        TxnBody::SetAcl(SetAclTxn {
            path: path.into(),
            acl: vec![AclEntry::OPEN],
            aversion: 1,
        }),
        TxnBody::Delete(path::QUOTAS.into()),
    ] {
        assert_eq!(replay.apply(body), NO_NODE);
    }
    let summary = replay.0.tree().read().summary;
    assert_eq!(
        (summary.zxid, summary.digest, summary.nodes),
        (Zxid(5), digest, 4)
    );
}

#[test]
fn creating_an_existing_node_gives_it_the_acl_and_only_ever_advances_its_parent() {
    let mut replay = Replay::with_nodes(&["/a", "/a/x"]);
    let mut txn = create("/a/x");
    txn.node.acl[0].permissions = Permissions::READ;
    for parent_cversion in [5, 4] {
        txn.parent_cversion = parent_cversion;
        replay.apply(TxnBody::Create(txn.clone()));
        let parent = replay.node("/a").unwrap();
        assert_eq!(
            (parent.stat.cversion, parent.stat.pzxid, parent.children),
            (5, Zxid(3), 1)
        );
    }
    assert_eq!(replay.stat("/a/x").czxid, Zxid(2));
    assert_eq!(replay.node("/a/x").unwrap().acl().entries(), txn.node.acl);
}

#[test]
fn deleting_a_missing_node_still_advances_its_parent() {
    let mut replay = Replay::with_nodes(&["/a"]);
    assert_eq!(replay.apply(TxnBody::Delete("/a/x".into())), NO_NODE);
    let parent = replay.stat("/a");
    assert_eq!((parent.pzxid, parent.num_children), (Zxid(2), 0));
}

#[test]
fn deleting_a_node_with_children_leaves_no_orphans() {
    let doomed = ["/a", "/a/x", "/a/x y", "/a/x/1"];
    let mut replay = Replay::with_nodes(&[&doomed[..], &["/ab"]].concat());
    replay.apply(TxnBody::Delete("/a".into()));
    assert!(doomed.iter().all(|path| replay.node(path).is_none()));
    assert_eq!(replay.stat("/").num_children, 2);
    assert_eq!(replay.0.summary.nodes, 5);
}

#[test]
fn one_missing_node_does_not_stop_the_rest_of_a_multi() {
    let mut replay = Replay::with_nodes(&[]);
    let parts = [
        TxnBody::Delete("/gone".into()),
        TxnBody::Create(create("/a")),
    ];
    replay.apply(TxnBody::Multi(parts.map(TxnPart).into()));
    assert_eq!(replay.stat("/a").czxid, Zxid(1));
}

#[test]
fn closing_a_session_deletes_its_ephemerals_whether_listed_or_not() {
    let mut replay = Replay::with_nodes(&[]);
    for path in ["/listed", "/unlisted"] {
        replay.apply(TxnBody::Create(CreateTxn {
            ephemeral: true,
            ..create(path)
        }));
    }
    let paths = Some(vec!["/gone".into(), "/listed".into()]);
    replay.apply(TxnBody::CloseSession(CloseSessionTxn { paths }));
    assert_eq!(
        (replay.0.summary.nodes, replay.0.summary.ephemerals),
        (4, 0)
    );
}

#[test]
fn only_a_digest_of_the_known_version_can_disagree() {
    let mut replay = Replay::with_nodes(&[]);
    let staged = replay.stage(TxnBody::Create(create("/a")));
    let agrees = |version, tree| staged.agrees_with(Some(TxnDigest { version, tree }));
    let digest = replay.0.summary.digest;
    assert!(agrees(TxnDigest::VERSION, digest) && !agrees(TxnDigest::VERSION, digest + 1));
    assert!(agrees(TxnDigest::VERSION + 1, digest + 1) && staged.agrees_with(None));
}
