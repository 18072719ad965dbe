//! The whole tree at once: writing a snapshot, building a tree from one, and scans for the tools.

mod consistency;
mod copy;
mod dump;
mod error;
mod fingerprints;
mod import;
mod scan;
#[cfg(test)]
mod tests;
mod totals;

pub use consistency::{ConsistencyCheck, verify};
pub use copy::{RecordReceiver, send_records};
pub use dump::dump;
pub use error::TransferError;
pub use fingerprints::{BucketSums, Fingerprint, GROUP_LEVELS, GROUP_PARTS};
pub use import::Import;
pub use scan::{all_acls, root_acl};
pub use totals::SnapshotTotals;
