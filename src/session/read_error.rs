//! Why a read has no reply yet, or only an error.

use jute::{ErrorCode, Malformed};

use crate::tree::Unloaded;

pub enum ReadError {
    Refused(ErrorCode),
    Unloaded,
    /// The read waits for the connection's next turn: this one has looked at enough nodes, or the
    /// fan-out has yet to reach the place of a new watch.
    NextTurn,
    /// The budget lacks room for an outbox of this many bytes.
    NoRoom(usize),
}

impl From<ErrorCode> for ReadError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl From<Malformed> for ReadError {
    fn from(_: Malformed) -> Self {
        Self::Refused(ErrorCode::MARSHALLING_ERROR)
    }
}

impl From<Unloaded> for ReadError {
    fn from(_: Unloaded) -> Self {
        Self::Unloaded
    }
}
