//! The way of a write or a `sync`, from a client or a learner to whoever leads.

use std::sync::Arc;
use std::time::Instant;

use jute::{Encode, Forwarded, OpCode, RequestHeader, SessionId, Write};

use super::Replica;
use super::awaited::Awaiter;
use super::clock::Now;
use super::desk::Syncer;
use super::status::Mode;
use crate::meter::{Count, Span};
use crate::session::{Client, Submission};
use crate::tree::StorageError;
use crate::zab::{LeaderReply, Link, Origin};

impl Replica {
    pub(super) fn warm_up(&self, requests: &[Submission]) {
        let is_change =
            |it: &&Submission| [OpCode::SET_DATA, OpCode::MULTI].contains(&it.header.opcode);
        let writes = requests.iter().filter(is_change);
        let writes =
            Vec::from_iter(writes.filter_map(|it| Write::decode(it.header.opcode, &it.body).ok()));
        let paths = writes
            .iter()
            .flat_map(Write::operations)
            .filter_map(|it| match it {
                Write::SetData(request) => request.path.as_deref(),
                _ => None,
            });
        self.writer.warm_up(&Vec::from_iter(paths));
    }

    pub(super) fn on_submission(
        &mut self,
        client: &Arc<Client>,
        request: Submission,
        now: Now,
    ) -> Result<(), StorageError> {
        let (session, opcode) = (request.session, request.header.opcode);
        let is_local = self.local_sessions.knows(session);
        if opcode == OpCode::CLOSE_SESSION && (is_local || self.mode == Some(Mode::ReadOnly)) {
            self.local_sessions.forget(session);
            self.passwords.on_ended(session);
            client.release();
            return Ok(());
        }
        if is_local && Write::decode(opcode, &request.body).is_ok_and(|it| it.creates_ephemeral()) {
            self.local_sessions.forget(session);
            let upgrade = own_request(session, &Write::CreateSession(client.timeout_ms));
            self.submit(Origin::Local, upgrade, now)?;
        }
        match opcode {
            OpCode::SYNC => self.desk.await_sync(Syncer::Client(client.clone())),
            _ => {
                let audited = self.audit.as_ref().map(|audit| {
                    let (credentials, body) = (request.credentials.clone(), request.body.clone());
                    Box::new(audit.begin(session, credentials, opcode, body))
                });
                let awaiter = Awaiter::Client(client.clone(), audited);
                self.desk.awaited.expect(session, request.header, awaiter);
            }
        }
        self.submit(Origin::Local, request, now)
    }

    pub(super) fn on_forwarded(
        &mut self,
        link: Link,
        request: Forwarded,
        now: Now,
    ) -> Result<(), StorageError> {
        let request = Submission {
            session: request.session,
            header: request.header,
            body: request.body,
            credentials: self.identities.decode(&request.identities),
        };
        self.submit(Origin::Learner(link), request, now)
    }

    pub(super) fn submit(
        &mut self,
        origin: Origin,
        request: Submission,
        now: Now,
    ) -> Result<(), StorageError> {
        if self.office.is_none() {
            let forwarded = Forwarded {
                session: request.session,
                header: request.header,
                identities: self.identities.encode(&request.credentials),
                body: request.body,
            };
            self.peer.forward(origin, forwarded);
            return Ok(());
        }
        match self.hold_for_joiners(origin, request)? {
            Some(request) if request.header.opcode == OpCode::SYNC => {
                self.peer.answer_when_sure(origin, LeaderReply::Synced);
            }
            Some(request) => self.propose(origin, &request, now)?,
            None => {}
        }
        Ok(())
    }

    pub(super) fn propose(
        &mut self,
        origin: Origin,
        request: &Submission,
        now: Now,
    ) -> Result<(), StorageError> {
        let office = self.office.as_mut().expect("we lead");
        // It deletes the session's ephemerals, so it can take long enough to be timed by itself.
        let closing = (request.header.opcode == OpCode::CLOSE_SESSION).then(Instant::now);
        let staged = office.propose(&mut self.peer, &mut self.writer, origin, request, now)?;
        if let Some(began) = closing {
            let mut samples = self.meter.writer_samples(None);
            samples.time(Span::PrepareClose, began.elapsed(), 1);
        }
        self.meter.add(Count::Proposals, staged.is_some().into());
        if let Some(path) = staged.as_ref().and_then(|it| it.exceeded_quota.as_ref()) {
            self.meter.namespaces.table().on_quota_error(path);
        }
        self.staged
            .extend(staged.map(|it| (request.header.opcode, it)));
        Ok(())
    }
}

pub fn own_request(session: SessionId, write: &Write) -> Submission {
    own(session, write.opcode(), write)
}

pub fn own_sync(session: SessionId) -> Submission {
    own(session, OpCode::SYNC, "/")
}

fn own(session: SessionId, opcode: OpCode, body: impl Encode) -> Submission {
    Submission {
        session,
        header: RequestHeader { xid: 0, opcode },
        body: body.to_bytes().into(),
        credentials: Arc::default(),
    }
}
