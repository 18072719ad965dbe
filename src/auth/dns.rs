//! From an address back to a name.

use std::net::{IpAddr, ToSocketAddrs};

/// Whoever has an address can give it any name, so the name must lead back to it. This blocks.
pub fn name_of(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    let mut addresses = (name.as_str(), 0).to_socket_addrs().ok()?;
    addresses.any(|it| it.ip() == address).then_some(name)
}

/// The name of a host's first address, or else the host as it is. This blocks.
pub fn canonical_name(host: &str) -> String {
    let first = (host, 0)
        .to_socket_addrs()
        .ok()
        .and_then(|mut all| all.next());
    let name = first.and_then(|it| name_of(it.ip()));
    name.unwrap_or_else(|| host.to_owned())
}
