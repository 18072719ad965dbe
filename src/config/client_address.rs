//! Where clients connect: `clientPort`, or the end of the server's own `server.N` line.

use std::net::{IpAddr, ToSocketAddrs};

use super::settings::Settings;
use super::sources::Entry;
use super::{ClientAddress, ConfigError, Member};

pub fn choose(settings: &Settings, own: Option<&Member>) -> Result<ClientAddress, ConfigError> {
    let listed = own.and_then(|member| member.client.clone());
    let host = settings.find("clientPortAddress");
    let Some(port) = settings.find("clientPort") else {
        return match host {
            Some(host) => Err(host.error("it needs clientPort")),
            None => listed.ok_or_else(|| settings.missing("clientPort")),
        };
    };
    let host = host.as_ref().map(Entry::non_empty).transpose()?;
    let written = ClientAddress {
        host: host.map(|host| host.trim_matches(['[', ']']).to_owned()),
        port: port.port()?,
    };
    match listed {
        Some(listed) if !agree(&written, &listed) => Err(port.error(
            "the client address in this server's line differs from clientPort and \
             clientPortAddress",
        )),
        listed => Ok(listed.unwrap_or(written)),
    }
}

fn agree(written: &ClientAddress, listed: &ClientAddress) -> bool {
    let same_host = written.specific_host().is_none()
        || written.host == listed.host
        || resolve(written).is_some_and(|ip| resolve(listed) == Some(ip));
    same_host && (written.port == 0 || written.port == listed.port)
}

fn resolve(address: &ClientAddress) -> Option<IpAddr> {
    let mut addresses = (address.specific_host()?, 0).to_socket_addrs().ok()?;
    addresses.next().map(|address| address.ip())
}
