//! The tree of znodes (Java's `DataTree`). Nothing here names a disk.
//!
//! One [`TreeWriter`] stages transactions over the published tree, publishes them once they are
//! committed, and hands them to storage a [`FlushBatch`] at a time. Any thread reads the published
//! tree through a [`View`].

mod acl;
mod acl_index;
mod acl_table;
mod checks;
mod credentials;
mod identity_set;
pub mod ids;
mod image;
mod initial;
mod ip;
mod keys;
mod memory;
mod node;
mod node_pool;
pub mod path;
mod snapshot;
mod state;
mod storage;
mod summary;
#[cfg(test)]
mod tests;
mod txn;
pub mod undo;

pub use acl::{Acl, spell_without_hash};
pub use checks::run_check;
pub use credentials::Credentials;
pub use image::{ImageReader, NodeImage, Subtree};
pub use initial::initialize;
pub use memory::MemoryStorage;
pub use node::{Data, Lifetime, Node};
pub use snapshot::{
    BucketSums, ConsistencyCheck, Fingerprint, GROUP_LEVELS, GROUP_PARTS, Import, RecordReceiver,
    SnapshotTotals, TransferError, all_acls, dump, root_acl, send_records, verify,
};
pub use state::{
    ChangeNumber, Fetch, Fetched, FlushBatch, Loads, Missing, NameList, NodeEvent,
    ObsoleteVersions, Published, Tree, Unloaded, VersionPin, View,
};
pub use storage::{Batch, BatchWriter, Records, Storage, StorageError, Visitor};
pub use summary::{Summary, stored_zxid, summary};
pub use txn::{
    CHANGES_PER_LOCK, CLOSING, ChangeCounts, Effect, Failure, Load, Loaded, Outcome, PrefetchId,
    QuotaNode, QuotaValues, Requester, Staged, TreeWriter, UNLIMITED,
};
