//! One server's part in the protocol, as the replica and the drivers see it. Java's is QuorumPeer.

use std::time::Instant;

use jute::{
    AuthorRun, Command, CommandKind, EnsembleRecord, ErrorCode, Features, Forwarded, Key,
    Notification, PeerState, RawTxn, ReconfigRequest, ServerId, Touch, Verdict, VerdictKind, Zxid,
};

use super::admission::PendingLearners;
use super::context::{Context, Exit};
use super::learner_master::{LearnerHandler, LearnerMaster};
use super::role::RoleState;
use super::{
    Action, Allowlist, Event, History, Input, LeaderReply, LearnerStatus, Link, LogState,
    Memberships, Origin, PeerCounts, PeerSettings, PeerTrust, Revalidation,
};
use crate::config::Membership;
use crate::tree::StorageError;

pub struct Peer {
    cx: Context,
    role: RoleState,
    pending_learners: PendingLearners,
    has_served: bool,
}

impl Peer {
    /// `stored` is the tree's zxid.
    pub fn new(settings: PeerSettings, log: LogState, stored: Zxid, now: Instant) -> Self {
        let mut cx = Context::new(settings, log, stored, now);
        let role = RoleState::first(&mut cx);
        Self {
            cx,
            role,
            pending_learners: PendingLearners::default(),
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
    pub fn may_serve_read_only(&self) -> bool {
        !(self.cx.history.blank || self.cx.digests.is_diverged || self.cx.may_have_foreign_data())
    }

    /// Whether connections may outlive the leader. They then need [`Self::confirmed_at`].
    pub fn keeps_clients(&self) -> bool {
        let cx = &self.cx;
        cx.settings.ensemble.is_some()
            && cx.memberships.active.members.contains_key(&cx.id)
            && cx.has_failover()
            && !cx.abstains()
            && !matches!(&self.role, RoleState::Learning(it) if it.needs_snapshot())
    }

    /// When a leader with a quorum last confirmed the sessions that this server has reported.
    pub fn confirmed_at(&self) -> Instant {
        self.cx.confirmed_at
    }

    pub fn suspects_leader(&self) -> bool {
        self.cx.suspects_leader
    }

    /// Whether requests must wait, for a hand-over that may yet be called off.
    pub fn is_paused(&self) -> bool {
        matches!(&self.role, RoleState::Leading(it) if it.is_paused())
    }

    pub fn is_tree_disputed(&self) -> bool {
        self.cx.digests.differs()
    }

    pub fn has_learner(&self, link: Link) -> bool {
        self.role.learner_master().is_some_and(|it| it.has(link))
    }

    /// Whether requests of different sessions from this learner may pass one another.
    pub fn orders_by_session(&self, link: Link) -> bool {
        (self.learner_handlers()).any(|it| it.link == link && it.orders_by_session())
    }

    /// Whether every member has the features by the record, and each of this server's learners too.
    pub fn all_have(&self, features: Features) -> bool {
        let mut learners = self.learner_handlers();
        let is_able = |id| self.cx.record.member(id).features.has(features);
        self.cx.settings.ensemble.is_none()
            || (self.cx.memberships.members().all(is_able) && learners.all(|it| it.has(features)))
    }

    /// By each member's last vote, which is newer than the record, or else by the record.
    pub fn members_with(&self, features: Features) -> impl Iterator<Item = ServerId> {
        self.cx.memberships.members().filter(move |id| {
            let voted = self.cx.peers.get(id).map(|it| it.features);
            (voted.unwrap_or_else(|| self.cx.record.member(*id).features)).has(features)
        })
    }

    /// Whether the leader takes the requests that need the features, and any server on the way too.
    pub fn leader_has(&self, features: Features) -> bool {
        match &self.role {
            RoleState::Looking(_) => false,
            RoleState::Leading(_) => true,
            RoleState::Learning(learner) => {
                let mut able = self.members_with(features);
                learner.has(features) && able.any(|it| it == self.cx.vote.leader)
            }
        }
    }

    pub fn counts(&self) -> PeerCounts {
        self.cx.counts
    }

    pub fn learners(&self) -> Vec<LearnerStatus> {
        Vec::from_iter(self.learner_handlers().map(LearnerHandler::status))
    }

    fn learner_handlers(&self) -> impl Iterator<Item = &LearnerHandler> {
        let master = self.role.learner_master().into_iter();
        master.flat_map(LearnerMaster::all)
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
            RoleState::Leading(leader) => leader.replies.len(),
            _ => 0,
        }
    }

    /// In the words of Java's `zk_peer_state`.
    pub fn describe(&self) -> &'static str {
        self.role.describe(self.cx.state)
    }

    /// When to call [`Self::advance`] if nothing happens before.
    pub fn deadline(&self) -> Option<Instant> {
        let role = self.role.deadline(&self.cx).into_iter();
        role.chain(self.pending_learners.deadline()).min()
    }

    /// Fails if the log cannot give back what the tree needs.
    pub fn handle(&mut self, input: Input, now: Instant) -> Result<(), StorageError> {
        self.cx.now = now;
        match input {
            Input::Notified(from, notification, trust) => {
                self.on_notification(from, *notification, trust);

                self.cx.forget_unlisted_hosts();
            }
            Input::Heartbeat(from) => {
                if let RoleState::Learning(learner) = &mut self.role
                    && from == learner.master
                {
                    learner.detector.on_heard(&self.cx);
                }
            }
            Input::Introduced(link, info, trust) => {
                self.pending_learners.add(&self.cx, link, *info, trust)
            }
            Input::Dialled(id, outcome) => self.cx.on_dialled(id, outcome),
            Input::Logged { operations, base } => self.cx.history.on_logged(operations, base),
            Input::LogRead(read, txns) => match read.link {
                None => self.cx.history.on_backlog(read, txns)?,
                Some(link) => {
                    if let Err(cause) = &txns
                        && self.has_learner(link)
                        && !self.cx.history.give_up_reading(read)
                    {
                        return Err(cause.clone());
                    }
                    self.on_link(link, Input::LogRead(read, txns));
                }
            },
            Input::Packets(link, _)
            | Input::Progress(link)
            | Input::SnapshotReceived(link, _)
            | Input::SnapshotRefused(link, _)
            | Input::SnapshotSent(link, _)
            | Input::AllSent(link)
            | Input::Closed(link) => self.on_link(link, input),
        }
        Ok(())
    }

    /// Does what the inputs so far and the time call for.
    pub fn advance(&mut self, now: Instant) {
        self.cx.now = now;
        loop {
            let admit = |cx: &mut _, pending: &_| self.role.admit(cx, pending);
            self.pending_learners.admit_with(&mut self.cx, admit);
            let mut step = self.role.advance(&mut self.cx);
            if step.is_ok() && self.has_served && self.cx.settings.ensemble.is_some() {
                step = self.cx.check_digests(self.master().unwrap_or(self.cx.id));
            }
            match step {
                Ok(()) => break,
                Err(exit) => self.change_role(exit),
            }
        }
        let retained_after = self
            .role
            .learner_master()
            .and_then(LearnerMaster::retained_after);
        let history = &mut self.cx.history;
        history.release(retained_after, self.role.releasable(history));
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
        let differing = differing.filter(|_| is_leaders);
        self.cx.digests.on_proposed(zxid, differing);
    }

    /// For a leader: the connected clients hold the passwords of the record's step.
    pub fn on_passwords_renewed(&mut self) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.record.on_passwords_renewed(&self.cx);
        }
    }

    /// For a leader with an authorised request. Says whether that waits for new servers.
    pub fn invite(&mut self, request: &ReconfigRequest) -> bool {
        let RoleState::Leading(leader) = &mut self.role else {
            return false;
        };
        let (cx, pending) = (&mut self.cx, &mut self.pending_learners);
        (leader.reconfigs).invite(cx, &leader.learners, pending, request)
    }

    /// Like [`Self::invite`], for a request that will be made once its servers have caught up.
    pub fn invite_ahead(&mut self, request: &ReconfigRequest) {
        if let RoleState::Leading(leader) = &mut self.role {
            (leader.reconfigs).let_in(&mut self.cx, &mut self.pending_learners, request);
        }
    }

    pub fn awaits_invited(&self) -> bool {
        match &self.role {
            RoleState::Leading(it) => it.reconfigs.awaits_invited(&self.cx, &it.learners),
            _ => false,
        }
    }

    pub fn stop_awaiting_invited(&mut self) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.reconfigs.stop_waiting();
        }
    }

    /// Says about what a SNAP takes, whenever a tree is opened or a batch is stored.
    pub fn set_snapshot_bytes(&mut self, bytes: u64) {
        self.cx.snapshot_bytes = bytes;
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

    /// For a leader. Call it before the proposals are sent.
    pub fn send_authors(&mut self, runs: &[AuthorRun]) {
        if let RoleState::Leading(leader) = &self.role {
            leader.learners.send_authors(&mut self.cx, runs);
        }
    }

    pub fn reconfigured(
        &self,
        request: &ReconfigRequest,
        zxid: Zxid,
    ) -> Result<Membership, ErrorCode> {
        match &self.role {
            RoleState::Leading(it) => it.reconfigs.check(&self.cx, &it.learners, request, zxid),
            _ => Err(ErrorCode::UNIMPLEMENTED),
        }
    }

    /// For a leader: replies once every earlier proposal is committed and a quorum still follows.
    pub fn reply_after_quorum_check(&mut self, origin: Origin, answer: LeaderReply) {
        if let RoleState::Leading(leader) = &mut self.role {
            leader.reply_after_quorum_check(&self.cx, origin, answer);
        }
    }

    pub fn forward(&mut self, origin: Origin, mut request: Forwarded) {
        if let RoleState::Learning(learner) = &mut self.role {
            if !learner.has(Features::FAILOVER) {
                request.applied = Zxid::NONE;
            }
            (learner.forwarding).request(&mut self.cx, learner.link, origin, request);
        }
    }

    pub fn revalidate(&mut self, origin: Origin, asked: Revalidation) {
        if let RoleState::Learning(learner) = &mut self.role {
            (learner.forwarding).revalidate(&mut self.cx, learner.link, origin, asked);
        }
    }

    /// A server that is leaving hands over whenever it leads, and is nobody's successor.
    pub fn set_leaving(&mut self, is_leaving: bool) {
        self.cx.is_leaving = is_leaving;
    }

    /// [`Event::Decided`] follows, unless [`Event::Stopped`] does.
    pub fn submit_command(&mut self, kind: CommandKind, server: ServerId) -> Result<(), Verdict> {
        if self.cx.settings.ensemble.is_none() {
            return Err(VerdictKind::STANDALONE.into());
        }
        if !self.has_served {
            return Err(VerdictKind::NO_LEADER.into());
        }
        if let Some(id) = self.cx.lacking_failover() {
            return Err(VerdictKind::LACKS_FEATURE.about(id));
        }
        self.command(Origin::Local, self.cx.command(kind, server));
        Ok(())
    }

    pub fn command(&mut self, origin: Origin, command: Command) {
        match &mut self.role {
            RoleState::Leading(leader) => leader.commands.push(origin, command),
            RoleState::Learning(it) => {
                (it.forwarding).command(&mut self.cx, it.link, origin, command)
            }
            RoleState::Looking(_) => {}
        }
    }

    pub fn touch(&mut self, touch: Touch) {
        if let RoleState::Learning(learner) = &mut self.role {
            learner.forwarding.touch(touch);
        }
    }

    fn on_notification(&mut self, from: ServerId, notification: Notification, trust: PeerTrust) {
        let (cx, sender) = (&mut self.cx, &notification.sender);
        let own = cx.memberships.member(cx.id);
        if cx.settings.reconfig && own.is_some_and(|it| it.listens_on_wildcard()) {
            cx.own_hosts.note(cx.id, from, &notification.membership);
        }
        let identity = &cx.record.identity;
        // A server that we do not list may be a member by a reconfiguration that we have missed.
        let is_known = cx.memberships.member(from).is_some()
            || (trust == PeerTrust::Vouched && cx.check_ensemble(from, sender).is_ok())
            || (identity.is_confirmed && sender.credentials.member_key == identity.member_key);
        if cx.memberships.member(from).is_some() {
            cx.silent_peer.take_if(|it| *it == from);
            cx.note_peer(from, &notification);
            match cx.check_ensemble(from, sender) {
                Ok(()) => cx.digests.on_peer_info(from, sender),
                Err(refusal) => cx.warn(refusal),
            }
        }
        match &mut self.role {
            RoleState::Leading(it) if is_known => it.on_notification(cx, from, &notification),
            RoleState::Learning(it) if is_known && it.has_lost_leader(cx, from, &notification) => {
                self.change_role(Exit::LookForLeader("the leader has moved on".into()))
            }
            RoleState::Learning(it) if cx.memberships.is_voter(from) && cx.listens_to(from) => {
                it.detector.on_notification(cx, from, &notification)
            }
            _ => {}
        }
        let cx = &mut self.cx;
        // The sender has missed an election. One that suspects its own leader says so unasked.
        let is_behind = notification.sender.suspects_leader
            && notification.vote.leader != cx.vote.leader
            && !cx.suspects_leader;
        match &mut self.role {
            RoleState::Looking(it) if is_known => it.on_notification(cx, from, notification),
            RoleState::Looking(it) => it.on_outsider(cx, from, notification.state),
            _ if notification.state == PeerState::LOOKING || is_behind => cx.notify([from]),
            _ => {}
        }
    }

    fn on_link(&mut self, link: Link, input: Input) {
        if let RoleState::Learning(learner) = &mut self.role
            && learner.link == link
        {
            if let Err(exit) = learner.handle(&mut self.cx, input) {
                self.change_role(exit);
            }
        } else if let Some(master) = self.role.learner_master_mut().filter(|it| it.has(link)) {
            master.handle(&mut self.cx, link, input);
        } else {
            self.pending_learners.remove(link);
            self.cx.out.act(Action::Close(link));
        }
    }

    fn change_role(&mut self, exit: Exit) {
        let cx = &mut self.cx;
        self.role.end(cx);
        self.pending_learners.reconsider(cx.now, |_| true);
        // What the old role has not passed on yet must not be taken for the new one's.
        let is_kept =
            |it: &Event| matches!(it, Event::Installed(_) | Event::Decided(_) | Event::Stopped);
        cx.events.retain(is_kept);
        let has_served = std::mem::take(&mut self.has_served);
        if has_served {
            cx.events.push_back(Event::Stopped);
        }
        self.role = RoleState::after(cx, exit, has_served);
    }
}
