//! Bytes that are put together under the tree's lock from values that the tree shares, and are
//! copied only as they are sent.

use std::collections::VecDeque;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use jute::Encode;

use crate::tree::{Data, NameList};

/// A value of up to this length is cheaper to copy than to share.
const MAX_COPIED_BYTES: usize = 256;

#[derive(Default)]
pub struct ReplyParts {
    parts: VecDeque<Part>,
    /// Of the parts.
    bytes: usize,
    /// How much of the first part has been taken. Its memory is freed only with the rest.
    taken: usize,
    /// What has been copied in since the last part.
    tail: BytesMut,
}

enum Part {
    Bytes(Bytes),
    /// A list's names, from the chunk with this index on.
    Names(NameList, usize),
}

impl ReplyParts {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes + self.tail.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.len() + self.taken
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn put(&mut self, value: impl Encode) {
        value.encode(&mut self.tail);
    }

    /// Adds bytes that are encoded already.
    pub fn put_encoded(&mut self, bytes: Bytes) {
        match bytes.len() {
            ..=MAX_COPIED_BYTES => self.tail.extend_from_slice(&bytes),
            length => self.push(Part::Bytes(bytes), length),
        }
    }

    pub fn put_data(&mut self, data: Data) {
        match data {
            Data::Long(data) => {
                self.put(data.len() as i32);
                self.put_encoded(Bytes::from_owner(data.clone()));
            }
            Data::Short(data) => self.put(data),
        }
    }

    pub fn put_names(&mut self, names: &NameList) {
        if names.encoded_bytes() <= MAX_COPIED_BYTES {
            return self.put(names);
        }
        self.put(names.len() as i32);
        self.push(Part::Names(names.clone(), 0), names.encoded_bytes());
    }

    pub fn append(&mut self, mut more: Self) {
        self.end_tail();
        self.parts.append(&mut more.parts);
        self.bytes += more.bytes;
        self.tail = more.tail;
    }

    /// Takes about this many bytes from the front, or all that there are.
    pub fn take_slice(&mut self, most: usize) -> Vec<u8> {
        self.end_tail();
        let mut slice = Vec::with_capacity(most.min(self.bytes));
        while let Some(part) = self.parts.front_mut() {
            let room = most.saturating_sub(slice.len());
            match part {
                Part::Bytes(bytes) if bytes.len() > room => {
                    slice.extend_from_slice(&bytes[..room]);
                    bytes.advance(room);
                    self.taken += room;
                    break;
                }
                Part::Bytes(bytes) => slice.extend_from_slice(bytes),
                Part::Names(names, next) => match names.chunk(*next) {
                    Some(chunk) if chunk.len() > room && !slice.is_empty() => break,
                    Some(chunk) => {
                        slice.extend_from_slice(chunk);
                        (*next, self.taken) = (*next + 1, self.taken + chunk.len());
                        continue;
                    }
                    None => {}
                },
            }
            self.parts.pop_front();
            self.taken = 0;
        }
        self.bytes -= slice.len();
        if self.bytes == 0 {
            *self = Self::default();
        }
        slice
    }

    fn push(&mut self, part: Part, length: usize) {
        self.end_tail();
        self.parts.push_back(part);
        self.bytes += length;
    }

    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            self.bytes += self.tail.len();
            self.parts
                .push_back(Part::Bytes(self.tail.split().freeze()));
        }
    }
}

impl Encode for ReplyParts {
    fn encode(&self, out: &mut impl BufMut) {
        for part in &self.parts {
            match part {
                Part::Bytes(bytes) => out.put_slice(bytes),
                Part::Names(names, next) => {
                    let chunks = (*next..).map_while(|index| names.chunk(index));
                    chunks.for_each(|chunk| out.put_slice(chunk));
                }
            }
        }
        out.put_slice(&self.tail);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rand::prelude::*;

    use super::*;

    fn any_parts(rng: &mut StdRng, expected: &mut Vec<u8>) -> ReplyParts {
        let mut parts = ReplyParts::default();
        for _ in 0..rng.random_range(0..5) {
            let length = *[0, 5, 256, 257, 9000].choose(rng).unwrap();
            let data = Some(Arc::from_iter(rng.random_iter().take(length))).filter(|_| length != 5);
            let mut names = NameList::default();
            (0..length / 4).for_each(|number| names.push(&format!("{number:05}")));
            if rng.random() {
                parts.put_data(data.as_ref().map_or(Data::Short(None), Data::Long));
                data.as_deref().encode(expected);
            } else {
                parts.put_names(&names);
                Vec::from_iter(names.iter()).encode(expected);
            }
        }
        parts
    }

    #[test]
    fn the_slices_make_up_what_was_put() {
        let rng = &mut StdRng::seed_from_u64(1);
        let (mut queued, mut expected) = (ReplyParts::default(), Vec::new());
        for _ in 0..500 {
            queued.append(any_parts(rng, &mut expected));
            while !queued.is_empty() && rng.random_ratio(9, 10) {
                let most = rng.random_range(1..10_000);
                let slice = queued.take_slice(most);
                assert!((1..=most.max(4096)).contains(&slice.len()));
                assert!(expected.drain(..slice.len()).eq(slice));
            }
            assert_eq!(queued.len(), expected.len());
            assert_eq!(queued.to_bytes(), expected);
        }
    }
}
