//! One node for the tree browser, as a client with the caller's address and password may see it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Query, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use jute::{AclEntry, Decode, Permissions};
use serde_json::{Value, json};

use crate::admin::{Admin, Cost, NOT_SERVING, http};
use crate::config::RequestRules;
use crate::tree::{Credentials, NameList, Node, Unloaded, View, path};

const MAX_CHILDREN: usize = 500;
const MAX_DATA_BYTES: usize = 64 << 10;

type Refusal = (StatusCode, &'static str);

/// Shared values, which are formatted outside the tree's lock.
struct FoundNode {
    node: Node,
    data: Option<Arc<[u8]>>,
    children: NameList,
}

/// The port that the page is served on.
#[derive(Clone, Copy)]
pub struct HttpListener {
    pub address: SocketAddr,
    pub trusts_forwarded_for: bool,
}

pub async fn node(
    State(admin): State<Arc<Admin>>,
    Extension(listener): Extension<HttpListener>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(parameters): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let job = move |admin: &Admin| {
        if !admin.config.admin.tree_browser {
            return Err((StatusCode::NOT_FOUND, "ironkeeper.treeBrowser is off"));
        }
        if listener.address.ip().is_loopback() && !names_loopback(&headers) {
            return forbidden("Open this page as localhost, or by its address");
        }
        let rules = &admin.config.rules;
        let caller = http::caller(peer, &headers, listener.trusts_forwarded_for);
        let mut credentials = Credentials::of_peer(caller);
        let header = headers.get(AUTHORIZATION).map(|it| it.as_bytes());
        if let Some(password) = header.and_then(|it| it.strip_prefix(b"digest ")) {
            let authenticated = credentials.authenticate(rules, "digest", Some(password));
            authenticated.or(Err((StatusCode::UNAUTHORIZED, "Not authenticated")))?;
        }
        if !credentials.could_be_client(rules) {
            return forbidden("This server makes its clients authenticate");
        }
        let path = parameters.get("path").map_or(path::ROOT, String::as_str);
        let Some(tree) = admin.monitor.tree() else {
            return Err((StatusCode::SERVICE_UNAVAILABLE, NOT_SERVING));
        };
        let node = tree.query(|view| find(view, path, &credentials, rules));
        let node = node.map(|found| found.map(|it| show(&it, &credentials, rules)));
        node.unwrap_or_else(|cause| {
            tracing::error!("the tree browser cannot read a node: {cause}");
            let message = "It cannot be read; see the server's log";
            Err((StatusCode::INTERNAL_SERVER_ERROR, message))
        })
    };
    let node = admin.run_blocking(Cost::Listing, job).await.map(Json);
    node.map_err(|(status, error)| (status, Json(json!({"error": error}))))
}

fn forbidden<T>(message: &'static str) -> Result<T, Refusal> {
    Err((StatusCode::FORBIDDEN, message))
}

/// Another site could point its own name here, and have a browser on this machine read the tree.
fn names_loopback(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST);
    let authority = host.and_then(|it| Authority::try_from(it.as_bytes()).ok());
    authority.is_some_and(|it| {
        it.host() == "localhost" || it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn find(
    view: &View,
    path: &str,
    credentials: &Credentials,
    rules: &RequestRules,
) -> Result<Result<FoundNode, Refusal>, Unloaded> {
    let Some(node) = view.node(path)? else {
        return Ok(Err((StatusCode::NOT_FOUND, "There is no such node")));
    };
    let may_read = credentials.check_acl(rules, node.acl(), Permissions::READ);
    if may_read.is_err() {
        return Ok(forbidden("Its ACL does not let you read it"));
    }
    Ok(Ok(FoundNode {
        node: node.clone(),
        children: view.children(path, node)?.into_owned(),
        data: view.data(path, node)?.map(Into::into),
    }))
}

fn show(found: &FoundNode, credentials: &Credentials, rules: &RequestRules) -> Value {
    let FoundNode { node, children, .. } = found;
    let (stat, data) = (node.stat(), found.data.as_deref().unwrap_or_default());
    let acl = credentials.visible_acl(rules, node.acl());
    let acl = Vec::<AclEntry>::decode(&acl).expect("our own list");
    let acl = acl.iter().map(|entry| {
        let letters = entry.permissions.letters();
        format!("{}:{}:{letters}", entry.who.scheme(), entry.who.id())
    });
    json!({
        "children": Vec::from_iter(children.iter().take(MAX_CHILDREN)),
        "childCount": stat.num_children,
        "data": String::from_utf8_lossy(&data[..data.len().min(MAX_DATA_BYTES)]),
        "isCut": data.len() > MAX_DATA_BYTES,
        "bytes": stat.data_length,
        "version": stat.version,
        "changed": stat.mtime,
        "isEphemeral": stat.ephemeral_owner != 0,
        "acl": Vec::from_iter(acl),
    })
}
