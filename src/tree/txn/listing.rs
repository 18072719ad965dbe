//! The nodes of an index that are about to be deleted, as far as a scan has found them. They are
//! held in the overlay, together with what their deletion changes.

use std::collections::VecDeque;

use jute::SessionId;

use super::key_scan::{Candidate, KeyScan, PAGE_KEYS};
use super::overlay::{Overlay, Slot};
use crate::tree::StorageError;
use crate::tree::keys::{self, RecordKey};
use crate::tree::path::Path;

/// Paths of this length in all count as more than any limit on their number.
const MAX_PATH_BYTES: usize = 32 << 20;
/// As a limit, asks for the whole index.
pub const UNLIMITED: usize = usize::MAX;
/// How many nodes the recursive removals of one transaction may delete. Other writes wait for it.
pub const MAX_REMOVED_NODES: usize = 100_000;
/// What a deletion takes in a multi, beside its path.
pub const PART_BYTES: usize = 12;

/// How far to list a subtree of which `limit` nodes may go. A listing that is cut too soon costs
/// another try of the whole multi, so a small subtree is always listed whole.
pub fn subtree_limit(limit: usize) -> usize {
    limit.clamp(PAGE_KEYS, MAX_REMOVED_NODES)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Ephemerals(SessionId),
    /// Containers and TTL nodes.
    Reapable,
    /// The nodes below this path.
    Subtree(Path),
}

impl Index {
    fn prefixes(&self) -> Vec<RecordKey> {
        match self {
            Self::Ephemerals(session) => vec![keys::ephemerals(*session)],
            Self::Reapable => vec![keys::REAPABLE.into()],
            Self::Subtree(root) => keys::descendants(root).into(),
        }
    }

    pub fn key_of(&self, path: &str) -> RecordKey {
        match self {
            Self::Subtree(_) => keys::node(path),
            _ => keys::member(&self.prefixes()[0], path),
        }
    }

    pub fn paths_of(&self, found: &[Candidate]) -> Result<Vec<String>, StorageError> {
        let prefixes = self.prefixes();
        let path_of = |(key, _): &Candidate| match self {
            Self::Subtree(_) => keys::path_of_node(key),
            _ => keys::text_after(&prefixes[0], key).map(String::from),
        };
        found.iter().map(path_of).collect()
    }
}

pub struct Listing {
    pub scan: KeyScan,
    /// How many prefetches keep the listing.
    pub holders: usize,
    /// Each with whether it is a member. What a member's deletion changes comes before the member.
    slots: VecDeque<(Slot, bool)>,
    member_count: usize,
    path_bytes: usize,
}

impl Listing {
    pub fn new(index: &Index) -> Self {
        Self {
            scan: KeyScan::new(index.prefixes()),
            holders: 0,
            slots: VecDeque::new(),
            member_count: 0,
            path_bytes: 0,
        }
    }

    /// Whether the listing has more members than the limit. `None` until the scan can tell.
    pub fn exceeds(&self, limit: usize) -> Option<bool> {
        let is_long = limit != UNLIMITED && self.path_bytes > MAX_PATH_BYTES;
        let exceeds = is_long || self.member_count > limit;
        (exceeds || self.scan.is_done()).then_some(exceeds)
    }

    pub fn member_count(&self) -> usize {
        self.member_count
    }

    /// A member may have been deleted since it was found, or replaced by another kind of node.
    pub fn members(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().filter(|it| it.1).map(|it| it.0)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().map(|it| it.0)
    }

    /// Takes over the caller's hold on each slot.
    pub fn push(&mut self, overlay: &Overlay, member: Slot, related: impl Iterator<Item = Slot>) {
        self.slots.extend(related.map(|slot| (slot, false)));
        self.slots.push_back((member, true));
        self.member_count += 1;
        self.path_bytes += overlay.at(member).path.len();
    }

    pub fn release_first(&mut self, overlay: &mut Overlay, members: usize) {
        let kept = self.member_count - members;
        while self.member_count > kept
            && let Some((slot, is_member)) = self.slots.pop_front()
        {
            if is_member {
                self.member_count -= 1;
                self.path_bytes -= overlay.at(slot).path.len();
            }
            overlay.release(slot);
        }
    }
}
