//! A `reconfig` that waits for the servers which it adds. They may not catch up before it.

use std::time::{Duration, Instant};

use jute::ServerId;
use tracing::info;

use super::context::Context;
use super::downstream::{Downstream, Stage};
use crate::config::Membership;

/// How long a new server has to connect. Catching up may then take until `initLimit`.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

pub struct Invitation {
    began: Instant,
    /// When we last knew of a reason why one has not connected.
    excused: Instant,
}

impl Invitation {
    /// Lets in those whom `next` adds or moves to another address.
    pub fn new(cx: &mut Context, next: &Membership) -> Self {
        let active = &cx.memberships.active.members;
        let members = next.members.iter();
        let invited =
            members.filter(|(id, new)| active.get(id).is_none_or(|it| it.peers != new.peers));
        cx.invite(invited.map(|(id, it)| (*id, it.clone())).collect());
        for server in cx.invited.keys() {
            info!(%server, "a reconfig names a server, which may now catch up");
        }
        Self {
            began: cx.now,
            excused: cx.now,
        }
    }

    /// For a server that has connected, and that we keep waiting.
    pub fn on_held(&mut self, cx: &Context, id: ServerId) {
        if cx.invited.contains_key(&id) {
            self.excused = cx.now;
        }
    }

    pub fn is_open(&self, cx: &Context, learners: &Downstream) -> bool {
        let is_awaited = |id: &ServerId| match learners.all().find(|it| it.info.id == *id) {
            Some(learner) => learner.stage < Stage::UpToDate,
            None => *id != cx.id && cx.now - self.excused < CONNECT_PATIENCE,
        };
        cx.now - self.began < cx.ensemble().init_limit && cx.invited.keys().any(is_awaited)
    }
}
