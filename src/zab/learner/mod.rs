//! A follower or an observer (Java's Learner, Follower and Observer): it connects to the leader,
//! agrees on the epoch, and synchronizes by DIFF, TRUNC or SNAP. Then `broadcast` takes over.

mod broadcast;
mod confirmations;
mod failure_detector;
mod forwarding;
mod observer_master;

use std::time::{Duration, Instant};

use jute::{
    EnsembleRecord, Epoch, Features, LearnerInfo, Notification, Packet, PeerInfo, RawTxn, ServerId,
    Verdict, Zxid,
};
use tracing::{error, info, warn};

use super::context::{Context, Exit, RoleResult, give_up};
use super::history::LogPosition;
use super::learner_master::{LearnerMaster, Phase};
use super::messages::NewTree;
use super::{Action, Event, Input, LeaderReply, Link, Origin, Refusal, Role, Side, Snapshot};
use super::{memberships, record};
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
        } else if self.leaving.is_none() && self.stage == Serving && self.detector.is_silent(cx) {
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
        let side;
        (self.master, side) = match turn.checked_rem(masters.len()) {
            Some(index) => (masters[index], Side::MasterPort),
            None => (leader, Side::QuorumPort),
        };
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
            (_, Packet::HandOver(heir))
                if self.is_up_to_date() && cx.memberships.may_lead(heir) =>
            {
                self.leaving = Some((self.broadcast.committed, Exit::LeaderChosen(heir)));
            }
            (_, Packet::Ping(_) | Packet::Unknown(_)) => {}
            (stage, packet) => {
                return give_up(format!("the leader sent {} when {stage:?}", packet.name()));
            }
        }
        Ok(())
    }

    fn on_leader_info(&mut self, cx: &mut Context, epoch: Epoch, leader: &PeerInfo) -> RoleResult {
        if let Err(refusal) = cx.check_ensemble(self.master, leader) {
            return give_up(refusal.to_string());
        }
        let current = cx.history.current_epoch;
        let is_established = cx.vote.epoch == i64::from(epoch.0);
        if epoch < cx.history.accepted_epoch {
            if epoch < current && is_established {
                cx.warn(Refusal::LaterEpoch(cx.id, current));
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
            // A leader without a record counts any last zxid towards its quorum.
            self.wants_snapshot |= cx.history.blank && !cx.has_voted_for_leader && !is_established;
        }
        let history = &mut cx.history;
        self.stage = match epoch > history.accepted_epoch {
            true => Accepting(history.accept_epoch(epoch), history.current_epoch),
            false => Accepting(history.barrier(), Epoch::NONE),
        };
        Ok(())
    }

    fn on_record(&mut self, cx: &mut Context, mut record: EnsembleRecord) {
        if cx.record.identity.is_confirmed && !record.identity.is_confirmed {
            record.identity = cx.record.identity;
        }
        self.next_record = Some(record.into());
        // Stored sooner, the record would let a history that is about to go pass for ours.
        if matches!(self.stage, Entering(_)) || self.has_entered() {
            self.store_record(cx);
        }
    }

    fn store_record(&mut self, cx: &mut Context) {
        let Some(record) = self.next_record.take() else {
            return;
        };
        // An observer gets the record in its place among the commits.
        self.observers().into_iter().for_each(|it| it.advance(cx));
        let version = record.version;
        let barrier = cx.save_record(*record);
        self.storing = self.has(Features::RECORD).then_some((barrier, version));
        self.observers().into_iter().for_each(|it| it.advance(cx));
    }

    fn on_trunc(&mut self, cx: &mut Context, zxid: Zxid) -> RoleResult {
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

    fn ask_for_snapshot(&mut self, cx: &mut Context, reason: &str) -> RoleResult {
        if self.wants_snapshot || !matches!(self.stage, Agreed | CatchingUp) {
            return give_up(reason);
        }
        warn!("asking for a SNAP: {reason}");
        cx.out.act(Action::Close(self.link));
        *self = Self {
            wants_snapshot: true,
            may_have_only_copy: self.may_have_only_copy,
            ..Self::new(cx)
        };
        self.dial(cx);
        Ok(())
    }

    fn catch_up(&mut self, cx: &Context, way: &str) -> RoleResult {
        if self.wants_snapshot {
            return give_up(format!("the leader sent {way} for a SNAP"));
        }
        info!(by = %way, from = %cx.history.last(), "catching up");
        self.stage = CatchingUp;
        self.broadcast.begin_after_own_log(cx);
        Ok(())
    }

    fn on_snapshot_refused(&self, cx: &mut Context, cause: &str) -> RoleResult {
        error!(
            "the SNAP from server {} is refused: {cause}. Run `ironkeeper check` on that server. \
             The next SNAP is asked for in ZooKeeper's format",
            self.master
        );
        cx.has_refused_snapshot = true;
        give_up("its SNAP is refused")
    }

    fn on_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot) -> RoleResult {
        if self.stage != Agreed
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
        let keeps_old = self.may_have_only_copy || cx.digests.differs();
        // A crash between the two writes must not leave a foreign history under this record.
        let is_same_ensemble = |it: &EnsembleRecord| it.identity.id == cx.record.identity.id;
        let is_ours = self.next_record.as_deref().is_some_and(is_same_ensemble);
        if cx.history.blank || (is_ours && !self.may_have_only_copy) {
            self.store_record(cx);
        }
        let (base, epoch) = (snapshot.zxid, self.epoch);
        cx.history.install(NewTree {
            tree,
            base,
            epoch,
            keeps_old,
        });
        self.store_record(cx);
        cx.has_refused_snapshot = false;
        cx.digests.on_installed(self.master);
        self.broadcast.committed = base;
        let membership = snapshot.membership.clone();
        cx.events.push_back(Event::Installed(snapshot));
        if !adds_pending {
            self.on_new_leader(cx, self.epoch, &membership)?;
        }
        self.stage = Entering(cx.history.barrier());
        open.into_iter()
            .try_for_each(|txn| self.on_proposal(cx, txn))
    }

    fn on_new_leader(&mut self, cx: &mut Context, epoch: Epoch, membership: &[u8]) -> RoleResult {
        if epoch != self.epoch {
            return give_up("the leader has changed its epoch");
        }
        if cx.settings.reconfig && !membership.is_empty() {
            let parsed = memberships::parse(membership);
            self.broadcast.set_pending_membership(cx, parsed)?;
        }
        if !self.is_observer {
            self.broadcast.ack_uncommitted();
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
