//! The client port, as in `server::connection`.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::BytesMut;
use jute::{ConnectRequest, ConnectResponse, Decode, FrameDecoder, Trailing, put_frame};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio_util::codec::Decoder;

use super::{Process, SCHEDULING, Task};
use crate::network::{Arrival, Socket};
use crate::world::Env;
use ironkeeper::replica::{HandshakeOutcome, Input, PendingConnect};
use ironkeeper::session::{Client, Progress, Turn};

#[derive(Default)]
pub struct Guest {
    input: BytesMut,
    verdict: Option<oneshot::Receiver<HandshakeOutcome>>,
    client: Option<Arc<Client>>,
}

impl Process {
    pub(super) fn on_client_socket(&mut self, env: &mut Env, socket: Socket, arrival: Arrival) {
        let Arrival::Bytes(bytes) = arrival else {
            return self.show_out(env, socket);
        };
        let guest = self.guests.entry(socket).or_default();
        guest.input.extend_from_slice(&bytes);
        if guest.client.is_some() {
            return self.converse(env, socket);
        }
        if let Some(frame) = FrameDecoder::new(100).decode(&mut guest.input).unwrap() {
            let request = ConnectRequest::decode(&frame).unwrap();
            let (verdict, answer) = oneshot::channel();
            guest.verdict = Some(answer);
            let applicant = PendingConnect {
                peer: Ipv4Addr::LOCALHOST.into(),
                last_zxid_seen: request.last_zxid_seen,
                session: request.session,
                password: request.password.and_then(|it| it.try_into().ok()),
                timeout_ms: request.timeout_ms,
                accepts_read_only: request.read_only.0 == Some(true),
                verdict,
            };
            self.tell(env, Input::Handshake(applicant));
        }
    }

    /// A connection runs only if it is woken, so a lost wake-up shows as a hang.
    pub(super) fn rouse_guests(&mut self, env: &mut Env) {
        let mut context = Context::from_waker(Waker::noop());
        for (socket, guest) in &self.guests {
            let is_woken = |client: &Arc<Client>| {
                let woken = pin!(client.wake.notified()).poll(&mut context);
                woken.is_ready()
            };
            if guest.verdict.is_some() || guest.client.as_ref().is_some_and(is_woken) {
                self.schedule(env, SCHEDULING, Task::Converse(*socket));
            }
        }
    }

    pub(super) fn converse(&mut self, env: &mut Env, socket: Socket) {
        self.take_verdict(env, socket);
        let Some(Guest {
            input,
            client: Some(client),
            ..
        }) = self.guests.get_mut(&socket)
        else {
            return;
        };
        let (client, mut output, mut writes) = (client.clone(), Vec::new(), Vec::new());
        let (progress, _) = client.advance(input, &mut output, &mut writes, env.clock.instant());
        if !output.is_empty() {
            env.send(socket, &output);
        }
        if !writes.is_empty() {
            self.tell(env, Input::Submissions(client, writes));
        }
        match progress {
            Progress::Listening | Progress::Blocked => {}
            Progress::Full | Progress::Throttled => {
                self.schedule(env, SCHEDULING, Task::Converse(socket))
            }
            Progress::Unloaded => self.schedule(env, env.params.sync_time, Task::Load(socket)),
            Progress::Sasl => unreachable!("no user sends that"),
            Progress::Closed => self.show_out(env, socket),
        }
    }

    pub(super) fn load(&mut self, env: &mut Env, socket: Socket) {
        if let Some(client) = self.guests.get(&socket).and_then(|it| it.client.as_ref()) {
            client.load(Turn::Connection).unwrap();
            self.converse(env, socket);
        }
    }

    fn take_verdict(&mut self, env: &mut Env, socket: Socket) {
        let Some(guest) = self.guests.get_mut(&socket) else {
            return;
        };
        let admitted = match guest.verdict.as_mut().map(|it| it.try_recv()) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(Err(TryRecvError::Closed)) => return self.show_out(env, socket),
            Some(Ok(admitted)) => admitted,
        };
        let (client, password) = admitted.unzip();
        let response = ConnectResponse {
            protocol_version: 0,
            timeout_ms: client.as_ref().map_or(0, |it| it.timeout_ms),
            session: client.as_ref().map(|it| it.session).unwrap_or_default(),
            password: &password.unwrap_or_default(),
            read_only: Trailing(client.as_ref().map(|it| it.is_read_only())),
        };
        let mut frame = Vec::new();
        put_frame(&mut frame, response);
        env.send(socket, &frame);
        (guest.verdict, guest.client) = (None, client);
        if guest.client.is_none() {
            self.show_out(env, socket);
        }
    }

    fn show_out(&mut self, env: &mut Env, socket: Socket) {
        env.close(socket);
        let guest = self.guests.remove(&socket);
        guest.and_then(|it| it.client).inspect(|it| it.leave());
    }
}
