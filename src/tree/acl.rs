//! ACLs, each kept once however many nodes have it.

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

    /// Gives the number of nodes that have the ACL too.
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

/// Every ACL in use. They all stay in memory.
pub(super) struct AclTable {
    open: Arc<Acl>,
    others: Mutex<Others>,
}

#[derive(Default)]
struct Others {
    by_id: HashMap<i64, Counted>,
    by_bytes: HashMap<Vec<u8>, i64>,
    last_id: i64,
    /// Whose count of nodes differs from the one last handed to storage.
    recounted: HashSet<i64>,
    /// Which may have no users left.
    doubtful: HashSet<i64>,
}

struct Counted {
    acl: Arc<Acl>,
    /// Published nodes only.
    nodes: u64,
}

impl Others {
    fn insert(&mut self, acl: Acl, nodes: u64) {
        let (id, acl) = (acl.id, Arc::new(acl));
        self.by_bytes.insert(acl.entries.to_bytes(), id);
        self.by_id.insert(id, Counted { acl, nodes });
        self.last_id = self.last_id.max(id);
    }
}

impl AclTable {
    pub fn new() -> Self {
        Self {
            open: Arc::new(Acl::open()),
            others: Mutex::default(),
        }
    }

    pub fn load(records: &dyn Records) -> Result<Self, StorageError> {
        let mut table = Self::new();
        records.scan(keys::ACLS, |key, value| {
            let (acl, nodes) = Acl::from_record(key, value)?;
            table.others.get_mut().insert(acl, nodes);
            Ok(())
        })?;
        Ok(table)
    }

    pub fn get(&self, id: i64) -> Option<Arc<Acl>> {
        if id == OPEN_ID {
            return Some(self.open.clone());
        }
        self.others
            .lock()
            .by_id
            .get(&id)
            .map(|counted| counted.acl.clone())
    }

    pub fn intern(&self, entries: &[AclEntry]) -> Arc<Acl> {
        if entries == [AclEntry::OPEN] {
            return self.open.clone();
        }
        let others = &mut *self.others.lock();
        let id = others
            .by_bytes
            .get(&entries.to_bytes())
            .copied()
            .unwrap_or_else(|| {
                let id = others.last_id + 1;
                let entries = entries.iter().map(AclEntry::to_static).collect();
                others.insert(Acl { id, entries }, 0);
                others.doubtful.insert(id);
                id
            });
        others.by_id[&id].acl.clone()
    }

    /// Whether a published node has it.
    pub fn is_used(&self, acl: &Acl) -> bool {
        self.others.lock().by_id[&acl.id].nodes > 0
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
            let others = &mut *self.others.lock();
            let counted = others
                .by_id
                .get_mut(&acl.id)
                .expect("an ACL in use is in the table");
            counted.nodes = counted.nodes.strict_add_signed(step);
            others.recounted.insert(acl.id);
            if counted.nodes == 0 {
                others.doubtful.insert(acl.id);
            }
        }
    }

    /// The records that changed since the last call.
    pub fn take_changes(&self) -> Batch {
        let others = &mut *self.others.lock();
        let record = |id| {
            let Counted { acl, nodes } = &others.by_id[&id];
            (
                keys::numbered(keys::ACLS, id),
                (*nodes > 0).then(|| (nodes, &acl.entries).to_bytes()),
            )
        };
        others.recounted.drain().map(record).collect()
    }

    /// Drops the ACLs that nothing refers to. Call it only when every load sees all the changes
    /// that were taken, so that no stored node can name one of them.
    pub fn forget_unused(&self) {
        let Others {
            by_id,
            by_bytes,
            recounted,
            doubtful,
            ..
        } = &mut *self.others.lock();
        doubtful.retain(|id| {
            let Counted { acl, nodes } = &by_id[id];
            if *nodes > 0 {
                return false;
            }
            let is_held = recounted.contains(id) || Arc::strong_count(acl) > 1;
            if !is_held {
                by_bytes.remove(&acl.entries.to_bytes());
                by_id.remove(id);
            }
            is_held
        });
    }
}
