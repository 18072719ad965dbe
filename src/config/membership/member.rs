//! The value of one `server.N` line.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv6Addr};

use crate::config::value::mismatch;

const FORM: &str = "host:quorumPort:electionPort[:role][;[clientHost:]clientPort]";
const ANY_HOST: &str = "0.0.0.0";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    pub peers: Vec<PeerAddress>,
    pub observer: bool,
    pub client: Option<ClientAddress>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerAddress {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub quorum_port: u16,
    pub election_port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientAddress {
    /// `None` stands for 0.0.0.0.
    pub host: Option<String>,
    pub port: u16,
}

impl Member {
    pub(super) fn parse(line: &str) -> Result<Self, String> {
        Self::read(line).ok_or_else(|| {
            mismatch(
                &format!("{FORM} with one role and two different peer ports"),
                line,
            )
        })
    }

    fn read(line: &str) -> Option<Self> {
        let (addresses, client) = line.split_once(';').unwrap_or((line, ""));
        let client = match client.trim() {
            "" => None,
            text => Some(ClientAddress::parse(text)?),
        };
        let (mut peers, roles): (Vec<_>, Vec<_>) = addresses
            .split('|')
            .map(PeerAddress::parse)
            .collect::<Option<_>>()?;
        peers.sort_by_cached_key(|peer| java_host(&peer.host));
        peers.dedup();
        let observer = roles.contains(&Some(Role::Observer));
        let member = Self {
            peers,
            observer,
            client,
        };
        (!observer || !roles.contains(&Some(Role::Participant))).then_some(member)
    }

    /// The hosts and ports that no other server can also have. Every machine has its own
    /// wildcard and loopback addresses.
    pub(super) fn exclusive_endpoints(&self) -> impl Iterator<Item = (String, u16)> {
        let peers = self.peers.iter().flat_map(|peer| {
            [peer.quorum_port, peer.election_port].map(|port| (peer.host.as_str(), port))
        });
        let client = self.client.iter();
        peers
            .chain(client.filter_map(|client| Some((client.host.as_deref()?, client.port))))
            .map(|(host, port)| (host.to_ascii_lowercase(), port))
            .filter(|(host, _)| match host.parse::<IpAddr>() {
                Ok(ip) => !ip.is_loopback() && !ip.is_unspecified(),
                Err(_) => host != "localhost",
            })
    }
}

#[derive(PartialEq)]
enum Role {
    Participant,
    Observer,
}

impl PeerAddress {
    fn parse(text: &str) -> Option<(Self, Option<Role>)> {
        let (host, rest) = split_host(text.trim())?;
        let mut parts = rest.splitn(3, ':');
        let address = Self {
            host,
            quorum_port: parts.next()?.parse().ok()?,
            election_port: parts.next()?.parse().ok()?,
        };
        let role = parts.next().map(|role| role.trim().to_ascii_lowercase());
        let role = match role.as_deref() {
            None | Some("") => None,
            Some("participant") => Some(Role::Participant),
            Some("observer") => Some(Role::Observer),
            Some(_) => return None,
        };
        (address.quorum_port != address.election_port).then_some((address, role))
    }
}

impl std::fmt::Display for ClientAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let host = self.specific_host().unwrap_or("*");
        write!(f, "{}:{}", host.escape_debug(), self.port)
    }
}

impl ClientAddress {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(port) = text.parse() {
            return Some(Self { host: None, port });
        }
        let (host, port) = split_host(text)?;
        Some(Self {
            host: (host != ANY_HOST).then_some(host),
            port: port.parse().ok()?,
        })
    }

    /// `None` for a wildcard: Java listens on both IP versions, whichever way it is written.
    pub fn specific_host(&self) -> Option<&str> {
        let is_wildcard = |host: &str| host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
        self.host.as_deref().filter(|host| !is_wildcard(host))
    }
}

/// Splits `host:rest` or `[IPv6]:rest`. A host holds nothing that means something in a properties
/// file or a log line, and an IP address gets one spelling.
fn split_host(text: &str) -> Option<(String, &str)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once("]:"),
        None => text.split_once(':'),
    }?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-_:%".contains(letter);
    let host = match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().to_string(),
        Err(_) if !host.is_empty() && host.chars().all(is_plain) => host.to_owned(),
        Err(_) => return None,
    };
    Some((host, rest))
}

/// Java abbreviates no IPv6 address.
pub fn spell_ipv6(address: Ipv6Addr) -> String {
    address.segments().map(|part| format!("{part:x}")).join(":")
}

fn java_host(host: &str) -> String {
    host.parse().map_or_else(|_| host.to_owned(), spell_ipv6)
}

fn write_host(f: &mut fmt::Formatter<'_>, host: &str) -> fmt::Result {
    if host.contains(':') {
        write!(f, "[{}]", java_host(host))
    } else {
        f.write_str(host)
    }
}

impl Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, peer) in self.peers.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "|" })?;
            write_host(f, &peer.host)?;
            write!(f, ":{}:{}", peer.quorum_port, peer.election_port)?;
        }
        f.write_str(if self.observer {
            ":observer"
        } else {
            ":participant"
        })?;
        if let Some(client) = &self.client {
            f.write_str(";")?;
            write_host(f, client.host.as_deref().unwrap_or(ANY_HOST))?;
            write!(f, ":{}", client.port)?;
        }
        Ok(())
    }
}
