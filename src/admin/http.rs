//! The HTTP listeners: one request to a connection, and a bound on connections.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::http::HeaderMap;
use axum::middleware::map_request;
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::either::Either;

use crate::auth::tls::{self, Chain, Stream, Tls};
use crate::config::Config;
use crate::net;
use crate::server::HandshakeLimiter;

/// For the connections that are served, and again for the ones that have yet to send a request.
/// More could use up the descriptors that clients need.
pub const MAX_CONNECTIONS: usize = 64;

/// Whether a request came without TLS.
#[derive(Clone, Copy)]
pub struct IsPlain(pub bool);

pub fn bind(address: SocketAddr, config: &Config) -> std::io::Result<TcpListener> {
    TcpListener::from_std(net::listen(address, config.ip_versions, None)?)
}

/// A proxy appends the address that it sees to `X-Forwarded-For`. The caller wrote all before that.
pub fn caller(peer: SocketAddr, headers: &HeaderMap, trusts_forwarded_for: bool) -> IpAddr {
    let last_line = headers.get_all("x-forwarded-for").into_iter().next_back();
    let Some(line) = last_line.filter(|_| trusts_forwarded_for) else {
        return peer.ip();
    };
    let last = line.as_bytes().rsplit(|byte| *byte == b',').next();
    let address = last.and_then(|it| str::from_utf8(it).ok()?.trim().parse().ok());
    // A header that names nobody must not pass for the proxy itself.
    address.map_or(Ipv4Addr::UNSPECIFIED.into(), |it: IpAddr| it.to_canonical())
}

/// A client that does not send its request, or stops reading, is dropped after `idle_timeout`.
pub async fn serve(
    mut listener: TcpListener,
    tls: Option<Arc<Tls>>,
    routes: Router,
    idle_timeout: Duration,
) {
    let limiter = HandshakeLimiter::default();
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        // Axum's accept backs off and retries after an error.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let socket = SockRef::from(&stream);
        if socket.set_tcp_user_timeout(Some(idle_timeout)).is_err() {
            continue;
        }
        let (waiting, eviction) = limiter.enter(peer.ip(), MAX_CONNECTIONS);
        // A request trades the limiter's permit for one that lasts as long as the connection.
        let (held, permits) = (Arc::new(Mutex::new(Either::Left(waiting))), permits.clone());
        let admit = move |request: Request| {
            let (held, permits) = (held.clone(), permits.clone());
            async move {
                let permit = permits.acquire_owned().await;
                *held.lock() = Either::Right(permit);
                request
            }
        };
        let layers = (map_request(admit), Extension(ConnectInfo(peer)));
        let routes = routes.clone().layer(layers);
        let serving = serve_connection(stream, tls.clone(), routes, idle_timeout, peer);
        tokio::spawn(eviction.or(serving));
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<Arc<Tls>>,
    routes: Router,
    idle_timeout: Duration,
    peer: SocketAddr,
) {
    let stream = match tls::accept(tls.as_deref(), stream).await {
        Ok(stream) => stream,
        Err(cause) => return tracing::warn!(%peer, "refusing an HTTP connection: {cause:#}"),
    };
    let is_plain = IsPlain(matches!(stream, Stream::Left(_)));
    let routes = routes.layer((Extension(Chain::of(&stream)), Extension(is_plain)));
    let outcome = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(idle_timeout)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
    tracing::trace!(%peer, ?outcome, "an HTTP connection ended");
}
