//! What the tree needs from a store: ordered records, and batches that land whole.

use std::fmt::Display;
use std::ops::ControlFlow;

/// The store failed or holds damage. The server cannot go on.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StorageError(String);

impl StorageError {
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    pub(super) fn bad_record(key: &[u8]) -> Self {
        Self(format!(
            "the tree's record \"{}\" is missing or malformed",
            key.escape_ascii()
        ))
    }
}

/// Takes a key and its value, and says whether it wants more.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, StorageError> + 'a;

/// Keys with their new values, in the order of writing. `None` deletes.
pub type Batch = Vec<(Vec<u8>, Option<Vec<u8>>)>;

pub trait Records {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError>;

    /// The values in the order of the keys. A store may find them sooner than one by one.
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, StorageError> {
        keys.iter().map(|key| self.get(key)).collect()
    }

    /// Visits the keys with this prefix in order, starting at `from`. No batch is seen in part.
    fn scan_from(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visitor,
    ) -> Result<(), StorageError>;
}

pub trait Storage: Records + Send + Sync {
    /// Tells this tree from the others that the server has had.
    fn number(&self) -> u64;

    /// The records as they are now, whatever is written later.
    fn snapshot(&self) -> Box<dyn Records + '_>;

    /// For operators: each with its name and meaning.
    fn gauges(&self) -> Vec<(&'static str, &'static str, u64)> {
        Vec::new()
    }

    /// Returns once the batch is durable. A crash leaves all of it or none.
    fn write(&self, batch: Batch) -> Result<(), StorageError>;
}

impl dyn Records + '_ {
    /// Visits every record with this prefix.
    pub(super) fn scan(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        self.scan_from(prefix, prefix, &mut |key, value| {
            visit(key, value).map(ControlFlow::Continue)
        })
    }
}
