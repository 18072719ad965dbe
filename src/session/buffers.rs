//! A connection's bytes on their way from and to its socket, within the budgets of all connections.

use bytes::{Buf, BufMut, BytesMut};
use jute::{Decode, FrameDecoder};

use super::budget::{BudgetShare, FREE_BYTES};
use super::compression::{BadBlock, BlockHeader, MAX_BLOCK_MEMORY};

/// Each read asks for twice what the last one got, within these bounds.
pub const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

pub struct ReadBuffer {
    pub bytes: BytesMut,
    pub share: BudgetShare,
    read_bytes: usize,
    /// The length of the long frame that has the buffer to itself.
    long_frame: Option<usize>,
    /// What a compressed connection has read. `bytes` gets the contents of whole blocks.
    blocks: Option<Box<BytesMut>>,
}

impl ReadBuffer {
    pub fn new(mut bytes: BytesMut, share: BudgetShare, is_compressed: bool) -> Self {
        Self {
            blocks: is_compressed.then(|| bytes.split().into()),
            bytes,
            share,
            read_bytes: MIN_READ_BYTES,
            long_frame: None,
        }
    }

    /// Gives back what a long frame needed, once that frame has been taken out. A longer one
    /// behind it then waits uncharged, so that the wait is not taken for the client's stall.
    pub(super) fn release_long_frame(&mut self, frames: FrameDecoder) {
        if !self.share.is_charged() || self.bytes.len() > FREE_BYTES {
            return;
        }
        let needed = self.needed_bytes(frames);
        if needed <= FREE_BYTES || !self.share.covers(needed) {
            self.share.set(0);
            self.long_frame = None;
            for buffer in self
                .blocks
                .as_deref_mut()
                .into_iter()
                .chain([&mut self.bytes])
            {
                *buffer = BytesMut::from(&**buffer);
            }
        }
    }

    fn next_block(&self) -> Result<Option<BlockHeader>, BadBlock> {
        self.blocks
            .as_ref()
            .map_or(Ok(None), |it| BlockHeader::peek(it))
    }

    /// The most that this buffer comes to hold before its next frame is whole, as far as is known.
    fn needed_bytes(&self, frames: FrameDecoder) -> usize {
        let held = self.bytes.len();
        if self.blocks.is_none() {
            return held;
        }
        let block = self.next_block().unwrap_or_default();
        // ClickHouse ends a block with each frame, so only a full block begins a longer one.
        let guessed = block.filter(BlockHeader::is_full).map(|_| frames.limit());
        let claimed = u32::decode(&self.bytes).ok().map(|it| it as usize);
        let frame = claimed
            .or(guessed)
            .map(|it| size_of::<u32>() + it.min(frames.limit()));
        match frame.filter(|it| *it > FREE_BYTES.max(held)) {
            Some(frame) => frame + MAX_BLOCK_MEMORY,
            None => held + block.map_or(0, |it| it.stored_bytes + it.plain_bytes),
        }
    }

    /// Says whether the next block may be read.
    fn admit_block(&mut self, frames: FrameDecoder) -> bool {
        let needed = self.needed_bytes(frames);
        let is_admitted = self.share.covers(needed) || self.share.may_hold(needed);
        if is_admitted && needed > FREE_BYTES {
            self.share.set(needed);
        }
        is_admitted
    }

    /// Whether [`Self::decompress`] has work.
    pub(super) fn has_block(&mut self, frames: FrameDecoder) -> bool {
        let read = self.blocks.as_ref().map_or(0, |it| it.len());
        match self.next_block() {
            Ok(header) => {
                header.is_some_and(|it| it.stored_bytes <= read) && self.admit_block(frames)
            }
            Err(_) => true,
        }
    }

    /// Takes the place of one read from the socket.
    pub(super) fn decompress(&mut self, frames: FrameDecoder) -> Result<(), BadBlock> {
        let end = self.bytes.len() + MAX_READ_BYTES;
        while self.bytes.len() < end
            && self.has_block(frames)
            && let (Some(header), Some(blocks)) = (self.next_block()?, &mut self.blocks)
        {
            header.decompress(&blocks[..header.stored_bytes], &mut self.bytes)?;
            blocks.advance(header.stored_bytes);
        }
        Ok(())
    }

    /// Says whether to read on. A long frame is charged whole, so that it waits only once.
    pub fn make_room(&mut self, frames: FrameDecoder) -> bool {
        if self.blocks.is_some() {
            return !self.has_block(frames) && self.admit_block(frames);
        }
        if self.bytes.len() > FREE_BYTES && !self.share.is_charged() {
            let whole = size_of::<u32>() + u32::decode(&self.bytes).expect("a length") as usize;
            if !matches!(frames.peek(&self.bytes), Ok(None)) || !self.share.may_hold(whole) {
                return false;
            }
            self.share.set(whole);
            self.bytes.reserve(whole - self.bytes.len());
            self.long_frame = Some(whole);
        }
        true
    }

    /// Where the next read goes. Call [`Self::shrink`] once that has been tried.
    pub fn room(&mut self) -> impl BufMut {
        // A short request behind a long frame would keep all of that frame's buffer alive.
        let buffer = self.blocks.as_deref_mut().unwrap_or(&mut self.bytes);
        let length = buffer.len();
        let lacking = self
            .long_frame
            .filter(|it| *it > length)
            .map(|it| it - length);
        if lacking.is_none() && buffer.capacity() - length < self.read_bytes / 2 {
            buffer.reserve(self.read_bytes);
        }
        buffer.limit(lacking.unwrap_or(FREE_BYTES))
    }

    /// Between frames a connection holds no buffer.
    pub fn shrink(&mut self) {
        let buffers = self
            .blocks
            .as_deref_mut()
            .into_iter()
            .chain([&mut self.bytes]);
        (buffers.filter(|it| it.is_empty())).for_each(|it| *it = BytesMut::new());
    }

    pub(super) fn on_read(&mut self, count: usize) {
        self.read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
    }
}

pub struct WriteBuffer {
    pub bytes: Vec<u8>,
    pub share: BudgetShare,
    written: usize,
}

impl WriteBuffer {
    pub fn new(bytes: Vec<u8>, share: BudgetShare) -> Self {
        Self {
            bytes,
            share,
            written: 0,
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.written += count;
        if self.written == self.bytes.len() {
            self.written = 0;
            self.bytes = Vec::new();
            self.share.set(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use jute::put_frame;
    use tokio_util::codec::Decoder;

    use super::super::budget::Budget;
    use super::super::compression::Compressor;
    use super::*;

    #[test]
    fn a_compressed_frame_waits_for_the_budget_without_the_charge_of_the_one_before() {
        let (budget, mut frames) = (Budget::new(1 << 20), FrameDecoder::new(1 << 20));
        let mut sent = Vec::new();
        for length in [200_000, 900_000] {
            put_frame(&mut sent, &vec![0_u8; length][..]);
        }
        let blocks = BytesMut::from(&Compressor::default().compress(&sent)[..]);
        let (mut input, mut other) = (
            ReadBuffer::new(blocks, budget.share(), true),
            budget.share(),
        );
        input.decompress(frames).unwrap();
        other.set(2 << 20);
        assert!(frames.decode(&mut input.bytes).unwrap().is_some());

        input.release_long_frame(frames);
        assert!(!input.has_block(frames) && !input.share.is_charged());
        drop(other);
        input.decompress(frames).unwrap();
        assert!(frames.decode(&mut input.bytes).unwrap().is_some());
    }
}
