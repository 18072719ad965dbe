//! Sessions and what belongs to their connections: order, replies and watches. No I/O.

mod budget;
mod client;
mod distribution;
mod ids;
mod intake;
mod meter;
mod outbox;
mod read;
mod service;
mod throttle;
mod tracker;
mod traffic;
mod watches;

pub use budget::{FREE_BYTES, Share};
pub use client::{Client, ClientId, Progress, SaslReply, Turn};
pub use distribution::{Distribution, Totals, micros};
pub use ids::SessionIds;
pub use intake::{Standing, Submission};
pub use meter::{Count, Meter, Operation, Readings, Span};
pub use service::{Publication, Service};
pub use throttle::HandshakeThrottle;
pub use tracker::Tracker;
pub use traffic::Traffic;
