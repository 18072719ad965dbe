//! A client's session, as in Java's `ClientCnxn`: the handshake, and requests whose replies come in order.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BufMut;
use jute::{
    AuthRequest, Buffer, ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, Malformed,
    OpCode, ReplyHeader, RequestHeader, SessionId, Trailing, Zxid, put_frame,
};

use super::dialler::{Dialler, split_address};
use super::socket::FramedSocket;
use crate::auth::sasl::{ClientLogin, SaslStep};

/// The most that a server with the usual tick allows.
const SESSION_TIMEOUT_MS: i32 = 40_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadReply {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has xid {found}, but {expected} is next")]
    OutOfOrder { expected: i32, found: i32 },
    #[error("its zxid went back from {before} to {now}")]
    ZxidWentBack { before: Zxid, now: Zxid },
    #[error("it has error code {}", .0.0)]
    Refused(ErrorCode),
    #[error("the server refused the session")]
    NoSession,
}

/// Trying again, or another server, will not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AuthFailed(String);

impl AuthFailed {
    pub(super) fn of_id() -> Self {
        Self("the server has refused an id; check that it has that scheme".into())
    }
}

/// The zxid and the body of a reply, if its request succeeded.
pub type Reply<'a> = Result<(Zxid, &'a [u8]), BadReply>;

pub struct Session {
    pub address: String,
    pub(super) socket: FramedSocket,
    pub(super) terms: SessionTerms,
    order: ReplyOrder,
}

/// What a client asks for in the handshake, or what the server has granted.
#[derive(Clone)]
pub(super) struct SessionTerms {
    pub id: SessionId,
    pub password: Vec<u8>,
    pub timeout_ms: i32,
    pub is_read_only: bool,
}

impl SessionTerms {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unsigned_abs().into())
    }
}

impl Default for SessionTerms {
    fn default() -> Self {
        Self {
            id: SessionId::NONE,
            password: vec![0; 16],
            timeout_ms: SESSION_TIMEOUT_MS,
            is_read_only: false,
        }
    }
}

/// The body of a request, encoded already.
pub(super) struct Raw<'a>(pub &'a [u8]);

impl Encode for Raw<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_slice(self.0);
    }
}

#[derive(Default)]
struct ReplyOrder {
    sent_xid: i32,
    answered_xid: i32,
    last_zxid: Zxid,
}

impl Session {
    /// The server counts as failed once it has been silent for `timeout`.
    pub async fn open(address: &str, timeout: Duration) -> Result<Self> {
        Self::open_with(&Dialler::default(), address, timeout).await
    }

    pub async fn open_with(dialler: &Dialler, address: &str, timeout: Duration) -> Result<Self> {
        let socket = FramedSocket::new(dialler.dial(address, timeout).await?, timeout);
        let session = Self::start(socket, address, SessionTerms::default(), Zxid::ZERO).await;
        session.context("got no session (is the server serving, and is maxClientCnxns enough?)")
    }

    /// Resumes the session on a new plain connection. The requests in flight get no reply.
    pub async fn resume(&mut self, address: &str) -> Result<()> {
        let timeout = self.socket.timeout;
        let socket = FramedSocket::new(Dialler::default().dial(address, timeout).await?, timeout);
        let resumed = Self::start(socket, address, self.terms.clone(), self.last_zxid()).await?;
        (self.socket, self.address) = (resumed.socket, resumed.address);
        self.order.answered_xid = self.order.sent_xid;
        Ok(())
    }

    /// Makes the handshake. A session that has expired gives [`BadReply::NoSession`].
    pub(super) async fn start(
        mut socket: FramedSocket,
        address: &str,
        asked: SessionTerms,
        last_zxid: Zxid,
    ) -> Result<Self> {
        let request = ConnectRequest {
            options: Default::default(),
            last_zxid_seen: last_zxid,
            timeout_ms: asked.timeout_ms,
            session: asked.id,
            password: Some(&asked.password),
            read_only: Trailing(Some(asked.is_read_only)),
        };
        put_frame(&mut socket.outbox, request);
        let response = socket.wait_for_frame().await?;
        let response = ConnectResponse::decode(response).map_err(BadReply::from)?;
        ensure!(response.timeout_ms > 0, BadReply::NoSession);
        Ok(Self {
            address: address.to_owned(),
            terms: SessionTerms {
                id: response.session,
                password: response.password.to_vec(),
                timeout_ms: response.timeout_ms,
                is_read_only: response.read_only.0.unwrap_or_default(),
            },
            socket,
            order: ReplyOrder {
                last_zxid,
                ..ReplyOrder::default()
            },
        })
    }

    /// Runs SASL, before any other request. A failure to prove either end is an [`AuthFailed`].
    pub async fn log_in(&mut self, login: &ClientLogin) -> Result<()> {
        let failed = |cause: &dyn Display| AuthFailed(format!("SASL has failed: {cause:#}"));
        let exchange = login.begin(split_address(&self.address)?.0).await;
        let mut challenge = Vec::new();
        loop {
            let step = exchange.step(challenge).await.map_err(|it| failed(&it))?;
            let (token, is_last) = match step {
                SaslStep::Send(token) => (token, false),
                SaslStep::Done(Some(token), _) => (token, true),
                SaslStep::Done(None, _) => return Ok(()),
            };
            let refused = "the server has refused the login; check the JAAS file, and see its log";
            let reply = self.call_with_error_code(OpCode::SASL, &*token).await?;
            challenge = match reply {
                (ErrorCode::OK, _) if is_last => return Ok(()),
                (ErrorCode::OK, body) if let Ok(Some(token)) = Buffer::decode(body) => token.into(),
                _ => bail!(failed(&refused)),
            };
        }
    }

    /// Adds an id, while no request is in flight. A refusal is an [`AuthFailed`].
    pub async fn add_auth(&mut self, scheme: &str, credential: Buffer<'_>) -> Result<()> {
        let request = AuthRequest {
            unused_type: 0,
            scheme: Some(scheme.into()),
            credential,
        };
        let (error, _) = self.call_with_error_code(OpCode::AUTH, request).await?;
        ensure!(error == ErrorCode::OK, AuthFailed::of_id());
        Ok(())
    }

    /// Sends one request of any kind, and returns its reply's code and body, whatever they are.
    pub async fn call_with_error_code(
        &mut self,
        opcode: OpCode,
        request: impl Encode,
    ) -> Result<(ErrorCode, &[u8])> {
        self.send(opcode, request);
        let (header, body) = self.wait_for_message().await?;
        Ok((header.error, body))
    }

    /// Ends the session. If that fails, the session expires instead.
    pub async fn close(mut self) {
        let _ = self.call_with_error_code(OpCode::CLOSE_SESSION, ()).await;
    }

    pub fn last_zxid(&self) -> Zxid {
        self.order.last_zxid
    }

    /// Queues a request, which goes out as soon as the session waits for anything.
    #[inline]
    pub fn send(&mut self, opcode: OpCode, request: impl Encode) {
        let xid = advance(&mut self.order.sent_xid);
        let header = RequestHeader { xid, opcode };
        put_frame(&mut self.socket.outbox, (header, request));
    }

    /// For a ping or an `addauth`, whose reply has an xid of its own and may come out of turn.
    pub(super) fn send_with_xid(&mut self, xid: i32, opcode: OpCode, request: impl Encode) {
        put_frame(
            &mut self.socket.outbox,
            (RequestHeader { xid, opcode }, request),
        );
    }

    /// The next reply or event. Cancelling loses nothing.
    pub(super) async fn wait_for_message(&mut self) -> Result<(ReplyHeader, &[u8])> {
        let (header, body) = ReplyHeader::split(self.socket.wait_for_frame().await?)?;
        if header.xid >= 0 {
            self.order.check_xid(header)?;
        }
        Ok((header, body))
    }

    /// Sends what is queued, and returns once more bytes have come in. Cancelling loses nothing.
    pub fn exchange(&mut self) -> impl Future<Output = Result<()>> {
        self.socket.exchange()
    }

    /// The reply to the oldest request, if all its bytes have already come in.
    #[inline]
    pub fn next_reply(&mut self) -> Result<Option<Reply<'_>>> {
        let frame = self.socket.next_frame()?;
        Ok(frame.map(|frame| self.order.check(frame)))
    }

    pub async fn wait_for_reply(&mut self) -> Result<Reply<'_>> {
        Ok(self.order.check(self.socket.wait_for_frame().await?))
    }

    /// The next frame, which the caller knows to be a watch event. Elsewhere an event is a bad reply.
    pub async fn wait_for_event(&mut self) -> Result<&[u8]> {
        self.socket.wait_for_frame().await
    }

    /// Sends one request, and returns the body of its reply or the server's error code.
    pub async fn call(
        &mut self,
        opcode: OpCode,
        request: impl Encode,
    ) -> Result<Result<&[u8], ErrorCode>> {
        self.send(opcode, request);
        match self.wait_for_reply().await? {
            Err(BadReply::Refused(error)) => Ok(Err(error)),
            reply => Ok(Ok(reply.context("bad reply")?.1)),
        }
    }

    /// Like `call`, for a request that must succeed.
    pub async fn require(&mut self, opcode: OpCode, request: impl Encode) -> Result<&[u8]> {
        self.send(opcode, request);
        Ok(self.wait_for_reply().await?.context("bad reply")?.1)
    }
}

impl ReplyOrder {
    #[inline]
    fn check<'a>(&mut self, frame: &'a [u8]) -> Reply<'a> {
        let (header, body) = ReplyHeader::split(frame)?;
        let (before, now) = (self.last_zxid, header.zxid);
        self.check_xid(header)?;
        match header.error {
            ErrorCode::OK if now < before => Err(BadReply::ZxidWentBack { before, now }),
            ErrorCode::OK => Ok((now, body)),
            // Some errors carry no zxid, and their code says more than a zxid that went back.
            error => Err(BadReply::Refused(error)),
        }
    }

    /// Notes the zxid too.
    #[inline]
    fn check_xid(&mut self, header: ReplyHeader) -> Result<(), BadReply> {
        let (expected, found) = (advance(&mut self.answered_xid), header.xid);
        if found != expected {
            return Err(BadReply::OutOfOrder { expected, found });
        }
        self.last_zxid = self.last_zxid.max(header.zxid);
        Ok(())
    }
}

/// An xid stays positive, since negative ones have meanings of their own.
fn advance(xid: &mut i32) -> i32 {
    *xid = xid.checked_add(1).unwrap_or(1);
    *xid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_must_be_whole_and_have_the_next_xid_no_earlier_zxid_and_no_error() {
        let mut order = ReplyOrder::default();
        let mut fault = |xid, zxid, error, length| {
            let frame = ReplyHeader { xid, zxid, error }.to_bytes();
            order.check(&frame[..length]).err()
        };
        let (before, now, ok) = (Zxid(20), Zxid(19), ErrorCode::OK);
        for length in 0..16 {
            assert_eq!(fault(1, now, ok, length), Some(Malformed::Truncated.into()));
        }
        assert_eq!(fault(1, before, ok, 16), None);
        assert_eq!(
            fault(2, now, ok, 16),
            Some(BadReply::ZxidWentBack { before, now })
        );
        let (error, expected, found) = (ErrorCode::UNIMPLEMENTED, 4, 5);
        assert_eq!(
            fault(3, Zxid::NONE, error, 16),
            Some(BadReply::Refused(error))
        );
        assert_eq!(
            fault(found, before, ok, 16),
            Some(BadReply::OutOfOrder { expected, found })
        );
    }
}
