//! Moves a snapshot between a socket and the blocking pool, a chunk at a time.

use std::io::{self, BufWriter};
use std::sync::Arc;

use bytes::BytesMut;
use jute::Zxid;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::PeerNetwork;
use super::link::read_more;
use crate::server::events::Event;
use crate::tree::{Storage, StorageError, TransferError};
use crate::zab::{Input, Link, SnapshotReceiver, send_snapshot};

const CHUNK_BYTES: usize = 256 << 10;

struct Chunks(mpsc::Sender<Vec<u8>>);

impl io::Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(bytes.to_vec())
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn send(
    network: &PeerNetwork,
    link: Link,
    writer: &mut (impl AsyncWrite + Unpin),
    tree: Arc<dyn Storage>,
    label: Zxid,
) -> io::Result<()> {
    let (sender, mut chunks) = mpsc::channel(2);
    let dumping = spawn_blocking(move || {
        send_snapshot(
            &*tree,
            label,
            &mut BufWriter::with_capacity(CHUNK_BYTES, Chunks(sender)),
        )
    });
    while let Some(chunk) = chunks.recv().await {
        writer.write_all(&chunk).await?;
        network.tell(Input::Progress(link));
    }
    let zxid = dumping.await?.map_err(|cause| blame(network, cause))?;
    network.tell(Input::SnapshotSent(link, zxid));
    Ok(())
}

/// Returns the input that follows NEWLEADER.
pub async fn receive(
    network: &Arc<PeerNetwork>,
    link: Link,
    reader: &mut (impl AsyncRead + Unpin),
    mut input: BytesMut,
    label: Zxid,
) -> io::Result<BytesMut> {
    let owner = network.clone();
    let mut receiver = run(network, move || {
        let tree = owner.trees.create_tree().map_err(StorageError::from)?;
        SnapshotReceiver::new(tree, label, owner.rules.clone(), owner.import_bytes)
    })
    .await?;
    loop {
        let is_whole;
        (is_whole, receiver, input) = run(network, move || {
            Ok((receiver.feed(&mut input)?, receiver, input))
        })
        .await?;
        network.tell(Input::Progress(link));
        if is_whole {
            let snapshot = run(network, move || receiver.finish()).await?;
            network.tell(Input::SnapshotReceived(link, snapshot));
            return Ok(input);
        }
        read_more(reader, &mut input, CHUNK_BYTES).await?;
    }
}

async fn run<T: Send + 'static>(
    network: &PeerNetwork,
    work: impl FnOnce() -> Result<T, TransferError> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work)
        .await?
        .map_err(|cause| blame(network, cause))
}

/// A fault of our own disk ends the server, and any other just the link.
fn blame(network: &PeerNetwork, cause: TransferError) -> io::Error {
    if let TransferError::Storage(failure) = &cause {
        network.send(Event::Stop(Err(failure.clone().into())));
    }
    io::Error::other(cause)
}
