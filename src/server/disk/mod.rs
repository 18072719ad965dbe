//! The two threads that wait for the disk: one for the log, and one for the tree.

mod log;
mod write_behind;

pub use log::{LogAppender, LogJob, LogProgress, LogQueue};
pub use write_behind::run_write_behind;
