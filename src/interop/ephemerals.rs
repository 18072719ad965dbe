//! Which ephemerals a `closeSession` has deleted, where it does not list them, as before ZooKeeper 3.6.
//!
//! A fuzzy snapshot may lack such a node and yet have its parent from before the deletion. Only the
//! earlier logs then tell whose `pzxid` the `closeSession` must raise (ZOOKEEPER-3145).

use std::collections::{BTreeMap, BTreeSet};

use jute::{Decode, RawTxn, SessionId, Txn, TxnBody, Zxid};

use super::directory::JavaFile;
use super::log::LogFile;
use crate::config::RequestRules;

/// Without a purge the logs go back for years, and reading them all would prolong the conversion.
const MAX_LOG_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct LoggedEphemerals {
    owners: BTreeMap<String, SessionId>,
    paths: BTreeMap<SessionId, BTreeSet<String>>,
    last: Zxid,
}

impl LoggedEphemerals {
    /// Reads the last of `logs` as far as `label`. Java needs none of this, so damage is no error.
    pub fn read(logs: &[JavaFile], label: Zxid, rules: &RequestRules) -> Self {
        let (mut all, mut bytes) = (Self::default(), 0);
        let recent = logs.iter().rev().take_while(|it| {
            bytes += it.bytes;
            bytes <= MAX_LOG_BYTES
        });
        for file in &logs[logs.len() - recent.count()..] {
            let Ok(mut log) = LogFile::open(&file.path, rules) else {
                continue;
            };
            while let Ok(Some(txn)) = log.next_record()
                && txn.zxid <= label
            {
                all.follow(&txn);
            }
        }
        all
    }

    /// Takes the next transaction, and gives the ephemerals that it deletes by ending their session.
    pub fn follow(&mut self, raw: &RawTxn) -> BTreeSet<String> {
        if !raw.zxid.follows(self.last) {
            // Any of them may have been deleted in the gap.
            *self = Self::default();
        }
        self.last = raw.zxid;
        let Ok(Txn { header, body, .. }) = Txn::decode(&raw.bytes) else {
            return BTreeSet::new();
        };
        let has_failed = body.parts().any(|it| matches!(it, TxnBody::Error(_)));
        for part in body.parts().filter(|_| !has_failed) {
            match part {
                TxnBody::Create(it) | TxnBody::Create2(it) if it.ephemeral => {
                    let path = it.node.path.to_string();
                    self.owners.insert(path.clone(), header.session);
                    self.paths.entry(header.session).or_default().insert(path);
                }
                TxnBody::Delete(path) => {
                    let owner = self.owners.remove(&**path);
                    let owned = owner.and_then(|it| self.paths.get_mut(&it));
                    owned.map(|it| it.remove(&**path));
                }
                TxnBody::CloseSession(_) => {
                    let ended = self.paths.remove(&header.session).unwrap_or_default();
                    ended.iter().for_each(|path| _ = self.owners.remove(path));
                    return ended;
                }
                _ => {}
            }
        }
        BTreeSet::new()
    }
}
