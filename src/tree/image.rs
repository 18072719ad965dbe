//! A node as a plain value that needs no tree, and reading such values from stored records.

use std::collections::{BTreeMap, HashSet};

use bytes::{BufMut, Bytes};
use jute::{AclEntry, Buffer, Decode, Encode, Parsed, Stat, StoredStat, Text};

use super::acl::OPEN_ID;
use super::keys::{self, RecordKey};
use super::node::{NodeRecord, client_stat};
use super::{Acl, Lifetime, Records, StorageError, path};

/// How much of a subtree [`SubtreeNodes`] holds at a time.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeImage {
    pub stat: StoredStat,
    pub children: u32,
    /// The list of entries, encoded.
    pub acl: Bytes,
    pub data: Option<Bytes>,
}

impl NodeImage {
    pub fn client_stat(&self) -> Stat {
        client_stat(&self.stat, self.children, self.data_length() as u32)
    }

    pub fn data_length(&self) -> usize {
        self.data.as_ref().map_or(0, Bytes::len)
    }

    pub fn lifetime(&self) -> Lifetime {
        Lifetime::from_owner(self.stat.ephemeral_owner)
    }

    pub fn is_ephemeral(&self) -> bool {
        matches!(self.lifetime(), Lifetime::Ephemeral(_))
    }

    pub fn acl_entries(&self) -> Vec<AclEntry<'_>> {
        Vec::decode(&self.acl).unwrap_or_default()
    }

    /// Neither the order of the entries matters, nor a repeat, which a server drops.
    pub fn has_acl_of(&self, other: &Self) -> bool {
        let entries = |image| HashSet::<_>::from_iter(Self::acl_entries(image));
        self.acl == other.acl || entries(self) == entries(other)
    }

    /// Whether the two have the same data, ACL and lifetime, whatever their versions and zxids.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        self.data == other.data && self.has_acl_of(other) && self.lifetime() == other.lifetime()
    }

    /// About the memory that the image takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.acl.len() + self.data_length()
    }
}

impl Encode for NodeImage {
    fn encode(&self, out: &mut impl BufMut) {
        (
            (self.stat, self.children),
            (&*self.acl, self.data.as_deref()),
        )
            .encode(out);
    }
}

impl<'a> Decode<'a> for NodeImage {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, ((stat, children), (acl, data))) = <(_, (&[u8], Buffer))>::parse(input)?;
        let image = Self {
            stat,
            children,
            acl: Bytes::copy_from_slice(acl),
            data: data.map(Bytes::copy_from_slice),
        };
        Ok((rest, image))
    }
}

/// A node, and the nodes down to some depth below it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subtree {
    pub root: String,
    /// `None` for all levels, and 0 for the root alone.
    pub depth: Option<usize>,
}

impl Subtree {
    pub fn whole(root: impl Into<String>) -> Self {
        let root = root.into();
        Self { root, depth: None }
    }

    pub fn node(root: impl Into<String>) -> Self {
        let (root, depth) = (root.into(), Some(0));
        Self { root, depth }
    }

    /// How far below the root a path is, if it is in the subtree.
    pub fn level_of(&self, path: &str) -> Option<usize> {
        let level = match path::is_below(path, &self.root) {
            true => path[path::stem(&self.root).len()..].matches('/').count(),
            false if path == self.root => 0,
            false => return None,
        };
        self.depth.is_none_or(|it| level <= it).then_some(level)
    }

    pub fn holds(&self, path: &str) -> bool {
        self.level_of(path).is_some()
    }
}

impl Encode for Subtree {
    fn encode(&self, out: &mut impl BufMut) {
        (self.root.as_str(), self.depth.map_or(-1, |it| it as i64)).encode(out);
    }
}

impl<'a> Decode<'a> for Subtree {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, (root, depth)) = <(Text, i64)>::parse(input)?;
        let (root, depth) = (root.into(), depth.try_into().ok());
        Ok((rest, Self { root, depth }))
    }
}

/// Reads images from records that do not change meanwhile.
pub struct ImageReader<'a> {
    records: &'a dyn Records,
    acls: BTreeMap<i64, Bytes>,
}

impl<'a> ImageReader<'a> {
    pub fn new(records: &'a dyn Records) -> Self {
        let acls = [(OPEN_ID, Acl::open().encoded().clone())].into();
        Self { records, acls }
    }

    pub fn node(&mut self, path: &str) -> Result<Option<NodeImage>, StorageError> {
        let key = keys::node(path);
        let value = self.records.get(&key)?;
        value.map(|it| self.read(path, &key, &it)).transpose()
    }

    /// The subtree's nodes in the order of their keys, in which a parent is before its children.
    pub fn nodes(self, subtree: &Subtree) -> SubtreeNodes<'a> {
        let levels = keys::descendants(&subtree.root).into_iter();
        let levels = levels.take(subtree.depth.unwrap_or(usize::MAX));
        SubtreeNodes {
            reader: self,
            subtree: subtree.clone(),
            is_root_read: false,
            unread: levels.map(|it| (it.clone(), it)).rev().collect(),
            page: Vec::new().into_iter(),
        }
    }

    fn read(&mut self, path: &str, key: &[u8], value: &[u8]) -> Result<NodeImage, StorageError> {
        let record = NodeRecord::read(key, value)?;
        if !self.acls.contains_key(&record.acl) {
            let key = keys::numbered(keys::ACLS, record.acl);
            let (acl, _) = Acl::from_record(&key, &self.records.require(&key)?)?;
            self.acls.insert(record.acl, acl.encoded().clone());
        }
        let data = record.data(self.records, path)?;
        Ok(NodeImage {
            stat: record.stat,
            children: record.children,
            acl: self.acls[&record.acl].clone(),
            data: data.map(|it| it.into_owned().into()),
        })
    }
}

pub struct SubtreeNodes<'a> {
    reader: ImageReader<'a>,
    subtree: Subtree,
    is_root_read: bool,
    /// Each prefix, with the key at which its scan goes on. The next is last.
    unread: Vec<(RecordKey, RecordKey)>,
    page: std::vec::IntoIter<(String, NodeImage)>,
}

impl SubtreeNodes<'_> {
    fn advance(&mut self) -> Result<Option<(String, NodeImage)>, StorageError> {
        if !std::mem::replace(&mut self.is_root_read, true) {
            let root = self.reader.node(&self.subtree.root)?;
            return Ok(root.map(|it| (self.subtree.root.clone(), it)));
        }
        while self.page.len() == 0
            && let Some((prefix, from)) = self.unread.pop()
        {
            self.read_page(&prefix, &from)?;
        }
        Ok(self.page.next())
    }

    fn read_page(&mut self, prefix: &[u8], from: &[u8]) -> Result<(), StorageError> {
        let (mut page, mut bytes, records) = (Vec::new(), 0, self.reader.records);
        records.scan(prefix, from, &mut |key, value| {
            if bytes >= PAGE_BYTES {
                self.unread.push((prefix.into(), key.into()));
                return Ok(false);
            }
            let path = keys::path_of_node(key)?;
            if self.subtree.holds(&path) {
                let image = self.reader.read(&path, key, value)?;
                bytes += path.len() + image.bytes();
                page.push((path, image));
            }
            Ok(true)
        })?;
        self.page = page.into_iter();
        Ok(())
    }
}

impl Iterator for SubtreeNodes<'_> {
    type Item = Result<(String, NodeImage), StorageError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
