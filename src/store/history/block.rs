//! One block in a history file: a header, then each column as a run of compressed chunks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use jute::{Decode, Encode, Zxid, records};
use lz4_flex::block::{decompress_into, get_maximum_output_size};

use crate::tree::undo::Column;

/// Every chunk but a column's last has this many bytes before compression.
pub const CHUNK_BYTES: usize = 64_000;
pub const MAX_STORED_BYTES: usize = get_maximum_output_size(CHUNK_BYTES);
/// A chunk's stored length and its CRC-32.
pub const CHUNK_HEADER_BYTES: usize = 8;
pub const BLOCK_HEADER_BYTES: usize = 120;

records! {
    pub struct BlockHeader {
        after: Zxid,
        through: Zxid,
        /// The earliest time among the records, and that of the last one so far in the range.
        earliest_ms: i64,
        last_ms: i64,
        /// Where in the file the columns begin, and where the next block does.
        start: u64,
        end: u64,
        /// Each column's length, and its length in the file.
        columns: Vec<(u64, u64)>,
    }
}

/// The value, and then its CRC-32.
pub fn with_crc(value: &impl Encode) -> Vec<u8> {
    let mut bytes = value.to_bytes();
    crc32fast::hash(&bytes).encode(&mut bytes);
    bytes
}

/// `None` unless the file has a whole value of `N` bytes from [`with_crc`] there.
pub fn read_checked<T: for<'a> Decode<'a>, const N: usize>(
    file: &File,
    offset: u64,
) -> io::Result<Option<T>> {
    let mut bytes = [0; N];
    match file.read_exact_at(&mut bytes, offset) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    let (value, crc) = bytes.split_last_chunk().expect("a header has a CRC");
    let is_whole = crc32fast::hash(value) == u32::from_be_bytes(*crc);
    Ok(T::decode(value).ok().filter(|_| is_whole))
}

pub struct StoredBlock {
    pub header: BlockHeader,
}

impl StoredBlock {
    /// `None` if no whole header is there.
    pub fn read(file: &File, start: u64) -> io::Result<Option<Self>> {
        let header = read_checked::<BlockHeader, BLOCK_HEADER_BYTES>(file, start)?;
        // The kernel refuses to read at an offset that is negative as an i64.
        let ends = start + 1..i64::MAX as u64 - BLOCK_HEADER_BYTES as u64;
        Ok(header
            .filter(|it| it.columns.len() == Column::ALL.len() && ends.contains(&it.end))
            .map(|header| Self { header }))
    }

    pub fn column<'a>(&self, file: &'a File, column: Column) -> ColumnReader<'a> {
        let earlier = self.header.columns[..column as usize].iter();
        let start = earlier.fold(self.header.start, |offset, it| offset.saturating_add(it.1));
        ColumnReader {
            file,
            length: self.header.columns[column as usize].0 as usize,
            chunk_offsets: vec![start],
            chunk: None,
        }
    }

    pub fn is_whole(&self, file: &File) -> bool {
        Column::ALL.into_iter().all(|column| {
            let mut column = self.column(file, column);
            (0..column.length.div_ceil(CHUNK_BYTES)).all(|index| column.chunk(index).is_ok())
        })
    }
}

pub struct ColumnReader<'a> {
    file: &'a File,
    length: usize,
    /// As far as they have been needed.
    chunk_offsets: Vec<u64>,
    /// The last one read, and its index.
    chunk: Option<(usize, Vec<u8>)>,
}

impl ColumnReader<'_> {
    pub fn read_all(&mut self) -> io::Result<Bytes> {
        self.read(0..self.length)
    }

    pub fn read(&mut self, range: Range<usize>) -> io::Result<Bytes> {
        if range.end > self.length {
            return Err(damage());
        }
        let mut bytes = Vec::with_capacity(range.len().min(16 * CHUNK_BYTES));
        while bytes.len() < range.len() {
            let position = range.start + bytes.len();
            let rest = &self.chunk(position / CHUNK_BYTES)?[position % CHUNK_BYTES..];
            bytes.extend_from_slice(&rest[..rest.len().min(range.end - position)]);
        }
        Ok(bytes.into())
    }

    fn chunk(&mut self, index: usize) -> io::Result<&[u8]> {
        let chunk = match self.chunk.take() {
            Some(kept) if kept.0 == index => kept,
            _ => (index, self.decompress(index)?),
        };
        Ok(&self.chunk.insert(chunk).1)
    }

    fn decompress(&mut self, index: usize) -> io::Result<Vec<u8>> {
        while self.chunk_offsets.len() <= index {
            let offset = self.chunk_offsets[self.chunk_offsets.len() - 1];
            let length = CHUNK_HEADER_BYTES + self.chunk_header(offset)?.0;
            self.chunk_offsets.push(offset + length as u64);
        }
        let offset = self.chunk_offsets[index];
        let (length, crc) = self.chunk_header(offset)?;
        let mut stored = vec![0; length];
        (self.file).read_exact_at(&mut stored, offset + CHUNK_HEADER_BYTES as u64)?;
        let mut chunk = vec![0; CHUNK_BYTES.min(self.length - index * CHUNK_BYTES)];
        let is_whole = crc32fast::hash(&stored) == crc
            && decompress_into(&stored, &mut chunk).is_ok_and(|it| it == chunk.len());
        is_whole.then_some(chunk).ok_or_else(damage)
    }

    fn chunk_header(&self, offset: u64) -> io::Result<(usize, u32)> {
        let mut bytes = [0; CHUNK_HEADER_BYTES];
        self.file.read_exact_at(&mut bytes, offset)?;
        let (length, crc) = <(u32, u32)>::decode(&bytes).map_err(io::Error::other)?;
        match length as usize {
            length @ 1..=MAX_STORED_BYTES => Ok((length, crc)),
            _ => Err(damage()),
        }
    }
}

fn damage() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a block is damaged")
}
