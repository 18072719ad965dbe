//! The identifiers that every part of the protocol uses.

use std::fmt;

numbers! {
    /// A transaction's place in history: its leader's epoch, then a counter.
    pub struct Zxid(i64) {
        ZERO = 0,
        /// Stands where a message has no zxid to give.
        NONE = -1,
    }

    pub struct SessionId(i64) {
        /// Asks for a new session, or marks a transaction as the server's own.
        NONE = 0,
    }

    /// The N of `server.N`.
    pub struct ServerId(i64) {
        /// The candidate of a server that may not lead.
        NOBODY = i64::MIN,
    }

    /// The number of one leader's term.
    pub struct Epoch(i32) {
        NONE = -1,
    }
}

impl Epoch {
    /// The zxid between this epoch's transactions and all earlier ones. No transaction has it.
    pub fn start(self) -> Zxid {
        Zxid(i64::from(self.0) << 32)
    }
}

impl Zxid {
    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as i32)
    }

    pub fn counter(self) -> u32 {
        self.0 as u32
    }

    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Whether no transaction can lie between the two, as far as their numbers show.
    pub fn follows(self, previous: Self) -> bool {
        self == previous.next() || (self > previous && self.counter() == 1)
    }
}

impl fmt::Display for Zxid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
