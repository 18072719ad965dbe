//! Every transaction that was ever proposed, and the committed history among them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jute::{Decode, EnsembleIdentity, Epoch, RawTxn, ServerId, SessionId, Txn, TxnBody, Zxid};

use super::Model;
use super::model::is_disowned;
use ironkeeper::config::Membership;

pub struct EpochStart {
    pub leader: ServerId,
    /// The last transaction of the history that the epoch began with.
    pub start: Zxid,
    pub began: Duration,
    /// A leader completes a reconfiguration that it has on file, even if its log lacks it.
    pub membership: Rc<Membership>,
}

pub struct Ledger {
    pub epochs: BTreeMap<Epoch, EpochStart>,
    /// The last transaction that any server has taken for committed.
    pub committed: Zxid,
    /// The first identity that any server has taken for confirmed.
    pub identity: Option<EnsembleIdentity>,
    /// The last xid that each session sent before it resumed on its present connection.
    pub abandoned_xids: BTreeMap<SessionId, i32>,
    /// The session and the xid of each committed write.
    writes: BTreeSet<(SessionId, i32)>,
    /// How far `committed` is known to have been durable on a quorum.
    verified: Zxid,
    txns: BTreeMap<Zxid, RawTxn>,
    models: BTreeMap<Zxid, Model>,
}

impl Ledger {
    pub fn new(first: Model) -> Self {
        Self {
            epochs: BTreeMap::new(),
            committed: Zxid::ZERO,
            identity: None,
            abandoned_xids: BTreeMap::new(),
            writes: BTreeSet::new(),
            verified: Zxid::ZERO,
            txns: BTreeMap::new(),
            models: [(Zxid::ZERO, first)].into(),
        }
    }

    /// The start of an epoch stands for the last transaction before it.
    pub fn resolve(&self, zxid: Zxid) -> Zxid {
        match zxid.counter() == 0 && zxid != Zxid::ZERO {
            true => self.epochs[&zxid.epoch()].start,
            false => zxid,
        }
    }

    /// Whether the history that ends at `end` passes through `zxid`.
    pub fn includes(&self, end: Zxid, zxid: Zxid) -> bool {
        let (mut end, zxid) = (self.resolve(end), self.resolve(zxid));
        while end.epoch() > zxid.epoch() {
            end = self.epochs[&end.epoch()].start;
        }
        end.epoch() == zxid.epoch() && end >= zxid
    }

    pub fn is_committed(&self, zxid: Zxid) -> bool {
        self.includes(self.committed, zxid)
    }

    pub fn txn(&self, zxid: Zxid) -> Txn<'_> {
        Txn::decode(&self.txns[&zxid].bytes).unwrap()
    }

    pub fn model(&self, zxid: Zxid) -> &Model {
        &self.models[&self.resolve(zxid)]
    }

    pub fn latest(&self) -> &Model {
        self.model(self.committed)
    }

    pub fn previous(&self, zxid: Zxid) -> Zxid {
        self.resolve(Zxid(zxid.0 - 1))
    }

    /// A server logs `txn` after `last`. Says whether no other server has logged it before.
    pub fn on_append(&mut self, server: ServerId, last: Zxid, txn: &RawTxn) -> bool {
        let (zxid, previous) = (txn.zxid, self.previous(txn.zxid));
        assert!(
            self.resolve(last) == previous,
            "histories differ: {zxid} comes after {previous}, and is logged after {last}"
        );
        if let Some(known) = self.txns.get(&zxid) {
            assert!(known == txn, "two transactions have the zxid {zxid}");
            return false;
        }
        let leader = self.epochs[&zxid.epoch()].leader;
        assert_eq!(server, leader, "{zxid} is not from its epoch's leader");
        self.txns.insert(zxid, txn.clone());
        let (mut model, Txn { header, body, .. }) = (self.model(previous).clone(), self.txn(zxid));
        model.membership = self.deciders(zxid).clone();
        model.apply(header, &body);
        self.models.insert(zxid, model);
        true
    }

    pub fn on_commit(&mut self, zxid: Zxid) {
        if !self.is_committed(zxid) {
            let committed = self.committed;
            assert!(
                self.includes(zxid, committed),
                "{zxid} is committed in a history that lacks {committed}"
            );
            self.committed = self.resolve(zxid);
        }
    }

    /// `durable` says where a server's logs end on disk. A reconfiguration needs both quorums.
    pub fn verify_commits<I: Iterator<Item = Zxid>>(&mut self, durable: impl Fn(ServerId) -> I) {
        let mut zxid = self.committed;
        while zxid > self.verified {
            for membership in [self.deciders(zxid), &self.model(zxid).membership] {
                let holds = |id| durable(id).any(|end| self.includes(end, zxid));
                assert!(
                    membership.is_quorum(holds),
                    "{zxid} is committed, and no quorum has it on disk"
                );
            }
            let Txn { header, body, .. } = self.txn(zxid);
            let abandoned = self.abandoned_xids.get(&header.session);
            assert!(
                abandoned.is_none_or(|last| !(1..=*last).contains(&header.cxid))
                    || is_disowned(&body),
                "{zxid} is from a connection that its session had left"
            );
            // Closing a session that has ended changes nothing.
            if header.cxid > 0 && !is_disowned(&body) && !matches!(body, TxnBody::CloseSession(_)) {
                assert!(
                    self.writes.insert((header.session, header.cxid)),
                    "{zxid} doubles a write"
                );
            }
            zxid = self.previous(zxid);
        }
        self.verified = self.committed;
    }

    /// The membership just before a transaction.
    fn deciders(&self, zxid: Zxid) -> &Rc<Membership> {
        let logged = &self.model(self.previous(zxid)).membership;
        let filed = &self.epochs[&zxid.epoch()].membership;
        std::cmp::max_by_key(logged, filed, |it| it.version)
    }
}
