//! The tree and the sessions after some transaction, in plain maps.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jute::{ErrorCode, NewNode, SessionId, TxnBody, TxnHeader, TxnPart, Zxid};

use ironkeeper::config::Membership;
use ironkeeper::tree::CLOSING;

/// What `/zookeeper` holds in a tree that has been made to diverge.
pub const ALTERED_DATA: &str = "diverged";

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub data: Rc<[u8]>,
    pub version: i32,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub owner: SessionId,
}

#[derive(Clone)]
pub struct Model {
    pub nodes: BTreeMap<Rc<str>, Node>,
    pub sessions: BTreeSet<SessionId>,
    /// The xid of each session's last write that took effect or failed for good, local ones too.
    last_xids: BTreeMap<SessionId, i32>,
    /// A local session's write may come late by an observer master that its observer has left.
    orders_local_sessions: bool,
    /// How often each open session has resumed.
    resumptions: BTreeMap<SessionId, u32>,
    /// The sessions that are losing their ephemerals in slices.
    pub closing: BTreeSet<SessionId>,
    pub membership: Rc<Membership>,
}

impl Model {
    pub fn new(membership: Membership, orders_local_sessions: bool) -> Self {
        Self {
            orders_local_sessions,
            nodes: ["/", "/zookeeper"]
                .map(|it| (it.into(), Node::default()))
                .into(),
            sessions: BTreeSet::new(),
            last_xids: BTreeMap::new(),
            resumptions: BTreeMap::new(),
            closing: BTreeSet::new(),
            membership: membership.into(),
        }
    }

    pub fn resumptions(&self, session: SessionId) -> u32 {
        self.resumptions.get(&session).copied().unwrap_or(0)
    }

    pub fn is_alive(&self, session: SessionId) -> bool {
        self.sessions.contains(&session) && !self.closing.contains(&session)
    }

    pub fn children<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let paths = self.nodes.keys().filter(move |it| parent(it) == path);
        let names = paths.map(|it| it.rsplit_once('/').unwrap().1);
        names.filter(|name| !name.is_empty())
    }

    /// A leader must propose only what its history allows.
    pub fn apply(&mut self, header: TxnHeader, body: &TxnBody) {
        let TxnHeader { session, zxid, .. } = header;
        let is_close = matches!(body, TxnBody::CloseSession(_));
        // Closing a session that has ended changes nothing.
        let is_ordered =
            self.sessions.contains(&session) || (!is_close && self.orders_local_sessions);
        if header.cxid > 0 && is_ordered && !is_disowned(body) {
            let last = self.last_xids.insert(session, header.cxid);
            assert!(
                last < Some(header.cxid),
                "{zxid} doubles a write, or is out of its session's order"
            );
        }
        if has_failed(body) {
            return;
        }
        assert!(
            is_close || !self.closing.contains(&session),
            "{zxid} is by a closing session"
        );
        if header.cxid == jute::RESUMED_XID {
            assert!(self.is_alive(session), "{zxid} resumes a dead session");
            *self.resumptions.entry(session).or_default() += 1;
        }
        match body {
            TxnBody::Multi(parts) => parts.iter().for_each(|it| self.change(header, &it.0)),
            single => self.change(header, single),
        }
    }

    fn change(&mut self, TxnHeader { session, zxid, .. }: TxnHeader, body: &TxnBody) {
        match body {
            TxnBody::Create(txn) if txn.ephemeral => {
                let is_alive = self.sessions.contains(&session);
                assert!(is_alive, "{zxid} gives an ephemeral node to a dead session");
                self.create(zxid, &txn.node, session);
            }
            TxnBody::Create(txn) => self.create(zxid, &txn.node, SessionId::NONE),
            TxnBody::CreateContainer(txn) => self.create(zxid, &txn.node, SessionId::NONE),
            TxnBody::CreateTtl(txn) => self.create(zxid, &txn.node, SessionId::NONE),
            TxnBody::Delete(path) if session == SessionId::NONE => {
                let owner = self.node(zxid, path).owner;
                assert!(
                    self.closing.contains(&owner),
                    "{zxid} deletes {path} unasked"
                );
                self.delete(zxid, path);
            }
            TxnBody::Delete(path) | TxnBody::DeleteContainer(path) => self.delete(zxid, path),
            TxnBody::SetData(txn) => {
                let node = self.node(zxid, &txn.path);
                assert_eq!(txn.version, node.version + 1, "the version in {zxid}");
                (node.data, node.version, node.mzxid) =
                    (txn.data.unwrap().into(), txn.version, zxid);
            }
            // It stands for one of Keeper's operations that has changed nothing.
            TxnBody::Check(txn) if txn.version == jute::ANY_VERSION => {}
            TxnBody::Check(txn) => assert_eq!(txn.version, self.node(zxid, &txn.path).version + 1),
            TxnBody::CreateSession(CLOSING) => _ = self.closing.insert(session),
            TxnBody::CreateSession(_) => _ = self.sessions.insert(session),
            TxnBody::CloseSession(txn) => {
                let owned = self.nodes.iter().filter(|(_, it)| it.owner == session);
                let owned = Vec::from_iter(owned.map(|(path, _)| path.to_string()));
                let mut listed = txn.paths.clone().unwrap();
                listed.sort();
                assert_eq!(listed, owned, "the ephemerals in {zxid}");
                owned.iter().for_each(|path| self.delete(zxid, path));
                self.sessions.remove(&session);
                self.closing.remove(&session);
                self.resumptions.remove(&session);
            }
            TxnBody::Reconfig(txn) => {
                let text = str::from_utf8(txn.data.unwrap()).unwrap();
                self.membership = Membership::parse(text).unwrap().into();
            }
            other => unreachable!("nobody asks for {other:?}"),
        }
    }

    fn create(&mut self, zxid: Zxid, new: &NewNode, owner: SessionId) {
        self.node(zxid, parent(&new.path)).pzxid = zxid;
        let node = Node {
            data: new.data.unwrap().into(),
            version: 0,
            mzxid: zxid,
            pzxid: zxid,
            owner,
        };
        let before = self.nodes.insert((*new.path).into(), node);
        assert!(before.is_none(), "{zxid} creates {} again", new.path);
    }

    fn delete(&mut self, zxid: Zxid, path: &str) {
        assert_eq!(self.children(path).next(), None, "{zxid} leaves an orphan");
        assert!(self.nodes.remove(path).is_some(), "{zxid} deletes nothing");
        self.node(zxid, parent(path)).pzxid = zxid;
    }

    fn node(&mut self, zxid: Zxid, path: &str) -> &mut Node {
        let node = self.nodes.get_mut(path);
        node.unwrap_or_else(|| panic!("{zxid} needs {path}, which does not exist"))
    }
}

pub fn has_failed(body: &TxnBody) -> bool {
    match body {
        TxnBody::Multi(parts) => parts.iter().any(|TxnPart(part)| has_failed(part)),
        other => matches!(other, TxnBody::Error(_)),
    }
}

/// Whether the write has failed because its session had moved or ended.
pub fn is_disowned(body: &TxnBody) -> bool {
    match body {
        TxnBody::Multi(parts) => parts.iter().any(|TxnPart(part)| is_disowned(part)),
        TxnBody::Error(code) => {
            [ErrorCode::SESSION_MOVED, ErrorCode::SESSION_EXPIRED].contains(code)
        }
        _ => false,
    }
}

pub fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap().max(1)]
}
