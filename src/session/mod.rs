//! Sessions and what belongs to their connections: order, replies and watches. No I/O.
//!
//! A request goes from a [`Transport`]'s bytes to its [`Connection`], which has `request` decode
//! it. A read is answered in `read`. A write leaves as a [`Submission`], and its
//! outcome comes back through a [`Publisher`] to be encoded in `write_reply`.

mod authentication;
mod budget;
mod buffers;
mod connection;
mod handshake;
mod ids;
mod long_reply;
mod outbox;
mod publisher;
mod queue;
mod read;
mod reply_parts;
mod request;
mod service;
mod throttle;
mod tracker;
mod transport;
mod watches;
mod write_reply;

pub use authentication::SaslReply;
pub use budget::Budget;
pub use buffers::{MIN_READ_BYTES, ReadBuffer};
pub use connection::Connection;
pub use handshake::{HandshakeReply, MAX_HANDSHAKE_BYTES, Password, PendingConnect};
pub use ids::SessionIds;
pub use publisher::Publisher;
pub use queue::Lane;
pub use request::{RequestBody, SessionKind, Submission};
pub use service::ClientService;
pub use throttle::HandshakeThrottle;
pub use tracker::SessionTracker;
pub use transport::{Next, Transport};
pub use watches::ConnectionId;
