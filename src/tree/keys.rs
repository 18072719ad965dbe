//! The keys of the tree's records. `docs/storage.md` describes the values.
//!
//! A node's key is its parent's path, a zero byte and its name. So siblings are adjacent, and a
//! scan meets every parent before its children.

use jute::SessionId;

use super::{StorageError, path};

pub type RecordKey = Vec<u8>;

pub const ACLS: &[u8] = b"a";
pub const DATA: &[u8] = b"d";
pub const EPHEMERALS: &[u8] = b"e";
pub const SUMMARY: &[u8] = b"m";
pub const NODES: &[u8] = b"n";
/// The paths that have a quota.
pub const QUOTAS: &[u8] = b"q";
/// Containers and TTL nodes.
pub const REAPABLE: &[u8] = b"r";
pub const SESSIONS: &[u8] = b"s";

pub fn node(path: &str) -> RecordKey {
    node_parts(path).concat()
}

pub fn node_parts(path: &str) -> [&[u8]; 4] {
    match path::split(path) {
        Some((parent, name)) => [NODES, path::stem(parent).as_bytes(), b"\0", name.as_bytes()],
        None => [NODES, b"", b"", b""],
    }
}

/// The valid path, if there is one, for which [`node`] gives exactly this key.
pub fn read_node<'a>(key: &[u8], path: &'a mut String) -> Option<&'a str> {
    let text = str::from_utf8(key.strip_prefix(NODES)?).ok()?;
    if text.is_empty() {
        return Some(path::ROOT);
    }
    let (parent, name) = text.rsplit_once('\0')?;
    path.clear();
    path.extend([parent, "/", name]);
    (!name.is_empty() && !name.contains('/') && path::is_valid(path)).then_some(path)
}

pub fn path_of_node(key: &[u8]) -> Result<String, StorageError> {
    Ok(path::resolve(text_after(NODES, key)?).replace('\0', "/"))
}

/// The prefix that a child's name follows.
pub fn children(path: &str) -> RecordKey {
    [NODES, path::stem(path).as_bytes(), b"\0"].concat()
}

/// The prefixes of the children, and of everything further down.
pub fn descendants(path: &str) -> [RecordKey; 2] {
    [b"\0", b"/"].map(|end| [NODES, path::stem(path).as_bytes(), end].concat())
}

/// Data that is too long to be kept with its node.
pub fn data(path: &str) -> RecordKey {
    member(DATA, path)
}

/// The prefix that the paths of a session's ephemerals follow.
pub fn ephemerals(session: SessionId) -> RecordKey {
    numbered(EPHEMERALS, session.0)
}

pub fn owner_of_ephemeral(key: &[u8]) -> Result<SessionId, StorageError> {
    let prefix = key.get(..EPHEMERALS.len() + size_of::<SessionId>());
    number_after(EPHEMERALS, prefix.unwrap_or(key)).map(SessionId)
}

pub fn member(prefix: &[u8], text: &str) -> RecordKey {
    [prefix, text.as_bytes()].concat()
}

pub fn numbered(prefix: &[u8], number: i64) -> RecordKey {
    [prefix, &number.to_be_bytes()].concat()
}

pub fn text_after<'a>(prefix: &[u8], key: &'a [u8]) -> Result<&'a str, StorageError> {
    str::from_utf8(&key[prefix.len()..]).map_err(|_| StorageError::bad_record(key))
}

pub fn number_after(prefix: &[u8], key: &[u8]) -> Result<i64, StorageError> {
    let number = key[prefix.len()..].try_into().map(i64::from_be_bytes);
    number.map_err(|_| StorageError::bad_record(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_are_adjacent_and_follow_their_parent() {
        let in_key_order = [
            "/", "/a", "/a b", "/z", "/a/x", "/a/y", "/a b/x", "/a/x/1", "/z/x",
        ];
        let keys = in_key_order.map(node);
        assert!(keys.is_sorted());
        assert_eq!(keys.map(|key| path_of_node(&key).unwrap()), in_key_order);
    }
}
