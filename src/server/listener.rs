//! Listening on a port, wherever the membership puts it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::config::{IpVersions, host};
use crate::net::{self, dns};
use crate::zab::Memberships;

/// Accepting fails when file descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A name may not resolve yet, or an address may not be ours yet.
const BIND_PAUSE: Duration = Duration::from_secs(1);

pub type Address = (String, u16);

#[derive(Clone)]
pub struct Port {
    pub purpose: &'static str,
    pub ip_versions: IpVersions,
    /// What to check if the port cannot be had.
    pub advice: &'static str,
    pub backlog: Option<u32>,
    pub keep_alive: bool,
    /// How often a server that starts may find the port taken before it gives up.
    pub attempts: Option<u64>,
    pub is_open: Option<watch::Sender<bool>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen for {purpose} on {address} ({advice})")]
pub struct PortError {
    pub purpose: &'static str,
    address: String,
    advice: &'static str,
}

/// Listens where `listed` says, or else where it did before, which at first is `configured`.
pub async fn follow(
    mut port: Port,
    configured: Vec<Address>,
    mut memberships: watch::Receiver<Memberships>,
    listed: impl Fn(&Memberships) -> Option<Vec<Address>>,
    serve: impl Fn(TcpStream, SocketAddr) + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let serve = Arc::new(serve);
    let mut addresses = listed(&memberships.borrow_and_update()).unwrap_or(configured);
    loop {
        let listeners = addresses
            .iter()
            .map(|it| listen(port.clone(), it.clone(), serve.clone()));
        let mut listeners: JoinSet<_> = listeners.collect();
        let moved = |it: &Memberships| listed(it).filter(|listed| *listed != addresses);
        addresses = loop {
            tokio::select! {
                Some(failed) = listeners.join_next() => return failed?,
                changed = memberships.changed() => changed?,
            }
            if let Some(others) = moved(&memberships.borrow_and_update()) {
                break others;
            }
        };
        listeners.shutdown().await;
        port.attempts = None;
    }
}

async fn listen(
    port: Port,
    address: Address,
    serve: Arc<impl Fn(TcpStream, SocketAddr)>,
) -> anyhow::Result<()> {
    let (purpose, (name, number)) = (port.purpose, &address);
    let shown = if host::is_wildcard(name) { "*" } else { name }.escape_debug();
    let failure = PortError {
        purpose,
        address: format!("{shown}:{number}"),
        advice: port.advice,
    };
    let mut failures = 0_u64;
    let listener = loop {
        match bind(&address, &port).await {
            Ok(listener) => break listener,
            Err(cause)
                if port.attempts.is_some_and(|most| failures + 1 >= most)
                    && matches!(
                        cause.kind(),
                        io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied
                    ) =>
            {
                return Err(cause).context(failure);
            }
            Err(cause) => {
                failures += 1;
                if failures.is_power_of_two() {
                    warn!("{failure}, and will try again: {cause}");
                }
                tokio::time::sleep(BIND_PAUSE).await;
            }
        }
    };
    info!(address = %listener.local_addr()?, "serving {purpose}");
    port.is_open
        .inspect(|it| it.send_modify(|is_open| *is_open = true));
    loop {
        let (stream, peer) = accept(&listener, port.keep_alive).await;
        serve(stream, peer);
    }
}

async fn bind((host, number): &Address, port: &Port) -> io::Result<TcpListener> {
    let address = dns::resolve(host, *number, port.ip_versions).await?[0];
    TcpListener::from_std(net::listen(address, port.ip_versions, port.backlog)?)
}

/// The next connection, with Nagle's algorithm off.
async fn accept(listener: &TcpListener, keep_alive: bool) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => match stream
                .set_nodelay(true)
                .and(SockRef::from(&stream).set_keepalive(keep_alive))
            {
                Ok(()) => return (stream, (peer.ip().to_canonical(), peer.port()).into()),
                Err(cause) => debug!(%peer, "a connection broke at once: {cause}"),
            },
            Err(cause) => {
                warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
