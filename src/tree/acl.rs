//! One ACL, which any number of nodes share.

use bytes::Bytes;
use jute::{AclEntry, Decode, Encode};

use super::acl_index::AclIndex;
use super::{StorageError, keys};

/// As in Java's snapshots, this id needs no record.
pub(super) const OPEN_ID: i64 = -1;

/// Up to this encoded length, which is about eight entries, a check reads every entry.
const MAX_SHORT_BYTES: usize = 256;

#[derive(Debug)]
pub struct Acl {
    pub(super) id: i64,
    entries: Entries,
    long: Option<Box<LongAcl>>,
}

/// What is worked out once for a long ACL, so that no request pays for its length.
#[derive(Debug)]
struct LongAcl {
    index: AclIndex,
    without_hashes: Bytes,
}

type Decoded<'a> = Box<[AclEntry<'a>]>;

self_cell::self_cell! {
    /// The encoded list, and the entries that borrow their texts from it.
    struct Entries {
        owner: Bytes,
        #[covariant]
        dependent: Decoded,
    }

    impl {Debug}
}

impl Acl {
    /// `encoded` comes from [`encode`].
    pub(super) fn new(id: i64, encoded: Bytes) -> Self {
        let decoded = Entries::new(encoded, |it| Vec::decode(it).expect("our own list").into());
        let mut acl = Self {
            id,
            entries: decoded,
            long: None,
        };
        if acl.encoded().len() > MAX_SHORT_BYTES {
            acl.long = Some(Box::new(LongAcl {
                index: AclIndex::new(acl.entries()),
                without_hashes: acl.encoded_without_hashes(),
            }));
        }
        acl
    }

    pub(crate) fn open() -> Self {
        Self::new(OPEN_ID, encode(&[AclEntry::OPEN]))
    }

    /// The ACL, and the number of nodes that have it.
    pub(super) fn from_record(key: &[u8], value: &[u8]) -> Result<(Self, u64), StorageError> {
        let (nodes, entries) =
            <(u64, Vec<AclEntry>)>::decode(value).map_err(|_| StorageError::bad_record(key))?;
        let id = keys::number_after(keys::ACLS, key)?;
        Ok((Self::new(id, encode(&entries)), nodes))
    }

    pub(super) fn is_open(&self) -> bool {
        self.id == OPEN_ID
    }

    pub fn entries(&self) -> &[AclEntry<'_>] {
        self.entries.borrow_dependent()
    }

    /// The list of entries, as a reply or a record holds it.
    pub fn encoded(&self) -> &Bytes {
        self.entries.borrow_owner()
    }

    /// Only a long ACL has an index.
    pub(super) fn index(&self) -> Option<&AclIndex> {
        self.long.as_ref().map(|it| &it.index)
    }

    pub fn holds_password_hash(&self) -> bool {
        self.entries().iter().any(|it| it.who.scheme() == "digest")
    }

    /// Like [`Self::encoded`], with an `x` in the place of each password hash.
    pub(super) fn encoded_without_hashes(&self) -> Bytes {
        if let Some(long) = &self.long {
            return long.without_hashes.clone();
        }
        if !self.holds_password_hash() {
            return self.encoded().clone();
        }
        let mut entries = self.entries().to_vec();
        for entry in entries.iter_mut().filter(|it| it.who.scheme() == "digest") {
            entry.who.id = Some(format!("{}:x", user_of(entry.who.id())).into());
        }
        encode(&entries)
    }
}

/// An entry as zkCli's `setAcl` takes it, with an `x` in the place of a password's hash.
pub fn spell_without_hash(AclEntry { permissions, who }: &AclEntry) -> String {
    let granted = permissions.letters();
    match (who.scheme(), who.id().split_once(':')) {
        ("digest", Some((user, _))) => format!("digest:{user}:x:{granted}"),
        (scheme, _) => format!("{scheme}:{}:{granted}", who.id()),
    }
}

/// Null texts become empty ones, so that equal ACLs have equal bytes.
pub(super) fn encode(entries: &[AclEntry]) -> Bytes {
    let mut bytes = (entries.len() as i32).to_bytes();
    for AclEntry { permissions, who } in entries {
        (permissions, (who.scheme(), who.id())).encode(&mut bytes);
    }
    bytes.into_boxed_slice().into()
}

/// The name in a `digest` id or credential.
pub(super) fn user_of(text: &str) -> &str {
    text.split_once(':').map_or(text, |(user, _)| user)
}
