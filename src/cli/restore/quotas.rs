//! Keeps a restore from nesting quotas. A node counts only against the nearest quota, so one that
//! came back within another would lift that one's limits.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

use super::plan::{Action, Step};
use crate::tree::path;

/// Drops the steps that create such quotas, and returns their roots. `live` has the present roots.
pub fn leave_out_nested(steps: &mut Vec<Step>, mut live: BTreeSet<String>) -> Vec<String> {
    let roots_with = |action| {
        let steps = steps.iter().filter(move |it| it.action == action);
        steps.filter_map(|it| path::limited_by(&it.path))
    };
    for root in roots_with(Action::Delete) {
        live.remove(root);
    }
    let is_nested = |root: &&str| {
        let below = format!("{}/", path::stem(root));
        let next = live.range(below.clone()..).next();
        let last_up_to = |path: &str| {
            Some(
                &**live
                    .range::<str, _>((Unbounded, Included(path)))
                    .next_back()?,
            )
        };
        next.is_some_and(|it| it.starts_with(&below))
            || path::lineage_among(root, last_up_to).next().is_some()
    };
    let nested = Vec::from_iter(
        roots_with(Action::Create)
            .filter(is_nested)
            .map(String::from),
    );

    // The parents of those quota nodes come back only if something else needs them.
    let (mut unwanted, mut needed) = (BTreeSet::new(), BTreeSet::new());
    for root in &nested {
        for name in [path::LIMITS, path::USAGE] {
            let node = [path::QUOTAS, path::stem(root), name].concat();
            unwanted.extend(path::lineage(&node).map(String::from));
        }
    }
    if !nested.is_empty() {
        let kept = steps.iter().filter(|it| !unwanted.contains(&it.path));
        needed.extend(kept.flat_map(|it| path::lineage(&it.path).map(String::from)));
    }
    steps.retain(|it| {
        it.action != Action::Create || !unwanted.contains(&it.path) || needed.contains(&it.path)
    });
    nested
}
