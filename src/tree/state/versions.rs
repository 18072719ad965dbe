//! What nodes were before their latest changes, so that a reader can see the tree as of an earlier
//! transaction: a read between two pipelined writes, and any read while a long transaction is
//! published. A version is kept only while such a reader may come.

use std::collections::VecDeque;
use std::sync::Arc;

use jute::{EventType, Zxid};

use crate::tree::Node;

/// Counts the changes that have been published since the tree was opened, from 1.
pub type ChangeNumber = u64;

/// What one change has replaced.
pub struct Version {
    pub zxid: Zxid,
    pub before: Option<Node>,
    pub event: Option<EventType>,
    /// The node's change before this one, if that has left a version.
    pub previous: ChangeNumber,
    /// The node's first change in the same transaction, which [`Versions::push`] fills in.
    pub first_in_txn: ChangeNumber,
}

/// The versions of an unbroken run of changes, which ends with the latest.
#[derive(Default)]
pub struct Versions {
    first: ChangeNumber,
    kept: VecDeque<Version>,
    /// The latest transaction, and its first change.
    txn: (Zxid, ChangeNumber),
}

/// Drop them outside the tree's lock.
pub type ObsoleteVersions = VecDeque<Version>;

impl Versions {
    pub fn push(&mut self, number: ChangeNumber, mut version: Version) {
        if self.kept.is_empty() {
            self.first = number;
        }
        debug_assert_eq!(number, self.first + self.kept.len() as u64);
        if self.txn.0 != version.zxid {
            self.txn = (version.zxid, number);
        }
        if version.previous >= self.txn.1
            && let Some(previous) = self.get(version.previous)
        {
            version.first_in_txn = previous.first_in_txn;
        }
        self.kept.push_back(version);
    }

    #[inline]
    pub fn get(&self, number: ChangeNumber) -> Option<&Version> {
        self.kept.get(number.checked_sub(self.first)? as usize)
    }

    /// The changes of one node that came after `zxid`, from its `latest` backwards.
    #[inline]
    pub fn after(
        &self,
        latest: ChangeNumber,
        zxid: Zxid,
    ) -> impl Iterator<Item = (ChangeNumber, &Version)> {
        let find = move |number| Some((number, self.get(number).filter(|it| it.zxid > zxid)?));
        std::iter::successors(find(latest), move |(_, it)| find(it.previous))
    }

    /// The node's first change after `zxid`. It takes a step for each transaction, however many
    /// times that has changed the node.
    #[inline]
    pub fn first_after(&self, latest: ChangeNumber, zxid: Zxid) -> Option<&Version> {
        let find = |number| self.get(self.get(number).filter(|it| it.zxid > zxid)?.first_in_txn);
        std::iter::successors(find(latest), |it| find(it.previous)).last()
    }

    /// Removes the versions before this change.
    pub fn take_before(&mut self, number: ChangeNumber) -> ObsoleteVersions {
        let count = number.saturating_sub(self.first) as usize;
        if count >= self.kept.len() {
            return std::mem::take(&mut self.kept);
        }
        self.first = self.first.max(number);
        self.kept.drain(..count).collect()
    }
}

/// While this is held, every later change leaves a version.
#[derive(Clone, Default)]
pub struct VersionPin(Arc<()>);

/// The pins that readers may still hold, oldest first, and what the versions behind them cost.
#[derive(Default)]
pub struct VersionPins {
    spans: VecDeque<PinnedSpan>,
    pub bytes: usize,
}

/// The changes from one pin to the next.
struct PinnedSpan {
    pin: VersionPin,
    first: ChangeNumber,
    bytes: usize,
    needs_stored_data: bool,
}

impl VersionPins {
    /// Readers share a pin until it covers this many changes.
    const SPAN_CHANGES: u64 = 256;

    pub fn pin(&mut self, next: ChangeNumber) -> VersionPin {
        let is_recent = |span: &&PinnedSpan| next - span.first < Self::SPAN_CHANGES;
        if let Some(span) = self.spans.back().filter(is_recent) {
            return span.pin.clone();
        }
        let pin = VersionPin::default();
        self.spans.push_back(PinnedSpan {
            pin: pin.clone(),
            first: next,
            bytes: 0,
            needs_stored_data: false,
        });
        pin
    }

    /// Says whether a change must leave this version, and if so counts it.
    #[inline]
    pub fn keep(&mut self, before: Option<&Node>) -> bool {
        let Some(span) = self.spans.back_mut() else {
            return false;
        };
        let bytes = size_of::<Version>() + before.map_or(0, |it| it.content.loaded_len());
        span.bytes += bytes;
        self.bytes += bytes;
        span.needs_stored_data |= before.is_some_and(|it| !it.content.is_loaded());
        true
    }

    /// Whether a version's long data is only in storage, which the next flush would overwrite.
    pub fn need_stored_data(&self) -> bool {
        self.spans.iter().any(|it| it.needs_stored_data)
    }

    /// Forgets the pins that nobody holds. If there were any, gives the first change still pinned.
    pub fn release(&mut self) -> Option<ChangeNumber> {
        let (count, is_free) = (self.spans.len(), |it: &mut PinnedSpan| {
            Arc::get_mut(&mut it.pin.0).is_some()
        });
        while let Some(span) = self.spans.pop_front_if(is_free) {
            self.bytes -= span.bytes;
        }
        let first = self.spans.front().map_or(ChangeNumber::MAX, |it| it.first);
        (self.spans.len() < count).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_passes_over_the_changes_within_a_transaction() {
        let mut versions = Versions::default();
        for number in 1..=3000 {
            let version = Version {
                zxid: Zxid((number as i64 + 999) / 1000),
                before: None,
                event: None,
                previous: number - 1,
                first_in_txn: number,
            };
            versions.push(number, version);
        }
        let firsts = [3000, 2000, 1001].map(|it| versions.get(it).unwrap().first_in_txn);
        assert_eq!(firsts, [2001, 1001, 1001]);
        let previous = |zxid| versions.first_after(3000, Zxid(zxid)).map(|it| it.previous);
        assert_eq!([0, 1, 3].map(previous), [Some(0), Some(1000), None]);
    }
}
