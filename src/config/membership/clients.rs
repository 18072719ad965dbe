//! The addresses at which a server takes clients.

use std::fmt::{self, Display};

use super::host::{self, ANY_HOST};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientPort {
    Plain,
    Secure,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientPorts {
    pub plain: Option<ClientAddress>,
    pub secure: Option<ClientAddress>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientAddress {
    /// `None` stands for 0.0.0.0.
    pub host: Option<String>,
    pub port: u16,
}

impl ClientPort {
    pub const BOTH: [Self; 2] = [Self::Plain, Self::Secure];

    pub fn setting(self) -> &'static str {
        match self {
            Self::Plain => "clientPort",
            Self::Secure => "secureClientPort",
        }
    }
}

impl ClientPorts {
    /// What follows the first `;` of a server line. The secure port is ZooKeeper 3.10's addition.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim_end_matches(';');
        let (plain, secure) = text.split_once(';').unwrap_or((text, ""));
        let one = |text: &str| match text.trim() {
            "" => Some(None),
            text => ClientAddress::parse(text).map(Some),
        };
        Some(Self {
            plain: one(plain)?,
            secure: one(secure)?,
        })
    }

    pub fn from_fn(address: impl Fn(ClientPort) -> Option<ClientAddress>) -> Self {
        let [plain, secure] = ClientPort::BOTH.map(address);
        Self { plain, secure }
    }

    pub fn get(&self, port: ClientPort) -> Option<&ClientAddress> {
        match port {
            ClientPort::Plain => self.plain.as_ref(),
            ClientPort::Secure => self.secure.as_ref(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_none() && self.secure.is_none()
    }
}

/// Writes the end of a server line.
impl Display for ClientPorts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |it: &ClientAddress| {
            let host = host::spell(it.host.as_deref().unwrap_or(ANY_HOST));
            format!("{host}:{}", it.port)
        };
        match (
            self.plain.as_ref().map(spell),
            self.secure.as_ref().map(spell),
        ) {
            (None, None) => Ok(()),
            (Some(plain), None) => write!(f, ";{plain}"),
            (plain, Some(secure)) => write!(f, ";{};{secure}", plain.unwrap_or_default()),
        }
    }
}

impl ClientAddress {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(port) = text.parse() {
            return Some(Self { host: None, port });
        }
        let (host, port) = host::split(text)?;
        Some(Self {
            host: (host != ANY_HOST).then_some(host),
            port: port.parse().ok()?,
        })
    }

    /// `None` for a wildcard, whichever way it is written.
    pub fn specific_host(&self) -> Option<&str> {
        self.host.as_deref().filter(|it| !host::is_wildcard(it))
    }

    pub fn listen_host(&self) -> &str {
        self.specific_host().unwrap_or(ANY_HOST)
    }
}

impl Display for ClientAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.specific_host().unwrap_or("*");
        write!(f, "{}:{}", host.escape_debug(), self.port)
    }
}
