//! How a learner is brought up to date.

use jute::{Epoch, Zxid};

use crate::zab::History;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    /// It holds proposals of this epoch that are still open, and will need no more than a DIFF.
    Wait,
    /// Sends what follows this zxid.
    Diff(Zxid),
    /// Drops what follows this zxid, and sends ours instead.
    Trunc(Zxid),
    /// With the least label.
    Snap(Zxid),
}

/// `theirs` is the learner's last zxid, and `established` the epoch once it has had a quorum.
/// Until then our whole log counts as the history.
pub fn choose(history: &History, theirs: Zxid, established: Option<Epoch>) -> Plan {
    // Java keeps its log after a SNAP, and replays whatever in it lies above the label.
    let snap = Plan::Snap(established.map_or(Zxid::ZERO, Epoch::start));
    let end = match established {
        Some(_) => history.committed(),
        None => history.last(),
    };
    let Some(shared) = history.floor(theirs.min(end)) else {
        return snap;
    };
    // Only an epoch that had a quorum lends its start as a label, so all before it is shared.
    if shared == theirs || theirs.counter() == 0 {
        return Plan::Diff(shared);
    }
    if established == Some(theirs.epoch()) {
        return Plan::Wait;
    }
    // Across epochs a zxid of ours may be one that the learner never had.
    let is_theirs_too = shared.epoch() == theirs.epoch() && shared.counter() > 0;
    if is_theirs_too || (theirs > end && established.is_none()) {
        return Plan::Trunc(shared);
    }
    snap
}
