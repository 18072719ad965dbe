//! The records of the change history. Each says what one change has overwritten, so the tree and
//! the records after a moment give the tree at that moment. `docs/storage.md` has the encoding.

mod author;
mod block;
mod buffer;
mod decode;
mod past;
mod record;

pub use author::Author;
pub use block::{Column, UndoBlock};
pub use decode::{EncodedRecord, RecordDecoder, may_hold};
pub use past::{Pair, PastTree, pairs};
pub use record::{Fields, Operation, Undo, UndoRecord};
