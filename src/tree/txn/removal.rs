//! ClickHouse Keeper's `removeRecursive`. It becomes a deletion of each node, children first, and
//! then a check that marks its end. So Java can apply it, and any member can answer it.

use std::collections::BTreeSet;

use jute::{ErrorCode, Permissions, RemoveRecursiveRequest, TxnBody};

use super::listing::{Index, MAX_REMOVED_NODES, PART_BYTES};
use super::validate::{PrepareError, Validator, claimed_parent, no_change, require};
use crate::tree::path::{self, Path};

/// What a transaction takes beside its parts, with plenty to spare.
const TXN_BYTES: usize = 256;

/// What the recursive removals of one transaction share.
pub struct Removals {
    /// What the transaction's earlier operations have created. No listing has those nodes yet.
    pub created: BTreeSet<Path>,
    nodes_left: usize,
    bytes_left: usize,
}

impl Removals {
    pub fn new(max_txn_bytes: usize) -> Self {
        Self {
            created: BTreeSet::new(),
            nodes_left: MAX_REMOVED_NODES,
            bytes_left: max_txn_bytes.saturating_sub(TXN_BYTES),
        }
    }

    /// ClickHouse answers `NotEmpty` by deleting the subtree in several requests.
    fn take(&mut self, nodes: usize, bytes: usize) -> Result<(), ErrorCode> {
        let left = (self.nodes_left.checked_sub(nodes)).zip(self.bytes_left.checked_sub(bytes));
        (self.nodes_left, self.bytes_left) = left.ok_or(ErrorCode::NOT_EMPTY)?;
        Ok(())
    }
}

impl<'a> Validator<'_, 'a> {
    /// Gives the removal's parts, in the order in which they must be applied. Nothing is changed yet.
    pub fn validate_removal(
        &mut self,
        request: RemoveRecursiveRequest<'a>,
        removals: &mut Removals,
    ) -> Result<Vec<TxnBody<'a>>, PrepareError> {
        let root = self.validate_path(request.path)?;
        require(!path::is_reserved(&root), ErrorCode::BAD_ARGUMENTS)?;
        match self.check_acl(claimed_parent(&root)?, Permissions::DELETE) {
            Ok(_) | Err(PrepareError::Refused(ErrorCode::NO_NODE)) => {}
            Err(refusal) => return Err(refusal),
        }
        if self.edit.node(&root)?.is_none() {
            return Ok(vec![no_change(root)]);
        }
        let children = self.check_acl(&root, Permissions::DELETE)?.children as usize;
        let limit = (request.limit as usize)
            .min(removals.nodes_left)
            .saturating_sub(1);
        require(children <= limit, ErrorCode::NOT_EMPTY)?;
        let below = match children {
            0 => Vec::new(),
            _ => self.descendants(&root, limit, removals)?,
        };
        let bytes = below.iter().map(|it| PART_BYTES + it.len()).sum::<usize>();
        removals.take(1, bytes + 2 * (PART_BYTES + root.len()) + size_of::<i32>())?;
        let mut parts = Vec::with_capacity(below.len() + 2);
        for path in below.iter().rev() {
            self.check_acl(path, Permissions::DELETE)?;
            parts.push(TxnBody::Delete(path.to_string().into()));
        }
        parts.extend([TxnBody::Delete(root.clone()), no_change(root)]);
        Ok(parts)
    }

    /// The nodes below `root`, each after its parent, unless they are more than `limit`.
    fn descendants(
        &mut self,
        root: &str,
        limit: usize,
        removals: &mut Removals,
    ) -> Result<Vec<Path>, PrepareError> {
        let (index, mut candidates) = (Index::Subtree(root.into()), Vec::<Path>::new());
        let may_block = self.edit.writer.may_block;
        let is_cut = !may_block && self.edit.writer.has_more(&index, limit)?;
        if may_block {
            (self.edit).visit_descendants(root, |path, _| candidates.push(path.into()))?;
        } else {
            let created = removals.created.range(Path::from(format!("{root}/"))..);
            candidates.extend(created.take_while(|it| path::is_below(it, root)).cloned());
            candidates.extend(self.edit.writer.listed(&index));
        }
        // A candidate that is gone has cost as much as one that goes now.
        removals.take(candidates.len(), 0)?;
        candidates.sort_unstable();
        candidates.dedup();
        let mut found = Vec::with_capacity(candidates.len());
        for path in candidates {
            if self.edit.node(&path)?.is_some() {
                found.push(path);
            }
        }
        require(found.len() <= limit, ErrorCode::NOT_EMPTY)?;
        // Only nodes that are gone have made the listing seem too long, so it must go on.
        let has_more = is_cut && self.edit.writer.has_more(&index, MAX_REMOVED_NODES)?;
        require(!has_more, ErrorCode::NOT_EMPTY)?;
        Ok(found)
    }
}
