//! The client port: binding it, and accepting connections within their limits.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tracing::{debug, warn};

use super::connection::{self, Context};
use crate::config::ClientConfig;

const DEFAULT_BACKLOG: u32 = 1024;
/// Accepting fails when file descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// With no host it listens on every address, of both IP versions where the machine has both.
pub async fn bind(host: Option<&str>, port: u16, backlog: Option<u32>) -> io::Result<TcpListener> {
    let address = match host {
        Some(host) => lookup_host((host, port))
            .await?
            .min_by_key(SocketAddr::is_ipv6)
            .ok_or(io::ErrorKind::NotFound)?,
        None if Socket::new(Domain::IPV6, Type::STREAM, None).is_ok() => {
            (Ipv6Addr::UNSPECIFIED, port).into()
        }
        None => (Ipv4Addr::UNSPECIFIED, port).into(),
    };
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(
        backlog
            .unwrap_or(DEFAULT_BACKLOG)
            .try_into()
            .unwrap_or(i32::MAX),
    )?;
    TcpListener::from_std(socket.into())
}

/// The next connection, with Nagle's algorithm off.
pub async fn accept(listener: &TcpListener, keep_alive: bool) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => match stream
                .set_nodelay(true)
                .and(SockRef::from(&stream).set_keepalive(keep_alive))
            {
                Ok(()) => return (stream, peer.ip().to_canonical()),
                Err(cause) => debug!(%peer, "a connection broke at once: {cause}"),
            },
            Err(cause) => {
                warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

pub async fn serve_clients(listener: TcpListener, context: Arc<Context>) {
    loop {
        let (stream, peer) = accept(&listener, context.limits.tcp_keep_alive).await;
        let slot = match context.monitor.slots.take(peer, &context.limits) {
            Ok(slot) => slot,
            Err(setting) => {
                warn!(%peer, "refusing a connection, because of {setting}");
                continue;
            }
        };
        let context = context.clone();
        tokio::spawn(async move {
            if let Err(cause) = connection::serve(stream, peer, &context).await {
                debug!(%peer, "a connection ended: {cause}");
            }
            drop(slot);
        });
    }
}

/// Counts the open connections.
#[derive(Default)]
pub struct Slots(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    all: usize,
    by_address: HashMap<IpAddr, usize>,
}

struct Slot {
    slots: Arc<Slots>,
    peer: IpAddr,
}

impl Slots {
    pub fn taken(&self) -> usize {
        self.0.lock().all
    }

    /// Fails with the name of the limit.
    fn take(self: &Arc<Self>, peer: IpAddr, limits: &ClientConfig) -> Result<Slot, &'static str> {
        let counts = &mut *self.0.lock();
        if limits
            .max_connections
            .is_some_and(|limit| counts.all >= limit)
        {
            return Err("maxCnxns");
        }
        let from_peer = counts.by_address.entry(peer).or_default();
        if limits
            .max_connections_per_address
            .is_some_and(|limit| *from_peer >= limit)
        {
            return Err("maxClientCnxns");
        }
        *from_peer += 1;
        counts.all += 1;
        Ok(Slot {
            slots: self.clone(),
            peer,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let counts = &mut *self.slots.0.lock();
        counts.all -= 1;
        let from_peer = counts
            .by_address
            .entry(self.peer)
            .and_modify(|count| *count -= 1)
            .or_default();
        if *from_peer == 0 {
            counts.by_address.remove(&self.peer);
        }
    }
}
