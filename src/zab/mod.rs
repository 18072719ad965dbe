//! Fast Leader Election, and Zab, which puts transactions in one order and decides when they are
//! committed. No I/O: a [`Peer`] takes [`Input`]s and the time, and gives [`Action`]s to the
//! drivers and [`Event`]s to the rest of the server.
//!
//! A standalone server is a leader with a quorum of one.

mod admission;
mod commands;
mod context;
mod data_checks;
mod digests;
mod election;
mod history;
mod leader;
mod learner;
mod learner_master;
mod link;
mod memberships;
mod messages;
mod own_hosts;
mod peer;
mod rate_limited_log;
mod reconfig;
mod record;
mod role;
mod settings;
mod snapshot;
mod trust;

pub use context::PeerCounts;
pub use election::links::{ElectionAction, ElectionLinks, Endpoint, InitialMessage, peek_vote};
pub use history::{History, LogState};
pub use learner_master::LearnerStatus;
pub use link::{IncomingSnapshot, LinkReader, Outgoing, SendQueue, take_learner_info};
pub use memberships::Memberships;
pub use messages::{
    Action, Event, Input, LeaderReply, Link, LogOp, LogRead, Origin, Revalidation, Role, Side,
};
pub use peer::Peer;
pub use rate_limited_log::RateLimitedLog;
pub use settings::PeerSettings;
pub use snapshot::{Snapshot, SnapshotReceiver, send_snapshot};
pub use trust::{Allowlist, PeerTrust, Refusal};
