//! A connection's first exchange: the `ConnectRequest` that opens or resumes a session.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use jute::{
    ConnectRequest, ConnectResponse, Decode, FrameDecoder, FrameError, Malformed, SessionId, Touch,
    Trailing, WireOptions, Zxid, put_frame,
};
use tokio::sync::oneshot;
use tokio_util::codec::Decoder;

use super::connection::Connection;
use crate::config::ClientConfig;

/// A `ConnectRequest` has 45 bytes.
const MAX_HANDSHAKE_BYTES: usize = 4 << 10;

pub type Password = [u8; 16];

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(
        "it asks for tracing, which is not served; turn off ClickHouse's pass_opentelemetry_tracing_context"
    )]
    Tracing,
    #[error("its handshake has the unknown protocol version {0}")]
    UnknownVersion(i32),
    #[error("its handshake is malformed: {0}")]
    Malformed(Malformed),
}

impl HandshakeError {
    fn of(frame: &[u8], cause: Malformed) -> Self {
        match (WireOptions::decode(frame), i32::decode(frame)) {
            (_, Ok(WireOptions::TRACING_VERSION)) => Self::Tracing,
            (Err(Malformed::Invalid), Ok(version)) => Self::UnknownVersion(version),
            _ => Self::Malformed(cause),
        }
    }
}

/// A connection that waits for its `ConnectResponse`. Dropping this closes it with none.
pub struct PendingConnect {
    pub peer: IpAddr,
    pub options: WireOptions,
    pub last_zxid_seen: Zxid,
    /// `NONE` asks for a new session.
    pub session: SessionId,
    /// `None` if what the client has sent is not as long as a password.
    pub password: Option<Password>,
    /// The negotiated session timeout.
    pub timeout_ms: i32,
    /// Whether the client accepts a read-only server. `None` if its library predates those.
    pub read_only: Option<bool>,
    /// When the server took it up. Whatever the leader says of the session is no older.
    pub began: Option<Instant>,
    reply: oneshot::Sender<HandshakeReply>,
}

pub struct HandshakeReply {
    pub frame: Vec<u8>,
    /// `None` if the frame says that the session has expired.
    pub connection: Option<Arc<Connection>>,
}

impl PendingConnect {
    /// Takes the handshake's frame from a connection's first bytes, once it is whole.
    pub fn take_frame(input: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        WireOptions::correct_handshake_length(input);
        FrameDecoder::new(MAX_HANDSHAKE_BYTES).decode(input)
    }

    pub fn decode(
        frame: &[u8],
        peer: IpAddr,
        limits: &ClientConfig,
    ) -> Result<(Self, oneshot::Receiver<HandshakeReply>), HandshakeError> {
        let request = ConnectRequest::decode(frame).map_err(|it| HandshakeError::of(frame, it))?;
        let (reply, receiver) = oneshot::channel();
        let (shortest, longest) = (limits.min_session_timeout_ms, limits.max_session_timeout_ms);
        let connect = Self {
            peer,
            options: request.options,
            last_zxid_seen: request.last_zxid_seen,
            session: request.session,
            password: request.password.and_then(|it| it.try_into().ok()),
            timeout_ms: request.timeout_ms.clamp(shortest, longest),
            read_only: request.read_only.0,
            began: None,
            reply,
        };
        Ok((connect, receiver))
    }

    pub fn touch(&self) -> Touch {
        Touch {
            session: self.session,
            timeout_ms: self.timeout_ms,
        }
    }

    /// Says whether the client is still there.
    pub fn accept(self, connection: Arc<Connection>, password: Password, read_only: bool) -> bool {
        self.respond(Some(connection), password, read_only)
    }

    pub fn refuse_as_expired(mut self) {
        (self.session, self.timeout_ms) = (SessionId::NONE, 0);
        self.respond(None, Password::default(), false);
    }

    fn respond(
        self,
        connection: Option<Arc<Connection>>,
        password: Password,
        read_only: bool,
    ) -> bool {
        let response = ConnectResponse {
            protocol_version: self.options.protocol_version(),
            timeout_ms: self.timeout_ms,
            session: self.session,
            password: &password,
            read_only: Trailing(self.read_only.map(|_| read_only)),
        };
        let mut frame = Vec::new();
        put_frame(&mut frame, response);
        self.reply
            .send(HandshakeReply { frame, connection })
            .is_ok()
    }
}
