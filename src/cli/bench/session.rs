//! One client session: it keeps a pipeline of requests full and has every reply checked.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jute::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, OpCode, RequestHeader, SessionId,
    Trailing, Zxid, put_frame,
};

use super::check::{BadReply, Checker};
use super::connection::Connection;
use super::nodes::{Nodes, Request};
use super::options::Options;
use super::progress::Progress;

/// The most that a server with the usual tick allows.
const SESSION_TIMEOUT_MS: i32 = 40_000;

/// One session's share of a phase.
pub trait Job: Send + 'static {
    /// The request to send now, or `None` once the job is over.
    fn next_request(&mut self, now: Instant) -> Option<Request>;

    fn on_reply(&mut self, _sent: Instant, _now: Instant) {}
}

struct Pending {
    xid: i32,
    request: Request,
    sent: Instant,
}

pub struct Session {
    pub address: String,
    connection: Connection,
    nodes: Nodes,
    checker: Checker,
    in_flight: usize,
    last_xid: i32,
}

impl Session {
    pub async fn open(address: &str, options: &Options) -> Result<Self> {
        let mut connection = Connection::open(address, options.timeout).await?;
        handshake(&mut connection)
            .await
            .context("got no session (is the server serving, and is maxClientCnxns enough?)")?;
        Ok(Self {
            address: address.to_owned(),
            connection,
            nodes: Nodes::new(&options.root, options.value_size as usize),
            checker: Checker::default(),
            in_flight: options.in_flight.into(),
            last_xid: 0,
        })
    }

    /// Sends one request, and returns the body of its reply or the server's refusal.
    pub async fn call(
        &mut self,
        opcode: OpCode,
        request: impl Encode,
    ) -> Result<Result<Vec<u8>, ErrorCode>> {
        let xid = self.next_xid();
        let header = RequestHeader { xid, opcode };
        put_frame(&mut self.connection.outbox, (header, request));
        let reply = self.connection.wait_for_frame().await?;
        Ok(
            match self
                .checker
                .check_header(xid, &reply)
                .context("bad reply")?
            {
                (ErrorCode::OK, body) => Ok(body.to_vec()),
                (error, _) => Err(error),
            },
        )
    }

    /// Like `call`, for a request that must succeed.
    pub async fn require(&mut self, opcode: OpCode, request: impl Encode) -> Result<Vec<u8>> {
        let outcome = self.call(opcode, request).await?;
        outcome.map_err(BadReply::Refused).context("bad reply")
    }

    /// Runs until the job is over or interrupted, and every request has its reply. Each batch
    /// costs one socket write, one socket read and one reading of the clock.
    pub async fn run(&mut self, job: &mut impl Job, progress: &Progress) -> Result<()> {
        let mut pending = VecDeque::with_capacity(self.in_flight);
        let mut now = Instant::now();
        loop {
            if !progress.is_interrupted() {
                self.send_requests(job, &mut pending, now);
            }
            let waiting = pending.len();
            if waiting == 0 {
                return Ok(());
            }
            self.connection.exchange().await?;
            now = Instant::now();
            self.take_replies(job, &mut pending, now)?;
            progress.add_replies(waiting - pending.len());
        }
    }

    fn send_requests(&mut self, job: &mut impl Job, pending: &mut VecDeque<Pending>, now: Instant) {
        while pending.len() < self.in_flight
            && let Some(request) = job.next_request(now)
        {
            let xid = self.next_xid();
            self.nodes
                .put_request(&mut self.connection.outbox, xid, request);
            pending.push_back(Pending {
                xid,
                request,
                sent: now,
            });
        }
    }

    fn take_replies(
        &mut self,
        job: &mut impl Job,
        pending: &mut VecDeque<Pending>,
        now: Instant,
    ) -> Result<()> {
        while let Some(reply) = self.connection.next_frame()? {
            let Pending { xid, request, sent } =
                pending.pop_front().context("a reply came for no request")?;
            self.checker
                .check(&mut self.nodes, xid, request, reply)
                .with_context(|| format!("bad reply to {}", self.nodes.describe(request)))?;
            job.on_reply(sent, now);
        }
        Ok(())
    }

    /// Stays positive, since negative xids have meanings of their own.
    fn next_xid(&mut self) -> i32 {
        self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
        self.last_xid
    }
}

async fn handshake(connection: &mut Connection) -> Result<()> {
    let request = ConnectRequest {
        protocol_version: 0,
        last_zxid_seen: Zxid::ZERO,
        timeout_ms: SESSION_TIMEOUT_MS,
        session: SessionId::NONE,
        password: Some(&[0; 16]),
        read_only: Trailing(Some(false)),
    };
    put_frame(&mut connection.outbox, request);
    let response = connection.wait_for_frame().await?;
    let granted_ms = ConnectResponse::decode(&response)?.timeout_ms;
    ensure!(granted_ms > 0, "the server refused it");
    Ok(())
}
