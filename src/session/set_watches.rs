//! The paths of a `setWatches`, a slice at a time. Each watch is restored on its own, so the tree
//! may change between two slices.

use jute::{Decode, EventType, Malformed, OpCode, Read, Text, Zxid};

use super::watches::WatchKinds;
use crate::tree::Node;

const PATHS_PER_SLICE: usize = 512;

/// The request's lists, in their order. Only `setWatches2` has the last two.
const LISTS: [WatchList; 5] = {
    use WatchList::*;
    [Data, Exist, Child, Persistent, Recursive]
};
const ONE_SHOT_LISTS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatchList {
    Data,
    Exist,
    Child,
    Persistent,
    Recursive,
}

/// How far a connection has got with its first request, if that is a `setWatches`.
#[derive(Clone, Copy, Default)]
pub struct SetWatchesCursor {
    offset: usize,
    lists_begun: u8,
    paths_left: i32,
}

pub struct SetWatchesSlice<'a> {
    /// The last transaction that the client has seen.
    pub seen: Zxid,
    pub watches: Vec<(WatchList, Text<'a>)>,
    /// `None` in the last slice.
    pub next: Option<SetWatchesCursor>,
}

impl SetWatchesCursor {
    pub fn slice(mut self, opcode: OpCode, body: &[u8]) -> Result<SetWatchesSlice<'_>, Malformed> {
        let (seen, mut rest) = Zxid::split(body)?;
        match self.offset {
            // A malformed request sets no watch at all.
            0 => drop(Read::decode(opcode, body)?),
            offset => rest = &body[offset..],
        }
        let lists = match opcode {
            OpCode::SET_WATCHES => &LISTS[..ONE_SHOT_LISTS],
            _ => &LISTS,
        };
        let mut watches = Vec::new();
        let next = loop {
            if self.paths_left <= 0 && usize::from(self.lists_begun) == lists.len() {
                break None;
            } else if self.paths_left <= 0 {
                (self.paths_left, rest) = i32::split(rest)?;
                self.lists_begun += 1;
            } else if watches.len() == PATHS_PER_SLICE {
                self.offset = body.len() - rest.len();
                break Some(self);
            } else {
                let path;
                (path, rest) = Text::split(rest)?;
                watches.push((lists[usize::from(self.lists_begun) - 1], path));
                self.paths_left -= 1;
            }
        };
        Ok(SetWatchesSlice {
            seen,
            watches,
            next,
        })
    }
}

impl WatchList {
    pub fn kinds(self) -> WatchKinds {
        match self {
            Self::Data | Self::Exist => WatchKinds::DATA,
            Self::Child => WatchKinds::CHILD,
            Self::Persistent => WatchKinds::PERSISTENT,
            Self::Recursive => WatchKinds::RECURSIVE,
        }
    }

    /// Only a one-shot watch is told what it has missed, and so needs its node.
    pub fn is_one_shot(self) -> bool {
        WatchKinds::ONE_SHOT.contains(self.kinds())
    }

    /// The event that a watch in this list has missed since the transaction `seen`.
    pub fn missed(self, node: Option<&Node>, seen: Zxid) -> Option<EventType> {
        match (self, node.map(Node::stat)) {
            (Self::Data | Self::Child, None) => Some(EventType::DELETED),
            (Self::Data, Some(stat)) if stat.mzxid > seen => Some(EventType::DATA_CHANGED),
            (Self::Child, Some(stat)) if stat.pzxid > seen => Some(EventType::CHILDREN_CHANGED),
            (Self::Exist, Some(_)) => Some(EventType::CREATED),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jute::{Encode, SetWatches2Request, SetWatchesRequest};
    use rand::prelude::*;

    use super::*;

    #[test]
    fn bounded_slices_give_every_path_once() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let lists = LISTS.map(|list| {
                let count = *[0, 0, 1, 511, 512, 513, 1500].choose(rng).unwrap();
                Vec::from_iter((0..count).map(|number| Text::from(format!("/{list:?}{number}"))))
            });
            let [data, exist, child, persistent, recursive] = lists.clone();
            let one_shot = SetWatchesRequest {
                relative_zxid: Zxid(7),
                data,
                exist,
                child,
            };
            let request = SetWatches2Request {
                one_shot,
                persistent,
                recursive,
            };
            let body = request.to_bytes();
            for (opcode, count) in [(OpCode::SET_WATCHES, 3), (OpCode::SET_WATCHES2, 5)] {
                let (mut next, mut found) = (Some(SetWatchesCursor::default()), Vec::new());
                while let Some(cursor) = next {
                    let slice = cursor.slice(opcode, &body).unwrap();
                    assert!(slice.seen == Zxid(7) && slice.watches.len() <= PATHS_PER_SLICE);
                    found.extend(slice.watches);
                    next = slice.next;
                }
                let each = LISTS.into_iter().zip(lists.clone()).take(count);
                let each = each.flat_map(|(list, all)| all.into_iter().map(move |it| (list, it)));
                assert_eq!(found, Vec::from_iter(each));
            }
            let cut = &body[..body.len() - 1];
            assert!((SetWatchesCursor::default().slice(OpCode::SET_WATCHES2, cut)).is_err());
        }
    }
}
