//! The status page: three fixed files, and the JSON that its script asks for.

mod browser;
mod overview;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};

pub use browser::Listener;

use super::{Admin, Effort};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";
const JSON: &str = "application/json";

pub fn routes(listener: Listener) -> Router<Arc<Admin>> {
    let file = |kind, text: &'static str| get(move || async move { respond(kind, text) });
    Router::new()
        .route(
            "/status",
            file("text/html; charset=utf-8", include_str!("page.html")),
        )
        .route(
            "/status/page.css",
            file("text/css", include_str!("page.css")),
        )
        .route(
            "/status/page.js",
            file("text/javascript", include_str!("page.js")),
        )
        .route("/status/overview", get(overview))
        .route(
            "/status/node",
            get(browser::node).layer(Extension(listener)),
        )
}

async fn overview(State(admin): State<Arc<Admin>>) -> Response {
    respond(
        JSON,
        admin.work(Effort::Glance, overview::of).await.to_string(),
    )
}

fn respond(kind: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}
