use std::sync::Arc;

use bytes::BytesMut;
use jute::{
    AclEntry, Encode, Identity, Permissions, SNAPSHOT_END, SessionId, SnapshotNode, StoredStat,
    Zxid,
};

use super::*;
use crate::config::Config;
use crate::tree::{Batch, Lifetime, MemoryStorage, Records, Storage, keys, summary};

const LABEL: Zxid = Zxid(7);

/// Has a record of every kind.
fn sample() -> Arc<dyn Storage> {
    let acl = vec![AclEntry {
        permissions: Permissions::READ,
        who: Identity::new("ip", "127.0.0.1"),
    }];
    let mut body = (vec![(SessionId(5), 4000)], vec![(9_i64, acl)]).to_bytes();
    for (path, length, acl, lifetime) in [
        ("/a", 3, 9, Lifetime::Container),
        ("/a/long", 300, -1, Lifetime::Persistent),
        ("/a/owned", 0, 9, Lifetime::Ephemeral(SessionId(5))),
        ("/zookeeper/quota/a", 0, -1, Lifetime::Persistent),
        (
            "/zookeeper/quota/a/zookeeper_limits",
            0,
            -1,
            Lifetime::Persistent,
        ),
    ] {
        let node = SnapshotNode {
            path: path.into(),
            data: Some(&[b'x'; 300][..length]),
            acl,
            stat: StoredStat {
                ephemeral_owner: lifetime.owner(),
                ..StoredStat::default()
            },
        };
        node.encode(&mut body);
    }
    SNAPSHOT_END.encode(&mut body);
    let rules = Config::for_tests("").rules.into();
    let mut import = Import::new(MemoryStorage::initialized(), rules, 0).unwrap();
    assert!(import.read_body(&mut BytesMut::from(&*body)).unwrap());
    import.finish(LABEL).unwrap().0
}

fn all_but_summary(records: &dyn Records) -> Batch {
    let mut all = Batch::new();
    let visit = |key: &[u8], value: &[u8]| {
        all.push((key.into(), Some(value.into())));
        Ok(())
    };
    records.for_each(&[], visit).unwrap();
    all.retain(|(key, _)| key != keys::SUMMARY);
    all
}

fn sent(tree: &dyn Records) -> Vec<u8> {
    let mut bytes = Vec::new();
    send_records(tree, &mut bytes).unwrap();
    bytes
}

/// Unless it gives a tree, nothing may have been stored, and the fault must be the sender's.
fn receive(bytes: &[u8]) -> Option<Arc<dyn Storage>> {
    let (storage, rules) = (MemoryStorage::empty(), Config::for_tests("").rules);
    let mut receiver = RecordReceiver::new(storage.clone(), LABEL, &rules).unwrap();
    match receiver.read(&mut BytesMut::from(bytes)) {
        Ok(Some(tree)) => return Some(tree),
        Ok(None) | Err(TransferError::Invalid(_)) => assert_eq!(all_but_summary(&*storage), []),
        Err(other) => panic!("{other}"),
    }
    None
}

fn changed(tree: &Arc<dyn Storage>, key: &[u8], value: Option<Vec<u8>>) -> Vec<u8> {
    let layer = MemoryStorage::over(tree.clone());
    layer.write(vec![(key.into(), value)]).unwrap();
    sent(&*layer)
}

#[test]
fn a_copy_has_the_same_records() {
    let tree = sample();
    let mut kinds = Vec::from_iter(all_but_summary(&*tree).iter().map(|(key, _)| key[0]));
    kinds.dedup();
    assert_eq!(kinds, b"adenqrs");
    let copy = receive(&sent(&*tree)).unwrap();
    assert_eq!(all_but_summary(&*copy), all_but_summary(&*tree));
    assert_eq!(summary(&*copy).unwrap(), summary(&*tree).unwrap());
}

#[test]
fn damage_to_any_byte_on_the_way_is_refused() {
    let whole = sent(&*sample());
    for offset in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[offset] ^= 1 << (offset % 8);
        assert!(receive(&bytes).is_none(), "at {offset}");
    }
}

#[test]
fn a_missing_or_stray_record_is_refused() {
    let tree = sample();
    // An ephemeral may outlast its session's record in one of Java's snapshots.
    let records = all_but_summary(&*tree).into_iter();
    for (key, value) in records.filter(|it| !it.0.starts_with(keys::SESSIONS)) {
        let name = key.escape_ascii();
        assert!(receive(&changed(&tree, &key, None)).is_none(), "{name}");
        let stray = [&key, b"x".as_slice()].concat();
        assert!(receive(&changed(&tree, &stray, value)).is_none(), "{name}");
    }
    assert!(receive(&changed(&tree, keys::SUMMARY, None)).is_none());
}

#[test]
fn a_change_to_any_byte_of_a_stored_node_is_refused() {
    let tree = sample();
    for key in [
        keys::node("/a"),
        keys::node("/a/long"),
        keys::data("/a/long"),
    ] {
        let whole = tree.get(&key).unwrap().unwrap();
        for offset in 0..whole.len() {
            let mut value = whole.clone();
            value[offset] ^= 1;
            let bytes = changed(&tree, &key, Some(value));
            assert!(receive(&bytes).is_none(), "at {offset}");
        }
    }
}
