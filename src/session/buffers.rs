//! A connection's bytes on their way from and to its socket, within the budgets of all connections.

use bytes::{BufMut, BytesMut};
use jute::{Decode, FrameDecoder};

use super::budget::{BudgetShare, FREE_BYTES};

/// Each read asks for twice what the last one got, within these bounds.
pub const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

pub struct ReadBuffer {
    pub bytes: BytesMut,
    pub share: BudgetShare,
    read_bytes: usize,
    /// The length of the long frame that has the buffer to itself.
    long_frame: Option<usize>,
}

impl ReadBuffer {
    pub fn new(bytes: BytesMut, share: BudgetShare) -> Self {
        Self {
            bytes,
            share,
            read_bytes: MIN_READ_BYTES,
            long_frame: None,
        }
    }

    /// Gives back what a long frame needed, once that frame has been taken out.
    pub(super) fn release_long_frame(&mut self) {
        if self.bytes.len() <= FREE_BYTES {
            self.share.set(0);
            if self.long_frame.take().is_some() {
                self.bytes = BytesMut::from(&*self.bytes);
            }
        }
    }

    /// Says whether to read on. A long frame is charged whole, so that it waits only once.
    pub fn make_room(&mut self, frames: FrameDecoder) -> bool {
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
        let length = self.bytes.len();
        let lacking = self
            .long_frame
            .filter(|it| *it > length)
            .map(|it| it - length);
        if lacking.is_none() && self.bytes.capacity() - length < self.read_bytes / 2 {
            self.bytes.reserve(self.read_bytes);
        }
        (&mut self.bytes).limit(lacking.unwrap_or(FREE_BYTES))
    }

    /// Between frames a connection holds no buffer.
    pub fn shrink(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = BytesMut::new();
        }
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
