//! The HTTP listeners: one request to a connection, and a bound on connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::auth::tls::{self, Chain, Tls};

/// More connections wait, so that they cannot use up the descriptors that clients need.
pub(super) const MAX_CONNECTIONS: usize = 64;

pub(super) fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// A client that does not send its request, or stops reading, is dropped after `patience`.
pub(super) async fn serve(
    mut listener: TcpListener,
    tls: Option<Arc<Tls>>,
    routes: Router,
    patience: Duration,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        // Axum's accept backs off and retries after an error.
        let (stream, peer) = Listener::accept(&mut listener).await;
        if SockRef::from(&stream)
            .set_tcp_user_timeout(Some(patience))
            .is_err()
        {
            continue;
        }
        let (tls, routes) = (
            tls.clone(),
            routes.clone().layer(Extension(ConnectInfo(peer))),
        );
        tokio::spawn(async move {
            let stream = match tls::accept(tls.as_deref(), stream).await {
                Ok(stream) => stream,
                Err(cause) => {
                    return tracing::warn!(%peer, "refusing an HTTP connection: {cause:#}");
                }
            };
            let routes = routes.layer(Extension(Chain::of(&stream)));
            let outcome = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .timer(TokioTimer::new())
                .header_read_timeout(patience)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
                .await;
            tracing::trace!(%peer, ?outcome, "an HTTP connection ended");
            drop(permit);
        });
    }
}
