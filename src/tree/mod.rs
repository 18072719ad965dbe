//! The tree of znodes: its rules, its cache and its way to storage. Nothing here names a disk.
//!
//! One [`TreeWriter`] stages transactions over the published tree, publishes them once they are
//! committed, and hands them to storage a [`FlushBatch`] at a time. Any thread reads the published
//! tree through a [`View`].

mod access;
mod acl;
mod apply;
mod cache;
mod children;
mod counters;
mod dump;
mod edit;
mod generation;
pub mod ids;
mod import;
mod ip;
mod keys;
mod layered;
pub mod memory;
mod node;
mod overlay;
pub mod path;
mod prepare;
mod published;
mod quota;
mod reap;
mod storage;
mod survey;
mod tally;
#[cfg(test)]
mod tests;
mod unwritten;
mod view;
mod writer;

pub use access::Credentials;
pub use acl::Acl;
pub use apply::{Effect, Outcome};
pub use children::Names;
pub use dump::{TransferError, dump};
pub use edit::Staged;
pub use generation::{FlushBatch, plant};

pub use import::Import;
pub use layered::Layered;
pub use node::{Lifetime, Node};
pub use prepare::Requester;
pub use published::{Published, Summary, Tree};
pub use quota::QuotaNode;
pub use storage::{Batch, Records, Storage, StorageError, Visitor};
pub use survey::{all_acls, audit, root_acl, sessions, stored_zxid, summary, walk};
pub use view::{Loads, Missing, Unloaded, View};
pub use writer::{ChangeCounts, TreeWriter};
