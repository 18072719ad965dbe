//! The change history on disk: numbered files of compressed blocks. `docs/storage.md` has the format.

mod block;
mod block_writer;
mod file;
mod kept;
mod scan;
#[cfg(test)]
mod tests;
mod writer;

pub use file::{HistoryFiles, HistoryRange};
pub use scan::{Page, Scan};
pub use writer::HistoryWriter;
