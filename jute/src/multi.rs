//! The lists of operations in `multi` and `multiRead`.

use crate::{ErrorCode, OpCode};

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
        let header = Self::success(OpCode::ERROR);
        (Self { error, ..header }, error)
    }
}

/// Lists do not nest, which also bounds the parser's depth.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Multi<T>(pub Vec<T>);
