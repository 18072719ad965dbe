//! Messages that follow their length, as on the client and election ports.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::codec::length;
use crate::{Decode, Encode};

const PREFIX_BYTES: usize = size_of::<i32>();

/// A payload, and the bytes after its frame.
type Split<'a> = (&'a [u8], &'a [u8]);

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame claims {claimed} bytes, and the limit is {limit}")]
    BadLength { claimed: i32, limit: usize },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Splits frames off a buffer. Unlike `LengthDelimitedCodec` it reserves no room for a frame, so
/// a sender must deliver every byte that it makes us hold.
#[derive(Debug, Clone, Copy)]
pub struct FrameDecoder {
    limit: usize,
}

impl FrameDecoder {
    /// `limit` is the longest payload allowed.
    pub fn new(limit: usize) -> Self {
        Self { limit }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The first frame's payload and what follows it, once the frame is whole.
    #[inline]
    pub fn peek<'a>(&self, input: &'a [u8]) -> Result<Option<Split<'a>>, FrameError> {
        let Ok((claimed, rest)) = i32::split(input) else {
            return Ok(None);
        };
        match usize::try_from(claimed) {
            Ok(size) if size <= self.limit => Ok(rest.split_at_checked(size)),
            _ => Err(FrameError::BadLength {
                claimed,
                limit: self.limit,
            }),
        }
    }
}

impl Decoder for FrameDecoder {
    type Item = Bytes;
    type Error = FrameError;

    #[inline]
    fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        let Some((payload, _)) = self.peek(input)? else {
            return Ok(None);
        };
        let size = payload.len();
        input.advance(PREFIX_BYTES);
        Ok(Some(input.split_to(size).freeze()))
    }
}

/// Appends a message with its length in front.
#[inline]
pub fn put_frame(out: &mut Vec<u8>, message: impl Encode) {
    let start = out.len();
    out.extend_from_slice(&[0; PREFIX_BYTES]);
    message.encode(out);
    let (prefix, payload) = out[start..].split_at_mut(PREFIX_BYTES);
    prefix.copy_from_slice(&length(payload.len()).to_be_bytes());
}
