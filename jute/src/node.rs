//! What describes a znode: its stat and its ACL.

use crate::{Permissions, Text, Zxid};

records! {
    /// A node's stat as clients see it.
    #[derive(Copy, Default)]
    pub struct Stat {
        czxid: Zxid,
        mzxid: Zxid,
        ctime: i64,
        mtime: i64,
        version: i32,
        cversion: i32,
        aversion: i32,
        ephemeral_owner: i64,
        data_length: i32,
        num_children: i32,
        pzxid: Zxid,
    }

    /// A node's stat as servers keep it.
    #[derive(Copy, Default)]
    pub struct StoredStat {
        czxid: Zxid,
        mzxid: Zxid,
        ctime: i64,
        mtime: i64,
        version: i32,
        /// Counts the children ever created, and not their deletions.
        cversion: i32,
        aversion: i32,
        /// A session, or the mark of a container or of a TTL.
        ephemeral_owner: i64,
        pzxid: Zxid,
    }

    /// Who someone is, or whom an ACL entry means. kazoo sends empty strings as null.
    #[derive(Hash)]
    pub struct Identity<'a> {
        scheme: Option<Text<'a>>,
        id: Option<Text<'a>>,
    }

    #[derive(Hash)]
    pub struct AclEntry<'a> {
        permissions: Permissions,
        who: Identity<'a>,
    }
}

impl<'a> Identity<'a> {
    pub const ANYONE: Self = Self {
        scheme: Some(Text::Borrowed("world")),
        id: Some(Text::Borrowed("anyone")),
    };

    pub fn new(scheme: impl Into<Text<'a>>, id: impl Into<Text<'a>>) -> Self {
        Self {
            scheme: Some(scheme.into()),
            id: Some(id.into()),
        }
    }

    pub fn scheme(&self) -> &str {
        self.scheme.as_deref().unwrap_or_default()
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub fn to_static(&self) -> Identity<'static> {
        Identity::new(self.scheme().to_owned(), self.id().to_owned())
    }
}

impl AclEntry<'_> {
    /// Lets anyone do anything.
    pub const OPEN: Self = Self {
        permissions: Permissions::ALL,
        who: Identity::ANYONE,
    };

    pub fn to_static(&self) -> AclEntry<'static> {
        AclEntry {
            permissions: self.permissions,
            who: self.who.to_static(),
        }
    }
}
