//! The value of one `server.N` line.

use std::fmt::{self, Display};

use super::{ClientPort, ClientPorts, host};
use crate::config::value::mismatch;

const FORM: &str =
    "host:quorumPort:electionPort[:role][;[host:]clientPort][;[host:]secureClientPort]";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Member {
    pub peers: Vec<PeerAddress>,
    pub observer: bool,
    pub clients: ClientPorts,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerAddress {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub quorum_port: u16,
    pub election_port: u16,
}

impl Member {
    pub(in crate::config) fn parse(line: &str) -> Result<Self, String> {
        Self::read(line).ok_or_else(|| {
            mismatch(
                &format!("{FORM} with one role and two different peer ports"),
                line,
            )
        })
    }

    fn read(line: &str) -> Option<Self> {
        let (addresses, clients) = line.split_once(';').unwrap_or((line, ""));
        let (peers, roles): (Vec<_>, Vec<_>) = addresses
            .split('|')
            .map(PeerAddress::parse)
            .collect::<Option<_>>()?;
        let observer = roles.contains(&Some(LearnerType::Observer));
        let mut member = Self {
            peers,
            observer,
            clients: ClientPorts::parse(clients)?,
        };
        member.sort_peers();
        (!observer || !roles.contains(&Some(LearnerType::Participant))).then_some(member)
    }

    /// The hosts and ports that no other server can also have. Every machine has its own
    /// wildcard and loopback addresses.
    pub(super) fn exclusive_endpoints(&self) -> impl Iterator<Item = (String, u16)> {
        let peers = self.peers.iter().flat_map(|peer| {
            [peer.quorum_port, peer.election_port].map(|port| (peer.host.as_str(), port))
        });
        let clients = ClientPort::BOTH
            .into_iter()
            .filter_map(|it| self.clients.get(it));
        peers
            .chain(clients.map(|client| (client.listen_host(), client.port)))
            .filter(|(host, _)| !host::is_local(host))
            .map(|(host, port)| (host.to_ascii_lowercase(), port))
    }

    pub(super) fn sort_peers(&mut self) {
        self.peers
            .sort_by_cached_key(|peer| host::as_in_java(&peer.host));
        self.peers.dedup();
    }
}

#[derive(PartialEq)]
enum LearnerType {
    Participant,
    Observer,
}

impl PeerAddress {
    pub fn quorum_endpoint(&self) -> String {
        format!("{}:{}", host::spell(&self.host), self.quorum_port)
    }

    pub fn election_endpoint(&self) -> String {
        format!("{}:{}", host::spell(&self.host), self.election_port)
    }

    fn parse(text: &str) -> Option<(Self, Option<LearnerType>)> {
        let (host, rest) = host::split(text.trim())?;
        let mut parts = rest.splitn(3, ':');
        let address = Self {
            host,
            quorum_port: parts.next()?.parse().ok()?,
            election_port: parts.next()?.parse().ok()?,
        };
        let role = parts.next().map(|role| role.trim().to_ascii_lowercase());
        let role = match role.as_deref() {
            None | Some("") => None,
            Some("participant") => Some(LearnerType::Participant),
            Some("observer") => Some(LearnerType::Observer),
            Some(_) => return None,
        };
        (address.quorum_port != address.election_port).then_some((address, role))
    }
}

impl Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, peer) in self.peers.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "|" })?;
            let host = host::spell(&peer.host);
            write!(f, "{host}:{}:{}", peer.quorum_port, peer.election_port)?;
        }
        f.write_str(if self.observer {
            ":observer"
        } else {
            ":participant"
        })?;
        self.clients.fmt(f)
    }
}
