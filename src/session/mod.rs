//! Sessions and what belongs to their connections: order, replies and watches. No I/O.

mod budget;
mod client;
mod ids;
mod intake;
mod outbox;
mod read;
mod service;
mod tracker;
mod traffic;
mod watches;

pub use budget::{FREE_BYTES, Share};
pub use client::{Client, ClientId, Progress, Turn};
pub use ids::{SessionIds, password};
pub use intake::{Standing, Submission};
pub use service::{Publication, Service};
pub use tracker::Tracker;
pub use traffic::{Meter, Timings};
