//! Where clients connect: `clientPort`, or the end of the server's own `server.N` line.

use std::net::{IpAddr, ToSocketAddrs};

use super::settings::Settings;
use super::sources::Entry;
use super::{ClientAddress, ConfigError, Member};

pub fn choose(
    settings: &Settings,
    own: Option<&Member>,
) -> Result<Option<ClientAddress>, ConfigError> {
    let listed = own.and_then(|member| member.client.clone());
    match (listed, written(settings, "clientPort")?) {
        (Some(listed), Some(written)) if !agree(&written, &listed) => {
            Err(settings.get("clientPort")?.error(
                "the client address in this server's line differs from clientPort and \
             clientPortAddress",
            ))
        }
        (listed, written) => Ok(listed.or(written)),
    }
}

/// The setting of that name, with the one for its address.
pub fn written(settings: &Settings, name: &str) -> Result<Option<ClientAddress>, ConfigError> {
    let host = settings.find(&format!("{name}Address"));
    let Some(port) = settings.find(name) else {
        return host.map_or(Ok(None), |host| Err(host.error(format!("it needs {name}"))));
    };
    let host = host.as_ref().map(Entry::non_empty).transpose()?;
    Ok(Some(ClientAddress {
        host: host.map(|host| host.trim_matches(['[', ']']).to_owned()),
        port: port.port()?,
    }))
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
