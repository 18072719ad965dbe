//! The applied tree: a cache in front of storage, and write-behind to it.

mod cache;
mod change;
mod children;
mod descendant_count;
mod flush_batch;
mod published;
mod unwritten;
mod view;
mod write_behind;

pub(super) use cache::PositionHint;
pub(super) use change::Change;
pub use children::NameSet;
pub use flush_batch::FlushBatch;
pub(super) use published::Lookup;
pub use published::{Published, Tree};
pub use view::{Loads, Missing, Unloaded, View};
pub(super) use write_behind::WriteBehind;
