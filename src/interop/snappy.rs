//! The stream of snappy-java, which is not Snappy's own framing: a header, then sized raw blocks.

use std::io::{self, BufRead, Cursor, Read};

pub const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two versions.
const HEADER_BYTES: usize = 16;
/// Java writes blocks of 32 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;

pub struct SnappyReader<R> {
    source: R,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> SnappyReader<R> {
    pub fn new(mut source: R) -> io::Result<Self> {
        source.read_exact(&mut [0; HEADER_BYTES])?;
        let block = Cursor::default();
        Ok(Self { source, block })
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let bounded = |length| match length <= MAX_BLOCK_BYTES {
            true => Ok(length),
            false => Err(io::Error::other("a snappy block is too long")),
        };
        let mut length = [0; 4];
        self.source.read_exact(&mut length)?;
        let mut packed = vec![0; bounded(u32::from_be_bytes(length) as usize)?];
        self.source.read_exact(&mut packed)?;
        bounded(snap::raw::decompress_len(&packed)?)?;
        Ok(snap::raw::Decoder::new().decompress_vec(&packed)?)
    }
}

impl<R: BufRead> Read for SnappyReader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.source.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(out)
    }
}
