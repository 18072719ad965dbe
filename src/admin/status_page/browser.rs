//! One node for the tree browser, if its visitor may read it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use jute::{AclEntry, Decode, Permissions};
use serde::Deserialize;
use serde_json::{Value, json};

use super::visitor::{Refusal, Visitor};
use crate::admin::{Admin, Cost, stat_json};
use crate::tree::{NameList, Node, Unloaded, View, path, spell_without_hash};

const PAGE_SIZE: usize = 200;

#[derive(Deserialize)]
pub struct NodeQuery {
    #[serde(default)]
    path: String,
    /// Text that a child's name must contain.
    #[serde(default)]
    filter: String,
    #[serde(default)]
    offset: usize,
}

#[derive(Deserialize)]
pub struct DataQuery {
    #[serde(default)]
    path: String,
    /// In bytes.
    limit: Option<usize>,
}

/// The stat, the ACL and one page of the children.
pub async fn node(
    State(admin): State<Arc<Admin>>,
    Query(query): Query<NodeQuery>,
    visitor: Visitor,
) -> Result<Json<Value>, Refusal> {
    let job = move |admin: &Admin| {
        let path = path::resolve(&query.path);
        // Both copies share their contents, which are formatted outside the tree's lock.
        let (node, children) = read(admin, &visitor, path, |view, node| {
            Ok((node.clone(), view.children(path, node)?.into_owned()))
        })?;
        let acl = (visitor.credentials).visible_acl(&admin.config.rules, node.acl());
        let acl = Vec::<AclEntry>::decode(&acl).expect("our own list");
        // Even an administrator's screen shows no password's hash.
        let acl = acl.iter().map(spell_without_hash);
        Ok(Json(json!({
            "stat": stat_json(&node.stat()),
            "acl": Vec::from_iter(acl),
            "children": page(&children, &query.filter, query.offset),
        })))
    };
    admin.run_blocking(Cost::Listing, job).await
}

/// Clients choose these bytes, so a browser must save them and never show them as a page.
pub async fn data(
    State(admin): State<Arc<Admin>>,
    Query(DataQuery { path, limit }): Query<DataQuery>,
    visitor: Visitor,
) -> Result<impl IntoResponse, Refusal> {
    let job = move |admin: &Admin| {
        let path = path::resolve(&path);
        read(admin, &visitor, path, |view, node| {
            let data = view.data(path, node)?.unwrap_or_default();
            Ok(data[..data.len().min(limit.unwrap_or(usize::MAX))].to_vec())
        })
    };
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment; filename=\"znode.bin\""),
    ];
    Ok((headers, admin.run_blocking(Cost::Listing, job).await?))
}

/// The page asks each second, so what the read has loaded stays in the cache.
fn read<T>(
    admin: &Admin,
    Visitor { credentials, tree }: &Visitor,
    path: &str,
    take: impl Fn(&View, &Node) -> Result<T, Unloaded>,
) -> Result<T, Refusal> {
    if !admin.config.admin.tree_browser {
        let reason = "ironkeeper.treeBrowser is off";
        return Err(Refusal(StatusCode::NOT_FOUND, reason));
    }
    let check = |it: &Node| credentials.check_acl(&admin.config.rules, it.acl(), Permissions::READ);
    let refuse = |status, reason| Ok(Err(Refusal(status, reason)));
    tree.query_and_cache(|view| match view.node(path)? {
        Some(node) if check(node).is_ok() => take(view, node).map(Ok),
        Some(_) => refuse(StatusCode::FORBIDDEN, "Its ACL does not let you read it"),
        None => refuse(StatusCode::NOT_FOUND, "There is no such node"),
    })?
}

/// An offset past the end gives the last page, since a queue may shrink while it is on show.
fn page(children: &NameList, filter: &str, offset: usize) -> Value {
    let matches = || children.iter().filter(|name| name.contains(filter));
    let matching = match filter {
        "" => children.len(),
        _ => matches().count(),
    };
    let offset = match offset < matching {
        true => offset,
        false => matching.saturating_sub(1) / PAGE_SIZE * PAGE_SIZE,
    };
    let names = Vec::from_iter(matches().skip(offset).take(PAGE_SIZE));
    json!({"names": names, "offset": offset, "matching": matching, "pageSize": PAGE_SIZE})
}
