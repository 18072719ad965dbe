//! Building a tree from a snapshot and the transactions after it (Java's `FileTxnSnapLog.restore`).
//!
//! Java's snapshots are fuzzy: a node may be from later than the snapshot's zxid, and may cite an
//! ACL that the table lacks. Replaying the transactions repairs both.

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::HashMap;
use bytes::{Buf, BytesMut};
use jute::{
    AclEntry, CloseSessionTxn, Decode, Identity, Permissions, RawTxn, SessionId, SnapshotItem,
    SnapshotNode, SnapshotParser, Txn, TxnBody, TxnDigest, Zxid,
};
use tracing::warn;

use super::TransferError;
use crate::config::RequestRules;
use crate::tree::acl::OPEN_ID;
use crate::tree::txn::{Edit, SessionChange};
use crate::tree::{Acl, Lifetime, Node, Staged, Storage, StorageError, TreeWriter, path};

pub struct Import {
    writer: TreeWriter,
    /// `None` once the body is read.
    parser: Option<SnapshotParser>,
    /// The snapshot's ACLs, by its own ids.
    acls: HashMap<i64, Arc<Acl>>,
    /// Stands in for an ACL that the table lacks. It grants nothing, and no client can set it.
    unresolved: Arc<Acl>,
    /// Whether a node of the snapshot cited an id that its table lacks.
    has_unlisted_acl: bool,
    /// The first zxid since which no digest has agreed with ours.
    disagrees_since: Option<Zxid>,
    agreed_at: Zxid,
    /// The sessions that the snapshot's ephemerals cite.
    owners: BTreeSet<SessionId>,
    /// Whether a node was rewritten, so that the source's digests no longer apply.
    is_rewritten: bool,
}

impl Import {
    /// `storage` holds only the initial nodes, unless there are only transactions to replay.
    pub fn new(
        storage: Arc<dyn Storage>,
        rules: Arc<RequestRules>,
        memory_bytes: usize,
    ) -> Result<Self, StorageError> {
        let parser = Some(Self::parser(rules.max_txn_bytes));
        let writer = TreeWriter::open(storage, rules, memory_bytes)?;
        let table = &writer.tree.acls;
        Ok(Self {
            parser,
            acls: HashMap::from_iter(table.get(OPEN_ID).map(|open| (OPEN_ID, open))),
            unresolved: table.intern(&[AclEntry {
                permissions: Permissions(0),
                who: Identity::new("lost", "acl"),
            }]),
            has_unlisted_acl: false,
            disagrees_since: None,
            agreed_at: Zxid::NONE,
            owners: BTreeSet::new(),
            is_rewritten: false,
            writer,
        })
    }

    /// For a tree that is stored already, and lacks only later transactions.
    pub fn without_body(
        storage: Arc<dyn Storage>,
        rules: Arc<RequestRules>,
        memory_bytes: usize,
    ) -> Result<Self, StorageError> {
        let import = Self::new(storage, rules, memory_bytes)?;
        Ok(Self {
            parser: None,
            ..import
        })
    }

    pub fn parser(max_txn_bytes: usize) -> SnapshotParser {
        // A node's path and its data may each have come in a transaction of their own.
        SnapshotParser::new(2 * max_txn_bytes)
    }

    /// Consumes the whole items of the input, and says whether the body has ended.
    pub fn read_body(&mut self, input: &mut BytesMut) -> Result<bool, TransferError> {
        while let Some(parser) = &mut self.parser
            && let Some((item, size)) = parser.next(input)?
        {
            self.take(item)?;
            input.advance(size);
            self.writer.write_behind.flush_if_due()?;
        }
        Ok(self.parser.is_none())
    }

    fn take(&mut self, item: SnapshotItem) -> Result<(), TransferError> {
        match item {
            SnapshotItem::Count(_) => {}
            SnapshotItem::Session(session, timeout_ms) => self.add_session(session, timeout_ms)?,
            // Java lets anyone do anything to a node whose list is empty.
            SnapshotItem::Acl(id, entries) if entries.is_empty() => {
                self.acls.insert(id, self.acls[&OPEN_ID].clone());
            }
            SnapshotItem::Acl(id, entries) => {
                self.acls.insert(id, self.writer.tree.acls.intern(&entries));
            }
            SnapshotItem::Node(mut node) => {
                self.convert_owner(&mut node)?;
                let listed = self.acls.get(&node.acl);
                self.has_unlisted_acl |= listed.is_none();
                let acl = listed.unwrap_or(&self.unresolved).clone();
                self.writer.amend(|edit| add_node(edit, &node, acl))?;
            }
            SnapshotItem::End => {
                (self.parser, self.acls) = Default::default();
                for root in self.writer.quota_roots.paths() {
                    self.writer.amend(|edit| edit.recount_quota(&root))?;
                }
            }
        }
        Ok(())
    }

    fn add_session(&mut self, session: SessionId, timeout_ms: i32) -> Result<(), StorageError> {
        self.writer.amend(|edit| {
            edit.header.session = session;
            edit.session = Some(SessionChange::Opened { timeout_ms });
            Ok(())
        })
    }

    /// ZooKeeper 3.5.3 marked a TTL with the sign bit alone (`EphemeralTypeEmulate353`).
    fn convert_owner(&mut self, node: &mut SnapshotNode) -> Result<(), TransferError> {
        let owner = node.stat.ephemeral_owner;
        let Lifetime::Ephemeral(session) = Lifetime::from_owner(owner) else {
            return Ok(());
        };
        let ms = owner & Lifetime::MAX_TTL_MS;
        let rules = &self.writer.rules;
        if owner < 0 && rules.ttl_nodes && rules.old_ttl_nodes {
            node.stat.ephemeral_owner = Lifetime::Ttl { ms }.owner();
            self.is_rewritten = true;
        } else if owner == i64::MIN | ms && !self.writer.sessions().contains_key(&session) {
            return Err(TransferError::invalid(format!(
                "{:?} is a TTL node of ZooKeeper 3.5.3, which needs extendedTypesEnabled and \
                 emulate353TTLNodes",
                node.path
            )));
        } else {
            self.owners.insert(session);
        }
        Ok(())
    }

    /// Transactions up to `label`, the snapshot's own zxid, may be replayed too.
    pub fn replay(&mut self, raw: &RawTxn, label: Zxid) -> Result<(), TransferError> {
        let staged = self.stage(raw, label)?;
        let tree = self.writer.tree.clone();
        self.writer.publish(&mut tree.write(), staged);
        Ok(self.writer.write_behind.flush_if_due()?)
    }

    /// Checks later transactions and their digests, and leaves the tree without them.
    pub fn dry_run(&mut self, txns: &[RawTxn], label: Zxid) -> Result<(), TransferError> {
        for raw in txns {
            self.stage(raw, label)?;
        }
        self.writer.discard_staged();
        Ok(())
    }

    fn stage(&mut self, raw: &RawTxn, label: Zxid) -> Result<Staged, TransferError> {
        let (last, zxid) = (self.writer.summary.zxid, raw.zxid);
        if zxid <= last || !(zxid <= label || zxid.follows(last.max(label))) {
            return Err(TransferError::invalid(format!("{zxid} follows {last}")));
        }
        let txn = Txn::decode(&raw.bytes)?;
        let staged = self.writer.stage(&txn, raw.bytes.len())?;
        if let Some(digest) = txn.digest.filter(|_| zxid >= label) {
            self.compare(zxid, digest);
        }
        Ok(staged)
    }

    /// Notes whether the tree, as it is now, has this digest.
    pub fn compare(&mut self, zxid: Zxid, digest: TxnDigest) {
        if digest.version == TxnDigest::VERSION && !self.is_rewritten {
            let differs = digest.tree != self.writer.summary.digest;
            self.disagrees_since = differs.then(|| self.disagrees_since.unwrap_or(zxid));
            self.agreed_at = if differs { self.agreed_at } else { zxid };
        }
    }

    /// The zxid since which the tree has matched no digest. The caller must then report it.
    pub fn take_disagreement(&mut self) -> Option<Zxid> {
        self.disagrees_since.take()
    }

    /// The last zxid at which the tree matched a digest.
    pub fn agreed_at(&self) -> Zxid {
        self.agreed_at
    }

    pub fn digest(&self) -> u64 {
        self.writer.summary.digest
    }

    pub fn has_unlisted_acl(&self) -> bool {
        self.has_unlisted_acl
    }

    pub fn lacks_an_acl(&self) -> bool {
        self.writer.tree.acls.is_used(&self.unresolved)
    }

    /// Java deletes the ephemerals of unknown sessions as it loads. We give such nodes sessions
    /// that expire at once, so that every member deletes them. Says whether there were any.
    pub fn adopt_orphans(&mut self) -> Result<bool, StorageError> {
        let known = self.writer.sessions().len();
        for session in std::mem::take(&mut self.owners) {
            let mut has_orphans = false;
            if !self.writer.sessions().contains_key(&session) {
                self.writer.amend(|edit| {
                    edit.header.session = session;
                    let owned = edit.ephemerals();
                    owned.map(|owned| has_orphans = !owned.is_empty())
                })?;
            }
            if has_orphans {
                warn!(%session, "ephemeral nodes cite a session that is gone, and will expire");
                self.add_session(session, 1)?;
            }
        }
        Ok(self.writer.sessions().len() > known)
    }

    /// Every session that is open or still owns an ephemeral.
    pub fn sessions(&self) -> BTreeSet<SessionId> {
        let open = self.writer.sessions().keys().copied();
        open.chain(self.writer.owners()).collect()
    }

    /// Does what a `closeSession` with this zxid does, but leaves the tree's zxid alone.
    pub fn close_session(&mut self, session: SessionId, zxid: Zxid) -> Result<(), StorageError> {
        self.writer.amend(|edit| {
            (edit.header.session, edit.header.zxid) = (session, zxid);
            let close = TxnBody::CloseSession(CloseSessionTxn { paths: None });
            edit.apply(&close).map(drop)
        })?;
        self.writer.write_behind.flush_if_due()
    }

    /// Has the parent of a node that is gone show that the transaction with this zxid deleted it.
    pub fn note_deletion(&mut self, path: &str, zxid: Zxid) -> Result<(), StorageError> {
        self.writer.amend(|edit| {
            edit.header.zxid = zxid;
            match edit.node(path)? {
                None => edit.apply(&TxnBody::Delete(path.into())).map(drop),
                Some(_) => Ok(()),
            }
        })
    }

    /// Makes the tree durable, and gives it with its zxid.
    pub fn finish(mut self, label: Zxid) -> Result<(Arc<dyn Storage>, Zxid), TransferError> {
        if self.lacks_an_acl() {
            // Java can lose an ACL for good as it restarts, and then fails each use of the node.
            warn!(
                "some nodes cite an ACL that Java has lost, so only the super user can use them; \
                 `ironkeeper inspect` shows them in the tree with lost:acl"
            );
        }
        let zxid = self.writer.summary.zxid.max(label);
        if let Some(since) = self.disagrees_since {
            warn!(%zxid, %since, "the imported tree does not match its last transaction's digest");
        }
        self.writer.summary.zxid = zxid;
        self.writer.amend(|_| Ok::<_, StorageError>(()))?;
        self.writer.write_behind.freeze().write()?;
        Ok((self.writer.tree.storage.clone(), zxid))
    }
}

fn add_node(edit: &mut Edit, node: &SnapshotNode, acl: Arc<Acl>) -> Result<(), TransferError> {
    let path = path::resolve(&node.path);
    let refuse = |cause| Err(TransferError::invalid(format!("the node {path:?} {cause}")));
    if !path::is_valid(path) {
        return refuse("has an invalid path");
    }
    let (children, parent) = match edit.node(path)? {
        Some(initial) if path::is_reserved(path) && node.stat.ephemeral_owner == 0 => {
            (initial.children, None)
        }
        Some(_) => return refuse("comes twice"),
        None => match edit.parent_of(path)? {
            None => return refuse("comes before its parent"),
            parent => (0, parent),
        },
    };
    let node = Node::new(path, node.stat, children, acl, node.data);
    edit.put(path, Some(node), None);
    if let Some((parent_path, parent)) = parent {
        edit.put(parent_path, Some(parent.with(|it| it.children += 1)), None);
    }
    if let Some(root) = path::limited_by(path) {
        edit.writer.quota_roots.insert(root, ());
    }
    Ok(())
}
