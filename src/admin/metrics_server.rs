//! The listener for `/metrics`, and the read-only routes that the AdminServer has too.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;

use super::metrics::prometheus;
use super::{Admin, Cost, http, status_page};
use crate::auth::tls::Tls;
use crate::server::status::Mode;

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_metrics_server(admin: &Arc<Admin>) -> anyhow::Result<()> {
    let settings = &admin.config.admin;
    let (plain, secure) = (settings.metrics, settings.secure_metrics);
    if let Some(address) = plain.filter(|_| plain != secure) {
        listen(address, None, admin.clone())?;
    }
    if let Some(address) = secure {
        listen(address, admin.security.metrics_tls.clone(), admin.clone())?;
    }
    Ok(())
}

fn listen(address: SocketAddr, tls: Option<Arc<Tls>>, admin: Arc<Admin>) -> anyhow::Result<()> {
    let listener = http::bind(address, &admin.config)
        .with_context(|| format!("cannot listen for metrics on {address}"))?;
    let address = listener.local_addr()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    tracing::info!(
        "the status page is at {scheme}://{address}/status, and metrics are at /metrics"
    );
    let routes = shared_routes(address, false)
        .route("/", get(Redirect::temporary("status")))
        .route("/metrics", get(metrics))
        .with_state(admin);
    tokio::spawn(http::serve(listener, tls, routes, IDLE_TIMEOUT));
    Ok(())
}

pub fn shared_routes(address: SocketAddr, trusts_forwarded_for: bool) -> Router<Arc<Admin>> {
    status_page::routes(address, trusts_forwarded_for)
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    if admin.monitor.is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into());
    }
    let is_listening = &admin.monitor.is_listening;
    let mode = admin.monitor.mode().filter(|_| *is_listening.borrow());
    let status = match mode {
        None | Some(Mode::ReadOnly) => StatusCode::SERVICE_UNAVAILABLE,
        Some(_) => StatusCode::OK,
    };
    let name = mode.map_or("not serving", Mode::name);
    (status, format!("{name}\n"))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let render = |admin: &Admin| {
        let metrics = admin.monitor.meter.since_start(Instant::now());
        let (status, disk) = (admin.monitor.status(), admin.disk());
        let certificates = admin.security.all_tls().flat_map(|it| it.certificates());
        prometheus::render(&status, &metrics, &disk, certificates.collect())
    };
    let text = admin.run_blocking(Cost::Fixed, render).await;
    ([(CONTENT_TYPE, TEXT_FORMAT)], text)
}
