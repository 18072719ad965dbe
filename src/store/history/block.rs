//! One block in a history file: a header, then each column as a run of compressed chunks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use jute::{Decode, Encode, Zxid, records};
use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

use crate::tree::StorageError;
use crate::tree::undo::{Column, UndoBlock};

/// Every chunk but a column's last has this many bytes before compression.
const CHUNK_BYTES: usize = 64_000;
const MAX_STORED_BYTES: usize = get_maximum_output_size(CHUNK_BYTES);
/// A chunk's stored length and its CRC-32.
const CHUNK_HEADER_BYTES: usize = 8;
const HEADER_BYTES: usize = 104;
/// A long block is written in parts of this length.
const WRITE_BYTES: usize = 512 << 10;

records! {
    pub struct BlockHeader {
        after: Zxid,
        through: Zxid,
        /// The earliest time among the records, and that of the last one so far in the range.
        earliest_ms: i64,
        last_ms: i64,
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

/// Keeps its buffers from one block to the next.
pub struct BlockWriter {
    chunk: Vec<u8>,
    unwritten: Box<[u8]>,
    unwritten_bytes: usize,
    /// Where `unwritten` goes in the file.
    offset: u64,
}

impl Default for BlockWriter {
    fn default() -> Self {
        Self {
            chunk: Vec::new(),
            unwritten: vec![0; WRITE_BYTES + CHUNK_HEADER_BYTES + MAX_STORED_BYTES].into(),
            unwritten_bytes: 0,
            offset: 0,
        }
    }
}

impl BlockWriter {
    /// Gives the block's end. The header comes last, so a reader that finds it finds the columns.
    pub fn write(
        &mut self,
        file: &File,
        start: u64,
        block: &UndoBlock,
        last_ms: i64,
    ) -> Result<u64, StorageError> {
        (self.offset, self.unwritten_bytes) = (start + HEADER_BYTES as u64, 0);
        self.chunk.clear();
        let mut columns = Vec::new();
        for column in Column::ALL {
            let (began, mut length) = (self.end(), 0);
            block.read_column(column, |bytes| {
                length += bytes.len() as u64;
                self.add(file, bytes).map_err(StorageError::new)
            })?;
            self.compress_chunk();
            columns.push((length, self.end() - began));
            self.write_if_full(file).map_err(StorageError::new)?;
        }
        let header = BlockHeader {
            after: block.after,
            through: block.through,
            earliest_ms: block.times_ms.map_or(i64::MAX, |it| it.0),
            last_ms,
            columns,
        };
        let written = self.write_out(file);
        let written = written.and_then(|()| file.write_all_at(&with_crc(&header), start));
        written.map(|()| self.offset).map_err(StorageError::new)
    }

    fn end(&self) -> u64 {
        self.offset + self.unwritten_bytes as u64
    }

    fn add(&mut self, file: &File, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(part) = bytes.split_off(..CHUNK_BYTES - self.chunk.len()) {
            self.chunk.extend_from_slice(part);
            self.compress_chunk();
            self.write_if_full(file)?;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    fn compress_chunk(&mut self) {
        if self.chunk.is_empty() {
            return;
        }
        let room = &mut self.unwritten[self.unwritten_bytes..];
        let (mut header, body) = room.split_at_mut(CHUNK_HEADER_BYTES);
        let length = compress_into(&self.chunk, body).expect("there is room for any chunk");
        (length as u32, crc32fast::hash(&body[..length])).encode(&mut header);
        self.unwritten_bytes += CHUNK_HEADER_BYTES + length;
        self.chunk.clear();
    }

    fn write_if_full(&mut self, file: &File) -> io::Result<()> {
        match self.unwritten_bytes >= WRITE_BYTES {
            true => self.write_out(file),
            false => Ok(()),
        }
    }

    fn write_out(&mut self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.unwritten[..self.unwritten_bytes], self.offset)?;
        (self.offset, self.unwritten_bytes) = (self.end(), 0);
        Ok(())
    }
}

pub struct StoredBlock {
    pub header: BlockHeader,
    /// Where each column begins in the file, and where the last ends.
    offsets: [u64; Column::ALL.len() + 1],
}

impl StoredBlock {
    /// `None` if no whole header is there.
    pub fn read(file: &File, start: u64) -> io::Result<Option<Self>> {
        let header = read_checked::<BlockHeader, HEADER_BYTES>(file, start)?;
        let header = header.filter(|it| it.columns.len() == Column::ALL.len());
        Ok(header.map(|header| {
            let mut offsets = [start + HEADER_BYTES as u64; _];
            for (index, (_, stored)) in header.columns.iter().enumerate() {
                offsets[index + 1] = offsets[index].saturating_add(*stored).min(i64::MAX as u64);
            }
            Self { header, offsets }
        }))
    }

    pub fn end(&self) -> u64 {
        self.offsets[Column::ALL.len()]
    }

    pub fn column<'a>(&self, file: &'a File, column: Column) -> ColumnReader<'a> {
        ColumnReader {
            file,
            length: self.header.columns[column as usize].0 as usize,
            chunk_offsets: vec![self.offsets[column as usize]],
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
        let mut bytes = Vec::with_capacity(range.len().min(WRITE_BYTES));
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
