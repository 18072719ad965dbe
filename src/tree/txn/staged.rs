//! A transaction that waits for its commit, and what its client will be told.

use jute::{ErrorCode, EventType, SessionId, Stat, TxnDigest, TxnHeader, Write};
use smallvec::SmallVec;

use crate::tree::path::Path;
use crate::tree::state::Change;
use crate::tree::{Node, Summary};

/// The timeout of a session that is losing its ephemerals in slices, and is never resumed. Java can
/// apply the `createSession` that says so, and would expire such a session.
pub const CLOSING: i32 = -1;
/// How many changes to nodes are published before waiting readers get the tree's lock.
pub const CHANGES_PER_LOCK: usize = 512;
/// What each change to a node, or else each operation, costs beside the bytes in the log.
const STEP_COST: usize = 256;

/// What the client that asked for a transaction is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Single(Effect),
    Multi(Vec<Effect>),
}

/// The index of the operation that was refused, and its error.
pub type Failure = (usize, ErrorCode);

impl Outcome {
    fn effects(&self) -> &[Effect] {
        match self {
            Self::Single(effect) => std::slice::from_ref(effect),
            Self::Multi(effects) => effects,
        }
    }

    /// Pairs the write's operations with their effects. Of a recursive removal's it gives the first.
    pub fn by_operation<'a, 'w>(
        &'a self,
        write: &'a Write<'w>,
    ) -> impl Iterator<Item = (&'a Write<'w>, &'a Effect)> {
        let mut effects = self.effects().iter();
        write.operations().iter().map_while(move |operation| {
            let effect = effects.next()?;
            if let (Write::RemoveRecursive(_), Effect::Deleted) = (operation, effect) {
                effects.find(|it| **it != Effect::Deleted)?;
            }
            Some((operation, effect))
        })
    }

    pub fn failure(&self) -> Option<Failure> {
        self.effects()
            .iter()
            .enumerate()
            .find_map(|(index, it)| match it {
                Effect::Failed(code) if *code != ErrorCode::OK => Some((index, *code)),
                _ => None,
            })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    Created(Path, Stat),
    Changed(Stat),
    /// The new membership's text, and the stat of `/zookeeper/config`.
    Reconfigured(Vec<u8>, Stat),
    Deleted,
    /// Success with nothing to report.
    Passed,
    /// Within a failed multi, the operations before the failure have the code `OK`.
    Failed(ErrorCode),
}

/// A create or a delete changes two nodes, and needs no allocation for that.
pub(in crate::tree) type Changes = SmallVec<[Change; 2]>;

/// A transaction worked out to its last detail, so that publishing it is quick and cannot fail.
pub struct Staged {
    pub header: TxnHeader,
    pub(in crate::tree) changes: Changes,
    pub(in crate::tree) session: Option<SessionChange>,
    pub(super) summary: Summary,
    pub(super) outcome: Outcome,
    pub(super) log_bytes: usize,
    /// As in the edit that has made it.
    pub(super) extra_steps: usize,
    /// The path whose hard limit has refused the write.
    pub exceeded_quota: Option<Box<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionChange {
    Opened { timeout_ms: i32 },
    Closed,
}

impl Staged {
    /// What watchers are told, in order, and the node whose ACL decides who may hear it.
    pub fn events(&self) -> impl Iterator<Item = (EventType, &str, &Node)> {
        self.changes.iter().filter_map(|change| {
            let node = change.after.as_ref().or(change.before.as_ref())?;
            Some((change.event?, &*change.path, node))
        })
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    /// Whether it is published in slices.
    pub fn is_long(&self) -> bool {
        self.changes.len() > CHANGES_PER_LOCK
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The work of staging and applying the transaction, in bytes of log that take as long.
    pub fn cost(&self) -> usize {
        let steps = self.changes.len().max(self.outcome.effects().len());
        self.log_bytes + STEP_COST * steps.max(self.extra_steps)
    }

    /// The ephemerals that go because their session ends, and that session.
    pub fn ended_ephemerals(&self) -> impl Iterator<Item = (SessionId, &Path)> {
        let is_unasked = self.closes_session() || self.header.session == SessionId::NONE;
        let changes = self.changes.iter().take_while(move |_| is_unasked);
        let deletions = changes.filter(|it| it.after.is_none());
        deletions.filter_map(|it| Some((it.before.as_ref()?.session()?, &it.path)))
    }

    pub fn digest(&self) -> u64 {
        self.summary.digest
    }

    /// The timeout in milliseconds of the session that the transaction opens, if it opens one.
    pub fn opens_session(&self) -> Option<i32> {
        match self.session? {
            SessionChange::Opened { timeout_ms } => Some(timeout_ms),
            SessionChange::Closed => None,
        }
    }

    /// Whether the transaction says that its session has a new connection.
    pub fn resumes_session(&self) -> bool {
        self.opens_session().is_some() && self.header.cxid == jute::RESUMED_XID
    }

    pub fn finds_session_moved(&self) -> bool {
        let moved = Effect::Failed(ErrorCode::SESSION_MOVED);
        match &self.outcome {
            Outcome::Single(effect) => *effect == moved,
            Outcome::Multi(effects) => {
                matches!(effects.first(), Some(Effect::Failed(_))) && effects.contains(&moved)
            }
        }
    }

    pub fn closes_session(&self) -> bool {
        self.session == Some(SessionChange::Closed)
    }

    /// Whether the tree came out as it did on the server that made the transaction.
    pub fn agrees_with(&self, digest: Option<TxnDigest>) -> bool {
        digest.is_none_or(|digest| {
            digest.version != TxnDigest::VERSION || digest.tree == self.summary.digest
        })
    }
}
