//! ZooKeeper's formats: the Jute encoding, the records of the client protocol, and transactions.
//!
//! Parsed records borrow their strings and buffers from the input. A length or count that the
//! input claims is never trusted with an allocation.

#[macro_use]
mod declare;

mod codec;
mod codes;
mod frame;
mod ids;
mod multi;
mod node;
mod reply;
mod request;
mod txn;

pub use codec::{Buffer, Decode, Encode, Malformed, Parsed, Text, Trailing};
pub use codes::{CreateMode, ErrorCode, EventType, OpCode, Permissions};
pub use frame::{FrameDecoder, FrameError, put_frame};
pub use ids::{Epoch, ServerId, SessionId, Zxid};
pub use multi::{Multi, MultiHeader};
pub use node::{AclEntry, Identity, Stat, StoredStat};
pub use reply::*;
pub use request::*;
pub use txn::*;
