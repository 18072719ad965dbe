//! A `reconfig` that waits at the leader until the servers which it adds have caught up.
//!
//! Each member expects its requests to take effect in their order, so the later ones of the same
//! member wait behind it.

use std::collections::BTreeSet;

use jute::{OpCode, SessionId, Touch, Write};

use super::Replica;
use super::clock::Now;
use crate::session::Submission;
use crate::tree::StorageError;
use crate::zab::Origin;

/// With this much behind it, the request waits no longer.
const MAX_HELD_BYTES: usize = 32 << 20;

pub struct HeldReconfig {
    pub origin: Origin,
    request: Submission,
    later: Vec<Held>,
    sessions: BTreeSet<SessionId>,
    bytes: usize,
}

pub enum Held {
    Request(Submission),
    Revalidation(Touch),
}

impl HeldReconfig {
    pub fn session(&self) -> SessionId {
        self.request.session
    }

    /// A session may resume only after its earlier writes.
    pub fn has_requests_of(&self, session: SessionId) -> bool {
        self.sessions.contains(&session)
    }

    pub fn push(&mut self, held: Held) {
        self.bytes += size_of::<Held>();
        if let Held::Request(request) = &held {
            self.bytes += request.body.len();
            self.sessions.insert(request.session);
        }
        self.later.push(held);
    }
}

impl Replica {
    /// For a leader. Gives the request back unless it has to wait.
    pub(super) fn hold_for_joiners(
        &mut self,
        origin: Origin,
        request: Submission,
    ) -> Result<Option<Submission>, StorageError> {
        let office = self.office.as_mut().expect("we lead");
        if let Some(held) = office.held_from(origin) {
            held.push(Held::Request(request));
            return Ok(None);
        }
        let waits = request.header.opcode == OpCode::RECONFIG
            && self.writer.may_reconfigure(&request.credentials)?
            && matches!(
                Write::decode(OpCode::RECONFIG, &request.body),
                Ok(Write::Reconfig(change)) if self.peer.invite(&change)
            );
        if !waits {
            return Ok(Some(request));
        }
        office.held = Some(HeldReconfig {
            origin,
            sessions: [request.session].into(),
            request,
            later: Vec::new(),
            bytes: 0,
        });
        Ok(None)
    }

    /// Says whether it did anything.
    pub(super) fn release_reconfig(&mut self, now: Now) -> Result<bool, StorageError> {
        let is_due =
            |it: &mut HeldReconfig| it.bytes > MAX_HELD_BYTES || !self.peer.awaits_invited();
        let Some(held) = self.office.as_mut().and_then(|it| it.held.take_if(is_due)) else {
            return Ok(false);
        };
        self.peer.stop_awaiting_invited();
        let sessions = &mut self.office.as_mut().expect("we lead").sessions;
        held.sessions
            .iter()
            .for_each(|it| sessions.renew(*it, now.instant));
        let origin = held.origin;
        // A member that has lost its link has closed the connections that were waiting.
        if matches!(origin, Origin::Learner(link) if !self.peer.has_learner(link)) {
            return Ok(false);
        }
        self.propose(origin, &held.request, now)?;
        for later in held.later {
            match later {
                Held::Request(request) => self.submit(origin, request, now)?,
                Held::Revalidation(touch) => self.revalidate(origin, touch, now.instant),
            }
        }
        Ok(true)
    }
}
