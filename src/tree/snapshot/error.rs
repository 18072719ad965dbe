//! What can go wrong as a whole tree is written or read.

use std::io;

use jute::Malformed;

use crate::tree::StorageError;

/// Why a snapshot could not be written or read. Only `Storage` is a fault of this server.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the snapshot is invalid: {0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl TransferError {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }
}

impl From<Malformed> for TransferError {
    fn from(cause: Malformed) -> Self {
        Self::Invalid(cause.to_string())
    }
}
