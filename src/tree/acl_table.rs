//! ACLs, each kept once however many nodes have it (Java's `ReferenceCountedACLCache`).
//!
//! Nothing that grows with an ACL's length is done under the table's lock, which every load takes.

use std::mem::take;
use std::sync::Arc;

use ahash::{HashMap, HashSet, RandomState};
use bytes::Bytes;
use hashbrown::HashTable;
use jute::AclEntry;
use parking_lot::{Mutex, MutexGuard};

use super::acl::{self, OPEN_ID};
use super::keys::{self, RecordKey};
use super::{Acl, Records, StorageError};

/// Long work lets others have the lock after this many ACLs.
const ACLS_PER_LOCK: usize = 256;

/// Every ACL in use, always in memory.
pub(super) struct AclTable {
    open: Arc<Acl>,
    hasher: RandomState,
    interned: Mutex<Interned>,
}

/// Every ACL but the open one.
#[derive(Default)]
struct Interned {
    by_id: HashMap<i64, CountedAcl>,
    /// The hash of each ACL's bytes, and its id.
    by_hash: HashTable<(u64, i64)>,
    last_id: i64,
    /// The ACLs whose count of nodes differs from the one last handed to storage.
    recounted: HashSet<i64>,
    maybe_unused: HashSet<i64>,
}

struct CountedAcl {
    acl: Arc<Acl>,
    hash: u64,
    /// Published nodes only.
    nodes: u64,
}

/// An ACL with a new count of nodes, on its way to storage.
pub(super) struct AclChange {
    id: i64,
    nodes: u64,
    encoded: Bytes,
}

impl AclChange {
    pub fn to_record(&self) -> (RecordKey, Option<Vec<u8>>) {
        let value = || [&self.nodes.to_be_bytes(), &*self.encoded].concat();
        let key = keys::numbered(keys::ACLS, self.id);
        (key, (self.nodes > 0).then(value))
    }
}

impl Interned {
    fn insert(&mut self, acl: Arc<Acl>, hash: u64, nodes: u64) {
        let id = acl.id;
        self.by_hash.insert_unique(hash, (hash, id), |it| it.0);
        self.by_id.insert(id, CountedAcl { acl, hash, nodes });
        self.last_id = self.last_id.max(id);
    }

    /// Gives the ACL if it is forgotten, for the caller to free outside the lock.
    fn forget_if_unused(&mut self, id: i64) -> Option<CountedAcl> {
        let CountedAcl { acl, hash, nodes } = &self.by_id[&id];
        if *nodes > 0 {
            return None;
        }
        if self.recounted.contains(&id) || Arc::strong_count(acl) > 1 {
            self.maybe_unused.insert(id);
            return None;
        }
        let listed = self.by_hash.find_entry(*hash, |it| it.1 == id);
        listed.expect("every ACL is listed by its hash").remove();
        self.by_id.remove(&id)
    }
}

impl AclTable {
    pub fn new() -> Self {
        Self {
            open: Arc::new(Acl::open()),
            hasher: RandomState::new(),
            interned: Mutex::default(),
        }
    }

    pub fn load(records: &dyn Records) -> Result<Self, StorageError> {
        let mut table = Self::new();
        records.for_each(keys::ACLS, |key, value| {
            let (acl, nodes) = Acl::from_record(key, value)?;
            let hash = table.hasher.hash_one(acl.encoded());
            table.interned.get_mut().insert(acl.into(), hash, nodes);
            Ok(())
        })?;
        Ok(table)
    }

    pub fn get(&self, id: i64) -> Option<Arc<Acl>> {
        if id == OPEN_ID {
            return Some(self.open.clone());
        }
        Some(self.interned.lock().by_id.get(&id)?.acl.clone())
    }

    /// For the `TreeWriter` only: two callers at once could each add the same ACL.
    pub fn intern(&self, entries: &[AclEntry]) -> Arc<Acl> {
        if entries == [AclEntry::OPEN] {
            return self.open.clone();
        }
        let encoded = acl::encode(entries);
        let hash = self.hasher.hash_one(&encoded);
        let mut interned = self.interned.lock();
        let same_hash = interned.by_hash.find(hash, |it| it.0 == hash);
        let known = same_hash.map(|(_, id)| interned.by_id[id].acl.clone());
        let id = interned.last_id + 1;
        drop(interned);
        if let Some(known) = known.filter(|it| *it.encoded() == encoded) {
            return known;
        }
        let acl = Arc::new(Acl::new(id, encoded));
        interned = self.interned.lock();
        interned.insert(acl.clone(), hash, 0);
        interned.maybe_unused.insert(id);
        acl
    }

    /// Whether a published node has the ACL.
    pub fn is_used(&self, acl: &Acl) -> bool {
        self.interned.lock().by_id[&acl.id].nodes > 0
    }

    /// Notes that a published node went from one ACL to another.
    pub fn recount(&self, before: Option<&Acl>, after: Option<&Acl>) {
        if before.map(|acl| acl.id) == after.map(|acl| acl.id) {
            return;
        }
        for (acl, step) in [(before, -1), (after, 1)] {
            let Some(acl) = acl.filter(|acl| !acl.is_open()) else {
                continue;
            };
            let interned = &mut *self.interned.lock();
            let counted = interned.by_id.get_mut(&acl.id).expect("a used ACL is kept");
            counted.nodes = counted.nodes.strict_add_signed(step);
            interned.recounted.insert(acl.id);
            if counted.nodes == 0 {
                interned.maybe_unused.insert(acl.id);
            }
        }
    }

    /// What has changed since the last call.
    pub fn take_changes(&self) -> Vec<AclChange> {
        let (mut interned, mut changes) = (self.interned.lock(), Vec::new());
        for id in take(&mut interned.recounted) {
            let CountedAcl { acl, nodes, .. } = &interned.by_id[&id];
            let (nodes, encoded) = (*nodes, acl.encoded().clone());
            changes.push(AclChange { id, nodes, encoded });
            if changes.len().is_multiple_of(ACLS_PER_LOCK) {
                MutexGuard::bump(&mut interned);
            }
        }
        changes
    }

    /// Drops the ACLs that nothing refers to. Call it only when every load sees all the changes
    /// that were taken, so that no stored node can name one of them.
    pub fn forget_unused(&self) {
        let ids = take(&mut self.interned.lock().maybe_unused);
        for id in ids {
            let forgotten = self.interned.lock().forget_if_unused(id);
            drop(forgotten);
        }
    }
}
