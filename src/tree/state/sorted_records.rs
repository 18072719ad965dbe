//! Putting a flush batch's records in the order of their keys, without a copy of their values.

use std::ops::Range;

use jute::Encode;

use crate::tree::{Node, Storage, StorageError};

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

    pub fn write(mut self, storage: &dyn Storage) -> Result<(), StorageError> {
        let key = |(range, _): &(Range<usize>, Value)| &self.keys[range.clone()];
        (self.records).sort_unstable_by_key(|record| (key(record), record.0.start));
        let (mut batch, mut encoded) = (storage.begin()?, Vec::new());
        for versions in self.records.chunk_by(|left, right| key(left) == key(right)) {
            let latest = &versions[versions.len() - 1];
            let value = match latest.1 {
                Value::Node(node) => {
                    encoded.clear();
                    node.to_record().encode(&mut encoded);
                    Some(encoded.as_slice())
                }
                Value::Bytes(bytes) => Some(bytes),
                Value::Deleted => None,
            };
            batch.put(key(latest), value)?;
        }
        batch.commit()
    }
}
