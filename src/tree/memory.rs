//! Storage in a map, for tests, the simulator and the fuzz targets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Batch, Records, Storage, StorageError, Visitor};

pub struct MemoryStorage(Mutex<Arc<BTreeMap<Vec<u8>, Vec<u8>>>>, u64);

impl Default for MemoryStorage {
    fn default() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(Mutex::default(), MADE.fetch_add(1, Relaxed))
    }
}

impl MemoryStorage {
    pub fn initialized() -> Arc<Self> {
        let storage = Self::default();
        super::initialize(&storage).unwrap();
        Arc::new(storage)
    }
}

impl Records for MemoryStorage {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn scan_from(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visitor,
    ) -> Result<(), StorageError> {
        let records = self.0.lock().clone();
        for (key, value) in records.range(from.to_vec()..) {
            if !key.starts_with(prefix) || visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Storage for MemoryStorage {
    fn number(&self) -> u64 {
        self.1
    }

    fn snapshot(&self) -> Box<dyn Records + '_> {
        Box::new(Self(Mutex::new(self.0.lock().clone()), self.1))
    }

    fn write(&self, batch: Batch) -> Result<(), StorageError> {
        let mut records = self.0.lock();
        let records = Arc::make_mut(&mut records);
        for (key, value) in batch {
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        Ok(())
    }
}
