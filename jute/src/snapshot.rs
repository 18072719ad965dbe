//! The body of a snapshot, in a SNAP or in a file: sessions, then ACLs, then nodes.

use crate::codec::{invalid, take_next};
use crate::{AclEntry, Buffer, Decode, Malformed, Parsed, SessionId, StoredStat, Text};

/// Stands in for a path after the last node. The root's own path is empty.
pub const SNAPSHOT_END: &str = "/";

records! {
    pub struct SnapshotNode<'a> {
        path: Text<'a>,
        data: Buffer<'a>,
        /// Refers to the snapshot's own table.
        acl: i64,
        stat: StoredStat,
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SnapshotItem<'a> {
    /// How many sessions or ACLs follow.
    Count(u32),
    /// A session, and its timeout in milliseconds.
    Session(SessionId, i32),
    Acl(i64, Vec<AclEntry<'a>>),
    Node(SnapshotNode<'a>),
    End,
}

/// Reads a body an item at a time, as its bytes arrive.
#[derive(Debug, Clone)]
pub struct SnapshotParser {
    limit: usize,
    /// How many sessions and ACLs are still to come, once that is known.
    sessions: Option<u32>,
    acls: Option<u32>,
}

impl SnapshotParser {
    /// `limit` is the longest item allowed.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            sessions: None,
            acls: None,
        }
    }

    /// The item that the input begins with, and its length. `None` asks for more input.
    pub fn next<'a>(
        &mut self,
        input: &'a [u8],
    ) -> Result<Option<(SnapshotItem<'a>, usize)>, Malformed> {
        let next = take_next(input, self.parse(input), self.limit)?;
        let section = match self.sessions {
            Some(0) => &mut self.acls,
            _ => &mut self.sessions,
        };
        match next {
            Some((SnapshotItem::Count(count), _)) => *section = Some(count),
            Some((SnapshotItem::Session(..) | SnapshotItem::Acl(..), _)) => {
                *section = section.map(|count| count - 1);
            }
            _ => {}
        }
        Ok(next)
    }

    fn parse<'a>(&self, input: &'a [u8]) -> Parsed<'a, SnapshotItem<'a>> {
        match (self.sessions, self.acls) {
            (None, _) | (Some(0), None) => match i32::parse(input)? {
                (rest, count @ 0..) => Ok((rest, SnapshotItem::Count(count.cast_unsigned()))),
                _ => invalid(input),
            },
            (Some(1..), _) => {
                let (rest, (session, timeout_ms)) = Decode::parse(input)?;
                Ok((rest, SnapshotItem::Session(session, timeout_ms)))
            }
            (_, Some(1..)) => {
                let (rest, (id, entries)) = <(_, Option<_>)>::parse(input)?;
                Ok((rest, SnapshotItem::Acl(id, entries.unwrap_or_default())))
            }
            _ => match <&[u8]>::parse(input)? {
                (rest, path) if path == SNAPSHOT_END.as_bytes() => Ok((rest, SnapshotItem::End)),
                _ => {
                    SnapshotNode::parse(input).map(|(rest, node)| (rest, SnapshotItem::Node(node)))
                }
            },
        }
    }
}
