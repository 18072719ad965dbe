//! What a peer keeps across its roles, and lends to the one that it has.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::time::{Duration, Instant};

use jute::{
    Command, CommandKind, EnsembleRecord, Epoch, Features, LastVoters, Notification, Packet,
    PeerCredentials, PeerInfo, PeerState, ServerId, Vote, Zxid,
};
use tracing::info;

use super::digests::DigestChecks;
use super::history::LogPosition;
use super::messages::{DialOutcome, Outputs};
use super::own_hosts::OwnHosts;
use super::settings::PeerSettings;
use super::{
    Action, Allowlist, Event, History, LeaderReply, Link, LogOp, LogState, Memberships, Origin,
    RateLimitedLog,
};
use crate::config::{EnsembleConfig, Member, Membership};

/// The top byte of a standalone server's session ids.
const STANDALONE_ID: ServerId = ServerId(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct PeerCounts {
    pub elections: u64,
    /// How often we gave up before leading, because voters had turned to another leader.
    pub disloyal_voter_quits: u64,
    pub diffs_sent: u64,
    pub snapshots_sent: u64,
}

/// Why a role ends.
#[derive(Debug)]
pub enum Exit {
    LookForLeader(String),
    /// An election or a reconfiguration has named the leader.
    LeaderChosen(ServerId),
}

pub type RoleResult = Result<(), Exit>;

pub fn give_up<T>(reason: impl Into<String>) -> Result<T, Exit> {
    Err(Exit::LookForLeader(reason.into()))
}

pub struct Context {
    pub id: ServerId,
    pub settings: PeerSettings,
    pub history: History,
    /// About what a SNAP of the stored tree takes.
    pub snapshot_bytes: u64,
    /// Whether the last SNAP that came was refused.
    pub has_refused_snapshot: bool,
    pub memberships: Memberships,
    /// Servers that an authorised `reconfig` has named, and that may catch up for it.
    pub invited: BTreeMap<ServerId, Member>,
    pub record: EnsembleRecord,
    /// What each member last said about itself, or its vote showed.
    pub peers: BTreeMap<ServerId, PeerInfo>,
    /// Whether this process has ever served with a quorum.
    pub has_joined: bool,
    pub digests: DigestChecks,
    pub warnings: RateLimitedLog,
    pub state: PeerState,
    pub round: i64,
    pub vote: Vote,
    /// Whether the leader had our vote, and we did not just find it leading.
    pub has_voted_for_leader: bool,
    /// How each member's election port was last found.
    pub dial_outcomes: BTreeMap<ServerId, DialOutcome>,
    /// How many links to a leader or an observer master this server has dialled.
    pub dials: u64,
    pub own_hosts: OwnHosts,
    /// Whether the role began without an election: by a reconfiguration or a hand-over. Java closes
    /// its election port for a moment at a reconfiguration, so a failed dial then says nothing.
    pub is_handed_over: bool,
    /// A leader had a quorum at this time, and has the touches that this server had then.
    pub confirmed_at: Instant,
    pub suspects_leader: bool,
    /// A leader or an observer master that had fallen silent, until it speaks. No election or observer waits for it.
    pub silent_peer: Option<ServerId>,
    /// Whether this server is being drained or stopped, and so should not lead.
    pub is_leaving: bool,
    pub out: Outputs,
    pub events: VecDeque<Event>,
    pub counts: PeerCounts,
    pub now: Instant,
}

impl Context {
    pub fn new(settings: PeerSettings, mut log: LogState, stored: Zxid, now: Instant) -> Self {
        let (id, active, pending) = match &settings.ensemble {
            Some(it) => (it.id, it.membership.clone(), it.pending.clone()),
            None => (STANDALONE_ID, Membership::alone(STANDALONE_ID), None),
        };
        // A record is worth something only beside the history that it came with.
        let mut record = std::mem::take(&mut log.record);
        let history = History::new(log, stored, settings.window_bytes);
        if history.blank {
            record = EnsembleRecord::default();
        }
        if record.version == Zxid::ZERO && record.last_voters == LastVoters::Current {
            record.last_voters = last_voters_without_record(history.current_epoch);
        }
        Self {
            id,
            history,
            snapshot_bytes: 0,
            has_refused_snapshot: false,
            record,
            invited: Default::default(),
            peers: Default::default(),
            has_joined: false,
            digests: Default::default(),
            warnings: Default::default(),
            has_voted_for_leader: false,
            settings,
            memberships: Memberships { active, pending },
            state: PeerState::LEADING,
            round: 0,
            vote: Vote::NOBODY,
            dial_outcomes: BTreeMap::new(),
            dials: 0,
            own_hosts: Default::default(),
            is_handed_over: false,
            confirmed_at: now,
            suspects_leader: false,
            silent_peer: None,
            is_leaving: false,
            out: Default::default(),
            events: VecDeque::new(),
            counts: PeerCounts::default(),
            now,
        }
    }

    /// Panics on a standalone server, which has no peers.
    pub fn ensemble(&self) -> &EnsembleConfig {
        let ensemble = self.settings.ensemble.as_ref();
        ensemble.expect("only a member of an ensemble has peers")
    }

    pub fn warn(&mut self, message: impl Display) {
        self.warnings.warn(self.now, message);
    }

    /// Whether a server is a member, or is invited to become one.
    pub fn is_expected(&self, id: ServerId) -> bool {
        self.memberships.member(id).is_some() || self.invited.contains_key(&id)
    }

    /// Anyone can vote under an id that is not listed, so such a host serves only for the answer.
    pub fn forget_unlisted_hosts(&mut self) {
        let mut hosts = std::mem::take(&mut self.own_hosts);
        hosts.0.retain(|id, _| self.is_expected(*id));
        self.own_hosts = hosts;
    }

    pub fn as_known_to(&self, other: ServerId, membership: &Membership) -> Membership {
        self.own_hosts.as_known_to(self.id, other, membership)
    }

    /// Sends our vote.
    pub fn notify(&mut self, to: impl IntoIterator<Item = ServerId>) {
        let sender = self.own_info();
        for id in to.into_iter().filter(|id| *id != self.id) {
            let memberships = Memberships {
                active: self.as_known_to(id, &self.memberships.active),
                pending: self.memberships.pending.clone(),
            };
            let mut notification = Box::new(Notification {
                state: self.state,
                vote: self.vote,
                round: self.round,
                membership: memberships.text_for_vote(self.vote.leader),
                sender: sender.clone(),
            });
            let sender = &mut notification.sender;
            (sender.probe, sender.answer) = self.digests.exchange_with(id);
            self.out.act(Action::Notify(id, notification));
        }
    }

    pub fn own_info(&self) -> PeerInfo {
        let identity = &self.record.identity;
        PeerInfo {
            features: self.settings.features,
            ensemble: identity.id,
            is_confirmed: identity.is_confirmed,
            is_blank: self.history.blank,
            accepted_epoch: self.history.accepted_epoch,
            current_epoch: self.history.current_epoch,
            last: self.history.last(),
            last_voters: self.record.last_voters.clone(),
            credentials: PeerCredentials {
                token: self.settings.token,
                member_key: identity.member_key,
            },
            suspects_leader: self.suspects_leader,
            ..PeerInfo::default()
        }
    }

    /// Whether the record says that every member has [`Features::FAILOVER`].
    pub fn has_failover(&self) -> bool {
        self.members_lacking_failover().next().is_none()
    }

    /// The member to name in a refusal. Under a leader that keeps no record, all are on record
    /// without features, so their votes decide.
    pub fn lacking_failover(&self) -> Option<ServerId> {
        let is_able = |id: &ServerId| *id == self.id || self.peer_has(*id, Features::FAILOVER);
        self.members_lacking_failover().min_by_key(is_able)
    }

    fn members_lacking_failover(&self) -> impl Iterator<Item = ServerId> {
        let members = self.memberships.active.members.keys().copied();
        members.filter(|id| !self.record.member(*id).features.has(Features::FAILOVER))
    }

    pub fn command(&self, kind: CommandKind, server: ServerId) -> Command {
        Command {
            kind,
            server,
            member_key: self.record.identity.member_key,
        }
    }

    /// Whether this server may not vote until it has taken a snapshot.
    pub fn abstains(&self) -> bool {
        (self.history.blank && !self.ensemble().create_database) || self.digests.is_diverged
    }

    pub fn send_record(&mut self, link: Link) {
        let record = self.record.clone().into();
        self.out.send(link, &Packet::Record(record));
    }

    pub fn save_record(&mut self, record: EnsembleRecord) -> LogPosition {
        let (before, identity) = (self.allowlist(), record.identity);
        if identity.is_confirmed && identity != self.record.identity {
            info!(id = %identity.id, "this server's data belongs to an ensemble");
        }
        self.record = record;
        if self.settings.ensemble.is_some() && self.allowlist() != before {
            self.out.act(Action::Allow(self.allowlist()));
        }
        let record = self.record.clone().into();
        self.history.issue(LogOp::SaveRecord(record))
    }

    pub fn invite(&mut self, invited: BTreeMap<ServerId, Member>) {
        if invited != self.invited {
            self.invited = invited;
            self.out.act(Action::Allow(self.allowlist()));
        }
    }

    pub fn allowlist(&self) -> Allowlist {
        // The record may still list a server that is removed, whose address is then unknown.
        let proved =
            (self.record.members.iter()).filter(|it| it.is_proved && self.is_expected(it.id));
        Allowlist {
            invited: self.invited.clone(),
            proved: proved.map(|it| it.id).collect(),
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

    pub fn on_dialled(&mut self, id: ServerId, outcome: DialOutcome) {
        match self.memberships.member(id) {
            Some(_) => self.dial_outcomes.insert(id, outcome),
            None => self.dial_outcomes.remove(&id),
        };
    }

    pub fn is_unreachable(&self, id: ServerId) -> bool {
        self.silent_peer == Some(id) || self.dial_outcomes.get(&id).is_some_and(Result::is_err)
    }

    pub fn is_known_down(&self, id: ServerId) -> bool {
        !self.is_handed_over && self.is_unreachable(id)
    }

    /// Whether the sender has turned away from the leader that we have settled on.
    pub fn is_disloyal(&self, notification: &Notification) -> bool {
        let Notification { vote, round, .. } = *notification;
        match notification.state {
            PeerState::LOOKING => (round, vote) > (self.round, self.vote),
            _ => round >= self.round && vote.leader != self.vote.leader,
        }
    }

    pub fn answer(&mut self, origin: Origin, answer: LeaderReply) {
        let packet = match answer {
            LeaderReply::Synced => Packet::Synced,
            LeaderReply::Revalidated(session, valid) => Packet::Revalidated(session, valid),
        };
        match origin {
            Origin::Learner(link) => self.out.send(link, &packet),
            Origin::Local => {
                let committed = self.history.committed();
                self.events.push_back(Event::Answered(committed, answer));
            }
        }
    }

    /// Sets the pending membership, or leaves none pending if it is not newer.
    pub fn set_pending_membership(&mut self, membership: Membership) {
        let is_newer = membership.version > self.memberships.active.version;
        let pending = (is_newer && self.settings.reconfig).then(|| self.completed(membership));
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
        let membership = self.completed(membership);
        let Memberships { active, pending } = &mut self.memberships;
        pending.take_if(|pending| pending.version <= membership.version);
        *active = membership;
        self.save_memberships();
    }

    /// Another member's wildcard is no address, so the one that we had for it stays.
    fn completed(&self, membership: Membership) -> Membership {
        let (latest, all) = (self.memberships.latest(), &self.memberships);
        membership.completed(Some(self.id), |id| {
            latest.members.get(&id).or(all.member(id))
        })
    }

    fn save_memberships(&mut self) {
        self.out.act(Action::Allow(self.allowlist()));
        let memberships = &self.memberships;
        self.history
            .issue(LogOp::SaveMemberships(memberships.clone()));
        self.out.act(Action::Locate(memberships.clone()));
    }
}

/// Only an ensemble's leader begins an epoch, so a server in epoch 0 was standalone.
pub fn last_voters_without_record(current_epoch: Epoch) -> LastVoters {
    match current_epoch {
        Epoch(0) => LastVoters::Alone,
        _ => LastVoters::Current,
    }
}
