//! The threads that wait for the disk: for the log, for the tree, for the history, and for the scrub.

mod file_check;
mod history;
mod log;
mod scrub;
mod write_behind;

pub use file_check::{FileCheck, at_low_priority};
pub use history::{HistoryThread, HistoryWork};
pub use log::{LogAppender, LogJob, LogProgress, LogQueue};
pub use scrub::run_scrub;
pub use write_behind::run_write_behind;
