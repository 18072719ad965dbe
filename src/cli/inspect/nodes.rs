//! The views of a tree.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::ensure;
use jute::{AclEntry, Buffer, SessionId};
use serde_json::Value;

use super::options::Options;
use super::rows::{Row, RowWriter, as_text, data_field};
use crate::config::Config;
use crate::interop::Source;
use crate::tree::{self, Lifetime, Node, Records, path};

const LARGEST_DEPTH: usize = 3;

pub fn summary(source: &Source, config: &Config) -> anyhow::Result<Row> {
    let contents = source.contents(config)?;
    let summary = tree::summary(&*contents.tree)?;
    Ok(vec![
        ("source", source.describe().into()),
        ("zxid", as_text(summary.zxid)),
        ("accepted_epoch", contents.epochs.accepted.0.into()),
        ("current_epoch", contents.epochs.current.0.into()),
        ("digest", as_text(summary.digest)),
        ("nodes", summary.nodes.into()),
        ("ephemerals", summary.ephemerals.into()),
        ("sessions", tree::sessions(&*contents.tree)?.len().into()),
        ("bytes", summary.bytes.into()),
    ])
}

/// Visits the nodes at and below `root`, each with how far below it is.
fn walk_below(
    records: &dyn Records,
    root: &str,
    mut visit: impl FnMut(&str, usize, &Node, Buffer) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut is_found = false;
    tree::walk(records, |path, node, data| {
        let Some(depth) = path::lineage(path).position(|it| it == root) else {
            return Ok(());
        };
        is_found = true;
        visit(path, depth, node, data)
    })?;
    ensure!(is_found, "there is no node {root:?}");
    Ok(())
}

pub fn tree(records: &dyn Records, options: &Options, rows: &mut RowWriter) -> anyhow::Result<()> {
    walk_below(records, &options.path, |path, depth, node, data| {
        if options.depth.is_some_and(|limit| depth > limit) {
            return Ok(());
        }
        let stat = node.stat();
        let mut row = vec![
            ("path", path.into()),
            ("data_length", stat.data_length.into()),
            ("num_children", stat.num_children.into()),
            ("czxid", as_text(stat.czxid)),
            ("mzxid", as_text(stat.mzxid)),
            ("pzxid", as_text(stat.pzxid)),
            ("ctime", stat.ctime.into()),
            ("mtime", stat.mtime.into()),
            ("version", stat.version.into()),
            ("cversion", stat.cversion.into()),
            ("aversion", stat.aversion.into()),
            ("ephemeral_owner", as_text(SessionId(stat.ephemeral_owner))),
            ("acl", acl(node.acl().entries())),
        ];
        match node.lifetime() {
            Lifetime::Container => row.push(("container", true.into())),
            Lifetime::Ttl { ms } => row.push(("ttl_ms", ms.into())),
            Lifetime::Persistent | Lifetime::Ephemeral(_) => {}
        }
        row.extend(options.data.then(|| data_field(data)));
        Ok(rows.add(&row)?)
    })
}

/// An ACL as zkCli's `setAcl` takes it, but without password hashes.
pub fn acl(entries: &[AclEntry]) -> Value {
    let spell = |AclEntry { permissions, who }: &AclEntry| {
        let granted = permissions.letters();
        match (who.scheme(), who.id().split_once(':')) {
            ("digest", Some((user, _))) => format!("digest:{user}:x:{granted}"),
            (scheme, _) => format!("{scheme}:{}:{granted}", who.id()),
        }
    };
    entries.iter().map(spell).collect()
}

pub fn largest(
    records: &dyn Records,
    options: &Options,
    rows: &mut RowWriter,
) -> anyhow::Result<()> {
    let limit = options.depth.unwrap_or(LARGEST_DEPTH);
    // The smallest subtree is on top. A leaf competes at once, so that a wide level is not held.
    let mut best = BinaryHeap::new();
    let mut offer = |path: String, (bytes, nodes): (u64, u64)| {
        best.push((Reverse(bytes), path, nodes));
        if best.len() > options.top {
            best.pop();
        }
    };
    let mut parents = HashMap::<String, (u64, u64)>::new();
    walk_below(records, &options.path, |path, depth, node, data| {
        let bytes = (path.len() + data.map_or(0, <[u8]>::len)) as u64;
        if depth <= limit {
            match node.stat().num_children {
                0 => offer(path.into(), (bytes, 1)),
                _ => drop(parents.insert(path.into(), (0, 0))),
            }
        }
        for ancestor in path::lineage(path) {
            if let Some(total) = parents.get_mut(ancestor) {
                *total = (total.0 + bytes, total.1 + 1);
            }
        }
        Ok(())
    })?;
    for (path, total) in parents {
        offer(path, total);
    }
    for (Reverse(bytes), path, nodes) in best.into_sorted_vec() {
        rows.add(&vec![
            ("bytes", bytes.into()),
            ("nodes", nodes.into()),
            ("path", path.into()),
        ])?;
    }
    Ok(())
}

pub fn sessions(records: &dyn Records, rows: &mut RowWriter) -> anyhow::Result<()> {
    for (session, (timeout_ms, ephemerals)) in tree::sessions(records)? {
        rows.add(&vec![
            ("session", as_text(session)),
            ("timeout_ms", timeout_ms.into()),
            ("ephemerals", ephemerals.into()),
        ])?;
    }
    Ok(())
}
