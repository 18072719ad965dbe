//! Reads and writes the messages of the election port.

use std::io;

use bytes::{Buf, BytesMut};
use jute::{
    Callback, Decode, FrameDecoder, Hello, MAX_NOTIFICATION_BYTES, Malformed, Notification,
    put_frame,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{self, Endpoint};
use super::link::read_more;
use super::{PeerNetwork, election_endpoint};
use crate::auth::tls::Stream;
use crate::config::host;
use crate::zab::Proof;

const READ_BYTES: usize = 4 << 10;

pub enum Opening {
    Hello(Hello),
    Callback(Callback),
}

pub async fn send_vote(
    writer: &mut (impl AsyncWriteExt + Unpin),
    notification: Option<Notification>,
    proof: Proof,
) -> io::Result<()> {
    let Some(mut notification) = notification else {
        return Ok(());
    };
    // With our credentials a stranger could pass for us.
    if proof < Proof::Address {
        notification.sender.credentials = Default::default();
    }
    let mut frame = Vec::new();
    put_frame(&mut frame, notification);
    writer.write_all(&frame).await?;
    writer.flush().await
}

/// Leaves the vote in the input.
pub async fn peek_vote(stream: &mut Stream, input: &mut BytesMut) -> io::Result<Notification> {
    loop {
        let frame = FrameDecoder::new(MAX_NOTIFICATION_BYTES).peek(input);
        if let Some((frame, _)) = frame.map_err(io::Error::other)? {
            return Notification::decode(frame).map_err(io::Error::other);
        }
        read_more(stream, input, READ_BYTES).await?;
    }
}

pub async fn read_opening(stream: &mut Stream, input: &mut BytesMut) -> io::Result<Opening> {
    loop {
        let parsed = match i64::decode(input) {
            Ok(Callback::MAGIC) => {
                Callback::split(input).map(|(it, rest)| (Opening::Callback(it), rest.len()))
            }
            _ => Hello::split(input).map(|(it, rest)| (Opening::Hello(it), rest.len())),
        };
        match parsed {
            Ok((opening, rest)) => {
                input.advance(input.len() - rest);
                return Ok(opening);
            }
            Err(Malformed::Truncated) if stream.read_buf(input).await? > 0 => {}
            Err(cause) => return Err(io::Error::other(cause)),
        }
    }
}

pub fn own_hello(network: &PeerNetwork) -> Hello {
    let (id, directory) = (network.ensemble.id, network.directory.borrow());
    // A server that the membership lacks still listens where it did.
    let own = directory.member(id).unwrap_or(&network.ensemble.own);
    let endpoints = own.peers.iter().cloned().map(election_endpoint);
    let addresses = endpoints.map(|it| dial::spell(&it)).collect();
    Hello { id, addresses }
}

/// A server that listens on every address may announce just that.
pub fn dialable(address: &str) -> Option<Endpoint> {
    let (host, port) = host::split(address)?;
    (!host::is_wildcard(&host)).then_some((host, port.parse().ok()?))
}
