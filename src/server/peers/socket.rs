//! Making and accepting the connections of both peer ports.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use bytes::BytesMut;
use rustix::process::{Resource, getrlimit};
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use super::{Network, proof, sasl};
use crate::auth::tls::{self, Stream};
use crate::config::EnsembleConfig;
use crate::server::Lobby;

/// For each port: of connections that have not introduced themselves, and of those that have.
const MAX_ACCEPTED: u64 = 256;
/// Nor may either sort take more than this share of the open files that are allowed.
const FILES_SHARE: u64 = 32;

/// Past TLS and SASL, with what has been read beyond them.
pub type Opened = (Stream, BytesMut);

/// `hello` goes between TLS and SASL.
pub async fn open(
    network: &Network,
    dialled: (TcpStream, String),
    hello: &[u8],
) -> io::Result<Opened> {
    let (peer, host) = (dialled.0.peer_addr()?, dialled.1.clone());
    let mut stream = encrypt(network, dialled).await?;
    in_time(network, peer, async {
        stream.write_all(hello).await?;
        let mut input = BytesMut::new();
        sasl::offer(network, host, &mut stream, &mut input).await?;
        Ok((stream, input))
    })
    .await
}

/// The first step for a connection that we have dialled.
pub async fn encrypt(network: &Network, (stream, host): (TcpStream, String)) -> io::Result<Stream> {
    match &network.security.peer_tls {
        Some(tls) if tls.config.dials => {
            in_time(network, stream.peer_addr()?, tls.connect(stream, &host)).await
        }
        _ => Ok(Stream::Left(stream)),
    }
}

/// The first step for an accepted connection.
pub async fn decrypt(network: &Network, stream: TcpStream) -> io::Result<Stream> {
    let (peer, Some(tls)) = (stream.peer_addr()?, network.security.peer_tls.clone()) else {
        return Ok(Stream::Left(stream));
    };
    let shaking = async move { tls::accept(Some(&tls), stream).await };
    let shaking = AbortOnDropHandle::new(network.workers.spawn(shaking));
    in_time(network, peer, async { shaking.await? }).await
}

/// The last step. Nothing that the other end says counts before it. Says whether it is vouched for.
pub async fn authenticate(
    network: &Network,
    silence: Duration,
    peer: SocketAddr,
    (mut stream, mut input): Opened,
) -> io::Result<(Opened, bool)> {
    let exchange = sasl::accept(network, silence, &mut stream, &mut input);
    let has_passed = in_time(network, peer, exchange).await?;
    let is_vouched = proof::is_vouched(network, &stream, peer.ip(), has_passed);
    Ok(((stream, input), is_vouched))
}

async fn in_time<T>(
    network: &Network,
    peer: SocketAddr,
    handshake: impl Future<Output = anyhow::Result<T>>,
) -> io::Result<T> {
    let done = timeout(network.ensemble.init_limit, handshake).await;
    done.context("it took too long (initLimit)").flatten().map_err(|cause| {
        // A server hangs up on an election connection that it does not keep.
        if !cause.is::<io::Error>() {
            warn!(%peer, "a handshake between servers has failed: {}", format!("{cause:#}").escape_debug());
        }
        io::Error::other(cause)
    })
}

/// Tries all of a server's addresses at once, resolving their names anew. Gives the host too.
pub async fn dial(
    ensemble: &EnsembleConfig,
    addresses: Vec<(String, u16)>,
) -> io::Result<(TcpStream, String)> {
    let patience = match ensemble
        .reachability_timeout
        .filter(|_| addresses.len() > 1)
    {
        Some(limit) => limit.min(ensemble.dial_timeout),
        None => ensemble.dial_timeout,
    };
    let connect = |(host, port): (String, u16)| async move {
        io::Result::Ok((TcpStream::connect((&*host, port)).await?, host))
    };
    let mut attempts: JoinSet<_> = addresses.into_iter().map(connect).collect();
    let first = async {
        let mut failure = io::Error::other("no address is known");
        while let Some(attempt) = attempts.join_next().await {
            match attempt? {
                Ok(stream) => return Ok(stream),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    };
    let (stream, host) = timeout(patience, first).await??;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_keepalive(ensemble.tcp_keep_alive)?;
    Ok((stream, host))
}

/// Where the protocol has no heartbeat, the kernel has to notice that what we send gets nowhere.
pub fn watch_for_breaks(ensemble: &EnsembleConfig, stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_user_timeout(Some(ensemble.election_timeout))
}

pub fn room() -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_ACCEPTED.min(files / FILES_SHARE) as usize
}

/// Gives each accepted connection a task, in which to introduce itself.
pub fn bounded<F>(
    introduce: impl Fn(TcpStream, SocketAddr) -> F + Send + Sync,
) -> impl Fn(TcpStream, SocketAddr) + Send + Sync
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let lobby = Lobby::default();
    move |stream, peer| {
        let ((seat, eviction), introduction) =
            (lobby.enter(peer.ip(), room()), introduce(stream, peer));
        tokio::spawn(async move {
            match eviction.or(introduction).await {
                None => warn!(%peer, "closing a silent connection to a peer port, to make room"),
                Some(Err(cause)) => debug!(%peer, "a connection to a peer port ended: {cause}"),
                Some(Ok(())) => {}
            }
            drop(seat);
        });
    }
}
