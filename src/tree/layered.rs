//! Storage that keeps its writes in memory, above storage that must not change.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Batch, Records, Storage, StorageError, Visitor};

type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct Layered {
    base: Arc<dyn Storage>,
    changes: Mutex<Arc<Changes>>,
}

impl Layered {
    pub fn over(base: Arc<dyn Storage>) -> Arc<Self> {
        let changes = Mutex::default();
        Arc::new(Self { base, changes })
    }
}

impl Records for Layered {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StorageError> {
        let changed = self.changes.lock().get(key).cloned();
        changed.map_or_else(|| self.base.get(key), Ok)
    }

    fn scan_from(
        &self,
        prefix: &[u8],
        from: &[u8],
        visit: &mut Visitor,
    ) -> Result<(), StorageError> {
        let changes = self.changes.lock().clone();
        let mut written = changes
            .range(from.to_vec()..)
            .take_while(|(key, _)| key.starts_with(prefix))
            .filter_map(|(key, value)| Some((key.as_slice(), value.as_deref()?)))
            .peekable();
        let mut flow = ControlFlow::Continue(());
        self.base.scan_from(prefix, from, &mut |key, value| {
            while flow.is_continue()
                && let Some((key, value)) = written.next_if(|(earlier, _)| *earlier < key)
            {
                flow = visit(key, value)?;
            }
            if flow.is_continue() && !changes.contains_key(key) {
                flow = visit(key, value)?;
            }
            Ok(flow)
        })?;
        while flow.is_continue()
            && let Some((key, value)) = written.next()
        {
            flow = visit(key, value)?;
        }
        Ok(())
    }
}

impl Storage for Layered {
    fn number(&self) -> u64 {
        self.base.number()
    }

    fn snapshot(&self) -> Box<dyn Records + '_> {
        Box::new(Self {
            base: self.base.clone(),
            changes: self.changes.lock().clone().into(),
        })
    }

    fn write(&self, batch: Batch) -> Result<(), StorageError> {
        Arc::make_mut(&mut self.changes.lock()).extend(batch);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::tree::MemoryStorage;

    fn scan(records: &dyn Records, from: [u8; 2], limit: usize) -> Batch {
        let mut found = Batch::new();
        let mut visit = |key: &[u8], value: &[u8]| {
            found.push((key.into(), Some(value.into())));
            Ok(match found.len() < limit {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        };
        records.scan_from(&from[..1], &from, &mut visit).unwrap();
        found
    }

    #[test]
    fn it_reads_as_if_the_base_had_the_writes() {
        let random = &mut StdRng::seed_from_u64(1);
        let key = |random: &mut StdRng| [random.random_range(0..3), random.random_range(0..8)];
        for _ in 0..500 {
            let (base, plain) = (Arc::new(MemoryStorage::default()), MemoryStorage::default());
            let layered = Layered::over(base.clone());
            for storage in [&*base as &dyn Storage, &*layered] {
                for _ in 0..15 {
                    let value = random.random_bool(0.7).then(|| vec![random.random()]);
                    let batch = vec![(key(random).into(), value)];
                    storage.write(batch.clone()).unwrap();
                    plain.write(batch).unwrap();
                }
            }
            let (from, limit) = (key(random), random.random_range(1..8));
            assert_eq!(scan(&*layered, from, limit), scan(&plain, from, limit));
            assert_eq!(layered.get(&from).unwrap(), plain.get(&from).unwrap());
        }
    }
}
