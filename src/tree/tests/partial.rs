//! A long transaction is published in slices, between which readers see none of it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jute::{AclEntry, CreateTxn, NewNode, Txn, TxnBody, TxnPart};

use super::*;

#[test]
fn readers_run_during_a_long_transaction_and_see_all_of_it_or_nothing() {
    let mut writer = open_writer(&MemoryStorage::initialized(), 256 << 20);
    let paths = Vec::from_iter((0..4 * CHANGES_PER_LOCK).map(|it| format!("/{it}")));
    let create = |path| {
        TxnBody::Create(CreateTxn {
            node: NewNode {
                path,
                data: None,
                acl: vec![AclEntry::OPEN],
            },
            ephemeral: false,
            parent_cversion: -1,
        })
    };
    let (tree, has_read_between) = (writer.tree().clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !has_read_between.load(Relaxed) {
                let published = tree.read();
                let view = View::new(&published, None);
                let (Ok(Some(root)), 1..) = (view.node("/"), view.zxid().0) else {
                    continue;
                };
                // Odd transactions create the nodes, and even ones delete them.
                let exist = view.zxid().0 % 2 == 1;
                for path in [&paths[0], &paths[paths.len() - 1]] {
                    assert_eq!(view.node(path).unwrap().is_some(), exist);
                }
                assert_eq!(root.stat().num_children > 1, exist);
                let _ = view.children("/", root);
                let must_wait = view.into_missing() == [Missing::RestOfTxn];
                has_read_between.fetch_or(must_wait, Relaxed);
            }
        });
        for zxid in (1..2000).map(Zxid).take_while(|_| !reader.is_finished()) {
            let part = |path: &String| match zxid.0 % 2 {
                1 => TxnPart(create(path.clone().into())),
                _ => TxnPart(TxnBody::Delete(path.clone().into())),
            };
            let txn = Txn {
                header: header(SessionId(1), zxid),
                body: TxnBody::Multi(paths.iter().map(part).collect()),
                digest: None,
            };
            let staged = writer.stage(&txn, 0).unwrap();
            publish(&mut writer, staged);
            writer.release_versions(&mut tree.write());
        }
        assert!(has_read_between.swap(true, Relaxed));
    });
}
