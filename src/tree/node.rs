//! One znode (Java's `DataNode`), in memory and as a record.

use std::borrow::Cow;
use std::sync::Arc;

use jute::{Buffer, Decode, Encode, SessionId, Stat, StoredStat, records};

use super::acl_table::AclTable;
use super::{Acl, Records, StorageError, keys, path};

/// Longer data has a record of its own, so that a change of the stat does not rewrite the data.
pub(super) const INLINE_DATA_BYTES: usize = 256;

#[derive(Debug, Clone)]
pub struct Node {
    pub(super) stat: StoredStat,
    pub(super) children: u32,
    pub(super) acl: Arc<Acl>,
    pub(super) content: Content,
}

#[derive(Debug, Clone)]
pub(super) struct Content {
    /// `None` for null data, and for long data that is not loaded.
    pub bytes: Option<Arc<[u8]>>,
    length: u32,
    /// The CRC of path and data, from which the node's hash goes on over the stat.
    crc: u32,
}

pub(super) fn content_crc(path: &str, data: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(path::stem(path).as_bytes());
    crc.update(data);
    crc.finalize()
}

impl Content {
    pub fn new(path: &str, data: Buffer) -> Self {
        let bytes = data.unwrap_or_default();
        let length = u32::try_from(bytes.len()).expect("a Jute buffer's length");
        Self {
            bytes: data.map(Arc::from),
            length,
            crc: content_crc(path, bytes),
        }
    }

    pub fn len(&self) -> usize {
        self.length as usize
    }

    pub fn is_long(&self) -> bool {
        self.len() > INLINE_DATA_BYTES
    }

    pub fn is_loaded(&self) -> bool {
        self.bytes.is_some() || !self.is_long()
    }

    pub fn loaded_len(&self) -> usize {
        self.bytes.as_ref().map_or(0, |bytes| bytes.len())
    }
}

/// What ends a node's life, apart from a delete. Java packs this into `ephemeralOwner`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ms: i64 },
}

impl Lifetime {
    pub const MAX_TTL_MS: i64 = (1 << 40) - 1;
    const TTL_MARK: i64 = 0xff << 56;

    pub fn from_owner(owner: i64) -> Self {
        match owner {
            0 => Self::Persistent,
            i64::MIN => Self::Container,
            _ if owner & !Self::MAX_TTL_MS == Self::TTL_MARK => Self::Ttl {
                ms: owner & Self::MAX_TTL_MS,
            },
            _ => Self::Ephemeral(SessionId(owner)),
        }
    }

    pub fn owner(self) -> i64 {
        match self {
            Self::Persistent => 0,
            Self::Ephemeral(session) => session.0,
            Self::Container => i64::MIN,
            Self::Ttl { ms } => Self::TTL_MARK | ms,
        }
    }
}

records! {
    pub(super) struct NodeRecord<'a> {
        stat: StoredStat,
        children: u32,
        acl: i64,
        length: u32,
        crc: u32,
        short_data: Buffer<'a>,
    }
}

impl<'a> NodeRecord<'a> {
    pub fn read(key: &[u8], value: &'a [u8]) -> Result<Self, StorageError> {
        Self::decode(value).map_err(|_| StorageError::bad_record(key))
    }

    /// Short data is borrowed from the record, and long data is read from its own.
    pub fn data(
        &self,
        records: &dyn Records,
        path: &str,
    ) -> Result<Option<Cow<'a, [u8]>>, StorageError> {
        Ok(match self.length as usize > INLINE_DATA_BYTES {
            true => Some(records.require(&keys::data(path))?.into()),
            false => self.short_data.map(Cow::from),
        })
    }

    /// The node, without its long data.
    pub fn to_node(&self, acls: &AclTable) -> Result<Node, StorageError> {
        let unlisted = || StorageError::bad_record(&keys::numbered(keys::ACLS, self.acl));
        Ok(Node {
            stat: self.stat,
            children: self.children,
            acl: acls.get(self.acl).ok_or_else(unlisted)?,
            content: Content {
                bytes: self.short_data.map(Arc::from),
                length: self.length,
                crc: self.crc,
            },
        })
    }
}

impl Node {
    pub fn acl(&self) -> &Acl {
        &self.acl
    }

    /// The stat as clients see it (Java's `DataNode.copyStat`).
    pub fn stat(&self) -> Stat {
        let (stored, num_children) = (&self.stat, self.children.cast_signed());
        Stat {
            czxid: stored.czxid,
            mzxid: stored.mzxid,
            ctime: stored.ctime,
            mtime: stored.mtime,
            version: stored.version,
            cversion: stored.cversion.wrapping_mul(2).wrapping_sub(num_children),
            aversion: stored.aversion,
            ephemeral_owner: self.session().map_or(0, |session| session.0),
            data_length: self.content.length.cast_signed(),
            num_children,
            pzxid: stored.pzxid,
        }
    }

    pub fn lifetime(&self) -> Lifetime {
        Lifetime::from_owner(self.stat.ephemeral_owner)
    }

    /// The owner of an ephemeral node.
    pub(super) fn session(&self) -> Option<SessionId> {
        match self.lifetime() {
            Lifetime::Ephemeral(session) => Some(session),
            _ => None,
        }
    }

    /// The node's share of the tree's digest (Java's `DigestCalculator`).
    pub(super) fn hash(&self, path: &str) -> u64 {
        if path::is_below(path, path::SYSTEM) {
            return 0;
        }
        let stat = &self.stat;
        let mut fields = [0; 60];
        let out = &mut fields.as_mut_slice();
        ((stat.czxid, stat.mzxid), stat.pzxid).encode(out);
        (stat.ctime, stat.mtime).encode(out);
        ((stat.version, stat.cversion), stat.aversion).encode(out);
        stat.ephemeral_owner.encode(out);
        let mut crc = crc32fast::Hasher::new_with_initial(self.content.crc);
        crc.update(&fields);
        crc.finalize().into()
    }

    pub(super) fn to_record(&self) -> NodeRecord<'_> {
        let content = &self.content;
        let short_data = content.bytes.as_deref().filter(|_| !content.is_long());
        NodeRecord {
            stat: self.stat,
            children: self.children,
            acl: self.acl.id,
            length: content.length,
            crc: content.crc,
            short_data,
        }
    }
}

/// The keys that list a node, apart from its own. A node keeps these keys for life.
pub(super) fn index_keys(path: &str, node: &Node) -> impl Iterator<Item = keys::RecordKey> + use<> {
    let by_lifetime = match node.lifetime() {
        Lifetime::Persistent => None,
        Lifetime::Ephemeral(session) => Some(keys::member(&keys::ephemerals(session), path)),
        Lifetime::Container | Lifetime::Ttl { .. } => Some(keys::member(keys::REAPABLE, path)),
    };
    by_lifetime
        .into_iter()
        .chain(path::limited_by(path).map(|root| keys::member(keys::QUOTAS, root)))
}
