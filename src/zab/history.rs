//! How far this server's transactions have come: logged, durable, committed.

use jute::{RawTxn, Zxid};

/// Work for the log. Report its last zxid to [`History::on_durable`] when it is done.
pub struct LogWrite {
    pub txns: Vec<RawTxn>,
    pub committed: Zxid,
}

pub struct History {
    last: Zxid,
    durable: Zxid,
    committed: Zxid,
    unlogged: Vec<RawTxn>,
}

impl History {
    pub fn new(last: Zxid) -> Self {
        Self {
            last,
            durable: last,
            committed: last,
            unlogged: Vec::new(),
        }
    }

    pub fn last(&self) -> Zxid {
        self.last
    }

    /// How far the tree may go.
    pub fn applicable(&self) -> Zxid {
        self.committed.min(self.durable)
    }

    pub fn append(&mut self, txn: RawTxn) {
        assert!(
            txn.zxid.follows(self.last),
            "transaction {} is proposed after {}",
            txn.zxid,
            self.last
        );
        self.last = txn.zxid;
        self.unlogged.push(txn);
    }

    pub fn poll_write(&mut self) -> Option<LogWrite> {
        (!self.unlogged.is_empty()).then(|| LogWrite {
            txns: std::mem::take(&mut self.unlogged),
            committed: self.committed,
        })
    }

    /// Alone, this server's own sync is the quorum.
    pub fn on_durable(&mut self, zxid: Zxid) {
        (self.durable, self.committed) = (zxid, zxid);
    }
}
