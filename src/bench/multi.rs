//! Multis, without a list of operations or results to allocate.

use bytes::BufMut;
use jute::{Decode, Encode, ErrorCode, MultiHeader, OpCode};

use super::check::BadReply;

/// The body of a multi.
#[derive(Default)]
pub struct Operations(Vec<u8>);

impl Operations {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn push(&mut self, opcode: OpCode, operation: impl Encode) {
        let header = MultiHeader {
            opcode,
            done: false,
            ..MultiHeader::END
        };
        (header, operation).encode(&mut self.0);
    }
}

impl Encode for Operations {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_slice(&self.0);
        MultiHeader::END.encode(out);
    }
}

/// Requires `count` successes of one kind, and hands each to `check` with its index.
pub fn check_results<'a, T: Decode<'a>>(
    mut body: &'a [u8],
    opcode: OpCode,
    count: usize,
    mut check: impl FnMut(usize, T) -> Result<(), BadReply>,
) -> Result<(), BadReply> {
    for index in 0..count {
        let (header, rest) = MultiHeader::split(body)?;
        if header != MultiHeader::success(opcode) {
            return Err(first_failure(body).map_or(BadReply::WrongResults, BadReply::Refused));
        }
        let (result, rest) = T::split(rest)?;
        check(index, result)?;
        body = rest;
    }
    if !MultiHeader::decode(body)?.done {
        return Err(BadReply::WrongResults);
    }
    Ok(())
}

/// The operations before the one that failed have the code `OK`.
fn first_failure(mut body: &[u8]) -> Option<ErrorCode> {
    loop {
        let ((header, error), rest) = <(MultiHeader, ErrorCode)>::split(body).ok()?;
        match (header.opcode, error) {
            (OpCode::ERROR, ErrorCode::OK) => body = rest,
            (OpCode::ERROR, _) => return Some(error),
            _ => return None,
        }
    }
}
