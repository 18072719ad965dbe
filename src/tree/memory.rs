//! Storage in a map: alone for tests, the simulator and the fuzz targets, or as a layer above
//! storage that must not change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Batch, BatchWriter, Records, Storage, StorageError, Visitor};

/// `None` hides a record of the base.
type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct MemoryStorage {
    base: Option<Arc<dyn Storage>>,
    writes: Mutex<Arc<Writes>>,
    number: u64,
}

impl MemoryStorage {
    fn new(base: Option<Arc<dyn Storage>>) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            base,
            writes: Mutex::default(),
            number: MADE.fetch_add(1, Relaxed),
        })
    }

    pub fn empty() -> Arc<Self> {
        Self::new(None)
    }

    /// Holds the nodes of a new server.
    pub fn initialized() -> Arc<Self> {
        let storage = Self::empty();
        super::initialize(&*storage).expect("memory takes any write");
        storage
    }

    pub fn over(base: Arc<dyn Storage>) -> Arc<Self> {
        Self::new(Some(base))
    }
}

impl Records for MemoryStorage {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let written = self.writes.lock().get(key).cloned();
        match (written, &self.base) {
            (None, Some(base)) => base.get(key),
            (written, _) => Ok(written.flatten()),
        }
    }

    fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visitor) -> Result<(), StorageError> {
        let writes = self.writes.lock().clone();
        let mut written = writes
            .range(from.to_vec()..)
            .take_while(|(key, _)| key.starts_with(prefix))
            .filter_map(|(key, value)| Some((key.as_slice(), value.as_deref()?)))
            .peekable();
        let mut goes_on = true;
        if let Some(base) = &self.base {
            base.scan(prefix, from, &mut |key, value| {
                while goes_on && let Some((key, value)) = written.next_if(|it| it.0 < key) {
                    goes_on = visit(key, value)?;
                }
                if goes_on && !writes.contains_key(key) {
                    goes_on = visit(key, value)?;
                }
                Ok(goes_on)
            })?;
        }
        while goes_on && let Some((key, value)) = written.next() {
            goes_on = visit(key, value)?;
        }
        Ok(())
    }
}

impl Storage for MemoryStorage {
    fn number(&self) -> u64 {
        self.number
    }

    fn snapshot(&self) -> Box<dyn Records + '_> {
        Box::new(Self {
            base: self.base.clone(),
            writes: self.writes.lock().clone().into(),
            number: self.number,
        })
    }

    fn begin(&self) -> Result<Box<dyn BatchWriter + '_>, StorageError> {
        Ok(Box::new(MemoryBatch(self, Batch::new())))
    }
}

struct MemoryBatch<'a>(&'a MemoryStorage, Batch);

impl BatchWriter for MemoryBatch<'_> {
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StorageError> {
        let is_ascending = self.1.last().is_none_or(|(last, _)| last.as_slice() < key);
        assert!(is_ascending, "a batch's keys are out of order");
        self.1.push((key.into(), value.map(Vec::from)));
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        let Self(storage, batch) = self;
        let mut writes = storage.writes.lock();
        let writes = Arc::make_mut(&mut writes);
        for (key, value) in batch.drain(..) {
            match value.is_some() || storage.base.is_some() {
                true => writes.insert(key, value),
                false => writes.remove(&key),
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_layer_reads_as_if_the_base_had_its_writes() {
        let random = &mut StdRng::seed_from_u64(1);
        let key = |random: &mut StdRng| vec![random.random_range(0..3), random.random_range(0..8)];
        for _ in 0..500 {
            let (base, mut model) = (MemoryStorage::new(None), Writes::new());
            let layer = MemoryStorage::over(base.clone());
            for storage in [&base, &layer] {
                for _ in 0..15 {
                    let value = random.random_bool(0.7).then(|| vec![random.random()]);
                    let batch = vec![(key(random), value)];
                    storage.write(batch.clone()).unwrap();
                    model.extend(batch);
                }
            }
            model.retain(|_, value| value.is_some());
            let (from, limit, mut found) = (key(random), random.random_range(1..8), Batch::new());
            assert_eq!(
                layer.get(&from).unwrap(),
                model.get(&from).cloned().flatten()
            );
            let mut visit = |key: &[u8], value: &[u8]| {
                found.push((key.into(), Some(value.into())));
                Ok(found.len() < limit)
            };
            layer.scan(&from[..1], &from, &mut visit).unwrap();
            let expected = model
                .split_off(&from)
                .into_iter()
                .filter(|it| it.0[0] == from[0]);
            assert_eq!(found, Batch::from_iter(expected.take(limit)));
        }
    }
}
