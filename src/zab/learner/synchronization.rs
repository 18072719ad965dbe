//! How a learner agrees with its leader on the epoch, and takes over its history by DIFF, TRUNC or SNAP.

use jute::{EnsembleRecord, Epoch, Features, PeerInfo, Zxid};
use tracing::{error, info, warn};

use super::Learner;
use super::LearnerStage::*;
use crate::zab::context::{Context, RoleResult, give_up};
use crate::zab::messages::NewTree;
use crate::zab::{Action, Event, Refusal, Snapshot, memberships, record};

impl Learner {
    pub(super) fn on_leader_info(
        &mut self,
        cx: &mut Context,
        epoch: Epoch,
        leader: &PeerInfo,
    ) -> RoleResult {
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

    pub(super) fn on_record(&mut self, cx: &mut Context, mut record: EnsembleRecord) {
        if cx.record.identity.is_confirmed && !record.identity.is_confirmed {
            record.identity = cx.record.identity;
        }
        self.next_record = Some(record.into());
        // Stored sooner, the record would let a history that is about to go pass for ours.
        if matches!(self.stage, Entering(_)) || self.has_entered() {
            self.store_record(cx);
        }
    }

    pub(super) fn store_record(&mut self, cx: &mut Context) {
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

    pub(super) fn on_trunc(&mut self, cx: &mut Context, zxid: Zxid) -> RoleResult {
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

    pub(super) fn ask_for_snapshot(&mut self, cx: &mut Context, reason: &str) -> RoleResult {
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

    pub(super) fn catch_up(&mut self, cx: &Context, way: &str) -> RoleResult {
        if self.wants_snapshot {
            return give_up(format!("the leader sent {way} for a SNAP"));
        }
        info!(by = %way, from = %cx.history.last(), "catching up");
        self.stage = CatchingUp;
        self.broadcast.begin_after_own_log(cx);
        Ok(())
    }

    pub(super) fn on_snapshot_refused(&self, cx: &mut Context, cause: &str) -> RoleResult {
        error!(
            "the SNAP from server {} is refused: {cause}. Run `ironkeeper check` on that server. \
             The next SNAP is asked for in ZooKeeper's format",
            self.master
        );
        cx.has_refused_snapshot = true;
        give_up("its SNAP is refused")
    }

    pub(super) fn on_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot) -> RoleResult {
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

    pub(super) fn on_new_leader(
        &mut self,
        cx: &mut Context,
        epoch: Epoch,
        membership: &[u8],
    ) -> RoleResult {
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
}
