//! The records of a run of transactions, as the writer thread encodes them.
//!
//! They go into columns. Like things then compress together, a compressor passes quickly over
//! values that do not compress, and a search for a path reads nothing but paths.

use std::sync::Arc;

use bytes::Bytes;
use jute::{EventType, SessionId, TxnHeader, Zxid};

use super::buffer::ColumnBuffer;
use super::record::{numbers, origins};
use super::{Author, Fields, Operation};
use crate::tree::node::INLINE_DATA_BYTES;
use crate::tree::path::Path;
use crate::tree::state::Change;
use crate::tree::{Data, Node, Staged, Storage, StorageError, TreeWriter, keys};

/// A block takes no more transactions once it is this long.
const FULL_BYTES: usize = 1 << 20;
/// The bits beside the operation in a record's first byte.
pub(super) const NEW_TXN: u8 = 0x80;
pub(super) const NEW_AUTHOR: u8 = 0x40;
/// In place of `NEW_TXN`: the zxid is one more, and the time the same.
pub(super) const NEXT_TXN: u8 = 0x20;
/// Stored values are read many at a time.
const READ_BYTES: usize = 4 << 20;
const MAX_VALUES_PER_READ: usize = 512;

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
    /// The block has every change after `after`, up to and including `through`.
    pub after: Zxid,
    pub through: Zxid,
    /// The earliest time among the records, and that of the last one.
    pub times_ms: Option<(i64, i64)>,
    storage: Arc<dyn Storage>,
    paths: ColumnBuffer,
    numbers: ColumnBuffer,
    short_values: ColumnBuffer,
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

impl UndoBlock {
    pub fn new(tree: &TreeWriter, after: Zxid) -> Self {
        Self {
            after,
            through: after,
            times_ms: None,
            storage: tree.tree.storage.clone(),
            paths: ColumnBuffer::default(),
            numbers: ColumnBuffer::default(),
            short_values: ColumnBuffer::default(),
            long_values: Vec::new(),
            long_bytes: 0,
            zxid: after,
            author: None,
        }
    }

    /// The block after this one, with room for as much.
    pub fn successor(&self, tree: &TreeWriter) -> Self {
        let like =
            |it: &ColumnBuffer| ColumnBuffer::with_capacity(it.length.min(FULL_BYTES) * 9 / 8);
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
        self.paths.length + self.numbers.length + self.short_values.length + self.long_bytes
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes() >= FULL_BYTES
    }

    /// Adds the transaction that the tree publishes next.
    pub fn add(&mut self, tree: &TreeWriter, txn: &Staged, author: &Author) {
        let header = &txn.header;
        for change in &txn.changes {
            let path = &change.path;
            self.begin_record(header, author, operation(txn, change), path);
            // Each usual case has its own copy of the code, which tests for no other field.
            match (&change.before, &change.after, change.event) {
                (None, ..) => {}
                (Some(before), Some(after), Some(EventType::DATA_CHANGED)) => {
                    // A value that is written again and again would use up the history's room.
                    let mut fields = Fields::MZXID | Fields::MTIME | Fields::VERSION;
                    fields.set(Fields::DATA, !before.has_data_of(after));
                    self.put_patch(header, path, before, fields)
                }
                (Some(before), Some(_), Some(EventType::CHILDREN_CHANGED)) => {
                    let fields = Fields::CVERSION | Fields::PZXID | Fields::CHILDREN;
                    self.put_patch(header, path, before, fields)
                }
                (Some(before), None, _) => self.put_patch(header, path, before, Fields::all()),
                (Some(before), Some(after), _) => {
                    self.put_patch(header, path, before, changed_fields(change, before, after))
                }
            }
        }
        if txn.session.is_some() {
            self.begin_record(header, author, Operation::Session, "");
            let (timeout_ms, mut out) =
                (tree.sessions().get(&header.session), self.numbers.numbers());
            out.put(u8::from(timeout_ms.is_some()));
            out.put(timeout_ms.copied().unwrap_or(0));
        }
        self.through = header.zxid;
    }

    #[inline(always)]
    fn begin_record(
        &mut self,
        header: &TxnHeader,
        author: &Author,
        operation: Operation,
        path: &str,
    ) {
        self.paths.put_after_zeros(1, path.as_bytes());
        let mut out = self.numbers.numbers();
        if self.zxid == header.zxid {
            return out.put_byte(operation as u8);
        }
        let is_same = |it: &(SessionId, Author)| it.0 == header.session && it.1.is_same(author);
        let is_new_author = !self.author.as_ref().is_some_and(is_same);
        let first = operation as u8 | if is_new_author { NEW_AUTHOR } else { 0 };
        let zxid = std::mem::replace(&mut self.zxid, header.zxid);
        match self.times_ms {
            Some((_, last_ms)) if (zxid.next(), last_ms) == (header.zxid, header.time_ms) => {
                out.put_byte(first | NEXT_TXN)
            }
            times_ms => {
                let (earliest_ms, last_ms) = times_ms.unwrap_or((i64::MAX, 0));
                out.put_byte(first | NEW_TXN);
                out.put(header.zxid.0.wrapping_sub(zxid.0));
                out.put(header.time_ms.wrapping_sub(last_ms));
                self.times_ms = Some((earliest_ms.min(header.time_ms), header.time_ms));
            }
        }
        if is_new_author {
            out.put(header.session.0);
            out.put(author.0.len());
            self.short_values.put(&author.0);
            self.author = Some((header.session, author.clone()));
        }
    }

    #[inline(always)]
    fn put_patch(&mut self, header: &TxnHeader, path: &Path, before: &Node, fields: Fields) {
        let (old, mut out) = (
            numbers(&before.stat, before.children),
            self.numbers.numbers(),
        );
        out.put(fields.bits());
        for (index, origin) in origins(header.zxid, header.time_ms).iter().enumerate() {
            if fields.contains(Fields::number(index)) {
                out.put(origin.wrapping_sub(old[index]));
            }
        }
        let mut put_long = |value, length| {
            self.long_values.push(value);
            self.long_bytes += length;
        };
        if fields.contains(Fields::DATA) {
            let (length, data) = (before.content.len(), before.data());
            // 0 stands for null.
            let is_null = matches!(data, Some(Data::Short(None)));
            out.put(length + usize::from(!is_null));
            match data {
                Some(Data::Short(it)) => self.short_values.put(it.unwrap_or_default()),
                Some(Data::Long(it)) => put_long(LongValue::Data(it.clone()), length),
                None => put_long(LongValue::Stored(path.clone(), length), length),
            }
        }
        if fields.contains(Fields::ACL) {
            let acl = before.acl.encoded();
            out.put(acl.len());
            match acl.len() > INLINE_DATA_BYTES {
                true => put_long(LongValue::Acl(acl.clone()), acl.len()),
                false => self.short_values.put(acl),
            }
        }
    }

    /// Gives a column's bytes, in parts. It may block on storage, and must be done before the
    /// tree's next flush batch is written.
    pub fn read_column<E: From<StorageError>>(
        &self,
        column: Column,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        match column {
            Column::Paths => take(self.paths.bytes()),
            Column::Numbers => take(self.numbers.bytes()),
            Column::ShortValues => take(self.short_values.bytes()),
            Column::LongValues => {
                let mut groups = self.long_values.chunks(self.values_per_read());
                groups.try_for_each(|it| self.read_long_values(it, &mut take))
            }
        }
    }

    fn values_per_read(&self) -> usize {
        let stored_length = |it: &LongValue| match it {
            LongValue::Stored(_, length) => *length,
            _ => 0,
        };
        let longest = self.long_values.iter().map(stored_length).max();
        (READ_BYTES / longest.unwrap_or(0).max(1)).clamp(1, MAX_VALUES_PER_READ)
    }

    fn read_long_values<E: From<StorageError>>(
        &self,
        values: &[LongValue],
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let key = |it: &LongValue| match it {
            LongValue::Stored(path, _) => Some(keys::data(path)),
            _ => None,
        };
        let keys = Vec::from_iter(values.iter().filter_map(key));
        let mut stored = match keys.is_empty() {
            true => Vec::new().into_iter(),
            false => self.storage.get_many(&keys)?.into_iter(),
        };
        values.iter().try_for_each(|value| match value {
            LongValue::Data(bytes) => take(bytes),
            LongValue::Acl(bytes) => take(bytes),
            LongValue::Stored(path, length) => {
                let data = stored.next().flatten().filter(|it| it.len() == *length);
                take(&data.ok_or_else(|| StorageError::bad_record(&keys::data(path)))?)
            }
        })
    }
}

#[inline]
fn operation(txn: &Staged, change: &Change) -> Operation {
    let is_unasked = txn.header.session == SessionId::NONE;
    match (&change.before, &change.after) {
        (None, _) => Operation::Create,
        _ if change.event == Some(EventType::DATA_CHANGED) => Operation::SetData,
        _ if change.event == Some(EventType::CHILDREN_CHANGED) => Operation::Count,
        (Some(before), Some(after)) => {
            let is_same_acl = Arc::ptr_eq(&before.acl, &after.acl);
            match is_same_acl && before.stat.aversion == after.stat.aversion {
                true => Operation::Count,
                false => Operation::SetAcl,
            }
        }
        _ if txn.closes_session() && txn.header.cxid == 0 => Operation::ExpireSession,
        _ if txn.closes_session() => Operation::CloseSession,
        (Some(node), None) if is_unasked && node.session().is_some() => Operation::CloseInSlices,
        _ if is_unasked => Operation::Reap,
        _ => Operation::Delete,
    }
}

/// For a change with no event: a `setACL`, or that of a quota's usage.
fn changed_fields(change: &Change, before: &Node, after: &Node) -> Fields {
    let [old, new] = [before, after].map(|it| numbers(&it.stat, it.children));
    let differing = (0..old.len()).filter(|it| old[*it] != new[*it]);
    let mut fields = Fields::from_iter(differing.map(Fields::number));
    let has_new_data = before.short_data() != after.short_data() || change.changes_long_data();
    fields.set(Fields::DATA, has_new_data);
    fields.set(Fields::ACL, !Arc::ptr_eq(&before.acl, &after.acl));
    fields
}
