//! The numbered nodes that a run works on, and the requests about them.

use jute::{
    ANY_VERSION, AclEntry, CreateMode, OpCode, ReadRequest, RequestHeader, SetDataRequest,
    VersionedPath, put_frame,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// A node's number, which decides both its name and its value.
pub type Key = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Read(Key),
    /// Stores the key's one value again, so every reader knows what to expect.
    Write(Key),
    Create(Key),
    Delete(Key),
}

/// Works out paths and values in buffers that it reuses.
#[derive(Clone)]
pub struct Nodes {
    path: String,
    prefix_length: usize,
    value: Vec<u8>,
}

impl Nodes {
    pub fn new(root: &str, value_size: usize) -> Self {
        let path = format!("{root}/");
        Self {
            prefix_length: path.len(),
            path,
            value: vec![0; value_size],
        }
    }

    pub fn path(&mut self, key: Key) -> &str {
        self.path.truncate(self.prefix_length);
        self.path.push_str(itoa::Buffer::new().format(key));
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

    fn path_and_value(&mut self, key: Key) -> (&str, &[u8]) {
        self.path(key);
        self.value(key);
        (&self.path, &self.value)
    }

    pub fn put_request(&mut self, out: &mut Vec<u8>, xid: i32, request: Request) {
        let header = |opcode| RequestHeader { xid, opcode };
        match request {
            Request::Read(key) => put_frame(out, (header(OpCode::GET_DATA), read(self.path(key)))),
            Request::Write(key) => {
                let (path, value) = self.path_and_value(key);
                put_frame(out, (header(OpCode::SET_DATA), write(path, value)));
            }
            Request::Create(key) => {
                let (path, value) = self.path_and_value(key);
                put_frame(out, (header(OpCode::CREATE), create(path, value)));
            }
            Request::Delete(key) => {
                put_frame(out, (header(OpCode::DELETE), delete(self.path(key))))
            }
        }
    }

    pub fn describe(&mut self, request: Request) -> String {
        let (operation, key) = match request {
            Request::Read(key) => ("getData", key),
            Request::Write(key) => ("setData", key),
            Request::Create(key) => ("create", key),
            Request::Delete(key) => ("delete", key),
        };
        format!("{operation} {:?}", self.path(key))
    }
}

pub fn read(path: &str) -> ReadRequest<'_> {
    ReadRequest {
        path: path.into(),
        watch: false,
    }
}

fn write<'a>(path: &'a str, value: &'a [u8]) -> SetDataRequest<'a> {
    SetDataRequest {
        path: Some(path.into()),
        data: Some(value),
        version: ANY_VERSION,
    }
}

/// The fields of a `CreateRequest`, whose own list of ACL entries would cost an allocation.
pub fn create(path: &str, value: &[u8]) -> impl jute::Encode {
    const OPEN: &[AclEntry] = &[AclEntry::OPEN];
    ((path, value), (OPEN, CreateMode::PERSISTENT))
}

pub fn delete(path: &str) -> VersionedPath<'_> {
    VersionedPath {
        path: Some(path.into()),
        version: ANY_VERSION,
    }
}
