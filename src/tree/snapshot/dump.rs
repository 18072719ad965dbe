//! Writing the stored tree as the body of a ZooKeeper snapshot.

use std::io;
use std::ops::ControlFlow;

use jute::{Encode, Malformed, SNAPSHOT_END, SnapshotNode};

use crate::tree::node::NodeRecord;
use crate::tree::summary::load_sessions;
use crate::tree::{Acl, Records, StorageError, keys, path};

/// Why a snapshot could not be written or read. Only `Storage` is a fault of this server.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the snapshot is invalid: {0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl TransferError {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

impl From<Malformed> for TransferError {
    fn from(cause: Malformed) -> Self {
        Self::Invalid(cause.to_string())
    }
}

/// `records` must not change meanwhile.
pub fn dump(records: &dyn Records, out: &mut dyn io::Write) -> Result<(), TransferError> {
    let mut acls = Vec::new();
    records.scan(keys::ACLS, |key, value| {
        let (acl, _) = Acl::from_record(key, value)?;
        acls.push((acl.id, acl.entries));
        Ok(())
    })?;
    let mut bytes = (Vec::from_iter(load_sessions(records)?), acls).to_bytes();

    let mut written = out.write_all(&bytes);
    records.scan_from(keys::NODES, keys::NODES, &mut |key, value| {
        if written.is_err() {
            return Ok(ControlFlow::Break(()));
        }
        let (path, record) = (keys::path_of_node(key)?, NodeRecord::read(key, value)?);
        let long_data = record.long_data(records, &path)?;
        bytes.clear();
        SnapshotNode {
            path: path::stem(&path).into(),
            data: long_data.as_deref().or(record.short_data),
            acl: record.acl,
            stat: record.stat,
        }
        .encode(&mut bytes);
        written = out.write_all(&bytes);
        Ok(ControlFlow::Continue(()))
    })?;
    written?;
    Ok(out.write_all(&SNAPSHOT_END.to_bytes())?)
}
