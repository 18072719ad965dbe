//! Who belongs to an ensemble, and which of them make a quorum. Nothing here does I/O.

mod clients;
mod hierarchy;
pub mod host;
mod member;
mod quorum;
mod reconfig;
#[cfg(test)]
mod tests;
mod text;
mod wildcards;

pub use clients::{ClientAddress, ClientPort, ClientPorts};
pub use host::spell_ipv6;
pub use member::{Member, PeerAddress};
pub use quorum::Membership;
pub(super) use text::{MembershipBuilder, is_membership_key, parse_version};
