//! The sockets of the election port, which do what [`ElectionLinks`] says.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use jute::{Encode, ServerId};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::network::PeerNetwork;
use super::read::{Opened, read_message};
use super::{dial, socket, verify};
use crate::zab::{
    ElectionAction, ElectionLinks, InitialMessage, Input, PeerTrust, Refusal, peek_vote,
};

/// A server that need not authenticate may have no vote to send yet.
const SASL_WAIT: Duration = Duration::from_millis(500);

pub struct ElectionPort {
    network: Arc<PeerNetwork>,
    links: Mutex<ElectionLinks>,
    /// A task for each server, so that none delays another, and the next frame for it to write.
    /// All run on one thread, so a task that is replaced says no more to `links`.
    tasks: Mutex<BTreeMap<ServerId, ConnectionTask>>,
}

type ConnectionTask = (AbortOnDropHandle<()>, watch::Sender<Vec<u8>>);
type Frames = watch::Receiver<Vec<u8>>;

impl ElectionPort {
    pub fn new(network: Arc<PeerNetwork>) -> Self {
        let links = ElectionLinks::new(&network.ensemble, network.directory.borrow().clone());
        Self {
            network,
            links: links.into(),
            tasks: Mutex::default(),
        }
    }

    /// Makes a change, and performs the actions that come of it.
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut ElectionLinks) -> T) -> T {
        let links = &mut *self.links.lock();
        let result = change(links);
        for (id, action) in links.take_actions() {
            match action {
                ElectionAction::Dial => self.spawn(id, |frames| self.clone().dial(id, frames)),
                ElectionAction::Send(frame) => drop(self.tasks.lock()[&id].1.send_replace(frame)),
                ElectionAction::Close => drop(self.tasks.lock().remove(&id)),
                ElectionAction::Report(outcome) => self.network.tell(Input::Dialled(id, outcome)),
            }
        }
        result
    }

    pub async fn accept(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let (network, ensemble) = (&self.network, &self.network.ensemble);
        socket::watch_for_breaks(ensemble, &stream)?;
        let mut opened = (socket::decrypt(network, stream).await?, BytesMut::new());
        let first = read_message(&mut opened.0, &mut opened.1, InitialMessage::take);
        let hello = match timeout(ensemble.election_timeout, first).await?? {
            InitialMessage::Hello(hello) => hello,
            InitialMessage::Callback(it) => {
                return verify::answer_callback(network, it, opened.0).await;
            }
        };
        let is_vouched = socket::authenticate(network, SASL_WAIT, peer, &mut opened).await?;
        let id = hello.id;
        if id == ensemble.id {
            network.warn(format!(
                "two servers have the same myid, {id}: this one, and one at {}. Give each the N \
                 of its own server.N line, and check that no other line leads to this host",
                peer.ip()
            ));
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        if self.update(|links| links.on_hello(hello)) {
            let trust = match is_vouched {
                true => PeerTrust::Vouched,
                false => self.verify(id, peer, &mut opened).await?,
            };
            self.update(|links| {
                if links.on_open(id, trust, Instant::now()) {
                    self.spawn(id, |frames| self.clone().run(id, opened, frames));
                }
            });
        }
        Ok(())
    }

    /// Fails for an impostor, before it can displace the member's own connection.
    async fn verify(
        &self,
        id: ServerId,
        peer: SocketAddr,
        (stream, input): &mut Opened,
    ) -> io::Result<PeerTrust> {
        let network = &self.network;
        let trust = verify::by_source(network, id, peer.ip()).await;
        if network.allowlist.lock().takes(id, trust) {
            return Ok(trust);
        }
        // The server's token comes with its first vote, which may be only an answer to ours.
        let ours = self.links.lock().latest_frame(id, trust);
        stream.write_all(&ours).await?;
        stream.flush().await?;
        let theirs = read_message(stream, input, |it| peek_vote(it));
        let (theirs, _) = timeout(network.ensemble.election_timeout, theirs).await??;
        let trust = verify::by_callback(network, id, theirs.sender.credentials.token).await;
        if trust == PeerTrust::Unverified {
            let message = format!("{}. It came from {}", Refusal::WrongAddress(id), peer.ip());
            network.warn(message);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(trust)
    }

    fn spawn<F>(&self, id: ServerId, task: impl FnOnce(Frames) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (next_frame, frames) = watch::channel(Vec::new());
        let task = AbortOnDropHandle::new(self.network.runtime.spawn(task(frames)));
        self.tasks.lock().insert(id, (task, next_frame));
    }

    async fn dial(self: Arc<Self>, id: ServerId, frames: Frames) {
        let (network, (endpoints, hello)) = (&self.network, self.links.lock().begin_dial(id));
        let dialled = async {
            let dialled = dial::dial(&network.ensemble, endpoints).await?;
            socket::watch_for_breaks(&network.ensemble, &dialled.0)?;
            let peer = dialled.0.peer_addr()?.ip();
            let opened = socket::open(network, dialled, &hello.to_bytes()).await?;
            let sasl = network.security.sasl.peers.as_ref();
            let has_passed_sasl = sasl.is_some_and(|it| it.config.offers);
            let is_vouched = socket::is_vouched(network, &opened.0, peer, has_passed_sasl);
            io::Result::Ok((opened, is_vouched))
        };
        match dialled.await {
            Ok((opened, is_vouched)) => {
                if self.update(|links| links.on_dialled(id, is_vouched, Instant::now())) {
                    self.run(id, opened, frames).await;
                }
            }
            Err(cause) => self.update(|it| it.on_ended(id, Err(cause.to_string()), Instant::now())),
        }
    }

    async fn run(self: Arc<Self>, id: ServerId, (stream, mut input): Opened, mut frames: Frames) {
        let (network, (mut reader, mut writer)) = (&self.network, tokio::io::split(stream));
        let credits = Arc::new(Semaphore::new(1));
        let take_vote =
            |input: &mut _| (self.links.lock()).take_vote(id, input, &network.allowlist.lock());
        let receive = async {
            loop {
                let vote = read_message(&mut reader, &mut input, take_vote).await?;
                network.tell_paced(vote, &credits).await?;
            }
        };
        let send = async {
            loop {
                let frame = frames.borrow_and_update().clone();
                writer.write_all(&frame).await?;
                writer.flush().await?;
                frames.changed().await.map_err(io::Error::other)?;
            }
        };
        let ended: io::Result<()> = tokio::select! {
            ended = receive => ended,
            ended = send => ended,
        };
        debug!(server = %id, ?ended, "an election connection has ended");
        self.update(|links| links.on_ended(id, Ok(()), Instant::now()));
    }
}
