//! One znode (Java's `DataNode`), in memory and as a record.

use std::borrow::Cow;
use std::hint::black_box;
use std::ops::Deref;
use std::sync::Arc;

use jute::{Buffer, Decode, Encode, SessionId, Stat, StoredStat, records};
use triomphe::ThinArc;

use super::acl_table::AclTable;
use super::{Acl, Records, StorageError, keys, path};

/// Longer data has a record of its own, so that a change of the stat does not rewrite the data.
pub(super) const INLINE_DATA_BYTES: usize = 256;

/// The step at which a node's bytes lie in different lines of the processor's cache.
const CACHE_LINE_BYTES: usize = 64;
/// What a node takes beside its data: its fields, a count of references, a length and padding.
pub(super) const NODE_OVERHEAD: usize = size_of::<NodeFields>() + 24;

/// One state of a znode, in one allocation with its short data. It never changes while it is in
/// use, so the cache, staged transactions and flush batches share it.
#[derive(Debug, Clone)]
pub struct Node(ThinArc<NodeFields, u8>);

#[derive(Debug, Clone)]
pub struct NodeFields {
    pub(super) stat: StoredStat,
    pub(super) children: u32,
    pub(super) acl: Arc<Acl>,
    pub(super) content: Content,
    /// The CRC of path, data and stat, which is worked out as the fields become a [`Node`].
    crc: u32,
}

impl NodeFields {
    #[inline]
    fn with_crc(mut self) -> Self {
        let (stat, mut fields) = (&self.stat, [0; 60]);
        let out = &mut fields.as_mut_slice();
        ((stat.czxid, stat.mzxid), stat.pzxid).encode(out);
        (stat.ctime, stat.mtime).encode(out);
        ((stat.version, stat.cversion), stat.aversion).encode(out);
        stat.ephemeral_owner.encode(out);
        let mut crc = crc32fast::Hasher::new_with_initial(self.content.crc);
        crc.update(&fields);
        self.crc = crc.finalize();
        self
    }
}

#[derive(Debug, Clone)]
pub(super) struct Content {
    /// `None` for short data, and for long data that is not loaded.
    pub long_data: Option<Arc<[u8]>>,
    length: u32,
    /// The CRC of path and data, from which the node's hash goes on over the stat.
    crc: u32,
    is_null: bool,
}

/// A node's data, where it is kept.
#[derive(Clone, Copy)]
pub enum Data<'a> {
    Short(Buffer<'a>),
    /// This can outlast the tree's lock.
    Long(&'a Arc<[u8]>),
}

impl<'a> Data<'a> {
    #[inline]
    pub fn bytes(self) -> Buffer<'a> {
        match self {
            Self::Short(bytes) => bytes,
            Self::Long(bytes) => Some(bytes),
        }
    }
}

pub(super) fn content_crc(path: &str, data: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(path::stem(path).as_bytes());
    crc.update(data);
    crc.finalize()
}

/// What a node holds of its data in its own allocation.
#[inline]
pub(super) fn short_part(data: Buffer<'_>) -> &[u8] {
    (data.filter(|it| it.len() <= INLINE_DATA_BYTES)).unwrap_or_default()
}

impl Content {
    #[inline]
    fn new(path: &str, data: Buffer) -> Self {
        let bytes = data.unwrap_or_default();
        Self {
            long_data: (bytes.len() > INLINE_DATA_BYTES).then(|| bytes.into()),
            length: u32::try_from(bytes.len()).expect("a Jute buffer's length"),
            crc: content_crc(path, bytes),
            is_null: data.is_none(),
        }
    }

    pub fn len(&self) -> usize {
        self.length as usize
    }

    pub fn is_long(&self) -> bool {
        self.len() > INLINE_DATA_BYTES
    }

    pub fn is_loaded(&self) -> bool {
        self.long_data.is_some() || !self.is_long()
    }

    pub fn loaded_len(&self) -> usize {
        if self.is_loaded() { self.len() } else { 0 }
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
        let fields = NodeFields {
            stat: self.stat,
            children: self.children,
            acl: acls.get(self.acl).ok_or_else(unlisted)?,
            content: Content {
                long_data: None,
                length: self.length,
                crc: self.crc,
                is_null: self.short_data.is_none(),
            },
            crc: 0,
        };
        Ok(Node::of(fields, self.short_data.unwrap_or_default()))
    }
}

impl Deref for Node {
    type Target = NodeFields;

    #[inline]
    fn deref(&self) -> &NodeFields {
        &self.0.header.header
    }
}

impl Node {
    pub(super) fn new(
        path: &str,
        stat: StoredStat,
        children: u32,
        acl: Arc<Acl>,
        data: Buffer,
    ) -> Self {
        let fields = NodeFields {
            stat,
            children,
            acl,
            content: Content::new(path, data),
            crc: 0,
        };
        Self::of(fields, short_part(data))
    }

    #[inline]
    fn of(fields: NodeFields, short_data: &[u8]) -> Self {
        Self(ThinArc::from_header_and_slice(
            fields.with_crc(),
            short_data,
        ))
    }

    /// The node's next state, with the same data.
    #[inline]
    pub(super) fn with(&self, change: impl FnOnce(&mut NodeFields)) -> Self {
        let mut fields = NodeFields::clone(self);
        change(&mut fields);
        Self::of(fields, &self.0.slice)
    }

    /// The node's next state, with other data. It takes the memory of `retired`, if that is given.
    #[inline]
    pub(super) fn with_data(
        &self,
        path: &str,
        stat: StoredStat,
        data: Buffer,
        retired: Option<Self>,
    ) -> Self {
        let fields = NodeFields {
            stat,
            children: self.children,
            acl: self.acl.clone(),
            content: Content::new(path, data),
            crc: 0,
        };
        let Some(mut node) = retired else {
            return Self::of(fields, short_part(data));
        };
        node.0.with_arc_mut(|shared| {
            let own = triomphe::Arc::get_mut(shared).expect("a retired node has one holder");
            *own.header_mut() = fields.with_crc();
            own.slice_mut().copy_from_slice(short_part(data));
        });
        node
    }

    /// Says whether nobody else holds the node, and if so frees its long data.
    #[inline]
    pub(super) fn retire(&mut self) -> bool {
        self.0.with_arc_mut(|shared| {
            let own = triomphe::Arc::get_mut(shared);
            own.map(|it| it.header_mut().content.long_data.take())
                .is_some()
        })
    }

    /// `None` for long data that is not loaded.
    #[inline]
    pub(super) fn data(&self) -> Option<Data<'_>> {
        match self.content.is_long() {
            true => self.content.long_data.as_ref().map(Data::Long),
            false => Some(Data::Short(self.short_data())),
        }
    }

    #[inline]
    pub(super) fn short_data(&self) -> Buffer<'_> {
        (!self.content.is_null && !self.content.is_long()).then_some(&self.0.slice)
    }

    /// For two states of one node. False where long data is not loaded.
    #[inline]
    pub(super) fn has_data_of(&self, other: &Self) -> bool {
        let bytes = |node| Self::data(node).map(Data::bytes);
        self.may_have_data_of(other) && bytes(self).is_some_and(|it| Some(it) == bytes(other))
    }

    #[inline]
    pub(super) fn may_have_data_of(&self, other: &Self) -> bool {
        self.content.crc == other.content.crc
    }

    /// Brings the start of the node into the processor's cache.
    #[inline]
    pub(super) fn warm_up(&self) {
        let ends = (
            ThinArc::strong_count(&self.0),
            self.stat.version,
            self.content.crc,
            self.0.slice.len(),
        );
        black_box(ends);
    }

    /// Brings the node's short data, or the start of its long data, into the processor's cache.
    #[inline]
    pub(super) fn warm_up_data(&self) {
        let data = self.content.long_data.as_deref().unwrap_or(&self.0.slice);
        let lines = data
            .iter()
            .take(INLINE_DATA_BYTES)
            .step_by(CACHE_LINE_BYTES);
        black_box(lines.chain(data.last()).fold(0, |all, byte| all | byte));
    }

    pub fn acl(&self) -> &Acl {
        &self.acl
    }

    #[inline]
    pub fn stat(&self) -> Stat {
        client_stat(&self.stat, self.children, self.content.length)
    }

    pub fn lifetime(&self) -> Lifetime {
        Lifetime::from_owner(self.stat.ephemeral_owner)
    }

    /// The owner of an ephemeral node.
    pub fn session(&self) -> Option<SessionId> {
        match self.lifetime() {
            Lifetime::Ephemeral(session) => Some(session),
            _ => None,
        }
    }

    /// The node's share of the tree's digest (Java's `DigestCalculator`).
    pub(super) fn hash(&self, path: &str) -> u64 {
        match path::is_below(path, path::SYSTEM) {
            true => 0,
            false => self.crc.into(),
        }
    }

    pub(super) fn to_record(&self) -> NodeRecord<'_> {
        let (content, short_data) = (&self.content, self.short_data());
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

/// The stat as clients see it (Java's `DataNode.copyStat`).
#[inline]
pub(super) fn client_stat(stored: &StoredStat, children: u32, data_length: u32) -> Stat {
    let num_children = children.cast_signed();
    Stat {
        czxid: stored.czxid,
        mzxid: stored.mzxid,
        ctime: stored.ctime,
        mtime: stored.mtime,
        version: stored.version,
        cversion: stored.cversion.wrapping_mul(2).wrapping_sub(num_children),
        aversion: stored.aversion,
        ephemeral_owner: match Lifetime::from_owner(stored.ephemeral_owner) {
            Lifetime::Ephemeral(session) => session.0,
            _ => 0,
        },
        data_length: data_length.cast_signed(),
        num_children,
        pzxid: stored.pzxid,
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
