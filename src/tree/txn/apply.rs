//! What a transaction does to the tree (Java's `DataTree.processTxn`). Every change, from whatever
//! source, goes through here.
//!
//! A transaction is a result and cannot be refused. Replayed over one of Java's fuzzy snapshots it
//! may meet a tree that is ahead of it, so each case ends in what later transactions expect.

use jute::{
    ErrorCode, EventType, NewNode, SetAclTxn, SetDataTxn, StoredStat, Txn, TxnBody, TxnPart, Zxid,
};

use super::{Edit, Effect, Outcome, SessionChange, Staged, TreeWriter, logged_usage};
use crate::tree::{Lifetime, Node, StorageError, path};

/// In place of a `parent_cversion`, asks for one more than the parent has.
const NEXT_CVERSION: i32 = -1;

impl TreeWriter {
    /// Stages a transaction that is already in the log, where it takes `log_bytes`.
    pub fn stage(&mut self, txn: &Txn, log_bytes: usize) -> Result<Staged, StorageError> {
        let mut edit = Edit::new(self, txn.header);
        let outcome = edit.apply_whole(&txn.body)?;
        Ok(edit.finish(outcome, log_bytes))
    }

    /// Shows the membership in `/zookeeper/config`. As in Java, each server does that by itself,
    /// since the first membership has no transaction. Says whether the node had another version,
    /// of which change no watch tells.
    pub fn show_membership(
        &mut self,
        text: &[u8],
        version: Zxid,
        time_ms: i64,
    ) -> Result<bool, StorageError> {
        let mut is_new = false;
        self.amend(|edit| {
            is_new = edit
                .node(path::CONFIG)?
                .is_none_or(|it| it.stat().mzxid != version);
            (edit.header.zxid, edit.header.time_ms) = (version, time_ms);
            edit.set_data(&config_change(text)).map(drop)
        })?;
        Ok(is_new)
    }
}

pub(super) fn config_change(text: &[u8]) -> SetDataTxn<'_> {
    SetDataTxn {
        path: path::CONFIG.into(),
        data: Some(text),
        version: -1,
    }
}

/// The results of a multi that has failed, or `None` if no part is an error.
pub(super) fn failed_multi(parts: &[TxnPart]) -> Option<Vec<Effect>> {
    let error_of = |part: &TxnPart| match part.0 {
        TxnBody::Error(code) => Some(code),
        _ => None,
    };
    parts.iter().find_map(error_of)?;
    let effect = |part| Effect::Failed(error_of(part).unwrap_or(ErrorCode::OK));
    Some(parts.iter().map(effect).collect())
}

impl Edit<'_> {
    pub fn apply_whole(&mut self, body: &TxnBody) -> Result<Outcome, StorageError> {
        let TxnBody::Multi(parts) = body else {
            return self.apply(body).map(Outcome::Single);
        };
        if let Some(effects) = failed_multi(parts) {
            return Ok(Outcome::Multi(effects));
        }
        self.reserve(parts.len());
        let effects = parts.iter().map(|part| self.apply(&part.0));
        effects.collect::<Result<_, _>>().map(Outcome::Multi)
    }

    /// Applies anything but a multi.
    pub fn apply(&mut self, body: &TxnBody) -> Result<Effect, StorageError> {
        match body {
            TxnBody::Create(txn) | TxnBody::Create2(txn) => {
                let lifetime = if txn.ephemeral {
                    Lifetime::Ephemeral(self.header.session)
                } else {
                    Lifetime::Persistent
                };
                self.create(&txn.node, lifetime, txn.parent_cversion)
            }
            TxnBody::CreateContainer(txn) => {
                self.create(&txn.node, Lifetime::Container, txn.parent_cversion)
            }
            TxnBody::CreateTtl(txn) => {
                let lifetime = Lifetime::Ttl { ms: txn.ttl_ms };
                self.create(&txn.node, lifetime, txn.parent_cversion)
            }
            TxnBody::Delete(path) | TxnBody::DeleteContainer(path) => self.delete(path),
            TxnBody::SetData(txn) => self.set_data(txn),
            TxnBody::Reconfig(txn) => Ok(match self.set_data(txn)? {
                Effect::Changed(stat) => {
                    Effect::Reconfigured(txn.data.unwrap_or_default().into(), stat)
                }
                other => other,
            }),
            TxnBody::SetAcl(txn) => self.set_acl(txn),
            TxnBody::Check(_) => Ok(Effect::Passed),
            &TxnBody::CreateSession(timeout_ms) => {
                self.session = Some(SessionChange::Opened { timeout_ms });
                Ok(Effect::Passed)
            }
            TxnBody::CloseSession(txn) => {
                let is_emptied = self.writer.is_emptied(self.header.session, txn);
                let owned = self.ephemerals.take().or(is_emptied.then(Vec::new));
                let owned = owned.map_or_else(|| self.ephemerals(), Ok)?;
                self.reserve(2 * owned.len());
                for path in txn.paths.iter().flatten() {
                    self.delete(path)?;
                }
                for path in owned {
                    if self.node(&path)?.is_some() {
                        self.delete(&path)?;
                    }
                }
                self.session = Some(SessionChange::Closed);
                Ok(Effect::Passed)
            }
            TxnBody::Error(code) => Ok(Effect::Failed(*code)),
            TxnBody::Multi(_) => unreachable!("neither the parser nor prepare nests a multi"),
        }
    }

    fn create(
        &mut self,
        new: &NewNode,
        lifetime: Lifetime,
        parent_cversion: i32,
    ) -> Result<Effect, StorageError> {
        let (zxid, time_ms) = (self.header.zxid, self.header.time_ms);
        let Some((parent_path, parent)) = self.parent_of(&new.path)? else {
            return Ok(Effect::Failed(ErrorCode::NO_NODE));
        };
        let cversion = if parent_cversion == NEXT_CVERSION {
            parent.stat.cversion.wrapping_add(1)
        } else {
            parent_cversion
        };
        let parent_with = |added| {
            parent.with(|it| {
                it.children += added;
                if cversion > it.stat.cversion {
                    (it.stat.cversion, it.stat.pzxid) = (cversion, zxid);
                }
            })
        };

        let acl = self.writer.tree.acls.intern(&new.acl);
        if let Some(existing) = self.node(&new.path)? {
            let existing = existing.with(|it| it.acl = acl);
            self.put(&new.path, Some(existing), None);
            self.put(parent_path, Some(parent_with(0)), None);
            return Ok(Effect::Failed(ErrorCode::NODE_EXISTS));
        }

        let stat = StoredStat {
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            ephemeral_owner: lifetime.owner(),
            ..StoredStat::default()
        };
        let (data, usage) = logged_usage::split(&new.path, new.data);
        let node = Node::new(&new.path, stat, 0, acl, data);
        let stat = node.stat();
        let path = (self.put(&new.path, Some(node), Some(EventType::CREATED))).clone();
        self.put(
            parent_path,
            Some(parent_with(1)),
            Some(EventType::CHILDREN_CHANGED),
        );
        self.start_quota(&path, usage)?;
        self.charge_quota(&path, 1, stat.data_length.into())?;
        Ok(Effect::Created(path, stat))
    }

    fn delete(&mut self, path: &str) -> Result<Effect, StorageError> {
        if !path::is_reserved(path) && self.node(path)?.is_some_and(|node| node.children > 0) {
            // The children come from a fuzzy snapshot's future, and will be created again.
            self.blocking(|edit| edit.delete_descendants(path))?;
        }

        let Some((parent_path, parent)) =
            self.parent_of(path)?.filter(|_| !path::is_reserved(path))
        else {
            return Ok(Effect::Failed(ErrorCode::NO_NODE));
        };
        let pzxid = parent.stat.pzxid.max(self.header.zxid);
        let parent_without = |removed| {
            parent.with(|it| (it.children, it.stat.pzxid) = (it.children - removed, pzxid))
        };
        let Some(length) = self.node(path)?.map(|node| node.stat().data_length) else {
            self.put(parent_path, Some(parent_without(0)), None);
            return Ok(Effect::Failed(ErrorCode::NO_NODE));
        };
        self.put(path, None, Some(EventType::DELETED));
        self.put(
            parent_path,
            Some(parent_without(1)),
            Some(EventType::CHILDREN_CHANGED),
        );
        self.charge_quota(path, -1, -i64::from(length))?;
        Ok(Effect::Deleted)
    }

    fn delete_descendants(&mut self, path: &str) -> Result<(), StorageError> {
        let mut descendants = Vec::new();
        self.visit_descendants(path, |path, _| descendants.push(path.to_owned()))?;
        descendants.sort_unstable();
        let mut deepest_first = descendants.iter().rev();
        deepest_first.try_for_each(|it| self.delete(it).map(drop))
    }

    fn set_data(&mut self, txn: &SetDataTxn) -> Result<Effect, StorageError> {
        let (mzxid, mtime) = (self.header.zxid, self.header.time_ms);
        let slot = self.slot(&txn.path)?;
        let Some(old) = &self.writer.overlay.at(slot).node else {
            return Ok(Effect::Failed(ErrorCode::NO_NODE));
        };
        let stat = StoredStat {
            version: txn.version,
            mzxid,
            mtime,
            ..old.stat
        };
        let retired = self.writer.write_behind.replaced.take(txn.data);
        let node = old.with_data(&txn.path, stat, txn.data, retired);
        let stat = node.stat();
        let growth = i64::from(stat.data_length - old.stat().data_length);
        self.put(&txn.path, Some(node), Some(EventType::DATA_CHANGED));
        self.charge_quota(&txn.path, 0, growth)?;
        Ok(Effect::Changed(stat))
    }

    fn set_acl(&mut self, txn: &SetAclTxn) -> Result<Effect, StorageError> {
        let Some(old) = self.node(&txn.path)?.cloned() else {
            return Ok(Effect::Failed(ErrorCode::NO_NODE));
        };
        let acl = self.writer.tree.acls.intern(&txn.acl);
        let node = old.with(|it| (it.acl, it.stat.aversion) = (acl, txn.aversion));
        let stat = node.stat();
        self.put(&txn.path, Some(node), None);
        Ok(Effect::Changed(stat))
    }

    pub fn parent_of<'p>(
        &mut self,
        path: &'p str,
    ) -> Result<Option<(&'p str, Node)>, StorageError> {
        let Some((parent_path, _)) = path::split(path).filter(|_| path::is_valid(path)) else {
            return Ok(None);
        };
        Ok(self.node(parent_path)?.map(|it| (parent_path, it.clone())))
    }
}
