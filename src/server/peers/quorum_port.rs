//! The sockets of the quorum port and the observer master port, accepted or dialled.

use std::io::{self, BufWriter};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::BytesMut;
use jute::{ServerId, SnapHeader};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;
use tracing::{debug, info};

use super::network::PeerNetwork;
use super::read::{Opened, read_message, read_more};
use super::{dial, socket, verify};
use crate::server::events::Event;
use crate::server::link_handle::{LinkHandle, LinkReceiver};
use crate::tree::{Storage, TransferError};
use crate::zab::{self, Input, Link, LinkReader, Outgoing, PeerTrust, Side};

/// For one read, and for one write of a snapshot.
const CHUNK_BYTES: usize = 256 << 10;
/// How many reads may wait for the writer thread.
const CREDITS: usize = 8;

pub fn dial(network: &Arc<PeerNetwork>, link: Link, id: ServerId, side: Side) -> LinkHandle {
    let endpoints = network.quorum_endpoints(id, side);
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
            let ended = run(&network, link, opened, queue).await;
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
    permits: Arc<Semaphore>,
    stream: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    static ACCEPTED: AtomicU64 = AtomicU64::new(0);
    let (ensemble, stream) = (
        &network.ensemble,
        socket::accept_tls(&network, stream).await?,
    );
    let mut opened = (stream, BytesMut::new());
    let is_vouched = socket::authenticate(&network, ensemble.init_limit, peer, &mut opened).await?;
    let source = verify::TrustedSource::watch(&network, peer.ip());
    let first = read_message(&mut opened.0, &mut opened.1, zab::take_learner_info);
    let info = timeout(ensemble.sync_limit, first).await??;
    let mut trust = match is_vouched {
        true => PeerTrust::Vouched,
        false => verify::by_source(&network, info.id, peer.ip()).await,
    };
    if trust == PeerTrust::Unverified {
        trust = verify::by_callback(&network, info.id, info.peer.credentials.token).await;
    }
    let permit = permits.try_acquire_owned().map_err(io::Error::other)?;
    let number = ACCEPTED.fetch_add(1, Relaxed);
    let (link, (handle, queue, closed)) = (Link { side, number }, LinkHandle::new());
    network.send(Event::Accepted(link, handle));
    let id = info.id;
    network.tell(Input::Introduced(link, info, trust));
    tokio::spawn(async move {
        let talk = async {
            tokio::select! {
                biased;
                ended = run(&network, link, opened, queue) => ended,
                revoked = source.until_revoked(&network, id) => revoked,
            }
        };
        if let Err(cause) = until_closed(&network, link, talk, closed).await {
            debug!(%peer, "a learner's link has ended: {cause}");
        }
        drop(permit);
    });
    Ok(())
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

async fn run(
    network: &Arc<PeerNetwork>,
    link: Link,
    (stream, input): Opened,
    mut queue: LinkReceiver,
) -> io::Result<()> {
    let (socket, mut writer) = tokio::io::split(stream);
    let mut reader = LinkReader::new(link, network.rules.clone(), network.import_bytes());
    reader.bytes = input;
    let send = async {
        while let Some(outgoing) = queue.next().await {
            match outgoing {
                Outgoing::Bytes(bytes) => writer.write_all(&bytes).await?,
                Outgoing::TellWhenSent => network.tell(Input::AllSent(link)),
                Outgoing::Snapshot(tree, header) => {
                    send_snapshot(network, link, &mut writer, tree, header).await?
                }
            }
            writer.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = send => ended,
        ended = receive(network, socket, reader) => ended,
    }
}

async fn receive(
    network: &Arc<PeerNetwork>,
    mut socket: impl AsyncRead + Unpin,
    mut reader: LinkReader,
) -> io::Result<()> {
    let credits = Arc::new(Semaphore::new(CREDITS));
    let step = |it: &mut LinkReader, network: &PeerNetwork| {
        it.step(|| Ok(network.trees.create_empty_tree()?))
    };
    loop {
        let stepped;
        if reader.snapshot.is_some() {
            let network = network.clone();
            let blocking = move || (step(&mut reader, &network), reader);
            (stepped, reader) = spawn_blocking(blocking).await?;
        } else {
            stepped = step(&mut reader, network);
        }
        if let Err(TransferError::Invalid(cause)) = &stepped {
            network.tell(Input::SnapshotRefused(reader.link, cause.clone()));
        }
        let (input, needs_bytes) = stepped.map_err(|cause| fail(network, cause))?;
        match input {
            Some(packets @ Input::Packets(..)) => network.tell_paced(packets, &credits).await?,
            Some(other) => network.tell(other),
            None => {}
        }
        if needs_bytes {
            read_more(&mut socket, &mut reader.bytes, CHUNK_BYTES).await?;
        }
    }
}

/// The blocking pool dumps the tree, a chunk ahead of the socket.
async fn send_snapshot(
    network: &PeerNetwork,
    link: Link,
    writer: &mut (impl AsyncWrite + Unpin),
    tree: Arc<dyn Storage>,
    header: SnapHeader,
) -> io::Result<()> {
    let (sender, mut chunks) = mpsc::channel(2);
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkSender(sender));
    let dumping = spawn_blocking(move || zab::send_snapshot(&*tree, header, &mut out));
    while let Some(chunk) = chunks.recv().await {
        writer.write_all(&chunk).await?;
        network.tell(Input::Progress(link));
        // This is the writer thread, and a quick learner would keep it here for many chunks.
        yield_now().await;
    }
    let zxid = dumping.await?.map_err(|cause| fail(network, cause))?;
    network.tell(Input::SnapshotSent(link, zxid));
    Ok(())
}

struct ChunkSender(mpsc::Sender<Vec<u8>>);

impl io::Write for ChunkSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(bytes.to_vec());
        sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A fault of our own disk ends the server, and any other just the link.
fn fail(network: &PeerNetwork, cause: TransferError) -> io::Error {
    if let TransferError::Storage(failure) = &cause {
        network.send(Event::Stop(Err(failure.clone().into())));
    }
    io::Error::other(cause)
}
