//! Reads the wanted subtree, the live one and what has been deleted in between, and plans the steps.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use jute::{AclEntry, Encode};
use tracing::warn;

use super::plan::{Action, Deletions, Planner, Step};
use crate::cli::history::Past;
use crate::store::Scan;
use crate::tree::undo::pairs;
use crate::tree::{NodeImage, Subtree, path};

pub struct Comparison<'a> {
    pub wanted: &'a mut Past,
    pub live: &'a mut Past,
    pub may_overwrite: bool,
}

impl Comparison<'_> {
    /// The steps that make `to` what `from` was, and then those for its quotas.
    pub fn steps(&mut self, from: &str, to: &str) -> Result<Vec<Step>> {
        let is_quota = |it: &str| it == path::QUOTAS || path::is_below(it, path::QUOTAS);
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
        Ok(steps)
    }

    /// `None` if there is nothing to put back or to take away.
    fn steps_of(&mut self, from: &str, to: &str) -> Result<Option<Vec<Step>>> {
        let (source, target) = (Subtree::whole(from), Subtree::whole(to));
        let has_root = self.wanted.rewind(&source)?.node(from)?.is_some();
        if !has_root && (from != to || self.live.tree.node(to)?.is_none()) {
            return Ok(None);
        }
        let (deletions, is_complete) = self.deletions(&target)?;
        let mut planner = Planner::new(&deletions, self.may_overwrite);
        let is_left_out = |root: &str, path: &str| !is_system(root) && is_system(path);
        let wanted = self
            .wanted
            .tree
            .nodes(&source)
            .filter_ok(|it| !is_left_out(from, &it.0));
        let wanted = wanted.map_ok(|(path, node)| (moved(&path, from, to), node));
        for pair in pairs(wanted, self.live.tree.nodes(&target)) {
            let pair = pair?;
            if !is_left_out(to, &pair.0) {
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
        let is_unsure = |it: &&Step| it.floors.cversion > 0 && !deletions.contains_key(&it.path);
        let mut created = steps.iter().filter(|it| it.action == Action::Create);
        if let (false, true, Some(step)) = (is_complete, from == to, created.find(is_unsure)) {
            warn!(
                "the history does not show how {:?} was deleted, so the sequence numbers that it \
                 and such nodes gave after zxid {} may come again",
                step.path, self.wanted.tree.zxid
            );
        }
        Ok(Some(steps))
    }

    /// Also says whether the history reaches back to the wanted tree.
    fn deletions(&mut self, subtree: &Subtree) -> Result<(Deletions, bool)> {
        let (since, now, mut deletions) =
            (self.wanted.tree.zxid, self.live.stored, Deletions::new());
        let history = self
            .live
            .history
            .as_mut()
            .context("the server has a history")?;
        let earliest = history.earliest(now).map_or(now, |it| it.zxid);
        // A backup with a later zxid is another ensemble's.
        let after = if since <= now {
            since.max(earliest)
        } else {
            earliest
        };
        let mut scan = Scan::new(subtree, after, now);
        scan.with_values = false;
        history.for_each(scan, |record| {
            if let Some(stat) = record.undo.deleted().map(|it| it.stat) {
                deletions.entry(record.path).or_default().push(stat);
            }
        })?;
        Ok((deletions, after == since))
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
                Some(live) if !is_in_place || live.stat.czxid <= self.wanted.tree.zxid => break,
                _ if is_in_place => self.wanted.rewind(&alone)?.node(path)?,
                _ if is_system(path) => Some(NodeImage {
                    acl: [AclEntry::OPEN].to_bytes().into(),
                    ..NodeImage::default()
                }),
                _ => bail!("there is no node {path:?} to restore into. Create it first"),
            };
            let wanted = wanted.with_context(|| format!("the source lacks {path:?}"))?;
            let (deletions, _) = self.deletions(&alone)?;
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
    path == path::SYSTEM || path::is_below(path, path::SYSTEM)
}

fn moved(path: &str, from: &str, to: &str) -> String {
    let below = &path::stem(path)[path::stem(from).len()..];
    path::resolve(&[path::stem(to), below].concat()).into()
}
