//! The whole tree at once: writing a snapshot, building a tree from one, and scans for the tools.

mod consistency;
mod copy;
mod dump;
mod import;
mod scan;
#[cfg(test)]
mod tests;

pub use consistency::verify;
pub use copy::{RecordReceiver, send_records};
pub use dump::{TransferError, dump};
pub use import::Import;
pub use scan::{all_acls, root_acl, sessions, walk};
