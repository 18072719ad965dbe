//! One change, and how to take it back.

use bytes::{BufMut, Bytes};
use jute::{Decode, Encode, Parsed, SessionId, StoredStat, Text, Zxid, invalid};

use super::Author;
use crate::tree::NodeImage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UndoRecord {
    pub zxid: Zxid,
    /// The leader's clock.
    pub time_ms: i64,
    pub session: SessionId,
    pub author: Author,
    pub operation: Operation,
    /// Empty for a change of the session itself.
    pub path: String,
    pub undo: Undo,
}

/// The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Create = 0,
    Delete = 1,
    SetData = 2,
    SetAcl = 3,
    /// An ephemeral goes, since its client has closed the session.
    CloseSession = 4,
    /// An ephemeral goes, since a server has ended the session.
    ExpireSession = 5,
    /// An ephemeral goes ahead of its session, which has very many.
    CloseInSlices = 6,
    /// The leader deletes a container or a TTL node.
    Reap = 7,
    /// A parent's stat or a quota's usage follows another change.
    Count = 8,
    Session = 9,
}

impl Operation {
    pub(super) fn from_number(number: u32) -> Option<Self> {
        use Operation::*;
        #[rustfmt::skip]
        let all = [
            Create, Delete, SetData, SetAcl, CloseSession, ExpireSession, CloseInSlices, Reap, Count,
            Session,
        ];
        all.into_iter().find(|it| *it as u32 == number)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Undo {
    /// The node did not exist.
    Remove,
    /// These fields had the image's values. With all of them, the node may have been deleted.
    Patch(Fields, NodeImage),
    /// The session's timeout in milliseconds, if it was open.
    Session(Option<i32>),
}

bitflags::bitflags! {
    /// The parts of a node. The bits are stored, and those that change most often are lowest.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Fields: u32 {
        const DATA = 1;
        const MZXID = 1 << 1;
        const MTIME = 1 << 2;
        const VERSION = 1 << 3;
        const CVERSION = 1 << 4;
        const PZXID = 1 << 5;
        const CHILDREN = 1 << 6;
        const AVERSION = 1 << 7;
        const CZXID = 1 << 8;
        const CTIME = 1 << 9;
        const OWNER = 1 << 10;
        const ACL = 1 << 11;
    }
}

/// The fields from `MZXID` to `OWNER`.
pub(super) type Numbers = [i64; 10];

impl Fields {
    #[inline]
    pub(super) fn number(index: usize) -> Self {
        Self::from_bits_retain(Self::MZXID.bits() << index)
    }
}

#[inline]
pub(super) fn numbers(stat: &StoredStat, children: u32) -> Numbers {
    [
        stat.mzxid.0,
        stat.mtime,
        stat.version.into(),
        stat.cversion.into(),
        stat.pzxid.0,
        children.into(),
        stat.aversion.into(),
        stat.czxid.0,
        stat.ctime,
        stat.ephemeral_owner,
    ]
}

/// What each number is stored as a distance from, which makes most of them short.
#[inline]
pub(super) fn origins(Zxid(zxid): Zxid, time_ms: i64) -> Numbers {
    [zxid, time_ms, 0, 0, zxid, 0, 0, zxid, time_ms, 0]
}

pub(super) fn set_numbers(image: &mut NodeImage, numbers: Numbers) {
    #[rustfmt::skip]
    let [mzxid, mtime, version, cversion, pzxid, children, aversion, czxid, ctime, owner] = numbers;
    image.children = children as u32;
    image.stat = StoredStat {
        czxid: Zxid(czxid),
        mzxid: Zxid(mzxid),
        ctime,
        mtime,
        version: version as i32,
        cversion: cversion as i32,
        aversion: aversion as i32,
        ephemeral_owner: owner,
        pzxid: Zxid(pzxid),
    };
}

impl Undo {
    /// The node before the change, given the node after it.
    pub fn apply(&self, after: Option<NodeImage>) -> Option<NodeImage> {
        let Self::Patch(fields, before) = self else {
            return None;
        };
        let mut image = after.unwrap_or_default();
        let mut merged = numbers(&image.stat, image.children);
        for (index, old) in numbers(&before.stat, before.children).iter().enumerate() {
            if fields.contains(Fields::number(index)) {
                merged[index] = *old;
            }
        }
        set_numbers(&mut image, merged);
        if fields.contains(Fields::DATA) {
            image.data.clone_from(&before.data);
        }
        if fields.contains(Fields::ACL) {
            image.acl.clone_from(&before.acl);
        }
        Some(image)
    }

    /// Extends this to take back the change before it too.
    pub fn extend_back(&mut self, earlier: Self) {
        *self = match (std::mem::replace(self, Self::Remove), &earlier) {
            (Self::Patch(later, image), Self::Patch(fields, _)) => Self::Patch(
                later | *fields,
                earlier.apply(Some(image)).unwrap_or_default(),
            ),
            _ => earlier,
        };
    }

    /// The whole node, if the change deleted it.
    pub fn deleted(&self) -> Option<&NodeImage> {
        match self {
            Self::Patch(fields, image) if fields.is_all() => Some(image),
            _ => None,
        }
    }
}

impl UndoRecord {
    /// About the memory that the record takes.
    pub fn bytes(&self) -> usize {
        let image = match &self.undo {
            Undo::Patch(_, image) => image.bytes(),
            Undo::Remove | Undo::Session(_) => 0,
        };
        size_of::<Self>() + self.author.0.len() + self.path.len() + image
    }
}

/// For the way from a server to a command. A block has a shorter encoding.
impl Encode for UndoRecord {
    fn encode(&self, out: &mut impl BufMut) {
        ((self.zxid, self.time_ms), (self.session, &*self.author.0)).encode(out);
        (self.operation as u32, self.path.as_str()).encode(out);
        match &self.undo {
            Undo::Remove => {}
            Undo::Patch(fields, image) => (fields.bits(), image).encode(out),
            Undo::Session(timeout) => (timeout.is_some(), timeout.unwrap_or(0)).encode(out),
        }
    }
}

impl<'a> Decode<'a> for UndoRecord {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (rest, ((zxid, time_ms), (session, author))) = <(_, (_, &[u8]))>::parse(input)?;
        let (rest, (operation, path)) = <(u32, Text)>::parse(rest)?;
        let Some(operation) = Operation::from_number(operation) else {
            return invalid(input);
        };
        let (rest, undo) = match operation {
            Operation::Create => (rest, Undo::Remove),
            Operation::Session => {
                let (rest, (was_open, timeout_ms)) = <(bool, i32)>::parse(rest)?;
                (rest, Undo::Session(was_open.then_some(timeout_ms)))
            }
            _ => {
                let (rest, (fields, image)) = Decode::parse(rest)?;
                (rest, Undo::Patch(Fields::from_bits_truncate(fields), image))
            }
        };
        let record = Self {
            zxid,
            time_ms,
            session,
            author: Author(Bytes::copy_from_slice(author)),
            operation,
            path: path.into(),
            undo,
        };
        Ok((rest, record))
    }
}
