//! The two identifiers that every part of the protocol uses.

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
}

impl Zxid {
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// Whether no transaction can lie between the two, as far as their numbers show.
    pub fn follows(self, previous: Self) -> bool {
        self == previous.next() || (self > previous && self.0 as u32 == 1)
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
