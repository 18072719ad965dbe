//! The server's logic in one struct: events and the time go in, and work for the drivers comes out.

mod admitting;
mod applying;
mod awaited;
mod clock;
mod desk;
mod identities;
mod joining;
mod office;
mod passwords;
mod reaper;
mod reporting;
mod routing;
mod stages;
mod status;
mod timeline;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{OpCode, Touch, Zxid};
use tracing::info;

pub use clock::Now;
pub use desk::HandshakeOutcome;
pub use desk::PendingConnect;
pub use reporting::SessionDump;
pub use stages::{Stages, TurnTimes};
pub use status::{EnsembleStatus, Mode, ReplicaStatus, Sizes};

use crate::auth::{Audit, Passwords};
use crate::config::{Config, EnsembleConfig};
use crate::meter::{Count, Meter};
use crate::session::{Client, HandshakeThrottle, Service, SessionIds, Submission, Tracker};
use crate::tree::{FlushBatch, Staged, Storage, StorageError, TreeWriter};
use crate::zab::{
    self, Action, Event, LeaderReply, Link, LogState, Origin, Peer, PeerSettings, RateLimitedLog,
    Role,
};
use desk::Desk;
use identities::Identities;
use office::Office;
use passwords::SessionPasswords;
use reporting::Records;

/// How soon to look again whether readers have finished their loads.
const READER_POLL: Duration = Duration::from_millis(1);
/// How often in a tick the leader is given news of our clients.
const SWEEPS_PER_TICK: u32 = 4;
/// With this much waiting for the log, nothing more is read from peers.
const MAX_UNSYNCED_BYTES: usize = 32 << 20;
/// An election that takes less than this, or than a tick, does not bring read-only mode.
const READ_ONLY_DELAY: Duration = Duration::from_secs(2);

pub enum Input {
    Handshake(PendingConnect),
    Submissions(Arc<Client>, Vec<Submission>),
    Peer(zab::Input),
    /// The tree with this number is stored this far.
    Flushed(u64, Zxid),
}

pub enum Output {
    Peer(Action),
    /// In place of the peer's action, with the tree.
    SendSnapshot(Link, Arc<dyn Storage>, Zxid),
    Flush(FlushBatch),
}

/// What a start finds on disk.
pub struct Recovered {
    pub tree: Arc<dyn Storage>,
    pub log: LogState,
    /// For the tree's cache.
    pub memory_bytes: usize,
}

pub struct Replica {
    config: Config,
    memory_bytes: usize,
    meter: Arc<Meter>,
    peer: Peer,
    writer: TreeWriter,
    /// Worked out and not yet applied, each with the opcode that its client knows it by.
    staged: VecDeque<(OpCode, Staged)>,
    /// Each holds once that zxid is applied.
    answers: VecDeque<(Zxid, LeaderReply)>,
    /// `None` while no client is served.
    mode: Option<Mode>,
    unserved_since: Instant,
    /// The leader's.
    office: Option<Office>,
    desk: Desk,
    session_ids: SessionIds,
    /// The sessions that only this server knows.
    local_sessions: Tracker<()>,
    passwords: SessionPasswords,
    identities: Identities,
    throttle: Option<HandshakeThrottle>,
    records: Records,
    warnings: RateLimitedLog,
    digest_mismatches: u64,
    next_sweep: Instant,
    next_expiry: Instant,
    congested_since: Option<Instant>,
    pub audit: Option<Arc<Audit>>,
}

impl Replica {
    pub fn new(
        config: &Config,
        settings: PeerSettings,
        recovered: Recovered,
        meter: Arc<Meter>,
        now: Now,
    ) -> Result<Self, StorageError> {
        let Recovered {
            tree,
            log,
            memory_bytes,
        } = recovered;
        let (writer, service) = open_tree(config, tree, memory_bytes, &meter)?;
        let mut peer = Peer::new(settings, log, writer.staged_zxid(), now.instant);
        peer.on_applied(writer.staged_zxid(), writer.staged_digest());
        let records = Records::new(peer.history(), now);
        Ok(Self {
            config: config.clone(),
            memory_bytes,
            meter,
            session_ids: SessionIds::new(peer.id().0 as u8, now.wall_ms),
            peer,
            writer,
            staged: VecDeque::new(),
            answers: VecDeque::new(),
            mode: None,
            unserved_since: now.instant,
            office: None,
            desk: Desk::new(service),
            local_sessions: Tracker::default(),
            passwords: SessionPasswords::default(),
            identities: Identities::default(),
            throttle: (config.clients.handshakes.clone())
                .map(|it| HandshakeThrottle::new(it, now.instant)),
            records,
            warnings: RateLimitedLog::default(),
            digest_mismatches: 0,
            next_sweep: now.instant,
            next_expiry: now.instant + config.tick,
            congested_since: None,
            audit: None,
        })
    }

    /// Call it before the first turn.
    pub fn use_passwords(&mut self, passwords: Passwords) {
        self.passwords.keys = passwords;
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.desk.service
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn mode(&self) -> Option<Mode> {
        self.mode
    }

    pub fn session_count(&self) -> usize {
        self.writer.sessions().len()
    }

    pub fn digest_mismatches(&self) -> u64 {
        self.digest_mismatches
    }

    /// Ends every connection.
    pub fn close(&mut self, now: Instant) {
        self.stop_serving(now);
    }

    /// Whether what peers send must wait for the disk. That ends without them.
    pub fn is_congested(&self) -> bool {
        self.peer.history().unsynced_bytes() > MAX_UNSYNCED_BYTES
            || (self.office.is_some() && self.writer.is_backed_up())
    }

    /// When to call [`Self::advance`] if nothing happens before.
    pub fn deadline(&self, now: Instant) -> Instant {
        let timers = [
            self.peer.deadline(),
            self.office.as_ref().map(Office::deadline),
            self.desk.holds_until(),
            self.writer.awaits_readers().then(|| now + READER_POLL),
            self.can_apply().then_some(now),
        ];
        let timers = timers.into_iter().flatten();
        timers.fold(self.next_sweep, Instant::min)
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Result<(), StorageError> {
        match input {
            Input::Handshake(applicant) if self.passes_throttle(&applicant, now.instant) => {
                self.on_handshake(applicant, now)?;
            }
            Input::Handshake(_) => self.meter.count(Count::ConnectionsRefused),
            Input::Submissions(client, submissions) if self.desk.is_current(&client) => {
                if self.office.is_some() {
                    self.warm_up(&submissions);
                }
                for submission in submissions {
                    self.on_submission(&client, submission, now)?;
                }
            }
            Input::Peer(input) => {
                self.peer.handle(input, now.instant)?;
                self.take_events(now)?;
            }
            Input::Flushed(tree, zxid) if tree == self.writer.tree().storage().number() => {
                self.writer.on_flushed();
                self.peer.on_stored(zxid);
                self.records.stored_at_ms = now.wall_ms;
            }
            // From a connection or a tree that has been replaced.
            Input::Submissions(..) | Input::Flushed(..) => {}
        }
        Ok(())
    }

    /// Does what the inputs so far and the time call for.
    pub fn advance(&mut self, now: Now, mut emit: impl FnMut(Output)) -> Result<(), StorageError> {
        self.keep_time(now)?;
        // The log and the peers get their work first, and do it while we apply.
        self.advance_peer(now, &mut emit)?;
        self.write_behind(&mut emit);
        if self.apply(now)? {
            self.advance_peer(now, &mut emit)?;
            self.write_behind(&mut emit);
        }
        // An answer may bring a question, and the clients' renewal a new record.
        while self.give_answers(now.instant)
            | self.keep_passwords(now.instant)
            | self.release_reconfig(now)?
        {
            self.advance_peer(now, &mut emit)?;
        }
        self.keep_records(now.instant);
        Ok(())
    }

    fn write_behind(&mut self, mut emit: impl FnMut(Output)) {
        if let Some(generation) = self.writer.poll_flush() {
            emit(Output::Flush(generation));
        }
    }

    fn advance_peer(&mut self, now: Now, emit: impl FnMut(Output)) -> Result<(), StorageError> {
        self.peer.advance(now.instant);
        while self.take_events(now)? {
            self.peer.advance(now.instant);
        }
        let tree = self.writer.tree().storage();
        let outputs = self.peer.take_actions().map(|action| match action {
            Action::SendSnapshot(link, label) => Output::SendSnapshot(link, tree.clone(), label),
            other => Output::Peer(other),
        });
        outputs.for_each(emit);
        Ok(())
    }

    /// Says whether there were any.
    fn take_events(&mut self, now: Now) -> Result<bool, StorageError> {
        let mut any = self.keep_passwords(now.instant);
        while let Some(event) = self.peer.next_event() {
            any = true;
            match event {
                Event::Serving(role) => self.begin_serving(role, now)?,
                Event::Stopped => {
                    info!("no longer serving clients");
                    self.stop_serving(now.instant);
                    self.desk.hold_applicants(now.instant);
                }
                Event::Request(link, request) => self.on_forwarded(link, request, now)?,
                Event::Revalidate(link, touch) => {
                    self.meter.count(Count::SessionsRevalidated);
                    self.revalidate(Origin::Learner(link), touch, now.instant)
                }
                Event::Touched(touches) => touches
                    .into_iter()
                    .for_each(|it| self.touch(it, now.instant)),
                Event::Answered(zxid, answer) => self.answers.push_back((zxid, answer)),
                Event::Installed(snapshot) => {
                    self.stop_serving(now.instant);
                    (self.writer, self.desk.service) =
                        open_tree(&self.config, snapshot.tree, self.memory_bytes, &self.meter)?;
                    self.peer
                        .on_applied(snapshot.zxid, self.writer.staged_digest());
                }
            }
        }
        Ok(any)
    }

    fn begin_serving(&mut self, role: Role, now: Now) -> Result<(), StorageError> {
        // Clients of the read-only mode must connect again.
        self.stop_serving(now.instant);
        let mode = match role {
            _ if self.ensemble().is_none() => Mode::Standalone,
            Role::Leader => Mode::Leader,
            Role::Follower => Mode::Follower,
            Role::Observer => Mode::Observer,
        };
        if mode != Mode::Standalone {
            let active = &self.peer.memberships().active;
            self.writer.show_membership(
                active.to_string().as_bytes(),
                active.version,
                now.wall_ms,
            )?;
        }
        if role == Role::Leader {
            self.office = Some(Office::new(&self.config, &self.writer, now.instant));
        }
        match self.ensemble().is_some_and(|it| it.local_sessions) {
            true => self.local_sessions.restart(now.instant),
            false => self.local_sessions = Tracker::default(),
        }
        info!(?mode, zxid = %self.peer.history().applied(), "the tree is up to date");
        self.mode = Some(mode);
        self.follow_passwords(now.instant);
        let mut held = self.desk.take_held().into_iter();
        held.try_for_each(|applicant| self.on_handshake(applicant, now))
    }

    fn stop_serving(&mut self, now: Instant) {
        (self.mode, self.office, self.unserved_since) = (None, None, now);
        self.desk.dismiss_all();
        self.answers.clear();
        self.staged.clear();
        self.writer.discard_staged();
    }

    fn keep_time(&mut self, now: Now) -> Result<(), StorageError> {
        let tick = self.config.tick;
        if self.desk.holds_until().is_some_and(|at| now.instant >= at) {
            self.desk.take_held();
        }
        // While the learners' reports are not read, it is not their clients that are silent.
        self.congested_since = self
            .is_congested()
            .then(|| self.congested_since.unwrap_or(now.instant));
        if self
            .congested_since
            .is_some_and(|since| now.instant - since > tick / SWEEPS_PER_TICK)
        {
            self.next_expiry = now.instant + tick;
        }
        if now.instant >= self.next_sweep {
            self.next_sweep = now.instant + tick / SWEEPS_PER_TICK;
            for (touch, heard) in self.desk.sweep() {
                self.touch(touch, heard);
            }
            self.consider_read_only(now.instant);
            if now.instant >= self.next_expiry {
                // If this server has stalled, it is not the clients that were silent.
                let has_stalled = now.instant - self.next_expiry > tick;
                self.next_expiry = now.instant + tick;
                if !has_stalled {
                    self.expire_sessions(now)?;
                }
            }
        }
        match &mut self.office {
            Some(office) => office.reap(&mut self.peer, &mut self.writer, &mut self.staged, now),
            None => Ok(()),
        }
    }

    fn touch(&mut self, touch: Touch, heard: Instant) {
        let Touch {
            session,
            timeout_ms,
        } = touch;
        self.passwords.on_heard(session);
        if self.local_sessions.knows(session) {
            self.local_sessions.touch(session, timeout_ms, heard);
        } else if let Some(office) = &mut self.office {
            office.sessions.touch(session, timeout_ms, heard);
        } else {
            self.peer.touch(touch);
        }
    }

    fn consider_read_only(&mut self, now: Instant) {
        let history = self.peer.history();
        if self.mode.is_none()
            && self.ensemble().is_some_and(|it| it.read_only_mode)
            && now >= self.unserved_since + self.config.tick.max(READ_ONLY_DELAY)
            && self.peer.has_sound_tree()
            && history.applied() == history.applicable()
        {
            info!(zxid = %history.applied(), "serving reads without a quorum");
            self.mode = Some(Mode::ReadOnly);
            self.local_sessions.restart(now);
            self.follow_passwords(now);
        }
    }

    fn ensemble(&self) -> Option<&EnsembleConfig> {
        self.config.ensemble.as_ref()
    }
}

fn open_tree(
    config: &Config,
    storage: Arc<dyn Storage>,
    memory_bytes: usize,
    meter: &Arc<Meter>,
) -> Result<(TreeWriter, Arc<Service>), StorageError> {
    let rules = Arc::new(config.rules.clone());
    let writer = TreeWriter::open(storage, rules.clone(), memory_bytes)?;
    let (tree, limits) = (writer.tree().clone(), config.clients.clone());
    Ok((writer, Service::new(tree, rules, limits, meter.clone())))
}
