//! Times a transaction's way through this server: proposed, synced, acknowledged, committed and
//! applied. It compares the replica's positions after each turn, so its cost is by the batch.

use std::collections::BTreeMap;
use std::mem::replace;
use std::time::{Duration, Instant};

use jute::{Decode, Epoch, ServerId, TxnHeader, Zxid};

use super::Replica;
use super::context::{Context, Now};
use super::status::{Mode, ReplicaStatus};
use super::timeline::{Timeline, distance};
use crate::meter::{Amount, Count, Samples, Span};
use crate::tree::ChangeCounts;
use crate::zab::{LearnerStatus, PeerCounts};

#[derive(Clone, Copy)]
pub struct TurnTimes {
    pub began: Now,
    /// When the turn's inputs were handled, and applying began.
    pub handled: Instant,
    pub ended: Instant,
}

#[derive(Default)]
pub struct LatencyTracker {
    /// As of the last turn. `None` without a quorum, so that catching up is not timed.
    positions: Option<Positions>,
    arrivals: Timeline<Arrival>,
    commits: Timeline<Instant>,
    acked: BTreeMap<ServerId, Zxid>,
    membership_version: Zxid,
    changes: ChangeCounts,
    transfers: PeerCounts,
}

#[derive(Clone, Copy)]
struct Positions {
    role: (Mode, Epoch),
    last: Zxid,
    durable: Zxid,
    committed: Zxid,
    applied: Zxid,
    own_writes: u64,
}

#[derive(Clone, Copy)]
struct Arrival {
    at: Instant,
    /// How long before the arrival the leader made the proposal, by the two servers' clocks.
    delay: Duration,
}

/// One turn of the writer thread, with the replica's positions before and after it.
struct TurnProgress<'a> {
    cx: &'a Context,
    times: TurnTimes,
    before: Positions,
    after: Positions,
}

impl Arrival {
    fn age(self, now: Instant) -> Duration {
        self.delay + (now - self.at)
    }
}

impl Positions {
    fn of(replica: &Replica) -> Option<Self> {
        let (history, mode) = (replica.cx.peer.history(), replica.mode()?);
        (mode != Mode::ReadOnly).then(|| Self {
            role: (mode, history.current_epoch),
            last: history.last(),
            durable: history.durable(),
            committed: history.committed(),
            applied: history.applied(),
            own_writes: replica.applier.own_writes,
        })
    }
}

impl LatencyTracker {
    pub fn on_turn(&mut self, replica: &Replica, status: &ReplicaStatus, times: TurnTimes) {
        let (cx, membership) = (&replica.cx, &replica.peer().memberships().active);
        if replace(&mut self.membership_version, membership.version) != membership.version {
            let is_member = |id| membership.members.contains_key(&id);
            cx.meter.keep_members(is_member);
            self.acked.retain(|id, _| is_member(*id));
        }
        let learners = status.ensemble.as_ref().map_or(&[][..], |it| &it.learners);
        let samples = &mut *cx.meter.writer_samples(Some(times.ended));
        self.count_work(cx, learners, samples);

        let after = Positions::of(replica);
        let moved = replace(&mut self.positions, after).zip(after);
        let Some((before, after)) = moved.filter(|(before, after)| before.role == after.role)
        else {
            (self.arrivals, self.commits, self.acked) = Default::default();
            return;
        };
        let turn = &TurnProgress {
            cx,
            times,
            before,
            after,
        };
        self.time_arrivals(turn, samples);
        self.time_syncs(turn, samples);
        let acked_by_all = self.time_acks(turn, learners, samples);
        self.time_commits(turn, samples);
        self.time_applying(turn, samples);
        self.arrivals
            .forget_through(after.applied.min(acked_by_all));
        self.commits.forget_through(after.applied);
    }

    fn count_work(&mut self, cx: &Context, learners: &[LearnerStatus], samples: &mut Samples) {
        let after = cx.tree.change_counts;
        let before = replace(&mut self.changes, after);
        // The counts begin again with a tree that a snapshot brings.
        let staged = after.staged.saturating_sub(before.staged);
        let removed = after.removed.saturating_sub(before.removed);
        samples.add(Count::ChangesStaged, staged);
        samples.add(Count::ChangesRemoved, removed);

        let after = cx.peer.counts();
        let before = replace(&mut self.transfers, after);
        let under_way = |is_snapshot| {
            let is_alike = |it: &&LearnerStatus| it.takes_snapshot == Some(is_snapshot);
            learners.iter().filter(is_alike).count() as u64
        };
        for _ in before.diffs_sent..after.diffs_sent {
            samples.amount(Amount::DiffsUnderWay, under_way(false));
        }
        for _ in before.snapshots_sent..after.snapshots_sent {
            samples.amount(Amount::SnapshotsUnderWay, under_way(true));
        }
    }

    fn time_arrivals(&mut self, turn: &TurnProgress, samples: &mut Samples) {
        let (times, before, after) = (turn.times, turn.before, turn.after);
        let (count, (mode, _)) = (distance(before.last, after.last), after.role);
        if count == 0 {
            return;
        }
        let (at, mut delay) = (times.began.instant, Duration::ZERO);
        if let Mode::Leader | Mode::Standalone = mode {
            samples.time_shared(Span::Prepare, times.handled - at, count);
        } else if let Some(mut arrived) = turn.cx.peer.history().after(before.last)
            && let Some(Ok(first)) = arrived.next().map(|txn| TxnHeader::decode(&txn.bytes))
        {
            let ms = times.began.wall_ms.saturating_sub(first.time_ms);
            delay = Duration::from_millis(ms.max(0) as u64);
        }
        if mode == Mode::Follower {
            samples.add(Count::ProposalsReceived, count);
            samples.time(Span::ProposalDelay, delay, count);
        }
        samples.add(Count::LogQueued, count);
        samples.amount(Amount::LogQueue, distance(after.durable, after.last));
        samples.amount(Amount::Uncommitted, distance(after.committed, after.last));
        self.arrivals
            .push(before.last, after.last, Arrival { at, delay });
    }

    fn time_syncs(&self, turn: &TurnProgress, samples: &mut Samples) {
        let (times, before, after) = (turn.times, turn.before, turn.after);
        let (now, (mode, _)) = (times.began.instant, after.role);
        for (arrival, count) in self.arrivals.between(before.durable, after.durable) {
            samples.time(Span::Logged, now - arrival.at, count);
            if matches!(mode, Mode::Leader | Mode::Follower) {
                samples.time(Span::OwnAck, arrival.age(now), count);
            }
            if mode == Mode::Leader {
                samples.ack(turn.cx.peer.id(), arrival.age(now), count);
            }
        }
    }

    /// Gives the last zxid that every follower has acknowledged.
    fn time_acks(
        &mut self,
        turn: &TurnProgress,
        learners: &[LearnerStatus],
        samples: &mut Samples,
    ) -> Zxid {
        let members = &turn.cx.peer.memberships().active.members;
        let mut by_all = turn.after.last;
        // Anyone may follow under any id, so only members get a series.
        for learner in learners.iter().filter(|it| members.contains_key(&it.id)) {
            let Some(lag) = learner.lag else {
                // What a learner gets while it catches up is not acknowledged.
                self.acked.remove(&learner.id);
                continue;
            };
            let known = self.acked.insert(learner.id, learner.acked);
            let known = known.unwrap_or(learner.acked);
            for (arrival, count) in self.arrivals.between(known, learner.acked) {
                samples.ack(learner.id, arrival.age(turn.times.began.instant), count);
            }
            if turn.after.last > turn.before.last {
                samples.backlog(learner.id, lag);
            }
            by_all = by_all.min(learner.acked);
        }
        by_all
    }

    fn time_commits(&mut self, turn: &TurnProgress, samples: &mut Samples) {
        let (times, before, after) = (turn.times, turn.before, turn.after);
        let count = distance(before.committed, after.committed);
        let now = times.began.instant;
        if count == 0 {
            return;
        }
        self.commits.push(before.committed, after.committed, now);
        samples.add(Count::CommitsQueued, count);
        let span = match after.role.0 {
            Mode::Leader => Span::QuorumAck,
            Mode::Follower | Mode::Observer => {
                samples.add(Count::CommitsReceived, count);
                Span::CommitDelay
            }
            Mode::Standalone | Mode::ReadOnly => return,
        };
        for (arrival, count) in self.arrivals.between(before.committed, after.committed) {
            samples.time(span, arrival.age(now), count);
        }
    }

    fn time_applying(&self, turn: &TurnProgress, samples: &mut Samples) {
        let (times, before, after) = (turn.times, turn.before, turn.after);
        let (count, now) = (distance(before.applied, after.applied), times.ended);
        if count == 0 {
            return;
        }
        samples.amount(Amount::Unapplied, distance(before.applied, after.committed));
        samples.amount(Amount::ApplyBatch, count);
        samples.time(Span::WriterTurn, now - times.began.instant, 1);
        samples.time(Span::ApplyBatch, now - times.handled, 1);
        samples.time_shared(Span::ApplyWork, now - times.handled, count);
        for (arrival, count) in self.arrivals.between(before.applied, after.applied) {
            samples.time(Span::Propagation, arrival.age(now), count);
            samples.time(Span::CommitWait, now - arrival.at, count);
        }
        // Which of a batch were our own clients' is not kept, so they count as its first.
        let mut own_left = after.own_writes - before.own_writes;
        for (committed, count) in self.commits.between(before.applied, after.applied) {
            let own = count.min(own_left);
            own_left -= own;
            samples.time(Span::OwnApplyWait, now - committed, own);
            samples.time(Span::OtherApplyWait, now - committed, count - own);
        }
    }
}
