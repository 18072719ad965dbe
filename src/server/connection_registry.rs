//! The open client connections: their limits, and what each has done.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ahash::HashMap;
use ipnet::IpNet;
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
    /// Each with its end, in milliseconds since 1970.
    bans: Vec<(IpNet, i64)>,
}

#[derive(Clone)]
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
        Vec::from_iter(self.entries().iter().map(|it| it.status.lock().clone()))
    }

    pub fn reset(&self) {
        for entry in self.entries() {
            let status = &mut *entry.status.lock();
            let session = status.session.take();
            (status.received, status.sent) = (0, 0);
            status.session = session.map(|it| SessionStatus::new(it.id, it.timeout_ms));
        }
    }

    /// Closes about this share of the connections that have a session, and counts them.
    pub fn shed(&self, percentage: u32) -> usize {
        let open = self.with_sessions().into_iter();
        let picked = open.filter(|_| rand::random_ratio(percentage, 100));
        picked.map(|(_, connection)| connection.close()).count()
    }

    /// Closes the connections from these networks, and counts them.
    pub fn set_bans(&self, bans: Vec<(IpNet, i64)>) -> usize {
        let covers = |ip: IpAddr| bans.iter().any(|it| it.0.contains(&ip.to_canonical()));
        self.open.lock().bans.clone_from(&bans);
        let banned = self
            .with_sessions()
            .into_iter()
            .filter(|it| covers(it.0.peer.ip()));
        banned.map(|(_, connection)| connection.close()).count()
    }

    pub fn is_banned(&self, peer: SocketAddr) -> bool {
        let (open, address) = (self.open.lock(), peer.ip().to_canonical());
        let mut covering = open.bans.iter().filter(|it| it.0.contains(&address));
        covering.any(|(_, until_ms)| *until_ms > clock::now().wall_ms)
    }

    /// The open connections that have a session.
    pub fn with_sessions(&self) -> Vec<(ConnectionStatus, Arc<Connection>)> {
        let open = |entry: Entry| {
            let connection = entry.connection.upgrade().filter(|it| !it.is_closed())?;
            Some((entry.status.lock().clone(), connection))
        };
        self.entries().into_iter().filter_map(open).collect()
    }

    /// A copy, so that long work on it does not keep new connections waiting.
    fn entries(&self) -> Vec<Entry> {
        Vec::from_iter(self.open.lock().all.iter().map(|(_, it)| it.clone()))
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
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let OpenConnections {
            all, by_address, ..
        } = &mut *self.open.lock();
        let reaches = |count, limit: Option<usize>| limit.is_some_and(|it| count >= it);
        let from_peer = by_address.get(&peer.ip()).map_or(0, |it| *it);
        if reaches(all.len(), limits.max_connections) {
            return Err("maxCnxns");
        } else if all.len() as u64 >= files - RESERVED_FILES.min(files / 2) {
            return Err("the limit on open files (ulimit -n)");
        } else if reaches(from_peer, limits.max_connections_per_address) {
            return Err("maxClientCnxns");
        }
        by_address.insert(peer.ip(), from_peer + 1);
        let status = Arc::new(Mutex::new(ConnectionStatus::new(peer, is_secure)));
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
        let session = SessionStatus::new(connection.session, connection.timeout_ms);
        self.status.lock().session = Some(session);
        // The ban may have come during the handshake.
        if self.registry.is_banned(self.peer) {
            connection.close();
        }
    }

    pub fn add(&self, traffic: &Traffic, now: Instant) {
        self.registry.meter.add_traffic(self.key, traffic, now);
        let status = &mut *self.status.lock();
        status.received += traffic.received;
        status.sent += traffic.sent.lengths.count;
        let Some(session) = &mut status.session else {
            return;
        };
        let load = &self.registry.meter.load;
        load.add(self.key, (session.id, self.peer), traffic, now);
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
        let OpenConnections {
            all, by_address, ..
        } = &mut *self.registry.open.lock();
        all.remove(self.key);
        let from_peer = by_address.get_mut(&self.peer.ip()).expect("it was counted");
        *from_peer -= 1;
        if *from_peer == 0 {
            by_address.remove(&self.peer.ip());
        }
    }
}
