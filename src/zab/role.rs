//! The role that a server has: looking, leading, or following or observing.

use std::time::Instant;

use jute::{PeerState, Zxid};
use tracing::{info, warn};

use super::admission::{Admission, PendingLearner};
use super::context::{Context, Exit, RoleResult};
use super::election::Election;
use super::leader::Leader;
use super::learner::Learner;
use super::learner_master::{LearnerMaster, Phase};
use super::{Action, History, Side};

pub enum RoleState {
    Looking(Box<Election>),
    Leading(Box<Leader>),
    Learning(Box<Learner>),
}

impl RoleState {
    pub fn first(cx: &mut Context) -> Self {
        match cx.settings.ensemble {
            Some(_) => Self::Looking(Election::new(cx, false).into()),
            None => Self::Leading(Leader::standalone(cx).into()),
        }
    }

    /// `has_served` is about the role that has ended.
    pub fn after(cx: &mut Context, exit: Exit, has_served: bool) -> Self {
        match exit {
            Exit::LookForLeader(reason) => {
                warn!("looking for a leader: {reason}");
                Self::Looking(Election::new(cx, !has_served).into())
            }
            Exit::LeaderChosen(leader) if leader == cx.id => {
                info!(last_zxid = %cx.history.last(), "leading");
                (cx.state, cx.vote.leader) = (PeerState::LEADING, leader);
                cx.out.act(Action::Heartbeats(Some(cx.settings.heartbeat)));
                Self::Leading(Leader::new(cx).into())
            }
            Exit::LeaderChosen(leader) => {
                info!(%leader, last_zxid = %cx.history.last(), "joining a leader");
                cx.vote.leader = leader;
                cx.state = match cx.memberships.active.is_observer(cx.id) {
                    true => PeerState::OBSERVING,
                    false => PeerState::FOLLOWING,
                };
                Self::Learning(Learner::new(cx).into())
            }
        }
    }

    pub fn end(&mut self, cx: &mut Context) {
        if let Self::Learning(learner) = self {
            cx.silent_peer = learner.suspect(cx).or(cx.silent_peer);
            cx.out.act(Action::Close(learner.link));
        }
        cx.suspects_leader = false;
        if let Some(master) = self.learner_master_mut() {
            master.close(cx);
            cx.out.act(Action::Heartbeats(None));
        }
        cx.is_handed_over = !matches!(self, Self::Looking(_));
        cx.invite(Default::default());
        cx.digests.on_role_change();
    }

    pub fn advance(&mut self, cx: &mut Context) -> RoleResult {
        match self {
            Self::Looking(election) => election.advance(cx),
            Self::Leading(leader) => leader.advance(cx),
            Self::Learning(learner) => learner.advance(cx),
        }
    }

    pub fn deadline(&self, cx: &Context) -> Option<Instant> {
        match self {
            Self::Looking(election) => election.deadline(cx),
            Self::Leading(leader) => Some(leader.deadline(cx)),
            Self::Learning(learner) => Some(learner.deadline(cx)),
        }
    }

    pub fn admit(&mut self, cx: &mut Context, pending: &PendingLearner) -> Admission {
        match (self, pending.link.side) {
            (Self::Leading(leader), Side::QuorumPort) => leader.admit(cx, pending),
            (Self::Leading(_), _) => Admission::Closed,
            (Self::Learning(learner), Side::MasterPort) if pending.info.observer => {
                let master = learner.observer_master.as_mut();
                master.map_or(Admission::Early, |it| it.admit(cx, pending))
            }
            // After a handover the followers may come before we have left the old leader.
            _ => Admission::Early,
        }
    }

    pub fn learner_master(&self) -> Option<&LearnerMaster> {
        match self {
            Self::Looking(_) => None,
            Self::Leading(leader) => Some(&leader.learners),
            Self::Learning(learner) => Some(&learner.observer_master.as_ref()?.observers),
        }
    }

    pub fn learner_master_mut(&mut self) -> Option<&mut LearnerMaster> {
        match self {
            Self::Looking(_) => None,
            Self::Leading(leader) => Some(&mut leader.learners),
            Self::Learning(learner) => Some(&mut learner.observer_master.as_mut()?.observers),
        }
    }

    /// The proposals after this zxid are still open, and must stay in memory.
    pub fn releasable(&self, history: &History) -> Zxid {
        match self {
            Self::Leading(it) if it.learners.phase >= Phase::Established => history.committed(),
            Self::Learning(learner) => learner.broadcast.committed,
            _ => history.last(),
        }
    }

    pub fn describe(&self, state: PeerState) -> &'static str {
        let phase = match self {
            Self::Looking(_) => return "leaderelection - election",
            Self::Leading(leader) => leader.learners.phase,
            Self::Learning(learner) => learner.phase(),
        };
        macro_rules! phases {
            ($role:literal) => {
                match phase {
                    Phase::Gathering | Phase::Offering => concat!($role, " - discovery"),
                    Phase::Syncing | Phase::Established => concat!($role, " - synchronization"),
                    Phase::Serving => concat!($role, " - broadcast"),
                }
            };
        }
        match state {
            PeerState::LEADING => phases!("leading"),
            PeerState::FOLLOWING => phases!("following"),
            _ => phases!("observing"),
        }
    }
}
