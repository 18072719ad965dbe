//! Sessions and what belongs to their connections: order, replies and watches. No I/O.
//!
//! A request goes from a [`Transport`]'s bytes to its [`Connection`], which has `request` decode
//! it. A read is answered in `read`. A write leaves as a [`Submission`], and a [`Publisher`] puts
//! its outcome into the connection's `inbox`. Events come there through the [`FanOut`]. The
//! `responder` sends all three in their order.

mod authentication;
mod batch_read;
mod budget;
mod buffers;
mod compression;
mod connection;
mod events;
mod fan_out;
mod firing;
mod handshake;
mod ids;
mod inbox;
pub mod keeper;
mod leader_contact;
mod long_reply;
mod outbox;
mod publisher;
mod queue;
mod read;
mod read_error;
mod reply_parts;
mod request;
mod responder;
mod service;
mod set_watches;
mod submission;
#[cfg(test)]
mod tests;
mod throttle;
mod tracker;
mod transport;
mod watcher;
mod watches;
mod write_reply;

pub use authentication::SaslReply;
pub use budget::Budget;
pub use buffers::{MIN_READ_BYTES, ReadBuffer};
pub use compression::Compressor;
pub use connection::Connection;
pub use fan_out::FanOut;
pub use handshake::{HandshakeReply, Password, PendingConnect};
pub use ids::SessionIds;
pub use inbox::ConnectionId;
pub use leader_contact::LeaderContact;
pub use publisher::Publisher;
pub use request::SessionKind;
pub use service::ClientService;
pub use submission::Submission;
pub use throttle::HandshakeThrottle;
pub use tracker::SessionTracker;
pub use transport::{Next, Transport};
