//! Nodes that have just been replaced, kept for the next states of other nodes. Their memory is
//! still in the processor's cache, and what the allocator gives is not.

use jute::Buffer;

use super::Node;
use super::node::{INLINE_DATA_BYTES, short_part};

const MAX_NODES: usize = 4096;

pub struct NodePool {
    by_short_length: Vec<Vec<Node>>,
    count: usize,
}

impl Default for NodePool {
    fn default() -> Self {
        Self {
            by_short_length: vec![Vec::new(); INLINE_DATA_BYTES + 1],
            count: 0,
        }
    }
}

impl NodePool {
    /// Keeps the node unless it is still in use.
    #[inline]
    pub fn offer(&mut self, mut node: Node) {
        if self.count < MAX_NODES && node.retire() {
            self.count += 1;
            self.by_short_length[short_part(node.short_data()).len()].push(node);
        }
    }

    /// A node for [`Node::with_data`] to overwrite with this data.
    #[inline]
    pub fn take(&mut self, data: Buffer) -> Option<Node> {
        let node = self.by_short_length[short_part(data).len()].pop()?;
        self.count -= 1;
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use jute::{AclEntry, StoredStat};

    use super::*;
    use crate::tree::MemoryStorage;
    use crate::tree::acl_table::AclTable;

    #[test]
    fn only_an_unused_node_is_overwritten_and_nothing_of_it_remains() {
        let acls = AclTable::load(&*MemoryStorage::initialized()).unwrap();
        let (acl, stat) = (acls.intern(&[AclEntry::OPEN]), StoredStat::default());
        let node = |data| Node::new("/a", stat, 0, acl.clone(), data);
        let (mut pool, held) = (NodePool::default(), node(Some(b"old")));
        pool.offer(held.clone());
        assert!(pool.take(Some(b"new")).is_none());

        let long = Some(&[7; INLINE_DATA_BYTES + 1][..]);
        let short = [b"old", b"new"].map(|it| Some(&it[..]));
        for [old, new] in [short, [long, None], [None, Some(b"")], [None, long]] {
            pool.offer(node(old));
            let reused = held.with_data("/a", stat, new, Some(pool.take(new).unwrap()));
            assert_eq!(reused.data().unwrap().bytes(), new);
            assert_eq!(reused.hash("/a"), node(new).hash("/a"));
        }
    }
}
