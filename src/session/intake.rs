//! Sorting a client's frames by where they are answered.

use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use jute::{Decode, OpCode, RequestHeader, SessionId, Write};

use crate::tree::Credentials;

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
    /// Answered here, in a time that does not depend on the tree's shape.
    Quick,
    /// Answered here, before anything behind it goes ahead.
    Local,
}

/// A write on its way to become a transaction.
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
    pub fn new(mut frame: Bytes, received: Instant) -> Option<Self> {
        let (header, body) = RequestHeader::split(&frame).ok()?;
        let route = match header.opcode {
            OpCode::GET_DATA | OpCode::EXISTS | OpCode::PING => Route::Quick,
            // As in Java, a malformed multi uses a zxid and any other malformed write does not.
            OpCode::MULTI => Route::Write,
            opcode if is_client_write(opcode) && Write::decode(opcode, body).is_ok() => {
                Route::Write
            }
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

pub fn is_client_write(opcode: OpCode) -> bool {
    Write::has_opcode(opcode) && !matches!(opcode, OpCode::CHECK | OpCode::CREATE_SESSION)
}
