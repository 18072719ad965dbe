//! How a subcommand fails.

/// ZooKeeper's exit codes.
pub const UNEXPECTED_ERROR: u8 = 1;
pub const BAD_CONFIGURATION: u8 = 2;
pub const BAD_DATA_DIRECTORY: u8 = 3;
pub const NO_ADMIN_SERVER: u8 = 4;
pub const NO_ELECTION_PORT: u8 = 14;

/// Our own. The ensemble serves, but not every member is healthy, or has done its part.
pub const DEGRADED: u8 = 5;
/// No quorum serves.
pub const DOWN: u8 = 6;
pub const TREES_DIFFER: u8 = 7;
/// A restore has left something newer in place.
pub const NEWER_KEPT: u8 = 8;

/// An exit code, and the error to log before the process ends.
pub struct ExitError(pub u8, pub anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for ExitError {
    fn from(cause: E) -> Self {
        Self(UNEXPECTED_ERROR, cause.into())
    }
}

pub fn bad_configuration(cause: impl Into<anyhow::Error>) -> ExitError {
    ExitError(BAD_CONFIGURATION, cause.into())
}

pub fn bad_data(cause: anyhow::Error) -> ExitError {
    ExitError(BAD_DATA_DIRECTORY, cause)
}
