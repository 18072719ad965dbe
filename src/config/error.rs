//! Why a configuration stops the start.

use std::fmt::Display;

/// Names the file or variable, the key and the cause. The message never holds a secret's value.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    message: String,
    /// The key, if its value is of a kind that Java may pass over.
    pub(super) malformed: Option<String>,
}

impl ConfigError {
    pub(super) fn new(origin: &impl Display, cause: impl Display) -> Self {
        Self {
            message: format!("{origin}: {cause}"),
            malformed: None,
        }
    }
}
