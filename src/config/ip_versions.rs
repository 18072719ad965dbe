//! Which of a name's addresses is taken, by Java's rule and its two `java.net.prefer*` switches.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use super::ConfigError;
use super::settings::Settings;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IpVersions {
    #[default]
    V4First,
    V6First,
    SystemOrder,
    /// A wildcard takes no IPv6 either.
    OnlyV4,
}

impl IpVersions {
    pub(super) fn read(settings: &Settings) -> Result<Self, ConfigError> {
        let value = |name| Ok(settings.get(name)?.value.to_ascii_lowercase());
        Ok(match value("java.net.preferIPv6Addresses")?.as_str() {
            _ if value("java.net.preferIPv4Stack")? == "true" => Self::OnlyV4,
            "true" => Self::V6First,
            "system" => Self::SystemOrder,
            _ => Self::V4First,
        })
    }

    /// Fails if no address is left.
    pub fn order(self, mut addresses: Vec<SocketAddr>) -> io::Result<Vec<SocketAddr>> {
        match self {
            Self::V4First => addresses.sort_by_key(SocketAddr::is_ipv6),
            Self::V6First => addresses.sort_by_key(SocketAddr::is_ipv4),
            Self::SystemOrder => {}
            Self::OnlyV4 => addresses.retain(SocketAddr::is_ipv4),
        }
        let none = || io::Error::other("it has no IPv4 address (java.net.preferIPv4Stack)");
        (!addresses.is_empty())
            .then_some(addresses)
            .ok_or_else(none)
    }

    /// The lookup blocks, so this is for the time before the server runs.
    pub fn first(self, host: &str, port: u16) -> io::Result<SocketAddr> {
        Ok(self.order((host, port).to_socket_addrs()?.collect())?[0])
    }
}
