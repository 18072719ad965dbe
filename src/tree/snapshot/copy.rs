//! Copying a tree to another Ironkeeper as its stored records, in the order of their keys.
//!
//! The stream is a run of chunks, and ends with an empty one. A chunk is a CRC-32 and a buffer, in
//! which each record is two buffers. Nothing in it depends on the store that holds the records.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use jute::{Decode, Encode, Zxid};
use self_cell::self_cell;

use super::TransferError;
use super::consistency::ConsistencyCheck;
use crate::config::RequestRules;
use crate::tree::{BatchWriter, Records, Storage, StorageError, Summary, keys};

/// A chunk ends with the record that takes it past this.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_HEADER_BYTES: usize = 8;

/// `records` must not change meanwhile.
pub fn send_records(records: &dyn Records, out: &mut dyn io::Write) -> Result<(), TransferError> {
    let (mut chunk, mut sent) = (Vec::new(), Ok(()));
    records.scan(&[], &[], &mut |key, value| {
        (key, value).encode(&mut chunk);
        if chunk.len() >= CHUNK_BYTES {
            sent = send_chunk(&mut chunk, out);
        }
        Ok(sent.is_ok())
    })?;
    sent?;
    if !chunk.is_empty() {
        send_chunk(&mut chunk, out)?;
    }
    Ok(send_chunk(&mut chunk, out)?)
}

fn send_chunk(chunk: &mut Vec<u8>, out: &mut dyn io::Write) -> io::Result<()> {
    let length = u32::try_from(chunk.len()).map_err(io::Error::other)?;
    out.write_all(&(crc32fast::hash(chunk), length).to_bytes())?;
    out.write_all(chunk)?;
    chunk.clear();
    Ok(())
}

type Writer<'a> = Box<dyn BatchWriter + 'a>;

self_cell! {
    struct OpenBatch {
        owner: Arc<dyn Storage>,
        #[covariant]
        dependent: Writer,
    }
}

/// Stores the records as one batch, which lands only if they make a consistent tree.
pub struct RecordReceiver {
    batch: OpenBatch,
    check: ConsistencyCheck,
    label: Zxid,
    max_chunk_bytes: usize,
}

impl RecordReceiver {
    /// `storage` has no records. The tree may be as late as `label`.
    pub fn new(
        storage: Arc<dyn Storage>,
        label: Zxid,
        rules: &RequestRules,
    ) -> Result<Self, StorageError> {
        Ok(Self {
            batch: OpenBatch::try_new(storage, |storage| storage.begin())?,
            check: ConsistencyCheck::new(),
            label,
            // A node's path and its data may each have come in a transaction of their own.
            max_chunk_bytes: 2 * (CHUNK_BYTES + rules.max_txn_bytes),
        })
    }

    /// Consumes the whole chunks of the input. Gives the tree once it is whole and durable.
    pub fn read(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<Arc<dyn Storage>>, TransferError> {
        while let Ok(((crc, length), rest)) = <(u32, u32)>::split(input) {
            let length = length as usize;
            if length > self.max_chunk_bytes {
                return Err(TransferError::invalid("a chunk of records is too long"));
            }
            let Some(chunk) = rest.get(..length) else {
                break;
            };
            if crc32fast::hash(chunk) != crc {
                return Err(TransferError::invalid("a chunk of records is damaged"));
            }
            self.store(chunk)?;
            input.advance(CHUNK_HEADER_BYTES + length);
            if length == 0 {
                return self.commit().map(Some);
            }
        }
        Ok(None)
    }

    fn store(&mut self, mut chunk: &[u8]) -> Result<(), TransferError> {
        self.batch.with_dependent_mut(|_, batch| {
            while !chunk.is_empty() {
                let (key, value);
                ((key, value), chunk) = <(&[u8], &[u8])>::split(chunk)?;
                self.check.add(key, value).map_err(senders_fault)?;
                if key == keys::SUMMARY {
                    // Each server numbers its own batches.
                    let (_, summary) = Summary::from_record(value).map_err(senders_fault)?;
                    batch.put(key, Some(&summary.to_record(0)))?;
                } else {
                    batch.put(key, Some(value))?;
                }
            }
            Ok(())
        })
    }

    fn commit(&mut self) -> Result<Arc<dyn Storage>, TransferError> {
        let (zxid, label) = (self.check.finish().map_err(senders_fault)?.zxid, self.label);
        if !(Zxid::ZERO..=label).contains(&zxid) {
            let cause = format!("it is labelled {label}, but its tree is at {zxid}");
            return Err(TransferError::invalid(cause));
        }
        self.batch.with_dependent_mut(|_, batch| batch.commit())?;
        Ok(self.batch.borrow_owner().clone())
    }
}

fn senders_fault(cause: StorageError) -> TransferError {
    TransferError::invalid(cause.to_string())
}
