//! The identities that one caller holds, which may be thousands.

use jute::Identity;

#[derive(Debug, Clone, Default)]
pub struct IdentitySet {
    /// In the order in which they were gained, which `whoAmI` and `auth` entries show.
    all: Vec<Identity<'static>>,
    /// Their positions, in the order of scheme and id.
    sorted: Vec<u32>,
    id_bytes: usize,
}

impl IdentitySet {
    pub fn new(all: Vec<Identity<'static>>) -> Self {
        let mut sorted = Vec::from_iter(0..all.len() as u32);
        sorted.sort_unstable_by_key(|position| key_of(&all[*position as usize]));
        let id_bytes = all.iter().map(|it| it.id().len()).sum();
        Self {
            all,
            sorted,
            id_bytes,
        }
    }

    pub fn as_slice(&self) -> &[Identity<'static>] {
        &self.all
    }

    /// The length of all ids together.
    pub fn id_bytes(&self) -> usize {
        self.id_bytes
    }

    pub fn insert(&mut self, identity: Identity<'static>) {
        if let Err(index) = self.search(key_of(&identity)) {
            self.sorted.insert(index, self.all.len() as u32);
            self.id_bytes += identity.id().len();
            self.all.push(identity);
        }
    }

    pub fn contains(&self, scheme: &str, id: &str) -> bool {
        self.search((scheme, id)).is_ok()
    }

    pub fn ids_of(&self, scheme: &str) -> impl Iterator<Item = &str> {
        let (Ok(first) | Err(first)) = self.search((scheme, ""));
        let rest = self.sorted[first..].iter().map(|it| self.key_at(*it));
        rest.map_while(move |(held, id)| (held == scheme).then_some(id))
    }

    fn search(&self, key: (&str, &str)) -> Result<usize, usize> {
        (self.sorted).binary_search_by_key(&key, |position| self.key_at(*position))
    }

    fn key_at(&self, position: u32) -> (&str, &str) {
        key_of(&self.all[position as usize])
    }
}

fn key_of<'a>(identity: &'a Identity) -> (&'a str, &'a str) {
    (identity.scheme(), identity.id())
}
