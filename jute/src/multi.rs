//! The lists of operations in `multi` and `multiRead`.

use bytes::BufMut;

use crate::codec::invalid;
use crate::{Decode, Encode, ErrorCode, OpCode, Parsed, Read, Write};

records! {
    /// Precedes each operation and each result, and ends their list.
    #[derive(Copy)]
    pub struct MultiHeader {
        opcode: OpCode,
        done: bool,
        error: ErrorCode,
    }
}

impl MultiHeader {
    pub const END: Self = Self {
        opcode: OpCode::ERROR,
        done: true,
        error: ErrorCode(-1),
    };

    pub fn success(opcode: OpCode) -> Self {
        Self {
            opcode,
            done: false,
            error: ErrorCode::OK,
        }
    }

    /// A whole failed result: it holds its code twice.
    pub fn failure(error: ErrorCode) -> (Self, ErrorCode) {
        (
            Self {
                opcode: OpCode::ERROR,
                done: false,
                error,
            },
            error,
        )
    }
}

/// Lists do not nest, which also bounds the parser's depth.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Multi<T>(pub Vec<T>);

macro_rules! multi_of {
    ($operation:ident: $($allowed:ident)|*) => {
        impl<'a> Decode<'a> for Multi<$operation<'a>> {
            fn parse(mut input: &'a [u8]) -> Parsed<'a, Self> {
                let mut operations = Vec::new();
                loop {
                    let (rest, header) = MultiHeader::parse(input)?;
                    if header.done {
                        return Ok((rest, Self(operations)));
                    }
                    if !matches!(header.opcode, $(OpCode::$allowed)|*) {
                        return invalid(input);
                    }
                    let (rest, operation) = $operation::parse(header.opcode, rest)?;
                    operations.push(operation);
                    input = rest;
                }
            }
        }

        impl Encode for Multi<$operation<'_>> {
            fn encode(&self, out: &mut impl BufMut) {
                for operation in &self.0 {
                    let opcode = operation.opcode();
                    MultiHeader { opcode, done: false, ..MultiHeader::END }.encode(out);
                    operation.encode(out);
                }
                MultiHeader::END.encode(out);
            }
        }
    };
}

multi_of!(Write: CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL | DELETE | SET_DATA | CHECK);
multi_of!(Read: GET_DATA | GET_CHILDREN);
