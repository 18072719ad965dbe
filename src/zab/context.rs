//! What a peer keeps across its roles, and lends to the one that it has.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jute::{Notification, Packet, PeerState, ServerId, Vote};
use tracing::info;

use super::messages::Outputs;
use super::{Action, Answer, Event, History, LogOp, Memberships, Origin};
use crate::config::{Config, EnsembleConfig, Membership};

/// The share of the memory budget for transactions that are durable and wait to be applied.
const WINDOW_SHARE: usize = 16;
const MAX_WINDOW_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub struct Settings {
    pub tick: Duration,
    pub reconfig: bool,
    pub window_bytes: usize,
    /// The highest counter that a leader uses before it makes way for a new epoch.
    pub epoch_capacity: u32,
    pub ensemble: Option<EnsembleConfig>,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        Self {
            tick: config.tick,
            reconfig: config.rules.reconfig,
            window_bytes: (config.storage.cache_bytes / WINDOW_SHARE).min(MAX_WINDOW_BYTES),
            epoch_capacity: u32::MAX - 1,
            ensemble: config.ensemble.clone(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub elections: u64,
    pub diffs_sent: u64,
    pub snapshots_sent: u64,
}

/// Why a role ends.
#[derive(Debug)]
pub enum Exit {
    Elect(String),
    /// An election or a reconfiguration has named the leader.
    Settle(ServerId),
}

pub type Step = Result<(), Exit>;

pub fn give_up<T>(reason: impl Into<String>) -> Result<T, Exit> {
    Err(Exit::Elect(reason.into()))
}

pub struct Context {
    pub id: ServerId,
    pub settings: Settings,
    pub history: History,
    pub memberships: Memberships,
    pub state: PeerState,
    pub round: i64,
    pub vote: Vote,
    /// The servers whose election port refused our last dial.
    pub absent: BTreeSet<ServerId>,
    /// Whether the role came from a reconfiguration. Java closes its election port for a moment
    /// at each, so `absent` then says nothing.
    pub is_handed_over: bool,
    pub out: Outputs,
    pub events: VecDeque<Event>,
    pub counts: Counts,
    pub now: Instant,
}

impl Context {
    /// For what a standalone server never does.
    pub fn ensemble(&self) -> &EnsembleConfig {
        let ensemble = self.settings.ensemble.as_ref();
        ensemble.expect("only a member of an ensemble has peers")
    }

    pub fn notify(&mut self, to: impl IntoIterator<Item = ServerId>) {
        let notification = Notification {
            state: self.state,
            vote: self.vote,
            round: self.round,
            membership: self.memberships.text_for_vote(self.vote.leader),
        };
        for id in to.into_iter().filter(|id| *id != self.id) {
            self.out.act(Action::Notify(id, notification.clone()));
        }
    }

    /// Observers spread out over a delay, so that they do not all come at once. Voters take none.
    pub fn observers_share_of(&self, delay: Duration) -> Duration {
        const GOLDEN_RATIO: f64 = 0.618_034;
        let turn = (self.id.0 % 1024) as f64 + self.counts.elections as f64;
        match self.memberships.active.is_observer(self.id) {
            true => delay.mul_f64((turn * GOLDEN_RATIO).fract().abs()),
            false => Duration::ZERO,
        }
    }

    pub fn is_known_down(&self, id: ServerId) -> bool {
        !self.is_handed_over && self.absent.contains(&id)
    }

    /// Whether the sender has turned away from the leader that we have settled on.
    pub fn is_desertion(&self, notification: &Notification) -> bool {
        let Notification { vote, round, .. } = *notification;
        match notification.state {
            PeerState::LOOKING => (round, vote) > (self.round, self.vote),
            _ => round >= self.round && vote.leader != self.vote.leader,
        }
    }

    pub fn answer(&mut self, origin: Origin, answer: Answer) {
        let packet = match answer {
            Answer::Synced => Packet::Synced,
            Answer::Revalidated(session, valid) => Packet::Revalidated(session, valid),
        };
        match origin {
            Origin::Learner(link) => self.out.send(link, &packet),
            Origin::Local => {
                let committed = self.history.committed();
                self.events.push_back(Event::Answered(committed, answer));
            }
        }
    }

    /// Makes this the pending membership, or leaves none pending if it is not newer.
    pub fn announce(&mut self, membership: Membership) {
        let is_newer = membership.version > self.memberships.active.version;
        let pending = (is_newer && self.settings.reconfig).then_some(membership);
        if pending != self.memberships.pending {
            self.memberships.pending = pending;
            self.save_memberships();
        }
    }

    pub fn activate_pending(&mut self) {
        if let Some(pending) = self.memberships.pending.take() {
            self.activate(pending);
        }
    }

    pub fn activate(&mut self, membership: Membership) {
        info!(version = %membership.version, "a new membership is in force");
        let Memberships { active, pending } = &mut self.memberships;
        pending.take_if(|pending| pending.version <= membership.version);
        *active = membership;
        self.save_memberships();
    }

    fn save_memberships(&mut self) {
        let memberships = &self.memberships;
        self.history
            .issue(LogOp::SaveMemberships(memberships.clone()));
        self.out.act(Action::Locate(memberships.clone()));
    }
}
