//! When a restore sets a node's ACL. A multi cannot hold a `setACL`, so that comes before the node's
//! data or after it. Neither the newer data nor the older is ever readable by someone whom its own
//! ACL leaves out.

use jute::{AclEntry, Identity, Permissions};

use super::plan::{Action, Counters, Step};

pub struct AclChange<'a> {
    pub entries: Vec<AclEntry<'a>>,
    pub floor: u32,
    /// Whether only the version changes.
    pub keeps_acl: bool,
}

#[derive(Default)]
pub struct AclChanges<'a> {
    /// Before any data is written, and after all of it.
    pub first: Option<AclChange<'a>>,
    pub last: Option<AclChange<'a>>,
}

impl<'a> AclChanges<'a> {
    pub fn of(step: &'a Step) -> Self {
        let (Some(wanted), false) = (&step.wanted, matches!(step.action, Action::Keep(_))) else {
            return Self::default();
        };
        let other = step.surviving().filter(|it| !it.has_acl_of(wanted));
        let change = AclChange {
            // A server compares the entries in their order.
            entries: step
                .surviving()
                .filter(|_| other.is_none())
                .unwrap_or(wanted)
                .acl_entries(),
            floor: step.floors.aversion,
            keeps_acl: other.is_none(),
        };
        let (first, last) = match other.map(|it| (it, it.acl_entries())) {
            None => {
                let aversion = step.surviving().map_or(0, |it| Counters::of(it).aversion);
                (None, (aversion < change.floor).then_some(change))
            }
            Some((live, _)) if live.data == wanted.data => (Some(change), None),
            Some((_, live)) if has_readers_of(&live, &change.entries) => (Some(change), None),
            Some((_, live)) if has_readers_of(&change.entries, &live) => (None, Some(change)),
            Some((_, live)) => (Some(for_readers_of(&live, &change)), Some(change)),
        };
        Self { first, last }
    }
}

/// The change, but without READ for anyone whom the live ACL leaves out.
fn for_readers_of<'a>(live: &[AclEntry], change: &AclChange<'a>) -> AclChange<'a> {
    let mut entries = change.entries.clone();
    for entry in &mut entries {
        if !has_readers_of(live, std::slice::from_ref(entry)) {
            entry.permissions.0 &= !Permissions::READ.0;
        }
    }
    AclChange {
        entries,
        floor: 0,
        keeps_acl: false,
    }
}

/// Whether the one ACL lets everyone read whom the other does.
fn has_readers_of(acl: &[AclEntry], other: &[AclEntry]) -> bool {
    let reads = |it: &&AclEntry| it.permissions.intersects(Permissions::READ);
    let admits = |who: &Identity| {
        (acl.iter().filter(reads)).any(|it| it.who == *who || it.who == Identity::ANYONE)
    };
    other.iter().filter(reads).all(|it| admits(&it.who))
}
