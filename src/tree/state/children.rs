//! What the cache knows of all of a node's children.

use std::sync::LazyLock;

use ahash::RandomState;
use hashbrown::HashTable;

use super::name_list::NameList;

/// Growing a larger table would hold the tree's lock for too long.
const MAX_HASHES: usize = 1 << 20;
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub enum CachedChildren {
    Listed(NameList),
    /// Kept from a node's first child on, so that a create of the next need not ask storage.
    Hashed(HashTable<u32>),
}

impl CachedChildren {
    pub fn names(&self) -> Option<&NameList> {
        match self {
            Self::Listed(names) => Some(names),
            Self::Hashed(_) => None,
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Listed(names) => names.memory_bytes(),
                Self::Hashed(hashes) => hashes.allocation_size(),
            }
    }

    pub fn lacks(&self, name: &str) -> bool {
        match self {
            Self::Listed(names) => !names.contains(name),
            Self::Hashed(hashes) => {
                let hash = hash_of(name);
                hashes.find(spread(&hash), |it| *it == hash).is_none()
            }
        }
    }

    /// Takes a child that has come or gone. Says whether the set is still worth caching.
    pub fn set(&mut self, name: &str, exists: bool) -> bool {
        match self {
            Self::Listed(names) => {
                names.set(name, exists);
                true
            }
            Self::Hashed(hashes) => {
                let hash = hash_of(name);
                // Names with one hash each have an entry, so that one may go and the other stay.
                if exists {
                    hashes.insert_unique(spread(&hash), hash, spread);
                } else if let Ok(entry) = hashes.find_entry(spread(&hash), |it| *it == hash) {
                    entry.remove();
                }
                (1..MAX_HASHES).contains(&hashes.len())
            }
        }
    }
}

fn hash_of(name: &str) -> u32 {
    HASHER.hash_one(name) as u32
}

/// The table looks at both ends of a hash.
fn spread(hash: &u32) -> u64 {
    u64::from(*hash) << 32 | u64::from(*hash)
}
