//! How connections outlive their leader.
//!
//! The writes in flight stay pending, so each one that the next history holds is answered as it is
//! applied. Once the member serves again it claims each session. The leader's reply comes after all
//! that could still take effect from before, and what is pending even then is sent again.
//!
//! A session that resumes is logged, so the old connection's member finds that in the history before
//! any write of the new connection, and never sends its own again.

use std::time::Instant;

use jute::{Claim, OpCode, SessionId, Touch, Zxid};
use tracing::info;

use super::{Sessions, SyncWaiter};
use crate::replica::context::Context;
use crate::replica::revalidations::Revalidator;
use crate::replica::role::ServingRole;
use crate::session::{ConnectionId, LeaderContact, Submission};
use crate::zab::{Origin, Revalidation};

/// `None` unless connections outlive the leader. Read-only mode promises them nothing.
pub fn leader_contact(cx: &Context, role: &ServingRole) -> Option<LeaderContact> {
    let contact = LeaderContact {
        confirmed_at: cx.peer.confirmed_at(),
        sync_limit: cx.ensemble()?.sync_limit,
        is_lost: role.mode().is_none() || cx.peer.suspects_leader(),
    };
    (cx.peer.keeps_clients() && !role.is_read_only()).then_some(contact)
}

impl Sessions {
    /// Tells the connections of the leader, and closes those that may not stay without one.
    pub fn enforce_confirmations(&mut self, cx: &Context, role: &ServingRole) {
        let (contact, now) = (leader_contact(cx, role), cx.now.instant);
        let before = *cx.service.leader.read();
        if before != contact {
            *cx.service.leader.write() = contact;
        }
        if contact.is_some_and(|it| it.is_lost) && !before.is_some_and(|it| it.is_lost) {
            // Their pings may be waiting behind writes.
            (self.connections.all()).for_each(|it| it.inbox.wake.notify_one());
        }
        match contact {
            Some(it) if self.connections.deadline(it).is_some_and(|at| now >= at) => {
                self.connections.close_unconfirmed(it, now)
            }
            None if role.mode().is_none() => self.disconnect_all(),
            _ => {}
        }
    }

    pub fn on_leader_lost(
        &mut self,
        cx: &Context,
        was_observer: bool,
        contact: LeaderContact,
        too_stale_at: Instant,
    ) {
        self.revalidations = Default::default();
        self.connections.on_leader_lost(contact, too_stale_at);
        self.close_doubtful(cx, was_observer);
        (self.syncs).retain(|it| matches!(it, SyncWaiter::Connection(_)));
    }

    /// Call it once the member has applied the history that its new leader began with.
    pub fn claim_all(&mut self, cx: &mut Context, role: &mut ServingRole) {
        self.close_doubtful(cx, matches!(role, ServingRole::Observer));
        let (applied, mut count) = (cx.peer.history().applied(), 0);
        for connection in self.connections.all() {
            let (session, timeout_ms) = (connection.session, connection.timeout_ms);
            let touch = Touch {
                session,
                timeout_ms,
            };
            self.revalidations
                .push(session, Revalidator::Claim(connection.id));
            role.revalidate(
                cx,
                Origin::Local,
                Revalidation::Claim(Claim { touch, applied }),
            );
            count += 1;
        }
        for waiter in &self.syncs {
            if let SyncWaiter::Connection(it) = waiter {
                role.submit_own(cx, Submission::internal(it.session, OpCode::SYNC, "/"));
            }
        }
        if count > 0 {
            info!(count, "connections have outlived the last leader");
        }
    }

    pub(super) fn on_claim_answered(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        (session, id): (SessionId, ConnectionId),
        is_granted: bool,
    ) {
        let is_open =
            (self.connections.get(session)).is_some_and(|it| it.id == id && !it.is_closed());
        // A leader may complete a reconfiguration that it has on file, and not in its log.
        let is_doubtful = self.writes.has(session, OpCode::RECONFIG);
        if !is_open || is_doubtful || !(is_granted || self.is_unknown_to_leader(session)) {
            return self.give_up(session);
        }
        self.connections.on_claimed(session);
        let mut lacking = self.writes.to_send_again(session);
        if !self.local.knows(session) {
            Submission::note_applied(&mut lacking, cx.peer.history().applied());
        }
        if !lacking.is_empty() {
            self.pass_on(cx, role, lacking, cx.now.instant);
        }
    }

    /// The session has a new connection, here or elsewhere, and no earlier one can write any more.
    pub fn on_session_resumed(&mut self, session: SessionId, zxid: Zxid) {
        self.writes.abandon(session);
        self.connections.on_moved(session);
        self.revalidations.on_resumed(session, zxid);
    }

    /// Closes the connection, and leaves its client in doubt about the writes in flight.
    pub(super) fn give_up(&mut self, session: SessionId) {
        self.writes.abandon(session);
        self.connections.close(session);
    }

    /// Gives up the sessions whose pending writes cannot be told from others in the next history.
    fn close_doubtful(&mut self, cx: &Context, is_observer: bool) {
        // Only a claim stops what an observer master has yet to pass on.
        let has_master =
            is_observer && (cx.ensemble()).is_some_and(|it| it.observer_master_port.is_some());
        for session in self.writes.sessions() {
            let connection = self.connections.get(session);
            if !connection.is_some_and(|it| self.writes.are_all_from(it))
                || (has_master && self.is_unknown_to_leader(session))
            {
                self.give_up(session);
            }
        }
    }

    /// A local session cannot move, and so needs no claim granted. Its upgrade may be pending.
    fn is_unknown_to_leader(&self, session: SessionId) -> bool {
        self.local.knows(session) || self.writes.has(session, OpCode::CREATE_SESSION)
    }
}
