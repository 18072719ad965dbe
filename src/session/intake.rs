//! Sorting a client's frames by where they are answered.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use jute::{Buffer, Decode, ErrorCode, OpCode, Read, RequestHeader, SessionId, Write};

use crate::tree::Credentials;

/// What a connection's session is to the other servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SessionKind {
    /// There are none.
    Standalone,
    Global,
    /// They do not know it. An upgradable one turns global with its first ephemeral node.
    Local {
        upgradable: bool,
    },
    /// They cannot be reached.
    ReadOnly,
}

pub struct Request {
    pub header: RequestHeader,
    pub body: Bytes,
    pub route: Route,
    pub received: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Answered by its transaction.
    Write,
    /// Passed on when nothing else is, and answered here once it is released.
    Barrier,
    /// Answered here, in a time that does not depend on the tree's shape.
    Quick,
    /// Answered here, before anything behind it goes ahead.
    Local,
    /// The same, but by the connection, outside every lock.
    Sasl,
    Refused(ErrorCode),
}

/// A write or a barrier, on its way from its connection.
#[derive(Debug, Clone)]
pub struct Submission {
    pub session: SessionId,
    pub header: RequestHeader,
    pub body: Bytes,
    pub credentials: Arc<Credentials>,
}

impl Request {
    /// `None` if the frame is too short for a header.
    #[inline]
    pub fn new(mut frame: Bytes, standing: &mut SessionKind, received: Instant) -> Option<Self> {
        let (header, body) = RequestHeader::split(&frame).ok()?;
        let route = match (header.opcode, *standing) {
            (OpCode::GET_DATA | OpCode::EXISTS | OpCode::PING, _) => Route::Quick,
            (OpCode::CLOSE_SESSION, SessionKind::Local { .. } | SessionKind::ReadOnly) => {
                Route::Barrier
            }
            (opcode, SessionKind::ReadOnly)
                if opcode == OpCode::SYNC || is_client_write(opcode) =>
            {
                Route::Refused(ErrorCode::NOT_READ_ONLY)
            }
            (OpCode::SYNC, _) if Read::decode(OpCode::SYNC, body).is_ok() => Route::Barrier,
            (opcode, _) if is_client_write(opcode) => route_write(opcode, body, standing),
            (OpCode::SASL, _) if Buffer::decode(body).is_ok() => Route::Sasl,
            _ => Route::Local,
        };
        frame.advance(frame.len() - body.len());
        Some(Self {
            header,
            body: frame,
            route,
            received,
        })
    }
}

fn route_write(opcode: OpCode, body: &[u8], standing: &mut SessionKind) -> Route {
    // As in Java, a malformed multi uses a zxid and any other malformed write does not.
    if *standing == SessionKind::Standalone && opcode == OpCode::MULTI {
        return Route::Write;
    }
    let Ok(write) = Write::decode(opcode, body) else {
        return Route::Refused(ErrorCode::MARSHALLING_ERROR);
    };
    match *standing {
        SessionKind::Standalone => return Route::Write,
        _ if let Some(error) = unfit_to_forward(&write) => return Route::Refused(error),
        SessionKind::Local { upgradable } if write.creates_ephemeral() => match upgradable {
            true => *standing = SessionKind::Global,
            false => return Route::Refused(ErrorCode::EPHEMERAL_ON_LOCAL_SESSION),
        },
        _ => {}
    }
    Route::Write
}

/// Writes that no client library sends and no leader accepts. Any leader is spared them.
fn unfit_to_forward(write: &Write) -> Option<ErrorCode> {
    let mut creates = write.operations().iter().filter_map(Write::as_create);
    match write {
        Write::Multi(_) if creates.any(|create| create.acl.is_none()) => {
            Some(ErrorCode::MARSHALLING_ERROR)
        }
        Write::CreateTtl(request) if !request.create.mode.has_ttl() && request.ttl_ms < 0 => {
            Some(ErrorCode::BAD_ARGUMENTS)
        }
        _ => None,
    }
}

fn is_client_write(opcode: OpCode) -> bool {
    Write::has_opcode(opcode) && !matches!(opcode, OpCode::CHECK | OpCode::CREATE_SESSION)
}
