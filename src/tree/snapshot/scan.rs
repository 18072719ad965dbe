//! Scans of a whole stored tree, for the tools and backups. The records must not change meanwhile.

use jute::Buffer;

use crate::tree::acl::OPEN_ID;
use crate::tree::node::NodeRecord;
use crate::tree::{Acl, Records, StorageError, keys, path};

pub fn root_acl(records: &dyn Records) -> Result<Acl, StorageError> {
    let root = keys::node(path::ROOT);
    let id = NodeRecord::read(&root, &records.require(&root)?)?.acl;
    if id == OPEN_ID {
        return Ok(Acl::open());
    }
    let key = keys::numbered(keys::ACLS, id);
    Ok(Acl::from_record(&key, &records.require(&key)?)?.0)
}

/// Whether every ACL that some node has passes the test. The open ACL has no record, and passes.
pub fn all_acls(records: &dyn Records, test: impl Fn(&Acl) -> bool) -> Result<bool, StorageError> {
    let mut have_passed = true;
    records.scan(keys::ACLS, keys::ACLS, &mut |key, value| {
        have_passed = test(&Acl::from_record(key, value)?.0);
        Ok(have_passed)
    })?;
    Ok(have_passed)
}

/// Visits the record of every node with its path and data, parents first.
pub(super) fn visit_records<E: From<StorageError>>(
    records: &dyn Records,
    mut visit: impl FnMut(&str, &NodeRecord, Buffer) -> Result<(), E>,
) -> Result<(), E> {
    let mut outcome = Ok(());
    records.scan(keys::NODES, keys::NODES, &mut |key, value| {
        let (path, record) = (keys::path_of_node(key)?, NodeRecord::read(key, value)?);
        outcome = visit(&path, &record, record.data(records, &path)?.as_deref());
        Ok(outcome.is_ok())
    })?;
    outcome
}
