//! One server's part in the protocol: it has one role at a time, and this changes between them.

use std::collections::VecDeque;
use std::time::Instant;

use jute::{
    EnsembleRecord, ErrorCode, Features, Forwarded, Key, LastVoters, Notification, PeerState,
    RawTxn, ReconfigRequest, ServerId, Touch, Vote, Zxid,
};
use tracing::{info, warn};

use super::admission::{PendingLearners, Verdict};
use super::context::{Context, Exit, Step};
use super::downstream::{LearnerMaster, Phase};
use super::election::Election;
use super::leader::Leader;
use super::learner::Learner;
use super::{
    Action, Allowlist, Event, History, Input, LeaderReply, LearnerStatus, Link, LogRead, LogState,
    Memberships, Origin, PeerCounts, PeerSettings, Proof, Side, digests, provenance,
};
use crate::config::Membership;
use crate::tree::StorageError;

/// The top byte of a standalone server's session ids.
const STANDALONE_ID: ServerId = ServerId(1);

enum RoleState {
    Looking(Election),
    Leading(Leader),
    Learning(Learner),
}

pub struct Peer {
    cx: Context,
    role: RoleState,
    pending_learners: PendingLearners,
    last_dialled: Link,
    has_served: bool,
}

impl Peer {
    /// `stored` is the tree's zxid.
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
            record.last_voters = provenance::last_voters_without_record(history.current_epoch);
        }
        let mut cx = Context {
            id,
            history,
            record,
            invited: Default::default(),
            peers: Default::default(),
            has_joined: false,
            digests: Default::default(),
            warnings: Default::default(),
            has_backed_leader: false,
            settings,
            memberships: Memberships { active, pending },
            state: PeerState::LEADING,
            round: 0,
            vote: Vote::NOBODY,
            contacts: Default::default(),
            own_hosts: Default::default(),
            is_handed_over: false,
            out: Default::default(),
            events: VecDeque::new(),
            counts: PeerCounts::default(),
            now,
        };
        let role = match cx.settings.ensemble {
            Some(_) => RoleState::Looking(Election::new(&mut cx, false)),
            None => RoleState::Leading(Leader::standalone(&mut cx)),
        };
        Self {
            cx,
            role,
            pending_learners: PendingLearners::default(),
            last_dialled: Link {
                side: Side::Dialled,
                number: 0,
            },
            has_served: false,
        }
    }

    pub fn id(&self) -> ServerId {
        self.cx.id
    }

    pub fn history(&self) -> &History {
        &self.cx.history
    }

    pub fn memberships(&self) -> &Memberships {
        &self.cx.memberships
    }

    pub fn record(&self) -> &EnsembleRecord {
        &self.cx.record
    }

    /// Whether the record comes from a leader, which may have a newer one on its way.
    pub fn shares_record(&self) -> bool {
        match &self.role {
            RoleState::Looking(_) => false,
            RoleState::Leading(_) => self.cx.settings.ensemble.is_some(),
            RoleState::Learning(learner) => learner.has(Features::RECORD),
        }
    }

    pub fn allowlist(&self) -> Allowlist {
        self.cx.allowlist()
    }

    pub fn token(&self) -> Key {
        self.cx.settings.token
    }

    /// Whether the tree is worth reading without a quorum.
    pub fn has_sound_tree(&self) -> bool {
        !(self.cx.history.blank || self.cx.digests.is_diverged() || self.cx.may_be_the_stray())
    }

    pub fn is_tree_disputed(&self) -> bool {
        self.cx.digests.is_disputed() || self.cx.digests.is_diverged()
    }

    pub fn has_learner(&self, link: Link) -> bool {
        self.downstream().is_some_and(|it| it.has(link))
    }

    pub fn counts(&self) -> PeerCounts {
        self.cx.counts
    }

    pub fn learners(&self) -> Vec<LearnerStatus> {
        let all = self.downstream().into_iter().flat_map(LearnerMaster::all);
        all.map(|learner| learner.status()).collect()
    }

    /// `None` during an election.
    pub fn leader(&self) -> Option<ServerId> {
        match self.role {
            RoleState::Looking(_) => None,
            RoleState::Leading(_) => Some(self.cx.id),
            RoleState::Learning(_) => Some(self.cx.vote.leader),
        }
    }

    /// The server that this one learns from.
    pub fn master(&self) -> Option<ServerId> {
        match &self.role {
            RoleState::Learning(learner) => Some(learner.master),
            _ => None,
        }
    }

    pub fn pending_answers(&self) -> usize {
        match &self.role {
            RoleState::Leading(leader) => leader.pending_answers(),
            _ => 0,
        }
    }

    /// In the words of Java's `zk_peer_state`.
    pub fn describe(&self) -> &'static str {
        let phase = match &self.role {
            RoleState::Looking(_) => return "leaderelection - election",
            RoleState::Leading(leader) => leader.learners.phase,
            RoleState::Learning(learner) => learner.phase(),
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
        match self.cx.state {
            PeerState::LEADING => phases!("leading"),
            PeerState::FOLLOWING => phases!("following"),
            _ => phases!("observing"),
        }
    }

    /// When to call [`Self::advance`] if nothing happens before.
    pub fn deadline(&self) -> Option<Instant> {
        let role = match &self.role {
            RoleState::Looking(election) => election.deadline(&self.cx),
            RoleState::Leading(leader) => Some(leader.learners.next_ping),
            RoleState::Learning(learner) => Some(learner.deadline(&self.cx)),
        };
        role.into_iter()
            .chain(self.pending_learners.deadline())
            .min()
    }

    /// Fails if the log cannot give back what the tree needs.
    pub fn handle(&mut self, input: Input, now: Instant) -> Result<(), StorageError> {
        self.cx.now = now;
        match input {
            Input::Notified(from, notification, proof) => {
                self.cx.note_own_host(from, &notification.membership);
                self.on_notification(from, *notification, proof);
                self.cx.forget_own_hosts_of_strangers();
            }
            Input::Introduced(link, info, proof) => {
                self.pending_learners.add(&self.cx, link, *info, proof)
            }
            Input::Dialled(id, outcome) => self.cx.on_dialled(id, outcome),
            Input::Logged { operations, base } => self.cx.history.on_logged(operations, base),
            Input::LogRead(read @ LogRead { link: None, .. }, txns) => {
                self.cx.history.on_backlog(read, txns)?;
            }
            Input::LogRead(
                read @ LogRead {
                    link: Some(link), ..
                },
                ref txns,
            ) => {
                if let Err(cause) = txns {
                    self.on_unreadable(link, read, cause)?;
                }
                self.on_link(link, input);
            }
            Input::Packets(link, _)
            | Input::Progress(link)
            | Input::SnapshotReceived(link, _)
            | Input::SnapshotSent(link, _)
            | Input::Drained(link)
            | Input::Closed(link) => self.on_link(link, input),
        }
        Ok(())
    }

    /// Does what the inputs so far and the time call for.
    pub fn advance(&mut self, now: Instant) {
        self.cx.now = now;
        loop {
            self.admit_learners();
            let step = match &mut self.role {
                RoleState::Looking(election) => match election.advance(&mut self.cx) {
                    true => Err(Exit::Settle(self.cx.vote.leader)),
                    false => Ok(()),
                },
                RoleState::Leading(leader) => leader.advance(&mut self.cx),
                RoleState::Learning(learner) => learner.advance(&mut self.cx),
            };
            let is_comparable = self.has_served && self.cx.settings.ensemble.is_some();
            let step = step.and_then(|()| match is_comparable {
                true => digests::advance(&mut self.cx),
                false => Ok(()),
            });
            match step {
                Ok(()) => break,
                Err(exit) => self.change_role(exit),
            }
        }
        let pin = self.downstream().and_then(LearnerMaster::pin);
        let history = &mut self.cx.history;
        let settled = match &self.role {
            RoleState::Leading(it) if it.learners.phase >= Phase::Established => {
                history.committed()
            }
            RoleState::Learning(learner) => learner.settled(),
            _ => history.last(),
        };
        history.release(pin, settled);
        if let Some(read) = history.poll_backlog() {
            self.cx.out.act(Action::ReadLog(read));
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.cx.events.pop_front()?;
        let cx = &mut self.cx;
        if matches!(event, Event::Serving(_)) && cx.state != PeerState::LOOKING {
            (self.has_served, cx.has_joined) = (true, true);
            // Java joins a leader only if a quorum names the same epoch.
            cx.vote.epoch = cx.history.current_epoch.0.into();
            if cx.memberships.is_voter(cx.id) {
                cx.notify(cx.memberships.members().collect::<Vec<_>>());
            }
        }
        Some(event)
    }

    pub fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        let operations = self.cx.history.take_operations();
        let log = (!operations.is_empty()).then_some(Action::Log(operations));
        log.into_iter().chain(self.cx.out.take())
    }

    /// `digest` is the tree's. A tree that is newly opened is reported too.
    pub fn on_applied(&mut self, zxid: Zxid, digest: u64) {
        self.cx.history.on_applied(zxid);
        if self.cx.settings.ensemble.is_some() {
            self.cx.digests.on_applied(zxid, digest);
        }
    }

    /// `differing` is the digest that a logged transaction carries, unless the tree agrees.
    pub fn on_txn_digest(&mut self, zxid: Zxid, differing: Option<u64>) {
        let is_leaders = zxid.epoch() == self.cx.history.current_epoch;
        self.cx
            .digests
            .on_proposed(zxid, differing.filter(|_| is_leaders));
    }

    /// For a leader: the clients that are there hold the passwords of the record's step.
    pub fn on_passwords_renewed(&mut self) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.record.on_passwords_renewed(&self.cx);
        }
    }

    /// For a leader with an authorised request. Says whether that should wait for new servers.
    pub fn invite(&mut self, request: &ReconfigRequest) -> bool {
        match &mut self.role {
            RoleState::Leading(leader) => leader.reconfigs.invite(
                &mut self.cx,
                &leader.learners,
                &mut self.pending_learners,
                request,
            ),
            _ => false,
        }
    }

    pub fn awaits_invited(&self) -> bool {
        matches!(&self.role, RoleState::Leading(leader) if leader.reconfigs.awaits_invited(&self.cx, &leader.learners))
    }

    pub fn stop_awaiting_invited(&mut self) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.reconfigs.stop_waiting();
        }
    }

    pub fn on_stored(&mut self, zxid: Zxid) {
        self.cx.history.on_stored(zxid);
    }

    /// The zxid for the next [`Self::propose`], if this server may propose.
    pub fn next_zxid(&mut self) -> Option<Zxid> {
        match &mut self.role {
            RoleState::Leading(leader) => leader.next_zxid(&self.cx),
            _ => None,
        }
    }

    pub fn propose(&mut self, txn: RawTxn) {
        let RoleState::Leading(leader) = &mut self.role else {
            panic!("{} is proposed, and we do not lead", txn.zxid);
        };
        leader.propose(&mut self.cx, txn);
    }

    pub fn reconfigured(
        &self,
        request: &ReconfigRequest,
        zxid: Zxid,
    ) -> Result<Membership, ErrorCode> {
        match &self.role {
            RoleState::Leading(leader) => {
                leader
                    .reconfigs
                    .check(&self.cx, &leader.learners, request, zxid)
            }
            _ => Err(ErrorCode::UNIMPLEMENTED),
        }
    }

    /// For a leader: gives the answer once all before it is committed and a quorum still follows.
    pub fn answer_when_sure(&mut self, origin: Origin, answer: LeaderReply) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.answer_when_sure(&self.cx, origin, answer);
        }
    }

    pub fn forward(&mut self, origin: Origin, request: Forwarded) {
        if let RoleState::Learning(learner) = &mut self.role {
            learner.forward(&mut self.cx, origin, request);
        }
    }

    pub fn revalidate(&mut self, origin: Origin, touch: Touch) {
        if let RoleState::Learning(learner) = &mut self.role {
            learner.revalidate(&mut self.cx, origin, touch);
        }
    }

    pub fn touch(&mut self, touch: Touch) {
        if let RoleState::Learning(learner) = &mut self.role {
            learner.touch(touch);
        }
    }

    fn downstream(&self) -> Option<&LearnerMaster> {
        match &self.role {
            RoleState::Looking(_) => None,
            RoleState::Leading(leader) => Some(&leader.learners),
            RoleState::Learning(learner) => learner.observers.as_ref(),
        }
    }

    fn on_notification(&mut self, from: ServerId, notification: Notification, proof: Proof) {
        let (cx, sender) = (&mut self.cx, &notification.sender);
        let identity = &cx.record.identity;
        // One that we do not list may be a member by a reconfiguration that we have missed.
        let is_known = cx.memberships.member(from).is_some()
            || (proof == Proof::Vouched && cx.check_ensemble(from, sender).is_ok())
            || (identity.is_confirmed && sender.credentials.member_key == identity.member_key);
        if !is_known {
            return match &mut self.role {
                RoleState::Looking(election) => election.on_outsider(cx, from, notification.state),
                _ if notification.state == PeerState::LOOKING => cx.notify([from]),
                _ => {}
            };
        }
        if cx.memberships.member(from).is_some() {
            cx.note_peer(from, &notification);
            match cx.check_ensemble(from, sender) {
                Ok(()) => cx.digests.on_peer_info(from, sender),
                Err(refusal) => cx.warnings.warn(cx.now, refusal),
            }
        }
        let step = match &mut self.role {
            RoleState::Looking(_) => Ok(()),
            RoleState::Leading(leader) => {
                leader.on_notification(&self.cx, from, &notification);
                Ok(())
            }
            RoleState::Learning(learner) => learner.on_notification(&self.cx, from, &notification),
        };
        self.follow_up(step);
        match &mut self.role {
            RoleState::Looking(election) => {
                election.on_notification(&mut self.cx, from, notification)
            }
            _ if notification.state == PeerState::LOOKING => self.cx.notify([from]),
            _ => {}
        }
    }

    /// What the tree has stored is only kept for others, and they can have a SNAP instead.
    fn on_unreadable(
        &mut self,
        link: Link,
        read: LogRead,
        cause: &StorageError,
    ) -> Result<(), StorageError> {
        if !self.has_learner(link) {
            return Ok(());
        }
        let history = &mut self.cx.history;
        if read.after >= history.stored() {
            return Err(cause.clone());
        }
        history.raise_base(history.stored());
        Ok(())
    }

    fn on_link(&mut self, link: Link, input: Input) {
        let cx = &mut self.cx;
        match &mut self.role {
            RoleState::Learning(learner) if learner.link() == link => {
                let step = learner.handle(cx, input);
                self.follow_up(step);
            }
            RoleState::Leading(Leader { learners, .. })
            | RoleState::Learning(Learner {
                observers: Some(learners),
                ..
            }) if learners.has(link) => learners.handle(cx, link, input),
            _ => {
                self.pending_learners.remove(link);
                cx.out.act(Action::Close(link));
            }
        }
    }

    fn admit_learners(&mut self) {
        self.pending_learners.judge(&mut self.cx, |cx, pending| {
            match (&mut self.role, pending.link.side) {
                (RoleState::Leading(leader), Side::QuorumPort) => leader.admit(cx, pending),
                (RoleState::Leading(_), _) => Verdict::Closed,
                (RoleState::Learning(learner), Side::MasterPort) if pending.info.observer => {
                    learner.admit(cx, pending)
                }
                // After a handover the followers may come before we have left the old leader.
                _ => Verdict::Early,
            }
        });
    }

    fn follow_up(&mut self, step: Step) {
        if let Err(exit) = step {
            self.change_role(exit);
        }
    }

    fn change_role(&mut self, exit: Exit) {
        let cx = &mut self.cx;
        match &mut self.role {
            RoleState::Looking(_) => {}
            RoleState::Leading(leader) => leader.learners.close(cx),
            RoleState::Learning(learner) => {
                self.last_dialled = learner.link();
                cx.out.act(Action::Close(learner.link()));
                learner.observers.iter_mut().for_each(|it| it.close(cx));
            }
        }
        cx.is_handed_over = !matches!(self.role, RoleState::Looking(_));
        cx.invite(Default::default());
        cx.digests.on_role_change();
        self.pending_learners.reconsider(cx.now, |_| true);
        // What the old role has not passed on yet must not be taken for the new one's.
        cx.events
            .retain(|event| matches!(event, Event::Installed(_) | Event::Stopped));
        let has_served = std::mem::take(&mut self.has_served);
        if has_served {
            cx.events.push_back(Event::Stopped);
        }
        self.role = match exit {
            Exit::Elect(reason) => {
                warn!("looking for a leader: {reason}");
                RoleState::Looking(Election::new(cx, !has_served))
            }
            Exit::Settle(leader) if leader == cx.id => {
                info!(last_zxid = %cx.history.last(), "leading");
                (cx.state, cx.vote.leader) = (PeerState::LEADING, leader);
                RoleState::Leading(Leader::new(cx))
            }
            Exit::Settle(leader) => {
                info!(%leader, last_zxid = %cx.history.last(), "joining a leader");
                cx.vote.leader = leader;
                cx.state = match cx.memberships.active.is_observer(cx.id) {
                    true => PeerState::OBSERVING,
                    false => PeerState::FOLLOWING,
                };
                RoleState::Learning(Learner::new(cx, self.last_dialled))
            }
        };
    }
}
