//! The store without its trees. The log opens only from in here, so its target is here too.

#[path = "../../src/store/files.rs"]
pub mod files;
#[path = "../../src/store/log/mod.rs"]
mod log;
#[path = "../../src/store/rocks_manifest.rs"]
mod rocks_manifest;
#[path = "targets/log.rs"]
pub mod target;

pub use files::StoreError;
