//! ZooKeeper's tree as one map, with no cache, no storage and no transactions.

use std::collections::BTreeMap;

use jute::{ANY_VERSION, AclEntry, CreateMode, ErrorCode, SessionId, Stat, TxnHeader, Write};

use crate::tree::Effect;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Znode {
    pub stat: Stat,
    pub data: Option<Vec<u8>>,
    pub acl: Vec<AclEntry<'static>>,
}

/// Every path lies below the root, of which it knows nothing but that it exists.
#[derive(Clone, Default)]
pub struct Model {
    pub nodes: BTreeMap<String, Znode>,
    pub sessions: BTreeMap<SessionId, i32>,
}

impl Model {
    pub fn descendants(&self, path: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("{path}/");
        self.nodes
            .keys()
            .filter_map(move |path| path.strip_prefix(&prefix))
    }

    pub fn ephemerals(&self, session: SessionId) -> Vec<String> {
        let owned = self
            .nodes
            .iter()
            .filter(|(_, node)| node.stat.ephemeral_owner == session.0);
        owned.map(|(path, _)| path.clone()).collect()
    }

    /// One effect for each operation.
    pub fn write(&mut self, header: TxnHeader, write: &Write) -> Vec<Effect> {
        let (mut draft, mut effects) = (self.clone(), Vec::new());
        for operation in write.operations() {
            match draft.single(header, operation) {
                Ok(effect) => effects.push(effect),
                Err(code) => {
                    effects.fill(Effect::Failed(ErrorCode::OK));
                    effects.push(Effect::Failed(code));
                    let skipped = Effect::Failed(ErrorCode::RUNTIME_INCONSISTENCY);
                    effects.resize(write.operations().len(), skipped);
                    return effects;
                }
            }
        }
        *self = draft;
        effects
    }

    fn single(&mut self, header: TxnHeader, write: &Write) -> Result<Effect, ErrorCode> {
        let TxnHeader { zxid, time_ms, .. } = header;
        match write {
            Write::Create2(request) => {
                let path = request.path.as_deref().unwrap();
                let parent_owner = match parent_of(path) {
                    "" => 0,
                    parent => self.node(parent)?.stat.ephemeral_owner,
                };
                if self.nodes.contains_key(path) {
                    return Err(ErrorCode::NODE_EXISTS);
                } else if parent_owner != 0 {
                    return Err(ErrorCode::NO_CHILDREN_FOR_EPHEMERALS);
                }
                let is_ephemeral = request.mode == CreateMode::EPHEMERAL;
                let mut node = Znode::default();
                node.set_data(header, request.data);
                node.set_acl(&request.acl);
                let stat = &mut node.stat;
                (stat.czxid, stat.pzxid, stat.ctime) = (zxid, zxid, time_ms);
                stat.ephemeral_owner = if is_ephemeral { header.session.0 } else { 0 };
                let effect = Effect::Created(path.into(), *stat);
                self.nodes.insert(path.into(), node);
                self.tell_parent(header, path, 1);
                Ok(effect)
            }
            Write::Delete(request) => {
                let path = request.path.as_deref().unwrap();
                let stat = self.node(path)?.stat;
                check_version(stat.version, request.version)?;
                if stat.num_children > 0 {
                    return Err(ErrorCode::NOT_EMPTY);
                }
                self.delete(header, path);
                Ok(Effect::Deleted)
            }
            Write::SetData(request) => {
                let node = self.node(request.path.as_deref().unwrap())?;
                check_version(node.stat.version, request.version)?;
                node.set_data(header, request.data);
                node.stat.version += 1;
                Ok(Effect::Changed(node.stat))
            }
            Write::SetAcl(request) => {
                let node = self.node(request.path.as_deref().unwrap())?;
                check_version(node.stat.aversion, request.version)?;
                node.set_acl(&request.acl);
                node.stat.aversion += 1;
                Ok(Effect::Changed(node.stat))
            }
            Write::CreateIfNotExists(request) => {
                match self.single(header, &Write::Create2(request.clone())) {
                    Err(ErrorCode::NODE_EXISTS) => Ok(Effect::Passed),
                    other => other,
                }
            }
            Write::TryRemove(request) => {
                let deleted = self.single(header, &Write::Delete(request.clone()));
                Ok(deleted.unwrap_or(Effect::Passed))
            }
            Write::RemoveRecursive(request) => {
                let path = request.path.as_deref().unwrap();
                let below = Vec::from_iter(self.descendants(path).map(|it| format!("{path}/{it}")));
                if !self.nodes.contains_key(path) {
                    return Ok(Effect::Passed);
                } else if !below.is_empty() && below.len() >= request.limit as usize {
                    return Err(ErrorCode::NOT_EMPTY);
                }
                below.iter().for_each(|it| drop(self.nodes.remove(it)));
                self.delete(header, path);
                Ok(Effect::Deleted)
            }
            Write::CheckNotExists(request) => match self.node(request.path.as_deref().unwrap()) {
                Ok(node) if check_version(node.stat.version, request.version).is_ok() => {
                    Err(ErrorCode::NODE_EXISTS)
                }
                _ => Ok(Effect::Passed),
            },
            Write::CheckStat(request) => {
                let stat = self.node(request.node.path.as_deref().unwrap())?.stat;
                check_version(stat.version, request.node.version)?;
                check_version(stat.cversion, request.stat.cversion)?;
                check_version(stat.num_children, request.stat.num_children)?;
                Ok(Effect::Passed)
            }
            Write::CreateSession(timeout_ms) => {
                self.sessions.insert(header.session, *timeout_ms);
                Ok(Effect::Passed)
            }
            Write::CloseSession(()) => {
                for path in self.ephemerals(header.session) {
                    self.delete(header, &path);
                }
                self.sessions.remove(&header.session);
                Ok(Effect::Passed)
            }
            other => unimplemented!("{other:?}"),
        }
    }

    fn node(&mut self, path: &str) -> Result<&mut Znode, ErrorCode> {
        self.nodes.get_mut(path).ok_or(ErrorCode::NO_NODE)
    }

    fn delete(&mut self, header: TxnHeader, path: &str) {
        self.nodes.remove(path);
        self.tell_parent(header, path, -1);
    }

    fn tell_parent(&mut self, header: TxnHeader, path: &str, growth: i32) {
        if let Some(Znode { stat, .. }) = self.nodes.get_mut(parent_of(path)) {
            stat.num_children += growth;
            stat.cversion += 1;
            stat.pzxid = header.zxid;
        }
    }
}

impl Znode {
    fn set_data(&mut self, header: TxnHeader, data: Option<&[u8]>) {
        self.data = data.map(Vec::from);
        self.stat.data_length = data.map_or(0, |data| data.len() as i32);
        (self.stat.mzxid, self.stat.mtime) = (header.zxid, header.time_ms);
    }

    fn set_acl(&mut self, acl: &Option<Vec<AclEntry>>) {
        self.acl = acl.iter().flatten().map(AclEntry::to_static).collect();
    }
}

fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn check_version(current: i32, expected: i32) -> Result<(), ErrorCode> {
    [ANY_VERSION, current]
        .contains(&expected)
        .then_some(())
        .ok_or(ErrorCode::BAD_VERSION)
}
