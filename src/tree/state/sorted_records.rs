//! Putting a flush batch's records in the order of their keys, without a copy of their values.

use std::hint::black_box;
use std::ops::Range;

use jute::Encode;

use crate::tree::{Node, Storage, StorageError};

/// This many records wait for memory together.
pub const WARM_UP: usize = 64;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Node(&'a Node),
    Bytes(&'a [u8]),
    Deleted,
}

impl<'a> From<Option<&'a [u8]>> for Value<'a> {
    fn from(bytes: Option<&'a [u8]>) -> Self {
        bytes.map_or(Self::Deleted, Self::Bytes)
    }
}

#[derive(Default)]
pub struct SortedRecords<'a> {
    /// Every key, end to end.
    keys: Vec<u8>,
    records: Vec<(Range<usize>, Value<'a>)>,
}

impl<'a> SortedRecords<'a> {
    /// Of two records with the same key, the later holds.
    pub fn add(&mut self, key_parts: &[&[u8]], value: Value<'a>) {
        let start = self.keys.len();
        for part in key_parts {
            self.keys.extend_from_slice(part);
        }
        self.records.push((start..self.keys.len(), value));
    }

    pub fn write(self, storage: &dyn Storage) -> Result<(), StorageError> {
        let key = |index: usize| &self.keys[self.records[index].0.clone()];
        let mut order = Vec::from_iter((0..self.records.len()).map(|index| (0, index)));
        sort_by_words(&mut order, &key);
        let (mut batch, mut encoded) = (storage.begin()?, Vec::new());
        for (place, &(_, index)) in order.iter().enumerate() {
            if place % WARM_UP == 0 {
                self.warm_up(order[place..].iter().take(WARM_UP + 1).map(|it| it.1));
            }
            if order
                .get(place + 1)
                .is_some_and(|next| key(next.1) == key(index))
            {
                continue;
            }
            let value = match self.records[index].1 {
                Value::Node(node) => {
                    encoded.clear();
                    node.to_record().encode(&mut encoded);
                    Some(encoded.as_slice())
                }
                Value::Bytes(bytes) => Some(bytes),
                Value::Deleted => None,
            };
            batch.put(key(index), value)?;
        }
        batch.commit()
    }

    /// Brings these records into the processor's cache, all at once.
    fn warm_up(&self, indexes: impl Iterator<Item = usize>) {
        let records = Vec::from_iter(indexes.map(|index| self.records[index].clone()));
        for (range, value) in records {
            black_box((self.keys[range.start], self.keys[range.end - 1]));
            match value {
                Value::Node(node) => node.warm_up(),
                Value::Bytes(bytes) => _ = black_box(bytes.first().copied()),
                Value::Deleted => {}
            }
        }
    }
}

/// Sorts indexes by their keys, and equal keys by index. It compares eight bytes at a time, copied
/// beside each index, since a comparison that has to fetch two keys mostly waits for memory.
fn sort_by_words<'k>(order: &mut [(u64, usize)], key: &impl Fn(usize) -> &'k [u8]) {
    let mut unsorted = vec![(0..order.len(), 0)];
    while let Some((range, offset)) = unsorted.pop() {
        let (mut start, run) = (range.start, &mut order[range]);
        let rest = |index| key(index).get(offset..).unwrap_or_default();
        if run.len() <= 4 || run.iter().all(|it| rest(it.1).is_empty()) {
            run.sort_unstable_by_key(|it| (key(it.1), it.1));
            continue;
        }
        for (word, index) in &mut *run {
            let (mut bytes, rest) = ([0; 8], rest(*index));
            let length = rest.len().min(bytes.len());
            bytes[..length].copy_from_slice(&rest[..length]);
            *word = u64::from_be_bytes(bytes);
        }
        run.sort_unstable();
        for tied in run.chunk_by(|left, right| left.0 == right.0) {
            unsorted.extend((tied.len() > 1).then_some((start..start + tied.len(), offset + 8)));
            start += tied.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn keys_sort_as_their_bytes_do_whatever_their_lengths_and_zeros() {
        let rng = &mut StdRng::seed_from_u64(1);
        let keys = Vec::from_iter((0..5000).map(|_| {
            let length = rng.random_range(0..20);
            Vec::from_iter((0..length).map(|_| u8::from(rng.random_ratio(1, 10))))
        }));
        let mut order = Vec::from_iter((0..keys.len()).map(|index| (0, index)));
        sort_by_words(&mut order, &|index| &keys[index]);
        assert!(order.is_sorted_by_key(|it| (&keys[it.1], it.1)));
    }
}
