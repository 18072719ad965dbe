//! Writing the stored tree as the body of a ZooKeeper snapshot (Java's `DataTree.serialize`).

use std::io;

use jute::{Encode, SNAPSHOT_END, SnapshotNode};

use super::error::TransferError;
use super::scan::visit_records;
use crate::tree::summary::load_sessions;
use crate::tree::{Acl, Records, keys, path};

/// `records` must not change meanwhile.
pub fn dump(records: &dyn Records, out: &mut dyn io::Write) -> Result<(), TransferError> {
    let mut acls = Vec::new();
    records.for_each(keys::ACLS, |key, value| {
        acls.push(Acl::from_record(key, value)?.0);
        Ok(())
    })?;
    let acls = Vec::from_iter(acls.iter().map(|acl| (acl.id, acl.entries())));
    let mut bytes = (Vec::from_iter(load_sessions(records)?), acls).to_bytes();
    out.write_all(&bytes)?;
    visit_records(records, |path, record, data| {
        let (path, acl, stat) = (path::stem(path).into(), record.acl, record.stat);
        bytes.clear();
        SnapshotNode {
            path,
            data,
            acl,
            stat,
        }
        .encode(&mut bytes);
        out.write_all(&bytes).map_err(TransferError::Io)
    })?;
    Ok(out.write_all(&SNAPSHOT_END.to_bytes())?)
}
