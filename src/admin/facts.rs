//! What both a four-letter word and a command tell, before either gives it a shape.

use std::collections::BTreeMap;
use std::env;
use std::net::SocketAddr;
use std::time::Instant;

use jute::{OpCode, SessionId};

use super::{Admin, VERSION};
use crate::server::clock;
use crate::server::status::{SessionStatus, Status};

/// A server's id, where a standalone one has none.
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
        OpCode::CREATE | OpCode::CREATE2 | OpCode::CREATE_CONTAINER | OpCode::CREATE_TTL => "CREA",
        OpCode::DELETE => "DELE",
        OpCode::EXISTS => "EXIS",
        OpCode::GET_DATA => "GETD",
        OpCode::SET_DATA => "SETD",
        OpCode::GET_ACL => "GETA",
        OpCode::SET_ACL => "SETA",
        OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2 => "GETC",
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

impl Admin {
    /// Java gives such times on a clock with no meaning. Ours begins with the server.
    pub(super) fn clock_ms(&self, at: Option<Instant>) -> u64 {
        at.map_or(0, |at| (at - self.monitor.began).as_millis() as u64)
    }

    /// Gathered by the tick in which they fall, in milliseconds since 1970.
    pub(super) fn by_expiry(
        &self,
        expiries: Vec<(SessionId, Instant)>,
    ) -> BTreeMap<i64, Vec<SessionId>> {
        let (now, tick) = (clock::now(), self.config.tick.as_millis() as i64);
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for (session, at) in expiries {
            let ms = now.wall_ms + (at - now.instant).as_millis() as i64;
            sets.entry((ms / tick + 1) * tick)
                .or_default()
                .push(session);
        }
        sets
    }

    /// The numbers of connections, paths and watches.
    pub(super) fn watch_summary(&self) -> [usize; 3] {
        let by_path = self.monitor.watches();
        let all = by_path.values().flatten();
        [
            ahash::HashSet::from_iter(all.clone()).len(),
            by_path.len(),
            all.count(),
        ]
    }
}
