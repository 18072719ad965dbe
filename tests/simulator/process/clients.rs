//! Stands in for the sockets of the client port.

use std::collections::BTreeMap;
use std::mem::take;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::BytesMut;
use ironkeeper::config::ClientConfig;
use ironkeeper::replica::Input;
use ironkeeper::session::{HandshakeReply, Next, PendingConnect, Transport};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::runtime::{Runtime, SCHEDULING};
use crate::clock::Task;
use crate::env::Env;
use crate::sockets::{Arrival, Socket};

pub struct ClientPort {
    pub limits: ClientConfig,
    pub sockets: BTreeMap<Socket, ClientSocket>,
}

#[derive(Default)]
pub struct ClientSocket {
    unread: BytesMut,
    handshake: Option<oneshot::Receiver<HandshakeReply>>,
    transport: Option<Transport>,
}

impl ClientPort {
    pub fn on_arrival(
        &mut self,
        env: &mut Env,
        rt: &mut Runtime,
        socket: Socket,
        arrival: Arrival,
    ) {
        let Arrival::Bytes(bytes) = arrival else {
            return self.close_client(env, socket);
        };
        let client = self.sockets.entry(socket).or_default();
        client.unread.extend_from_slice(&bytes);
        if client.transport.is_some() {
            self.poll_client(env, rt, socket);
        } else if let Ok(Some(frame)) = PendingConnect::take_frame(&mut client.unread) {
            let (peer, limits) = (Ipv4Addr::LOCALHOST.into(), &self.limits);
            let (connect, reply) = PendingConnect::decode(&frame, peer, limits).unwrap();
            client.handshake = Some(reply);
            rt.tell(env, Input::Handshake(connect));
        }
    }

    /// A connection runs only if it is woken, so a lost wake-up shows as a hang.
    pub fn wake_clients(&self, env: &mut Env, rt: &Runtime) {
        let mut context = Context::from_waker(Waker::noop());
        for (socket, client) in &self.sockets {
            let is_woken = |it: &Transport| {
                pin!(it.connection.inbox.wake.notified())
                    .poll(&mut context)
                    .is_ready()
            };
            if client.handshake.is_some() || client.transport.as_ref().is_some_and(is_woken) {
                rt.schedule(env, SCHEDULING, Task::PollClient(*socket));
            }
        }
    }

    pub fn poll_client(&mut self, env: &mut Env, rt: &mut Runtime, socket: Socket) {
        self.take_handshake_reply(env, socket);
        while let Some(client) = self.sockets.get_mut(&socket)
            && let Some(transport) = &mut client.transport
        {
            let (mut writes, now) = (Vec::new(), env.clock.instant());
            let (next, _) = transport.poll(&mut writes, now);
            let connection = transport.connection.clone();
            let sent = transport.output.unsent().len();
            let reads = matches!(next, Next::Wait { read: true, .. }) && !client.unread.is_empty();
            if sent > 0 {
                env.send(socket, transport.output.unsent());
                transport.on_written(sent, || now);
            } else if reads {
                transport.on_read(client.unread.len());
                transport.input.bytes.unsplit(take(&mut client.unread));
            }
            if !writes.is_empty() {
                rt.tell(env, Input::Submissions(connection, writes, now));
            }
            match next {
                Next::Wait { .. } if sent > 0 || reads => continue,
                Next::Wait { timeout: None, .. } => {}
                Next::Wait {
                    timeout: Some(it), ..
                } => rt.schedule(env, it, Task::PollClient(socket)),
                Next::Load => rt.schedule(env, env.params.sync_time, Task::Load(socket)),
                Next::Sasl | Next::Command => unreachable!("no simulated client asks for these"),
                Next::Close | Next::Abort => self.close_client(env, socket),
            }
            return;
        }
    }

    pub fn load(&mut self, env: &mut Env, rt: &mut Runtime, socket: Socket) {
        if let Some(client) = self.sockets.get(&socket)
            && let Some(transport) = &client.transport
        {
            transport.connection.load().unwrap();
            self.poll_client(env, rt, socket);
        }
    }

    fn take_handshake_reply(&mut self, env: &mut Env, socket: Socket) {
        let Some(client) = self.sockets.get_mut(&socket) else {
            return;
        };
        match client.handshake.as_mut().map(|it| it.try_recv()) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(Err(TryRecvError::Closed)) => {}
            Some(Ok(HandshakeReply { frame, connection })) => {
                env.send(socket, &frame);
                client.transport =
                    connection.map(|it| Transport::new(it, BytesMut::new(), Vec::new()));
            }
        }
        client.handshake = None;
        if client.transport.is_none() {
            self.close_client(env, socket);
        }
    }

    fn close_client(&mut self, env: &mut Env, socket: Socket) {
        env.close(socket);
        let transport = self.sockets.remove(&socket).and_then(|it| it.transport);
        transport.inspect(|it| it.connection.clean_up());
    }
}
