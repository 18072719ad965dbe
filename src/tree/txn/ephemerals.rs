//! A session's ephemerals at its end. They go with its `closeSession`, unless they are too many for
//! one transaction. The session is then marked as closing, and loses them in slices first.

use bytes::BytesMut;
use jute::{CloseSessionTxn, SessionId, TxnBody, TxnHeader, TxnPart};

use super::key_scan::KeyScan;
use super::listing::{Index, PART_BYTES, UNLIMITED};
use super::{CLOSING, Edit, Staged, TreeWriter};
use crate::tree::path::Path;
use crate::tree::{Node, StorageError, keys};

const SLICE_NODES: usize = 1024;

impl TreeWriter {
    /// Whether the session owns more ephemerals than the limit, perhaps counting a few that are being
    /// deleted. With [`UNLIMITED`] the answer is no, once all of them are listed.
    pub fn has_more_ephemerals(
        &mut self,
        session: SessionId,
        limit: usize,
    ) -> Result<bool, StorageError> {
        Ok(self.owners.contains(&session) && self.has_more(&Index::Ephemerals(session), limit)?)
    }

    /// Whether this transaction ends a closing session whose slices have left nothing. A search for
    /// more would pass every key that they have deleted.
    pub(super) fn is_emptied(&self, session: SessionId, txn: &CloseSessionTxn) -> bool {
        // An import may meet a fuzzy snapshot, of which the leader's list says nothing.
        !self.may_block
            && txn.paths.as_ref().is_some_and(Vec::is_empty)
            && self.sessions().get(&session) == Some(&CLOSING)
    }

    /// Stages the mark that the header's session is closing, and appends that transaction to `out`.
    pub fn mark_closing(
        &mut self,
        header: TxnHeader,
        out: &mut BytesMut,
    ) -> Result<Staged, StorageError> {
        Edit::new(self, header).into_txn(TxnBody::CreateSession(CLOSING), out)
    }

    /// Stages a multi that deletes the next few of the ephemerals that
    /// [`Self::has_more_ephemerals`] has found, and appends it to `out`. `None` if those are gone.
    pub fn delete_ephemerals(
        &mut self,
        header: TxnHeader,
        session: SessionId,
        out: &mut BytesMut,
    ) -> Result<Option<Staged>, StorageError> {
        let index = Index::Ephemerals(session);
        let count = self.rules.max_ephemerals_per_txn.clamp(1, SLICE_NODES);
        let (mut paths, mut bytes) = (Vec::new(), 0);
        for path in self.listed(&index).take(count) {
            bytes += PART_BYTES + path.len();
            if bytes > self.rules.max_txn_bytes / 2 && !paths.is_empty() {
                break;
            }
            paths.push(path);
        }
        let listed = paths.len();
        let staged = Edit::new(self, header).delete_owned(session, paths, out)?;
        (self.prefetches.listing_mut(&index)).release_first(&mut self.overlay, listed);
        Ok(staged)
    }

    /// Blocks on storage.
    fn scan_ephemerals(&self, session: SessionId) -> Result<Vec<Path>, StorageError> {
        let prefix = keys::ephemerals(session);
        let mut paths = Vec::from_iter(self.staged_ephemerals(session).cloned());
        let (mut scan, stored) = (KeyScan::new([prefix.clone()]), self.tree.missed());
        while let Some(start) = scan.next_page() {
            let page = start.read(stored)?;
            for (key, _) in scan.advance(page, &self.tree.read()) {
                paths.push(keys::text_after(&prefix, &key)?.into());
            }
        }
        Ok(paths)
    }
}

impl Edit<'_> {
    /// The ephemerals of the transaction's session, in order.
    pub fn ephemerals(&mut self) -> Result<Vec<Path>, StorageError> {
        let (session, writer) = (self.header.session, &mut *self.writer);
        if !writer.owners.contains(&session) {
            return Ok(Vec::new());
        }
        let candidates = if writer.may_block {
            writer.scan_ephemerals(session)?
        } else {
            writer.has_more(&Index::Ephemerals(session), UNLIMITED)?;
            writer.listed(&Index::Ephemerals(session)).collect()
        };
        self.owned_by(session, candidates)
    }

    fn delete_owned(
        mut self,
        session: SessionId,
        paths: Vec<Path>,
        out: &mut BytesMut,
    ) -> Result<Option<Staged>, StorageError> {
        let owned = self.owned_by(session, paths)?;
        let deletions = owned
            .iter()
            .map(|path| TxnPart(TxnBody::Delete((**path).into())));
        let multi = (!owned.is_empty()).then(|| TxnBody::Multi(deletions.collect()));
        multi.map(|it| self.into_txn(it, out)).transpose()
    }

    fn owned_by(
        &mut self,
        session: SessionId,
        paths: Vec<Path>,
    ) -> Result<Vec<Path>, StorageError> {
        let mut owned = Vec::with_capacity(paths.len());
        for path in paths {
            if self.node(&path)?.and_then(Node::session) == Some(session) {
                owned.push(path);
            }
        }
        owned.sort_unstable();
        owned.dedup();
        Ok(owned)
    }
}
