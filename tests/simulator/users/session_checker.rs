//! What one session has been told, checked against the ledger as it arrives.

use std::collections::BTreeMap;
use std::time::Duration;

use jute::{
    Buffer, Decode, Epoch, ErrorCode, EventType, MultiHeader, OpCode, Read, ReplyHeader, SessionId,
    SetWatchesRequest, Text, Txn, TxnBody, WatchEvent, Write, Zxid,
};

use super::Request;
use super::keeper_checks::{self, check_stat, take};
use super::requests::{FEATURE_FLAGS, WATCHED};
use crate::checks::{Model, is_disowned};
use crate::coverage::CoverageMark;
use crate::env::Env;

pub struct Sent {
    pub xid: i32,
    pub request: Request,
    /// What was committed anywhere when the request was sent.
    pub committed: Zxid,
    pub at: Duration,
    /// The latest epoch then, and whether the session had ended.
    pub epoch: Epoch,
    pub is_after_end: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WatchKind {
    Data,
    Children,
}

#[derive(Default)]
pub struct SessionChecker {
    pub session: SessionId,
    pub last_seen: Zxid,
    pub is_read_only: bool,
    /// Watches that were set on such a tree mean nothing on the next.
    has_seen_uncommitted: bool,
    /// Each watch, with the last change of its node when it was set, if the node existed.
    watches: BTreeMap<(String, WatchKind), Option<Zxid>>,
    /// Likewise for this connection's persistent watch, with the zxid of its last event.
    persistent: Option<(Option<Zxid>, Zxid)>,
}

impl SessionChecker {
    /// What a client library sends first on a new connection.
    pub fn restore_watches(&mut self) -> Option<Request> {
        self.persistent = None;
        if std::mem::take(&mut self.has_seen_uncommitted) || self.is_read_only {
            self.watches.clear();
        }
        let paths = |kind, exists| {
            let watches = self.watches.iter();
            let chosen = watches.filter(|((_, it), seen)| *it == kind && seen.is_some() == exists);
            chosen.map(|((path, _), _)| Text::from(path)).collect()
        };
        let request = SetWatchesRequest {
            relative_zxid: self.last_seen,
            data: paths(WatchKind::Data, true),
            exist: paths(WatchKind::Data, false),
            child: paths(WatchKind::Children, true),
        };
        (!self.watches.is_empty()).then(|| Request::read(Read::SetWatches(request)))
    }

    pub fn on_event(&mut self, env: &mut Env, zxid: Zxid, event: WatchEvent) {
        if event.path == WATCHED {
            return self.on_persistent_event(env, zxid);
        }
        let kind = match event.kind {
            EventType::CHILDREN_CHANGED => WatchKind::Children,
            _ => WatchKind::Data,
        };
        let watch = self.watches.remove(&(event.path.to_string(), kind));
        let seen = watch.unwrap_or_else(|| panic!("{event:?} comes without a watch"));
        if zxid == Zxid::NONE {
            return env.cover(CoverageMark::WatchFiredOnReconnect);
        }
        assert!(env.ledger.is_committed(zxid), "an event tells of {zxid}");
        let before = env.ledger.model(env.ledger.previous(zxid));
        let is_first = last_change(before, &event.path, kind) == seen;
        assert!(is_first, "{event:?} at {zxid} is not for the first change");
        assert!(zxid > self.last_seen, "{event:?} comes after its change");
        env.cover(CoverageMark::WatchFired);
    }

    /// A multi may have several.
    fn on_persistent_event(&mut self, env: &Env, zxid: Zxid) {
        let (seen, last) = self.persistent.expect("an event comes without a watch");
        let change = |zxid| last_change(env.ledger.model(zxid), WATCHED, WatchKind::Data);
        let is_next = zxid > last && change(env.ledger.previous(zxid)) == seen;
        assert!(
            is_next || zxid == last,
            "a persistent watch misses or repeats a change before {zxid}"
        );
        self.persistent = Some((change(zxid), zxid));
    }

    pub fn on_reply(&mut self, env: &mut Env, sent: &Sent, header: ReplyHeader, mut body: &[u8]) {
        let (ledger, opcode, zxid) = (&env.ledger, sent.request.opcode, header.zxid);
        let seen = self.last_seen;
        if ledger.is_committed(zxid) {
            let is_later = ledger.includes(zxid, seen);
            assert!(is_later, "a client sees {zxid} after {seen}");
            self.last_seen = zxid;
        } else {
            // Read-only mode serves a SNAP's tree even if its leader never had a quorum.
            assert!(self.is_read_only, "a client sees {zxid}, uncommitted");
            self.has_seen_uncommitted = true;
        }
        let model = ledger.model(zxid);
        for ((path, kind), seen) in &self.watches {
            let is_unchanged = last_change(model, path, *kind) == *seen;
            assert!(is_unchanged, "{zxid} is seen before an event for {path}");
        }
        let watched = last_change(model, WATCHED, WatchKind::Data);
        if opcode == OpCode::ADD_WATCH {
            self.persistent = Some((watched, zxid));
        }
        let is_told = self.persistent.is_none_or(|(seen, _)| seen == watched);
        assert!(is_told, "a persistent watch misses a change before {zxid}");
        if self.is_read_only && (opcode == OpCode::SYNC || opcode.is_write()) {
            assert!(header.error == ErrorCode::NOT_READ_ONLY || opcode == OpCode::CLOSE_SESSION);
            return env.cover(CoverageMark::ReadOnlyReply);
        }
        match Read::decode(opcode, &sent.request.body) {
            Ok(Read::Sync(_)) => {
                let missed = sent.committed;
                assert!(ledger.includes(zxid, missed), "a sync misses {missed}");
                env.cover(CoverageMark::Synced);
            }
            Ok(Read::MultiRead(reads)) => {
                for read in &reads.0 {
                    let error = take::<MultiHeader>(&mut body).error;
                    self.on_read(model, read, error, &mut body);
                }
                assert_eq!(MultiHeader::split(body), Ok((MultiHeader::END, &[][..])));
                env.cover(CoverageMark::KeeperMultiRead);
            }
            Ok(read) => self.on_read(model, &read, header.error, &mut body),
            // A local session ends without a transaction.
            Err(_) if opcode == OpCode::CLOSE_SESSION => {}
            Err(_) => {
                let write = Write::decode(opcode, &sent.request.body).unwrap();
                if opcode.is_check() {
                    return keeper_checks::check_write(model, model, &write, header.error, body);
                }
                assert!(zxid > seen, "a read has seen the later write {zxid}");
                let (txn, before) = (ledger.txn(zxid), ledger.model(ledger.previous(zxid)));
                let is_checked = write.has_keeper_operation() && !is_disowned(&txn.body);
                if is_checked {
                    keeper_checks::check_write(before, model, &write, header.error, body);
                }
                self.on_write(txn, &write, header);
                if opcode == OpCode::REMOVE_RECURSIVE && before.nodes.len() > model.nodes.len() + 1
                {
                    env.cover(CoverageMark::SubtreeRemoved);
                }
            }
        }
    }

    fn on_write(&self, txn: Txn, write: &Write, reply: ReplyHeader) {
        let author = (txn.header.session, txn.header.cxid);
        assert_eq!(author, (self.session, reply.xid), "another's reply");
        // One of Keeper's operations is logged as a multi, even if it comes alone.
        let body = txn
            .body
            .parts()
            .next()
            .filter(|_| write.opcode().is_keepers());
        match body.unwrap_or(&txn.body) {
            TxnBody::Error(error) => assert_eq!(reply.error, *error),
            _ => assert_eq!(reply.error, ErrorCode::OK),
        }
    }

    /// Takes the read's result from the front of `body`.
    fn on_read(&mut self, model: &Model, read: &Read, error: ErrorCode, body: &mut &[u8]) {
        let Some((path, watch)) = read.target().filter(|it| it.0 != FEATURE_FLAGS) else {
            return assert_eq!(error, ErrorCode::OK);
        };
        let node = model.nodes.get(&**path);
        if watch && (node.is_some() || matches!(read, Read::Exists(_))) {
            let kind = match read {
                Read::Exists(_) | Read::GetData(_) => WatchKind::Data,
                _ => WatchKind::Children,
            };
            let seen = last_change(model, path, kind);
            self.watches.insert((path.to_string(), kind), seen);
        }
        let expected = node.map_or(ErrorCode::NO_NODE, |_| ErrorCode::OK);
        assert_eq!(error, expected, "{read:?}");
        match (read, node) {
            (_, None) => {}
            (Read::Exists(_), Some(node)) => check_stat(take(body), node),
            (Read::GetData(_), Some(node)) => {
                assert!(take::<Buffer>(body) == Some(&node.data), "{read:?}");
                check_stat(take(body), node);
            }
            (Read::GetChildren(_), _) => {
                assert_eq!(
                    take::<Vec<Text>>(body),
                    Vec::from_iter(model.children(path))
                )
            }
            _ => keeper_checks::check_listing(model, read, body),
        }
    }
}

fn last_change(model: &Model, path: &str, kind: WatchKind) -> Option<Zxid> {
    model.nodes.get(path).map(|node| match kind {
        WatchKind::Data => node.mzxid,
        WatchKind::Children => node.pzxid,
    })
}
