//! This server's own clients: who is connected, and who waits for which transaction.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use jute::{OpCode, RequestHeader, SessionId, TxnHeader, Zxid};
use tokio::sync::oneshot;

use crate::session::{Client, ClientId, Service};

/// A connection that has sent its handshake. Dropping this closes it with no answer.
pub struct Applicant {
    pub peer: IpAddr,
    pub last_zxid_seen: Zxid,
    /// `NONE` asks for a new one.
    pub session: SessionId,
    /// True for a new session too.
    pub knows_password: bool,
    /// As negotiated.
    pub timeout_ms: i32,
    /// `None` says that the session has expired.
    pub verdict: oneshot::Sender<Option<Arc<Client>>>,
}

impl Applicant {
    pub fn turn_away_as_expired(self) {
        // It may have hung up already.
        let _ = self.verdict.send(None);
    }
}

pub enum Awaiter {
    Client(Arc<Client>),
    NewSession(Applicant),
}

pub struct Desk {
    pub service: Arc<Service>,
    clients: BTreeMap<SessionId, Arc<Client>>,
    /// Transactions come in the order of their requests.
    awaited: VecDeque<(SessionId, RequestHeader, Awaiter)>,
    /// Each is admitted once that zxid is applied, so that no write of the session's earlier
    /// connection can take effect behind its back.
    resuming: VecDeque<(Zxid, Applicant)>,
    admitted: u64,
}

impl Desk {
    pub fn new(service: Arc<Service>) -> Self {
        Self {
            service,
            clients: BTreeMap::new(),
            awaited: VecDeque::new(),
            resuming: VecDeque::new(),
            admitted: 0,
        }
    }

    pub fn clients(&self) -> impl Iterator<Item = &Arc<Client>> {
        self.clients.values()
    }

    pub fn is_current(&self, client: &Client) -> bool {
        self.clients
            .get(&client.session)
            .is_some_and(|current| current.id == client.id)
    }

    pub fn admit(&mut self, applicant: Applicant, now: Instant) {
        let Applicant {
            peer,
            session,
            timeout_ms,
            verdict,
            ..
        } = applicant;
        self.dismiss(session);
        self.admitted += 1;
        let client = Client::new(
            self.service.clone(),
            ClientId(self.admitted),
            session,
            timeout_ms,
            peer,
            now,
        );
        if verdict.send(Some(client.clone())).is_ok() {
            self.clients.insert(session, client);
        }
    }

    /// Closes the session's connection, if it has one here.
    pub fn dismiss(&mut self, session: SessionId) {
        if let Some(client) = self.clients.remove(&session) {
            client.close();
        }
    }

    pub fn forget_closed(&mut self) {
        self.clients.retain(|_, client| !client.is_closed());
    }

    pub fn expect(&mut self, session: SessionId, request: RequestHeader, awaiter: Awaiter) {
        self.awaited.push_back((session, request, awaiter));
    }

    /// Whoever asked for this transaction here.
    pub fn claim(&mut self, txn: &TxnHeader, opcode: OpCode) -> Option<Awaiter> {
        let answers = |(session, request, _): &mut (SessionId, RequestHeader, Awaiter)| {
            *session == txn.session
                && request.xid == txn.cxid
                && [request.opcode, OpCode::ERROR].contains(&opcode)
        };
        self.awaited
            .pop_front_if(answers)
            .map(|(_, _, awaiter)| awaiter)
    }

    pub fn resume_after(&mut self, zxid: Zxid, applicant: Applicant) {
        self.resuming.push_back((zxid, applicant));
    }

    pub fn next_resumable(&mut self, applied: Zxid) -> Option<Applicant> {
        self.resuming
            .pop_front_if(|(zxid, _)| *zxid <= applied)
            .map(|(_, applicant)| applicant)
    }
}
