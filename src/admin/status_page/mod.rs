//! The status page: three fixed files, and the JSON that its script asks for.

mod browser;
mod overview;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::Value;

use super::{Admin, Cost};
use browser::HttpListener;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";

pub fn routes(address: SocketAddr, trusts_forwarded_for: bool) -> Router<Arc<Admin>> {
    let file = |kind, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let html = file("text/html; charset=utf-8", include_str!("page.html"));
    let css = file("text/css", include_str!("page.css"));
    let script = file("text/javascript", include_str!("page.js"));
    let listener = Extension(HttpListener {
        address,
        trusts_forwarded_for,
    });
    Router::new()
        .route("/status", html)
        .route("/status/page.css", css)
        .route("/status/page.js", script)
        .route("/status/overview", get(overview))
        .route("/status/node", get(browser::node).layer(listener))
        .route_layer(map_response(add_security_headers))
}

async fn overview(State(admin): State<Arc<Admin>>) -> Json<Value> {
    Json(admin.run_blocking(Cost::Fixed, overview::of).await)
}

async fn add_security_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
