//! Finding and deleting expired containers and TTL nodes (Java's `ContainerManager.getCandidates`).

use bytes::BytesMut;
use jute::{TxnBody, TxnHeader};

use super::{Edit, Outcome, Staged, TreeWriter};
use crate::tree::{Lifetime, NameSet, Node, StorageError, keys};

impl TreeWriter {
    /// The next `limit` paths after `after` that are, or lately were, containers or TTL nodes.
    pub fn reapable_after(&self, after: &str, limit: usize) -> Result<Vec<Box<str>>, StorageError> {
        let from = keys::member(keys::REAPABLE, &format!("{after}\0"));
        let path_in = |key: &[u8]| keys::text_after(keys::REAPABLE, key).map(Box::from);
        let published = self.tree.read();
        let changes = published.unwritten.under_from(keys::REAPABLE, &from, limit);
        let unwritten = changes
            .map(|(key, _)| path_in(key))
            .collect::<Result<NameSet, _>>()?;
        drop(published);
        let mut stored = NameSet::new();
        self.tree
            .storage
            .scan(keys::REAPABLE, &from, &mut |key, _| {
                stored.insert(path_in(key)?);
                Ok(stored.len() < limit)
            })?;
        Ok(stored.union(&unwritten).take(limit).cloned().collect())
    }

    /// If the node has expired, stages its deletion and appends that transaction to `out`.
    pub fn reap(
        &mut self,
        header: TxnHeader,
        path: &str,
        max_never_used_ms: Option<i64>,
        out: &mut BytesMut,
    ) -> Result<Option<Staged>, StorageError> {
        let mut edit = Edit::new(self, header);
        let has_expired = |node: &Node| {
            let idle_ms = header.time_ms.saturating_sub(node.stat.mtime);
            match node.lifetime() {
                _ if node.children > 0 => false,
                Lifetime::Container => {
                    node.stat.cversion > 0 || max_never_used_ms.is_some_and(|ms| idle_ms > ms)
                }
                Lifetime::Ttl { ms } => idle_ms > ms,
                Lifetime::Persistent | Lifetime::Ephemeral(_) => false,
            }
        };
        if !edit.node(path)?.is_some_and(has_expired) {
            return Ok(None);
        }
        let body = TxnBody::DeleteContainer(path.into());
        let outcome = Outcome::Single(edit.apply(&body)?);
        let start = out.len();
        edit.encode(body, out);
        Ok(Some(edit.finish(outcome, out.len() - start)))
    }
}
