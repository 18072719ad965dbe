//! Serves `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::{task, time};

use super::prometheus;
use crate::server::status::Status;

/// More connections wait, so that scrapers cannot use up the descriptors that clients need.
pub(super) const MAX_CONNECTIONS: usize = 64;
/// A connection carries one request, and is closed after this long.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_metrics(address: SocketAddr, status: StatusSource) -> anyhow::Result<()> {
    let listener =
        bind(address).with_context(|| format!("cannot listen for metrics on {address}"))?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(serve(listener, status));
    Ok(())
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

pub(super) async fn serve(mut listener: TcpListener, status: StatusSource) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .with_state(status);
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        // Axum's accept backs off and retries after an error.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let service = TowerToHyperService::new(routes.clone());
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let outcome = time::timeout(EXCHANGE_TIMEOUT, exchange).await;
            tracing::trace!(%peer, ?outcome, "an HTTP connection ended");
            drop(permit);
        });
    }
}

async fn metrics(State(status): State<StatusSource>) -> Result<impl IntoResponse, StatusCode> {
    // Counting open files takes a while when there are many connections.
    let page = task::spawn_blocking(move || prometheus::render(&status()))
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], page))
}
