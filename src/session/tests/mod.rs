//! Connections, the publisher and the fan-out together, with no threads: a test says who runs next.

mod backlog;
mod order;

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use jute::*;

use super::*;
use crate::config::Config;
use crate::tree::{MemoryStorage, Requester, Staged, TreeWriter};

struct Server {
    service: Arc<ClientService>,
    tree: TreeWriter,
    submitted: VecDeque<(Arc<Connection>, Submission)>,
    connections: u64,
}

struct Client {
    transport: Transport,
    last_xid: i32,
    received: Vec<u8>,
    is_closed: bool,
}

impl Server {
    fn new(zoo_cfg: &str, memory_bytes: usize) -> Self {
        let config = Config::for_tests(zoo_cfg);
        let rules = Arc::new(config.rules);
        let tree = TreeWriter::open(MemoryStorage::initialized(), rules.clone(), memory_bytes);
        let tree = tree.unwrap();
        Self {
            service: ClientService::new(tree.tree().clone(), rules, config.clients, Arc::default()),
            tree,
            submitted: VecDeque::new(),
            connections: 0,
        }
    }

    fn connect(&mut self) -> Client {
        self.connect_as(SessionKind::Standalone)
    }

    fn connect_as(&mut self, kind: SessionKind) -> Client {
        self.connections += 1;
        let session = Touch {
            session: SessionId(self.connections as i64),
            timeout_ms: 1,
        };
        let (service, id) = (self.service.clone(), ConnectionId(self.connections));
        let peer = Ipv4Addr::LOCALHOST.into();
        let connection = Connection::new(
            service,
            id,
            session,
            kind,
            peer,
            WireOptions::default(),
            Instant::now(),
        );
        Client {
            transport: Transport::new(connection, BytesMut::new(), Vec::new()),
            last_xid: 0,
            received: Vec::new(),
            is_closed: false,
        }
    }

    /// Publishes the oldest submitted write, and shows it to `note` first.
    fn commit(&mut self, note: impl FnOnce(&Staged)) {
        let (connection, write) = self.submitted.pop_front().unwrap();
        let header = TxnHeader {
            session: write.session,
            cxid: write.header.xid,
            zxid: self.tree.staged_zxid().next(),
            time_ms: 0,
        };
        let requester = Requester {
            credentials: &write.credentials,
            session: Ok(()),
            membership: Ok(b""),
        };
        let decoded = Write::decode(write.header.opcode, &write.body);
        let staged = (self.tree).prepare(header, &requester, decoded, &mut BytesMut::new());
        let staged = staged.unwrap();
        note(&staged);
        Publisher::new(&self.service).publish(&mut self.tree, staged, Some(&connection));
    }

    fn flush_if_due(&mut self) {
        if let Some(batch) = self.tree.poll_flush() {
            batch.write().unwrap();
            self.tree.on_flushed();
        }
    }

    /// Sends a write, and takes it as far as the inboxes of its watchers.
    fn write(&mut self, client: &mut Client, write: Write) {
        client.send(write.opcode(), write);
        client.run(self);
        self.commit(|_| {});
        while self.service.fan_out.step() {}
        self.flush_if_due();
    }
}

impl Client {
    fn send(&mut self, opcode: OpCode, body: impl Encode) {
        self.last_xid += 1;
        let (xid, mut frame) = (self.last_xid, Vec::new());
        put_frame(&mut frame, (RequestHeader { xid, opcode }, body));
        self.transport.input.bytes.extend(frame);
    }

    /// One turn of the connection's task. Says whether it did anything.
    fn poll(&mut self, server: &mut Server, is_reading: bool) -> bool {
        let (mut writes, now) = (Vec::new(), Instant::now());
        let (next, _) = self.transport.poll(&mut writes, now);
        let connection = self.transport.connection.clone();
        let writes = writes.into_iter().map(|it| (connection.clone(), it));
        server.submitted.extend(writes);
        let sent = if is_reading {
            self.transport.output.unsent()
        } else {
            &[]
        };
        let count = sent.len();
        self.received.extend(sent);
        self.transport.on_written(count, || now);
        self.is_closed = next == Next::Close;
        if next == Next::Load {
            connection.load().unwrap();
        }
        count > 0 || next == Next::Load || (is_reading && self.transport.awaits_events())
    }

    fn run(&mut self, server: &mut Server) {
        while self.poll(server, true) {}
    }

    fn frames(&self) -> impl Iterator<Item = (ReplyHeader, &[u8])> {
        let mut rest = &self.received[..];
        std::iter::from_fn(move || {
            let frame;
            (frame, rest) = <&[u8]>::split(rest).ok()?;
            Some(ReplyHeader::split(frame).unwrap())
        })
    }
}

fn create<'a>(path: &'a str, data: &'a [u8]) -> Write<'a> {
    Write::Create(CreateRequest {
        path: Some(path.into()),
        data: Some(data),
        acl: Some(vec![AclEntry::OPEN]),
        mode: CreateMode::PERSISTENT,
    })
}

fn set_data<'a>(path: &'a str, data: &'a [u8]) -> Write<'a> {
    Write::SetData(SetDataRequest {
        path: Some(path.into()),
        data: Some(data),
        version: ANY_VERSION,
    })
}

/// Its refusal once left the connection waiting for ever for the transaction of its `closeSession`.
#[test]
fn the_write_that_upgrades_a_session_passes_the_throttle() {
    let mut server = Server::new("request_throttle_max_requests=1", 0);
    let mut client = server.connect_as(SessionKind::Local { upgradable: true });
    for mode in [
        CreateMode::PERSISTENT,
        CreateMode::EPHEMERAL,
        CreateMode::EPHEMERAL,
    ] {
        let fields = (("/a", &b""[..]), (vec![AclEntry::OPEN], mode));
        client.send(OpCode::CREATE, fields);
    }
    client.run(&mut server);
    assert_eq!(server.submitted.len(), 2);
}

/// A filter that matches nothing gives short replies, so no full outbox ends the turn.
#[test]
fn pipelined_listings_do_not_share_one_turn() {
    let mut server = Server::new("", 64 << 20);
    let mut client = server.connect();
    let paths = Vec::from_iter((0..5000).map(|it| format!("/{it}")));
    let creates = paths.iter().map(|it| create(it, b""));
    server.write(&mut client, Write::Multi(Multi(creates.collect())));
    let list = |client: &mut Client| {
        client.send(OpCode::FILTERED_LIST, (("/", false), ListFilter::Ephemeral))
    };
    list(&mut client);
    client.run(&mut server);
    (0..3).for_each(|_| list(&mut client));
    for replies in 3..=5 {
        client.poll(&mut server, true);
        assert_eq!(client.frames().count(), replies);
    }
}
