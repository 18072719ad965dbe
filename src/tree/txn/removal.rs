//! ClickHouse Keeper's `removeRecursive`. It becomes a deletion of each node, children first, and
//! then a check that marks its end. So Java can apply it, and any member can answer it.

use std::collections::BTreeSet;

use jute::{ErrorCode, Permissions, RemoveRecursiveRequest, TxnBody};

use super::listing::{Index, MAX_REMOVED_NODES, PART_BYTES, subtree_limit};
use super::validate::{PrepareError, Validator, claimed_parent, no_change, require};
use crate::tree::StorageError;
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
        let created = removals.created.range(Path::from(format!("{root}/"))..);
        let created = Vec::from_iter(created.take_while(|it| path::is_below(it, root)).cloned());
        let mut found = self.existing(created, removals)?;
        // A subtree that this transaction has filled needs no listing, and none is foreseen.
        if !self.is_whole(root, &found)? {
            found.extend(self.listed_below(root, limit, removals)?);
            found.sort_unstable();
            found.dedup();
        }
        require(found.len() <= limit, ErrorCode::NOT_EMPTY)?;
        if !self.is_whole(root, &found)? {
            // Nodes that are gone have made the listing seem long enough. This has it go on.
            (self.edit.writer).has_more(&Index::Subtree(root.into()), MAX_REMOVED_NODES)?;
            return Err(ErrorCode::NOT_EMPTY.into());
        }
        Ok(found)
    }

    /// What is left of the earlier transactions' nodes below `root`. The listing may end past `limit`.
    fn listed_below(
        &mut self,
        root: &str,
        limit: usize,
        removals: &mut Removals,
    ) -> Result<Vec<Path>, PrepareError> {
        let (index, mut candidates) = (Index::Subtree(root.into()), Vec::new());
        if self.edit.writer.may_block {
            (self.edit).visit_descendants(root, |path, _| candidates.push(path.into()))?;
        } else {
            self.edit.writer.has_more(&index, subtree_limit(limit))?;
            candidates.extend(self.edit.writer.listed(&index));
        }
        self.existing(candidates, removals)
    }

    /// A candidate that is gone costs as much as one that goes now.
    fn existing(
        &mut self,
        candidates: Vec<Path>,
        removals: &mut Removals,
    ) -> Result<Vec<Path>, PrepareError> {
        self.edit.extra_steps += candidates.len();
        removals.take(candidates.len(), 0)?;
        let mut found = Vec::with_capacity(candidates.len());
        for path in candidates {
            if self.edit.node(&path)?.is_some() {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// Whether these are all the nodes below `root`, as each node's count of its children shows.
    fn is_whole(&mut self, root: &str, found: &[Path]) -> Result<bool, StorageError> {
        let mut children = 0;
        for path in found.iter().map(|it| &**it).chain([root]) {
            children += self.edit.node(path)?.map_or(0, |it| it.children as usize);
        }
        Ok(children == found.len())
    }
}
