//! Handshakes, and the ends of sessions that fall silent.

use std::time::Instant;

use jute::{SessionId, Touch, Write};
use tracing::info;

use super::awaited::Awaiter;
use super::clock::Now;
use super::desk::Syncer;
use super::joining::Held;
use super::routing::{own_request, own_sync};
use super::status::Mode;
use super::{PendingConnect, Replica};
use crate::config::HandshakeLimits;
use crate::meter::{Amount, Count};
use crate::session::SessionKind;
use crate::tree::StorageError;
use crate::zab::{LeaderReply, Origin};

impl Replica {
    pub(super) fn passes_throttle(&mut self, applicant: &PendingConnect, now: Instant) -> bool {
        let is_local = self.local_standing().is_some();
        let cost = |limits: &HandshakeLimits| match (applicant.session, is_local) {
            (SessionId::NONE, true) => limits.local_cost,
            (SessionId::NONE, false) => limits.global_cost,
            _ => limits.resume_cost,
        };
        self.throttle.as_mut().is_none_or(|throttle| {
            let is_admitted = throttle.admits(cost, now, rand::random());
            let mut samples = self.meter.writer_samples(None);
            samples.amount(Amount::TokenDeficit, throttle.deficit());
            is_admitted
        })
    }

    pub(super) fn on_handshake(
        &mut self,
        applicant: PendingConnect,
        now: Now,
    ) -> Result<(), StorageError> {
        let history = self.peer.history();
        let (seen, mut known) = (applicant.last_zxid_seen, history.applied());
        match self.mode {
            None => {
                self.desk.hold(applicant);
                return Ok(());
            }
            Some(Mode::ReadOnly) if !applicant.accepts_read_only => return Ok(()),
            Some(Mode::Leader) if self.ensemble().is_some_and(|it| !it.leader_serves) => {
                return Ok(());
            }
            Some(Mode::ReadOnly | Mode::Standalone) => {}
            // Java's replies may give the start of the epoch, which no transaction has.
            Some(_) => known = known.max(history.current_epoch.start()),
        }
        if seen > known {
            info!(peer = %applicant.peer, %seen, %known, "refusing a client that has seen more than this server");
        } else if applicant.session == SessionId::NONE {
            self.open_session(applicant, now)?;
        } else if self.knows_password(&applicant) || self.mode == Some(Mode::Standalone) {
            self.resume_or_refuse(applicant, now.instant);
        } else if self.peer.shares_record() && self.mode != Some(Mode::ReadOnly) {
            let sync = own_sync(applicant.session);
            self.desk.await_sync(Syncer::PendingConnect(applicant));
            self.submit(Origin::Local, sync, now)?;
        } else if self.mode != Some(Mode::ReadOnly) || self.local_sessions.knows(applicant.session)
        {
            applicant.turn_away_as_expired();
        }
        // Without a quorum we cannot know which passwords the others issue.
        Ok(())
    }

    fn knows_password(&self, applicant: &PendingConnect) -> bool {
        let shown = applicant.password;
        shown.is_some_and(|it| self.passwords.accepts(applicant.session, &it))
    }

    pub(super) fn resume_or_refuse(&mut self, applicant: PendingConnect, now: Instant) {
        if !self.knows_password(&applicant) {
            return applicant.turn_away_as_expired();
        }
        self.meter.count(Count::SessionsResumed);
        self.resume_session(applicant, now);
    }

    pub(super) fn admit(&mut self, applicant: PendingConnect, standing: SessionKind, now: Instant) {
        let session = applicant.session;
        let password = self.passwords.issue(session, applicant.password.as_ref());
        self.passwords.on_resumed(session, now);
        if applicant.password == Some(password) {
            self.passwords.on_heard(session);
        }
        self.desk.admit(applicant, password, standing, now);
    }

    fn open_session(
        &mut self,
        mut applicant: PendingConnect,
        now: Now,
    ) -> Result<(), StorageError> {
        let session = self
            .session_ids
            .mint(|id| self.writer.sessions().contains_key(&id));
        applicant.session = session;
        if let Some(standing) = self.local_standing() {
            self.local_sessions
                .open(session, applicant.timeout_ms, now.instant);
            self.admit(applicant, standing, now.instant);
            return Ok(());
        }
        let request = own_request(session, &Write::CreateSession(applicant.timeout_ms));
        self.desk
            .awaited
            .expect(session, request.header, Awaiter::NewSession(applicant));
        self.submit(Origin::Local, request, now)
    }

    fn resume_session(&mut self, applicant: PendingConnect, now: Instant) {
        let PendingConnect {
            session,
            timeout_ms,
            ..
        } = applicant;
        let touch = Touch {
            session,
            timeout_ms,
        };
        self.desk.dismiss(session);
        match self.local_standing() {
            Some(standing) if self.local_sessions.resume(touch, (), now) => {
                self.admit(applicant, standing, now);
            }
            // Without a quorum we cannot know that any other session has expired.
            Some(SessionKind::ReadOnly) if self.writer.sessions().contains_key(&session) => {
                self.admit(applicant, SessionKind::ReadOnly, now);
            }
            Some(SessionKind::ReadOnly) => {}
            _ => {
                self.desk.await_revalidation(applicant);
                self.revalidate(Origin::Local, touch, now);
            }
        }
    }

    /// Our leader answers after the session's earlier writes, so that none of them can take
    /// effect behind the new connection's back.
    pub(super) fn revalidate(&mut self, origin: Origin, touch: Touch, now: Instant) {
        match &mut self.office {
            Some(office) => {
                if let Some(held) = office
                    .held_from(origin)
                    .filter(|it| it.has_requests_of(touch.session))
                {
                    return held.push(Held::Revalidation(touch));
                }
                let is_alive = office.sessions.resume(touch, origin, now);
                self.passwords.on_resumed(touch.session, now);
                self.peer
                    .answer_when_sure(origin, LeaderReply::Revalidated(touch.session, is_alive));
            }
            None => self.peer.revalidate(origin, touch),
        }
    }

    pub(super) fn on_revalidated(&mut self, session: SessionId, is_alive: bool, now: Instant) {
        match self.desk.take_revalidated(session) {
            Some(applicant) if !is_alive => applicant.turn_away_as_expired(),
            Some(applicant) if self.writer.sessions().contains_key(&session) => {
                self.admit(applicant, self.global_standing(), now);
            }
            // The session has changed since the answer. Its client will ask again.
            _ => {}
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Now) -> Result<(), StorageError> {
        if self.mode.is_some() {
            for session in self.local_sessions.overdue(now.instant) {
                info!(%session, "the local session has expired");
                self.meter.count(Count::SessionsExpired);
                self.local_sessions.forget(session);
                self.passwords.on_ended(session);
                self.desk.dismiss(session);
            }
        }
        let overdue = self
            .office
            .as_ref()
            .map(|it| it.overdue_sessions(now.instant));
        for session in overdue.unwrap_or_default() {
            info!(%session, "the session has expired");
            self.meter.count(Count::SessionsExpired);
            let close = own_request(session, &Write::CloseSession(()));
            self.propose(Origin::Local, &close, now)?;
        }
        Ok(())
    }

    pub(super) fn global_standing(&self) -> SessionKind {
        match self.ensemble() {
            Some(_) => SessionKind::Global,
            None => SessionKind::Standalone,
        }
    }

    /// What a new session is, if the leader is not to hear of it.
    pub(super) fn local_standing(&self) -> Option<SessionKind> {
        let ensemble = self.ensemble()?;
        let upgradable = ensemble.upgrade_local_sessions;
        match self.mode {
            Some(Mode::ReadOnly) => Some(SessionKind::ReadOnly),
            _ => ensemble
                .local_sessions
                .then_some(SessionKind::Local { upgradable }),
        }
    }
}
