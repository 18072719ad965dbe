//! zoo.cfg and `-D` settings, as one typed value (Java's `QuorumPeerConfig`).

mod admin;
mod assemble;
mod client_properties;
mod clients;
mod ensemble;
mod error;
mod files;
mod ip_versions;
mod jvm;
mod load;
mod log_level;
#[cfg(test)]
mod manual;
mod membership;
mod misspelling;
mod network;
mod protection;
mod reload;
mod rules;
mod schemes;
mod security;
mod settings;
mod sources;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod throttles;
mod tls;
mod value;

pub use admin::{AdminConfig, CommandsConfig};
pub use assemble::Config;
pub use client_properties::{ClientLoginConfig, ClientProperties};
pub use clients::ClientConfig;
pub use ensemble::{EnsembleConfig, confirmation_limit};
pub use error::ConfigError;
pub use files::{FileChange, MembershipFiles};
pub use ip_versions::IpVersions;
pub use jvm::jvm_options;
pub use load::{LoadedConfig, directory_in, load, review};
pub use log_level::log_level_named;
pub use membership::{
    ClientAddress, ClientPort, ClientPorts, Member, Membership, PeerAddress, host, spell_ipv6,
};
pub use network::parse_network;
pub use reload::{Reload, SettingChange};
pub use rules::{ReaperConfig, RequestRules};
pub use schemes::Schemes;
pub use security::{AuditConfig, PeerSaslConfig, SaslConfig, SecretStep, SecurityConfig};
pub use sources::ConfigSource;
pub use storage::{HistoryLimits, ScrubConfig, StorageConfig};
pub use throttles::{HandshakeLimits, RequestLimits};
pub use tls::{ClientAuth, StoreConfig, TlsConfig};
pub use value::Secret;
