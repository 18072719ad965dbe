//! The quorum port, as in `server::peers::link` and `transfer`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use jute::{Packet, PacketDecoder, ServerId, Zxid};
use tokio_util::codec::Decoder;
use tracing::debug;

use super::{Process, Task};
use crate::clock::Event;
use crate::coverage::CoverageMark;
use crate::faults::Fault;
use crate::network::{Arrival, Host, Port, Socket};
use crate::world::Env;
use ironkeeper::tree::MemoryStorage;
use ironkeeper::tree::Storage;
use ironkeeper::zab::{Input, Link, Side, SnapshotReceiver, send_snapshot};

pub enum Command {
    Send(Vec<u8>),
    Drain,
    Snapshot(Arc<dyn Storage>, Zxid),
    /// A snapshot that ends at this zxid is on its way.
    Finish(Zxid),
}

pub struct Pipe {
    socket: Socket,
    /// What waits behind a command that takes time.
    commands: VecDeque<Command>,
    unsent_bytes: usize,
    input: BytesMut,
    receiver: Option<SnapshotReceiver>,
    is_introduced: bool,
}

impl Process {
    pub(super) fn dial(&mut self, env: &mut Env, link: Link, to: ServerId, side: Side) {
        if self.directory.member(to).is_none() {
            return self.tell_peer(env, Input::Closed(link));
        }
        let socket = env.dial(Host::Server(self.id), to, Port::Learners(side));
        debug!(link.number, %to, ?side, "dialling");
        self.add_pipe(link, socket);
    }

    pub(super) fn command(&mut self, env: &mut Env, link: Link, command: Command) {
        let Some(pipe) = self.links.get_mut(&link) else {
            return;
        };
        match command {
            Command::Send(bytes) if pipe.commands.is_empty() => env.send(pipe.socket, &bytes),
            other => {
                pipe.commands.push_back(other);
                if pipe.commands.len() == 1 {
                    self.schedule(env, env.params.sync_time, Task::Pump(link));
                }
            }
        }
    }

    /// Such a tree may hold what is never committed, and then the learner must ask for another.
    pub(super) fn cut_off_early_snapshot(&self, env: &mut Env, link: Link) {
        let is_early = self.replica.peer().describe() == "leading - synchronization";
        let learner = self
            .links
            .get(&link)
            .and_then(|it| env.network.ends.get(&it.socket.opposite()));
        if let Some(Host::Server(learner)) = learner.map(|it| it.host)
            && is_early
            && env.aimed_fault_odds.is_some()
            && !env.params.has_mild_faults
            && env.rng.one_in(2)
        {
            let fault = Fault::CutOff([self.id, learner]);
            env.clock.schedule(Duration::ZERO, Event::Fault(fault));
        }
    }

    pub(super) fn pump(&mut self, env: &mut Env, link: Link) {
        while let Some(pipe) = self.links.get_mut(&link)
            && let Some(command) = pipe.commands.pop_front()
        {
            let unsent_bytes = env.unsent_bytes(pipe.socket);
            match command {
                Command::Send(bytes) => env.send(pipe.socket, &bytes),
                Command::Snapshot(tree, label) => {
                    let mut bytes = Vec::new();
                    let zxid = send_snapshot(&*tree, label, &mut bytes).unwrap();
                    env.send(pipe.socket, &bytes);
                    pipe.commands.push_front(Command::Finish(zxid));
                }
                waiting if unsent_bytes > 0 => {
                    let before = std::mem::replace(&mut pipe.unsent_bytes, unsent_bytes);
                    let is_moving = matches!(waiting, Command::Finish(_)) && unsent_bytes < before;
                    pipe.commands.push_front(waiting);
                    if is_moving {
                        self.tell_peer(env, Input::Progress(link));
                    }
                    return self.schedule(env, 10 * env.params.latency, Task::Pump(link));
                }
                Command::Drain => self.tell_peer(env, Input::Drained(link)),
                Command::Finish(zxid) => self.tell_peer(env, Input::SnapshotSent(link, zxid)),
            }
        }
    }

    pub(super) fn close_link(&mut self, env: &mut Env, link: Link) {
        if let Some(pipe) = self.links.remove(&link) {
            env.close(pipe.socket);
            self.tell_peer(env, Input::Closed(link));
        }
    }

    pub(super) fn on_link_socket(
        &mut self,
        env: &mut Env,
        socket: Socket,
        side: Side,
        arrival: Arrival,
    ) {
        let known = self.links.iter().find(|(_, pipe)| pipe.socket == socket);
        let link = known.map(|(link, _)| *link).unwrap_or_else(|| {
            self.accepted_links += 1;
            let number = self.accepted_links;
            self.add_pipe(Link { side, number }, socket)
        });
        match arrival {
            Arrival::Connected => {}
            Arrival::Closed => self.close_link(env, link),
            Arrival::Bytes(bytes) => {
                let mut pipe = self.links.remove(&link).unwrap();
                pipe.input.extend_from_slice(&bytes);
                while self.read_snapshot(env, link, &mut pipe)
                    && self.read_packets(env, link, &mut pipe)
                {}
                self.links.insert(link, pipe);
            }
        }
    }

    /// Says whether packets come next.
    fn read_snapshot(&mut self, env: &mut Env, link: Link, pipe: &mut Pipe) -> bool {
        let Some(receiver) = &mut pipe.receiver else {
            return true;
        };
        let is_whole = receiver.feed(&mut pipe.input).unwrap();
        self.tell_peer(env, Input::Progress(link));
        if let Some(receiver) = pipe.receiver.take_if(|_| is_whole) {
            self.heard.push("NEWLEADER");
            let snapshot = receiver.finish().unwrap();
            self.tell_peer(env, Input::SnapshotReceived(link, snapshot));
        }
        is_whole
    }

    /// Says whether there may be more to read.
    fn read_packets(&mut self, env: &mut Env, link: Link, pipe: &mut Pipe) -> bool {
        let mut decoder = PacketDecoder::new(self.config.rules.max_txn_bytes);
        let (mut packets, mut was_cut_short) = (Vec::new(), false);
        while !was_cut_short && let Some(packet) = decoder.decode(&mut pipe.input).unwrap() {
            debug!(?link.side, link.number, "{}", describe(&packet));
            self.heard.push(packet.name());
            if let Some(mark) = CoverageMark::of(&packet, link.side) {
                env.cover_at(self.id, mark);
            }
            was_cut_short = !std::mem::replace(&mut pipe.is_introduced, true);
            if let Packet::LearnerInfo(info) = packet {
                let proof = self.proof_of(env, info.id);
                self.tell_peer(env, Input::Introduced(link, info, proof));
            } else if let Packet::Snap(label) = packet {
                let (tree, rules) = (
                    MemoryStorage::initialized(),
                    self.config.rules.clone().into(),
                );
                let receiver = SnapshotReceiver::new(tree, label, rules, env.params.memory_bytes);
                (pipe.receiver, was_cut_short) = (Some(receiver.unwrap()), true);
            } else {
                packets.push(packet);
            }
        }
        if !packets.is_empty() {
            self.tell_peer(env, Input::Packets(link, packets));
        }
        was_cut_short
    }

    fn add_pipe(&mut self, link: Link, socket: Socket) -> Link {
        let pipe = Pipe {
            socket,
            commands: VecDeque::new(),
            unsent_bytes: 0,
            input: BytesMut::new(),
            receiver: None,
            is_introduced: link.side == Side::Dialled,
        };
        self.links.insert(link, pipe);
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
        | Packet::Snap(zxid)
        | Packet::Ack(zxid)
        | Packet::Commit(zxid, None) => format!("{name} {zxid}"),
        Packet::Commit(zxid, Some(leader)) => format!("{name} {zxid}, and {leader} leads"),
        Packet::AckEpoch { last, current } => format!("{name} {last} in epoch {current}"),
        Packet::NewLeader { epoch, .. } => format!("{name} {epoch}"),
        Packet::Request(request) => format!("{name} {} {:?}", request.session, request.header),
        other => format!("{other:?}"),
    }
}
