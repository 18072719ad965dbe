//! A stored tree with its latest changes taken back, for the tools.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use jute::{SessionId, Zxid};

use super::{Undo, UndoRecord};
use crate::tree::keys::{self, RecordKey};
use crate::tree::summary::load_sessions;
use crate::tree::{
    Acl, ImageReader, Lifetime, Node, NodeImage, Records, Storage, StorageError, Subtree, Summary,
    summary,
};

type Listed = Result<(String, NodeImage), StorageError>;

/// Only the nodes whose records it has been given are of the past.
pub struct PastTree {
    stored: Arc<dyn Storage>,
    pub zxid: Zxid,
    nodes: BTreeMap<RecordKey, Undo>,
    sessions: BTreeMap<SessionId, Option<i32>>,
}

impl PastTree {
    /// `stored` must not change.
    pub fn new(stored: Arc<dyn Storage>) -> Result<Self, StorageError> {
        Ok(Self {
            zxid: summary(&*stored)?.zxid,
            stored,
            nodes: BTreeMap::new(),
            sessions: BTreeMap::new(),
        })
    }

    /// The records of each node come newest first.
    pub fn take_back(&mut self, record: UndoRecord) {
        if let Undo::Session(timeout_ms) = record.undo {
            self.sessions.insert(record.session, timeout_ms);
            return;
        }
        match self.nodes.entry(keys::node(&record.path)) {
            Entry::Vacant(entry) => _ = entry.insert(record.undo),
            Entry::Occupied(mut entry) => entry.get_mut().extend_back(record.undo),
        }
    }

    pub fn node(&self, path: &str) -> Result<Option<NodeImage>, StorageError> {
        let stored = ImageReader::new(&*self.stored).node(path)?;
        Ok(match self.nodes.get(&keys::node(path)) {
            Some(undo) => undo.apply(stored),
            None => stored,
        })
    }

    /// In the order of their keys, in which a parent is before its children.
    pub fn nodes<'a>(&'a self, subtree: &'a Subtree) -> impl Iterator<Item = Listed> + 'a {
        let changed = self.nodes.iter();
        let changed = changed.map(|(key, undo)| Ok((keys::path_of_node(key)?, undo)));
        let changed = changed.filter_ok(|(path, _)| subtree.holds(path));
        let stored = ImageReader::new(&*self.stored).nodes(subtree);
        pairs(stored, changed).filter_map_ok(|(path, stored, undo)| match undo {
            Some(undo) => Some((path, undo.apply(stored)?)),
            None => Some((path, stored?)),
        })
    }

    /// Each changed node as it is stored, and as it was.
    fn changes(&self) -> impl Iterator<Item = Result<Pair<NodeImage, NodeImage>, StorageError>> {
        let mut reader = ImageReader::new(&*self.stored);
        self.nodes.iter().map(move |(key, undo)| {
            let path = keys::path_of_node(key)?;
            let stored = reader.node(&path)?;
            Ok((path, stored.clone(), undo.apply(stored)))
        })
    }

    pub fn summary(&self) -> Result<Summary, StorageError> {
        let (mut totals, acl) = (summary(&*self.stored)?, Arc::new(Acl::open()));
        for change in self.changes() {
            let (path, stored, past) = change?;
            let node =
                |it: NodeImage| Node::new(&path, it.stat, 0, acl.clone(), it.data.as_deref());
            past.into_iter().for_each(|it| totals.add(&path, &node(it)));
            (stored.into_iter()).for_each(|it| totals.subtract(&path, &node(it)));
        }
        totals.zxid = self.zxid;
        Ok(totals)
    }

    /// Each session's timeout in milliseconds.
    pub fn sessions(&self) -> Result<BTreeMap<SessionId, i32>, StorageError> {
        let mut sessions = load_sessions(&*self.stored)?;
        for (&session, timeout_ms) in &self.sessions {
            match timeout_ms {
                Some(timeout_ms) => sessions.insert(session, *timeout_ms),
                None => sessions.remove(&session),
            };
        }
        Ok(sessions)
    }

    /// The paths of each session's ephemerals, in order.
    pub fn ephemerals(&self) -> Result<BTreeMap<SessionId, Vec<String>>, StorageError> {
        let (mut owned, stored): (_, &dyn Records) = (Vec::new(), &*self.stored);
        for &session in load_sessions(stored)?.keys() {
            let paths = stored.names(&keys::ephemerals(session))?.into_iter();
            let unchanged = paths.filter(|it| !self.nodes.contains_key(&keys::node(it)));
            owned.extend(iter::repeat(session).zip(unchanged.map(String::from)));
        }
        for change in self.changes() {
            let (path, _, past) = change?;
            if let Some(Lifetime::Ephemeral(session)) = past.map(|it| it.lifetime()) {
                owned.push((session, path));
            }
        }
        Ok(owned
            .into_iter()
            .sorted()
            .into_group_map()
            .into_iter()
            .collect())
    }
}

/// A path, and what each of two listings has for it.
pub type Pair<L, R> = (String, Option<L>, Option<R>);

/// Joins two listings that are in the order of their keys.
pub fn pairs<L, R>(
    left: impl Iterator<Item = Result<(String, L), StorageError>>,
    right: impl Iterator<Item = Result<(String, R), StorageError>>,
) -> impl Iterator<Item = Result<Pair<L, R>, StorageError>> {
    let joined = left.merge_join_by(right, |left, right| match (left, right) {
        (Ok(left), Ok(right)) => keys::node(&left.0).cmp(&keys::node(&right.0)),
        _ => left.is_ok().cmp(&right.is_ok()),
    });
    joined.map(|it| match it {
        EitherOrBoth::Left(left) => left.map(|(path, left)| (path, Some(left), None)),
        EitherOrBoth::Right(right) => right.map(|(path, right)| (path, None, Some(right))),
        EitherOrBoth::Both(left, right) => {
            let ((path, left), (_, right)) = (left?, right?);
            Ok((path, Some(left), Some(right)))
        }
    })
}
