//! Transactions: `validate` checks a write, `prepare` makes its transaction, `apply` works out the
//! changes, and `writer` publishes them once they are committed.
//!
//! A server's `TreeWriter` never waits for the disk. An edit that lacks something is undone,
//! `look_ahead` starts a prefetch, `loading` completes it, and the write is tried again.

mod apply;
mod containers;
mod counters;
mod edit;
mod ephemerals;
mod key_scan;
mod lineage_map;
mod listing;
mod load;
mod loading;
mod logged_usage;
mod look_ahead;
mod overlay;
mod prefetch;
mod prepare;
mod quota;
mod removal;
mod staged;
mod usage_count;
mod validate;
mod writer;

pub(super) use edit::Edit;
pub use listing::UNLIMITED;
pub use load::{Load, Loaded};
pub use prefetch::PrefetchId;
pub use quota::{QuotaNode, QuotaValues};
pub(super) use staged::SessionChange;
pub use staged::{CHANGES_PER_LOCK, CLOSING, Effect, Failure, Outcome, Staged};
pub use validate::Requester;
pub use writer::{ChangeCounts, TreeWriter};
