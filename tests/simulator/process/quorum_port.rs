//! Simulated sockets for the server's own `LinkReader` and `SendQueue`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jute::{Packet, ServerId, SnapHeader};
use tracing::debug;

use super::runtime::Runtime;
use crate::clock::Task;
use crate::coverage::CoverageMark;
use crate::env::Env;
use crate::sockets::{Arrival, Host, Port, Socket};
use ironkeeper::config::RequestRules;
use ironkeeper::tree::{MemoryStorage, TransferError};
use ironkeeper::zab::{self, IncomingSnapshot, Input, Link, LinkReader, Outgoing, SendQueue, Side};

pub struct QuorumPort {
    /// The names of the packets that have come from leaders and learners.
    pub heard: Vec<&'static str>,
    rules: Arc<RequestRules>,
    links: BTreeMap<Link, Connection>,
    accepted: u64,
}

struct Connection {
    socket: Socket,
    reader: LinkReader,
    is_introduced: bool,
    queue: SendQueue,
    /// Whether a `Task::Write` is scheduled.
    is_writing: bool,
    /// What to report once the socket has delivered everything, and the bytes that it last held.
    when_sent: Option<(Input, usize)>,
}

impl QuorumPort {
    pub fn new(rules: Arc<RequestRules>) -> Self {
        Self {
            heard: Vec::new(),
            rules,
            links: BTreeMap::new(),
            accepted: 0,
        }
    }

    pub fn socket(&self, link: Link) -> Option<Socket> {
        Some(self.links.get(&link)?.socket)
    }

    pub fn dial(&mut self, env: &mut Env, rt: &mut Runtime, link: Link, to: ServerId, side: Side) {
        if rt.directory.member(to).is_none() {
            return rt.tell_peer(env, Input::Closed(link));
        }
        let socket = env.dial(Host::Server(rt.id), to, Port::Learners(side));
        debug!(link.number, %to, ?side, "dialling");
        self.add(env, link, socket);
    }

    /// Bytes go out at once, and anything else takes time.
    pub fn push(&mut self, env: &mut Env, rt: &mut Runtime, link: Link, outgoing: Outgoing) {
        let Some(connection) = self.links.get_mut(&link) else {
            return;
        };
        let is_quick = matches!(outgoing, Outgoing::Bytes(_));
        assert!(connection.queue.push(outgoing), "a link's queue is full");
        match std::mem::replace(&mut connection.is_writing, true) {
            true => {}
            false if is_quick => self.write(env, rt, link),
            false => rt.schedule(env, env.params.sync_time, Task::Write(link)),
        }
    }

    pub fn write(&mut self, env: &mut Env, rt: &mut Runtime, link: Link) {
        while let Some(it) = self.links.get_mut(&link) {
            let unsent = env.unsent_bytes(it.socket);
            match it.when_sent.take() {
                Some((report, before)) if unsent > 0 => {
                    if matches!(report, Input::SnapshotSent(..)) && unsent < before {
                        rt.tell_peer(env, Input::Progress(link));
                    }
                    it.when_sent = Some((report, unsent));
                    return rt.schedule(env, 10 * env.params.latency, Task::Write(link));
                }
                Some((report, _)) => rt.tell_peer(env, report),
                None => {}
            }
            match it.queue.pop() {
                Some(Outgoing::Bytes(bytes)) => env.send(it.socket, &bytes),
                Some(Outgoing::TellWhenSent) => it.when_sent = Some((Input::AllSent(link), 0)),
                Some(Outgoing::Snapshot(tree, header)) => {
                    let mut bytes = Vec::new();
                    let zxid = zab::send_snapshot(&*tree, header, &mut bytes).unwrap();
                    env.send(it.socket, &bytes);
                    it.when_sent = Some((Input::SnapshotSent(link, zxid), 0));
                }
                None => return it.is_writing = false,
            }
        }
    }

    pub fn close(&mut self, env: &mut Env, rt: &mut Runtime, link: Link) {
        if let Some(connection) = self.links.remove(&link) {
            env.close(connection.socket);
            rt.tell_peer(env, Input::Closed(link));
        }
    }

    pub fn link_of(&mut self, env: &Env, socket: Socket, side: Side) -> Link {
        let known = self.links.iter().find(|(_, it)| it.socket == socket);
        known.map(|(link, _)| *link).unwrap_or_else(|| {
            self.accepted += 1;
            let number = self.accepted;
            self.add(env, Link { side, number }, socket)
        })
    }

    pub fn on_arrival(&mut self, env: &mut Env, rt: &mut Runtime, link: Link, arrival: Arrival) {
        let it = self.links.get_mut(&link).unwrap();
        match arrival {
            Arrival::Connected => return,
            Arrival::Closed => return self.close(env, rt, link),
            Arrival::Bytes(bytes) => it.reader.bytes.extend_from_slice(&bytes),
        }
        let id = rt.id;
        let mut hear = |env: &mut Env, packet: &Packet| {
            debug!(?link.side, link.number, "{}", describe(packet));
            self.heard.push(packet.name());
            CoverageMark::of(packet, link.side).inspect(|mark| env.cover_at(id, *mark));
        };
        if !it.is_introduced
            && let Some(info) = zab::take_learner_info(&mut it.reader.bytes).unwrap()
        {
            hear(env, &Packet::LearnerInfo(info.clone()));
            let trust = rt.trust_in(env, info.id);
            rt.tell_peer(env, Input::Introduced(link, info, trust));
            it.is_introduced = true;
        }
        let mut needs_bytes = !it.is_introduced;
        while !needs_bytes {
            let input;
            (input, needs_bytes) = match it.reader.step(|| Ok(MemoryStorage::empty())) {
                Err(TransferError::Invalid(cause)) if env.params.has_damaged_tree => {
                    rt.tell_peer(env, Input::SnapshotRefused(link, cause));
                    return self.close(env, rt, link);
                }
                stepped => stepped.unwrap(),
            };
            match &input {
                Some(Input::Packets(_, packets)) => packets.iter().for_each(|it| hear(env, it)),
                Some(Input::SnapshotReceived(_, it)) => {
                    let (epoch, membership) = (it.epoch, it.membership.clone());
                    hear(env, &Packet::NewLeader { epoch, membership });
                }
                _ => {}
            }
            input.into_iter().for_each(|input| rt.tell_peer(env, input));
            if let Some(IncomingSnapshot::Announced(header)) = it.reader.snapshot {
                hear(env, &Packet::Snap(header));
                env.last_unprotected.insert(id, env.clock.now);
            }
        }
    }

    fn add(&mut self, env: &Env, link: Link, socket: Socket) -> Link {
        let connection = Connection {
            socket,
            reader: LinkReader::new(link, self.rules.clone(), env.params.memory_bytes),
            is_introduced: link.side == Side::Dialled,
            queue: SendQueue::default(),
            is_writing: false,
            when_sent: None,
        };
        self.links.insert(link, connection);
        link
    }
}

fn describe(packet: &Packet) -> String {
    let name = packet.name();
    match packet {
        Packet::Proposal(txn) | Packet::Inform(txn, _) => {
            format!("{name} {} {:?}", txn.zxid, txn.opcode())
        }
        Packet::Diff(zxid)
        | Packet::Trunc(zxid)
        | Packet::Snap(SnapHeader { label: zxid, .. })
        | Packet::Ack(zxid)
        | Packet::Commit(zxid, None) => format!("{name} {zxid}"),
        Packet::Commit(zxid, Some(leader)) => format!("{name} {zxid}, and {leader} leads"),
        Packet::AckEpoch { last, current } => format!("{name} {last} in epoch {current}"),
        Packet::NewLeader { epoch, .. } => format!("{name} {epoch}"),
        Packet::Request(request) => format!("{name} {} {:?}", request.session, request.header),
        other => format!("{other:?}"),
    }
}
