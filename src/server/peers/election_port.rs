//! The sockets of the election port, which do what [`ElectionLinks`] says. They have a thread of
//! their own, so that heartbeats wait neither behind data nor for the writer thread.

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
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::network::PeerNetwork;
use super::read::{Opened, read_message};
use super::verify::TrustedSource;
use super::{dial, relay, socket, verify};
use crate::zab::{
    Action, ElectionAction, ElectionLinks, InitialMessage, Input, PeerTrust, Refusal, peek_vote,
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

type ConnectionTask = (AbortOnDropHandle<()>, Arc<NextFrame>);

#[derive(Default)]
struct NextFrame {
    /// Empty once the task has taken it.
    bytes: Mutex<Vec<u8>>,
    wake: Notify,
}

impl ElectionPort {
    pub fn new(network: Arc<PeerNetwork>) -> Self {
        let links = ElectionLinks::new(&network.ensemble, network.memberships.borrow().clone());
        Self {
            network,
            links: links.into(),
            tasks: Mutex::default(),
        }
    }

    /// Ends when the writer thread does.
    pub async fn serve(self: Arc<Self>, mut actions: mpsc::UnboundedReceiver<Action>) {
        let (mut interval, mut next) = (None, Instant::now());
        loop {
            tokio::select! {
                biased;
                action = actions.recv() => match action {
                    Some(Action::Notify(to, vote)) => self.update(|links| links.send(to, *vote)),
                    Some(Action::Locate(memberships)) => self.update(|it| it.memberships = memberships),
                    Some(Action::Heartbeats(it)) => interval = it,
                    Some(_) => unreachable!("the others are not for the election port"),
                    None => return,
                },
                () = sleep_until(next.into()), if interval.is_some() => {
                    // A leader whose disk hangs is to be replaced.
                    if !self.network.monitor.is_stalled(Instant::now()) {
                        self.update(ElectionLinks::send_heartbeats);
                    }
                    next = Instant::now() + interval.unwrap_or_default();
                }
            }
        }
    }

    /// Makes a change, and performs the actions that come of it.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut ElectionLinks) -> T) -> T {
        let links = &mut *self.links.lock();
        let result = change(links);
        for (id, action) in links.take_actions() {
            match action {
                ElectionAction::Dial => self.spawn(id, |frames| self.clone().dial(id, frames)),
                ElectionAction::SendIfIdle(_)
                    if !self.tasks.lock()[&id].1.bytes.lock().is_empty() => {}
                ElectionAction::Send(frame) | ElectionAction::SendIfIdle(frame) => {
                    let next = &self.tasks.lock()[&id].1;
                    *next.bytes.lock() = frame;
                    next.wake.notify_one();
                }
                ElectionAction::Close => drop(self.tasks.lock().remove(&id)),
                ElectionAction::Report(outcome) => self.network.tell(Input::Dialled(id, outcome)),
            }
        }
        result
    }

    pub async fn accept(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let (network, ensemble) = (&self.network, &self.network.ensemble);
        socket::watch_for_breaks(ensemble, &stream)?;
        let mut opened = (socket::accept_tls(network, stream).await?, BytesMut::new());
        let first = read_message(&mut opened.0, &mut opened.1, InitialMessage::take);
        let hello = match timeout(ensemble.election_timeout, first).await?? {
            InitialMessage::Hello(hello) => hello,
            InitialMessage::Callback(it) => {
                return verify::answer_callback(network, it, opened.0).await;
            }
            InitialMessage::Relay(it) => {
                let is_vouched =
                    socket::authenticate(network, SASL_WAIT, peer, &mut opened).await?;
                return relay::answer(network, (it.from, peer), is_vouched, opened).await;
            }
        };
        let is_vouched = socket::authenticate(network, SASL_WAIT, peer, &mut opened).await?;
        let (id, source) = (hello.id, TrustedSource::watch(network, peer.ip()));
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
                    self.spawn(id, |frames| self.clone().run(id, opened, frames, source));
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
        let theirs = timeout(network.ensemble.election_timeout, theirs).await??;
        let trust = verify::by_callback(network, id, theirs.sender.credentials.token).await;
        if trust == PeerTrust::Unverified {
            let message = format!("{}. It came from {}", Refusal::WrongAddress(id), peer.ip());
            network.warn(message);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(trust)
    }

    fn spawn<F>(&self, id: ServerId, task: impl FnOnce(Arc<NextFrame>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let next_frame = Arc::<NextFrame>::default();
        let task = AbortOnDropHandle::new(tokio::spawn(task(next_frame.clone())));
        self.tasks.lock().insert(id, (task, next_frame));
    }

    async fn dial(self: Arc<Self>, id: ServerId, frames: Arc<NextFrame>) {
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
                    self.run(id, opened, frames, TrustedSource::NONE).await;
                }
            }
            Err(cause) => self.update(|it| it.on_ended(id, Err(cause.to_string()), Instant::now())),
        }
    }

    async fn run(
        self: Arc<Self>,
        id: ServerId,
        (stream, mut input): Opened,
        frames: Arc<NextFrame>,
        source: TrustedSource,
    ) {
        let (network, (mut reader, mut writer)) = (&self.network, tokio::io::split(stream));
        let credits = Arc::new(Semaphore::new(1));
        let take = |input: &mut _| {
            (self.links.lock()).take_message(id, input, &network.allowlist.lock(), Instant::now())
        };
        let receive = async {
            loop {
                match read_message(&mut reader, &mut input, take).await? {
                    heartbeat @ Input::Heartbeat(_) => network.tell(heartbeat),
                    vote => network.tell_paced(vote, &credits).await?,
                }
            }
        };
        let send = async {
            loop {
                frames.wake.notified().await;
                let frame = std::mem::take(&mut *frames.bytes.lock());
                writer.write_all(&frame).await?;
                writer.flush().await?;
            }
        };
        let ended: io::Result<()> = tokio::select! {
            ended = receive => ended,
            ended = send => ended,
            revoked = source.until_revoked(network, id) => revoked,
        };
        debug!(server = %id, ?ended, "an election connection has ended");
        self.update(|links| links.on_ended(id, Ok(()), Instant::now()));
    }
}
