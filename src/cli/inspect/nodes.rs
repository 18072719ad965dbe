//! The views of a tree.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::ensure;

use super::options::Options;
use crate::admin::stat_fields;
use crate::cli::history::Past;
use crate::cli::rows::{Row, RowWriter, acl, as_text, data_field};
use crate::interop::Source;
use crate::tree::undo::PastTree;
use crate::tree::{Lifetime, NodeImage, Subtree, path};

const LARGEST_DEPTH: usize = 3;

pub fn summary(source: &Source, past: &Past) -> anyhow::Result<Row> {
    let (summary, epochs) = (past.tree.summary()?, past.contents.epochs);
    let (accepted, current) = match past.history {
        Some(_) => (summary.zxid.epoch(), summary.zxid.epoch()),
        None => (epochs.accepted, epochs.current),
    };
    Ok(vec![
        ("source", source.describe().into()),
        ("zxid", as_text(summary.zxid)),
        ("accepted_epoch", accepted.0.into()),
        ("current_epoch", current.0.into()),
        ("digest", as_text(summary.digest)),
        ("nodes", summary.nodes.into()),
        ("ephemerals", summary.ephemerals.into()),
        ("sessions", past.tree.sessions()?.len().into()),
        ("bytes", summary.bytes.into()),
    ])
}

fn walk(
    tree: &PastTree,
    subtree: &Subtree,
    mut visit: impl FnMut(&str, &NodeImage) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let root = &subtree.root;
    ensure!(tree.node(root)?.is_some(), "there is no node {root:?}");
    for listed in tree.nodes(subtree) {
        let (path, node) = listed?;
        visit(&path, &node)?;
    }
    Ok(())
}

pub fn tree(
    tree: &PastTree,
    subtree: &Subtree,
    options: &Options,
    rows: &mut RowWriter,
) -> anyhow::Result<()> {
    walk(tree, subtree, |path, node| {
        let mut row = vec![("path", path.into())];
        row.extend(stat_fields(&node.client_stat()));
        row.push(("acl", acl(&node.acl_entries())));
        match node.lifetime() {
            Lifetime::Container => row.push(("container", true.into())),
            Lifetime::Ttl { ms } => row.push(("ttl_ms", ms.into())),
            Lifetime::Persistent | Lifetime::Ephemeral(_) => {}
        }
        row.extend(options.data.then(|| data_field(node.data.as_deref())));
        Ok(rows.add(&row)?)
    })
}

pub fn largest(
    tree: &PastTree,
    subtree: &Subtree,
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
    walk(tree, subtree, |path, node| {
        let bytes = (path.len() + node.data_length()) as u64;
        if subtree.level_of(path).is_some_and(|it| it <= limit) {
            match node.children {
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

pub fn sessions(tree: &PastTree, rows: &mut RowWriter) -> anyhow::Result<()> {
    let mut owned = tree.ephemerals()?;
    for (session, timeout_ms) in tree.sessions()? {
        let ephemerals = owned.remove(&session).unwrap_or_default();
        rows.add(&vec![
            ("session", as_text(session)),
            ("timeout_ms", timeout_ms.into()),
            ("ephemerals", ephemerals.into()),
        ])?;
    }
    Ok(())
}
