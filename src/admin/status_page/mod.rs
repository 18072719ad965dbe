//! The status page: its fixed files, and the JSON that its script asks for.

mod browser;
mod events;
mod load;
mod members;
mod overview;
mod recorder;
mod timeline;
mod visitor;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};

use super::Admin;
pub use recorder::record_timeline;
pub use timeline::Timeline;
use visitor::HttpListener;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";

/// Gives each module of the script its route and its text.
macro_rules! scripts {
    ($($name:literal)*) => {
        &[$((concat!("/status/", $name, ".js"), include_str!(concat!("assets/", $name, ".js")))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = scripts! {
    "bytes" "chart" "children" "data" "dom" "format" "history" "load" "location" "members"
    "overview" "page" "server" "tree"
};

pub fn routes(address: SocketAddr, trusts_forwarded_for: bool) -> Router<Arc<Admin>> {
    let file = |kind, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let html = file("text/html; charset=utf-8", include_str!("assets/page.html"));
    let css = file("text/css", include_str!("assets/page.css"));
    let listener = Extension(HttpListener {
        address,
        trusts_forwarded_for,
    });
    let scripts = SCRIPTS.iter().fold(Router::new(), |routes, (path, text)| {
        routes.route(path, file("text/javascript", text))
    });
    scripts
        .route("/status", html)
        .route("/status/page.css", css)
        .route("/status/overview", get(overview::get))
        .route("/status/members", get(members::get))
        .route("/status/history", get(recorder::get))
        .route("/status/clients", get(load::clients))
        .route("/status/paths", get(load::paths))
        .route("/status/node", get(browser::node))
        .route("/status/data", get(browser::data))
        .route_layer((listener, map_response(add_security_headers)))
}

async fn add_security_headers(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}
