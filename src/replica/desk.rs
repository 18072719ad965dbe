//! This server's own clients: who is connected, and who waits for what.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jute::{OpCode, SessionId, Touch, Zxid};
use tokio::sync::oneshot;

use super::awaited::{Awaited, Doubt};
use crate::auth::Password;
use crate::session::{Client, ClientId, Service, SessionKind};

/// For how long after losing the leader new connections wait for the next one. Client libraries
/// pause for up to a second once every server has refused them, and an election is far quicker.
const HOLD: Duration = Duration::from_millis(500);

/// `None` says that the session has expired.
pub type HandshakeOutcome = Option<(Arc<Client>, Password)>;

/// A connection that has sent its handshake. Dropping this closes it with no answer.
pub struct PendingConnect {
    pub peer: IpAddr,
    pub last_zxid_seen: Zxid,
    /// `NONE` asks for a new one.
    pub session: SessionId,
    /// `None` if what it has shown is not as long as one.
    pub password: Option<Password>,
    /// As negotiated.
    pub timeout_ms: i32,
    pub accepts_read_only: bool,
    pub verdict: oneshot::Sender<HandshakeOutcome>,
}

impl PendingConnect {
    pub fn turn_away_as_expired(self) {
        // It may have hung up already.
        let _ = self.verdict.send(None);
    }
}

/// Why a `sync` was submitted.
pub enum Syncer {
    Client(Arc<Client>),
    Doubt(Doubt),
    /// Its password seems wrong, but this server may be behind with the ensemble's record.
    PendingConnect(PendingConnect),
}

struct Connected {
    client: Arc<Client>,
    password: Password,
    /// When it was heard last, as of the last sweep.
    reported: Instant,
}

pub struct Desk {
    pub service: Arc<Service>,
    clients: BTreeMap<SessionId, Connected>,
    pub awaited: Awaited,
    syncing: VecDeque<Syncer>,
    resuming: VecDeque<PendingConnect>,
    held: Vec<PendingConnect>,
    holds_until: Option<Instant>,
    reprieved: BTreeSet<SessionId>,
    admitted: u64,
}

impl Desk {
    pub fn new(service: Arc<Service>) -> Self {
        Self {
            service,
            clients: BTreeMap::new(),
            awaited: Awaited::default(),
            syncing: VecDeque::new(),
            resuming: VecDeque::new(),
            held: Vec::new(),
            holds_until: None,
            reprieved: BTreeSet::new(),
            admitted: 0,
        }
    }

    pub fn is_current(&self, client: &Client) -> bool {
        let current = self.clients.get(&client.session);
        current.is_some_and(|it| it.client.id == client.id)
    }

    pub fn admit(
        &mut self,
        applicant: PendingConnect,
        password: Password,
        standing: SessionKind,
        now: Instant,
    ) {
        let PendingConnect {
            peer,
            session,
            timeout_ms,
            verdict,
            ..
        } = applicant;
        self.dismiss(session);
        self.admitted += 1;
        let (service, id) = (self.service.clone(), ClientId(self.admitted));
        let client = Client::new(service, id, session, timeout_ms, standing, peer, now);
        if verdict.send(Some((client.clone(), password))).is_ok() {
            self.clients.insert(
                session,
                Connected {
                    client,
                    password,
                    reported: now,
                },
            );
        }
    }

    /// Closes the session's connection, if it has one here.
    pub fn dismiss(&mut self, session: SessionId) {
        if let Some(connected) = self.clients.remove(&session) {
            connected.client.close();
        }
    }

    /// A client learns a password only from a handshake, so it must connect again for a new one.
    /// The caller of a `reconfig`, which may be what brings the change, first gets its reply.
    pub fn dismiss_outdated(&mut self, issue: impl Fn(SessionId, &Password) -> Password) {
        self.reprieved = self.awaited.sessions_awaiting(OpCode::RECONFIG).collect();
        let is_due = |session: &SessionId, it: &mut Connected| {
            issue(*session, &it.password) != it.password && !self.reprieved.contains(session)
        };
        let due = self.clients.extract_if(.., is_due);
        due.for_each(|(_, it)| it.client.close());
    }

    /// Whether [`Self::dismiss_outdated`] has spared a client that now has its reply.
    pub fn is_reprieve_over(&self) -> bool {
        let is_waiting = |session| {
            self.awaited
                .sessions_awaiting(OpCode::RECONFIG)
                .any(|it| it == session)
        };
        !self.reprieved.iter().copied().all(is_waiting)
    }

    /// Closes every connection but those that are held.
    pub fn dismiss_all(&mut self) {
        std::mem::take(&mut self.clients)
            .values()
            .for_each(|it| it.client.close());
        (self.awaited, self.syncing, self.resuming) = Default::default();
    }

    /// Who has been heard since the last sweep, and when. Closed connections are forgotten.
    pub fn sweep(&mut self) -> Vec<(Touch, Instant)> {
        let mut touches = Vec::new();
        self.clients.retain(
            |&session,
             Connected {
                 client, reported, ..
             }| {
                let (heard, timeout_ms) = (client.last_heard(), client.timeout_ms);
                if std::mem::replace(reported, heard) != heard {
                    touches.push((
                        Touch {
                            session,
                            timeout_ms,
                        },
                        heard,
                    ));
                }
                !client.is_closed()
            },
        );
        touches
    }

    pub fn hold_applicants(&mut self, now: Instant) {
        self.holds_until = Some(now + HOLD);
    }

    pub fn holds_until(&self) -> Option<Instant> {
        self.holds_until
    }

    /// Closes the connection unless we are holding.
    pub fn hold(&mut self, applicant: PendingConnect) {
        self.held.extend(self.holds_until.map(|_| applicant));
    }

    pub fn take_held(&mut self) -> Vec<PendingConnect> {
        self.holds_until = None;
        std::mem::take(&mut self.held)
    }

    pub fn await_sync(&mut self, syncer: Syncer) {
        self.syncing.push_back(syncer);
    }

    /// Gives the applicant that has waited, if it was one.
    pub fn on_synced(&mut self) -> Option<PendingConnect> {
        match self.syncing.pop_front()? {
            Syncer::Client(client) => client.release(),
            Syncer::Doubt(doubt) => self.awaited.settle(doubt),
            Syncer::PendingConnect(applicant) => return Some(applicant),
        }
        None
    }

    pub fn await_revalidation(&mut self, applicant: PendingConnect) {
        self.resuming.push_back(applicant);
    }

    pub fn take_revalidated(&mut self, session: SessionId) -> Option<PendingConnect> {
        let index = self.resuming.iter().position(|it| it.session == session)?;
        self.resuming.remove(index)
    }
}
