//! A follower or an observer (Java's Learner, Follower and Observer): it connects to the leader,
//! and takes its packets through the phases of `synchronization` and `broadcast`.

mod broadcast;
mod confirmations;
mod failure_detector;
mod forwarding;
mod observer_master;
mod synchronization;

use std::time::{Duration, Instant};

use jute::{
    EnsembleRecord, Epoch, Features, LearnerInfo, Notification, Packet, RawTxn, ServerId, Verdict,
    Zxid,
};

use super::context::{Context, Exit, RoleResult, give_up};
use super::history::LogPosition;
use super::learner_master::{LearnerMaster, Phase};
use super::{Action, Event, Input, LeaderReply, Link, Origin, Role, Side};
use LearnerStage::*;
use broadcast::Broadcast;
use confirmations::Confirmations;
use failure_detector::FailureDetector;
use forwarding::Forwarding;
use observer_master::ObserverMaster;

/// A Java leader opens its port only once it has won.
const MIN_DIAL_TIME: Duration = Duration::from_secs(2);
/// Java dials this often.
const MIN_DIALS: u32 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LearnerStage {
    Undialled(Instant),
    /// FOLLOWERINFO or OBSERVERINFO is sent.
    Introduced,
    /// LEADERINFO has come. Our ACKEPOCH waits for the log, and will give this epoch.
    Accepting(LogPosition, Epoch),
    /// ACKEPOCH is sent.
    Agreed,
    /// A DIFF or a TRUNC has begun.
    CatchingUp,
    /// The ACK of NEWLEADER waits for the log.
    Entering(LogPosition),
    /// NEWLEADER is acknowledged.
    Entered,
    /// Clients wait until this zxid is applied.
    UpToDate(Zxid),
    Serving,
}

pub struct Learner {
    /// The leader, or the observer master that we learn from.
    pub master: ServerId,
    pub link: Link,
    pub broadcast: Broadcast,
    pub forwarding: Forwarding,
    pub observer_master: Option<ObserverMaster>,
    pub detector: FailureDetector,
    confirmations: Confirmations,
    is_observer: bool,
    stage: LearnerStage,
    began: Instant,
    wants_snapshot: bool,
    is_receiving_snapshot: bool,
    /// The features that the link uses.
    features: Features,
    /// Whether our history must be set aside, should the leader's replace it.
    may_have_only_copy: bool,
    /// The record that waits until we have the history that it describes.
    next_record: Option<Box<EnsembleRecord>>,
    /// The version of the record that is being stored.
    storing: Option<(LogPosition, Zxid)>,
    epoch: Epoch,
    heard: Instant,
    /// When to tell the leader next that its transfer is moving. Java would not understand.
    next_report: Option<Instant>,
    /// The role ends in this way once this zxid is applied, so that its client has the reply.
    leaving: Option<(Zxid, Exit)>,
}

impl Learner {
    pub fn new(cx: &Context) -> Self {
        let is_observer = cx.memberships.active.is_observer(cx.id);
        let delay = cx.observers_share_of(cx.ensemble().observer_reconnect_delay);
        Self {
            master: cx.vote.leader,
            link: Link {
                side: Side::Dialled,
                number: cx.dials,
            },
            broadcast: Broadcast::new(cx.vote.leader),
            forwarding: Forwarding::default(),
            observer_master: None,
            detector: FailureDetector::new(cx.now),
            confirmations: Confirmations::new(cx.now),
            is_observer,
            stage: Undialled(cx.now + delay),
            began: cx.now + delay,
            wants_snapshot: cx.abstains(),
            is_receiving_snapshot: false,
            features: Features::NONE,
            may_have_only_copy: false,
            next_record: None,
            storing: None,
            epoch: Epoch::NONE,
            heard: cx.now + delay,
            next_report: None,
            leaving: None,
        }
    }

    pub fn has(&self, features: Features) -> bool {
        self.features.has(features)
    }

    pub fn phase(&self) -> Phase {
        match self.stage {
            Undialled(_) | Introduced | Accepting(..) => Phase::Gathering,
            Serving => Phase::Serving,
            _ => Phase::Syncing,
        }
    }

    pub fn deadline(&self, cx: &Context) -> Instant {
        let own = match (self.stage, &self.observer_master) {
            (Undialled(at), _) => at,
            (_, Some(it)) => it.observers.next_ping.min(self.timeout_at(cx)),
            (_, None) => self.timeout_at(cx),
        };
        self.detector.deadline(cx).map_or(own, |at| at.min(own))
    }

    /// Who may be hanging, as this role ends. An observer master that hangs up has lost its leader.
    pub fn suspect(&self, cx: &Context) -> Option<ServerId> {
        match self.detector.is_silent(cx) {
            true => Some(self.master),
            false => (self.master != cx.vote.leader).then_some(cx.vote.leader),
        }
    }

    /// Whether a SNAP is about to replace the tree.
    pub fn needs_snapshot(&self) -> bool {
        (self.wants_snapshot || self.is_receiving_snapshot) && self.stage != Serving
    }

    /// The record may be older than a master that has since become Java, and sends no heartbeats.
    fn is_master_silent(&self, cx: &Context) -> bool {
        !matches!(self.stage, Undialled(_))
            && cx.peer_has(self.master, Features::FAILOVER)
            && self.detector.is_silent(cx)
    }

    fn timeout_at(&self, cx: &Context) -> Instant {
        match self.is_up_to_date() {
            true => self.heard + cx.ensemble().sync_limit,
            false => self.heard + cx.ensemble().init_limit,
        }
    }

    fn is_up_to_date(&self) -> bool {
        matches!(self.stage, UpToDate(_) | Serving)
    }

    fn has_entered(&self) -> bool {
        self.stage == Entered || self.is_up_to_date()
    }

    fn observers(&mut self) -> Option<&mut LearnerMaster> {
        Some(&mut self.observer_master.as_mut()?.observers)
    }

    /// Whether the leader that we are still connecting to has turned to another.
    pub fn has_lost_leader(&self, cx: &Context, from: ServerId, vote: &Notification) -> bool {
        self.phase() == Phase::Gathering && from == cx.vote.leader && cx.is_disloyal(vote)
    }

    pub fn handle(&mut self, cx: &mut Context, input: Input) -> RoleResult {
        if matches!(self.stage, Undialled(_)) || self.leaving.is_some() {
            return Ok(());
        }
        match input {
            Input::Closed(_) => return self.on_closed(cx),
            Input::Packets(link, packets) => {
                for packet in packets {
                    if link == self.link && self.leaving.is_none() {
                        self.on_packet(cx, packet)?;
                    }
                }
            }
            Input::SnapshotReceived(_, snapshot) => self.on_snapshot(cx, snapshot)?,
            Input::SnapshotRefused(_, cause) => return self.on_snapshot_refused(cx, &cause),
            Input::Progress(_) => self.is_receiving_snapshot = true,
            _ => {}
        }
        self.heard = cx.now;
        self.detector.on_heard(cx);
        if matches!(self.stage, Agreed | CatchingUp)
            && self.next_report.is_some_and(|at| cx.now >= at)
        {
            self.next_report = Some(cx.now + cx.settings.tick / 2);
            cx.out.send(self.link, &Packet::Pong(0, Vec::new()));
        }
        Ok(())
    }

    pub fn advance(&mut self, cx: &mut Context) -> RoleResult {
        let history = &cx.history;
        match self.stage {
            Undialled(at) if cx.now >= at => self.dial(cx),
            Accepting(barrier, current) if history.has_passed(barrier) => {
                let last = match self.wants_snapshot {
                    true => Zxid::NONE,
                    false => history.last(),
                };
                if self.has(Features::RECORD) {
                    cx.send_record(self.link);
                }
                cx.out.send(self.link, &Packet::AckEpoch { last, current });
                self.stage = Agreed;
            }
            Entering(barrier) if history.has_passed(barrier) => {
                cx.out.send(self.link, &Packet::Ack(self.epoch.start()));
                self.stage = Entered;
            }
            UpToDate(zxid) if history.applied() >= zxid && self.leaving.is_none() => {
                self.begin_serving(cx);
            }
            _ => {}
        }
        if let Some((_, version)) = self.storing.take_if(|(it, _)| cx.history.has_passed(*it)) {
            cx.out.send(self.link, &Packet::RecordStored(version));
        }
        // No ACK of a proposal may overtake the ACK of NEWLEADER (ZOOKEEPER-4685).
        if self.has_entered() {
            self.broadcast.send_acks(cx, self.link);
        }
        if let Some(observers) = self.observers() {
            observers.check_timeouts(cx);
            // Only a leader keeps the record.
            observers.updates = Default::default();
            observers.advance(cx);
        }
        if let Some((_, exit)) = self.leaving.take_if(|it| cx.history.applied() >= it.0) {
            return Err(exit);
        }
        self.detector.count_silence(cx);
        if self.leaving.is_none() && self.master == cx.vote.leader {
            self.detector.ask_voters(cx)?;
        } else if self.leaving.is_none() && self.is_master_silent(cx) {
            // An observer that leaves deposes nobody.
            return give_up("the observer master is silent");
        }
        match cx.now >= self.timeout_at(cx) {
            true => give_up("the leader is silent"),
            false => Ok(()),
        }
    }

    fn dial(&mut self, cx: &mut Context) {
        let leader = cx.vote.leader;
        let uses_masters = self.is_observer && cx.ensemble().observer_master_port.is_some();
        let masters = cx.memberships.active.voters();
        let mut masters: Vec<_> = masters.filter(|id| uses_masters && *id != leader).collect();
        if masters.len() > 1 {
            masters.retain(|id| cx.silent_peer != Some(*id));
        }
        cx.dials += 1;
        self.link.number = cx.dials;
        // Observers spread out by their ids, and try the next master after a failure.
        let turn = self.link.number.wrapping_add(cx.id.0.cast_unsigned()) as usize;
        let (master, side) = match turn.checked_rem(masters.len()) {
            Some(index) => (masters[index], Side::MasterPort),
            None => (leader, Side::QuorumPort),
        };
        if std::mem::replace(&mut self.master, master) != master {
            (self.detector, cx.suspects_leader) = (FailureDetector::new(cx.now), false);
        }
        cx.out.act(Action::Dial(self.link, self.master, side));
        let mut peer = cx.own_info();
        // An import of ZooKeeper's format builds afresh the records that may have disagreed.
        if cx.has_refused_snapshot {
            peer.features = peer.features.without(Features::SNAP_OF_RECORDS);
        }
        let info = LearnerInfo {
            id: cx.id,
            observer: self.is_observer,
            accepted_epoch: cx.history.accepted_epoch,
            membership_version: cx.memberships.active.version,
            peer,
        };
        cx.out.send(self.link, &Packet::LearnerInfo(info.into()));
        self.stage = Introduced;
    }

    fn on_closed(&mut self, cx: &Context) -> RoleResult {
        let (pause, limit) = (cx.ensemble().redial_pause, cx.ensemble().connect_limit);
        let timeout = MIN_DIAL_TIME.max(MIN_DIALS * pause).min(limit);
        let may_come = cx.now - self.began < timeout && !cx.is_known_down(cx.vote.leader);
        if self.stage != Introduced || !may_come {
            return give_up("the connection to the leader has ended");
        }
        self.stage = Undialled(cx.now + pause);
        Ok(())
    }

    fn on_packet(&mut self, cx: &mut Context, packet: Packet) -> RoleResult {
        let is_receiving = self.phase() > Phase::Gathering && self.stage != Agreed;
        match (self.stage, packet) {
            (Introduced, Packet::LeaderInfo(epoch, info)) => {
                self.on_leader_info(cx, epoch, &info)?;
            }
            (Introduced, Packet::Refusal(text)) => {
                cx.warn(format!("server {} says: {text:?}", self.master));
            }
            (_, Packet::Record(record)) if self.has(Features::RECORD) => {
                self.on_record(cx, *record)
            }
            (Agreed, Packet::Diff(_)) => self.catch_up(cx, "DIFF")?,
            (Agreed, Packet::Trunc(zxid)) => self.on_trunc(cx, zxid)?,
            (CatchingUp, Packet::NewLeader { epoch, membership }) => {
                self.on_new_leader(cx, epoch, &membership)?;
                self.store_record(cx);
                self.stage = Entering(cx.history.enter_epoch(epoch));
            }
            (Entered, Packet::UpToDate) => {
                cx.out.send(self.link, &Packet::Ack(self.epoch.start()));
                self.stage = UpToDate(self.broadcast.committed);
                self.commit(cx);
            }
            (_, Packet::Proposal(txn)) if is_receiving => self.on_proposal(cx, txn)?,
            (_, Packet::Commit(zxid, successor)) if is_receiving => {
                self.broadcast.on_commit(zxid, successor)?;
                self.commit(cx);
            }
            (_, Packet::Inform(txn, successor)) if is_receiving => {
                let zxid = txn.zxid;
                self.on_proposal(cx, txn)?;
                self.broadcast.on_commit(zxid, successor)?;
                self.commit(cx);
            }
            (_, Packet::Ping(number)) if self.is_up_to_date() => self.answer_ping(cx, number),
            (Serving, Packet::Synced) => self.on_reply(cx, LeaderReply::Synced),
            (Serving, Packet::Revalidated(session, valid)) => {
                self.on_reply(cx, LeaderReply::Revalidated(session, valid));
            }
            (Serving, Packet::Confirmed(sent_us)) => {
                let round_trip = self.confirmations.on_confirmed(cx, sent_us);
                self.detector.on_round_trip(round_trip);
            }
            (Serving, Packet::Verdict(verdict)) => self.on_verdict(cx, verdict),
            (_, Packet::HandOver(successor))
                if self.is_up_to_date() && cx.memberships.may_lead(successor) =>
            {
                self.leaving = Some((self.broadcast.committed, Exit::LeaderChosen(successor)));
            }
            (_, Packet::Authors(runs)) => {
                (self.observers().into_iter()).for_each(|it| it.send_authors(cx, &runs));
                cx.events.push_back(Event::Authors(runs));
            }
            (_, Packet::Ping(_) | Packet::Unknown(_)) => {}
            (stage, packet) => {
                return give_up(format!("the leader sent {} when {stage:?}", packet.name()));
            }
        }
        Ok(())
    }

    fn on_proposal(&mut self, cx: &mut Context, txn: RawTxn) -> RoleResult {
        let (zxid, last) = (txn.zxid, cx.history.last());
        if !zxid.follows(last) || zxid.epoch() > self.epoch {
            return self.ask_for_snapshot(cx, &format!("the leader proposed {zxid} after {last}"));
        }
        // The ACK of NEWLEADER stands for the proposals before it.
        let wants_ack = !self.is_observer && self.stage != CatchingUp;
        self.broadcast.on_proposal(cx, txn, wants_ack)
    }

    /// Before UPTODATE the leader may lack a quorum, so its commits wait.
    fn commit(&mut self, cx: &mut Context) {
        if !self.is_up_to_date() {
            return;
        }
        if let Some(exit) = self.broadcast.commit(cx, self.epoch, self.is_observer) {
            self.leaving = Some((self.broadcast.committed, exit));
        }
        if let Some(master) = &mut self.observer_master {
            master.observers.successor = self.broadcast.successor;
        }
    }

    fn begin_serving(&mut self, cx: &mut Context) {
        (self.stage, cx.confirmed_at) = (Serving, cx.now);
        self.request_confirmation(cx);
        if !self.is_observer && cx.ensemble().observer_master_port.is_some() {
            let link = self.has(Features::RECORD).then_some(self.link);
            self.observer_master = Some(ObserverMaster::new(cx, link));
            cx.out.act(Action::Heartbeats(Some(cx.settings.heartbeat)));
        }
        cx.events.push_back(Event::Serving(match self.is_observer {
            true => Role::Observer,
            false => Role::Follower,
        }));
    }

    fn answer_ping(&mut self, cx: &mut Context, number: i64) {
        if let Some(master) = &mut self.observer_master {
            master.renew_reports(cx);
        }
        for part in self.forwarding.take_touches() {
            cx.out.send(self.link, &Packet::Pong(number, part));
        }
        self.request_confirmation(cx);
    }

    fn request_confirmation(&mut self, cx: &mut Context) {
        if self.stage == Serving && self.has(Features::FAILOVER) {
            self.confirmations.request(cx, self.link);
        }
    }

    fn on_verdict(&mut self, cx: &mut Context, verdict: Verdict) {
        match (self.forwarding.commands.pop_front(), self.observers()) {
            (Some(Origin::Local), _) => cx.events.push_back(Event::Decided(verdict)),
            (Some(Origin::Learner(link)), Some(observers)) if observers.has(link) => {
                cx.out.send(link, &Packet::Verdict(verdict));
            }
            _ => {}
        }
    }

    /// An observer gets the reply after the commits that came before it.
    fn on_reply(&mut self, cx: &mut Context, answer: LeaderReply) {
        match (self.forwarding.take_origin(answer), self.observers()) {
            (Some(Origin::Local), _) => cx.answer(Origin::Local, answer),
            (Some(Origin::Learner(link)), Some(observers)) if observers.has(link) => {
                observers.advance(cx);
                cx.answer(Origin::Learner(link), answer);
            }
            _ => {}
        }
    }
}
