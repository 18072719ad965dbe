//! What has been measured lately in one shard, and the same shape for what adds it up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jute::ServerId;

use super::{Amount, Count, Distribution, Operation, Span, Totals, Traffic, micros};

/// One `T` for each series that has quantiles.
#[derive(Debug, Clone)]
pub struct Series<T> {
    /// From reading a request to having its reply ready, by [`Operation`].
    pub latencies: [T; Operation::ALL.len()],
    pub spans: [T; Span::ALL.len()],
    pub amounts: [T; Amount::ALL.len()],
    /// From a proposal to a member's ACK.
    pub acks: BTreeMap<ServerId, T>,
    /// The proposals that a follower had yet to acknowledge when it was sent more.
    pub backlogs: BTreeMap<ServerId, T>,
}

/// The traffic of many connections.
#[derive(Debug, Clone, Copy, Default)]
pub struct TrafficTotals {
    pub received: u64,
    pub received_bytes: u64,
    /// The lengths of the frames.
    pub sent: Totals,
    /// When the last frame was queued, and its length.
    pub last_sent: Option<(Instant, u64)>,
}

#[derive(Debug, Clone, Copy)]
pub struct Counts(pub(super) [u64; Count::ALL.len()]);

#[derive(Default)]
pub struct Samples {
    pub(super) traffic: TrafficTotals,
    pub(super) counts: Counts,
    pub(super) series: Series<Distribution>,
}

impl<T: Default> Default for Series<T> {
    fn default() -> Self {
        Self {
            latencies: Default::default(),
            spans: std::array::from_fn(|_| T::default()),
            amounts: Default::default(),
            acks: BTreeMap::new(),
            backlogs: BTreeMap::new(),
        }
    }
}

impl Default for Counts {
    fn default() -> Self {
        Self([0; Count::ALL.len()])
    }
}

impl<T: Default> Series<T> {
    /// Visits each series of `other` beside its counterpart here.
    pub(super) fn zip<U>(&mut self, other: &Series<U>, mut visit: impl FnMut(&mut T, &U)) {
        let own = (self.latencies.iter_mut())
            .chain(&mut self.spans)
            .chain(&mut self.amounts);
        let others = (other.latencies.iter())
            .chain(&other.spans)
            .chain(&other.amounts);
        own.zip(others).for_each(|(own, other)| visit(own, other));
        for (own, others) in [
            (&mut self.acks, &other.acks),
            (&mut self.backlogs, &other.backlogs),
        ] {
            for (id, other) in others {
                visit(own.entry(*id).or_default(), other);
            }
        }
    }
}

impl TrafficTotals {
    pub(super) fn merge(&mut self, more: &Self) {
        self.received += more.received;
        self.received_bytes += more.received_bytes;
        self.sent.merge(&more.sent);
        self.last_sent = self.last_sent.max(more.last_sent);
    }
}

impl Samples {
    #[inline]
    pub fn add(&mut self, count: Count, more: u64) {
        self.counts.0[count as usize] += more;
    }

    /// Each of `count` things took this long.
    #[inline]
    pub fn time(&mut self, span: Span, took: Duration, count: u64) {
        self.series.spans[span as usize].record(micros(took), count);
    }

    /// `count` things took this long together.
    #[inline]
    pub fn time_shared(&mut self, span: Span, took: Duration, count: u64) {
        self.series.spans[span as usize].record_shares(micros(took), count);
    }

    #[inline]
    pub fn amount(&mut self, amount: Amount, value: u64) {
        self.series.amounts[amount as usize].record(value, 1);
    }

    pub fn ack(&mut self, member: ServerId, took: Duration, count: u64) {
        let acks = self.series.acks.entry(member).or_default();
        acks.record(micros(took), count);
    }

    pub fn backlog(&mut self, follower: ServerId, proposals: u64) {
        let backlogs = self.series.backlogs.entry(follower).or_default();
        backlogs.record(proposals, 1);
    }

    pub(super) fn add_traffic(&mut self, traffic: &Traffic, now: Instant) {
        self.traffic.merge(&TrafficTotals {
            received: traffic.received,
            received_bytes: traffic.received_bytes,
            sent: traffic.sent.lengths,
            last_sent: (traffic.sent.lengths.count > 0).then_some((now, traffic.sent.last_bytes)),
        });
        self.add(Count::EventBytes, traffic.sent.event_bytes);
        let (began, mut reads) = (traffic.began.unwrap_or(now), 0);
        let mut reads_after_write = None;
        for group in &traffic.replies {
            let operation = Operation::of(group.opcode);
            self.series.latencies[operation as usize]
                .record(micros(now - group.received), group.count);
            if let Some(count) = Count::of_request(group.opcode).filter(|_| !group.is_refused_write)
            {
                self.add(count, group.count);
                self.add(Count::OpTotal, group.count);
            }
            match (operation, group.needed_storage) {
                (Operation::GetData, false) => self.add(Count::DataHits, group.count),
                (Operation::GetData, true) => self.add(Count::DataMisses, group.count),
                (Operation::GetChildren, false) => self.add(Count::ChildrenHits, group.count),
                (Operation::GetChildren, true) => self.add(Count::ChildrenMisses, group.count),
                _ => {}
            }
            if operation.is_read() {
                self.time(Span::ReadWait, began - group.received, group.count);
                reads += group.count;
                if let Some(held) = reads_after_write
                    .as_mut()
                    .filter(|_| group.received < began)
                {
                    *held += group.count;
                }
            } else {
                reads_after_write.get_or_insert(0);
            }
        }
        if let Some(held) = reads_after_write {
            self.amount(Amount::ReadsAfterWrite, held);
        }
        if reads > 0 {
            self.time_shared(Span::ReadWork, now - began, reads);
            self.amount(Amount::ReadBatch, reads);
        }
        if traffic.outstanding > 0 {
            self.amount(Amount::SessionQueue, traffic.outstanding);
        }
        let (waited, passed) = traffic.throttled;
        self.time_shared(Span::ThrottleWait, waited, passed);
    }
}
