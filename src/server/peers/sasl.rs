//! SASL between servers: after the hello on the election port, and first on the quorum port.

use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::{Buf, BytesMut};
use jute::{AUTH_MAGIC, AuthPacket, AuthStatus, Decode, Encode, Malformed};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::network::PeerNetwork;
use super::read::{Opened, SHORT_READ_BYTES, read_message, read_more};
use crate::auth::sasl::{PeerSasl, SaslStep};

const MAX_PACKET_BYTES: usize = 64 << 10;

/// What follows the exchange stays buffered. Where SASL is optional, a server that is silent for
/// `silence` is taken to do without. Says whether the server has passed.
pub async fn accept(
    network: &PeerNetwork,
    silence: Duration,
    wire: &mut Opened,
) -> anyhow::Result<bool> {
    let Some(sasl) = &network.security.sasl.peers else {
        return Ok(false);
    };
    let demands = sasl.config.demands;
    let (stream, input) = &mut *wire;
    if input.is_empty() {
        let wait = match demands {
            true => network.ensemble.init_limit,
            false => silence,
        };
        // If the other end has hung up, the next read says so again.
        let _ = timeout(wait, read_more(stream, input, SHORT_READ_BYTES)).await;
    }
    if input.first() != AUTH_MAGIC.to_be_bytes().first() {
        ensure!(
            !demands,
            "it does not authenticate (quorum.auth.serverRequireSasl)"
        );
        return Ok(false);
    }
    let Err(cause) = answer(wire, sasl, network.hosts()).await else {
        return Ok(true);
    };
    let _ = send(wire, AuthStatus::ERROR, Some(&[])).await;
    if demands {
        return Err(cause);
    }
    let cause = format!("{cause:#}").escape_debug().to_string();
    let message = format!("a server has failed SASL, which it need not pass: {cause}");
    network.warn(message);
    Ok(false)
}

pub async fn offer(network: &PeerNetwork, host: String, wire: &mut Opened) -> anyhow::Result<()> {
    let sasl = network.security.sasl.peers.as_ref();
    let Some(sasl) = sasl.filter(|it| it.config.offers) else {
        return Ok(());
    };
    let exchange = sasl.dial(host).await;
    let (mut status, mut token) = (AuthStatus::IN_PROGRESS, Vec::new());
    loop {
        let (reply, is_done) = match exchange.step(token).await? {
            SaslStep::Send(reply) => (Some(reply), false),
            SaslStep::Done(last, _) => (last, true),
        };
        token = Vec::new();
        if let Some(reply) = reply {
            let is_open = status == AuthStatus::IN_PROGRESS;
            ensure!(is_open, "it has ended SASL too soon");
            send(wire, AuthStatus::IN_PROGRESS, Some(&reply)).await?;
            (status, token) = receive(wire).await?;
        }
        match status {
            AuthStatus::SUCCESS if is_done => return Ok(()),
            AuthStatus::SUCCESS | AuthStatus::IN_PROGRESS if !is_done => {}
            _ => bail!("it has refused our SASL credentials"),
        }
    }
}

async fn answer(wire: &mut Opened, sasl: &PeerSasl, hosts: Vec<String>) -> anyhow::Result<()> {
    let exchange = sasl.accept();
    loop {
        match exchange.step(receive(wire).await?.1).await? {
            SaslStep::Send(token) => send(wire, AuthStatus::IN_PROGRESS, Some(&token)).await?,
            SaslStep::Done(last, identity) => {
                sasl.admit(identity, hosts).await?;
                return send(wire, AuthStatus::SUCCESS, last.as_deref()).await;
            }
        }
    }
}

async fn send(wire: &mut Opened, status: AuthStatus, token: Option<&[u8]>) -> anyhow::Result<()> {
    let packet = AuthPacket {
        magic: AUTH_MAGIC,
        status,
        token,
    };
    wire.0.write_all(&packet.to_bytes()).await?;
    Ok(wire.0.flush().await?)
}

async fn receive((stream, input): &mut Opened) -> anyhow::Result<(AuthStatus, Vec<u8>)> {
    read_message(stream, input, take_packet).await
}

fn take_packet(input: &mut BytesMut) -> anyhow::Result<Option<(AuthStatus, Vec<u8>)>> {
    match AuthPacket::split(input) {
        Ok((packet, rest)) if packet.magic == AUTH_MAGIC => {
            let taken = (packet.status, packet.token.unwrap_or_default().to_vec());
            input.advance(input.len() - rest.len());
            Ok(Some(taken))
        }
        Err(Malformed::Truncated) if input.len() <= MAX_PACKET_BYTES => Ok(None),
        _ => bail!("its SASL packet is malformed or too long"),
    }
}
