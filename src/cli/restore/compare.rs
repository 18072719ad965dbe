//! Reads the wanted subtree, the live one and what has been deleted in between, and plans the steps.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use jute::{AclEntry, Encode};
use serde::Serialize;

use super::plan::{Action, Deletions, Planner, Step};
use super::quotas;
use crate::cli::history::Past;
use crate::store::Scan;
use crate::tree::undo::pairs;
use crate::tree::{NodeImage, Subtree, path};

pub struct Comparison<'a> {
    pub wanted: &'a mut Past,
    pub live: &'a mut Past,
    pub may_overwrite: bool,
    /// A backup may be older than the history, or another ensemble's.
    pub is_backup: bool,
    pub findings: Findings,
}

#[derive(Default, Serialize)]
pub struct Findings {
    /// They were in the subtree, and do not come back.
    pub ephemerals_left_out: usize,
    /// The roots of the quotas that do not come back, since there is one above or below now.
    pub nested_quotas_left_out: Vec<String>,
    /// Whether the history lacks a part of the time since the backup, and so perhaps some counters.
    pub has_unknown_counters: bool,
}

impl Comparison<'_> {
    /// The steps that make `to` what `from` was, and then those for its quotas.
    pub fn steps(&mut self, from: &str, to: &str) -> Result<Vec<Step>> {
        let is_quota = |it: &str| path::is_within(it, path::QUOTAS);
        for root in [from, to].into_iter().filter(|it| !is_quota(it)) {
            ensure!(
                !is_system(root),
                "{root:?} is the server's own, and cannot be restored"
            );
        }
        ensure!(
            is_quota(from) == is_quota(to),
            "a quota can be restored only as a quota"
        );
        let mut steps = self.steps_of(from, to)?.with_context(|| {
            format!(
                "there was no node {from:?} at zxid {}",
                self.wanted.tree.zxid
            )
        })?;
        if !is_quota(from) {
            let [from, to] = [from, to].map(|it| [path::QUOTAS, path::stem(it)].concat());
            steps.extend(self.steps_of(&from, &to)?.into_iter().flatten());
        }
        let live = self.live_quota_roots()?;
        self.findings.nested_quotas_left_out = quotas::leave_out_nested(&mut steps, live);
        Ok(steps)
    }

    fn live_quota_roots(&self) -> Result<BTreeSet<String>> {
        let quotas = Subtree::whole(path::QUOTAS);
        let nodes = self.live.tree.nodes(&quotas);
        let roots = nodes.filter_map_ok(|it| path::limited_by(&it.0).map(String::from));
        Ok(roots.try_collect()?)
    }

    /// `None` if there is nothing to put back or to take away.
    fn steps_of(&mut self, from: &str, to: &str) -> Result<Option<Vec<Step>>> {
        let (source, target) = (Subtree::whole(from), Subtree::whole(to));
        let has_root = self.wanted.rewind(&source)?.node(from)?.is_some();
        if !has_root && (from != to || self.live.tree.node(to)?.is_none()) {
            return Ok(None);
        }
        let deletions = self.deletions(&target)?;
        let mut planner = Planner::new(&deletions, self.may_overwrite);
        let is_servers = |root: &str, path: &str| !is_system(root) && is_system(path);
        let wanted = self
            .wanted
            .tree
            .nodes(&source)
            .filter_ok(|it| !is_servers(from, &it.0));
        let wanted = wanted.map_ok(|(path, node)| (moved(&path, from, to), node));
        for pair in pairs(wanted, self.live.tree.nodes(&target)) {
            let pair = pair?;
            if !is_servers(to, &pair.0) {
                let is_left_out = pair.2.is_none() && pair.1.iter().any(NodeImage::is_ephemeral);
                self.findings.ephemerals_left_out += usize::from(is_left_out);
                planner.add(pair);
            }
        }
        let mut steps = planner.finish();
        if steps
            .first()
            .is_some_and(|it| it.path == to && it.action == Action::Create)
        {
            steps.splice(..0, self.ancestors(to, from == to)?);
        }
        Ok(Some(steps))
    }

    fn deletions(&mut self, subtree: &Subtree) -> Result<Deletions> {
        let (mut since, now) = (self.wanted.tree.zxid, self.live.stored);
        let history = self.live.history.as_mut().expect("a server has one");
        let earliest = history.earliest(now).map_or(now, |it| it.zxid);
        if self.is_backup && !(earliest..=now).contains(&since) {
            (since, self.findings.has_unknown_counters) = (earliest, true);
        }
        let (mut scan, mut deletions) = (Scan::new(subtree, since, now), Deletions::new());
        scan.with_data = false;
        history.for_each(scan, |record| {
            if let Some(node) = record.undo.deleted() {
                deletions.entry(record.path).or_default().push(node.clone());
            }
        })?;
        Ok(deletions)
    }

    /// The steps for what is above a root that comes back, highest first.
    fn ancestors(&mut self, root: &str, is_in_place: bool) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for path in path::lineage(root).skip(1) {
            let (live, alone) = (self.live.tree.node(path)?, Subtree::node(path));
            ensure!(
                !live.iter().any(NodeImage::is_ephemeral),
                "{path:?} is an ephemeral now"
            );
            let is_missing = live.is_none();
            let wanted = match &live {
                Some(live)
                    if !is_in_place
                        || (!self.is_backup && live.stat.czxid <= self.wanted.tree.zxid) =>
                {
                    break;
                }
                _ if is_in_place => self.wanted.rewind(&alone)?.node(path)?,
                _ if is_system(path) => Some(NodeImage {
                    acl: [AclEntry::OPEN].to_bytes().into(),
                    ..NodeImage::default()
                }),
                _ => bail!("there is no node {path:?} to restore into. Create it first"),
            };
            let wanted = wanted.with_context(|| format!("the source lacks {path:?}"))?;
            let deletions = self.deletions(&alone)?;
            steps.extend(Planner::new(&deletions, false).ancestor(path, wanted, live));
            if !is_missing {
                break;
            }
        }
        steps.reverse();
        Ok(steps)
    }
}

fn is_system(path: &str) -> bool {
    path::is_within(path, path::SYSTEM)
}

fn moved(path: &str, from: &str, to: &str) -> String {
    let below = &path::stem(path)[path::stem(from).len()..];
    path::resolve(&[path::stem(to), below].concat()).into()
}
