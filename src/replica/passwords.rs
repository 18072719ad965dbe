//! Which password each session may show, while the ensemble changes between derived and keyed ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jute::{EnsembleId, EnsembleRecord, Key, PasswordStep, SessionId, Zxid};

use crate::auth::Passwords;
use crate::config::Config;
use crate::session::{Password, PendingConnect, SessionTracker};
use crate::zab::Peer;

/// Before a member that cannot check keyed passwords may serve, the leader waits until no client
/// has come back for this long. Client libraries reconnect within two seconds.
const REVERT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SessionPasswords {
    pub keys: Passwords,
    /// `None` until a record is followed.
    step: Option<PasswordStep>,
    key: Option<Key>,
    /// The sessions whose clients may hold the other kind of password than is issued now.
    outdated: BTreeSet<SessionId>,
    /// The outdated sessions that were sent a new password, which may not have arrived.
    resumed: BTreeSet<SessionId>,
    /// Until then a learner's touch may be from a connection that had the old password.
    stale_touches_until: Option<Instant>,
    /// A session that is opened up to this zxid is outdated too.
    changed_at: Zxid,
    /// For a leader: when it stops waiting for the outdated sessions.
    renewal_deadline: Option<Instant>,
}

impl SessionPasswords {
    pub fn is_behind(&self, record: &EnsembleRecord) -> bool {
        (self.step, self.key) != (Some(record.passwords), key_of(record))
    }

    /// Takes up the key and the step in the peer's record. `global` has the sessions' timeouts.
    pub fn follow(
        &mut self,
        config: &Config,
        peer: &Peer,
        global: &BTreeMap<SessionId, i32>,
        local: &SessionTracker<()>,
        now: Instant,
    ) {
        let (record, ensemble) = (peer.record(), config.ensemble.as_ref());
        let was_keyed = self.issues_keyed();
        (self.step, self.key) = (Some(record.passwords), key_of(record));
        let lag = ensemble.map_or(Duration::ZERO, |it| it.sync_limit);
        self.stale_touches_until = Some(now + lag);
        self.renewal_deadline = match record.passwords {
            // A return to derived passwords may be keeping a member out.
            PasswordStep::REVERTING if ensemble.is_some() => Some(now + REVERT_TIMEOUT),
            // By then each session has either reconnected or expired.
            PasswordStep::RENEWING | PasswordStep::REVERTING => {
                let longest = config.clients.max_session_timeout_ms;
                let longest = global.values().copied().fold(longest, i32::max);
                Some(now + Duration::from_millis(longest.max(0) as u64) + lag)
            }
            _ => None,
        };
        self.resumed.clear();
        if self.renewal_deadline.is_some() {
            self.outdated = global.keys().copied().chain(local.ids()).collect();
            self.changed_at = peer.history().last();
        } else {
            // No leader has waited for the local sessions, nor for this member to see each step.
            self.outdated.retain(|it| local.knows(*it));
            if !was_keyed {
                self.outdated.extend(local.ids());
            }
            self.changed_at = Zxid::ZERO;
        }
        self.keys.set_ensemble_key(self.key);
    }

    pub fn accepts(&self, connect: &PendingConnect) -> bool {
        let takes_derived = !self.issues_keyed() || self.outdated.contains(&connect.session);
        (connect.password).is_some_and(|it| self.keys.accepts(connect.session, &it, takes_derived))
    }

    /// Gives the password for the reply to an accepted handshake.
    pub fn on_handshake(
        &mut self,
        session: SessionId,
        shown: Option<Password>,
        now: Instant,
    ) -> Password {
        let password = self.issue(session, shown.as_ref());
        self.on_resumed(session, now);
        if shown == Some(password) {
            self.on_heard(session);
        }
        password
    }

    pub fn issue(&self, session: SessionId, shown: Option<&Password>) -> Password {
        self.keys.issue(session, shown, self.issues_keyed())
    }

    pub fn issues_keyed(&self) -> bool {
        self.step.is_some_and(PasswordStep::issues_keyed)
    }

    pub fn on_opened(&mut self, session: SessionId, zxid: Zxid) {
        if zxid <= self.changed_at {
            self.outdated.insert(session);
        }
    }

    pub fn on_resumed(&mut self, session: SessionId, now: Instant) {
        self.on_sent(session);
        if self.step == Some(PasswordStep::REVERTING) && self.outdated.remove(&session) {
            self.renewal_deadline = self.renewal_deadline.map(|at| at.max(now + REVERT_TIMEOUT));
        }
    }

    /// The session's connection, new or kept, was sent the password that is issued now. A return to
    /// derived passwords counts only handshakes, and ends soon anyway.
    pub fn on_sent(&mut self, session: SessionId) {
        if self.step != Some(PasswordStep::REVERTING) {
            self.resumed.extend(self.outdated.get(&session));
        }
    }

    /// A client that shows the new password, or speaks after its handshake, has that password.
    pub fn on_heard(&mut self, session: SessionId) {
        if self.resumed.contains(&session) {
            self.on_ended(session);
        }
    }

    /// A learner has heard the client. Touches are sent late, so a revalidation can pass one.
    pub fn on_reported(&mut self, session: SessionId, now: Instant) {
        if self.stale_touches_until.is_none_or(|until| now >= until) {
            self.on_heard(session);
        }
    }

    pub fn on_ended(&mut self, session: SessionId) {
        self.outdated.remove(&session);
        self.resumed.remove(&session);
    }

    /// For a leader: whether the clients have been waited for. It says so once for each step.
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
        self.renewal_deadline.take_if(is_over).is_some()
    }
}

fn key_of(record: &EnsembleRecord) -> Option<Key> {
    let identity = &record.identity;
    (identity.id != EnsembleId::NONE).then_some(identity.password_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client whose new password was lost with its connection was once told that it had expired.
    #[test]
    fn a_touch_that_may_be_older_than_the_handshake_proves_no_password() {
        let (session, now, lag) = (SessionId(1), Instant::now(), Duration::from_secs(10));
        let mut passwords = SessionPasswords {
            step: Some(PasswordStep::RENEWING),
            outdated: [session].into(),
            stale_touches_until: Some(now + lag),
            ..SessionPasswords::default()
        };
        passwords.on_resumed(session, now);
        passwords.on_reported(session, now);
        assert!(passwords.outdated.contains(&session));
        passwords.on_reported(session, now + lag);
        assert!(passwords.outdated.is_empty());
    }
}
