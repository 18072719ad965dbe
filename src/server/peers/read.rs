//! Reading from a peer's socket, through a buffer that keeps early bytes for the next reader.

use std::io;

use bytes::{Bytes, BytesMut};
use jute::{Encode, FrameDecoder, put_frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::Decoder;

use crate::auth::tls::Stream;

/// A connection, with what has been read from it and not yet used.
pub type Opened = (Stream, BytesMut);

/// Enough for a handshake or a vote.
pub const SHORT_READ_BYTES: usize = 4 << 10;

pub async fn read_more(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    room: usize,
) -> io::Result<()> {
    if input.capacity() - input.len() < room / 4 {
        input.reserve(room);
    }
    match reader.read_buf(input).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

/// Reads until `parse` finds a whole message.
pub async fn read_message<T, E: From<io::Error>>(
    reader: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    parse: impl Fn(&mut BytesMut) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        if let Some(message) = parse(input)? {
            return Ok(message);
        }
        read_more(reader, input, SHORT_READ_BYTES).await?;
    }
}

pub async fn read_frame((stream, input): &mut Opened, limit: usize) -> io::Result<Bytes> {
    let decode = |it: &mut _| FrameDecoder::new(limit).decode(it);
    let frame = read_message(stream, input, decode).await;
    frame.map_err(io::Error::other)
}

pub async fn write_frame((stream, _): &mut Opened, message: impl Encode) -> io::Result<()> {
    let mut frame = Vec::new();
    put_frame(&mut frame, message);
    stream.write_all(&frame).await?;
    stream.flush().await
}
