//! The records of a run of transactions, as the writer thread encodes them.
//!
//! They go into columns. Like things then compress together, a compressor passes quickly over
//! values that do not compress, and a search for a path reads nothing but paths.

use std::sync::Arc;

use bytes::Bytes;
use integer_encoding::VarInt;
use jute::{EventType, SessionId, TxnHeader, Zxid};

use super::record::{numbers, origins};
use super::{Author, Fields, Operation};
use crate::tree::node::INLINE_DATA_BYTES;
use crate::tree::path::Path;
use crate::tree::state::Change;
use crate::tree::{Data, Node, Staged, Storage, StorageError, TreeWriter, keys};

/// A block takes no more transactions once it is this long.
const FULL_BYTES: usize = 256 << 10;
/// The bits beside the operation in a record's first byte.
pub(super) const NEW_TXN: u8 = 0x80;
pub(super) const NEW_AUTHOR: u8 = 0x40;
/// A record's first byte and all its numbers, of up to ten bytes each.
const MAX_NUMBER_BYTES: usize = 192;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    /// Each follows a zero byte.
    Paths,
    Numbers,
    /// Authors, and the data and ACLs of up to [`INLINE_DATA_BYTES`].
    ShortValues,
    LongValues,
}

impl Column {
    pub const ALL: [Self; 4] = [
        Self::Paths,
        Self::Numbers,
        Self::ShortValues,
        Self::LongValues,
    ];
}

pub struct UndoBlock {
    /// The block has every change after the one transaction and through the other.
    pub after: Zxid,
    pub through: Zxid,
    /// The earliest time among the records, and that of the last one.
    pub times_ms: Option<(i64, i64)>,
    storage: Arc<dyn Storage>,
    paths: Vec<u8>,
    numbers: Vec<u8>,
    short_values: Vec<u8>,
    long_values: Vec<LongValue>,
    long_bytes: usize,
    /// Of the last record.
    zxid: Zxid,
    author: Option<(SessionId, Author)>,
}

/// The writer thread copies no long value, and never waits for the disk.
enum LongValue {
    Data(Arc<[u8]>),
    Acl(Bytes),
    /// The data is not in memory, so the stored tree has it until this change is flushed.
    Stored(Path, usize),
}

/// A record's numbers, on their way into the column.
struct NumberBuffer([u8; MAX_NUMBER_BYTES], usize);

impl NumberBuffer {
    #[inline]
    fn put(&mut self, number: impl VarInt) {
        self.1 += number.encode_var(&mut self.0[self.1..]);
    }
}

impl UndoBlock {
    pub fn new(tree: &TreeWriter, after: Zxid) -> Self {
        Self {
            after,
            through: after,
            times_ms: None,
            storage: tree.tree.storage.clone(),
            paths: Vec::new(),
            numbers: Vec::new(),
            short_values: Vec::new(),
            long_values: Vec::new(),
            long_bytes: 0,
            zxid: after,
            author: None,
        }
    }

    /// The block after this one, with room for as much.
    pub fn successor(&self, tree: &TreeWriter) -> Self {
        let like = |it: &Vec<u8>| Vec::with_capacity(it.len().min(FULL_BYTES) * 9 / 8);
        Self {
            paths: like(&self.paths),
            numbers: like(&self.numbers),
            short_values: like(&self.short_values),
            ..Self::new(tree, self.through)
        }
    }

    pub fn tree_number(&self) -> u64 {
        self.storage.number()
    }

    /// The length of all columns.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.paths.len() + self.numbers.len() + self.short_values.len() + self.long_bytes
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_BYTES
    }

    /// Adds the transaction that the tree publishes next.
    #[inline]
    pub fn add(&mut self, tree: &TreeWriter, txn: &Staged, author: &Author) {
        let (header, buffer) = (&txn.header, &mut NumberBuffer([0; _], 0));
        for change in &txn.changes {
            self.begin(header, author, operation(txn, change), &change.path, buffer);
            if let Some(before) = &change.before {
                self.put_patch(header, change, before, buffer);
            }
            self.numbers.extend_from_slice(&buffer.0[..buffer.1]);
        }
        if txn.session.is_some() {
            self.begin(header, author, Operation::Session, "", buffer);
            let timeout_ms = tree.sessions().get(&header.session);
            buffer.put(u8::from(timeout_ms.is_some()));
            buffer.put(timeout_ms.copied().unwrap_or(0));
            self.numbers.extend_from_slice(&buffer.0[..buffer.1]);
        }
        self.through = header.zxid;
    }

    #[inline]
    fn begin(
        &mut self,
        header: &TxnHeader,
        author: &Author,
        operation: Operation,
        path: &str,
        buffer: &mut NumberBuffer,
    ) {
        self.paths.push(0);
        self.paths.extend_from_slice(path.as_bytes());
        (buffer.0[0], buffer.1) = (operation as u8, 1);
        if self.zxid == header.zxid {
            return;
        }
        let (earliest_ms, last_ms) = self.times_ms.unwrap_or((i64::MAX, 0));
        buffer.0[0] |= NEW_TXN;
        buffer.put(header.zxid.0.wrapping_sub(self.zxid.0));
        buffer.put(header.time_ms.wrapping_sub(last_ms));
        self.zxid = header.zxid;
        self.times_ms = Some((earliest_ms.min(header.time_ms), header.time_ms));
        let is_same = |it: &(SessionId, Author)| it.0 == header.session && it.1.is_same(author);
        if !self.author.as_ref().is_some_and(is_same) {
            buffer.0[0] |= NEW_AUTHOR;
            buffer.put(header.session.0);
            buffer.put(author.0.len());
            self.short_values.extend_from_slice(&author.0);
            self.author = Some((header.session, author.clone()));
        }
    }

    #[inline]
    fn put_patch(
        &mut self,
        header: &TxnHeader,
        change: &Change,
        before: &Node,
        buffer: &mut NumberBuffer,
    ) {
        let old = numbers(&before.stat, before.children);
        let fields = change.after.as_ref().map_or(Fields::all(), |after| {
            let (new, mut fields) = (numbers(&after.stat, after.children), Fields::empty());
            for index in 0..old.len() {
                fields.set(Fields::number(index), old[index] != new[index]);
            }
            let sets_data = change.event == Some(EventType::DATA_CHANGED)
                || before.short_data() != after.short_data()
                || change.changes_long_data();
            fields.set(Fields::DATA, sets_data);
            fields.set(Fields::ACL, !Arc::ptr_eq(&before.acl, &after.acl));
            fields
        });
        buffer.put(fields.bits());
        for (index, origin) in origins(header.zxid, header.time_ms).iter().enumerate() {
            if fields.contains(Fields::number(index)) {
                buffer.put(origin.wrapping_sub(old[index]));
            }
        }
        if fields.contains(Fields::DATA) {
            let length = before.content.len();
            let data = before.data();
            // 0 stands for null.
            buffer.put(length + usize::from(!matches!(data, Some(Data::Short(None)))));
            match data {
                Some(Data::Short(it)) => self.short_values.extend(it.unwrap_or_default()),
                Some(Data::Long(it)) => self.put_long(LongValue::Data(it.clone()), length),
                None => self.put_long(LongValue::Stored(change.path.clone(), length), length),
            }
        }
        if fields.contains(Fields::ACL) {
            let acl = before.acl.encoded();
            buffer.put(acl.len());
            match acl.len() > INLINE_DATA_BYTES {
                true => self.put_long(LongValue::Acl(acl.clone()), acl.len()),
                false => self.short_values.extend_from_slice(acl),
            }
        }
    }

    fn put_long(&mut self, value: LongValue, length: usize) {
        self.long_values.push(value);
        self.long_bytes += length;
    }

    /// Gives a column's bytes, in parts. It may block on storage, and must be done before the
    /// tree's next flush batch is written.
    pub fn read_column<E: From<StorageError>>(
        &self,
        column: Column,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        match column {
            Column::Paths => take(&self.paths),
            Column::Numbers => take(&self.numbers),
            Column::ShortValues => take(&self.short_values),
            Column::LongValues => self.long_values.iter().try_for_each(|value| match value {
                LongValue::Data(bytes) => take(bytes),
                LongValue::Acl(bytes) => take(bytes),
                LongValue::Stored(path, length) => {
                    let key = keys::data(path);
                    let data = self.storage.get(&key)?.filter(|it| it.len() == *length);
                    take(&data.ok_or_else(|| StorageError::bad_record(&key))?)
                }
            }),
        }
    }
}

#[inline]
fn operation(txn: &Staged, change: &Change) -> Operation {
    let is_unasked = txn.header.session == SessionId::NONE;
    match (&change.before, &change.after) {
        (None, _) => Operation::Create,
        _ if change.event == Some(EventType::DATA_CHANGED) => Operation::SetData,
        (Some(before), Some(after)) => {
            let is_same_acl = Arc::ptr_eq(&before.acl, &after.acl);
            match is_same_acl && before.stat.aversion == after.stat.aversion {
                true => Operation::Count,
                false => Operation::SetAcl,
            }
        }
        _ if txn.closes_session() && txn.header.cxid == 0 => Operation::ExpireSession,
        _ if txn.closes_session() => Operation::CloseSession,
        (Some(node), None) if is_unasked && node.session().is_some() => Operation::EndSession,
        _ if is_unasked => Operation::Reap,
        _ => Operation::Delete,
    }
}
