//! The client port: accepting connections within their limits.

use std::net::IpAddr;
use std::sync::Arc;

use ahash::HashMap;
use jute::ServerId;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tracing::{debug, warn};

use super::connection::{self, Context};
use super::listener::{self, Port};
use crate::config::ClientConfig;
use crate::zab::Memberships;

/// The kernel takes no more than this beyond what is on its way. Otherwise it would hold megabytes
/// for each client, and hide for seconds that a slow one is reading.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// Clients may not take these descriptors, up to half of all: the server must stop if it cannot
/// open a file. RocksDB keeps up to 512 open.
const RESERVED_FILES: u64 = 4096;

/// Ends only if the port cannot be had. A reconfiguration may move it.
pub async fn serve(
    context: Context,
    id: ServerId,
    directory: watch::Receiver<Memberships>,
) -> anyhow::Result<()> {
    let limits = &context.limits;
    let port = Port {
        purpose: "clients",
        backlog: limits.listen_backlog,
        keep_alive: limits.tcp_keep_alive,
        is_vital: true,
    };
    let configured = vec![(limits.host.clone(), limits.port)];
    let listed = move |memberships: &Memberships| {
        let address = memberships.active.members.get(&id)?.client.as_ref()?;
        Some(vec![(
            address.specific_host().map(str::to_owned),
            address.port,
        )])
    };
    let context = Arc::new(context);
    listener::follow(port, configured, directory, listed, move |stream, peer| {
        admit(&context, stream, peer)
    })
    .await
}

fn admit(context: &Arc<Context>, stream: TcpStream, peer: IpAddr) {
    let slot = match context.monitor.slots.take(peer, &context.limits) {
        Ok(slot) => slot,
        Err(setting) => return warn!(%peer, "refusing a connection, because of {setting}"),
    };
    if let Err(cause) = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES) {
        return debug!(%peer, "a connection broke at once: {cause}");
    }
    let context = context.clone();
    tokio::spawn(async move {
        if let Err(cause) = connection::serve(stream, peer, &context).await {
            debug!(%peer, "a connection ended: {cause}");
        }
        drop(slot);
    });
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
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if counts.all as u64 >= files - RESERVED_FILES.min(files / 2) {
            return Err("the limit on open files (ulimit -n)");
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
