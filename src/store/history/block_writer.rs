//! Compresses a block and writes it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use jute::Encode;
use lz4_flex::block::compress_into;

use super::block::{
    BLOCK_HEADER_BYTES, BlockHeader, CHUNK_BYTES, CHUNK_HEADER_BYTES, MAX_STORED_BYTES, with_crc,
};
use crate::tree::StorageError;
use crate::tree::undo::{Column, UndoBlock};

/// A long block is written in parts of about this length.
const WRITE_BYTES: usize = 512 << 10;
/// The columns of a block of this length take whole pages, and go to the disk past the kernel's
/// cache. That spares the processor, and displaces none of the tree's pages.
const DIRECT_BYTES: usize = 256 << 10;
const ALIGNMENT: usize = 4096;

/// A file, and the same opened with `O_DIRECT` if its file system allows that.
pub struct BlockFile {
    pub cached: File,
    pub direct: Option<File>,
}

/// Keeps its buffers from one block to the next.
#[derive(Default)]
pub struct BlockWriter {
    chunk: Vec<u8>,
    unwritten: Vec<u8>,
}

struct ColumnWriter<'a> {
    file: &'a BlockFile,
    grow_to: &'a mut dyn FnMut(u64) -> io::Result<()>,
    /// What a write's offset and length are a multiple of.
    unit: usize,
    chunk: &'a mut Vec<u8>,
    /// It begins a page of memory.
    unwritten: &'a mut [u8],
    unwritten_bytes: usize,
    /// Where `unwritten` goes in the file.
    offset: u64,
}

impl BlockWriter {
    /// The header comes last, so a reader that finds it finds the columns. `grow_to` is told after each
    /// chunk how long the file is about to be, and may refuse.
    pub fn write(
        &mut self,
        file: &BlockFile,
        offset: u64,
        block: &UndoBlock,
        last_ms: i64,
        grow_to: &mut dyn FnMut(u64) -> io::Result<()>,
    ) -> Result<(), StorageError> {
        self.chunk.clear();
        let room = WRITE_BYTES + CHUNK_HEADER_BYTES + MAX_STORED_BYTES + 2 * ALIGNMENT;
        self.unwritten.resize(room, 0);
        let first_page = self.unwritten.as_ptr().align_offset(ALIGNMENT);
        let unit = if block.bytes() < DIRECT_BYTES {
            1
        } else {
            ALIGNMENT
        };
        let start = (offset + BLOCK_HEADER_BYTES as u64).next_multiple_of(unit as u64);
        let mut out = ColumnWriter {
            file,
            grow_to,
            unit,
            chunk: &mut self.chunk,
            unwritten: &mut self.unwritten[first_page..],
            unwritten_bytes: 0,
            offset: start,
        };
        let mut columns = Vec::new();
        for column in Column::ALL {
            let (began, mut length) = (out.end(), 0);
            block.read_column(column, |bytes| {
                length += bytes.len() as u64;
                out.add(bytes).map_err(StorageError::new)
            })?;
            out.end_chunk().map_err(StorageError::new)?;
            columns.push((length, out.end() - began));
        }
        let header = BlockHeader {
            after: block.after,
            through: block.through,
            earliest_ms: block.times_ms.map_or(i64::MAX, |it| it.0),
            last_ms,
            start,
            end: out.finish().map_err(StorageError::new)?,
            columns,
        };
        let written = file.cached.write_all_at(&with_crc(&header), offset);
        written.map_err(StorageError::new)
    }
}

impl ColumnWriter<'_> {
    fn end(&self) -> u64 {
        self.offset + self.unwritten_bytes as u64
    }

    fn add(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(part) = bytes.split_off(..CHUNK_BYTES - self.chunk.len()) {
            if self.chunk.is_empty() {
                self.compress(part)?;
            } else {
                self.chunk.extend_from_slice(part);
                self.end_chunk()?;
            }
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    fn end_chunk(&mut self) -> io::Result<()> {
        let mut chunk = std::mem::take(self.chunk);
        if !chunk.is_empty() {
            self.compress(&chunk)?;
        }
        chunk.clear();
        *self.chunk = chunk;
        Ok(())
    }

    fn compress(&mut self, chunk: &[u8]) -> io::Result<()> {
        let room = &mut self.unwritten[self.unwritten_bytes..];
        let (mut header, body) = room.split_at_mut(CHUNK_HEADER_BYTES);
        let length = compress_into(chunk, body).expect("there is room for any chunk");
        (length as u32, crc32fast::hash(&body[..length])).encode(&mut header);
        self.unwritten_bytes += CHUNK_HEADER_BYTES + length;
        match self.unwritten_bytes >= WRITE_BYTES {
            true => self.write_out(WRITE_BYTES),
            false => (self.grow_to)(self.offset),
        }
    }

    fn finish(mut self) -> io::Result<u64> {
        let padded = self.unwritten_bytes.next_multiple_of(self.unit);
        self.unwritten[self.unwritten_bytes..padded].fill(0);
        self.unwritten_bytes = padded;
        self.write_out(padded).map(|()| self.offset)
    }

    fn write_out(&mut self, length: usize) -> io::Result<()> {
        (self.grow_to)(self.offset + length as u64)?;
        let write = |file: &File| file.write_all_at(&self.unwritten[..length], self.offset);
        let direct = self.file.direct.as_ref().filter(|_| self.unit > 1);
        match direct.map(write) {
            // The disk's blocks may be longer than a page.
            Some(Err(cause)) if cause.kind() == io::ErrorKind::InvalidInput => {
                write(&self.file.cached)?
            }
            Some(written) => written?,
            None => write(&self.file.cached)?,
        }
        self.unwritten.copy_within(length..self.unwritten_bytes, 0);
        self.unwritten_bytes -= length;
        self.offset += length as u64;
        Ok(())
    }
}
