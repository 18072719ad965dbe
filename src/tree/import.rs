//! Building a tree from a ZooKeeper snapshot and the transactions after it, within a budget.
//!
//! Java's snapshots are fuzzy: a node may be from later than the snapshot's zxid, and may cite an
//! ACL that the table lacks. Replaying the transactions repairs both.

use std::sync::Arc;

use ahash::HashMap;
use bytes::{Buf, BytesMut};
use jute::{Decode, RawTxn, SnapshotItem, SnapshotNode, SnapshotParser, Txn, Zxid};
use tracing::warn;

use super::acl::OPEN_ID;
use super::edit::{Edit, SessionChange};
use super::node::Content;
use super::{Acl, Node, Storage, StorageError, TransferError, Writer, path, quota};
use crate::config::Rules;

pub struct Import {
    writer: Writer,
    /// `None` once the body is read.
    parser: Option<SnapshotParser>,
    /// By the snapshot's ids.
    acls: HashMap<i64, Arc<Acl>>,
    /// Stands in for an ACL that the table lacks. No client can set an empty one.
    unresolved: Arc<Acl>,
    /// Whether the last transaction that could say so agreed with our digest.
    agrees: bool,
}

impl Import {
    /// `storage` is newly planted.
    pub fn new(
        storage: Arc<dyn Storage>,
        rules: Arc<Rules>,
        memory_bytes: usize,
    ) -> Result<Self, StorageError> {
        // A node's path and its data may each have come in a transaction of their own.
        let parser = Some(SnapshotParser::new(2 * rules.max_txn_bytes));
        let writer = Writer::open(storage, rules, memory_bytes)?;
        let table = &writer.tree.acls;
        Ok(Self {
            parser,
            acls: HashMap::from_iter(table.get(OPEN_ID).map(|open| (OPEN_ID, open))),
            unresolved: table.intern(&[]),
            agrees: true,
            writer,
        })
    }

    /// Consumes what it can, and says whether the body has ended.
    pub fn read_body(&mut self, input: &mut BytesMut) -> Result<bool, TransferError> {
        while let Some(parser) = &mut self.parser
            && let Some((item, size)) = parser.next(input)?
        {
            self.take(item)?;
            input.advance(size);
            self.writer.store_if_due()?;
        }
        Ok(self.parser.is_none())
    }

    fn take(&mut self, item: SnapshotItem) -> Result<(), TransferError> {
        match item {
            SnapshotItem::Count(_) => {}
            SnapshotItem::Session(session, timeout_ms) => self.writer.amend(|edit| {
                edit.header.session = session;
                edit.session = Some(SessionChange::Opened { timeout_ms });
                Ok::<_, StorageError>(())
            })?,
            // Java lets anyone do anything to a node whose list is empty.
            SnapshotItem::Acl(id, entries) if entries.is_empty() => {
                self.acls.insert(id, self.acls[&OPEN_ID].clone());
            }
            SnapshotItem::Acl(id, entries) => {
                self.acls.insert(id, self.writer.tree.acls.intern(&entries));
            }
            SnapshotItem::Node(node) => {
                let acl = self.acls.get(&node.acl).unwrap_or(&self.unresolved).clone();
                self.writer.amend(|edit| add_node(edit, &node, acl))?;
            }
            SnapshotItem::End => {
                (self.parser, self.acls) = Default::default();
                for root in self.writer.quota_roots.clone() {
                    self.writer.amend(|edit| edit.recount_quota(&root))?;
                }
            }
        }
        Ok(())
    }

    /// Transactions up to `label`, the snapshot's own zxid, may be replayed too.
    pub fn replay(&mut self, raw: &RawTxn, label: Zxid) -> Result<(), TransferError> {
        let (last, zxid) = (self.writer.summary.zxid, raw.zxid);
        if zxid <= last || !(zxid <= label || zxid.follows(last.max(label))) {
            return Err(TransferError::invalid(format!("{zxid} follows {last}")));
        }
        let txn = Txn::decode(&raw.bytes)?;
        let staged = self.writer.stage(&txn, raw.bytes.len())?;
        self.agrees = zxid < label || staged.agrees_with(txn.digest);
        let tree = self.writer.tree.clone();
        self.writer.publish(&mut tree.write(), staged);
        Ok(self.writer.store_if_due()?)
    }

    /// Makes the tree durable, and gives it with its zxid.
    pub fn finish(mut self, label: Zxid) -> Result<(Arc<dyn Storage>, Zxid), TransferError> {
        if self.writer.tree.acls.is_used(&self.unresolved) {
            return Err(TransferError::invalid("a node cites an ACL that it lacks"));
        }
        let zxid = self.writer.summary.zxid.max(label);
        if !self.agrees {
            warn!(%zxid, "the imported tree does not match its last transaction's digest");
        }
        self.writer.summary.zxid = zxid;
        self.writer.amend(|_| Ok::<_, StorageError>(()))?;
        self.writer.seal_generation().write()?;
        Ok((self.writer.tree.storage.clone(), zxid))
    }
}

fn add_node(edit: &mut Edit, node: &SnapshotNode, acl: Arc<Acl>) -> Result<(), TransferError> {
    let path = path::resolve(&node.path);
    let refuse = |cause| Err(TransferError::invalid(format!("the node {path:?} {cause}")));
    if !path::is_valid(path) {
        return refuse("has an invalid path");
    }
    let children = match edit.node(path)? {
        Some(planted) if path::is_reserved(path) && node.stat.ephemeral_owner == 0 => {
            planted.children
        }
        Some(_) => return refuse("comes twice"),
        None => {
            let Some((parent_path, mut parent)) = edit.parent_of(path)? else {
                return refuse("comes before its parent");
            };
            parent.children += 1;
            edit.put(parent_path, Some(parent), None);
            0
        }
    };
    let node = Node {
        stat: node.stat,
        children,
        acl,
        content: Content::new(path, node.data),
    };
    edit.put(path, Some(node), None);
    edit.writer
        .quota_roots
        .extend(quota::limited_by(path).map(Box::from));
    Ok(())
}
