//! Transactions: `validate` checks a write, `prepare` makes its transaction, `apply` works out the
//! changes, and `writer` publishes them once they are committed.

mod apply;
mod containers;
mod counters;
mod edit;
mod overlay;
mod prepare;
mod quota;
mod staged;
mod validate;
mod writer;

pub(super) use edit::Edit;
pub use quota::QuotaNode;
pub(super) use staged::SessionChange;
pub use staged::{Effect, Outcome, Staged};
pub use validate::Requester;
pub use writer::{CHANGES_PER_LOCK, ChangeCounts, TreeWriter};
