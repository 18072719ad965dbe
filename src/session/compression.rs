//! ClickHouse's compressed blocks. Their contents, joined, are a connection's usual frames.
//!
//! A block is a checksum of the rest, a method, two little-endian lengths and the data.

use bytes::{Buf, BufMut, BytesMut};
use cityhash_rs::cityhash_102_128;
use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};
use smallvec::SmallVec;

/// ClickHouse puts no more than this into one block.
const MAX_PLAIN_BYTES: usize = 1 << 20;
const CHECKSUM_BYTES: usize = size_of::<u128>();
const HEADER_BYTES: usize = CHECKSUM_BYTES + 1 + 2 * size_of::<u32>();
const MAX_STORED_BYTES: usize = HEADER_BYTES + get_maximum_output_size(MAX_PLAIN_BYTES);
/// The most that a block and its contents take together.
pub const MAX_BLOCK_MEMORY: usize = MAX_STORED_BYTES + MAX_PLAIN_BYTES;

const UNCOMPRESSED: u8 = 0x02;
const LZ4: u8 = 0x82;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadBlock {
    #[error("a compressed block has the method {0:#04x}, and only LZ4 is served")]
    Method(u8),
    #[error("a compressed block claims a length that is impossible or over 1 MiB")]
    Length,
    #[error("a compressed block is damaged")]
    Damaged,
}

#[derive(Debug, Clone, Copy)]
pub struct BlockHeader {
    method: u8,
    /// Of the whole block.
    pub stored_bytes: usize,
    pub plain_bytes: usize,
}

impl BlockHeader {
    /// `None` until the input has a whole header.
    pub fn peek(input: &[u8]) -> Result<Option<Self>, BadBlock> {
        let Some(mut fields) = input.get(CHECKSUM_BYTES..HEADER_BYTES) else {
            return Ok(None);
        };
        let header = Self {
            method: fields.get_u8(),
            stored_bytes: CHECKSUM_BYTES + fields.get_u32_le() as usize,
            plain_bytes: fields.get_u32_le() as usize,
        };
        if ![LZ4, UNCOMPRESSED].contains(&header.method) {
            return Err(BadBlock::Method(header.method));
        }
        let fits = (HEADER_BYTES..=MAX_STORED_BYTES).contains(&header.stored_bytes)
            && header.plain_bytes <= MAX_PLAIN_BYTES;
        fits.then_some(Some(header)).ok_or(BadBlock::Length)
    }

    pub fn is_full(&self) -> bool {
        self.plain_bytes == MAX_PLAIN_BYTES
    }

    /// Appends the contents of the block that begins with this header.
    pub fn decompress(self, block: &[u8], out: &mut BytesMut) -> Result<(), BadBlock> {
        let (data, start) = (&block[HEADER_BYTES..], out.len());
        if block[..CHECKSUM_BYTES] != checksum(&block[CHECKSUM_BYTES..]) {
            return Err(BadBlock::Damaged);
        }
        let length = if self.method == LZ4 {
            out.resize(start + self.plain_bytes, 0);
            decompress_into(data, &mut out[start..]).ok()
        } else {
            out.extend_from_slice(data);
            Some(data.len())
        };
        if length != Some(self.plain_bytes) {
            out.truncate(start);
            return Err(BadBlock::Damaged);
        }
        Ok(())
    }
}

/// Ends a block with each frame: ClickHouse waits for its socket before it reads the next reply,
/// even if it has that already.
#[derive(Default)]
pub struct Compressor {
    /// The length in front of the current frame, as far as it has come.
    prefix: SmallVec<[u8; 4]>,
    left_in_frame: usize,
}

impl Compressor {
    /// `frames` goes on where the last call's ended, which may be anywhere.
    pub fn compress(&mut self, mut frames: &[u8]) -> Vec<u8> {
        let mut blocks = Vec::new();
        while !frames.is_empty() {
            let contents;
            (contents, frames) = frames.split_at(self.next_block_bytes(frames));
            put_block(&mut blocks, contents);
        }
        blocks.shrink_to_fit();
        blocks
    }

    fn next_block_bytes(&mut self, frames: &[u8]) -> usize {
        let prefix_bytes = frames.len().min(size_of::<u32>() - self.prefix.len());
        self.prefix.extend_from_slice(&frames[..prefix_bytes]);
        let Ok(prefix) = self.prefix[..].try_into() else {
            return prefix_bytes;
        };
        if prefix_bytes > 0 {
            self.left_in_frame = u32::from_be_bytes(prefix) as usize;
        }
        let room = frames.len().min(MAX_PLAIN_BYTES) - prefix_bytes;
        let payload_bytes = self.left_in_frame.min(room);
        self.left_in_frame -= payload_bytes;
        if self.left_in_frame == 0 {
            self.prefix.clear();
        }
        prefix_bytes + payload_bytes
    }
}

/// Even what LZ4 makes longer goes as LZ4, since ClickHouse takes no change of the method.
fn put_block(out: &mut Vec<u8>, contents: &[u8]) {
    let (start, most) = (out.len(), get_maximum_output_size(contents.len()));
    out.resize(start + HEADER_BYTES + most, 0);
    let data_bytes = compress_into(contents, &mut out[start + HEADER_BYTES..]);
    out.truncate(start + HEADER_BYTES + data_bytes.expect("there is room for the longest result"));
    let (sum, rest) = out[start..].split_at_mut(CHECKSUM_BYTES);
    let (stored_bytes, mut fields) = (rest.len(), &mut *rest);
    fields.put_u8(LZ4);
    fields.put_u32_le(stored_bytes as u32);
    fields.put_u32_le(contents.len() as u32);
    sum.copy_from_slice(&checksum(rest));
}

/// ClickHouse writes the hash's halves in the other order.
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    cityhash_102_128(bytes).rotate_right(64).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use jute::put_frame;
    use rand::prelude::*;

    use super::*;

    fn contents_of(mut blocks: &[u8]) -> Result<Vec<BytesMut>, BadBlock> {
        let mut all = Vec::new();
        while let Some(header) = BlockHeader::peek(blocks)?
            && let Some((block, rest)) = blocks.split_at_checked(header.stored_bytes)
        {
            header.decompress(block, all.push_mut(BytesMut::new()))?;
            blocks = rest;
        }
        Ok(all)
    }

    #[test]
    fn each_frame_ends_a_block_however_the_frames_are_cut() {
        let rng = &mut StdRng::seed_from_u64(1);
        let (mut frames, mut ends) = (Vec::new(), Vec::new());
        for length in (0..300).map(|it| it % 7).chain([MAX_PLAIN_BYTES + 9]) {
            put_frame(&mut frames, &vec![length as u8; length][..]);
            ends.push(frames.len());
        }
        let (mut compressor, mut blocks, mut rest) = (Compressor::default(), vec![], &frames[..]);
        while rest.len() > MAX_PLAIN_BYTES + 40 {
            blocks.extend(compressor.compress(rest.split_off(..rng.random_range(1..25)).unwrap()));
        }
        blocks.extend(compressor.compress(rest));
        let mut joined = Vec::new();
        for contents in contents_of(&blocks).unwrap() {
            joined.extend(contents);
            ends.retain(|end| *end != joined.len());
        }
        assert!(joined == frames && ends.is_empty(), "{ends:?}");
    }

    #[test]
    fn no_changed_bit_passes() {
        let block = Compressor::default().compress(b"\0\0\0\x14aaaaaaaaaaaaaaaaaaaa");
        for bit in 0..block.len() * 8 {
            let mut changed = block.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(
                contents_of(&changed).unwrap_or_default().is_empty(),
                "{bit}"
            );
        }
    }
}
