//! The handshakes and the claims that wait for the leader's word on their sessions.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use jute::{SessionId, Zxid};

use crate::session::{ConnectionId, PendingConnect};

pub enum Revalidator {
    Handshake(PendingConnect),
    Claim(ConnectionId),
}

#[derive(Default)]
pub struct PendingRevalidations {
    sessions: BTreeMap<SessionId, Waiting>,
}

#[derive(Default)]
struct Waiting {
    all: VecDeque<Revalidator>,
    /// The session's last resumption that has been applied meanwhile.
    resumed_at: Zxid,
}

impl PendingRevalidations {
    pub fn push(&mut self, session: SessionId, revalidator: Revalidator) {
        self.sessions
            .entry(session)
            .or_default()
            .all
            .push_back(revalidator);
    }

    pub fn has(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    pub fn on_resumed(&mut self, session: SessionId, zxid: Zxid) {
        (self.sessions.entry(session)).and_modify(|it| it.resumed_at = zxid);
    }

    /// For the leader's reply after `zxid`. Also says whether the session has moved on since that.
    pub fn pop(&mut self, session: SessionId, zxid: Zxid) -> Option<(Revalidator, bool)> {
        let Entry::Occupied(mut waiting) = self.sessions.entry(session) else {
            return None;
        };
        let (first, has_moved) = (
            waiting.get_mut().all.pop_front(),
            waiting.get().resumed_at > zxid,
        );
        if waiting.get().all.is_empty() {
            waiting.remove();
        }
        Some((first?, has_moved))
    }
}
