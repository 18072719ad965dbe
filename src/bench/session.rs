//! One client session: it keeps a pipeline of requests full and has every reply checked.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jute::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, EventType, OpCode, RequestHeader,
    SessionId, Trailing, Zxid, put_frame,
};

use super::alarm::Alarm;
use super::check::{BadReply, Checker, check_event};
use super::connection::Connection;
use super::nodes::{Nodes, Request};
use super::options::Options;
use super::progress::Progress;

/// The most that a server with the usual tick allows.
const SESSION_TIMEOUT_MS: i32 = 40_000;

/// One session's share of a phase, as requests that can be pipelined.
pub trait Job: Send + 'static {
    fn in_flight(&self) -> usize;

    /// The request to send now. `None` ends the job, unless another request is `due`.
    fn next_request(&mut self, now: Instant) -> Option<Request>;

    /// In an open loop, when the next request is to be sent. Its latency counts from then.
    fn due(&self) -> Option<Instant> {
        None
    }

    /// A request that must be sent even after an interruption.
    fn owed_request(&mut self) -> Option<Request> {
        None
    }

    /// For requests that were sent together and answered together.
    fn on_replies(&mut self, _span: Range<Instant>, _count: u64) {}
}

/// A request whose reply has yet to be checked.
pub struct Pending {
    xid: i32,
    request: Request,
    sent: Instant,
}

/// What it takes to resume a session.
struct Ticket {
    session: SessionId,
    password: Vec<u8>,
}

pub struct Session {
    pub address: String,
    connection: Connection,
    ticket: Ticket,
    nodes: Nodes,
    checker: Checker,
    last_xid: i32,
}

impl Session {
    pub async fn open(address: &str, options: &Options) -> Result<Self> {
        let mut connection = Connection::open(address, options.timeout).await?;
        let none = Ticket {
            session: SessionId::NONE,
            password: vec![0; 16],
        };
        let ticket = handshake(&mut connection, &none, Zxid::ZERO)
            .await
            .context("got no session (is the server serving, and is maxClientCnxns enough?)")?;
        Ok(Self {
            address: address.to_owned(),
            connection,
            ticket,
            nodes: options.into(),
            checker: Checker::default(),
            last_xid: 0,
        })
    }

    /// Resumes the session on a new connection.
    pub async fn move_to(&mut self, address: &str, timeout: Duration) -> Result<()> {
        let mut connection = Connection::open(address, timeout).await?;
        handshake(&mut connection, &self.ticket, self.last_seen()).await?;
        self.connection = connection;
        address.clone_into(&mut self.address);
        Ok(())
    }

    pub fn last_seen(&self) -> Zxid {
        self.checker.last_seen()
    }

    /// Sends one request, and returns the body of its reply or the server's refusal.
    pub async fn call(
        &mut self,
        opcode: OpCode,
        request: impl Encode,
    ) -> Result<Result<&[u8], ErrorCode>> {
        let xid = self.next_xid();
        let header = RequestHeader { xid, opcode };
        put_frame(&mut self.connection.outbox, (header, request));
        let reply = self.connection.wait_for_frame().await?;
        let checked = self.checker.check_header(xid, reply);
        Ok(match checked.context("bad reply")? {
            (ErrorCode::OK, body) => Ok(body),
            (error, _) => Err(error),
        })
    }

    /// Like `call`, for a request that must succeed.
    pub async fn require(&mut self, opcode: OpCode, request: impl Encode) -> Result<&[u8]> {
        let outcome = self.call(opcode, request).await?;
        outcome.map_err(BadReply::Refused).context("bad reply")
    }

    /// Queues a request, which goes out as soon as the session waits for anything.
    pub fn send(&mut self, request: Request, sent: Instant) -> Pending {
        let xid = self.next_xid();
        self.nodes
            .put_request(&mut self.connection.outbox, xid, request);
        Pending { xid, request, sent }
    }

    pub async fn expect_reply(&mut self, pending: Pending) -> Result<()> {
        let reply = self.connection.wait_for_frame().await?;
        pending.check(&mut self.checker, &mut self.nodes, reply)
    }

    /// Anywhere else an event counts as a bad reply, since every workload knows when one is due.
    pub async fn expect_event(&mut self, kind: EventType, path: &str) -> Result<()> {
        let frame = self.connection.wait_for_frame().await?;
        check_event(frame, kind, path).with_context(|| format!("bad news of {path:?}"))
    }

    /// Runs until the job is over or interrupted, and every request has its reply. Each batch
    /// costs one socket write, one socket read and one reading of the clock.
    pub async fn run(&mut self, job: &mut impl Job, progress: &Progress) -> Result<()> {
        let mut pending = VecDeque::new();
        let mut alarm = job.due().map(|_| Alarm::new()).transpose()?;
        let mut now = Instant::now();
        loop {
            let goes_on = !progress.is_interrupted();
            if goes_on {
                self.send_requests(job, &mut pending, now);
            } else if let Some(request) = job.owed_request() {
                pending.push_back(self.send(request, now));
            }
            let waiting = pending.len();
            let due = job.due().filter(|_| goes_on && waiting < job.in_flight());
            match due.zip(alarm.as_mut()) {
                Some((due, alarm)) => tokio::select! {
                    biased;
                    exchanged = self.connection.exchange() => exchanged?,
                    rung = alarm.wait_until(due) => rung?,
                },
                None if waiting == 0 => return Ok(()),
                None => self.connection.exchange().await?,
            }
            now = Instant::now();
            self.take_replies(job, &mut pending, now)?;
            progress.add_replies(waiting - pending.len());
        }
    }

    fn send_requests(&mut self, job: &mut impl Job, pending: &mut VecDeque<Pending>, now: Instant) {
        while pending.len() < job.in_flight()
            && let sent = job.due().unwrap_or(now)
            && let Some(request) = job.next_request(now)
        {
            pending.push_back(self.send(request, sent));
        }
    }

    fn take_replies(
        &mut self,
        job: &mut impl Job,
        pending: &mut VecDeque<Pending>,
        now: Instant,
    ) -> Result<()> {
        let (mut sent, mut count) = (now, 0);
        while let Some(reply) = self.connection.next_frame()? {
            let oldest = pending.pop_front().context("a reply came for no request")?;
            oldest.check(&mut self.checker, &mut self.nodes, reply)?;
            if count > 0 && oldest.sent != sent {
                job.on_replies(sent..now, mem::take(&mut count));
            }
            (sent, count) = (oldest.sent, count + 1);
        }
        if count > 0 {
            job.on_replies(sent..now, count);
        }
        Ok(())
    }

    /// Stays positive, since negative xids have meanings of their own.
    fn next_xid(&mut self) -> i32 {
        self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
        self.last_xid
    }
}

impl Pending {
    fn check(&self, checker: &mut Checker, nodes: &mut Nodes, reply: &[u8]) -> Result<()> {
        checker
            .check(nodes, self.xid, self.request, reply)
            .with_context(|| format!("bad reply to {}", nodes.describe(self.request)))
    }
}

async fn handshake(connection: &mut Connection, ticket: &Ticket, seen: Zxid) -> Result<Ticket> {
    let request = ConnectRequest {
        protocol_version: 0,
        last_zxid_seen: seen,
        timeout_ms: SESSION_TIMEOUT_MS,
        session: ticket.session,
        password: Some(&ticket.password),
        read_only: Trailing(Some(false)),
    };
    put_frame(&mut connection.outbox, request);
    let response = connection.wait_for_frame().await?;
    let response = ConnectResponse::decode(response).map_err(BadReply::from)?;
    ensure!(response.timeout_ms > 0, BadReply::NoSession);
    Ok(Ticket {
        session: response.session,
        password: response.password.to_vec(),
    })
}
