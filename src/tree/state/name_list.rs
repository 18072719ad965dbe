//! A sorted set of names, kept in the form in which a reply lists them.
//!
//! A clone takes constant time and keeps its names, so a reply can be sent from one outside the
//! tree's lock. A change copies only what a clone still shares: one chunk and the list of chunks.

use std::cmp::Ordering;
use std::sync::Arc;

use bytes::BufMut;
use jute::Encode;

/// A chunk is longer only if it holds a single name.
const CHUNK_BYTES: usize = 4 << 10;
const LENGTH_BYTES: usize = size_of::<i32>();
/// A chunk's slot in the list, and the headers and padding of its allocations.
const CHUNK_OVERHEAD: usize = size_of::<Chunk>() + 48;

#[derive(Debug, Clone, Default)]
pub struct NameList {
    /// None is empty.
    chunks: Arc<Vec<Arc<Chunk>>>,
    totals: Totals,
}

#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    names: usize,
    encoded_bytes: usize,
    memory_bytes: usize,
}

#[derive(Debug, Clone, Default)]
struct Chunk {
    /// Each name follows its length.
    bytes: Vec<u8>,
    /// Where each name's length begins.
    starts: Vec<u32>,
}

impl NameList {
    pub fn len(&self) -> usize {
        self.totals.names
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of the names, each with its own length in front.
    pub fn encoded_bytes(&self) -> usize {
        self.totals.encoded_bytes
    }

    pub fn name_bytes(&self) -> usize {
        self.encoded_bytes() - self.len() * LENGTH_BYTES
    }

    pub fn memory_bytes(&self) -> usize {
        self.totals.memory_bytes
    }

    /// The encoded names, a part at a time.
    pub fn chunk(&self, index: usize) -> Option<&[u8]> {
        self.chunks.get(index).map(|chunk| &*chunk.bytes)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let names = self.chunks.iter().flat_map(|chunk| chunk.names());
        names.map(|name| str::from_utf8(name).expect("it was a text"))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.search(name.as_bytes()).1.is_ok()
    }

    /// Adds or removes a name, unless that has been done.
    pub fn set(&mut self, name: &str, exists: bool) {
        let name = name.as_bytes();
        match self.search(name) {
            (index, Err(_)) if exists && index == self.chunks.len() => self.push_bytes(name),
            (index, Err(position)) if exists => {
                self.edit(index, |chunk| chunk.insert(position, name));
                self.split_if_long(index);
            }
            (index, Ok(position)) if !exists => {
                self.edit(index, |chunk| chunk.remove(position));
                self.merge_if_short(index);
            }
            _ => {}
        }
    }

    /// `name` must come after all others.
    pub fn push(&mut self, name: &str) {
        self.push_bytes(name.as_bytes());
    }

    /// The names of `more` must come after all others.
    pub fn append(&mut self, more: &Self) {
        for chunk in more.chunks.iter() {
            self.insert_chunk(self.chunks.len(), chunk.clone());
        }
    }

    pub fn starting_with(&self, prefix: &str) -> Self {
        let prefix = prefix.as_bytes();
        self.range(|name| name[..name.len().min(prefix.len())].cmp(prefix))
    }

    /// The names within a range. `place` says whether a name is before, within or after it.
    pub(super) fn range(&self, place: impl Fn(&[u8]) -> Ordering) -> Self {
        let first = self.chunks.partition_point(|it| place(it.last()).is_lt());
        let overlapping = self.chunks[first..].iter();
        let mut within = Self::default();
        for chunk in overlapping.take_while(|it| place(it.name(0)).is_le()) {
            if place(chunk.name(0)).is_eq() && place(chunk.last()).is_eq() {
                within.insert_chunk(within.chunks.len(), chunk.clone());
            } else {
                let names = chunk.names().filter(|name| place(name).is_eq());
                names.for_each(|name| within.push_bytes(name));
            }
        }
        within
    }

    /// The first chunk that does not end before the name, and the name's position in that.
    fn search(&self, name: &[u8]) -> (usize, Result<usize, usize>) {
        let index = self.chunks.partition_point(|chunk| chunk.last() < name);
        let within = |chunk: &Arc<Chunk>| {
            (chunk.starts).binary_search_by_key(&name, |start| chunk.name_at(*start))
        };
        (index, self.chunks.get(index).map_or(Err(0), within))
    }

    fn push_bytes(&mut self, name: &[u8]) {
        let fits = |last: &Arc<Chunk>| last.bytes.len() + LENGTH_BYTES + name.len() <= CHUNK_BYTES;
        if !self.chunks.last().is_some_and(fits) {
            self.insert_chunk(self.chunks.len(), Arc::default());
        }
        self.edit(self.chunks.len() - 1, |chunk| chunk.push(name));
    }

    fn split_if_long(&mut self, index: usize) {
        let chunk = &self.chunks[index];
        if chunk.bytes.len() > CHUNK_BYTES && chunk.starts.len() > 1 {
            let (whole, half) = (self.remove_chunk(index), |it: &Chunk| it.starts.len() / 2);
            self.insert_chunk(index, Chunk::of(whole.names().take(half(&whole))));
            self.insert_chunk(index + 1, Chunk::of(whole.names().skip(half(&whole))));
            self.split_if_long(index + 1);
            self.split_if_long(index);
        }
    }

    fn merge_if_short(&mut self, index: usize) {
        let bytes_of = |pair: &[Arc<Chunk>]| pair[0].bytes.len() + pair[1].bytes.len();
        let begins_short_pair = |first: &usize| {
            let pair = self.chunks.get(*first..first + 2);
            pair.is_some_and(|pair| bytes_of(pair) <= CHUNK_BYTES / 2)
        };
        if self.chunks[index].starts.is_empty() {
            self.remove_chunk(index);
        } else if let Some(first) = (index.saturating_sub(1)..=index).find(begins_short_pair) {
            let (left, right) = (self.remove_chunk(first), self.remove_chunk(first));
            self.insert_chunk(first, Chunk::of(left.names().chain(right.names())));
        }
    }

    fn edit(&mut self, index: usize, change: impl FnOnce(&mut Chunk)) {
        let chunk = &mut Arc::make_mut(&mut self.chunks)[index];
        self.totals.subtract(chunk);
        change(Arc::make_mut(chunk));
        self.totals.add(chunk);
    }

    fn insert_chunk(&mut self, index: usize, chunk: Arc<Chunk>) {
        self.totals.add(&chunk);
        Arc::make_mut(&mut self.chunks).insert(index, chunk);
    }

    fn remove_chunk(&mut self, index: usize) -> Arc<Chunk> {
        let chunk = Arc::make_mut(&mut self.chunks).remove(index);
        self.totals.subtract(&chunk);
        chunk
    }
}

impl Encode for NameList {
    fn encode(&self, out: &mut impl BufMut) {
        (self.len() as i32).encode(out);
        self.chunks.iter().for_each(|it| out.put_slice(&it.bytes));
    }
}

impl Totals {
    fn add(&mut self, chunk: &Chunk) {
        self.names += chunk.starts.len();
        self.encoded_bytes += chunk.bytes.len();
        self.memory_bytes += chunk.memory_bytes();
    }

    fn subtract(&mut self, chunk: &Chunk) {
        self.names -= chunk.starts.len();
        self.encoded_bytes -= chunk.bytes.len();
        self.memory_bytes -= chunk.memory_bytes();
    }
}

impl Chunk {
    fn of<'a>(names: impl Iterator<Item = &'a [u8]>) -> Arc<Self> {
        let mut chunk = Self::default();
        names.for_each(|name| chunk.push(name));
        Arc::new(chunk)
    }

    fn memory_bytes(&self) -> usize {
        CHUNK_OVERHEAD + self.bytes.capacity() + self.starts.capacity() * size_of::<u32>()
    }

    fn name_at(&self, start: u32) -> &[u8] {
        let (length, rest) = (self.bytes[start as usize..].split_first_chunk()).expect("a length");
        &rest[..u32::from_be_bytes(*length) as usize]
    }

    fn name(&self, position: usize) -> &[u8] {
        self.name_at(self.starts[position])
    }

    fn last(&self) -> &[u8] {
        self.name(self.starts.len() - 1)
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.starts.iter().map(|start| self.name_at(*start))
    }

    fn push(&mut self, name: &[u8]) {
        let needed = self.bytes.len() + LENGTH_BYTES + name.len();
        // Plain doubling could take twice what a full chunk needs.
        if needed > self.bytes.capacity() {
            let capacity = (2 * needed).min(CHUNK_BYTES).max(needed);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.starts.push(self.bytes.len() as u32);
        name.encode(&mut self.bytes);
    }

    /// Puts a name before the one at this position.
    fn insert(&mut self, position: usize, name: &[u8]) {
        let (start, length) = (self.starts[position], LENGTH_BYTES + name.len());
        self.push(name);
        self.bytes[start as usize..].rotate_right(length);
        self.starts[position..].rotate_right(1);
        self.starts[position] = start;
        let later = self.starts[position + 1..].iter_mut();
        later.for_each(|start| *start += length as u32);
    }

    fn remove(&mut self, position: usize) {
        let length = LENGTH_BYTES + self.name(position).len();
        let start = self.starts.remove(position) as usize;
        self.bytes.drain(start..start + length);
        let later = self.starts[position..].iter_mut();
        later.for_each(|start| *start -= length as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::prelude::*;

    use super::*;

    fn assert_holds<'a>(list: &NameList, expected: impl IntoIterator<Item = &'a String>) {
        let expected = Vec::from_iter(expected.into_iter().map(String::as_str));
        assert_eq!(Vec::from_iter(list.iter()), expected);
        assert_eq!(list.to_bytes(), expected.to_bytes());
        assert_eq!(list.name_bytes(), expected.concat().len());
        let memory = list.chunks.iter().map(|it| it.memory_bytes());
        assert_eq!(list.memory_bytes(), memory.sum::<usize>());
        let is_sound = |it: &Arc<Chunk>| match it.starts.len() {
            0 => false,
            names => names == 1 || it.bytes.len() <= CHUNK_BYTES,
        };
        assert!(list.chunks.iter().all(is_sound));
    }

    #[test]
    fn a_list_and_its_clones_match_a_set() {
        for seed in 0..8 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (mut list, mut model) = (NameList::default(), BTreeSet::new());
            // The list grows and shrinks in turn.
            for share_of_adds in [0.9, 0.5, 0.05, 0.7, 0.0] {
                let earlier = (list.clone(), model.clone());
                for _ in 0..3000 {
                    let number = rng.random_range(0..1500_usize);
                    let padding = [number % 40, 2 * number + 2500][usize::from(number % 97 == 0)];
                    let name = format!("{number}{}", "x".repeat(padding));
                    assert_eq!(list.contains(&name), model.contains(&name), "seed {seed}");
                    let exists = rng.random_bool(share_of_adds);
                    list.set(&name, exists);
                    match exists {
                        true => model.insert(name),
                        false => model.remove(&name),
                    };
                }
                assert_holds(&list, &model);
                assert_holds(&earlier.0, &earlier.1);
                for prefix in ["", "1", "14", "77x", "9999", "/", "a"] {
                    let matching = model.iter().filter(|it| it.starts_with(prefix));
                    assert_holds(&list.starting_with(prefix), matching);
                }
            }
        }
    }

    #[test]
    fn a_long_list_is_compact_and_shares_all_but_one_chunk_after_a_change() {
        let mut list = NameList::default();
        (0..100_000).for_each(|number| list.push(&format!("item-{number:010}")));
        assert!(list.memory_bytes() < 25 * list.len());

        let clone = list.clone();
        list.set("item-0000050000", false);
        let pairs = list.chunks.iter().zip(clone.chunks.iter());
        assert_eq!(pairs.filter(|it| !Arc::ptr_eq(it.0, it.1)).count(), 1);

        for number in (0..100_000).filter(|number| number % 100 != 0) {
            list.set(&format!("item-{number:010}"), false);
        }
        assert!(list.memory_bytes() < 120 * list.len());
    }
}
