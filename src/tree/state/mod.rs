//! The applied tree: a cache in front of storage, and write-behind to it.

mod cache;
mod change;
mod children;
mod flush_batch;
mod loads;
mod name_list;
mod published;
mod scans;
mod sorted_records;
mod unwritten;
mod versions;
mod view;
mod write_behind;

pub(super) use cache::PositionHint;
pub(super) use change::Change;
pub use change::NodeEvent;
pub use flush_batch::FlushBatch;
pub use loads::{Fetch, Fetched, Loads, Missing};
pub use name_list::NameList;
pub(super) use published::Lookup;
pub use published::{Published, Tree};
pub use versions::{ChangeNumber, ObsoleteVersions, VersionPin};
pub use view::{Unloaded, View};
pub(super) use write_behind::WriteBehind;
