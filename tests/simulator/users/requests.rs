//! What users ask for.

use jute::{
    ANY_VERSION, AclEntry, CheckStatRequest, CreateMode, CreateRequest, CreateTtlRequest, Decode,
    Encode, FilteredListRequest, ListFilter, ListRecursiveRequest, ListWithDataRequest, Multi,
    OpCode, Read, ReadRequest, ReconfigRequest, RemoveRecursiveRequest, ServerId, SetDataRequest,
    Stat, VersionedPath, WatchRequest, Write,
};

use crate::env::Env;
use crate::params::{RECONFIG, server_line};

/// Few, so that users get in each other's way. `/box` is a container.
const PATHS: &[&str] = &["/a", "/b", "/c", "/d", "/box/x", "/box/y"];
/// The one that has a persistent watch, and so no other.
pub const WATCHED: &str = "/d";
/// A busy user reads this first, and so gets ClickHouse Keeper's form of `multiRead`.
pub const FEATURE_FLAGS: &str = "/keeper/feature_flags";
static FILLER: [u8; 4000] = [7; 4000];

#[derive(Debug, Clone)]
pub struct Request {
    pub opcode: OpCode,
    pub body: Vec<u8>,
}

impl Request {
    pub fn write(write: Write) -> Self {
        let (opcode, body) = (write.opcode(), write.to_bytes());
        Self { opcode, body }
    }

    pub fn read(read: Read) -> Self {
        let (opcode, body) = (read.opcode(), read.to_bytes());
        Self { opcode, body }
    }

    pub fn create(path: &str, bytes: usize, mode: CreateMode) -> Self {
        Self::write(Write::Create(creation(path, &FILLER[..bytes], mode)))
    }

    pub fn get(path: &str, watch: bool) -> Self {
        let path = path.into();
        Self::read(Read::GetData(ReadRequest { path, watch }))
    }

    pub fn list(path: &str, watch: bool) -> Self {
        let path = path.into();
        Self::read(Read::GetChildren(ReadRequest { path, watch }))
    }

    pub fn ping() -> Self {
        Self::read(Read::Ping(()))
    }

    pub fn watch_persistently() -> Self {
        let (path, kind) = (WATCHED.into(), 0);
        Self::read(Read::AddWatch(WatchRequest { path, kind }))
    }

    pub fn sync() -> Self {
        Self::read(Read::Sync(Some("/".into())))
    }

    pub fn reconfig(joining: Option<String>, leaving: Option<ServerId>) -> Self {
        Self::write(Write::Reconfig(ReconfigRequest {
            joining: joining.map(Into::into),
            leaving: leaving.map(|id| id.to_string().into()),
            new_members: None,
            config_version: -1,
        }))
    }

    pub fn new_members(lines: &[String]) -> Self {
        Self::write(Write::Reconfig(ReconfigRequest {
            joining: None,
            leaving: None,
            new_members: Some(lines.join(",").into()),
            config_version: -1,
        }))
    }

    pub fn random(env: &mut Env) -> Self {
        let (path, watch) = (env.rng.pick(PATHS), env.rng.one_in(2));
        let watch = watch && path != WATCHED;
        match env.rng.below(100) {
            0..40 => Self::write(random_write(env)),
            40..52 => {
                let writes = (0..2 + env.rng.below(2)).map(|_| random_write(env));
                Self::write(Write::Multi(Multi(writes.collect())))
            }
            52..55 => Self::read(random_batch_read(env)),
            55..57 => {
                let reads = (0..env.rng.below(4)).map(|_| random_batch_read(env));
                Self::read(Read::MultiRead(Multi(reads.collect())))
            }
            57..66 => Self::get(path, watch),
            66..76 => {
                let path = path.into();
                Self::read(Read::Exists(ReadRequest { path, watch }))
            }
            76..84 => Self::list("/", watch),
            84..87 => {
                let create = creation("/box", b"", CreateMode::CONTAINER);
                Self::write(Write::CreateContainer(create))
            }
            87 => {
                let (create, ttl_ms) = (creation(path, b"", CreateMode::TTL), 300);
                Self::write(Write::CreateTtl(CreateTtlRequest { create, ttl_ms }))
            }
            88 if env.rng.one_in(3) => Self::write(Write::CloseSession(())),
            89..93 if env.params.has(RECONFIG) => random_reconfig(env),
            _ => Self::sync(),
        }
    }
}

fn creation<'a>(path: &'a str, data: &'a [u8], mode: CreateMode) -> CreateRequest<'a> {
    CreateRequest {
        path: Some(path.into()),
        data: Some(data),
        acl: Some(vec![AclEntry::OPEN]),
        mode,
    }
}

fn random_write(env: &mut Env) -> Write<'static> {
    let rng = &mut env.rng;
    let (name, most) = (rng.pick(PATHS), rng.pick(&[20, FILLER.len()]));
    let (path, data) = (Some(name.into()), &FILLER[..rng.below(most)]);
    let version = rng.pick(&[ANY_VERSION, ANY_VERSION, ANY_VERSION, 0, 1]);
    match rng.below(11) {
        8 => Write::CreateIfNotExists(creation(
            rng.pick(&["/box", name]),
            data,
            CreateMode::PERSISTENT,
        )),
        9 => Write::RemoveRecursive(RemoveRecursiveRequest {
            path: Some(rng.pick(&["/box", "/box", name]).into()),
            limit: rng.pick(&[2, 3]),
        }),
        10 => {
            let node = VersionedPath { path, version };
            let stat = Box::new(Stat {
                data_length: rng.pick(&[-1, 0]),
                ..Stat::decode(&[u8::MAX; size_of::<Stat>()]).unwrap()
            });
            match rng.below(3) {
                0 => Write::TryRemove(node),
                1 => Write::CheckNotExists(node),
                _ => Write::CheckStat(CheckStatRequest { node, stat }),
            }
        }
        0..2 => Write::Create(creation(name, data, CreateMode::PERSISTENT)),
        2 => Write::Create(creation(name, data, CreateMode::EPHEMERAL)),
        3 => Write::Delete(VersionedPath { path, version }),
        _ => Write::SetData(SetDataRequest {
            path,
            data: Some(data),
            version,
        }),
    }
}

/// A read that Keeper's `multiRead` may hold.
fn random_batch_read(env: &mut Env) -> Read<'static> {
    let rng = &mut env.rng;
    let (path, watch) = (rng.pick(&["/a", "/b", "/box/x"]).into(), rng.one_in(2));
    let list = FilteredListRequest {
        parent: ReadRequest {
            path: "/".into(),
            watch,
        },
        filter: rng.pick(&[
            ListFilter::All,
            ListFilter::Persistent,
            ListFilter::Ephemeral,
        ]),
    };
    match rng.below(5) {
        0 => Read::Exists(ReadRequest { path, watch }),
        1 => Read::GetData(ReadRequest { path, watch }),
        2 => Read::FilteredList(list),
        3 => Read::ListWithData(ListWithDataRequest {
            list,
            with_stats: true,
            with_data: true,
        }),
        _ => Read::ListRecursive(ListRecursiveRequest {
            path: "/box".into(),
            limit: rng.pick(&[1, 9]),
        }),
    }
}

/// Adds, removes or moves a server or changes its role, often the leader's, or replaces them all.
fn random_reconfig(env: &mut Env) -> Request {
    let leader = env.ledger.epochs.values().last().map(|it| it.leader);
    let (rng, ids) = (&mut env.rng, Vec::from_iter(env.params.ids()));
    let id = leader.filter(|_| rng.one_in(4));
    let id = id.unwrap_or_else(|| rng.pick(&ids));
    let port = rng.pick(&[2888, 2888, 2888, 2889]);
    match rng.below(8) {
        0..2 => Request::reconfig(None, Some(id)),
        2..7 => Request::reconfig(Some(server_line(id, rng.one_in(4), port)), None),
        _ => {
            let mut lines = vec![server_line(id, false, port)];
            for other in ids.into_iter().filter(|other| *other != id) {
                let line = server_line(other, rng.one_in(4), 2888);
                lines.extend((!rng.one_in(4)).then_some(line));
            }
            Request::new_members(&lines)
        }
    }
}
