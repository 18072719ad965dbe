//! Reaching another server's port, and saying why that failed.

use std::io;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::config::{EnsembleConfig, IpVersions, host};
use crate::net::dns;
use crate::zab::Endpoint;

/// Tries all of a server's addresses at once. An error names each, with a cause and a remedy.
pub async fn dial(
    ensemble: &EnsembleConfig,
    endpoints: Vec<Endpoint>,
) -> io::Result<(TcpStream, Endpoint)> {
    let wait = match ensemble.reachability_timeout {
        Some(limit) if endpoints.len() > 1 => limit.min(ensemble.dial_timeout),
        _ => ensemble.dial_timeout,
    };
    let (deadline, versions) = (Instant::now() + wait, ensemble.ip_versions);
    let attempt = |endpoint: Endpoint| async move {
        match connect(&endpoint, versions, deadline).await {
            Ok(stream) => Ok((stream, endpoint)),
            Err(cause) => Err(format!("{endpoint} {cause}")),
        }
    };
    let mut attempts: JoinSet<_> = endpoints.into_iter().map(attempt).collect();
    let mut failures = Vec::new();
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok((stream, endpoint)) => {
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_keepalive(ensemble.tcp_keep_alive)?;
                return Ok((stream, endpoint));
            }
            Err(cause) => failures.push(cause),
        }
    }
    failures.sort_unstable();
    Err(io::Error::other(match failures.is_empty() {
        true => format!(
            "its server line has only a wildcard such as {}. Put its name there, in zoo.cfg or the \
             dynamic file, on every member but itself",
            host::ANY_HOST
        ),
        false => failures.join("; "),
    }))
}

async fn connect(
    Endpoint(host, port): &Endpoint,
    versions: IpVersions,
    deadline: Instant,
) -> Result<TcpStream, String> {
    let unresolved = |cause| format!("does not resolve ({cause}). Check DNS and its server line");
    let addresses = timeout_at(deadline, dns::resolve(host, *port, versions)).await;
    let addresses = addresses.map_err(|_| unresolved("DNS does not answer".into()))?;
    let addresses = addresses.map_err(|cause| unresolved(cause.to_string()))?;
    let cause = match timeout_at(deadline, TcpStream::connect(&*addresses)).await {
        Ok(Ok(stream)) => return Ok(stream),
        Ok(Err(cause)) => cause,
        Err(_) => io::ErrorKind::TimedOut.into(),
    };
    Err(match cause.kind() {
        io::ErrorKind::ConnectionRefused => {
            "refuses connections. Start that server, or correct its server line".into()
        }
        _ => format!("cannot be reached ({cause}). Check that host, the routes and the firewalls"),
    })
}
