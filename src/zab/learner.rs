//! A follower or an observer: it catches up with the leader, then logs and commits as it is told.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jute::{
    EnsembleRecord, Epoch, Features, Forwarded, LearnerInfo, Notification, OpCode, Packet,
    PeerInfo, RawTxn, ServerId, SessionId, Touch, Zxid,
};
use tracing::{info, warn};

use super::admission::{PendingLearner, Verdict};
use super::context::{Context, Exit, Step, give_up};
use super::downstream::{LearnerMaster, Phase};
use super::history::Mark;
use super::master::ObserverReports;
use super::touches::Touches;
use super::{
    Action, Event, Input, LeaderReply, Link, Origin, Refusal, Role, Side, Snapshot, memberships,
    record,
};
use crate::config::Membership;

/// A Java leader opens its port only once it has won.
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
/// Java dials this often.
const MIN_DIALS: u32 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Undialled(Instant),
    Introduced,
    /// ACKEPOCH waits for the log. It will give this epoch.
    Accepting(Mark, Epoch),
    Agreed,
    CatchingUp,
    /// The ACK of NEWLEADER waits for the log.
    Entering(Mark),
    Entered,
    /// Clients wait until this zxid is applied.
    UpToDate(Zxid),
    Serving,
}

pub struct Learner {
    /// Those that we are the master of.
    pub observers: Option<LearnerMaster>,
    pub master: ServerId,
    is_observer: bool,
    link: Link,
    stage: Stage,
    began: Instant,
    wants_snapshot: bool,
    /// Of the link.
    features: Features,
    /// Whether our history must be set aside, should the leader's replace it.
    may_have_only_copy: bool,
    /// The record that waits until we have the history that it describes.
    next_record: Option<Box<EnsembleRecord>>,
    /// The version of the record that is being stored.
    storing: Option<(Mark, Zxid)>,
    reports: ObserverReports,
    epoch: Epoch,
    heard: Instant,
    /// When to tell the leader next that its transfer is moving. Java would not understand.
    next_report: Option<Instant>,

    /// How far the leader has committed. Before UPTODATE it may still lack a quorum.
    settled: Zxid,
    open: VecDeque<Zxid>,
    unacknowledged: VecDeque<Zxid>,
    /// Whether the pending membership is part of this leader's history.
    is_pending_genuine: bool,
    successor: ServerId,
    /// The role ends in this way once this zxid is applied, so that its client has the reply.
    leaving: Option<(Zxid, Exit)>,

    touches: Touches,
    syncs: VecDeque<Origin>,
    revalidations: VecDeque<(SessionId, Origin)>,
}

impl Learner {
    /// `link` is the last one that this server dialled.
    pub fn new(cx: &Context, link: Link) -> Self {
        let is_observer = cx.memberships.active.is_observer(cx.id);
        let delay = cx.observers_share_of(cx.ensemble().observer_reconnect_delay);
        Self {
            observers: None,
            master: cx.vote.leader,
            is_observer,
            link,
            stage: Stage::Undialled(cx.now + delay),
            began: cx.now + delay,
            wants_snapshot: cx.abstains(),
            features: Features::NONE,
            may_have_only_copy: false,
            next_record: None,
            storing: None,
            reports: ObserverReports::default(),
            epoch: Epoch::NONE,
            heard: cx.now + delay,
            next_report: None,
            settled: Zxid::NONE,
            open: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            is_pending_genuine: false,
            successor: cx.vote.leader,
            leaving: None,
            touches: Touches::default(),
            syncs: VecDeque::new(),
            revalidations: VecDeque::new(),
        }
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn settled(&self) -> Zxid {
        self.settled
    }

    pub fn has(&self, features: Features) -> bool {
        self.features.has(features)
    }

    /// As an observer master.
    pub fn admit(&mut self, cx: &mut Context, pending: &PendingLearner) -> Verdict {
        match &mut self.observers {
            Some(observers) => self.reports.admit(cx, observers, pending),
            None => Verdict::Early,
        }
    }

    pub fn phase(&self) -> Phase {
        match self.stage {
            Stage::Undialled(_) | Stage::Introduced | Stage::Accepting(..) => Phase::Gathering,
            Stage::Serving => Phase::Serving,
            _ => Phase::Syncing,
        }
    }

    pub fn deadline(&self, cx: &Context) -> Instant {
        match (self.stage, &self.observers) {
            (Stage::Undialled(at), _) => at,
            (_, Some(observers)) => observers.next_ping.min(self.heard + self.patience(cx)),
            (_, None) => self.heard + self.patience(cx),
        }
    }

    fn patience(&self, cx: &Context) -> Duration {
        match self.is_up_to_date() {
            true => cx.ensemble().sync_limit,
            false => cx.ensemble().init_limit,
        }
    }

    fn is_up_to_date(&self) -> bool {
        matches!(self.stage, Stage::UpToDate(_) | Stage::Serving)
    }

    pub fn forward(&mut self, cx: &mut Context, origin: Origin, request: Forwarded) {
        if request.header.opcode == OpCode::SYNC {
            self.syncs.push_back(origin);
        }
        cx.out.send(self.link, &Packet::Request(request));
    }

    pub fn revalidate(&mut self, cx: &mut Context, origin: Origin, touch: Touch) {
        if origin == Origin::Local {
            // A touch would follow this packet, with the timeout of the connection just dismissed.
            self.touches.forget(touch.session);
        }
        self.revalidations.push_back((touch.session, origin));
        cx.out.send(self.link, &Packet::Revalidate(touch));
    }

    pub fn touch(&mut self, touch: Touch) {
        self.touches.note(touch);
    }

    pub fn on_notification(
        &self,
        cx: &Context,
        from: ServerId,
        notification: &Notification,
    ) -> Step {
        let is_waiting = self.phase() == Phase::Gathering && from == cx.vote.leader;
        match is_waiting && cx.is_desertion(notification) {
            true => give_up("the leader has moved on"),
            false => Ok(()),
        }
    }

    pub fn handle(&mut self, cx: &mut Context, input: Input) -> Step {
        if matches!(self.stage, Stage::Undialled(_)) || self.leaving.is_some() {
            return Ok(());
        }
        match input {
            Input::Closed(_) => return self.on_closed(cx),
            Input::Packets(link, packets) => self.on_packets(cx, link, packets)?,
            Input::SnapshotReceived(_, snapshot) => self.on_snapshot(cx, snapshot)?,
            _ => {}
        }
        self.heard = cx.now;
        if matches!(self.stage, Stage::Agreed | Stage::CatchingUp)
            && self.next_report.is_some_and(|at| cx.now >= at)
        {
            self.next_report = Some(cx.now + cx.settings.tick / 2);
            cx.out.send(self.link, &Packet::Pong(0, Vec::new()));
        }
        Ok(())
    }

    pub fn advance(&mut self, cx: &mut Context) -> Step {
        let history = &cx.history;
        match self.stage {
            Stage::Undialled(at) if cx.now >= at => self.dial(cx),
            Stage::Accepting(mark, current) if history.has_passed(mark) => {
                let last = match self.wants_snapshot {
                    true => Zxid::NONE,
                    false => history.last(),
                };
                if self.has(Features::RECORD) {
                    cx.out
                        .send(self.link, &Packet::Record(cx.record.clone().into()));
                }
                cx.out.send(self.link, &Packet::AckEpoch { last, current });
                self.stage = Stage::Agreed;
            }
            Stage::Entering(mark) if history.has_passed(mark) => {
                cx.out.send(self.link, &Packet::Ack(self.epoch.start()));
                self.stage = Stage::Entered;
            }
            Stage::UpToDate(zxid) if history.applied() >= zxid && self.leaving.is_none() => {
                self.begin_serving(cx);
            }
            _ => {}
        }
        if let Some((_, version)) = self.storing.take_if(|(it, _)| cx.history.has_passed(*it)) {
            cx.out.send(self.link, &Packet::RecordStored(version));
        }
        if self.stage == Stage::Entered || self.is_up_to_date() {
            let durable = cx.history.durable();
            while let Some(zxid) = self.unacknowledged.pop_front_if(|zxid| *zxid <= durable) {
                cx.out.send(self.link, &Packet::Ack(zxid));
            }
        }
        if let Some(observers) = &mut self.observers {
            observers.keep_time(cx);
            // Only a leader has a use for them.
            observers.take_news();
            observers.advance(cx);
        }
        if let Some((_, exit)) = self
            .leaving
            .take_if(|(zxid, _)| cx.history.applied() >= *zxid)
        {
            return Err(exit);
        }
        match cx.now >= self.heard + self.patience(cx) {
            true => give_up("the leader is silent"),
            false => Ok(()),
        }
    }

    fn dial(&mut self, cx: &mut Context) {
        let leader = cx.vote.leader;
        let uses_masters = self.is_observer && cx.ensemble().observer_master_port.is_some();
        let masters = cx.memberships.active.voters();
        let masters: Vec<_> = masters.filter(|id| uses_masters && *id != leader).collect();
        self.link.number += 1;
        // Observers spread out by their ids, and try the next master after a failure.
        let turn = self.link.number.wrapping_add(cx.id.0.cast_unsigned()) as usize;
        let side;
        (self.master, side) = match turn.checked_rem(masters.len()) {
            Some(index) => (masters[index], Side::MasterPort),
            None => (leader, Side::QuorumPort),
        };
        cx.out.act(Action::Dial(self.link, self.master, side));
        let info = LearnerInfo {
            id: cx.id,
            observer: self.is_observer,
            accepted_epoch: cx.history.accepted_epoch,
            membership_version: cx.memberships.active.version,
            peer: cx.own_info(),
        };
        cx.out.send(self.link, &Packet::LearnerInfo(info.into()));
        self.stage = Stage::Introduced;
    }

    fn on_closed(&mut self, cx: &Context) -> Step {
        let (pause, limit) = (cx.ensemble().redial_pause, cx.ensemble().connect_limit);
        let patience = DIAL_PATIENCE.max(MIN_DIALS * pause).min(limit);
        let may_come = cx.now - self.began < patience && !cx.is_known_down(cx.vote.leader);
        if self.stage != Stage::Introduced || !may_come {
            return give_up("the connection to the leader has ended");
        }
        self.stage = Stage::Undialled(cx.now + pause);
        Ok(())
    }

    fn on_packets(&mut self, cx: &mut Context, link: Link, packets: Vec<Packet>) -> Step {
        for packet in packets {
            if link != self.link || self.leaving.is_some() {
                break;
            }
            self.on_packet(cx, packet)?;
        }
        Ok(())
    }

    fn on_packet(&mut self, cx: &mut Context, packet: Packet) -> Step {
        let is_receiving = self.phase() > Phase::Gathering && self.stage != Stage::Agreed;
        match (self.stage, packet) {
            (Stage::Introduced, Packet::LeaderInfo(epoch, info)) => {
                self.on_leader_info(cx, epoch, &info)?;
            }
            (Stage::Introduced, Packet::Refusal(text)) => {
                cx.warnings
                    .warn(cx.now, format!("server {} says: {text:?}", self.master));
            }
            (_, Packet::Record(record)) if self.has(Features::RECORD) => {
                self.on_record(cx, *record)
            }
            (Stage::Agreed, Packet::Diff(_)) => self.catch_up(cx, "DIFF")?,
            (Stage::Agreed, Packet::Trunc(zxid)) => self.on_trunc(cx, zxid)?,
            (Stage::CatchingUp, Packet::NewLeader { epoch, membership }) => {
                self.on_new_leader(cx, epoch, &membership)?;
                self.store_record(cx);
                self.stage = Stage::Entering(cx.history.enter_epoch(epoch));
            }
            (Stage::Entered, Packet::UpToDate) => {
                cx.out.send(self.link, &Packet::Ack(self.epoch.start()));
                self.stage = Stage::UpToDate(self.settled);
                self.commit(cx);
            }
            (_, Packet::Proposal(txn)) if is_receiving => self.on_proposal(cx, txn)?,
            (_, Packet::Commit(zxid, successor)) if is_receiving => {
                self.on_commit(cx, zxid, successor)?;
            }
            (_, Packet::Inform(txn, successor)) if is_receiving => {
                let zxid = txn.zxid;
                self.on_proposal(cx, txn)?;
                self.on_commit(cx, zxid, successor)?;
            }
            (_, Packet::Ping(number)) if self.is_up_to_date() => self.answer_ping(cx, number),
            (Stage::Serving, Packet::Synced) => {
                let origin = self.syncs.pop_front();
                self.pass_on(cx, origin, LeaderReply::Synced);
            }
            (Stage::Serving, Packet::Revalidated(session, valid)) => {
                let index = self.revalidations.iter().position(|it| it.0 == session);
                let origin = index
                    .and_then(|it| self.revalidations.remove(it))
                    .map(|it| it.1);
                self.pass_on(cx, origin, LeaderReply::Revalidated(session, valid));
            }
            (_, Packet::Ping(_) | Packet::Unknown(_)) => {}
            (stage, packet) => {
                return give_up(format!("the leader sent {} when {stage:?}", packet.name()));
            }
        }
        Ok(())
    }

    fn on_leader_info(&mut self, cx: &mut Context, epoch: Epoch, leader: &PeerInfo) -> Step {
        if let Err(refusal) = cx.check_ensemble(self.master, leader) {
            return give_up(refusal.to_string());
        }
        let (current, is_established) = (
            cx.history.current_epoch,
            cx.vote.epoch == i64::from(epoch.0),
        );
        if epoch < cx.history.accepted_epoch {
            if epoch < current && is_established {
                cx.warnings
                    .warn(cx.now, Refusal::LaterEpoch(cx.id, current));
            }
            return give_up(format!("the leader's epoch, {epoch}, is behind ours"));
        }
        (self.epoch, self.features) = (epoch, leader.features);
        self.next_report = self.has(Features::CATCH_UP).then_some(cx.now);
        self.may_have_only_copy |= cx.may_have_only_copy(leader);
        if !self.has(Features::RECORD) {
            if let Some(record) = record::suspended(cx, epoch) {
                self.on_record(cx, record);
            }
            // Such a leader counts any last zxid towards its quorum.
            self.wants_snapshot |= cx.history.blank && !cx.has_backed_leader && !is_established;
        }
        let history = &mut cx.history;
        self.stage = match epoch > history.accepted_epoch {
            true => Stage::Accepting(history.accept_epoch(epoch), history.current_epoch),
            false => Stage::Accepting(history.mark(), Epoch::NONE),
        };
        Ok(())
    }

    fn on_record(&mut self, cx: &mut Context, mut record: EnsembleRecord) {
        if cx.record.identity.is_confirmed && !record.identity.is_confirmed {
            record.identity = cx.record.identity;
        }
        self.next_record = Some(record.into());
        // Stored sooner, it would let a history that is about to go pass for the ensemble's.
        if matches!(self.stage, Stage::Entering(_) | Stage::Entered) || self.is_up_to_date() {
            self.store_record(cx);
        }
    }

    fn store_record(&mut self, cx: &mut Context) {
        let Some(record) = self.next_record.take() else {
            return;
        };
        // The commits before it reach an observer before it does, and those after it after.
        self.observers.iter_mut().for_each(|it| it.advance(cx));
        let version = record.version;
        let mark = cx.save_record(*record);
        self.storing = self.has(Features::RECORD).then_some((mark, version));
        self.observers.iter_mut().for_each(|it| it.advance(cx));
    }

    fn on_trunc(&mut self, cx: &mut Context, zxid: Zxid) -> Step {
        let history = &mut cx.history;
        match history.floor(zxid) {
            _ if self.may_have_only_copy => {
                self.ask_for_snapshot(cx, "a TRUNC might drop acknowledged writes")
            }
            Some(keep) if history.includes(zxid) && keep >= history.committed() => {
                history.truncate(keep);
                self.catch_up(cx, "TRUNC")
            }
            _ => self.ask_for_snapshot(cx, "the tree cannot go back as far as the leader asks"),
        }
    }

    fn ask_for_snapshot(&mut self, cx: &mut Context, reason: &str) -> Step {
        if self.wants_snapshot || !matches!(self.stage, Stage::Agreed | Stage::CatchingUp) {
            return give_up(reason);
        }
        warn!("asking for a SNAP: {reason}");
        cx.out.act(Action::Close(self.link));
        *self = Self {
            wants_snapshot: true,
            may_have_only_copy: self.may_have_only_copy,
            ..Self::new(cx, self.link)
        };
        self.dial(cx);
        Ok(())
    }

    fn catch_up(&mut self, cx: &Context, way: &str) -> Step {
        if self.wants_snapshot {
            return give_up(format!("the leader sent {way} for a SNAP"));
        }
        info!(by = %way, from = %cx.history.last(), "catching up");
        (self.stage, self.settled) = (Stage::CatchingUp, cx.history.last());
        let pending = cx.memberships.pending.as_ref();
        self.is_pending_genuine = pending.is_some_and(|it| cx.history.includes(it.version));
        Ok(())
    }

    fn on_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot) -> Step {
        if self.stage != Stage::Agreed
            || snapshot.epoch != self.epoch
            || snapshot.zxid.epoch() > self.epoch
        {
            return give_up("the leader sent a SNAP out of turn");
        }
        // Whichever log a crash leaves, a reconfiguration in it must have its membership saved.
        let announced = memberships::parse(&snapshot.membership);
        let adds_pending = announced.is_ok_and(|it| it.version > cx.memberships.active.version);
        if adds_pending {
            self.on_new_leader(cx, self.epoch, &snapshot.membership)?;
        }
        let (tree, open) = (snapshot.tree.clone(), std::mem::take(&mut snapshot.open));
        let keeps_old =
            self.may_have_only_copy || cx.digests.is_diverged() || cx.digests.is_disputed();
        // A crash between the two writes must not leave a foreign history under this record.
        let is_same_ensemble = |it: &EnsembleRecord| it.identity.id == cx.record.identity.id;
        let is_ours = self.next_record.as_deref().is_some_and(is_same_ensemble);
        if cx.history.blank || (is_ours && !self.may_have_only_copy) {
            self.store_record(cx);
        }
        cx.history
            .install(tree, snapshot.zxid, self.epoch, keeps_old);
        self.store_record(cx);
        cx.digests.on_installed(cx.vote.leader);
        self.settled = snapshot.zxid;
        let membership = snapshot.membership.clone();
        cx.events.push_back(Event::Installed(snapshot));
        if !adds_pending {
            self.on_new_leader(cx, self.epoch, &membership)?;
        }
        self.stage = Stage::Entering(cx.history.mark());
        open.into_iter()
            .try_for_each(|txn| self.on_proposal(cx, txn))
    }

    fn on_new_leader(&mut self, cx: &mut Context, epoch: Epoch, membership: &[u8]) -> Step {
        if epoch != self.epoch {
            return give_up("the leader has changed its epoch");
        }
        if cx.settings.reconfig && !membership.is_empty() {
            self.announce(cx, memberships::parse(membership))?;
        }
        if !self.is_observer {
            self.unacknowledged = self.open.clone();
        }
        Ok(())
    }

    /// A leader has one reconfiguration open at a time, so a newer one commits the one before.
    fn announce(&mut self, cx: &mut Context, parsed: Result<Membership, String>) -> Step {
        let membership = parsed.or_else(|cause| give_up(format!("a bad membership: {cause}")))?;
        if self.is_pending_genuine && membership.version > cx.memberships.latest().version {
            cx.activate_pending();
        }
        if !self.is_pending_genuine || membership.version > cx.memberships.latest().version {
            cx.announce(membership);
        }
        self.is_pending_genuine = true;
        Ok(())
    }

    fn on_proposal(&mut self, cx: &mut Context, txn: RawTxn) -> Step {
        let (zxid, last) = (txn.zxid, cx.history.last());
        if !zxid.follows(last) || zxid.epoch() > self.epoch {
            return self.ask_for_snapshot(cx, &format!("the leader proposed {zxid} after {last}"));
        }
        if zxid > cx.memberships.active.version
            && let Some(membership) = memberships::proposed_by(&txn)
        {
            self.announce(cx, membership)?;
        }
        cx.history.append(txn);
        self.open.push_back(zxid);
        if !self.is_observer && self.stage != Stage::CatchingUp {
            self.unacknowledged.push_back(zxid);
        }
        Ok(())
    }

    fn on_commit(&mut self, cx: &mut Context, zxid: Zxid, successor: Option<ServerId>) -> Step {
        if self.open.pop_front() != Some(zxid) {
            return give_up(format!("the leader committed {zxid} out of order"));
        }
        self.settled = zxid;
        self.successor = successor.unwrap_or(self.successor);
        if self.is_up_to_date() {
            self.commit(cx);
        }
        Ok(())
    }

    fn commit(&mut self, cx: &mut Context) {
        cx.history.commit(self.settled);
        let known = self.settled.max(self.epoch.start());
        let leader = cx.vote.leader;
        let is_due = cx
            .memberships
            .pending
            .as_ref()
            .is_some_and(|it| it.version <= known);
        if !is_due && self.successor == leader {
            return;
        }
        let keeps_leader = !is_due || cx.memberships.keeps_leader(leader);
        if is_due {
            cx.activate_pending();
        }
        if let Some(observers) = &mut self.observers {
            observers.successor = self.successor;
        }
        let keeps_role = cx.memberships.active.is_observer(cx.id) == self.is_observer;
        let exit = if self.successor != leader || (keeps_leader && !keeps_role) {
            Exit::Settle(self.successor)
        } else if !keeps_leader {
            Exit::Elect("the new membership needs another leader".into())
        } else {
            return;
        };
        self.leaving = Some((self.settled, exit));
    }

    fn begin_serving(&mut self, cx: &mut Context) {
        self.stage = Stage::Serving;
        if !self.is_observer && cx.ensemble().observer_master_port.is_some() {
            self.observers = Some(LearnerMaster::new(cx, Phase::Serving));
            self.reports = ObserverReports::over(self.has(Features::RECORD).then_some(self.link));
        }
        cx.events.push_back(Event::Serving(match self.is_observer {
            true => Role::Observer,
            false => Role::Follower,
        }));
    }

    fn answer_ping(&mut self, cx: &mut Context, number: i64) {
        self.observers
            .iter()
            .for_each(|it| self.reports.renew(cx, it));
        for part in self.touches.take_parts() {
            cx.out.send(self.link, &Packet::Pong(number, part));
        }
    }

    /// The commits before an answer reach an observer before it does.
    fn pass_on(&mut self, cx: &mut Context, origin: Option<Origin>, answer: LeaderReply) {
        match (origin, &mut self.observers) {
            (Some(Origin::Local), _) => cx.answer(Origin::Local, answer),
            (Some(Origin::Learner(link)), Some(observers)) if observers.has(link) => {
                observers.advance(cx);
                cx.answer(Origin::Learner(link), answer);
            }
            _ => {}
        }
    }
}
