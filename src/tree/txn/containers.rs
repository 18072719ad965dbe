//! Finding and deleting the containers and TTL nodes whose time has come.

use std::ops::ControlFlow;

use bytes::BytesMut;
use jute::{TxnBody, TxnHeader};

use super::{Edit, Outcome, Staged, TreeWriter};
use crate::tree::{Lifetime, NameSet, StorageError, keys};

impl TreeWriter {
    /// The next `limit` paths after `after` that are, or lately were, containers or TTL nodes.
    pub fn reapable_after(&self, after: &str, limit: usize) -> Result<Vec<Box<str>>, StorageError> {
        let mut unwritten = NameSet::new();
        let from = keys::member(keys::REAPABLE, &format!("{after}\0"));
        for (key, _) in self
            .tree
            .read()
            .unwritten
            .under_from(keys::REAPABLE, &from, limit)
        {
            unwritten.insert(keys::text_after(keys::REAPABLE, key)?.into());
        }
        let mut stored = NameSet::new();
        self.tree
            .storage
            .scan_from(keys::REAPABLE, &from, &mut |key, _| {
                stored.insert(keys::text_after(keys::REAPABLE, key)?.into());
                Ok(if stored.len() < limit {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
        Ok(stored.union(&unwritten).take(limit).cloned().collect())
    }

    /// If the node's time has come, stages its deletion and appends that transaction to `out`.
    pub fn reap(
        &mut self,
        header: TxnHeader,
        path: &str,
        max_never_used_ms: Option<i64>,
        out: &mut BytesMut,
    ) -> Result<Option<Staged>, StorageError> {
        let mut edit = Edit::new(self, header);
        let is_due = edit
            .node(path)?
            .filter(|node| node.children == 0)
            .is_some_and(|node| {
                let idle_ms = header.time_ms.saturating_sub(node.stat.mtime);
                match node.lifetime() {
                    Lifetime::Container => {
                        node.stat.cversion > 0 || max_never_used_ms.is_some_and(|ms| idle_ms > ms)
                    }
                    Lifetime::Ttl { ms } => idle_ms > ms,
                    Lifetime::Persistent | Lifetime::Ephemeral(_) => false,
                }
            });
        if !is_due {
            return Ok(None);
        }
        let body = TxnBody::DeleteContainer(path.into());
        let outcome = Outcome::Single(edit.apply(&body)?);
        let start = out.len();
        edit.encode(body, out);
        Ok(Some(edit.finish(outcome, out.len() - start)))
    }
}
