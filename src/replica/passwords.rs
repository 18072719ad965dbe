//! Which password each session may show, while the ensemble changes between derived and keyed ones.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jute::{EnsembleId, EnsembleRecord, Key, PasswordStep, SessionId, Zxid};
use tracing::info;

use super::Replica;
use super::joining::HeldReconfig;
use crate::auth::{Password, Passwords};

/// Before a member that cannot check keyed passwords may serve, the leader waits until no client
/// has come back for this long. Client libraries reconnect within two seconds.
const REVERT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SessionPasswords {
    pub keys: Passwords,
    /// `None` until a record is followed.
    step: Option<PasswordStep>,
    key: Option<Key>,
    /// The sessions whose clients may hold the other kind of password than is issued now.
    outdated: BTreeSet<SessionId>,
    /// Those of them that were sent a new one, which may not have arrived.
    resumed: BTreeSet<SessionId>,
    /// A session that is opened up to this zxid is outdated too.
    changed_at: Zxid,
    /// For a leader: when it stops waiting for the outdated.
    patience_ends: Option<Instant>,
}

/// What a change of step finds.
struct Sessions<I> {
    open: I,
    last_logged: Zxid,
    /// By then each of them has either reconnected or expired.
    all_due: Instant,
    /// Whether a return to derived passwords may be keeping a member out.
    is_member_waiting: bool,
}

impl SessionPasswords {
    pub fn is_behind(&self, record: &EnsembleRecord) -> bool {
        (self.step, self.key) != (Some(record.passwords), key_of(record))
    }

    /// `is_local` picks the sessions that no leader waits for.
    fn follow(
        &mut self,
        record: &EnsembleRecord,
        sessions: Sessions<impl Iterator<Item = SessionId>>,
        is_local: impl Fn(SessionId) -> bool,
        now: Instant,
    ) {
        (self.step, self.key) = (Some(record.passwords), key_of(record));
        self.patience_ends = match record.passwords {
            PasswordStep::REVERTING if sessions.is_member_waiting => Some(now + REVERT_PATIENCE),
            PasswordStep::RENEWING | PasswordStep::REVERTING => Some(sessions.all_due),
            _ => None,
        };
        self.resumed.clear();
        match self.patience_ends {
            Some(_) => {
                (self.outdated, self.changed_at) = (sessions.open.collect(), sessions.last_logged)
            }
            None => {
                self.outdated.retain(|it| is_local(*it));
                self.changed_at = Zxid::ZERO;
            }
        }
        self.keys.set_ensemble_key(self.key);
    }

    pub fn accepts(&self, session: SessionId, shown: &Password) -> bool {
        let takes_derived = !self.issues_keyed() || self.outdated.contains(&session);
        self.keys.accepts(session, shown, takes_derived)
    }

    pub fn issue(&self, session: SessionId, shown: Option<&Password>) -> Password {
        self.keys.issue(session, shown, self.issues_keyed())
    }

    fn issues_keyed(&self) -> bool {
        self.step.is_some_and(PasswordStep::issues_keyed)
    }

    pub fn on_opened(&mut self, session: SessionId, zxid: Zxid) {
        if zxid <= self.changed_at {
            self.outdated.insert(session);
        }
    }

    pub fn on_resumed(&mut self, session: SessionId, now: Instant) {
        if self.step != Some(PasswordStep::REVERTING) {
            self.resumed.extend(self.outdated.get(&session));
        } else if self.outdated.remove(&session) {
            self.patience_ends = self.patience_ends.map(|at| at.max(now + REVERT_PATIENCE));
        }
    }

    /// A client that shows the new password, or speaks after its handshake, has that password.
    pub fn on_heard(&mut self, session: SessionId) {
        if self.resumed.contains(&session) {
            self.on_ended(session);
        }
    }

    pub fn on_ended(&mut self, session: SessionId) {
        self.outdated.remove(&session);
        self.resumed.remove(&session);
    }

    /// For a leader. It is true once for each step that waits for clients.
    pub fn take_renewal(
        &mut self,
        applied: Zxid,
        is_exempt: impl Fn(SessionId) -> bool,
        now: Instant,
    ) -> bool {
        let is_over = |at: &mut Instant| {
            now >= *at
                || (applied >= self.changed_at && self.outdated.iter().all(|it| is_exempt(*it)))
        };
        self.patience_ends.take_if(is_over).is_some()
    }
}

impl Replica {
    /// Takes up the record's key and step.
    pub(super) fn follow_passwords(&mut self, now: Instant) {
        let (global, local) = (self.writer.sessions(), &self.local_sessions);
        let longest = self.config.clients.max_session_timeout_ms;
        let longest = global.values().copied().fold(longest, i32::max);
        let lag = self.ensemble().map_or(Duration::ZERO, |it| it.sync_limit);
        let sessions = Sessions {
            open: global.keys().copied().chain(local.ids()),
            last_logged: self.peer.history().last(),
            is_member_waiting: self.ensemble().is_some(),
            all_due: now + Duration::from_millis(longest.max(0) as u64) + lag,
        };
        let record = self.peer.record();
        if self.mode.is_some() {
            info!("session passwords are {}", record.passwords.describe());
        }
        self.passwords
            .follow(record, sessions, |it| local.knows(it), now);
        self.dismiss_outdated();
    }

    fn dismiss_outdated(&mut self) {
        self.desk
            .dismiss_outdated(|session, held| self.passwords.issue(session, Some(held)));
    }

    /// Says whether the leader may now take the next step.
    pub(super) fn keep_passwords(&mut self, now: Instant) -> bool {
        if self.passwords.is_behind(self.peer.record()) {
            self.follow_passwords(now);
        } else if self.desk.is_reprieve_over() {
            self.dismiss_outdated();
        }
        let Some(office) = &self.office else {
            return false;
        };
        // The caller of a reconfig keeps its old password until it has its reply. That reply may
        // be waiting for the return to derived ones.
        let caller = office.held.as_ref().map(HeldReconfig::session);
        if caller.is_some() && self.passwords.issues_keyed() {
            return false;
        }
        let is_exempt = |it| self.local_sessions.knows(it) || caller == Some(it);
        let is_renewed = self
            .passwords
            .take_renewal(self.peer.history().applied(), is_exempt, now);
        if is_renewed {
            self.peer.on_passwords_renewed();
        }
        is_renewed
    }
}

fn key_of(record: &EnsembleRecord) -> Option<Key> {
    let identity = &record.identity;
    (identity.id != EnsembleId::NONE).then_some(identity.password_key)
}
