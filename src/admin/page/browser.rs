//! One node for the tree browser, as a client with the caller's address and password may see it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Extension;
use axum::extract::{ConnectInfo, Query, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jute::Permissions;
use serde_json::{Value, json};

use super::{JSON, respond};
use crate::admin::{Admin, Effort, NOT_SERVING, http};
use crate::config::RequestRules;
use crate::tree::{Credentials, Unloaded, View, path};

const MAX_CHILDREN: usize = 500;
const MAX_DATA_BYTES: usize = 64 << 10;

type Shown = Result<Value, (StatusCode, &'static str)>;

#[derive(Clone, Copy)]
pub struct Listener {
    pub address: SocketAddr,
    pub trusts_forwarded_for: bool,
}

pub async fn node(
    State(admin): State<Arc<Admin>>,
    Extension(listener): Extension<Listener>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let job = move |admin: &Admin| {
        if !admin.config.admin.tree_browser {
            return Err((StatusCode::NOT_FOUND, "ironkeeper.treeBrowser is off"));
        }
        if listener.address.ip().is_loopback() && !names_loopback(&headers) {
            return Err((
                StatusCode::FORBIDDEN,
                "Open this page as localhost, or by its address",
            ));
        }
        let rules = &admin.config.rules;
        let caller = http::caller(peer, &headers, listener.trusts_forwarded_for);
        let mut credentials = Credentials::of_peer(caller);
        let header = headers.get(AUTHORIZATION).map(|it| it.as_bytes());
        if let Some(password) = header.and_then(|it| it.strip_prefix(b"digest ")) {
            let refusal = (StatusCode::UNAUTHORIZED, "Not authenticated");
            credentials
                .authenticate(rules, "digest", Some(password))
                .or(Err(refusal))?;
        }
        if !credentials.could_be_client(rules) {
            return Err((
                StatusCode::FORBIDDEN,
                "This server makes its clients authenticate",
            ));
        }
        let path = parameters.get("path").map_or(path::ROOT, String::as_str);
        let tree = admin
            .monitor
            .tree()
            .ok_or((StatusCode::SERVICE_UNAVAILABLE, NOT_SERVING))?;
        tree.query(|view| show(view, path, &credentials, rules))
            .unwrap_or_else(|cause| {
                tracing::error!("the tree browser cannot read a node: {cause}");
                Err((
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "It cannot be read; see the server's log",
                ))
            })
    };
    match admin.work(Effort::Listing, job).await {
        Ok(node) => respond(JSON, node.to_string()),
        Err((status, error)) => {
            (status, respond(JSON, json!({"error": error}).to_string())).into_response()
        }
    }
}

/// Another site could point its own name here, and have a browser on this machine read the tree.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority = headers
        .get(HOST)
        .and_then(|it| Authority::try_from(it.as_bytes()).ok());
    authority.is_some_and(|it| {
        it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn show(
    view: &View,
    path: &str,
    credentials: &Credentials,
    rules: &RequestRules,
) -> Result<Shown, Unloaded> {
    let Some(node) = view.node(path)? else {
        return Ok(Err((StatusCode::NOT_FOUND, "There is no such node")));
    };
    if credentials
        .check_acl(rules, node.acl(), Permissions::READ)
        .is_err()
    {
        return Ok(Err((
            StatusCode::FORBIDDEN,
            "Its ACL does not let you read it",
        )));
    }
    let (stat, children) = (node.stat(), view.children(path, node)?);
    let data = view.data(path, node)?.unwrap_or_default();
    let acl = credentials
        .visible_entries(rules, node.acl())
        .into_iter()
        .map(|entry| {
            let letters = entry.permissions.letters();
            format!("{}:{}:{letters}", entry.who.scheme(), entry.who.id())
        });
    Ok(Ok(json!({
        "children": Vec::from_iter(children.iter().take(MAX_CHILDREN)),
        "childCount": stat.num_children,
        "data": String::from_utf8_lossy(&data[..data.len().min(MAX_DATA_BYTES)]),
        "isCut": data.len() > MAX_DATA_BYTES,
        "bytes": stat.data_length,
        "version": stat.version,
        "changed": stat.mtime,
        "isEphemeral": stat.ephemeral_owner != 0,
        "acl": Vec::from_iter(acl),
    })))
}
