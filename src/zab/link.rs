//! One connection of the quorum port, without its socket: bytes become [`Input`]s, and what is to
//! be sent waits in a bounded queue.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use jute::{LearnerInfo, Packet, PacketDecoder, SnapHeader};
use tokio_util::codec::Decoder;

use super::messages::{Input, Link, Side};
use super::snapshot::SnapshotReceiver;
use crate::config::RequestRules;
use crate::tree::{Storage, StorageError, TransferError};

/// A FOLLOWERINFO has about 200 bytes, and 8 more for each voter.
const MAX_FIRST_PACKET_BYTES: usize = 4 << 10;
/// A server that is this far behind is dropped, and catches up from the log instead.
const MAX_QUEUED_BYTES: usize = 128 << 20;

/// Takes the FOLLOWERINFO or OBSERVERINFO with which an accepted link must begin, once it is whole.
pub fn take_learner_info(input: &mut BytesMut) -> io::Result<Option<Box<LearnerInfo>>> {
    match PacketDecoder::new(MAX_FIRST_PACKET_BYTES).decode(input)? {
        Some(Packet::LearnerInfo(info)) => Ok(Some(info)),
        Some(other) => Err(io::Error::other(format!("it begins with {}", other.name()))),
        None => Ok(None),
    }
}

/// Reads batches of packets, and on a dialled link the snapshot between a SNAP and its NEWLEADER.
pub struct LinkReader {
    pub bytes: BytesMut,
    /// While there is one, [`Self::step`] waits for the disk.
    pub snapshot: Option<IncomingSnapshot>,
    pub link: Link,
    rules: Arc<RequestRules>,
    import_bytes: usize,
}

pub enum IncomingSnapshot {
    Announced(SnapHeader),
    Partial(Box<SnapshotReceiver>),
    Whole(Box<SnapshotReceiver>),
}

impl LinkReader {
    /// `import_bytes` is for the cache of a tree that is being received.
    pub fn new(link: Link, rules: Arc<RequestRules>, import_bytes: usize) -> Self {
        Self {
            bytes: BytesMut::new(),
            link,
            rules,
            import_bytes,
            snapshot: None,
        }
    }

    /// Returns what to tell the peer, and whether the next step needs more bytes first.
    pub fn step(
        &mut self,
        empty_tree: impl FnOnce() -> Result<Arc<dyn Storage>, StorageError>,
    ) -> Result<(Option<Input>, bool), TransferError> {
        let mut receiver = match self.snapshot.take() {
            None => return Ok((self.take_packets()?, self.snapshot.is_none())),
            Some(IncomingSnapshot::Announced(header)) => {
                let rules = self.rules.clone();
                SnapshotReceiver::new(empty_tree()?, header, rules, self.import_bytes)?.into()
            }
            Some(IncomingSnapshot::Partial(receiver)) => receiver,
            Some(IncomingSnapshot::Whole(receiver)) => {
                let received = Input::SnapshotReceived(self.link, receiver.finish()?);
                return Ok((Some(received), false));
            }
        };
        let is_whole = receiver.feed(&mut self.bytes)?;
        self.snapshot = Some(match is_whole {
            true => IncomingSnapshot::Whole(receiver),
            false => IncomingSnapshot::Partial(receiver),
        });
        Ok((Some(Input::Progress(self.link)), !is_whole))
    }

    fn take_packets(&mut self) -> io::Result<Option<Input>> {
        let (mut decoder, mut packets) = (PacketDecoder::new(self.rules.max_txn_bytes), Vec::new());
        while let Some(packet) = decoder.decode(&mut self.bytes)? {
            match packet {
                Packet::Snap(header) if self.link.side == Side::Dialled => {
                    self.snapshot = Some(IncomingSnapshot::Announced(header));
                    break;
                }
                other => packets.push(other),
            }
        }
        Ok((!packets.is_empty()).then_some(Input::Packets(self.link, packets)))
    }
}

pub enum Outgoing {
    Bytes(Vec<u8>),
    /// Asks for [`Input::AllSent`].
    TellWhenSent,
    /// Asks for [`super::send_snapshot`] with at least this label, then [`Input::SnapshotSent`].
    Snapshot(Arc<dyn Storage>, SnapHeader),
}

#[derive(Default)]
pub struct SendQueue {
    waiting: VecDeque<Outgoing>,
    /// Includes `writing_bytes`.
    unsent_bytes: usize,
    writing_bytes: usize,
}

impl SendQueue {
    /// Says whether the queue was within its limit. If not, the link must be closed.
    #[must_use]
    pub fn push(&mut self, outgoing: Outgoing) -> bool {
        let had_room = self.unsent_bytes < MAX_QUEUED_BYTES;
        if let Outgoing::Bytes(bytes) = &outgoing {
            self.unsent_bytes += bytes.len();
        }
        self.waiting.push_back(outgoing);
        had_room
    }

    /// To be called only once the socket has taken all of the previous item.
    pub fn pop(&mut self) -> Option<Outgoing> {
        self.unsent_bytes -= std::mem::take(&mut self.writing_bytes);
        let next = self.waiting.pop_front();
        if let Some(Outgoing::Bytes(bytes)) = &next {
            self.writing_bytes = bytes.len();
        }
        next
    }
}
