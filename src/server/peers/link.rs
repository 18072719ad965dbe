//! One connection of the quorum port, in either direction.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::BytesMut;
use jute::{Packet, PacketDecoder, ServerId, Zxid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::Decoder;
use tracing::{debug, info};

use super::socket::{self, Opened};
use super::{PeerNetwork, dial, proof, transfer};
use crate::config::PeerAddress;
use crate::replica::Input as ReplicaInput;
use crate::server::events::Event;
use crate::tree::Storage;
use crate::zab::{Input, Link, Proof, Side};

const READ_BYTES: usize = 256 << 10;
/// It has about 200, and 8 more for each voter.
const MAX_FIRST_PACKET_BYTES: usize = 4 << 10;
/// How many reads may wait for the writer thread.
const CREDITS: usize = 8;
/// A server that is this far behind is dropped, and catches up from the log instead.
const MAX_QUEUED_BYTES: usize = 128 << 20;

/// Its sender reads on once this is dropped.
pub type Credit = OwnedSemaphorePermit;

pub enum Command {
    Send(Vec<u8>),
    Drain,
    Snapshot(Arc<dyn Storage>, Zxid),
}

/// Dropping it closes the link.
pub struct LinkHandle {
    commands: mpsc::UnboundedSender<Command>,
    queued_bytes: Arc<AtomicUsize>,
    _open: oneshot::Sender<()>,
}

struct Queue {
    commands: mpsc::UnboundedReceiver<Command>,
    queued_bytes: Arc<AtomicUsize>,
}

impl LinkHandle {
    fn new() -> (Self, Queue, oneshot::Receiver<()>) {
        let ((sender, commands), (open, closed)) = (mpsc::unbounded_channel(), oneshot::channel());
        let queued_bytes = Arc::<AtomicUsize>::default();
        let handle = Self {
            commands: sender,
            queued_bytes: queued_bytes.clone(),
            _open: open,
        };
        (
            handle,
            Queue {
                commands,
                queued_bytes,
            },
            closed,
        )
    }

    /// Says whether the queue was within its limit.
    pub fn queue(&self, command: Command) -> bool {
        let bytes = match &command {
            Command::Send(bytes) => bytes.len(),
            _ => 0,
        };
        let before = self.queued_bytes.fetch_add(bytes, Relaxed);
        // A link that has ended says so by itself.
        let _ = self.commands.send(command);
        before < MAX_QUEUED_BYTES
    }
}

pub fn dial(network: &Arc<PeerNetwork>, link: Link, id: ServerId, side: Side) -> LinkHandle {
    let endpoint = |it: PeerAddress| Some((it.host.clone(), network.port(side, &it)?));
    let endpoints = Vec::from_iter(network.peers(id).into_iter().filter_map(endpoint));
    let (handle, queue, closed) = LinkHandle::new();
    let (runtime, network) = (&network.runtime, network.clone());
    runtime.spawn(async move {
        let talk = async {
            let opening = async {
                let dialled = dial::dial(&network.ensemble, endpoints).await?;
                socket::open(&network, dialled, &[]).await
            };
            let complain = |cause: &_| network.warn(format!("cannot follow server {id}: {cause}"));
            let opened = opening.await.inspect_err(complain)?;
            let ended = converse(&network, link, opened, queue).await;
            ended.inspect_err(|cause| info!("the link to the leader has failed: {cause}"))
        };
        until_closed(&network, link, talk, closed).await
    });
    handle
}

/// Returns once the other end has sent its first packet. Until then the protocol does not know of
/// the link, and cannot time it out.
pub async fn accept(
    network: Arc<PeerNetwork>,
    side: Side,
    places: Arc<Semaphore>,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    static ACCEPTED: AtomicU64 = AtomicU64::new(0);
    let (ensemble, stream) = (&network.ensemble, socket::decrypt(&network, stream).await?);
    let opened = (stream, BytesMut::new());
    let (mut opened, is_vouched) =
        socket::authenticate(&network, ensemble.init_limit, peer, opened).await?;
    let first = timeout(ensemble.sync_limit, first_packet(&mut opened)).await??;
    let Packet::LearnerInfo(info) = first else {
        return Err(io::Error::other(format!("it begins with {}", first.name())));
    };
    let mut proof = match is_vouched {
        true => Proof::Vouched,
        false => proof::by_source(&network, info.id, peer.ip()).await,
    };
    if proof == Proof::None {
        proof = proof::by_callback(&network, info.id, info.peer.credentials.token).await;
    }
    let place = places.try_acquire_owned().map_err(io::Error::other)?;
    let number = ACCEPTED.fetch_add(1, Relaxed);
    let (link, (handle, queue, closed)) = (Link { side, number }, LinkHandle::new());
    network.send(Event::Accepted(link, handle));
    network.tell(Input::Introduced(link, info, proof));
    tokio::spawn(async move {
        let talk = converse(&network, link, opened, queue);
        if let Err(cause) = until_closed(&network, link, talk, closed).await {
            debug!(%peer, "a learner's link has ended: {cause}");
        }
        drop(place);
    });
    Ok(())
}

async fn first_packet((stream, input): &mut Opened) -> io::Result<Packet> {
    let mut decoder = PacketDecoder::new(MAX_FIRST_PACKET_BYTES);
    loop {
        if let Some(packet) = decoder.decode(input)? {
            return Ok(packet);
        }
        read_more(stream, input, 64).await?;
    }
}

async fn until_closed(
    network: &PeerNetwork,
    link: Link,
    talk: impl Future<Output = io::Result<()>>,
    closed: oneshot::Receiver<()>,
) -> io::Result<()> {
    // What was queued before the close still goes out, as far as the socket takes it at once.
    let result = tokio::select! {
        biased;
        result = talk => result,
        _ = closed => Ok(()),
    };
    network.tell(Input::Closed(link));
    result
}

async fn converse(
    network: &Arc<PeerNetwork>,
    link: Link,
    (stream, input): Opened,
    queue: Queue,
) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    tokio::select! {
        biased;
        ended = send(network, link, writer, queue) => ended,
        ended = receive(network, link, reader, input) => ended,
    }
}

async fn send(
    network: &PeerNetwork,
    link: Link,
    mut writer: impl AsyncWrite + Unpin,
    mut queue: Queue,
) -> io::Result<()> {
    while let Some(command) = queue.commands.recv().await {
        match command {
            Command::Send(bytes) => {
                writer.write_all(&bytes).await?;
                queue.queued_bytes.fetch_sub(bytes.len(), Relaxed);
            }
            Command::Drain => network.tell(Input::Drained(link)),
            Command::Snapshot(tree, label) => {
                transfer::send(network, link, &mut writer, tree, label).await?
            }
        }
        writer.flush().await?;
    }
    Ok(())
}

async fn receive(
    network: &Arc<PeerNetwork>,
    link: Link,
    mut reader: impl AsyncRead + Unpin,
    mut input: BytesMut,
) -> io::Result<()> {
    let mut decoder = PacketDecoder::new(network.rules.max_txn_bytes);
    let credits = Arc::new(Semaphore::new(CREDITS));
    loop {
        let (mut packets, mut snapshot) = (Vec::new(), None);
        while snapshot.is_none()
            && let Some(packet) = decoder.decode(&mut input)?
        {
            match packet {
                Packet::Snap(label) if link.side == Side::Dialled => snapshot = Some(label),
                other => packets.push(other),
            }
        }
        if !packets.is_empty() {
            let credit = credits
                .clone()
                .acquire_owned()
                .await
                .map_err(io::Error::other)?;
            network.send(Event::Paced(
                ReplicaInput::Peer(Input::Packets(link, packets)),
                credit,
            ));
        }
        match snapshot {
            Some(label) => {
                input = transfer::receive(network, link, &mut reader, input, label).await?
            }
            None => read_more(&mut reader, &mut input, READ_BYTES).await?,
        }
    }
}

pub async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    room: usize,
) -> io::Result<()> {
    if input.capacity() - input.len() < room / 4 {
        input.reserve(room);
    }
    match reader.read_buf(input).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}
