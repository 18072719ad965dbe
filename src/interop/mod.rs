//! Java ZooKeeper's files, and the passing of a server's history between them and ours.
//!
//! `docs/migration.md` describes what an operator sees, and `docs/storage.md` the order of steps.

mod custody;
mod damage;
mod directory;
mod export;
mod load;
pub mod log;
mod progress;
mod restore;
pub mod snappy;
pub mod snapshot;
mod source;
#[cfg(test)]
mod tests;

pub use custody::open;
pub use export::{export, export_copy};
pub use restore::{FuzzySnapshot, Restore, restore};
pub use snapshot::{verify as verify_snapshot, write as write_snapshot};
pub use source::Source;
