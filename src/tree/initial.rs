//! The nodes of a new ZooKeeper server.

use jute::{AclEntry, Encode, Identity, Permissions, StoredStat};

use super::acl_table::{AclChange, AclTable};
use super::{Batch, Node, Storage, StorageError, Summary, keys, path};

/// `storage` must be empty.
pub fn initialize(storage: &dyn Storage) -> Result<(), StorageError> {
    let read_only = AclEntry {
        permissions: Permissions::READ,
        who: Identity::ANYONE,
    };
    let acls = AclTable::new();
    let mut summary = Summary::default();
    let mut batch = Batch::new();
    for (path, children, acl, aversion) in [
        (path::ROOT, 1, AclEntry::OPEN, 0),
        (path::SYSTEM, 2, AclEntry::OPEN, 0),
        (path::QUOTAS, 0, AclEntry::OPEN, 0),
        (path::CONFIG, 0, read_only, -1),
    ] {
        let stat = StoredStat {
            aversion,
            ..StoredStat::default()
        };
        let node = Node::new(path, stat, children, acls.intern(&[acl]), Some(&[]));
        acls.recount(None, Some(&node.acl));
        summary.add(path, &node);
        batch.push((keys::node(path), Some(node.to_record().to_bytes())));
    }
    batch.extend(acls.take_changes().iter().map(AclChange::to_record));
    batch.push((keys::SUMMARY.into(), Some(summary.to_record(0))));
    storage.write(batch)
}
