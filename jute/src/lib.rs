//! ZooKeeper's formats: the Jute encoding, the client and peer protocols, transactions and
//! snapshots.
//!
//! Parsed records borrow their strings and buffers from the input. A length or count that the
//! input claims is never trusted with an allocation.

#[macro_use]
mod declare;

mod codec;
mod codes;
mod election;
mod extension;
mod failover;
mod frame;
mod ids;
mod keeper;
mod multi;
mod node;
mod packet;
mod peer_auth;
mod reply;
mod request;
mod restore;
mod snapshot;
mod txn;

pub use codec::{Buffer, Decode, Encode, Malformed, Parsed, Text, Trailing, invalid};
pub use codes::{CreateMode, ErrorCode, EventType, OpCode, Permissions};
pub use election::*;
pub use extension::*;
pub use failover::*;
pub use frame::{FrameDecoder, FrameError, put_frame};
pub use ids::{Epoch, ServerId, SessionId, Zxid};
pub use keeper::{KeeperFlags, ListFilter, WireOptions};
pub use multi::{Multi, MultiHeader};
pub use node::{AclEntry, Identity, Stat, StoredStat};
pub use packet::{
    Forwarded, LearnerInfo, Packet, PacketDecoder, SNAP_SIGNATURE, SnapFormat, SnapHeader, Touch,
};
pub use peer_auth::*;
pub use reply::*;
pub use request::*;
pub use restore::*;
pub use snapshot::*;
pub use txn::*;
