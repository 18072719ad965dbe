//! The choice between DIFF, TRUNC and SNAP for a learner.

use jute::{Epoch, Zxid};

use crate::zab::History;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncPlan {
    /// The learner holds proposals of this epoch that are still open, and will need only a DIFF.
    Wait,
    /// Sends what follows this zxid.
    Diff(Zxid),
    /// Drops what follows this zxid, and sends ours instead.
    Trunc(Zxid),
    /// Sends the tree, labelled with at least this zxid.
    Snap(Zxid),
}

/// `theirs` is the learner's last zxid, and `established` the epoch once it has had a quorum.
/// Until then our whole log counts as the history.
pub fn choose(history: &History, theirs: Zxid, established: Option<Epoch>) -> SyncPlan {
    // Java keeps its log after a SNAP, and replays whatever in it lies above the SNAP's zxid.
    let snap = SyncPlan::Snap(established.map_or(Zxid::ZERO, Epoch::start));
    let end = match established {
        Some(_) => history.committed(),
        None => history.last(),
    };
    let Some(shared) = history.floor(theirs.min(end)) else {
        return snap;
    };
    // A learner is at an epoch's start only if that epoch had a quorum, so all before it is shared.
    if shared == theirs || theirs.counter() == 0 {
        return SyncPlan::Diff(shared);
    }
    if established == Some(theirs.epoch()) {
        return SyncPlan::Wait;
    }
    // Across epochs a zxid of ours may be one that the learner never had.
    let is_theirs_too = shared.epoch() == theirs.epoch() && shared.counter() > 0;
    if is_theirs_too || (theirs > end && established.is_none()) {
        return SyncPlan::Trunc(shared);
    }
    snap
}

#[cfg(test)]
mod tests {
    use super::SyncPlan::*;
    use super::*;
    use crate::zab::LogState;

    fn z(epoch: i32, counter: i64) -> Zxid {
        Zxid(Epoch(epoch).start().0 + counter)
    }

    fn check(ends: &[Zxid], committed: Zxid, epoch: Option<Epoch>, table: &[(Zxid, SyncPlan)]) {
        let log = LogState {
            epoch_ends: ends.to_vec(),
            committed,
            ..LogState::default()
        };
        let history = History::new(log, ends[0], 0);
        for (theirs, plan) in table {
            assert_eq!(choose(&history, *theirs, epoch), *plan, "at {theirs}");
        }
    }

    #[test]
    fn a_candidate_offers_its_whole_log() {
        let snap = Snap(Zxid::ZERO);
        let table = [
            (Zxid::NONE, snap),
            (z(1, 4), snap),
            (z(1, 5), Diff(z(1, 5))),
            (z(1, 9), Diff(z(1, 9))),
            (z(1, 10), Trunc(z(1, 9))),
            (z(2, 0), Diff(z(1, 9))),
            (z(2, 3), snap),
            (z(3, 0), Diff(z(1, 9))),
            (z(3, 4), Diff(z(3, 4))),
            (z(3, 5), Trunc(z(3, 4))),
            (z(4, 1), Trunc(z(3, 4))),
        ];
        check(&[z(1, 5), z(1, 9), z(3, 4)], z(1, 7), None, &table);
    }

    #[test]
    fn an_established_leader_offers_what_is_committed() {
        let snap = Snap(z(5, 0));
        let table = [
            (Zxid::NONE, snap),
            (z(1, 4), snap),
            (z(1, 7), Diff(z(1, 7))),
            (z(1, 10), Trunc(z(1, 9))),
            (z(4, 1), snap),
            (z(5, 0), Diff(z(1, 9))),
            (z(5, 2), Diff(z(5, 2))),
            (z(5, 3), Wait),
        ];
        let ends = [z(1, 5), z(1, 9), z(5, 4)];
        check(&ends, z(5, 2), Some(Epoch(5)), &table);
    }

    #[test]
    fn a_log_that_begins_at_a_label_cannot_tell_what_came_before() {
        let snap = Snap(z(5, 0));
        let table = [(z(1, 9), snap), (z(2, 0), Diff(z(2, 0))), (z(2, 1), snap)];
        check(&[z(2, 0)], z(2, 0), Some(Epoch(5)), &table);
    }
}
