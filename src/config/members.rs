//! The `server.N` lines, and the client address that one of them may supply.

use std::net::{IpAddr, ToSocketAddrs};

use super::ConfigError;
use super::settings::Settings;
use super::sources::Entry;

const SERVER_FORM: &str = "host:quorumPort:electionPort[:role][;[clientHost:]clientPort]";
const NO_ENSEMBLES: &str = "refused, because it asks for an ensemble and only a standalone \
    server is supported yet";

pub struct ClientAddress {
    /// `None` means every address.
    pub host: Option<String>,
    pub port: u16,
}

struct Member {
    observer: bool,
    client: Option<ClientAddress>,
}

/// Where a standalone server listens for clients.
pub fn client_address(settings: &Settings) -> Result<ClientAddress, ConfigError> {
    let host = settings.find("clientPortAddress");
    let port = settings.find("clientPort");
    let own = match (&host, &port) {
        (Some(host), None) => return Err(host.error("it needs clientPort")),
        (_, None) => None,
        (_, Some(port)) => Some(ClientAddress {
            host: specific_host(host.as_ref().map_or(Ok(""), Entry::non_empty)?),
            port: port.port()?,
        }),
    };
    match (own, sole_member_address(settings)?) {
        (Some(own), Some((line, listed))) if !own.agrees_with(&listed) => {
            Err(line.error("its client address differs from clientPort and clientPortAddress"))
        }
        (_, Some((_, address))) | (Some(address), None) => Ok(address),
        (None, None) => Err(settings.missing("clientPort")),
    }
}

/// Refuses every membership with which ZooKeeper would run in quorum mode.
fn sole_member_address(
    settings: &Settings,
) -> Result<Option<(&Entry, ClientAddress)>, ConfigError> {
    let mut members = Vec::new();
    for (id, line) in settings.family("server.") {
        if id.parse::<i64>().is_err() {
            return Err(line.error("a server's id must be a number"));
        }
        let member = Member::parse(&line.value).ok_or_else(|| line.expected(SERVER_FORM))?;
        members.push((line, member));
    }
    if let Some((line, _)) = members.get(1) {
        return Err(line.error(NO_ENSEMBLES));
    }
    let standalone = settings.get("standaloneEnabled")?;
    if !standalone.boolean()? {
        return Err(standalone.error(NO_ENSEMBLES));
    }
    match members.pop() {
        Some((line, member)) if member.observer => Err(line.error("an observer needs a voter")),
        Some((line, member)) => Ok(member.client.map(|address| (line, address))),
        None => Ok(None),
    }
}

impl Member {
    fn parse(line: &str) -> Option<Self> {
        let (peers, client) = match line.split_once(';') {
            Some((peers, client)) => (peers, Some(ClientAddress::parse(client.trim())?)),
            None => (line, None),
        };
        let roles: Vec<bool> = peers.split('|').map(is_observer).collect::<Option<_>>()?;
        let observer = roles.contains(&true);
        Some(Self { observer, client })
    }
}

/// Checks `host:quorumPort:electionPort[:role]`, and gives the role.
fn is_observer(address: &str) -> Option<bool> {
    let (_, rest) = split_host(address.trim())?;
    let mut parts = rest.splitn(3, ':');
    let quorum_port: u16 = parts.next()?.parse().ok()?;
    let election_port: u16 = parts.next()?.parse().ok()?;
    let observer = match parts.next().map(str::to_ascii_lowercase).as_deref() {
        None | Some("participant") => false,
        Some("observer") => true,
        Some(_) => return None,
    };
    (quorum_port != election_port).then_some(observer)
}

impl ClientAddress {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = split_host(text).unwrap_or(("", text));
        Some(Self {
            host: specific_host(host),
            port: port.parse().ok()?,
        })
    }

    fn agrees_with(&self, listed: &Self) -> bool {
        let same_host = self.host.is_none()
            || self.host == listed.host
            || self.ip().is_some_and(|ip| listed.ip() == Some(ip));
        same_host && (self.port == 0 || self.port == listed.port)
    }

    fn ip(&self) -> Option<IpAddr> {
        let mut addresses = (self.host.as_deref()?, 0).to_socket_addrs().ok()?;
        addresses.next().map(|address| address.ip())
    }
}

/// Splits `host:rest` or `[IPv6]:rest`.
fn split_host(text: &str) -> Option<(&str, &str)> {
    match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => text.split_once(':'),
    }
}

/// `None` for a wildcard: Java listens on both IP versions, whichever way it is written.
fn specific_host(text: &str) -> Option<String> {
    let host = text.trim_matches(['[', ']']);
    let wildcard = host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    (!wildcard).then(|| host.to_owned())
}
