//! Reading the records of a block from its columns.

use std::ops::Range;

use bytes::Bytes;
use integer_encoding::VarInt;
use jute::{Malformed, SessionId, Zxid};
use memchr::memmem;

use super::block::{NEW_AUTHOR, NEW_TXN, NEXT_TXN};
use super::record::{Numbers, origins, set_numbers};
use super::{Author, Column, Fields, Operation, Undo, UndoRecord};
use crate::tree::node::INLINE_DATA_BYTES;
use crate::tree::{NodeImage, Subtree, path};

type ValuePlace = (Column, Range<usize>);

/// False only if no path in the column is in the subtree.
pub fn may_hold(paths: &[u8], subtree: &Subtree) -> bool {
    let needle = [b"\0", subtree.root.as_bytes()].concat();
    let ends_a_name = |start| match paths.get(start + needle.len()) {
        None | Some(0) => true,
        Some(next) => *next == b'/' && subtree.depth != Some(0),
    };
    subtree.root == path::ROOT || memmem::find_iter(paths, &needle).any(ends_a_name)
}

/// A record whose values have not been read yet.
pub struct EncodedRecord<'a> {
    pub zxid: Zxid,
    pub time_ms: i64,
    pub operation: Operation,
    pub path: &'a str,
    session: SessionId,
    author: Range<usize>,
    fields: Fields,
    numbers: Numbers,
    data: Option<ValuePlace>,
    acl: Option<ValuePlace>,
    timeout_ms: Option<i32>,
}

impl EncodedRecord<'_> {
    /// Where the author is among the short values.
    pub fn author(&self) -> Range<usize> {
        self.author.clone()
    }

    /// Without `with_data`, the data is left null.
    pub fn load<E>(
        &self,
        author: Author,
        with_data: bool,
        mut read: impl FnMut(Column, Range<usize>) -> Result<Bytes, E>,
    ) -> Result<UndoRecord, E> {
        let mut value = |place: Option<ValuePlace>| place.map(|it| read(it.0, it.1)).transpose();
        let undo = match self.operation {
            Operation::Create => Undo::Remove,
            Operation::Session => Undo::Session(self.timeout_ms),
            _ => {
                let mut image = NodeImage::default();
                set_numbers(&mut image, self.numbers);
                image.data = value(self.data.clone().filter(|_| with_data))?;
                image.acl = value(self.acl.clone())?.unwrap_or_default();
                Undo::Patch(self.fields, image)
            }
        };
        Ok(UndoRecord {
            zxid: self.zxid,
            time_ms: self.time_ms,
            session: self.session,
            author,
            operation: self.operation,
            path: self.path.into(),
            undo,
        })
    }
}

/// Gives a block's records, oldest first.
pub struct RecordDecoder<'a> {
    paths: std::str::Split<'a, char>,
    numbers: &'a [u8],
    /// Where the next value begins in each of the two columns.
    short_offset: usize,
    long_offset: usize,
    /// Of the last record.
    zxid: Zxid,
    time_ms: i64,
    session: SessionId,
    author: Range<usize>,
}

impl<'a> RecordDecoder<'a> {
    pub fn new(after: Zxid, paths: &'a [u8], numbers: &'a [u8]) -> Result<Self, Malformed> {
        let mut paths = (str::from_utf8(paths).or(Err(Malformed::Invalid))?).split('\0');
        paths.next();
        Ok(Self {
            paths,
            numbers,
            short_offset: 0,
            long_offset: 0,
            zxid: after,
            time_ms: 0,
            session: SessionId::NONE,
            author: 0..0,
        })
    }

    fn number<T: VarInt>(&mut self) -> Result<T, Malformed> {
        let (number, length) = T::decode_var(self.numbers).ok_or(Malformed::Truncated)?;
        self.numbers = &self.numbers[length..];
        Ok(number)
    }

    fn place(&mut self, column: Column, length: u32) -> Range<usize> {
        let offset = match column {
            Column::LongValues => &mut self.long_offset,
            _ => &mut self.short_offset,
        };
        let start = std::mem::replace(offset, offset.saturating_add(length as usize));
        start..*offset
    }

    fn value(&mut self, length: u32) -> ValuePlace {
        let column = match length as usize > INLINE_DATA_BYTES {
            true => Column::LongValues,
            false => Column::ShortValues,
        };
        (column, self.place(column, length))
    }

    fn read(&mut self, path: &'a str) -> Result<EncodedRecord<'a>, Malformed> {
        let first = *self.numbers.split_off_first().ok_or(Malformed::Truncated)?;
        let operation = Operation::from_number((first & !(NEW_TXN | NEXT_TXN | NEW_AUTHOR)).into());
        if first & NEW_TXN != 0 {
            self.zxid.0 = self.zxid.0.wrapping_add(self.number()?);
            self.time_ms = self.time_ms.wrapping_add(self.number()?);
        } else if first & NEXT_TXN != 0 {
            self.zxid = self.zxid.next();
        }
        if first & NEW_AUTHOR != 0 {
            self.session = SessionId(self.number()?);
            let length = self.number()?;
            self.author = self.place(Column::ShortValues, length);
        }
        let mut record = EncodedRecord {
            zxid: self.zxid,
            time_ms: self.time_ms,
            operation: operation.ok_or(Malformed::Invalid)?,
            path,
            session: self.session,
            author: self.author.clone(),
            fields: Fields::empty(),
            numbers: Numbers::default(),
            data: None,
            acl: None,
            timeout_ms: None,
        };
        match record.operation {
            Operation::Create => {}
            Operation::Session => {
                let (was_open, timeout_ms) = (self.number::<u8>()? != 0, self.number()?);
                record.timeout_ms = was_open.then_some(timeout_ms);
            }
            _ => self.read_patch(&mut record)?,
        }
        Ok(record)
    }

    fn read_patch(&mut self, record: &mut EncodedRecord) -> Result<(), Malformed> {
        record.fields = Fields::from_bits(self.number()?).ok_or(Malformed::Invalid)?;
        for (index, origin) in origins(self.zxid, self.time_ms).iter().enumerate() {
            if record.fields.contains(Fields::number(index)) {
                record.numbers[index] = origin.wrapping_sub(self.number()?);
            }
        }
        if record.fields.contains(Fields::DATA) {
            let length = self.number::<u32>()?.checked_sub(1);
            record.data = length.map(|it| self.value(it));
        }
        if record.fields.contains(Fields::ACL) {
            let length = self.number()?;
            record.acl = Some(self.value(length));
        }
        Ok(())
    }
}

impl<'a> Iterator for RecordDecoder<'a> {
    type Item = Result<EncodedRecord<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        self.paths.next().map(|path| self.read(path))
    }
}
