//! Compresses a block and writes it.

use std::fs::File;
use std::io;
use std::ops::Range;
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
/// Columns that compress to this length take whole pages, and go to the disk past the kernel's
/// cache. That spares the processor, and displaces none of the tree's pages.
const DIRECT_BYTES: usize = 64 << 10;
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
    chunk: &'a mut Vec<u8>,
    /// It begins a page of memory.
    unwritten: &'a mut [u8],
    unwritten_bytes: usize,
    written_bytes: u64,
    /// Where the columns begin in the file, unless they take whole pages.
    header_end: u64,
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
        let mut out = ColumnWriter {
            file,
            grow_to,
            chunk: &mut self.chunk,
            unwritten: &mut self.unwritten[first_page..],
            unwritten_bytes: 0,
            written_bytes: 0,
            header_end: offset + BLOCK_HEADER_BYTES as u64,
        };
        let mut columns = Vec::new();
        for column in Column::ALL {
            let (began, mut length) = (out.length(), 0);
            block.read_column(column, |bytes| {
                length += bytes.len() as u64;
                out.add(bytes).map_err(StorageError::new)
            })?;
            out.end_chunk().map_err(StorageError::new)?;
            columns.push((length, out.length() - began));
        }
        let Range { start, end } = out.finish().map_err(StorageError::new)?;
        let header = BlockHeader {
            after: block.after,
            through: block.through,
            earliest_ms: block.times_ms.map_or(i64::MAX, |it| it.0),
            last_ms,
            start,
            end,
            columns,
        };
        let written = file.cached.write_all_at(&with_crc(&header), offset);
        written.map_err(StorageError::new)
    }
}

impl ColumnWriter<'_> {
    fn length(&self) -> u64 {
        self.written_bytes + self.unwritten_bytes as u64
    }

    /// What a write's offset and length are a multiple of. It is final by the first write.
    fn unit(&self) -> usize {
        match self.length() < DIRECT_BYTES as u64 {
            true => 1,
            false => ALIGNMENT,
        }
    }

    fn written(&self) -> Range<u64> {
        let start = self.header_end.next_multiple_of(self.unit() as u64);
        start..start + self.written_bytes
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
        let file_bytes = self.written().end;
        match self.unwritten_bytes >= WRITE_BYTES {
            true => self.write_out(WRITE_BYTES),
            false => (self.grow_to)(file_bytes),
        }
    }

    fn finish(mut self) -> io::Result<Range<u64>> {
        let padded = self.unwritten_bytes.next_multiple_of(self.unit());
        self.unwritten[self.unwritten_bytes..padded].fill(0);
        self.unwritten_bytes = padded;
        self.write_out(padded).map(|()| self.written())
    }

    fn write_out(&mut self, length: usize) -> io::Result<()> {
        let offset = self.written().end;
        (self.grow_to)(offset + length as u64)?;
        let write = |file: &File| file.write_all_at(&self.unwritten[..length], offset);
        let direct = self.file.direct.as_ref().filter(|_| self.unit() > 1);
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
        self.written_bytes += length as u64;
        Ok(())
    }
}
