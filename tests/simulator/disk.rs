//! What a server finds after a crash. A `Disk` keeps the contract of `store::Log`.

use std::sync::Arc;

use bytes::BytesMut;
use jute::{Encode, EnsembleId, EnsembleRecord, Epoch, RawTxn, Zxid};

use super::checks::ALTERED_DATA;
use super::rng::Rng;
use ironkeeper::config::Config;
use ironkeeper::tree::{Import, MemoryStorage, Storage, StorageError, dump, stored_zxid};
use ironkeeper::zab::{LogOp, LogRead, LogState, Memberships};

pub struct Disk {
    pub tree: Arc<dyn Storage>,
    pub base: Zxid,
    pub txns: Vec<RawTxn>,
    pub accepted_epoch: Epoch,
    pub entered_epoch: Epoch,
    pub memberships: Memberships,
    pub is_blank: bool,
    pub record: EnsembleRecord,
    /// Whether the disk is another ensemble's.
    pub is_foreign: bool,
    pub copies_set_aside: usize,
    /// Where the last SNAP ended. Its leader may not have had a quorum.
    pub installed: Zxid,
    committed: Zxid,
    retained_txns: usize,
}

impl Disk {
    pub fn new(config: &Config, retained_txns: usize) -> Self {
        let (active, pending) = (config.ensemble.clone().unwrap().membership, None);
        Self {
            tree: MemoryStorage::initialized(),
            base: Zxid::ZERO,
            txns: Vec::new(),
            accepted_epoch: Epoch(0),
            memberships: Memberships { active, pending },
            is_blank: true,
            record: EnsembleRecord::default(),
            is_foreign: false,
            copies_set_aside: 0,
            installed: Zxid::ZERO,
            committed: Zxid::ZERO,
            entered_epoch: Epoch(0),
            retained_txns,
        }
    }

    pub fn last(&self) -> Zxid {
        self.txns.last().map_or(self.base, |txn| txn.zxid)
    }

    pub fn current_epoch(&self) -> Epoch {
        self.entered_epoch.max(self.last().epoch())
    }

    pub fn stored(&self) -> Zxid {
        stored_zxid(&*self.tree).unwrap()
    }

    pub fn recover(&self) -> LogState {
        let (base, last, stored) = (self.base, self.last(), self.stored());
        assert!(
            (base..=last).contains(&stored),
            "the log runs from {base} to {last}, but the tree is at {stored}"
        );
        let runs = self.txns.chunk_by(|a, b| a.zxid.epoch() == b.zxid.epoch());
        let ends = runs.map(|run| run[run.len() - 1].zxid);
        LogState {
            epoch_ends: std::iter::once(base).chain(ends).collect(),
            committed: self.committed,
            accepted_epoch: self.accepted_epoch,
            current_epoch: self.entered_epoch,
            blank: self.is_blank,
            record: self.record.clone(),
        }
    }

    pub fn make_foreign(&mut self, ensemble: EnsembleId, epoch: i32, config: &Config) {
        let last = Epoch(epoch).start().next();
        self.rebuild_tree(last, config, |_| {});
        (self.base, self.committed, self.is_blank, self.is_foreign) = (last, last, false, true);
        (self.accepted_epoch, self.entered_epoch) = (Epoch(epoch), Epoch(epoch));
        let identity = &mut self.record.identity;
        (identity.id, identity.is_confirmed) = (ensemble, ensemble != EnsembleId::NONE);
    }

    /// Changes a node that the digest covers and that users only list.
    pub fn alter_tree(&mut self, config: &Config) {
        self.rebuild_tree(self.stored(), config, |body| {
            let path = "/zookeeper".to_bytes();
            let data = body.windows(path.len()).position(|it| it == path).unwrap() + path.len();
            body.splice(data..data + size_of::<i32>(), ALTERED_DATA.to_bytes());
        });
    }

    fn rebuild_tree(&mut self, zxid: Zxid, config: &Config, change: impl FnOnce(&mut Vec<u8>)) {
        let mut body = Vec::new();
        dump(&*self.tree.snapshot(), &mut body).unwrap();
        change(&mut body);
        let mut import =
            Import::new(MemoryStorage::initialized(), config.rules.clone().into(), 0).unwrap();
        assert!(import.read_body(&mut BytesMut::from(&*body)).unwrap());
        self.tree = import.finish(zxid).unwrap().0;
    }

    pub fn perform(&mut self, operation: LogOp) {
        match operation {
            LogOp::Append(txns, committed) => {
                for txn in txns {
                    let (zxid, last) = (txn.zxid, self.last());
                    assert!(zxid.follows(last), "{zxid} is logged after {last}");
                    self.txns.push(txn);
                }
                self.committed = self.committed.max(committed.min(self.last()));
            }
            LogOp::Truncate(keep) => {
                assert!(keep >= self.base.max(self.committed), "{keep} is too low");
                self.txns.retain(|txn| txn.zxid <= keep);
                assert_eq!(self.last(), keep, "the log is cut at a zxid that it lacks");
            }
            LogOp::AcceptEpoch(epoch) => {
                assert!(epoch >= self.accepted_epoch, "a promise is taken back");
                self.accepted_epoch = epoch;
            }
            LogOp::EnterEpoch(epoch) => (self.entered_epoch, self.is_blank) = (epoch, false),
            LogOp::SaveRecord(record) => self.record = *record,
            LogOp::Install(new) => {
                self.copies_set_aside += usize::from(new.keeps_old);
                (self.tree, self.entered_epoch, self.is_blank) = (new.tree, new.epoch, false);
                (self.base, self.committed, self.installed) = (new.base, new.base, new.base);
                self.txns.clear();
            }
            LogOp::SaveMemberships(memberships) => self.memberships = memberships,
            LogOp::Trim(obsolete) => {
                let count = self.txns.partition_point(|txn| txn.zxid <= obsolete);
                let dropped = self.txns.drain(..count.saturating_sub(self.retained_txns));
                self.base = dropped.last().map_or(self.base, |txn| txn.zxid);
            }
        }
    }

    /// Does as much of an operation as a crash might let through.
    pub fn tear(&mut self, operation: LogOp, rng: &mut Rng) {
        match operation {
            LogOp::Append(mut txns, committed) => {
                txns.truncate(rng.below(txns.len()));
                if !txns.is_empty() {
                    self.perform(LogOp::Append(txns, committed));
                }
            }
            LogOp::SaveMemberships(Memberships { active, .. }) if rng.one_in(2) => {
                let pending = self.memberships.pending.take();
                let pending = pending.filter(|it| it.version > active.version);
                self.memberships = Memberships { active, pending };
            }
            _ => {}
        }
    }

    pub fn read(&self, read: LogRead, limit: usize) -> Result<Vec<RawTxn>, StorageError> {
        if read.after < self.base || read.through > self.last() {
            return Err(StorageError::new(format!("the log cannot serve {read:?}")));
        }
        let txns = self.txns.iter().skip_while(|txn| txn.zxid <= read.after);
        let txns = txns.take_while(|txn| txn.zxid <= read.through);
        Ok(txns.take(limit).cloned().collect())
    }
}
