//! Making and accepting the connections of both peer ports.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use bytes::BytesMut;
use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::{Network, sasl};
use crate::auth::tls::{self, Stream};
use crate::config::EnsembleConfig;

/// For each port.
const MAX_ACCEPTED: usize = 1024;

/// Past TLS and SASL, with what has been read beyond them.
pub type Opened = (Stream, BytesMut);

/// `hello` goes between TLS and SASL.
pub async fn open(
    network: &Network,
    (stream, host): (TcpStream, String),
    hello: &[u8],
) -> io::Result<Opened> {
    let peer = stream.peer_addr()?;
    in_time(network, peer, async {
        let mut stream = match &network.security.peer_tls {
            Some(tls) if tls.config.dials => tls.connect(stream, &host).await?,
            _ => Stream::Left(stream),
        };
        stream.write_all(hello).await?;
        let mut input = BytesMut::new();
        sasl::offer(network, host, &mut stream, &mut input).await?;
        Ok((stream, input))
    })
    .await
}

/// The first step for an accepted connection.
pub async fn decrypt(network: &Network, stream: TcpStream) -> io::Result<Stream> {
    let (peer, Some(tls)) = (stream.peer_addr()?, network.security.peer_tls.clone()) else {
        return Ok(Stream::Left(stream));
    };
    let shaking = network
        .workers
        .spawn(async move { tls::accept(Some(&tls), stream).await });
    in_time(network, peer, async { shaking.await? }).await
}

/// The last step. Nothing that the other end says counts before it.
pub async fn authenticate(
    network: &Network,
    peer: SocketAddr,
    (mut stream, mut input): Opened,
) -> io::Result<Opened> {
    in_time(
        network,
        peer,
        sasl::accept(network, &mut stream, &mut input),
    )
    .await?;
    Ok((stream, input))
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

/// Gives each accepted connection a task, up to a limit.
pub fn bounded<F>(
    serve: impl Fn(TcpStream, SocketAddr) -> F + Send + Sync,
) -> impl Fn(TcpStream, SocketAddr) + Send + Sync
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_ACCEPTED));
    move |stream, peer| {
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            return warn!(%peer, "refusing a connection, since {MAX_ACCEPTED} are open on this peer port");
        };
        let serving = serve(stream, peer);
        tokio::spawn(async move {
            if let Err(cause) = serving.await {
                debug!(%peer, "a connection to a peer port ended: {cause}");
            }
            drop(slot);
        });
    }
}
