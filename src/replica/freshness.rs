//! How recent this member's tree is known to be. A member whose disk is slow can hear its leader,
//! and still lag.

use std::time::Instant;

use jute::Zxid;

use crate::zab::Peer;

pub struct Freshness {
    /// The tree has all that was committed at this time.
    pub current_at: Instant,
    /// A later confirmation, and the commit point that came with it.
    next: (Instant, Zxid),
}

impl Freshness {
    pub fn new(now: Instant) -> Self {
        Self {
            current_at: now,
            next: (now, Zxid::NONE),
        }
    }

    pub fn update(&mut self, peer: &Peer) {
        let (history, latest) = (peer.history(), peer.confirmed_at());
        if history.applied() >= history.committed() {
            self.next = (latest, history.committed());
        }
        if history.applied() >= self.next.1 {
            self.current_at = self.next.0;
            self.next = (latest, history.committed());
        }
    }
}
