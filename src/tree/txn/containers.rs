//! Finding and deleting expired containers and TTL nodes (Java's `ContainerManager.getCandidates`).

use bytes::BytesMut;
use jute::{TxnBody, TxnHeader};

use super::listing::Index;
use super::{Edit, Staged, TreeWriter};
use crate::tree::{Lifetime, Node, StorageError};

impl TreeWriter {
    /// Whether the walk through the containers and TTL nodes has another one. The walk lasts as
    /// long as its prefetch does.
    pub fn has_next_reapable(&mut self) -> Result<bool, StorageError> {
        self.has_more(&Index::Reapable, 0)
    }

    /// Moves the walk past that node. If the node has expired, stages its deletion and appends that
    /// transaction to `out`.
    pub fn reap_next(
        &mut self,
        header: TxnHeader,
        max_never_used_ms: Option<i64>,
        out: &mut BytesMut,
    ) -> Result<Option<Staged>, StorageError> {
        let path = self.listed(&Index::Reapable).next();
        let path = path.expect("the walk has another node");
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
        let is_due = Edit::new(self, header)
            .node(&path)?
            .is_some_and(has_expired);
        let deletion = is_due.then(|| TxnBody::DeleteContainer((*path).into()));
        let staged = deletion.map(|it| Edit::new(self, header).into_txn(it, out));
        let staged = staged.transpose()?;
        (self.prefetches.listing_mut(&Index::Reapable)).release_first(&mut self.overlay, 1);
        Ok(staged)
    }
}
