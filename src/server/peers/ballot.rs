//! The election port. Between two servers only the connection that the larger id dialled is kept.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use jute::{Decode, Encode, FrameDecoder, MAX_NOTIFICATION_BYTES, Notification, ServerId};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tokio_util::codec::Decoder;
use tracing::debug;

use super::dial::{self, Endpoint};
use super::socket::{self, Opened};
use super::votes::{Opening, dialable, own_hello, peek_vote, read_opening, send_vote};
use super::{PeerNetwork, election_endpoint, proof};
use crate::replica::Input as ReplicaInput;
use crate::server::events::Event;
use crate::zab::{Input, Proof, Refusal};

/// How many servers from outside the membership may be connected.
const MAX_STRANGERS: usize = 64;
/// For each server. A hello that finds no room is sent again.
const MAX_WAITING_CALLS: usize = 8;
/// A server that need not authenticate may have no vote to send yet.
const SASL_WAIT: Duration = Duration::from_millis(500);
const YOUNG: Duration = Duration::from_millis(200);

pub struct Ballots {
    network: Arc<PeerNetwork>,
    contacts: Mutex<BTreeMap<ServerId, Contact>>,
}

/// Each server has a task of its own, so that none delays another.
struct Contact {
    /// A new connection repeats it.
    latest: watch::Sender<Option<Notification>>,
    calls: mpsc::Sender<Call>,
}

enum Call {
    /// With what it sent after its hello.
    Adopt(Opened, Proof),
    Dial(Vec<Endpoint>),
}

impl Ballots {
    pub fn new(network: Arc<PeerNetwork>) -> Self {
        let contacts = Mutex::default();
        Self { network, contacts }
    }

    pub fn send(&self, to: ServerId, notification: Notification) {
        self.with_contact(to, |contact| {
            drop(contact.latest.send_replace(Some(notification)))
        });
    }

    pub async fn accept(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let ensemble = &self.network.ensemble;
        socket::watch_for_breaks(ensemble, &stream)?;
        let mut stream = socket::decrypt(&self.network, stream).await?;
        let mut input = BytesMut::new();
        let opening = read_opening(&mut stream, &mut input);
        let hello = match timeout(ensemble.election_timeout, opening).await?? {
            Opening::Hello(hello) => hello,
            Opening::Callback(it) => {
                return proof::answer_callback(&self.network, it, stream).await;
            }
        };
        let (mut opened, is_vouched) =
            socket::authenticate(&self.network, SASL_WAIT, peer, (stream, input)).await?;
        let call = match hello.id.cmp(&ensemble.id) {
            std::cmp::Ordering::Equal => {
                self.network.warn(format!(
                    "two servers have the same myid, {}: this one, and one at {}. Give each the N \
                     of its own server.N line, and check that no other line leads to this host",
                    hello.id,
                    peer.ip()
                ));
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            std::cmp::Ordering::Greater if is_vouched => Call::Adopt(opened, Proof::Vouched),
            std::cmp::Ordering::Greater => {
                let proof = self.prove(hello.id, peer, &mut opened).await?;
                Call::Adopt(opened, proof)
            }
            std::cmp::Ordering::Less => Call::Dial(
                hello
                    .addresses
                    .iter()
                    .filter_map(|it| dialable(it))
                    .collect(),
            ),
        };
        self.with_contact(hello.id, |contact| drop(contact.calls.try_send(call)));
        Ok(())
    }

    /// Fails for an impostor, before it can displace the member's own connection.
    async fn prove(
        &self,
        id: ServerId,
        peer: SocketAddr,
        (stream, input): &mut Opened,
    ) -> io::Result<Proof> {
        let network = &self.network;
        let proof = proof::by_source(network, id, peer.ip()).await;
        if network.allowlist.lock().takes(id, proof) {
            return Ok(proof);
        }
        // Its token comes with its first vote, which may be only an answer to ours.
        let ours = self
            .contacts
            .lock()
            .get(&id)
            .and_then(|it| it.latest.borrow().clone());
        send_vote(stream, ours, proof).await?;
        let theirs = timeout(network.ensemble.election_timeout, peek_vote(stream, input)).await??;
        let proof = proof::by_callback(network, id, theirs.sender.credentials.token).await;
        if proof == Proof::None {
            let message = format!("{}. It came from {}", Refusal::WrongAddress(id), peer.ip());
            network.warn(message);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(proof)
    }

    fn with_contact(&self, id: ServerId, act: impl FnOnce(&Contact)) {
        let contacts = &mut *self.contacts.lock();
        if contacts.get(&id).is_none_or(|it| it.calls.is_closed()) {
            contacts.retain(|_, contact| !contact.calls.is_closed());
            let directory = self.network.directory.borrow();
            let strangers = contacts
                .keys()
                .filter(|id| directory.member(**id).is_none());
            if directory.member(id).is_none() && strangers.count() >= MAX_STRANGERS {
                return;
            }
            let ((latest, frames), (calls, queue)) =
                (watch::channel(None), mpsc::channel(MAX_WAITING_CALLS));
            let line = Line {
                network: self.network.clone(),
                id,
                frames,
            };
            self.network.runtime.spawn(line.run(queue));
            contacts.insert(id, Contact { latest, calls });
        }
        act(&contacts[&id]);
    }
}

struct Line {
    network: Arc<PeerNetwork>,
    id: ServerId,
    frames: watch::Receiver<Option<Notification>>,
}

impl Line {
    async fn run(mut self, mut calls: mpsc::Receiver<Call>) {
        let mut next = None;
        loop {
            let call = match next.take() {
                Some(call) => call,
                None => tokio::select! {
                    biased;
                    Some(call) = calls.recv() => call,
                    Ok(()) = self.frames.changed() => Call::Dial(Vec::new()),
                    else => return,
                },
            };
            next = match call {
                Call::Adopt(opened, proof) => self.converse(opened, proof, &mut calls).await,
                Call::Dial(announced) => tokio::select! {
                    dialled = self.dial(announced) => dialled,
                    adopted = next_adoption(&mut calls) => adopted,
                },
            };
            if next.is_none() && self.network.directory.borrow().member(self.id).is_none() {
                return;
            }
        }
    }

    /// Gives the connection if it is one to keep.
    async fn dial(&self, announced: Vec<Endpoint>) -> Option<Call> {
        let network = &self.network;
        // The membership has the last word. A hello speaks for a server that is joining.
        let listed = Vec::from_iter(network.peers(self.id).into_iter().map(election_endpoint));
        let is_listed = network.directory.borrow().member(self.id).is_some();
        let addresses = if is_listed { listed } else { announced };
        let dialled = async {
            let dialled = dial::dial(&network.ensemble, addresses).await?;
            socket::watch_for_breaks(&network.ensemble, &dialled.0)?;
            let peer = dialled.0.peer_addr()?.ip();
            let opened = socket::open(network, dialled, &own_hello(network).to_bytes()).await?;
            let sasl = network.security.sasl.peers.as_ref();
            let proof = match proof::is_vouched(
                network,
                &opened.0,
                peer,
                sasl.is_some_and(|it| it.config.offers),
            ) {
                true => Proof::Vouched,
                false if is_listed => Proof::Address,
                false => Proof::Unlisted,
            };
            io::Result::Ok((opened, proof))
        };
        let stream = dialled.await;
        let outcome = stream.as_ref().map(drop).map_err(ToString::to_string);
        network.tell(Input::Dialled(self.id, outcome));
        let (kept, proof) = stream.ok().filter(|_| network.ensemble.id > self.id)?;
        Some(Call::Adopt(kept, proof))
    }

    async fn converse(
        &mut self,
        (stream, input): Opened,
        proof: Proof,
        calls: &mut mpsc::Receiver<Call>,
    ) -> Option<Call> {
        let (network, id, began) = (&self.network, self.id, Instant::now());
        network.tell(Input::Dialled(id, Ok(())));
        let (reader, writer) = tokio::io::split(stream);
        let ended = tokio::select! {
            // A hello means that the other end has no connection, whatever we believe.
            call = calls.recv() => return call,
            ended = receive(network, id, proof, reader, input) => ended,
            ended = repeat(&mut self.frames, proof, writer) => ended,
        };
        debug!(server = %id, ?ended, "an election connection has ended");
        // A dial shows at once whether the server is down. But a young connection may have been
        // ended by our own hello.
        (began.elapsed() > YOUNG).then_some(Call::Dial(Vec::new()))
    }
}

async fn next_adoption(calls: &mut mpsc::Receiver<Call>) -> Option<Call> {
    loop {
        if let call @ Call::Adopt(..) = calls.recv().await? {
            return Some(call);
        }
    }
}

async fn repeat(
    frames: &mut watch::Receiver<Option<Notification>>,
    proof: Proof,
    mut writer: impl AsyncWriteExt + Unpin,
) -> io::Result<()> {
    loop {
        let latest = frames.borrow_and_update().clone();
        send_vote(&mut writer, latest, proof).await?;
        frames.changed().await.map_err(io::Error::other)?;
    }
}

async fn receive(
    network: &PeerNetwork,
    from: ServerId,
    proof: Proof,
    mut reader: impl AsyncReadExt + Unpin,
    mut input: BytesMut,
) -> io::Result<()> {
    let mut frames = FrameDecoder::new(MAX_NOTIFICATION_BYTES);
    let credits = Arc::new(Semaphore::new(1));
    loop {
        while let Some(frame) = frames.decode(&mut input).map_err(io::Error::other)? {
            let notification = Notification::decode(&frame).map_err(io::Error::other)?;
            // A server that has become a member since it connected must prove its address.
            if !network.allowlist.lock().takes(from, proof) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            let credit = credits
                .clone()
                .acquire_owned()
                .await
                .map_err(io::Error::other)?;
            let input = ReplicaInput::Peer(Input::Notified(from, notification.into(), proof));
            network.send(Event::Paced(input, credit));
        }
        if reader.read_buf(&mut input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}
