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
use tokio::net::TcpListener;
use tokio::task;

use super::{http, prometheus};
use crate::server::status::Status;

const PATIENCE: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_metrics(address: SocketAddr, status: StatusSource) -> anyhow::Result<()> {
    let listener =
        http::bind(address).with_context(|| format!("cannot listen for metrics on {address}"))?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    tokio::spawn(serve(listener, status));
    Ok(())
}

pub(super) async fn serve(listener: TcpListener, status: StatusSource) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .with_state(status);
    http::serve(listener, routes, PATIENCE).await;
}

async fn metrics(State(status): State<StatusSource>) -> Result<impl IntoResponse, StatusCode> {
    // Counting open files takes a while when there are many connections.
    let page = task::spawn_blocking(move || prometheus::render(&status()))
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], page))
}
