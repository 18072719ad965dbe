//! The readers of Java's files.

#[path = "../../src/interop/log.rs"]
pub mod log;
#[path = "../../src/interop/progress.rs"]
mod progress;
#[path = "../../src/interop/snappy.rs"]
pub mod snappy;
#[path = "../../src/interop/snapshot.rs"]
pub mod snapshot;
