//! Who asked for a transaction.

use bytes::Bytes;
use jute::{Decode, Encode, Text};

use crate::tree::Credentials;

/// A client can make up any number of names, of any length.
const MAX_NAMES: usize = 8;
const MAX_NAME_BYTES: usize = 256;

/// A client's address and user names, encoded, with no password hash. Empty if it is not known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Author(pub Bytes);

impl Author {
    pub fn of(credentials: &Credentials) -> Self {
        // Any password gives a digest name, so those must not push out the names that are proven.
        let mut users = credentials.users();
        users.sort_by_key(|it| it.0 == "digest");
        let users = users.into_iter().take(MAX_NAMES);
        let names = Vec::from_iter(users.map(|it| (shortened(it.0), shortened(it.1))));
        Self(names.to_bytes().into())
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// A run of transactions shares one author, so this is mostly quick.
    #[inline]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(&*self.0, &*other.0) || self == other
    }

    /// Each scheme and name. The server itself has none.
    pub fn names(&self) -> Vec<(Text<'_>, Text<'_>)> {
        Vec::decode(&self.0).unwrap_or_default()
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}
