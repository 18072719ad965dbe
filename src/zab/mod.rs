//! Fast Leader Election, and Zab, which puts transactions in one order and decides when they are
//! committed. No I/O: a [`Peer`] takes [`Input`]s and the time, and gives [`Action`]s to the
//! drivers and [`Event`]s to the rest of the server.
//!
//! A standalone server is a leader with a quorum of one.

mod admission;
mod candidacy;
mod contacts;
mod context;
mod digests;
mod downstream;
mod election;
mod history;
mod leader;
mod learner;
mod master;
mod memberships;
mod messages;
mod own_hosts;
mod peer;
mod provenance;
mod rate_limited_log;
mod reconfig;
mod record;
mod snapshot;
mod touches;

pub use admission::{Allowlist, Proof, Refusal};
pub use context::{PeerCounts, PeerSettings};
pub use downstream::LearnerStatus;
pub use history::{History, LogOp, LogRead, LogState};
pub use memberships::Memberships;
pub use messages::{Action, Event, Input, LeaderReply, Link, Origin, Role, Side};
pub use peer::Peer;
pub use rate_limited_log::RateLimitedLog;
pub use snapshot::{Snapshot, SnapshotReceiver, send_snapshot};
