//! A `reconfig` that waits at the leader until the servers which it adds have caught up.
//!
//! Each member expects its requests to take effect in their order, so the later requests of the
//! same member wait behind the `reconfig`.

use std::collections::BTreeSet;

use jute::{SessionId, Touch};

use crate::session::Submission;
use crate::zab::Origin;

/// With this much waiting behind it, the `reconfig` goes ahead.
const MAX_HELD_BYTES: usize = 32 << 20;

pub struct HeldReconfig {
    pub origin: Origin,
    pub request: Submission,
    pub later: Vec<HeldRequest>,
    /// The sessions that have a request here.
    pub sessions: BTreeSet<SessionId>,
    bytes: usize,
}

pub enum HeldRequest {
    Submission(Submission),
    Revalidation(Touch),
}

impl HeldReconfig {
    pub fn new(origin: Origin, request: Submission) -> Self {
        Self {
            origin,
            sessions: [request.session].into(),
            request,
            later: Vec::new(),
            bytes: 0,
        }
    }

    pub fn push(&mut self, held: HeldRequest) {
        self.bytes += size_of::<HeldRequest>();
        if let HeldRequest::Submission(request) = &held {
            self.bytes += request.body.memory_bytes();
            self.sessions.insert(request.session);
        }
        self.later.push(held);
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_HELD_BYTES
    }
}
