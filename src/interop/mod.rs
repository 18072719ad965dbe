//! Java ZooKeeper's files, and the passing of a server's history between them and ours.
//!
//! `docs/migration.md` describes what an operator sees, and `docs/storage.md` the order of steps.

mod backups;
mod damage;
mod directory;
mod ephemerals;
mod export;
mod load;
pub mod log;
mod migration;
mod progress;
mod restore;
pub mod snappy;
pub mod snapshot;
mod source;
#[cfg(test)]
mod tests;

pub use backups::BackupDirectory;
pub use export::{export, export_copy};
pub use migration::open;
pub use restore::{FuzzySnapshot, RestoreOptions, restore};
pub use snapshot::{
    summarize as summarize_snapshot, verify as verify_snapshot, write as write_snapshot,
};
pub use source::{Contents, Source, read_through};
