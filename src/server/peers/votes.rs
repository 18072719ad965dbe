//! Reads and writes the messages of the election port.

use std::io;
use std::net::IpAddr;

use bytes::{Buf, BytesMut};
use jute::{
    Callback, Decode, FrameDecoder, Hello, MAX_NOTIFICATION_BYTES, Malformed, Notification,
    put_frame,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Network;
use super::link::read_more;
use crate::auth::tls::Stream;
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

pub fn own_hello(network: &Network) -> Hello {
    let id = network.ensemble.id;
    let mut own = network.addresses(id, |it| Some(it.election_port));
    // A server that has been removed still listens where it did.
    if own.is_empty() {
        let peers = &network.ensemble.membership.members[&id].peers;
        own.extend(peers.iter().map(|it| (it.host.clone(), it.election_port)));
    }
    let spell = |(host, port): (String, u16)| match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    };
    let addresses = own.into_iter().map(spell).collect();
    Hello { id, addresses }
}

/// A server that listens on every address may announce just that.
pub fn dialable(address: &str) -> Option<(String, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    let is_wildcard = host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    (!is_wildcard).then_some((host.to_owned(), port.parse().ok()?))
}
