//! What a start reads in place of the nodes: the tree's totals, and its sessions.

use std::collections::BTreeMap;

use jute::{Decode, Encode, SessionId, Zxid, records};

use super::{Node, Records, StorageError, keys};

/// What a node takes in a SNAP, beside its path and data.
const SNAP_NODE_OVERHEAD: u64 = 100;

records! {
    /// What is known of the whole tree without a scan.
    #[derive(Copy, Default)]
    pub struct Summary {
        zxid: Zxid,
        digest: u64,
        nodes: u64,
        ephemerals: u64,
        /// The length of all paths and data.
        bytes: u64,
    }
}

impl Summary {
    /// The number of the last flush batch written, and the summary as of then.
    pub(super) fn load(records: &dyn Records) -> Result<(u64, Self), StorageError> {
        Self::from_record(&records.require(keys::SUMMARY)?)
    }

    pub(super) fn from_record(value: &[u8]) -> Result<(u64, Self), StorageError> {
        Decode::decode(value).map_err(|_| StorageError::bad_record(keys::SUMMARY))
    }

    pub(super) fn to_record(self, batch: u64) -> Vec<u8> {
        (batch, self).to_bytes()
    }

    /// About what a SNAP of the tree takes.
    pub fn snapshot_bytes(&self) -> u64 {
        self.bytes + self.nodes * SNAP_NODE_OVERHEAD
    }

    pub(super) fn add(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_add(node.hash(path));
        self.nodes += 1;
        self.ephemerals += u64::from(node.session().is_some());
        self.bytes += (path.len() + node.content.len()) as u64;
    }

    pub(super) fn subtract(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.hash(path));
        self.nodes -= 1;
        self.ephemerals -= u64::from(node.session().is_some());
        self.bytes -= (path.len() + node.content.len()) as u64;
    }
}

pub fn summary(records: &dyn Records) -> Result<Summary, StorageError> {
    Ok(Summary::load(records)?.1)
}

pub fn stored_zxid(records: &dyn Records) -> Result<Zxid, StorageError> {
    Ok(summary(records)?.zxid)
}

pub(super) fn load_sessions(
    records: &dyn Records,
) -> Result<BTreeMap<SessionId, i32>, StorageError> {
    let mut sessions = BTreeMap::new();
    records.for_each(keys::SESSIONS, |key, value| {
        let timeout_ms = i32::decode(value).map_err(|_| StorageError::bad_record(key))?;
        let session = SessionId(keys::number_after(keys::SESSIONS, key)?);
        sessions.insert(session, timeout_ms);
        Ok(())
    })?;
    Ok(sessions)
}
