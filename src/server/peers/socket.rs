//! Making and accepting the connections of both peer ports.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, warn};

use crate::config::EnsembleConfig;

/// For each port.
const MAX_ACCEPTED: usize = 1024;

/// What the protocols run over.
pub type Stream = TcpStream;

/// Tries all of a server's addresses at once, resolving their names anew.
pub async fn dial(ensemble: &EnsembleConfig, addresses: Vec<(String, u16)>) -> io::Result<Stream> {
    let patience = match ensemble
        .reachability_timeout
        .filter(|_| addresses.len() > 1)
    {
        Some(limit) => limit.min(ensemble.dial_timeout),
        None => ensemble.dial_timeout,
    };
    let mut attempts: JoinSet<_> = addresses.into_iter().map(TcpStream::connect).collect();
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
    let stream = timeout(patience, first).await??;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_keepalive(ensemble.tcp_keep_alive)?;
    Ok(stream)
}

/// Where the protocol has no heartbeat, the kernel has to notice that what we send gets nowhere.
pub fn watch_for_breaks(ensemble: &EnsembleConfig, stream: &Stream) -> io::Result<()> {
    SockRef::from(stream).set_tcp_user_timeout(Some(ensemble.election_timeout))
}

/// Gives each accepted connection a task, up to a limit.
pub fn bounded<F>(
    serve: impl Fn(Stream) -> F + Send + Sync,
) -> impl Fn(TcpStream, SocketAddr) + Send + Sync
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_ACCEPTED));
    move |stream, peer| {
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            return warn!(%peer, "refusing a connection, since {MAX_ACCEPTED} are open on this peer port");
        };
        let serving = serve(stream);
        tokio::spawn(async move {
            if let Err(cause) = serving.await {
                debug!(%peer, "a connection to a peer port ended: {cause}");
            }
            drop(slot);
        });
    }
}
