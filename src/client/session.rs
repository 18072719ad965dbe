//! A client's session, as in Java's `ClientCnxn`: the handshake, and requests whose replies come in order.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jute::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, Malformed, OpCode, ReplyHeader,
    RequestHeader, SessionId, Trailing, Zxid, put_frame,
};

use super::socket::FramedSocket;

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

/// The zxid and the body of a reply, if its request succeeded.
pub type Reply<'a> = Result<(Zxid, &'a [u8]), BadReply>;

pub struct Session {
    pub address: String,
    socket: FramedSocket,
    id: SessionId,
    password: Vec<u8>,
    order: ReplyOrder,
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
        let mut socket = FramedSocket::open(address, timeout).await?;
        let (id, password) = handshake(&mut socket, SessionId::NONE, &[0; 16], Zxid::ZERO)
            .await
            .context("got no session (is the server serving, and is maxClientCnxns enough?)")?;
        Ok(Self {
            address: address.to_owned(),
            socket,
            id,
            password,
            order: ReplyOrder::default(),
        })
    }

    /// Resumes the session on a new connection. The requests in flight get no reply.
    pub async fn resume(&mut self, address: &str) -> Result<()> {
        let mut socket = FramedSocket::open(address, self.socket.timeout).await?;
        handshake(&mut socket, self.id, &self.password, self.last_zxid()).await?;
        (self.socket, self.address) = (socket, address.to_owned());
        self.order.answered_xid = self.order.sent_xid;
        Ok(())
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
        let (expected, found) = (advance(&mut self.answered_xid), header.xid);
        if found != expected {
            return Err(BadReply::OutOfOrder { expected, found });
        }
        let (before, now) = (self.last_zxid, header.zxid);
        self.last_zxid = before.max(now);
        match header.error {
            ErrorCode::OK if now < before => Err(BadReply::ZxidWentBack { before, now }),
            ErrorCode::OK => Ok((now, body)),
            // Some errors carry no zxid, and their code says more than a zxid that went back.
            error => Err(BadReply::Refused(error)),
        }
    }
}

/// An xid stays positive, since negative ones have meanings of their own.
fn advance(xid: &mut i32) -> i32 {
    *xid = xid.checked_add(1).unwrap_or(1);
    *xid
}

async fn handshake(
    socket: &mut FramedSocket,
    session: SessionId,
    password: &[u8],
    last_zxid_seen: Zxid,
) -> Result<(SessionId, Vec<u8>)> {
    let request = ConnectRequest {
        protocol_version: 0,
        last_zxid_seen,
        timeout_ms: SESSION_TIMEOUT_MS,
        session,
        password: Some(password),
        read_only: Trailing(Some(false)),
    };
    put_frame(&mut socket.outbox, request);
    let response = socket.wait_for_frame().await?;
    let response = ConnectResponse::decode(response).map_err(BadReply::from)?;
    ensure!(response.timeout_ms > 0, BadReply::NoSession);
    Ok((response.session, response.password.to_vec()))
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
