//! One learner, as its leader or observer master sees it.

use std::time::Instant;

use jute::{
    Encode, EnsembleRecord, Epoch, Features, LearnerInfo, OpCode, Packet, PeerInfo, RawTxn,
    ServerId, Zxid,
};
use tracing::info;

use super::plan::{self, Plan};
use super::{LearnerStatus, News, Phase};
use crate::zab::context::Context;
use crate::zab::memberships::text_of;
use crate::zab::{Action, Event, Input, Link};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Introduced,
    Offered,
    Agreed {
        current: Epoch,
        last: Zxid,
    },
    /// A snapshot, or a part of the log, is on its way.
    Transferring,
    /// NEWLEADER is sent, and every transaction from here on.
    Announced,
    Synced,
    UpToDate,
}

pub struct LearnerHandler {
    pub info: LearnerInfo,
    pub stage: Stage,
    /// Everything up to here is durable there.
    pub acked: Zxid,
    pub answered_ping: i64,
    sent_proposals: Zxid,
    sent_commits: Zxid,
    heard: Instant,
    /// A proposal whose ACK is being timed.
    timed: Option<(Zxid, Instant)>,
    takes_snapshot: bool,
    /// Versions of the ensemble's record.
    sent_record: Zxid,
    stored_record: Zxid,
}

/// How many learners are catching up.
#[derive(Default)]
pub struct Transfers {
    snapshots: usize,
    diffs: usize,
}

#[derive(Clone, Copy)]
pub struct Term {
    pub phase: Phase,
    pub epoch: Epoch,
    /// Where the history ends that a learner takes as committed.
    pub end: Zxid,
}

impl LearnerHandler {
    pub(super) fn new(info: LearnerInfo, now: Instant) -> Self {
        Self {
            info,
            stage: Stage::Introduced,
            acked: Zxid::NONE,
            answered_ping: 0,
            sent_proposals: Zxid::NONE,
            sent_commits: Zxid::NONE,
            heard: now,
            timed: None,
            takes_snapshot: false,
            sent_record: Zxid::NONE,
            stored_record: Zxid::NONE,
        }
    }

    pub fn has(&self, features: Features) -> bool {
        self.info.peer.features.has(features)
    }

    pub fn has_stored(&self, record: &EnsembleRecord) -> bool {
        self.stored_record == record.version
    }

    pub(super) fn send_record(&mut self, cx: &mut Context, link: Link) {
        if self.has(Features::RECORD) && self.sent_record != cx.record.version {
            self.sent_record = cx.record.version;
            cx.out.send(link, &Packet::Record(cx.record.clone().into()));
        }
    }

    pub fn status(&self) -> LearnerStatus {
        let is_synced = self.stage >= Stage::Synced;
        let acked = self.acked.max(self.sent_proposals.epoch().start());
        let lag = (self.sent_proposals.0 - acked.0).max(0) as u64;
        LearnerStatus {
            id: self.info.id,
            is_observer: self.info.observer,
            is_synced,
            sent: self.sent_commits,
            lag: (is_synced && !self.info.observer).then_some(lag),
            acked: self.acked,
            takes_snapshot: self.is_catching_up().then_some(self.takes_snapshot),
        }
    }

    fn is_catching_up(&self) -> bool {
        matches!(self.stage, Stage::Transferring | Stage::Announced)
    }

    pub(super) fn count_in(&self, transfers: &mut Transfers) {
        if self.is_catching_up() {
            *match self.takes_snapshot {
                true => &mut transfers.snapshots,
                false => &mut transfers.diffs,
            } += 1;
        }
    }

    pub(super) fn pin(&self) -> Option<Zxid> {
        (self.stage == Stage::Transferring).then_some(self.sent_commits)
    }

    /// An error says why the link must end.
    pub(super) fn handle(
        &mut self,
        cx: &mut Context,
        link: Link,
        term: Term,
        input: Input,
        news: &mut News,
    ) -> Result<(), String> {
        self.heard = cx.now;
        match input {
            Input::Packets(_, packets) => {
                for packet in packets {
                    self.on_packet(cx, link, term.epoch, packet, news)?;
                }
            }
            Input::SnapshotSent(_, zxid) => {
                self.sent_commits = zxid;
                self.transfer(cx, link, term);
            }
            Input::LogRead(_, txns) => {
                let txns = txns.map_err(|cause| format!("its DIFF cannot be read: {cause}"))?;
                self.send_history(cx.out.buffer(link), txns.iter());
                cx.out.act(Action::Drain(link));
            }
            Input::Drained(_) => self.transfer(cx, link, term),
            Input::Closed(_) => return Err("its connection has ended".into()),
            _ => {}
        }
        Ok(())
    }

    fn on_packet(
        &mut self,
        cx: &mut Context,
        link: Link,
        epoch: Epoch,
        packet: Packet,
        news: &mut News,
    ) -> Result<(), String> {
        let has_record = self.has(Features::RECORD);
        match (self.stage, packet) {
            (Stage::Offered, Packet::Record(record)) if has_record => match *record == cx.record {
                true => (self.sent_record, self.stored_record) = (record.version, record.version),
                false => news.records.push(*record),
            },
            (_, Packet::RecordStored(version)) if has_record => {
                (self.stored_record, news.has_changed) = (version, true);
            }
            (Stage::UpToDate, Packet::ObserverReport(report)) if has_record => {
                news.reports.push(report)
            }
            (Stage::Offered, Packet::AckEpoch { last, current }) if last.epoch() <= epoch => {
                self.stage = Stage::Agreed { current, last };
            }
            (Stage::Announced, Packet::Ack(zxid)) if zxid == epoch.start() => {
                self.stage = Stage::Synced;
            }
            // Older servers acknowledge the transactions of a DIFF too.
            (_, Packet::Ack(zxid)) if zxid.counter() == 0 || zxid <= self.acked => {}
            (Stage::Synced | Stage::UpToDate, Packet::Ack(zxid)) if zxid <= self.sent_proposals => {
                self.acked = zxid
            }
            (Stage::UpToDate, Packet::Pong(number, touches)) => {
                self.answered_ping = number;
                cx.events.push_back(Event::Touched(touches));
            }
            (Stage::UpToDate, Packet::Request(request)) => {
                cx.events.push_back(Event::Request(link, request));
            }
            (Stage::UpToDate, Packet::Revalidate(touch)) => {
                cx.events.push_back(Event::Revalidate(link, touch));
            }
            (_, Packet::Pong(..) | Packet::Unknown(_)) => {}
            (stage, packet) => return Err(format!("it sent {} when {stage:?}", packet.name())),
        }
        Ok(())
    }

    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        link: Link,
        term: Term,
        transfers: &mut Transfers,
    ) {
        // An observer has no say, so it is not troubled with an epoch that may come to nothing.
        let is_wanted = !self.info.observer || term.phase >= Phase::Established;
        match self.stage {
            Stage::Introduced if is_wanted && term.phase >= Phase::Offering => {
                let info = PeerInfo {
                    features: self.info.peer.features,
                    credentials: Default::default(),
                    ..cx.own_info()
                };
                cx.out
                    .send(link, &Packet::LeaderInfo(term.epoch, info.into()));
                (self.stage, self.heard) = (Stage::Offered, cx.now);
            }
            Stage::Agreed { last, .. } if term.phase >= Phase::Syncing => {
                self.send_record(cx, link);
                self.begin_transfer(cx, link, term, last, transfers);
                self.count_in(transfers);
            }
            Stage::Synced if term.phase == Phase::Serving => {
                info!(server = %self.info.id, "a learner is up to date");
                self.send_record(cx, link);
                cx.out.send(link, &Packet::UpToDate);
                (self.stage, self.heard) = (Stage::UpToDate, cx.now);
            }
            _ => {}
        }
    }

    fn begin_transfer(
        &mut self,
        cx: &mut Context,
        link: Link,
        term: Term,
        theirs: Zxid,
        others: &Transfers,
    ) {
        let established = (term.phase >= Phase::Established).then_some(term.epoch);
        let mut plan = plan::choose(&cx.history, theirs, established);
        if cx.ensemble().force_snapshots && matches!(plan, Plan::Diff(_)) {
            plan = plan::choose(&cx.history, Zxid::NONE, established);
        }
        // Java cuts after the first transaction at or above a TRUNC, so it must name a real one.
        if !self.has(Features::CATCH_UP) && matches!(plan, Plan::Trunc(keep) if keep.counter() == 0)
        {
            plan = Plan::Snap(term.epoch.start());
        }
        self.takes_snapshot = matches!(plan, Plan::Snap(_));
        let is_crowded = match self.takes_snapshot {
            true => others.snapshots >= cx.ensemble().max_snapshot_transfers,
            false => others.diffs >= cx.ensemble().max_diff_transfers,
        };
        // As in Java, a follower never waits: the quorum may need it.
        if is_crowded && self.info.observer {
            return;
        }
        let (opening, after) = match plan {
            Plan::Wait => return,
            Plan::Diff(after) => (Some(Packet::Diff(term.end)), after),
            Plan::Trunc(after) => (Some(Packet::Trunc(after)), after),
            Plan::Snap(label) => {
                cx.out.act(Action::SendSnapshot(link, label));
                (None, cx.history.stored())
            }
        };
        let way = opening.as_ref().map_or("SNAP", Packet::name);
        info!(server = %self.info.id, last_zxid = %theirs, "sending a {way}");
        (self.stage, self.sent_commits, self.heard) = (Stage::Transferring, after, cx.now);
        match opening {
            Some(packet) => {
                cx.counts.diffs_sent += 1;
                cx.out.send(link, &packet);
                self.transfer(cx, link, term);
            }
            None => cx.counts.snapshots_sent += 1,
        }
    }

    /// Sends the history a part at a time, until the rest of it is in memory.
    fn transfer(&mut self, cx: &mut Context, link: Link, term: Term) {
        let Some(rest) = cx.history.after(self.sent_commits) else {
            let read = cx
                .history
                .read_request(Some(link), self.sent_commits, term.end);
            return cx.out.act(Action::ReadLog(read));
        };
        let rest = rest.take_while(|txn| txn.zxid <= term.end);
        self.send_history(cx.out.buffer(link), rest);
        // Java activates this at UPTODATE, so an open reconfiguration has to follow as a proposal.
        let membership = match term.phase >= Phase::Established {
            true => &cx.memberships.active,
            false => cx.memberships.latest(),
        };
        let membership = text_of(&cx.as_known_to(self.info.id, membership));
        let epoch = term.epoch;
        cx.out.send(link, &Packet::NewLeader { epoch, membership });
        (self.stage, self.sent_proposals) = (Stage::Announced, term.end);
        (self.sent_commits, self.acked) = (term.end, term.end);
    }

    fn send_history<'a>(&mut self, out: &mut Vec<u8>, txns: impl Iterator<Item = &'a RawTxn>) {
        for txn in txns {
            Packet::Proposal(txn.clone()).encode(out);
            Packet::Commit(txn.zxid, None).encode(out);
            (self.sent_commits, self.acked) = (txn.zxid, txn.zxid);
        }
    }

    pub(super) fn broadcast(&mut self, cx: &mut Context, link: Link, successor: ServerId) {
        let (history, committed) = (&cx.history, cx.history.committed());
        let after = |zxid| history.after(zxid).expect("what is unsent stays in memory");
        if !self.info.observer && self.sent_proposals < history.last() {
            let out = cx.out.buffer(link);
            after(self.sent_proposals).for_each(|txn| Packet::Proposal(txn.clone()).encode(out));
            self.sent_proposals = history.last();
        }
        if self.sent_commits < committed {
            let out = cx.out.buffer(link);
            for txn in after(self.sent_commits).take_while(|txn| txn.zxid <= committed) {
                let successor = (txn.opcode() == OpCode::RECONFIG).then_some(successor);
                match self.info.observer {
                    true => Packet::Inform(txn.clone(), successor).encode(out),
                    false => Packet::Commit(txn.zxid, successor).encode(out),
                }
            }
            self.sent_commits = committed;
        }
    }

    pub(super) fn lateness(&mut self, cx: &Context) -> Option<&'static str> {
        let (init_limit, sync_limit) = (cx.ensemble().init_limit, cx.ensemble().sync_limit);
        let silence = cx.now - self.heard;
        match self.stage {
            Stage::Synced => None,
            Stage::UpToDate if silence > sync_limit => Some("it was silent for syncLimit"),
            Stage::UpToDate => {
                self.timed.take_if(|(zxid, _)| *zxid <= self.acked);
                if self.sent_proposals <= self.acked {
                    return None;
                }
                let (_, since) = self.timed.get_or_insert((self.sent_proposals, cx.now));
                (cx.now - *since > sync_limit).then_some("it owed an ACK for syncLimit")
            }
            _ => (silence > init_limit).then_some("it was silent for initLimit"),
        }
    }
}
