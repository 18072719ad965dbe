//! Sending and receiving a SNAP. Both may block, and neither holds the tree in memory.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use jute::{
    Encode, Epoch, Packet, PacketDecoder, RawTxn, SNAP_SIGNATURE, SnapFormat, SnapHeader, Zxid,
};
use tokio_util::codec::Decoder;
use tracing::info;

use crate::config::RequestRules;
use crate::tree::{self, Import, RecordReceiver, Storage, TransferError};

/// How much a leader may propose before NEWLEADER without committing it.
const MAX_OPEN_BYTES: usize = 256 << 20;

/// A whole and durable tree, and the NEWLEADER that ended its transfer.
pub struct Snapshot {
    pub tree: Arc<dyn Storage>,
    pub zxid: Zxid,
    pub epoch: Epoch,
    pub membership: Bytes,
    /// The proposals that are not committed yet.
    pub(super) open: VecDeque<RawTxn>,
}

/// Returns the snapshot's last zxid. The transactions after it must follow, whatever the label.
pub fn send_snapshot(
    tree: &dyn Storage,
    SnapHeader { label, format }: SnapHeader,
    out: &mut dyn io::Write,
) -> Result<Zxid, TransferError> {
    let records = tree.snapshot();
    let zxid = tree::stored_zxid(&*records)?;
    out.write_all(&Packet::Snap(format.labelled(zxid.max(label))).to_bytes())?;
    match format {
        SnapFormat::ZooKeeper => tree::dump(&*records, out)?,
        SnapFormat::Records => tree::send_records(&*records, out)?,
    }
    out.write_all(&SNAP_SIGNATURE.to_bytes())?;
    out.flush()?;
    Ok(zxid)
}

/// Takes what follows a SNAP packet, as far as NEWLEADER.
pub struct SnapshotReceiver {
    body: Body,
    label: Zxid,
    rules: Arc<RequestRules>,
    memory_bytes: usize,
    is_signed: bool,
    open: VecDeque<RawTxn>,
    open_bytes: usize,
    new_leader: Option<(Epoch, Bytes)>,
}

enum Body {
    Records(Box<RecordReceiver>),
    /// Reads a body in ZooKeeper's format, and replays the transactions that follow either kind.
    Import(Box<Import>),
}

impl Body {
    fn import(&mut self) -> Option<&mut Import> {
        match self {
            Self::Records(_) => None,
            Self::Import(import) => Some(import),
        }
    }
}

impl SnapshotReceiver {
    /// `tree` has no records.
    pub fn new(
        tree: Arc<dyn Storage>,
        SnapHeader { label, format }: SnapHeader,
        rules: Arc<RequestRules>,
        memory_bytes: usize,
    ) -> Result<Self, TransferError> {
        info!(by = %"SNAP", %label, ?format, "catching up");
        let body = match format {
            SnapFormat::Records => Body::Records(RecordReceiver::new(tree, label, &rules)?.into()),
            SnapFormat::ZooKeeper => {
                tree::initialize(&*tree)?;
                Body::Import(Import::new(tree, rules.clone(), memory_bytes)?.into())
            }
        };
        Ok(Self {
            body,
            label,
            rules,
            memory_bytes,
            is_signed: false,
            open: VecDeque::new(),
            open_bytes: 0,
            new_leader: None,
        })
    }

    /// Consumes what it can, and says whether it is time to [`Self::finish`].
    pub fn feed(&mut self, input: &mut BytesMut) -> Result<bool, TransferError> {
        if let Body::Records(receiver) = &mut self.body
            && let Some(tree) = receiver.read(input)?
        {
            let import = Import::without_body(tree, self.rules.clone(), self.memory_bytes)?;
            self.body = Body::Import(import.into());
        }
        let Some(import) = self.body.import() else {
            return Ok(false);
        };
        if !self.is_signed {
            let signature = SNAP_SIGNATURE.to_bytes();
            if !import.read_body(input)? || input.len() < signature.len() {
                return Ok(false);
            }
            if !input.starts_with(&signature) {
                return Err(TransferError::invalid("it lacks its signature"));
            }
            input.advance(signature.len());
            self.is_signed = true;
        }
        let mut packets = PacketDecoder::new(self.rules.max_txn_bytes);
        while self.new_leader.is_none()
            && let Some(packet) = packets.decode(input)?
        {
            self.on_packet(packet)?;
        }
        Ok(self.new_leader.is_some())
    }

    fn on_packet(&mut self, packet: Packet) -> Result<(), TransferError> {
        let import = self.body.import().expect("packets follow the body");
        match packet {
            Packet::Proposal(txn) if self.open_bytes < MAX_OPEN_BYTES => {
                self.open_bytes += txn.bytes.len();
                self.open.push_back(txn);
            }
            Packet::Commit(zxid, _) if self.open.front().is_some_and(|it| it.zxid == zxid) => {
                let txn = self.open.pop_front().expect("it was at the front");
                self.open_bytes -= txn.bytes.len();
                import.replay(&txn, self.label)?;
            }
            Packet::Inform(txn, _) => import.replay(&txn, self.label)?,
            Packet::NewLeader { epoch, membership } => self.new_leader = Some((epoch, membership)),
            Packet::Ping(_) | Packet::Unknown(_) => {}
            other => {
                let cause = format!("{} follows it", other.name());
                return Err(TransferError::invalid(cause));
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Snapshot, TransferError> {
        let (Body::Import(import), Some((epoch, membership))) = (self.body, self.new_leader) else {
            panic!("a snapshot is finished before its NEWLEADER");
        };
        let (tree, zxid) = import.finish(self.label)?;
        Ok(Snapshot {
            tree,
            zxid,
            epoch,
            membership,
            open: self.open,
        })
    }
}
