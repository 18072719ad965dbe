//! What both a four-letter word and an AdminServer command report, before either formats it.

use std::collections::BTreeMap;
use std::env;
use std::net::SocketAddr;
use std::path::{self, Path};
use std::time::Instant;

use jute::{OpCode, SessionId};

use super::{Admin, VERSION};
use crate::config::{ClientAddress, ClientPorts};
use crate::server::clock;
use crate::server::status::{SessionStatus, Status};
use crate::store;

/// Zero for a standalone server.
pub fn server_id(status: &Status) -> i64 {
    status.ensemble().map_or(0, |it| it.id.0)
}

pub fn environment() -> [(&'static str, String); 7] {
    let system = rustix::system::uname();
    let directory = env::current_dir().unwrap_or_default();
    [
        ("zookeeper.version", VERSION.into()),
        ("host.name", system.nodename().to_string_lossy().into()),
        ("os.name", system.sysname().to_string_lossy().into()),
        ("os.arch", system.machine().to_string_lossy().into()),
        ("os.version", system.release().to_string_lossy().into()),
        ("user.name", env::var("USER").unwrap_or_default()),
        ("user.dir", directory.to_string_lossy().into()),
    ]
}

pub fn last_operation(session: &SessionStatus) -> &'static str {
    match session.last_opcode {
        OpCode::CREATE_SESSION => "SESS",
        OpCode::CREATE
        | OpCode::CREATE2
        | OpCode::CREATE_CONTAINER
        | OpCode::CREATE_TTL
        | OpCode::CREATE_IF_NOT_EXISTS => "CREA",
        OpCode::DELETE | OpCode::TRY_REMOVE | OpCode::REMOVE_RECURSIVE => "DELE",
        OpCode::EXISTS | OpCode::CHECK_NOT_EXISTS | OpCode::CHECK_STAT => "EXIS",
        OpCode::GET_DATA => "GETD",
        OpCode::SET_DATA => "SETD",
        OpCode::GET_ACL => "GETA",
        OpCode::SET_ACL => "SETA",
        OpCode::GET_CHILDREN
        | OpCode::GET_CHILDREN2
        | OpCode::FILTERED_LIST
        | OpCode::LIST_WITH_DATA
        | OpCode::LIST_RECURSIVE => "GETC",
        OpCode::SYNC => "SYNC",
        OpCode::PING => "PING",
        OpCode::MULTI => "MULT",
        OpCode::MULTI_READ => "MLTR",
        OpCode::RECONFIG => "RECO",
        OpCode::CHECK_WATCHES => "CHKW",
        OpCode::REMOVE_WATCHES => "REMW",
        OpCode::SET_WATCHES | OpCode::SET_WATCHES2 => "SETW",
        OpCode::ADD_WATCH => "ADDW",
        OpCode::GET_EPHEMERALS => "GETE",
        OpCode::GET_ALL_CHILDREN_NUMBER => "GETACN",
        OpCode::WHO_AM_I => "HOMI",
        OpCode::CLOSE_SESSION => "CLOS",
        _ => "NA",
    }
}

pub fn host_and_port(host: &str, port: u16) -> String {
    match host.parse() {
        Ok(ip) => SocketAddr::new(ip, port).to_string(),
        Err(_) => format!("{host}:{port}"),
    }
}

pub fn port_of(address: Option<ClientAddress>) -> i32 {
    address.map_or(-1, |it| it.port.into())
}

impl Admin {
    /// The directories of the tree and of the log.
    pub fn directories(&self) -> [String; 2] {
        let absolute = |parent: &Path, name| {
            let parent = path::absolute(parent).unwrap_or(parent.into());
            parent.join(name).to_string_lossy().into_owned()
        };
        let storage = &self.config.storage;
        [
            absolute(&storage.data_dir, store::TREES),
            absolute(&storage.data_log_dir, store::LOG),
        ]
    }

    /// The ports in use, which a reconfiguration may have moved.
    pub fn client_ports(&self, status: &Status) -> ClientPorts {
        let (ensemble, membership) = (self.config.ensemble.as_ref(), status.membership.as_ref());
        let listed = ensemble.and_then(|it| it.client_ports(membership?));
        listed.unwrap_or_else(|| self.config.clients.ports())
    }

    /// Java gives such times on a clock with no meaning. Ours begins with the server.
    pub fn clock_ms(&self, at: Option<Instant>) -> u64 {
        at.map_or(0, |at| (at - self.monitor.began).as_millis() as u64)
    }

    /// Groups sessions by the tick in which they expire, in milliseconds since 1970.
    pub fn by_expiry(&self, expiries: Vec<(SessionId, Instant)>) -> BTreeMap<i64, Vec<SessionId>> {
        let (now, tick) = (clock::now(), self.config.tick.as_millis() as i64);
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (session, at) in expiries {
            let ms = now.wall_ms + (at - now.instant).as_millis() as i64;
            let tick_end = (ms / tick + 1) * tick;
            sets.entry(tick_end).or_default().push(session);
        }
        sets
    }

    /// The numbers of connections, paths and watches.
    pub fn watch_summary(&self) -> [usize; 3] {
        let by_path = self.monitor.watches();
        let all = by_path.values().flatten();
        let connections = ahash::HashSet::from_iter(all.clone()).len();
        [connections, by_path.len(), all.count()]
    }
}
