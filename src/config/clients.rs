//! The settings of the client ports.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::settings::{POSITIVE, Settings};
use super::sources::ConfigEntry;
use super::throttles::{self, HandshakeLimits, RequestLimits};
use super::{ClientAddress, ClientPort, ClientPorts, ConfigError, IpVersions, Member};

const ANY: RangeInclusive<i32> = i32::MIN..=i32::MAX;

#[derive(Debug, Clone)]
pub struct ClientConfig {
    /// At least one address is set. A host name is resolved when the port is bound.
    pub address: Option<ClientAddress>,
    pub secure_address: Option<ClientAddress>,
    pub max_tls_handshakes: usize,
    pub listen_backlog: Option<u32>,
    pub tcp_keep_alive: bool,
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    pub max_connections: Option<usize>,
    pub max_connections_per_address: Option<usize>,
    pub handshake_timeout: Duration,
    pub max_frame_bytes: usize,
    pub max_outstanding_requests: usize,
    /// The memory for all connections' requests, and as much again for their replies.
    pub buffer_bytes: usize,
    /// The memory for the watches of one connection.
    pub max_watch_bytes: usize,
    pub handshakes: Option<HandshakeLimits>,
    pub requests: RequestLimits,
}

impl ClientConfig {
    pub fn ports(&self) -> ClientPorts {
        ClientPorts {
            plain: self.address.clone(),
            secure: self.secure_address.clone(),
        }
    }

    /// The plain address, or else the secure one.
    pub fn first_address(&self) -> &ClientAddress {
        let first = self.address.as_ref().or(self.secure_address.as_ref());
        first.expect("there is a client port")
    }
}

pub fn assemble(
    settings: &mut Settings,
    ports: ClientPorts,
    tick_ms: i32,
) -> Result<ClientConfig, ConfigError> {
    let session_timeouts = session_timeouts(settings, tick_ms)?;
    let backlog = settings.get("clientPortListenBacklog")?.decimal(ANY)?;
    let per_address = settings.get("maxClientCnxns")?.decimal(ANY)?;
    let in_all = settings.limit("maxCnxns")?;
    let outstanding = settings.get("globalOutstandingLimit")?.number(POSITIVE)?;
    let buffer_bytes = settings.mebibytes("ironkeeper.clientBufferMb", POSITIVE)?;
    let watch_bytes = settings.mebibytes("ironkeeper.watchLimitMb", POSITIVE)?;
    if ports.is_empty() {
        return Err(settings.missing("clientPort"));
    }
    let handshakes = settings.optional("netty.server.outstandingHandshake.limit", 1)?;
    Ok(ClientConfig {
        address: ports.plain,
        secure_address: ports.secure,
        max_tls_handshakes: handshakes.unwrap_or(i32::MAX as u64) as usize,
        listen_backlog: (backlog > 0).then_some(backlog as u32),
        tcp_keep_alive: settings.flag("clientTcpKeepAlive")?,
        min_session_timeout_ms: *session_timeouts.start(),
        max_session_timeout_ms: *session_timeouts.end(),
        max_connections: in_all,
        max_connections_per_address: (per_address > 0).then_some(per_address as usize),
        handshake_timeout: settings.millis("nio.sessionlessCnxnTimeout", POSITIVE)?,
        max_frame_bytes: settings.get("jute.maxbuffer")?.number(POSITIVE)? as usize,
        max_outstanding_requests: outstanding as usize,
        buffer_bytes: buffer_bytes as usize,
        max_watch_bytes: watch_bytes as usize,
        handshakes: throttles::handshakes(settings)?,
        requests: throttles::requests(settings)?,
    })
}

fn session_timeouts(settings: &Settings, tick_ms: i32) -> Result<RangeInclusive<i32>, ConfigError> {
    let timeout_ms = |entry: &ConfigEntry, default_ticks| match entry.decimal(ANY)? {
        -1 => Ok(tick_ms.saturating_mul(default_ticks)),
        given => Ok(given.max(0)),
    };
    let min = settings.get("minSessionTimeout")?;
    let max = settings.get("maxSessionTimeout")?;
    let (min_ms, max_ms) = (timeout_ms(&min, 2)?, timeout_ms(&max, 20)?);
    if min_ms > max_ms {
        let written = if !max.is_written() { min } else { max };
        return Err(written.error(format!(
            "the shortest session timeout ({min_ms} ms) exceeds the longest ({max_ms} ms)"
        )));
    }
    Ok(min_ms..=max_ms)
}

/// `clientPort` and `secureClientPort`, or the end of the server's own `server.N` line.
pub fn choose_ports(settings: &Settings, own: Option<&Member>) -> Result<ClientPorts, ConfigError> {
    let versions = IpVersions::read(settings)?;
    let one = |port: ClientPort| {
        let (listed, name) = (own.and_then(|it| it.clients.get(port)), port.setting());
        match (listed, written(settings, name)?) {
            (Some(listed), Some(written)) if !agree(&written, listed, versions) => {
                Err(settings.get(name)?.error(format!(
                    "the client address in this server's line differs from {name} and {name}Address"
                )))
            }
            (listed, written) => Ok(listed.cloned().or(written)),
        }
    };
    Ok(ClientPorts {
        plain: one(ClientPort::Plain)?,
        secure: one(ClientPort::Secure)?,
    })
}

/// The setting of that name, with the one for its address.
fn written(settings: &Settings, name: &str) -> Result<Option<ClientAddress>, ConfigError> {
    let host = settings.find(&format!("{name}Address"));
    let Some(port) = settings.find(name) else {
        return host.map_or(Ok(None), |host| Err(host.error(format!("it needs {name}"))));
    };
    Ok(Some(ClientAddress {
        host: host.map(|host| host.host().to_owned()),
        port: port.port()?,
    }))
}

fn agree(written: &ClientAddress, listed: &ClientAddress, versions: IpVersions) -> bool {
    let resolve = |it: &ClientAddress| versions.first(it.specific_host()?, 0).ok();
    let same_host = written.specific_host().is_none()
        || written.host == listed.host
        || resolve(written).is_some_and(|ip| resolve(listed) == Some(ip));
    same_host && (written.port == 0 || written.port == listed.port)
}
