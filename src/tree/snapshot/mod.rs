//! The whole tree at once: writing a snapshot, building a tree from one, and scans for the tools.

mod dump;
mod import;
mod scan;

pub use dump::{TransferError, dump};
pub use import::Import;
pub use scan::{all_acls, root_acl, sessions, verify, walk};
