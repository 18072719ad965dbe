//! ACLs, each kept once however many nodes have it (Java's `ReferenceCountedACLCache`).

use std::sync::Arc;

use ahash::{HashMap, HashSet};
use jute::{AclEntry, Decode, Encode};
use parking_lot::Mutex;

use super::{Batch, Records, StorageError, keys};

/// As in Java's snapshots, this id needs no record.
pub(super) const OPEN_ID: i64 = -1;

#[derive(Debug)]
pub struct Acl {
    pub(super) id: i64,
    pub entries: Vec<AclEntry<'static>>,
}

impl Acl {
    pub(super) fn is_open(&self) -> bool {
        self.id == OPEN_ID
    }

    pub fn holds_password_hash(&self) -> bool {
        self.entries.iter().any(|it| it.who.scheme() == "digest")
    }

    pub(super) fn open() -> Self {
        Self {
            id: OPEN_ID,
            entries: vec![AclEntry::OPEN],
        }
    }

    /// The ACL, and the number of nodes that have it.
    pub(super) fn from_record(key: &[u8], value: &[u8]) -> Result<(Self, u64), StorageError> {
        let (nodes, entries) =
            <(u64, Vec<AclEntry>)>::decode(value).map_err(|_| StorageError::bad_record(key))?;
        let acl = Self {
            id: keys::number_after(keys::ACLS, key)?,
            entries: entries.iter().map(AclEntry::to_static).collect(),
        };
        Ok((acl, nodes))
    }
}

/// Every ACL in use, always in memory.
pub(super) struct AclTable {
    open: Arc<Acl>,
    interned: Mutex<Interned>,
}

/// Every ACL but the open one.
#[derive(Default)]
struct Interned {
    by_id: HashMap<i64, CountedAcl>,
    by_bytes: HashMap<Vec<u8>, i64>,
    last_id: i64,
    /// The ACLs whose count of nodes differs from the one last handed to storage.
    recounted: HashSet<i64>,
    maybe_unused: HashSet<i64>,
}

struct CountedAcl {
    acl: Arc<Acl>,
    /// Published nodes only.
    nodes: u64,
}

impl Interned {
    fn insert(&mut self, acl: Acl, nodes: u64) {
        let (id, acl) = (acl.id, Arc::new(acl));
        self.by_bytes.insert(acl.entries.to_bytes(), id);
        self.by_id.insert(id, CountedAcl { acl, nodes });
        self.last_id = self.last_id.max(id);
    }
}

impl AclTable {
    pub fn new() -> Self {
        Self {
            open: Arc::new(Acl::open()),
            interned: Mutex::default(),
        }
    }

    pub fn load(records: &dyn Records) -> Result<Self, StorageError> {
        let mut table = Self::new();
        records.for_each(keys::ACLS, |key, value| {
            let (acl, nodes) = Acl::from_record(key, value)?;
            table.interned.get_mut().insert(acl, nodes);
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

    pub fn intern(&self, entries: &[AclEntry]) -> Arc<Acl> {
        if entries == [AclEntry::OPEN] {
            return self.open.clone();
        }
        let interned = &mut *self.interned.lock();
        let known = interned.by_bytes.get(&entries.to_bytes()).copied();
        let id = known.unwrap_or(interned.last_id + 1);
        if known.is_none() {
            let entries = entries.iter().map(AclEntry::to_static).collect();
            interned.insert(Acl { id, entries }, 0);
            interned.maybe_unused.insert(id);
        }
        interned.by_id[&id].acl.clone()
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

    /// The records that changed since the last call.
    pub fn take_changes(&self) -> Batch {
        let interned = &mut *self.interned.lock();
        let record = |id| {
            let CountedAcl { acl, nodes } = &interned.by_id[&id];
            let value = (*nodes > 0).then(|| (nodes, &acl.entries).to_bytes());
            (keys::numbered(keys::ACLS, id), value)
        };
        interned.recounted.drain().map(record).collect()
    }

    /// Drops the ACLs that nothing refers to. Call it only when every load sees all the changes
    /// that were taken, so that no stored node can name one of them.
    pub fn forget_unused(&self) {
        let interned = &mut *self.interned.lock();
        interned.maybe_unused.retain(|id| {
            let CountedAcl { acl, nodes } = &interned.by_id[id];
            if *nodes > 0 {
                return false;
            }
            let is_held = interned.recounted.contains(id) || Arc::strong_count(acl) > 1;
            if !is_held {
                interned.by_bytes.remove(&acl.entries.to_bytes());
                interned.by_id.remove(id);
            }
            is_held
        });
    }
}
