//! How far this server's transactions have come: logged, durable, committed, applied and stored.

use std::collections::VecDeque;

use jute::{EnsembleRecord, Epoch, RawTxn, Zxid};

use super::messages::NewTree;
use super::{Link, LogOp, LogRead};
use crate::tree::StorageError;

/// A transaction's cost in memory, beside its bytes.
const TXN_OVERHEAD: usize = size_of::<RawTxn>();
/// Only this share of the window is kept while no learner is known to need it.
const IDLE_WINDOW_SHARE: usize = 16;

/// What the log holds at a start.
#[derive(Debug, Clone, Default)]
pub struct LogState {
    /// Ascending: the zxid before the log's first, the last of each epoch, and perhaps others.
    pub epoch_ends: Vec<Zxid>,
    pub committed: Zxid,
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    /// Whether this server has yet to enter an epoch. It is new, or has lost its data.
    pub blank: bool,
    pub record: EnsembleRecord,
}

/// A point in the sequence of log operations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogPosition(u64);

#[derive(Default)]
pub struct History {
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    pub blank: bool,
    /// The base, the last zxid of each epoch since, and so the last of all.
    epoch_ends: Vec<Zxid>,
    durable: Zxid,
    committed: Zxid,
    applied: Zxid,
    stored: Zxid,
    trimmed: Zxid,

    /// Every transaction after `window_after`.
    window: VecDeque<RawTxn>,
    window_after: Zxid,
    window_bytes: usize,
    window_budget: usize,
    /// Committed transactions from before the window, read back to be applied.
    backlog: VecDeque<RawTxn>,
    reading: Option<LogRead>,

    unlogged: Vec<RawTxn>,
    unissued: Vec<LogOp>,
    /// For each operation not yet done: where the log ends after it, and the bytes that it adds.
    in_flight: VecDeque<(Zxid, usize)>,
    done: u64,
    unsynced_bytes: usize,
    appended_bytes: u64,
}

impl History {
    /// `stored` is the tree's zxid.
    pub fn new(log: LogState, stored: Zxid, window_budget: usize) -> Self {
        let last = *log.epoch_ends.last().expect("a log has a base");
        // Whoever holds a transaction of an epoch holds all that its leader began with.
        let current_epoch = log.current_epoch.max(last.epoch());
        Self {
            accepted_epoch: log.accepted_epoch.max(current_epoch),
            current_epoch: if log.blank { Epoch(0) } else { current_epoch },
            blank: log.blank,
            epoch_ends: log.epoch_ends,
            durable: last,
            committed: log.committed.min(last).max(stored),
            applied: stored,
            stored,
            trimmed: stored,
            window_after: last,
            window_budget,
            ..Self::default()
        }
    }

    pub fn base(&self) -> Zxid {
        self.epoch_ends[0]
    }

    pub fn last(&self) -> Zxid {
        self.epoch_ends[self.epoch_ends.len() - 1]
    }

    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn committed(&self) -> Zxid {
        self.committed
    }

    pub fn applied(&self) -> Zxid {
        self.applied
    }

    pub fn stored(&self) -> Zxid {
        self.stored
    }

    /// How far transactions may be applied to the tree.
    pub fn applicable(&self) -> Zxid {
        self.committed.min(self.durable)
    }

    pub fn unsynced_bytes(&self) -> usize {
        self.unsynced_bytes
    }

    /// Grows by the length of each new transaction.
    pub(super) fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    /// The greatest zxid up to this one that the log holds or begins after.
    pub fn floor(&self, zxid: Zxid) -> Option<Zxid> {
        let above = self.epoch_ends.partition_point(|end| *end <= zxid);
        let below = self.epoch_ends[above.checked_sub(1)?];
        let is_in_run = |end: &Zxid| end.epoch() == zxid.epoch() && zxid.counter() > 0;
        let is_held = self.epoch_ends.get(above).is_some_and(is_in_run);
        Some(if is_held { zxid } else { below })
    }

    /// False only if every transaction of this history is known to be from this epoch or a later one.
    pub fn may_hold_any_before(&self, epoch: Epoch) -> bool {
        let first_end = self.epoch_ends.get(1);
        self.base() > Zxid::ZERO || first_end.is_some_and(|end| end.epoch() < epoch)
    }

    /// Whether this history passes through the zxid, which may be the start of an epoch.
    pub fn includes(&self, zxid: Zxid) -> bool {
        let holds = |zxid| self.floor(zxid) == Some(zxid);
        holds(zxid) || (zxid.counter() == 0 && zxid > self.base() && holds(zxid.next()))
    }

    /// The transactions after `after`, unless they have to be read from the log.
    pub fn after(&self, after: Zxid) -> Option<impl Iterator<Item = &RawTxn>> {
        (after >= self.window_after).then(|| tail(&self.window, after))
    }

    /// The transactions after `after` that may be applied and are in memory.
    pub fn applicable_after(&self, after: Zxid) -> impl Iterator<Item = &RawTxn> {
        let source = match after >= self.window_after {
            true => &self.window,
            false => &self.backlog,
        };
        let limit = self.applicable();
        tail(source, after).take_while(move |txn| txn.zxid <= limit)
    }

    pub(super) fn read_request(&self, link: Option<Link>, after: Zxid, limit: Zxid) -> LogRead {
        LogRead {
            link,
            after,
            through: limit.min(self.window_after),
        }
    }

    pub(super) fn poll_backlog(&mut self) -> Option<LogRead> {
        let read = self.read_request(None, self.applied, self.applicable());
        let is_needed = read.after < read.through && self.backlog.is_empty();
        (is_needed && self.reading.is_none()).then(|| *self.reading.insert(read))
    }

    pub(super) fn on_backlog(
        &mut self,
        read: LogRead,
        txns: Result<Vec<RawTxn>, StorageError>,
    ) -> Result<(), StorageError> {
        // A snapshot may have overtaken the read.
        if self.reading.take_if(|it| *it == read).is_none() {
            return Ok(());
        }
        match txns {
            Ok(txns) => self.backlog = txns.into(),
            // Staged transactions may overtake the read too, and the log need not keep those.
            Err(_) if read.after < self.applied => {}
            Err(cause) => return Err(cause),
        }
        self.on_applied(self.applied);
        Ok(())
    }

    pub(super) fn append(&mut self, txn: RawTxn) {
        let (last, zxid) = (self.last(), txn.zxid);
        assert!(zxid.follows(last), "transaction {zxid} comes after {last}");
        if zxid.epoch() == last.epoch() && self.epoch_ends.len() > 1 {
            self.epoch_ends.pop();
        }
        self.epoch_ends.push(zxid);
        self.window_bytes += weight(&txn);
        self.unsynced_bytes += weight(&txn);
        self.appended_bytes += txn.bytes.len() as u64;
        self.unlogged.push(txn.clone());
        self.window.push_back(txn);
    }

    pub(super) fn commit(&mut self, zxid: Zxid) {
        let last = self.last();
        assert!(zxid <= last, "{zxid} is committed, but we end at {last}");
        self.committed = self.committed.max(zxid);
    }

    pub(super) fn truncate(&mut self, keep: Zxid) {
        let committed = self.committed;
        assert!(
            keep >= committed,
            "{committed} is committed, and cut to {keep}"
        );
        assert!(self.is_synced(), "the log is cut while it grows");
        self.epoch_ends.retain(|end| *end < keep);
        self.epoch_ends.push(keep);
        while let Some(txn) = self.window.pop_back_if(|txn| txn.zxid > keep) {
            self.window_bytes -= weight(&txn);
        }
        (self.durable, self.window_after) = (keep, self.window_after.min(keep));
        self.in_flight.iter_mut().for_each(|(end, _)| *end = keep);
        self.issue(LogOp::Truncate(keep));
    }

    pub(super) fn accept_epoch(&mut self, epoch: Epoch) -> LogPosition {
        self.accepted_epoch = epoch;
        self.issue(LogOp::AcceptEpoch(epoch))
    }

    pub(super) fn enter_epoch(&mut self, epoch: Epoch) -> LogPosition {
        (self.current_epoch, self.blank) = (epoch, false);
        self.issue(LogOp::EnterEpoch(epoch))
    }

    pub(super) fn install(&mut self, new: NewTree) {
        let NewTree { base, epoch, .. } = new;
        assert!(self.is_synced(), "the log is replaced while it grows");
        let log = LogState {
            epoch_ends: vec![base],
            accepted_epoch: epoch,
            current_epoch: epoch,
            ..LogState::default()
        };
        let old = std::mem::replace(self, Self::new(log, base, self.window_budget));
        (self.unissued, self.in_flight, self.done) = (old.unissued, old.in_flight, old.done);
        self.in_flight.iter_mut().for_each(|(end, _)| *end = base);
        self.issue(LogOp::Install(new));
    }

    pub(super) fn on_applied(&mut self, zxid: Zxid) {
        self.applied = zxid;
        if self.backlog.back().is_some_and(|txn| txn.zxid <= zxid) {
            self.backlog = VecDeque::new();
        }
    }

    pub(super) fn on_stored(&mut self, zxid: Zxid) {
        self.stored = zxid;
    }

    /// The log behind the stored tree is kept only for learners, which can have a SNAP instead.
    /// Says whether the read that failed was of that part.
    pub(super) fn give_up_reading(&mut self, read: LogRead) -> bool {
        let is_harmless = read.after < self.stored;
        if is_harmless {
            self.raise_base(self.stored);
        }
        is_harmless
    }

    /// Offers nobody a DIFF from before this zxid.
    fn raise_base(&mut self, base: Zxid) {
        if base > self.base() {
            self.epoch_ends.retain(|end| *end > base);
            self.epoch_ends.insert(0, base);
        }
    }

    /// Trims the log as far as the stored tree and `retained_after`, and the window as far as `releasable`.
    pub(super) fn release(&mut self, retained_after: Option<Zxid>, releasable: Zxid) {
        let obsolete = retained_after.map_or(self.stored, |retained_after| {
            retained_after.min(self.stored)
        });
        if obsolete > self.trimmed {
            self.trimmed = obsolete;
            self.issue(LogOp::Trim(obsolete));
        }
        // What is applied stays too while a learner's transfer has to catch up with the window.
        let limit = releasable.min(self.durable);
        while let Some(txn) = self.window.pop_front_if(|txn| {
            let is_idle = txn.zxid <= self.applied && retained_after.is_none();
            let share = if is_idle { IDLE_WINDOW_SHARE } else { 1 };
            txn.zxid <= limit && self.window_bytes > self.window_budget / share
        }) {
            self.window_bytes -= weight(&txn);
            self.window_after = txn.zxid;
        }
    }

    pub(super) fn issue(&mut self, operation: LogOp) -> LogPosition {
        self.issue_append();
        self.unissued.push(operation);
        self.in_flight.push_back((self.last(), 0));
        self.barrier()
    }

    fn issue_append(&mut self) {
        if !self.unlogged.is_empty() {
            let txns = std::mem::take(&mut self.unlogged);
            self.in_flight
                .push_back((self.last(), txns.iter().map(weight).sum()));
            let committed = self.committed;
            self.unissued.push(LogOp::Append(txns, committed));
        }
    }

    pub(super) fn take_operations(&mut self) -> Vec<LogOp> {
        self.issue_append();
        std::mem::take(&mut self.unissued)
    }

    pub(super) fn on_logged(&mut self, operations: usize, base: Zxid) {
        for (end, bytes) in self.in_flight.drain(..operations) {
            self.durable = end;
            self.unsynced_bytes -= bytes;
        }
        self.done += operations as u64;
        self.raise_base(base.min(self.stored));
    }

    /// The log passes this barrier once everything so far is durable.
    pub(super) fn barrier(&mut self) -> LogPosition {
        self.issue_append();
        LogPosition(self.done + self.in_flight.len() as u64)
    }

    pub(super) fn has_passed(&self, barrier: LogPosition) -> bool {
        self.done >= barrier.0
    }

    /// Whether the log has done all that it was given.
    pub fn is_log_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether every transaction is durable.
    fn is_synced(&self) -> bool {
        self.unsynced_bytes == 0
    }
}

fn tail(txns: &VecDeque<RawTxn>, after: Zxid) -> impl Iterator<Item = &RawTxn> {
    txns.range(txns.partition_point(|txn| txn.zxid <= after)..)
}

fn weight(txn: &RawTxn) -> usize {
    TXN_OVERHEAD + txn.bytes.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A founder that had logged only a later leader's DIFF once set that aside as its own.
    #[test]
    fn only_a_whole_log_shows_that_earlier_epochs_left_nothing() {
        let [early, late] = [2, 3].map(|it| Epoch(it).start().next());
        for (epoch_ends, expected) in [
            (vec![Zxid::ZERO], false),
            (vec![Zxid::ZERO, late], false),
            (vec![Zxid::ZERO, early, late], true),
            (vec![late], true),
        ] {
            let log = LogState {
                epoch_ends,
                ..LogState::default()
            };
            let history = History::new(log, Zxid::ZERO, 0);
            assert_eq!(history.may_hold_any_before(Epoch(3)), expected);
        }
    }
}
