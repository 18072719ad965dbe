//! A session's bytes on their way from and to its socket, within the budgets of all connections.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use jute::{Decode, FrameDecoder};
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

use crate::session::{FREE_BYTES, Share};

/// Each read asks for twice what the last one got, within these bounds.
pub const MIN_READ_BYTES: usize = 1 << 10;
const MAX_READ_BYTES: usize = 64 << 10;

/// A client that we wait for has stalled if it does not move this much in this time.
const PACE_BYTES: usize = 32 << 10;
const PACE_TIME: Duration = Duration::from_secs(2);

pub struct Incoming {
    pub bytes: BytesMut,
    pub share: Share,
    read_bytes: usize,
    /// The length of the long frame that has the buffer to itself.
    long_frame: Option<usize>,
}

impl Incoming {
    pub fn new(bytes: BytesMut, share: Share) -> Self {
        Self {
            bytes,
            share,
            read_bytes: MIN_READ_BYTES,
            long_frame: None,
        }
    }

    /// Gives back what a long frame needed, once that has been taken out.
    pub fn tidy(&mut self) {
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

    /// It holds no buffer while it waits between frames.
    pub async fn read(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        let count = poll_fn(|cx| {
            // A short request behind a long frame would keep all of its buffer alive.
            let lacking = self
                .long_frame
                .map(|it| it.saturating_sub(self.bytes.len()));
            let lacking = lacking.filter(|it| *it > 0);
            if lacking.is_none() && self.bytes.capacity() - self.bytes.len() < self.read_bytes / 2 {
                self.bytes.reserve(self.read_bytes);
            }
            let mut room = (&mut self.bytes).limit(lacking.unwrap_or(FREE_BYTES));
            let poll = poll_read_buf(Pin::new(&mut *reader), cx, &mut room);
            if self.bytes.is_empty() {
                self.bytes = BytesMut::new();
            }
            poll
        })
        .await?;
        self.read_bytes = (2 * count).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        Ok(count)
    }
}

pub struct Outgoing {
    pub bytes: Vec<u8>,
    pub share: Share,
    written: usize,
}

impl Outgoing {
    pub fn new(bytes: Vec<u8>, share: Share) -> Self {
        Self {
            bytes,
            share,
            written: 0,
        }
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    pub fn on_written(&mut self, count: usize) {
        self.written += count;
        if self.written == self.bytes.len() {
            self.written = 0;
            self.bytes = Vec::new();
            self.share.set(0);
        }
    }
}

/// Whether a client keeps up with a long request or with its replies.
#[derive(Default)]
pub struct Pace {
    awaited_since: Option<Instant>,
    pub moved: usize,
}

impl Pace {
    pub fn has_stalled(&mut self, is_awaited: bool, now: Instant) -> bool {
        if !is_awaited || self.moved >= PACE_BYTES {
            *self = Self::default();
        }
        is_awaited && now >= *self.awaited_since.get_or_insert(now) + PACE_TIME
    }
}
