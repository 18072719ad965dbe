//! The numbered nodes that a run works on, and the requests about them.

use jute::{
    ANY_VERSION, AclEntry, CreateMode, OpCode, ReadRequest, RequestHeader, SetDataRequest,
    VersionedPath, put_frame,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use super::multi::Operations;
use super::options::Options;

/// A node's number, which decides both its name and its value.
pub type Key = u64;

/// The number of a child of the root: a node, or a directory of nodes if there are directories.
pub type Child = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Read(Key),
    /// A read that sets a watch.
    Watch(Key),
    /// Stores the key's one value again, so every reader knows what to expect.
    Write(Key),
    /// A multi of writes, to keys that the seed picks.
    WriteMany {
        seed: u64,
        count: u16,
    },
    /// A directory comes and goes with all its nodes, in one multi.
    Create(Child),
    Delete(Child),
}

/// Works out paths and values in buffers that it reuses.
pub struct Nodes {
    path: String,
    prefix_length: usize,
    value: Vec<u8>,
    keys: u32,
    directory_size: Option<u16>,
    operations: Operations,
}

impl From<&Options> for Nodes {
    fn from(options: &Options) -> Self {
        let value_size = options.value_size as usize;
        Self::new(
            &options.root,
            value_size,
            options.keys(),
            options.directory_size,
        )
    }
}

impl Nodes {
    pub fn new(root: &str, value_size: usize, keys: u32, directory_size: Option<u16>) -> Self {
        let path = format!("{root}/");
        Self {
            prefix_length: path.len(),
            path,
            value: vec![0; value_size],
            keys,
            directory_size,
            operations: Operations::default(),
        }
    }

    pub fn path(&mut self, key: Key) -> &str {
        let Some(size) = self.directory_size else {
            return self.child_path(key);
        };
        self.child_path(key / u64::from(size));
        self.path.push('/');
        self.path.push_str(itoa::Buffer::new().format(key));
        &self.path
    }

    fn child_path(&mut self, child: Child) -> &str {
        self.path.truncate(self.prefix_length);
        self.path.push_str(itoa::Buffer::new().format(child));
        &self.path
    }

    /// Random bytes, so that compression does not flatter a server.
    pub fn value(&mut self, key: Key) -> &[u8] {
        Xoshiro256PlusPlus::seed_from_u64(key).fill_bytes(&mut self.value);
        &self.value
    }

    pub fn value_size(&self) -> usize {
        self.value.len()
    }

    /// Counts a child of the root and the nodes in it.
    pub fn family_size(&self) -> usize {
        1 + self.directory_size.map_or(0, usize::from)
    }

    /// The key of a family's member, unless that is the directory, which comes first.
    fn member_key(&self, child: Child, index: usize) -> Option<Key> {
        match self.directory_size {
            None => Some(child),
            Some(size) => Some(child * u64::from(size) + index.checked_sub(1)? as u64),
        }
    }

    pub fn member(&mut self, child: Child, index: usize) -> &str {
        match self.member_key(child, index) {
            Some(key) => self.path(key),
            None => self.child_path(child),
        }
    }

    /// Leaves the key's path and value in their buffers.
    fn load(&mut self, key: Key) {
        self.path(key);
        self.value(key);
    }

    pub fn put_request(&mut self, out: &mut Vec<u8>, xid: i32, request: Request) {
        let header = |opcode| RequestHeader { xid, opcode };
        let is_flat = self.directory_size.is_none();
        match request {
            Request::Read(key) => put_frame(out, (header(OpCode::GET_DATA), read(self.path(key)))),
            Request::Watch(key) => {
                put_frame(out, (header(OpCode::GET_DATA), watch(self.path(key))));
            }
            Request::Write(key) => {
                self.load(key);
                put_frame(
                    out,
                    (header(OpCode::SET_DATA), write(&self.path, &self.value)),
                );
            }
            Request::Create(key) if is_flat => {
                self.load(key);
                put_frame(
                    out,
                    (header(OpCode::CREATE), create(&self.path, &self.value)),
                );
            }
            Request::Delete(key) if is_flat => {
                put_frame(out, (header(OpCode::DELETE), delete(self.path(key))));
            }
            Request::WriteMany { seed, count } => {
                put_frame(out, (header(OpCode::MULTI), self.writes(seed, count)));
            }
            Request::Create(child) => {
                put_frame(out, (header(OpCode::MULTI), self.creations(child)));
            }
            Request::Delete(child) => {
                put_frame(out, (header(OpCode::MULTI), self.deletions(child)));
            }
        }
    }

    fn writes(&mut self, seed: u64, count: u16) -> &Operations {
        self.operations.clear();
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        for _ in 0..count {
            self.load(random.random_range(0..self.keys).into());
            self.operations
                .push(OpCode::SET_DATA, write(&self.path, &self.value));
        }
        &self.operations
    }

    fn creations(&mut self, child: Child) -> &Operations {
        self.operations.clear();
        for index in 0..self.family_size() {
            self.member(child, index);
            self.value(self.member_key(child, index).unwrap_or(child));
            self.operations
                .push(OpCode::CREATE, create(&self.path, &self.value));
        }
        &self.operations
    }

    fn deletions(&mut self, child: Child) -> &Operations {
        self.operations.clear();
        for index in (0..self.family_size()).rev() {
            self.member(child, index);
            self.operations.push(OpCode::DELETE, delete(&self.path));
        }
        &self.operations
    }

    pub fn describe(&mut self, request: Request) -> String {
        match request {
            Request::Read(key) | Request::Watch(key) => format!("getData {:?}", self.path(key)),
            Request::Write(key) => format!("setData {:?}", self.path(key)),
            Request::WriteMany { count, .. } => format!("a multi of {count} setData"),
            Request::Create(child) => format!("create {:?}", self.child_path(child)),
            Request::Delete(child) => format!("delete {:?}", self.child_path(child)),
        }
    }
}

pub fn read(path: &str) -> ReadRequest<'_> {
    ReadRequest {
        path: path.into(),
        watch: false,
    }
}

pub fn watch(path: &str) -> ReadRequest<'_> {
    ReadRequest {
        watch: true,
        ..read(path)
    }
}

fn write<'a>(path: &'a str, value: &'a [u8]) -> SetDataRequest<'a> {
    SetDataRequest {
        path: Some(path.into()),
        data: Some(value),
        version: ANY_VERSION,
    }
}

pub fn create(path: &str, value: &[u8]) -> impl jute::Encode {
    create_as(CreateMode::PERSISTENT, path, value)
}

/// The fields of a `CreateRequest`, whose own list of ACL entries would cost an allocation.
pub fn create_as(mode: CreateMode, path: &str, value: &[u8]) -> impl jute::Encode {
    const OPEN: &[AclEntry] = &[AclEntry::OPEN];
    ((path, value), (OPEN, mode))
}

pub fn delete(path: &str) -> VersionedPath<'_> {
    VersionedPath {
        path: Some(path.into()),
        version: ANY_VERSION,
    }
}
