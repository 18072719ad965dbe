//! A restore's writes, on their way from a member to its leader.

use bytes::BufMut;

use crate::codec::length;
use crate::{ANY_VERSION, Decode, Encode, OpCode, Parsed, Write, Zxid, invalid};

/// Ordinary writes, each with terms that no client can state. It becomes a multi, or a lone `setACL`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RestoreRequest<'a> {
    pub writes: Vec<Write<'a>>,
    /// One for each write.
    pub terms: Vec<RestoreTerms>,
}

records! {
    /// What the node must have, but for `Zxid::NONE` and `ANY_VERSION`, and what becomes of a counter.
    #[derive(Copy)]
    pub struct RestoreTerms {
        czxid: Zxid,
        version: i32,
        aversion: i32,
        /// As it is stored.
        cversion: i32,
        /// For a `setACL`: whether the node must have that ACL already.
        keeps_acl: bool,
        /// The counter that the write raises becomes at least this: the parent's `cversion` for a
        /// create, and the node's `version` or `aversion` for a `setData` or a `setACL`. A counter
        /// that has wrapped is the higher.
        floor: u32,
    }
}

impl RestoreTerms {
    pub const NONE: Self = Self {
        czxid: Zxid::NONE,
        version: ANY_VERSION,
        aversion: ANY_VERSION,
        cversion: ANY_VERSION,
        keeps_acl: false,
        floor: 0,
    };
}

impl<'a> Decode<'a> for RestoreRequest<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let ((mut rest, count), mut request) = (i32::parse(input)?, Self::default());
        for _ in 0..count {
            let (after, (opcode, terms)) = Decode::parse(rest)?;
            match opcode {
                OpCode::CREATE | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => {}
                OpCode::DELETE | OpCode::SET_DATA => {}
                // Java cannot apply this in a multi.
                OpCode::SET_ACL if count == 1 => {}
                _ => return invalid(input),
            }
            let (after, write) = Write::parse(opcode, after)?;
            request.writes.push(write);
            request.terms.push(terms);
            rest = after;
        }
        Ok((rest, request))
    }
}

impl Encode for RestoreRequest<'_> {
    fn encode(&self, out: &mut impl BufMut) {
        length(self.writes.len()).encode(out);
        for (write, terms) in self.writes.iter().zip(&self.terms) {
            ((write.opcode(), terms), write).encode(out);
        }
    }
}
