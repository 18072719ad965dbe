//! The numbered nodes that a run works on, and the requests about them.

use bytes::BufMut;
use jute::{
    ANY_VERSION, AclEntry, CreateMode, Encode, MultiHeader, OpCode, ReadRequest, SetDataRequest,
    VersionedPath,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use super::options::Options;
use crate::client::Session;

/// A node's number, which decides both its name and its value.
pub type NodeNumber = u64;

/// The number of a child of the root: a node, or a directory of nodes if there are directories.
pub type Child = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeRequest {
    Read(NodeNumber),
    /// A read that sets a watch.
    Watch(NodeNumber),
    /// Stores the key's one value again, so every reader knows what to expect.
    Write(NodeNumber),
    /// A `multiRead` of keys that the seed picks.
    ReadMany {
        seed: u64,
        count: u16,
    },
    /// A multi of writes, to keys that the seed picks.
    WriteMany {
        seed: u64,
        count: u16,
    },
    /// A directory comes and goes with all its nodes, in one multi.
    Create(Child),
    Delete(Child),
}

/// The operations of a multi, already encoded, so that no list of them is allocated.
#[derive(Default)]
pub struct MultiBody(Vec<u8>);

impl MultiBody {
    pub fn push(&mut self, opcode: OpCode, operation: impl Encode) {
        let header = MultiHeader {
            opcode,
            done: false,
            ..MultiHeader::END
        };
        (header, operation).encode(&mut self.0);
    }
}

impl Encode for MultiBody {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_slice(&self.0);
        MultiHeader::END.encode(out);
    }
}

/// Works out paths and values in buffers that it reuses.
pub struct Nodes {
    path: String,
    prefix_length: usize,
    value: Vec<u8>,
    keys: u32,
    directory_size: Option<u16>,
    multi: MultiBody,
    /// The source of values that no reader can expect.
    changing: Option<Xoshiro256PlusPlus>,
}

impl From<&Options> for Nodes {
    fn from(options: &Options) -> Self {
        let (value_size, keys) = (options.value_size as usize, options.keys());
        // With `--seed`, another connection or run would write the values that the nodes have.
        let random = || Xoshiro256PlusPlus::seed_from_u64(rand::random());
        Self {
            changing: options.changing_values.then(random),
            ..Self::new(&options.root, value_size, keys, options.directory_size)
        }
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
            multi: MultiBody::default(),
            changing: None,
        }
    }

    pub fn path(&mut self, key: NodeNumber) -> &str {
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
    pub fn value(&mut self, key: NodeNumber) -> &[u8] {
        Xoshiro256PlusPlus::seed_from_u64(key).fill_bytes(&mut self.value);
        &self.value
    }

    pub fn value_size(&self) -> usize {
        self.value.len()
    }

    /// Counts a child of the root and the nodes in it.
    pub fn subtree_size(&self) -> usize {
        1 + self.directory_size.map_or(0, usize::from)
    }

    /// The key of a node in a child's subtree. `None` for the directory, which comes first.
    fn subtree_key(&self, child: Child, index: usize) -> Option<NodeNumber> {
        match self.directory_size {
            None => Some(child),
            Some(size) => Some(child * u64::from(size) + index.checked_sub(1)? as u64),
        }
    }

    pub fn subtree_path(&mut self, child: Child, index: usize) -> &str {
        match self.subtree_key(child, index) {
            Some(key) => self.path(key),
            None => self.child_path(child),
        }
    }

    pub fn pick(&self, seed: u64, count: u16) -> impl Iterator<Item = NodeNumber> + use<> {
        let (mut random, keys) = (Xoshiro256PlusPlus::seed_from_u64(seed), self.keys);
        (0..count).map(move |_| random.random_range(0..keys).into())
    }

    /// Leaves the key's path and value in their buffers.
    fn load(&mut self, key: NodeNumber) {
        self.path(key);
        match &mut self.changing {
            Some(random) => random.fill_bytes(&mut self.value),
            None => _ = self.value(key),
        }
    }

    pub fn send(&mut self, session: &mut Session, request: NodeRequest) {
        let is_flat = self.directory_size.is_none();
        self.multi.0.clear();
        match request {
            NodeRequest::Read(key) => session.send(OpCode::GET_DATA, read(self.path(key))),
            NodeRequest::Watch(key) => session.send(OpCode::GET_DATA, watch(self.path(key))),
            NodeRequest::Write(key) => {
                self.load(key);
                session.send(OpCode::SET_DATA, write(&self.path, &self.value));
            }
            NodeRequest::Create(key) if is_flat => {
                self.load(key);
                session.send(OpCode::CREATE, create(&self.path, &self.value));
            }
            NodeRequest::Delete(key) if is_flat => {
                session.send(OpCode::DELETE, delete(self.path(key)))
            }
            NodeRequest::ReadMany { seed, count } => {
                for key in self.pick(seed, count) {
                    self.path(key);
                    self.multi.push(OpCode::GET_DATA, read(&self.path));
                }
                session.send(OpCode::MULTI_READ, &self.multi);
            }
            NodeRequest::WriteMany { seed, count } => {
                for key in self.pick(seed, count) {
                    self.load(key);
                    let operation = write(&self.path, &self.value);
                    self.multi.push(OpCode::SET_DATA, operation);
                }
                session.send(OpCode::MULTI, &self.multi);
            }
            NodeRequest::Create(child) => {
                for index in 0..self.subtree_size() {
                    self.subtree_path(child, index);
                    self.value(self.subtree_key(child, index).unwrap_or(child));
                    let operation = create(&self.path, &self.value);
                    self.multi.push(OpCode::CREATE, operation);
                }
                session.send(OpCode::MULTI, &self.multi);
            }
            NodeRequest::Delete(child) => {
                for index in (0..self.subtree_size()).rev() {
                    self.subtree_path(child, index);
                    self.multi.push(OpCode::DELETE, delete(&self.path));
                }
                session.send(OpCode::MULTI, &self.multi);
            }
        }
    }

    pub fn describe(&mut self, request: NodeRequest) -> String {
        match request {
            NodeRequest::Read(key) | NodeRequest::Watch(key) => {
                format!("getData {:?}", self.path(key))
            }
            NodeRequest::Write(key) => format!("setData {:?}", self.path(key)),
            NodeRequest::ReadMany { count, .. } => format!("a multiRead of {count} getData"),
            NodeRequest::WriteMany { count, .. } => format!("a multi of {count} setData"),
            NodeRequest::Create(child) => format!("create {:?}", self.child_path(child)),
            NodeRequest::Delete(child) => format!("delete {:?}", self.child_path(child)),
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

pub fn create(path: &str, value: &[u8]) -> impl Encode {
    create_as(CreateMode::PERSISTENT, path, value)
}

/// The fields of a `CreateRequest`, whose own list of ACL entries would cost an allocation.
pub fn create_as(mode: CreateMode, path: &str, value: &[u8]) -> impl Encode {
    const OPEN: &[AclEntry] = &[AclEntry::OPEN];
    ((path, value), (OPEN, mode))
}

pub fn delete(path: &str) -> VersionedPath<'_> {
    VersionedPath {
        path: Some(path.into()),
        version: ANY_VERSION,
    }
}
