//! What `verify` has found, and how the members' hashes decide who is wrong.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::admin::Hex;
use crate::tree::Fingerprint;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VerifyReport {
    /// `None` if no member has opened its tree.
    pub zxid: Option<Hex>,
    pub members: Vec<MemberVerdict>,
    pub differences: Vec<Difference>,
    /// Whether more may differ than is listed.
    pub is_truncated: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberVerdict {
    pub id: i64,
    pub result: MemberResult,
    pub nodes: Option<u64>,
    /// Why the member is not verified, or what is damaged.
    pub reason: Option<String>,
}

/// The worst comes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberResult {
    Verified,
    NotVerified,
    Damaged,
    /// The trees differ, and no majority says which is right.
    Undecided,
    Differs,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub path: String,
    /// How the node on `servers` differs from the one on `against`.
    pub what: Vec<Aspect>,
    pub servers: Vec<i64>,
    pub against: Vec<i64>,
    /// Whether `against` is a majority of the members that were compared.
    pub is_decided: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aspect {
    Data,
    Acl,
    Stat,
    Missing,
    Extra,
}

/// The members that have the same value, with the largest group first. Also says whether that
/// group is a majority.
fn group_by_value<T: PartialEq>(
    values: impl ExactSizeIterator<Item = (i64, T)>,
) -> (Vec<(T, Vec<i64>)>, bool) {
    let (count, mut groups) = (values.len(), Vec::<(T, Vec<i64>)>::new());
    for (id, value) in values {
        match groups.iter_mut().find(|it| it.0 == value) {
            Some((_, ids)) => ids.push(id),
            None => groups.push((value, vec![id])),
        }
    }
    groups.sort_by_key(|(_, ids)| std::cmp::Reverse(ids.len()));
    let has_majority = groups.first().is_some_and(|(_, ids)| 2 * ids.len() > count);
    (groups, has_majority)
}

/// Compares the members' entries of the same buckets. The result is in the order of the paths.
pub fn differences(listed: &BTreeMap<i64, Vec<Fingerprint>>) -> Vec<Difference> {
    let entries = listed.iter();
    let entries =
        entries.flat_map(|(member, all)| all.iter().map(move |it| ((it.id, *member), it)));
    let entries = BTreeMap::from_iter(entries);
    let mut found = Vec::new();
    for (path, id) in BTreeSet::from_iter(entries.values().map(|it| (&it.name, it.id))) {
        let of_member = |member: &i64| (*member, entries.get(&(id, *member)).copied());
        let (groups, is_decided) = group_by_value(listed.keys().map(of_member));
        let (theirs, against) = &groups[0];
        found.extend(groups[1..].iter().map(|(own, servers)| Difference {
            path: path.clone(),
            what: aspects(*own, *theirs),
            servers: servers.clone(),
            against: against.clone(),
            is_decided,
        }));
    }
    found
}

fn aspects(own: Option<&Fingerprint>, theirs: Option<&Fingerprint>) -> Vec<Aspect> {
    let Some((own, theirs)) = own.zip(theirs) else {
        return vec![own.map_or(Aspect::Missing, |_| Aspect::Extra)];
    };
    let all = [
        (own.data != theirs.data).then_some(Aspect::Data),
        (own.acl != theirs.acl).then_some(Aspect::Acl),
        (own.stat != theirs.stat).then_some(Aspect::Stat),
    ];
    all.into_iter().flatten().collect()
}

/// Judges each member by the sums of its whole tree. Where no majority has the same, the paths may
/// still decide, if all that differ are listed.
pub fn judge(
    sums: &BTreeMap<i64, Vec<u64>>,
    differences: &[Difference],
    is_truncated: bool,
) -> BTreeMap<i64, MemberResult> {
    let (groups, has_majority) = group_by_value(sums.iter().map(|(id, sums)| (*id, sums)));
    let is_explained =
        !is_truncated && !differences.is_empty() && differences.iter().all(|it| it.is_decided);
    let result = |id: &i64| {
        let is_outvoted = |it: &Difference| it.is_decided && it.servers.contains(id);
        match has_majority {
            true if groups[0].1.contains(id) => MemberResult::Verified,
            true => MemberResult::Differs,
            false if differences.iter().any(is_outvoted) => MemberResult::Differs,
            false if is_explained => MemberResult::Verified,
            false => MemberResult::Undecided,
        }
    };
    sums.keys().map(|id| (*id, result(id))).collect()
}

#[cfg(test)]
mod tests {
    use super::MemberResult::*;
    use super::*;

    /// Each member has the nodes `/0`, `/1` and so on, with these hashes of their data.
    fn compare(members: &[[u64; 2]]) -> (Vec<Difference>, Vec<MemberResult>) {
        let node = |(id, data): (u64, u64)| Fingerprint {
            id,
            name: format!("/{id}"),
            data,
            acl: 0,
            stat: 0,
        };
        let numbered = || (1..).zip(members);
        let listed = numbered().map(|(id, it)| (id, (0..).zip(*it).map(node).collect()));
        let found = differences(&listed.collect());
        let sums = numbered().map(|(id, it)| (id, it.to_vec())).collect();
        let results = judge(&sums, &found, false).into_values().collect();
        (found, results)
    }

    #[test]
    fn two_members_that_are_wrong_in_different_places_are_both_named() {
        let (found, results) = compare(&[[9, 1], [1, 1], [1, 9]]);
        assert_eq!(results, [Differs, Verified, Differs]);
        let named = Vec::from_iter(found.iter().map(|it| (&*it.path, &*it.servers)));
        assert_eq!(named, [("/0", &[1][..]), ("/1", &[3])]);
    }

    #[test]
    fn half_of_the_members_decide_nothing() {
        let (found, results) = compare(&[[1, 1], [1, 1], [1, 9], [1, 9]]);
        assert_eq!(results, [Undecided; 4]);
        assert!(found.len() == 1 && !found[0].is_decided);
    }
}
