//! A learner's part in broadcast: it logs each PROPOSAL, acknowledges it with an ACK, and commits
//! it on COMMIT or INFORM. Java does this in Follower.processPacket and SendAckRequestProcessor.

use std::collections::VecDeque;

use jute::{Epoch, Packet, RawTxn, ServerId, Zxid};

use crate::config::Membership;
use crate::zab::context::{Context, Exit, RoleResult, give_up};
use crate::zab::{Link, memberships};

#[derive(Default)]
pub struct Broadcast {
    /// How far the leader has committed. Before UPTODATE it may still lack a quorum.
    pub committed: Zxid,
    /// Who leads once `committed` is applied.
    pub successor: ServerId,
    uncommitted: VecDeque<Zxid>,
    unacknowledged: VecDeque<Zxid>,
    /// Whether the pending membership is part of this leader's history.
    is_pending_in_history: bool,
}

impl Broadcast {
    pub fn new(leader: ServerId) -> Self {
        Self {
            committed: Zxid::NONE,
            successor: leader,
            ..Self::default()
        }
    }

    /// A DIFF or a TRUNC has shown that our log is part of the leader's history.
    pub fn begin_after_own_log(&mut self, cx: &Context) {
        self.committed = cx.history.last();
        let pending = cx.memberships.pending.as_ref();
        self.is_pending_in_history = pending.is_some_and(|it| cx.history.includes(it.version));
    }

    pub fn on_proposal(&mut self, cx: &mut Context, txn: RawTxn, wants_ack: bool) -> RoleResult {
        if txn.zxid > cx.memberships.active.version
            && let Some(membership) = memberships::proposed_by(&txn)
        {
            self.set_pending_membership(cx, membership)?;
        }
        self.uncommitted.push_back(txn.zxid);
        if wants_ack {
            self.unacknowledged.push_back(txn.zxid);
        }
        cx.history.append(txn);
        Ok(())
    }

    /// The proposals that are uncommitted at NEWLEADER each need an ACK of their own.
    pub fn ack_uncommitted(&mut self) {
        self.unacknowledged = self.uncommitted.clone();
    }

    /// A follower acknowledges a proposal here, and only once its log has synced it.
    pub fn send_acks(&mut self, cx: &mut Context, leader: Link) {
        let durable = cx.history.durable();
        while let Some(zxid) = self.unacknowledged.pop_front_if(|zxid| *zxid <= durable) {
            cx.out.send(leader, &Packet::Ack(zxid));
        }
    }

    pub fn on_commit(&mut self, zxid: Zxid, successor: Option<ServerId>) -> RoleResult {
        if self.uncommitted.pop_front() != Some(zxid) {
            return give_up(format!("the leader committed {zxid} out of order"));
        }
        (self.committed, self.successor) = (zxid, successor.unwrap_or(self.successor));
        Ok(())
    }

    /// Lets the tree have what is committed. Says how the role ends, if a reconfiguration ends it.
    pub fn commit(&self, cx: &mut Context, epoch: Epoch, is_observer: bool) -> Option<Exit> {
        cx.history.commit(self.committed);
        let (known, leader) = (self.committed.max(epoch.start()), cx.vote.leader);
        let pending = cx.memberships.pending.as_ref();
        let is_due = pending.is_some_and(|it| it.version <= known);
        if !is_due && self.successor == leader {
            return None;
        }
        let keeps_leader = !is_due || cx.memberships.keeps_leader(leader);
        if is_due {
            cx.activate_pending();
        }
        let keeps_role = cx.memberships.active.is_observer(cx.id) == is_observer;
        if self.successor != leader || (keeps_leader && !keeps_role) {
            return Some(Exit::LeaderChosen(self.successor));
        }
        (!keeps_leader)
            .then(|| Exit::LookForLeader("the new membership needs another leader".into()))
    }

    /// A leader has one reconfiguration open at a time, so a newer one commits the one before.
    pub fn set_pending_membership(
        &mut self,
        cx: &mut Context,
        parsed: Result<Membership, String>,
    ) -> RoleResult {
        let membership = parsed.or_else(|cause| give_up(format!("a bad membership: {cause}")))?;
        if self.is_pending_in_history && membership.version > cx.memberships.latest().version {
            cx.activate_pending();
        }
        if !self.is_pending_in_history || membership.version > cx.memberships.latest().version {
            cx.set_pending_membership(membership);
        }
        self.is_pending_in_history = true;
        Ok(())
    }
}
