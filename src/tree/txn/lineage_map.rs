//! A map by path that finds all of a path's ancestors in one pass over it, however deep it is.

use ahash::RandomState;
use hashbrown::HashTable;

/// The root of the tree cannot be a key.
pub struct LineageMap<V> {
    entries: HashTable<Entry<V>>,
    hasher: RandomState,
}

struct Entry<V> {
    hash: u64,
    path: Box<str>,
    value: V,
}

impl<V> Default for LineageMap<V> {
    fn default() -> Self {
        Self {
            entries: HashTable::new(),
            hasher: RandomState::new(),
        }
    }
}

impl<V> LineageMap<V> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// In ascending order.
    pub fn paths(&self) -> Vec<Box<str>> {
        let mut paths = Vec::from_iter(self.entries.iter().map(|it| it.path.clone()));
        paths.sort_unstable();
        paths
    }

    pub fn get(&self, path: &str) -> Option<&V> {
        let found = self.entries.find(self.hash(path), |it| *it.path == *path);
        found.map(|it| &it.value)
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut V> {
        let found = (self.entries).find_mut(self.hash(path), |it| *it.path == *path);
        found.map(|it| &mut it.value)
    }

    /// Says whether the path is new. If not, it keeps its value.
    pub fn insert(&mut self, path: &str, value: V) -> bool {
        let is_new = self.get(path).is_none();
        if is_new {
            let (hash, path) = (self.hash(path), path.into());
            (self.entries).insert_unique(hash, Entry { hash, path, value }, |it| it.hash);
        }
        is_new
    }

    pub fn remove(&mut self, path: &str) {
        if let Ok(entry) = (self.entries).find_entry(self.hash(path), |it| *it.path == *path) {
            entry.remove();
        }
    }

    /// The keys at or above a path, nearest first. Only hashes are compared, so that nested keys
    /// cost no more than one, and the caller must allow for a false match.
    #[inline]
    pub fn probable_lineage<'p>(&self, path: &'p str) -> Vec<&'p str> {
        if self.is_empty() {
            return Vec::new();
        }
        let is_key =
            |(hash, _): &(u64, _)| self.entries.find(*hash, |it| it.hash == *hash).is_some();
        let found = hashes(&self.hasher, path).filter(is_key);
        let mut lineage = Vec::from_iter(found.map(|(_, ancestor)| ancestor));
        lineage.reverse();
        lineage
    }

    /// Visits the values of the keys above a path.
    pub fn for_each_above(&mut self, path: &str, mut visit: impl FnMut(&mut V)) {
        for (hash, ancestor) in hashes(&self.hasher, path).filter(|it| it.1.len() < path.len()) {
            if let Some(entry) = self.entries.find_mut(hash, |it| *it.path == *ancestor) {
                visit(&mut entry.value);
            }
        }
    }

    fn hash(&self, path: &str) -> u64 {
        hashes(&self.hasher, path).last().map_or(0, |it| it.0)
    }
}

/// Each ancestor below the root, and then the path itself. Each hash builds on the one before.
fn hashes<'p>(hasher: &RandomState, path: &'p str) -> impl Iterator<Item = (u64, &'p str)> {
    let names = path.split('/').skip(1);
    names.scan((0, 0), move |(hash, end), name| {
        (*hash, *end) = (hasher.hash_one((*hash, name)), *end + 1 + name.len());
        Some((*hash, path.get(..*end)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_make_an_ancestor() {
        let mut map = LineageMap::default();
        for path in ["/a", "/a/b", "/a/bc", "/a/b/c", "/b", "/é"] {
            assert!(map.insert(path, path) && !map.insert(path, ""));
        }
        map.remove("/a/b");
        assert_eq!(map.probable_lineage("/a/b/c"), ["/a/b/c", "/a"]);
        let mut above = Vec::new();
        map.for_each_above("/a/b/c", |value| above.push(*value));
        assert_eq!(above, ["/a"]);
    }
}
