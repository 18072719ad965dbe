//! The server's logic in one struct: events and the time go in, and work for the drivers comes out.

mod desk;
mod reaper;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use jute::{Encode, OpCode, RawTxn, RequestHeader, SessionId, TxnHeader, Write, Zxid};
use tracing::{debug, info};

pub use desk::Applicant;

use super::clock::Now;
use crate::config::Config;
use crate::session::{Client, Meter, Publication, Service, SessionIds, Submission, Tracker};
use crate::tree::{Generation, Requester, Staged, StorageError, Writer};
use crate::zab::{History, LogWrite};
use desk::{Awaiter, Desk};
use reaper::Reaper;

/// The top byte of a standalone server's session ids.
const STANDALONE_ID: u8 = 1;
/// Transactions are encoded side by side into blocks of this size.
const TXN_BLOCK_BYTES: usize = 64 << 10;
/// How soon to look again whether readers have finished their loads.
const READER_POLL: Duration = Duration::from_millis(1);

pub enum Input {
    Handshake(Applicant),
    Writes(Arc<Client>, Vec<Submission>),
    LogDurable(Zxid),
    GenerationWritten,
}

pub enum Output {
    WriteLog(LogWrite),
    WriteGeneration(Generation),
}

pub struct Replica {
    writer: Writer,
    history: History,
    /// Proposed, and not yet applied.
    staged: VecDeque<(OpCode, Staged)>,
    desk: Desk,
    session_ids: SessionIds,
    tracker: Tracker,
    reaper: Reaper,
    txn_block: BytesMut,
    tick: Duration,
    next_tick: Instant,
}

impl Replica {
    /// `writer` has applied the whole log.
    pub fn new(config: &Config, writer: Writer, meter: Arc<Meter>, now: Now) -> Self {
        let tree = writer.tree().clone();
        let history = History::new(tree.read().summary.zxid);
        let mut tracker = Tracker::default();
        for (&session, &timeout_ms) in writer.sessions() {
            tracker.open(session, timeout_ms, now.instant);
        }
        Self {
            writer,
            history,
            staged: VecDeque::new(),
            desk: Desk::new(Service::new(
                tree,
                Arc::new(config.rules.clone()),
                config.clients.clone(),
                meter,
            )),
            session_ids: SessionIds::new(STANDALONE_ID, now.wall_ms),
            tracker,
            reaper: Reaper::new(config.reaper.clone(), now.instant),
            txn_block: BytesMut::new(),
            tick: config.tick,
            next_tick: now.instant + config.tick,
        }
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.desk.service
    }

    pub fn session_count(&self) -> usize {
        self.writer.sessions().len()
    }

    /// When to call [`Self::advance`] if nothing happens before.
    pub fn deadline(&self, now: Instant) -> Instant {
        let timers = self.next_tick.min(self.reaper.due);
        if self.writer.awaits_readers() {
            timers.min(now + READER_POLL)
        } else {
            timers
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Result<(), StorageError> {
        match input {
            Input::Handshake(applicant) => self.on_handshake(applicant, now)?,
            Input::Writes(client, writes) if self.desk.is_current(&client) => {
                for write in writes {
                    self.desk
                        .expect(write.session, write.header, Awaiter::Client(client.clone()));
                    self.propose(&write, now)?;
                }
            }
            Input::Writes(..) => {}
            Input::LogDurable(zxid) => self.history.on_durable(zxid),
            Input::GenerationWritten => self.writer.on_generation_written(),
        }
        Ok(())
    }

    /// Does what the inputs so far and the time call for.
    pub fn advance(&mut self, now: Now, mut emit: impl FnMut(Output)) -> Result<(), StorageError> {
        if now.instant >= self.next_tick {
            self.next_tick = now.instant + self.tick;
            self.expire_sessions(now)?;
        }
        self.reap(now)?;
        self.history
            .poll_write()
            .map(Output::WriteLog)
            .map(&mut emit);
        self.writer
            .poll_generation()
            .map(Output::WriteGeneration)
            .map(&mut emit);
        self.apply(now.instant)?;
        self.writer
            .poll_generation()
            .map(Output::WriteGeneration)
            .map(&mut emit);
        Ok(())
    }

    fn on_handshake(&mut self, mut applicant: Applicant, now: Now) -> Result<(), StorageError> {
        let applied = self.writer.tree().read().summary.zxid;
        if applicant.last_zxid_seen > applied {
            info!(peer = %applicant.peer, seen = %applicant.last_zxid_seen, %applied, "refusing a client that has seen more than this server");
            return Ok(());
        }
        if !applicant.knows_password {
            applicant.turn_away_as_expired();
            return Ok(());
        }
        if applicant.session == SessionId::NONE {
            applicant.session = self
                .session_ids
                .mint(|id| self.writer.sessions().contains_key(&id));
            let request = own_request(
                applicant.session,
                &Write::CreateSession(applicant.timeout_ms),
            );
            self.tracker
                .open(applicant.session, applicant.timeout_ms, now.instant);
            self.desk.expect(
                request.session,
                request.header,
                Awaiter::NewSession(applicant),
            );
            return self.propose(&request, now);
        }
        self.desk.dismiss(applicant.session);
        if self.tracker.check(applicant.session).is_ok() {
            self.tracker
                .touch(applicant.session, applicant.timeout_ms, now.instant);
            self.desk.resume_after(self.history.last(), applicant);
        } else {
            applicant.turn_away_as_expired();
        }
        Ok(())
    }

    fn propose(&mut self, request: &Submission, now: Now) -> Result<(), StorageError> {
        let RequestHeader { xid, opcode } = request.header;
        let header = self.next_header(request.session, xid, now);
        let requester = Requester {
            credentials: &request.credentials,
            session: self.tracker.check(request.session),
        };
        let staged = self.writer.prepare(
            header,
            &requester,
            Write::decode(opcode, &request.body),
            &mut self.txn_block,
        )?;
        if staged.closes_session() {
            self.tracker.begin_closing(request.session);
        }
        self.append(opcode, staged);
        Ok(())
    }

    fn next_header(&mut self, session: SessionId, cxid: i32, now: Now) -> TxnHeader {
        if self.txn_block.capacity() < TXN_BLOCK_BYTES / 16 {
            self.txn_block = BytesMut::with_capacity(TXN_BLOCK_BYTES);
        }
        TxnHeader {
            session,
            cxid,
            zxid: self.history.last().next(),
            time_ms: now.wall_ms,
        }
    }

    fn append(&mut self, opcode: OpCode, staged: Staged) {
        self.history.append(RawTxn {
            zxid: staged.header.zxid,
            bytes: self.txn_block.split().freeze(),
        });
        self.staged.push_back((opcode, staged));
    }

    fn expire_sessions(&mut self, now: Now) -> Result<(), StorageError> {
        for client in self.desk.clients() {
            self.tracker
                .touch(client.session, client.timeout_ms, client.last_heard());
        }
        self.desk.forget_closed();
        for session in self.tracker.overdue(now.instant) {
            info!(%session, "the session has expired");
            self.propose(&own_request(session, &Write::CloseSession(())), now)?;
        }
        Ok(())
    }

    fn reap(&mut self, now: Now) -> Result<(), StorageError> {
        while let Some(path) = self.reaper.next(&self.writer, now.instant)? {
            let header = self.next_header(SessionId::NONE, 0, now);
            if let Some(staged) = self.writer.reap(
                header,
                &path,
                self.reaper.max_never_used_ms(),
                &mut self.txn_block,
            )? {
                debug!(?path, "reaping");
                self.append(OpCode::DELETE_CONTAINER, staged);
                self.reaper.on_reaped(now.instant);
            }
        }
        Ok(())
    }

    fn apply(&mut self, now: Instant) -> Result<(), StorageError> {
        let (service, limit) = (self.desk.service.clone(), self.history.applicable());
        let mut publication = Publication::new(&service, now);
        while !self.writer.is_backed_up()
            && let Some((opcode, staged)) = self
                .staged
                .pop_front_if(|(_, staged)| staged.header.zxid <= limit)
        {
            let (session, closes_session) = (staged.header.session, staged.closes_session());
            match self.desk.claim(&staged.header, opcode) {
                Some(Awaiter::Client(client)) => {
                    publication.publish(&mut self.writer, staged, Some(&client))?
                }
                Some(Awaiter::NewSession(applicant)) => {
                    publication.publish(&mut self.writer, staged, None)?;
                    self.desk.admit(applicant, now);
                }
                None => publication.publish(&mut self.writer, staged, None)?,
            }
            if closes_session {
                self.tracker.forget(session);
                self.desk.dismiss(session);
            }
        }
        drop(publication);

        let applied = service.tree.read().summary.zxid;
        while let Some(applicant) = self.desk.next_resumable(applied) {
            if self.writer.sessions().contains_key(&applicant.session) {
                self.desk.admit(applicant, now);
            } else {
                applicant.turn_away_as_expired();
            }
        }
        Ok(())
    }
}

fn own_request(session: SessionId, write: &Write) -> Submission {
    let header = RequestHeader {
        xid: 0,
        opcode: write.opcode(),
    };
    Submission {
        session,
        header,
        body: write.to_bytes().into(),
        credentials: Arc::default(),
    }
}
