//! Why a configuration stops the start.

use super::sources::Origin;

/// Names the file or variable, the key and the cause. It never holds a secret's value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(origin: &Origin, cause: impl std::fmt::Display) -> Self {
        Self(format!("{origin}: {cause}"))
    }
}
