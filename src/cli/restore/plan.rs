//! What a restore does to each node: it compares the wanted subtree with the live one.

use std::collections::{HashMap, HashSet};

use crate::tree::undo::Pair;
use crate::tree::{NodeImage, path};

/// The nodes that have been deleted since the moment, without their data.
pub type Deletions = HashMap<String, Vec<NodeImage>>;

/// They are unsigned, so that one which has wrapped is the higher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub version: u32,
    pub aversion: u32,
    /// The next sequence number.
    pub cversion: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Create,
    /// Sets the data or the ACL.
    Overwrite,
    /// Deletes a node and creates it again, which alone changes its kind or that of an ancestor.
    Replace,
    Delete,
    /// Changes nothing but counters.
    Raise,
    /// Leaves something newer. Only the node's sequence number may rise.
    Keep(Obstacle),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    NoOverwrite,
    /// A client's session owns this node, or one above or below it.
    Ephemeral,
}

#[derive(Debug)]
pub struct Step {
    pub path: String,
    pub action: Action,
    pub wanted: Option<NodeImage>,
    pub live: Option<NodeImage>,
    pub floors: Counters,
}

impl Step {
    /// The live node, unless another takes its place.
    pub fn surviving(&self) -> Option<&NodeImage> {
        self.live
            .as_ref()
            .filter(|_| self.action != Action::Replace)
    }
}

impl Counters {
    pub fn of(node: &NodeImage) -> Self {
        Self {
            version: node.stat.version.cast_unsigned(),
            aversion: node.stat.aversion.cast_unsigned(),
            cversion: node.stat.cversion.cast_unsigned(),
        }
    }

    /// What a node must reach, so that no value of a counter that is gone gets a second meaning.
    fn floors<'a>(wanted: &NodeImage, gone: impl IntoIterator<Item = &'a NodeImage>) -> Self {
        gone.into_iter().fold(Self::of(wanted), |floors, gone| {
            let (had, has_other_data) = (Self::of(gone), gone.stat.mzxid != wanted.stat.mzxid);
            let has_other_acl = !gone.has_acl_of(wanted);
            Self {
                version: (floors.version).max(had.version.saturating_add(has_other_data.into())),
                aversion: (floors.aversion).max(had.aversion.saturating_add(has_other_acl.into())),
                cversion: floors.cversion.max(had.cversion),
            }
        })
    }

    fn are_reached_by(self, live: &NodeImage) -> bool {
        let live = Self::of(live);
        live.version >= self.version
            && live.aversion >= self.aversion
            && live.cversion >= self.cversion
    }
}

pub struct Planner<'a> {
    deletions: &'a Deletions,
    may_overwrite: bool,
    /// The nodes that need a step, or would if an ancestor were replaced.
    differing: Vec<Pair<NodeImage, NodeImage>>,
    of_other_kind: HashSet<String>,
    /// The live ephemerals, and all their ancestors.
    owned: HashSet<String>,
}

impl<'a> Planner<'a> {
    pub fn new(deletions: &'a Deletions, may_overwrite: bool) -> Self {
        Self {
            deletions,
            may_overwrite,
            differing: Vec::new(),
            of_other_kind: HashSet::new(),
            owned: HashSet::new(),
        }
    }

    /// Takes the wanted and the live node of each path, parents first.
    pub fn add(&mut self, (path, wanted, live): Pair<NodeImage, NodeImage>) {
        let wanted = wanted.filter(|it| !it.is_ephemeral());
        if live.as_ref().is_some_and(NodeImage::is_ephemeral) {
            let _ = path::lineage(&path).all(|it| self.owned.insert(it.into()));
        }
        let differs = match (&wanted, &live) {
            (None, live) => live.as_ref().is_some_and(|it| !it.is_ephemeral()),
            (Some(_), None) => true,
            (Some(wanted), Some(live)) => {
                if wanted.lifetime() != live.lifetime() {
                    self.of_other_kind.insert(path.clone());
                }
                !is_same(&path, wanted, live)
                    || !self.floors(&path, wanted, None).are_reached_by(live)
                    || is_within(&self.of_other_kind, &path)
            }
        };
        self.differing
            .extend(differs.then_some((path, wanted, live)));
    }

    fn floors(&self, path: &str, wanted: &NodeImage, replaced: Option<&NodeImage>) -> Counters {
        // The server keeps a quota's usage, and nothing counts on the versions of these nodes.
        if path::is_below(path, path::SYSTEM) {
            return Counters::default();
        }
        let deleted = self.deletions.get(path).into_iter().flatten();
        Counters::floors(wanted, deleted.chain(replaced))
    }

    /// Each node comes before its descendants, and those before its next sibling.
    pub fn finish(mut self) -> Vec<Step> {
        let mut differing = std::mem::take(&mut self.differing);
        differing.sort_by(|left, right| left.0.split('/').cmp(right.0.split('/')));
        let (mut replaced, mut blocked, mut steps) = (HashSet::new(), HashSet::new(), Vec::new());
        for (path, wanted, live) in differing {
            let removal = match (self.owned.contains(&path), self.may_overwrite) {
                (true, _) => Err(Obstacle::Ephemeral),
                (false, false) => Err(Obstacle::NoOverwrite),
                (false, true) => Ok(()),
            };
            let action = match (&wanted, &live) {
                _ if is_within(&blocked, &path) => Action::Keep(Obstacle::Ephemeral),
                (None, _) => removal.map_or_else(Action::Keep, |()| Action::Delete),
                (_, None) => Action::Create,
                _ if is_within(&replaced, &path) => Action::Replace,
                _ if self.of_other_kind.contains(&path) => {
                    removal.map_or_else(Action::Keep, |()| Action::Replace)
                }
                (Some(wanted), Some(live)) if is_same(&path, wanted, live) => Action::Raise,
                _ if self.may_overwrite => Action::Overwrite,
                _ => Action::Keep(Obstacle::NoOverwrite),
            };
            let gone = live.as_ref().filter(|_| action == Action::Replace);
            let mut floors = wanted
                .as_ref()
                .map_or_else(Counters::default, |it| self.floors(&path, it, gone));
            if live.as_ref().is_some_and(NodeImage::is_ephemeral) {
                blocked.insert(path.clone());
                floors = Counters::default();
            } else if action == Action::Replace {
                replaced.insert(path.clone());
            }
            if action != Action::Raise || live.iter().any(|it| !floors.are_reached_by(it)) {
                steps.push(Step {
                    path,
                    action,
                    wanted,
                    live,
                    floors,
                });
            }
        }
        steps
    }

    /// The step for a node above the subtree: it is created if it is missing. If it has been created
    /// again since the moment, its sequence number rises past those of the children that come back.
    pub fn ancestor(&self, path: &str, wanted: NodeImage, live: Option<NodeImage>) -> Option<Step> {
        let mut floors = self.floors(path, &wanted, None);
        let action = match &live {
            None => Action::Create,
            Some(live) if Counters::of(live).cversion >= floors.cversion => return None,
            Some(_) => {
                (floors.version, floors.aversion) = (0, 0);
                Action::Raise
            }
        };
        Some(Step {
            path: path.into(),
            action,
            wanted: live.clone().or(Some(wanted)),
            live,
            floors,
        })
    }
}

fn is_same(path: &str, wanted: &NodeImage, live: &NodeImage) -> bool {
    path::counted_by(path).is_some() || wanted.has_contents_of(live)
}

fn is_within(roots: &HashSet<String>, path: &str) -> bool {
    !roots.is_empty() && path::lineage(path).any(|it| roots.contains(it))
}
