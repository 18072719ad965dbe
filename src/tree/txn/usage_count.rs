//! Counts the nodes and bytes below a path for a new quota, as of the last staged transaction. A
//! scan adds each node as it is when the scan reaches it, and edits add what they change behind it.

use std::ops::{Add, Sub};

use jute::records;

use super::key_scan::{Candidate, KeyPage, KeyScan};
use super::overlay::Overlay;
use crate::tree::node::NodeRecord;
use crate::tree::state::Lookup;
use crate::tree::{Node, Published, StorageError, keys};

records! {
    #[derive(Copy, Default)]
    pub struct Usage {
        nodes: i64,
        bytes: i64,
    }
}

impl Usage {
    pub fn of(node: Option<&Node>) -> Self {
        node.map_or(Self::default(), |it| Self::of_length(it.content.len()))
    }

    pub fn of_length(length: usize) -> Self {
        let bytes = length as i64;
        Self { nodes: 1, bytes }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (nodes, bytes) = (self.nodes + other.nodes, self.bytes + other.bytes);
        Self { nodes, bytes }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let (nodes, bytes) = (self.nodes - other.nodes, self.bytes - other.bytes);
        Self { nodes, bytes }
    }
}

pub struct UsageCount {
    pub scan: KeyScan,
    /// How many prefetches wait for the count.
    pub holders: usize,
    passed: Usage,
}

impl UsageCount {
    pub fn new(root: &str) -> Self {
        Self {
            scan: KeyScan::new(keys::descendants(root)),
            holders: 0,
            passed: Usage::default(),
        }
    }

    pub fn total(&self) -> Option<Usage> {
        self.scan.is_done().then_some(self.passed)
    }

    pub fn on_change(&mut self, path: &str, before: Option<&Node>, after: Option<&Node>) {
        let key = keys::node(path);
        if self.scan.has_passed(&key) {
            self.passed = self.passed + Usage::of(after) - Usage::of(before);
        } else if before.is_none() {
            self.scan.expect(key);
        }
    }

    pub fn add_page(
        &mut self,
        page: KeyPage,
        overlay: &Overlay,
        published: &Published,
    ) -> Result<(), StorageError> {
        for candidate in self.scan.advance(page, published) {
            if let Some((_, length)) = staged_length(candidate, overlay, published)? {
                self.passed = self.passed + Usage::of_length(length);
            }
        }
        Ok(())
    }
}

/// The path and the data's length of a node that a scan has met, as of the last staged change.
/// `None` if the node is gone.
pub fn staged_length(
    (key, stored): Candidate,
    overlay: &Overlay,
    published: &Published,
) -> Result<Option<(String, usize)>, StorageError> {
    let path = keys::path_of_node(&key)?;
    let staged = overlay.find(&path).map(|slot| overlay.at(slot));
    let length = match (staged, published.lookup(&path), stored) {
        (Some(entry), ..) if entry.is_loaded => entry.node.as_ref().map(|it| it.content.len()),
        (_, Lookup::Present(node), _) => Some(node.content.len()),
        (_, Lookup::Unknown, Some(value)) => Some(NodeRecord::read(&key, &value)?.length as usize),
        _ => None,
    };
    Ok(length.map(|length| (path, length)))
}
