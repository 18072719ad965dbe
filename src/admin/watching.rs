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

use super::{Admin, Effort, http, page, prometheus};
use crate::auth::tls::Tls;
use crate::server::status::Mode;

const PATIENCE: Duration = Duration::from_secs(10);
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Binds at once, and serves for as long as the current tokio runtime lives.
pub fn start_metrics(admin: &Arc<Admin>) -> anyhow::Result<()> {
    let (plain, secure) = (
        admin.config.admin.metrics,
        admin.config.admin.secure_metrics,
    );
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
    let routes = shared_routes(page::Listener {
        address,
        trusts_forwarded_for: false,
    })
    .route("/", get(Redirect::temporary("status")))
    .route("/metrics", get(metrics));
    tokio::spawn(http::serve(
        listener,
        tls,
        routes.with_state(admin),
        PATIENCE,
    ));
    Ok(())
}

pub(super) fn shared_routes(listener: page::Listener) -> Router<Arc<Admin>> {
    page::routes(listener)
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let mode = admin
        .monitor
        .mode()
        .filter(|_| *admin.monitor.is_listening.borrow());
    let status = match mode {
        None | Some(Mode::ReadOnly) => StatusCode::SERVICE_UNAVAILABLE,
        Some(_) => StatusCode::OK,
    };
    (
        status,
        format!("{}\n", mode.map_or("not serving", Mode::name)),
    )
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let render = |admin: &Admin| {
        let monitor = &admin.monitor;
        let metrics = monitor.meter.since_start(Instant::now());
        let (status, disk) = (monitor.status(), monitor.disk(&admin.config.storage));
        let certificates = admin.security.all_tls().flat_map(|it| it.certificates());
        prometheus::render(&status, &metrics, &disk, certificates.collect())
    };
    (
        [(CONTENT_TYPE, TEXT_FORMAT)],
        admin.work(Effort::Glance, render).await,
    )
}
