//! The paths of znodes.

use std::sync::Arc;

pub type Path = Arc<str>;

pub const ROOT: &str = "/";
pub const SYSTEM: &str = "/zookeeper";
pub const QUOTAS: &str = "/zookeeper/quota";
pub const CONFIG: &str = "/zookeeper/config";
/// The ends of the paths of a quota's two nodes.
pub const LIMITS: &str = "/zookeeper_limits";
pub const USAGE: &str = "/zookeeper_stats";

/// Java's `PathUtils.validatePath`.
pub fn is_valid(path: &str) -> bool {
    // Java tests UTF-16 units, so it refuses the surrogates of everything above U+FFFF too.
    let is_forbidden = |character| matches!(character, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    let Some(names) = path.strip_prefix('/') else {
        return false;
    };
    // A fold has no early exit, so the compiler vectorises it.
    let is_printable = names
        .bytes()
        .fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    let mut each = names.as_bytes().split(|byte| *byte == b'/');
    names.is_empty()
        || (each.all(|name| !matches!(name, b"" | b"." | b".."))
            && (is_printable || !names.contains(is_forbidden)))
}

/// The nodes that every tree has, and that nobody may delete.
pub fn is_reserved(path: &str) -> bool {
    matches!(path, ROOT | SYSTEM | QUOTAS | CONFIG)
}

/// The path whose quota has its limits in this node.
pub fn limited_by(path: &str) -> Option<&str> {
    quota_root(path, LIMITS)
}

/// The path whose quota has its usage in this node.
pub fn counted_by(path: &str) -> Option<&str> {
    quota_root(path, USAGE)
}

fn quota_root<'a>(path: &'a str, leaf: &str) -> Option<&'a str> {
    let root = path.strip_prefix(QUOTAS)?.strip_suffix(leaf)?;
    root.starts_with('/').then_some(root)
}

/// Java finds the root under the empty path as well.
pub fn resolve(path: &str) -> &str {
    if path.is_empty() { ROOT } else { path }
}

/// The parent and the name. The root, and anything without a slash, has neither.
pub fn split(path: &str) -> Option<(&str, &str)> {
    let slash = path.bytes().rposition(|byte| byte == b'/')?;
    (path != ROOT).then(|| (resolve(&path[..slash]), &path[slash + 1..]))
}

/// The path itself, then each ancestor up to the root.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| split(path).map(|(parent, _)| parent))
}

/// The members of an ordered set that are in a path's lineage, nearest first. `last_up_to` gives
/// the set's last member that is not after a path. A lookup of each ancestor would be quadratic.
pub fn lineage_among<'s>(
    path: &str,
    last_up_to: impl Fn(&str) -> Option<&'s str>,
) -> impl Iterator<Item = &str> {
    let mut lineage = lineage(path);
    std::iter::from_fn(move || {
        let mut ancestor = lineage.next()?;
        loop {
            let member = last_up_to(ancestor)?;
            if member == ancestor {
                return Some(ancestor);
            }
            // Any further ancestor in the set comes before this member, and so begins it too.
            let pairs = member.bytes().zip(ancestor.bytes());
            let shared = pairs.take_while(|(left, right)| left == right).count();
            ancestor = lineage.find(|further| further.len() <= shared)?;
        }
    })
}

pub fn is_below(path: &str, ancestor: &str) -> bool {
    let rest = path.strip_prefix(stem(ancestor));
    rest.is_some_and(|rest| rest.len() > 1 && rest.starts_with('/'))
}

pub fn is_within(path: &str, root: &str) -> bool {
    path == root || is_below(path, root)
}

pub fn child(parent: &str, name: &str) -> String {
    [stem(parent), "/", name].concat()
}

/// What the paths of a node's children hold before their last slash.
pub fn stem(path: &str) -> &str {
    if path == ROOT { "" } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validity_follows_zookeeper() {
        for path in ["/", "/a", "/a/b", "/...", "/a/.b", "/é/\u{f900}", "/ "] {
            assert!(is_valid(path), "{path:?}");
        }
        for path in [
            "",
            "a",
            "//",
            "/a/",
            "/a//b",
            "/.",
            "/a/../b",
            "/\0",
            "/\u{85}",
            "/😀",
            "/\u{fffd}",
        ] {
            assert!(!is_valid(path), "{path:?}");
        }
    }

    #[test]
    fn every_set_gives_its_part_of_a_lineage() {
        let paths = [
            "", "/", "/a", "/a b", "/a/b", "/a/b!", "/a/b/c", "/a/b/d", "/ab", "/é",
        ];
        for choice in 0..1 << paths.len() {
            let chosen = (0..paths.len()).filter(|index| choice >> index & 1 == 1);
            let set: Vec<_> = chosen.map(|index| paths[index]).collect();
            let last_up_to = |path: &str| set.iter().rfind(|it| **it <= path).copied();
            for path in &paths[1..] {
                let expected = lineage(path).filter(|it| set.contains(it));
                assert!(
                    lineage_among(path, last_up_to).eq(expected),
                    "{path} in {set:?}"
                );
            }
        }
    }

    #[test]
    fn depth_costs_no_lookups() {
        let (deep, lookups) = ("/a".repeat(100_000), std::cell::Cell::new(0));
        let last_up_to = |path: &str| {
            lookups.set(lookups.get() + 1);
            Some("/a").filter(|member| *member <= path)
        };
        assert!(lineage_among(&deep, last_up_to).eq(["/a"]));
        assert_eq!(lookups.get(), 3);
    }

    #[test]
    fn lineage_ends_at_the_root() {
        assert_eq!(lineage("/a/b").collect::<Vec<_>>(), ["/a/b", "/a", "/"]);
        assert!(is_below("/a/b", "/a") && is_below("/a", "/"));
        assert!(!is_below("/ab", "/a") && !is_below("/a", "/a") && !is_below("/", "/"));
    }
}
