//! The open client connections: their limits, and what each has done.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ahash::HashMap;
use jute::OpCode;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use slab::Slab;

use super::clock;
use super::status::{ConnectionStatus, SessionStatus};
use crate::config::ClientConfig;
use crate::meter::{Count, Meter, Traffic, micros};
use crate::session::Connection;

/// Clients may not take these descriptors, up to half of all: the server must stop if it cannot
/// open a file. RocksDB keeps up to 512 open.
const RESERVED_FILES: u64 = 4096;

pub struct ConnectionRegistry {
    meter: Arc<Meter>,
    open: Mutex<OpenConnections>,
    in_handshake: AtomicUsize,
}

#[derive(Default)]
struct OpenConnections {
    all: Slab<Entry>,
    by_address: HashMap<IpAddr, usize>,
}

struct Entry {
    status: Arc<Mutex<ConnectionStatus>>,
    /// Empty until the connection has a session.
    connection: Weak<Connection>,
}

/// One connection's entry in the registry. Dropping this removes the entry.
pub struct ConnectionStats {
    pub peer: SocketAddr,
    registry: Arc<ConnectionRegistry>,
    key: usize,
    is_in_handshake: AtomicBool,
    status: Arc<Mutex<ConnectionStatus>>,
}

impl ConnectionRegistry {
    pub fn new(meter: Arc<Meter>) -> Arc<Self> {
        let (open, in_handshake) = Default::default();
        Arc::new(Self {
            meter,
            open,
            in_handshake,
        })
    }

    pub fn count(&self) -> usize {
        self.open.lock().all.len()
    }

    pub fn list(&self) -> Vec<ConnectionStatus> {
        self.each().map(|status| status.lock().clone()).collect()
    }

    pub fn reset(&self) {
        for status in self.each() {
            let status = &mut *status.lock();
            let session = status.session.take();
            *status = ConnectionStatus::new(status.peer, status.is_secure, clock::now().wall_ms);
            status.session = session.map(|it| SessionStatus::new(it.id, it.timeout_ms));
        }
    }

    fn each(&self) -> impl Iterator<Item = Arc<Mutex<ConnectionStatus>>> {
        Vec::from_iter(self.open.lock().all.iter().map(|(_, it)| it.status.clone())).into_iter()
    }

    /// Closes the connections with a session that `is_picked` picks, and counts them.
    pub fn shed(&self, mut is_picked: impl FnMut() -> bool) -> usize {
        let open = Vec::from_iter(
            self.open
                .lock()
                .all
                .iter()
                .map(|(_, it)| it.connection.clone()),
        );
        let clients = open.iter().filter_map(Weak::upgrade);
        let picked = clients.filter(|client| !client.is_closed() && is_picked());
        picked.map(|client| client.close()).count()
    }

    /// How many connections on `secureClientPort` have yet to finish their TLS handshake.
    pub fn in_handshake(&self) -> usize {
        self.in_handshake.load(Relaxed)
    }

    /// Fails with the name of the limit that leaves no room for the connection.
    pub fn register(
        self: &Arc<Self>,
        peer: SocketAddr,
        is_secure: bool,
        limits: &ClientConfig,
    ) -> Result<ConnectionStats, &'static str> {
        let taken = self.register_if_room(peer, is_secure, limits);
        taken.inspect_err(|_| self.meter.count(Count::ConnectionsRefused))
    }

    fn register_if_room(
        self: &Arc<Self>,
        peer: SocketAddr,
        is_secure: bool,
        limits: &ClientConfig,
    ) -> Result<ConnectionStats, &'static str> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let OpenConnections { all, by_address } = &mut *self.open.lock();
        if limits
            .max_connections
            .is_some_and(|limit| all.len() >= limit)
        {
            return Err("maxCnxns");
        }
        if all.len() as u64 >= files - RESERVED_FILES.min(files / 2) {
            return Err("the limit on open files (ulimit -n)");
        }
        let from_peer = by_address.entry(peer.ip()).or_default();
        if limits
            .max_connections_per_address
            .is_some_and(|limit| *from_peer >= limit)
        {
            return Err("maxClientCnxns");
        }
        *from_peer += 1;
        let status = Arc::new(Mutex::new(ConnectionStatus::new(
            peer,
            is_secure,
            clock::now().wall_ms,
        )));
        self.in_handshake.fetch_add(is_secure.into(), Relaxed);
        Ok(ConnectionStats {
            is_in_handshake: is_secure.into(),
            peer,
            registry: self.clone(),
            key: all.insert(Entry {
                status: status.clone(),
                connection: Weak::new(),
            }),
            status,
        })
    }
}

impl ConnectionStats {
    /// The TLS handshake, if there was one, is over.
    pub fn on_stream(&self) {
        if self.is_in_handshake.swap(false, Relaxed) {
            self.registry.in_handshake.fetch_sub(1, Relaxed);
        }
    }

    pub fn on_session(&self, connection: &Arc<Connection>) {
        self.registry.open.lock().all[self.key].connection = Arc::downgrade(connection);
        self.status.lock().session = Some(SessionStatus::new(
            connection.session,
            connection.timeout_ms,
        ));
    }

    pub fn add(&self, traffic: &Traffic, now: Instant) {
        self.registry.meter.add_traffic(self.key, traffic, now);
        let status = &mut *self.status.lock();
        status.received += traffic.received;
        status.sent += traffic.sent.lengths.count;
        let Some(session) = &mut status.session else {
            return;
        };
        session.outstanding = traffic.outstanding;
        for run in &traffic.replies {
            session.last_latency = micros(now - run.received);
            session.latency.record(session.last_latency, run.count);
        }
        if let Some((request, zxid)) = traffic.last_reply {
            (session.last_opcode, session.last_zxid) = (request.opcode, zxid);
            session.last_answered = Some(now);
            if request.opcode != OpCode::PING && request.xid >= 0 {
                session.last_xid = request.xid;
            }
        }
    }
}

impl Drop for ConnectionStats {
    fn drop(&mut self) {
        self.on_stream();
        self.registry.meter.count(Count::ConnectionsEnded);
        let OpenConnections { all, by_address } = &mut *self.registry.open.lock();
        all.remove(self.key);
        let from_peer = by_address.get_mut(&self.peer.ip()).expect("it was counted");
        *from_peer -= 1;
        if *from_peer == 0 {
            by_address.remove(&self.peer.ip());
        }
    }
}
