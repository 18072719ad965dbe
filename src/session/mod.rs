//! Sessions and what belongs to their connections: order, replies and watches. No I/O.

mod budget;
mod client;
mod ids;
mod intake;
mod long_reply;
mod outbox;
mod read;
mod service;
mod throttle;
mod tracker;
mod watches;

pub use budget::{FREE_BYTES, Share};
pub use client::{Client, ClientId, Progress, SaslReply, Turn};
pub use ids::SessionIds;
pub use intake::{SessionKind, Submission};
pub use service::{Publication, Service};
pub use throttle::HandshakeThrottle;
pub use tracker::Tracker;
