//! Applies committed transactions to the tree, and so answers the clients that wait for them.
//! Broadcast, catch-up and the replay of the log at a start all come through here.

use std::collections::VecDeque;

use jute::{Decode, EventType, Txn, TxnBody, Zxid};
use tracing::error;

use super::context::Context;
use super::pending::Waiter;
use super::role::ServingRole;
use super::sessions::{Sessions, global_kind};
use crate::meter::Count;
use crate::session::Publisher;
use crate::tree::{Staged, StorageError};
use crate::zab::{LeaderReply, RateLimitedLog};

/// How many transactions are staged at a time, so that a long replay does not hold up the peers.
const BATCH_TXNS: usize = 256;
/// As in Java, so that the `hash` of any two members can be compared.
const DIGEST_INTERVAL: i64 = 128;
const MAX_DIGESTS: usize = 1024;

#[derive(Default)]
pub struct Applier {
    /// Each reply holds once its zxid is applied.
    pub leader_replies: VecDeque<(Zxid, LeaderReply)>,
    /// The tree's digest at recent zxids.
    pub digests: VecDeque<(Zxid, u64)>,
    pub digest_mismatches: u64,
    /// How many transactions have been applied, and how many of those for this server's clients.
    pub applied: u64,
    pub own_writes: u64,
    warnings: RateLimitedLog,
}

impl Applier {
    pub fn has_work(cx: &Context) -> bool {
        let history = cx.peer.history();
        let is_ready = match cx.staged.front() {
            Some(staged) => staged.header.zxid <= history.applicable(),
            None => history.applicable_after(history.applied()).next().is_some(),
        };
        is_ready && !cx.tree.is_flush_behind()
    }

    /// Applies what is both committed and durable on this server.
    pub fn apply(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        sessions: &mut Sessions,
    ) -> Result<(), StorageError> {
        if cx.staged.is_empty() {
            self.stage_from_history(cx)?;
        }
        let (service, limit) = (cx.service.clone(), cx.peer.history().applicable());
        let (mut publisher, before) = (Publisher::new(&service), self.applied);
        while !cx.tree.is_flush_behind()
            && let Some(staged) = cx.staged.pop_front_if(|it| it.header.zxid <= limit)
        {
            let (session, zxid, digest) =
                (staged.header.session, staged.header.zxid, staged.digest());
            let (opens, closes) = (staged.opens_session(), staged.closes_session());
            let mut waiter = sessions.take_waiter(cx, role, &staged)?;
            self.record(cx, &staged, &mut waiter, &mut publisher);
            let requester = match &waiter {
                Some(Waiter::Connection(connection, _)) => Some(connection),
                _ => None,
            };
            publisher.publish(&mut cx.tree, staged, requester);
            cx.peer.on_applied(zxid, digest);

            let tracker = role.proposer_mut().map(|it| &mut it.sessions);
            if let Some(timeout_ms) = opens {
                cx.passwords.on_opened(session, zxid);
                if let Some(tracker) = tracker.filter(|it| !it.knows(session)) {
                    tracker.open(session, timeout_ms, cx.now.instant);
                }
                if let Some(Waiter::NewSession(connect)) = waiter {
                    sessions.accept_if_open(cx, connect, global_kind(cx));
                }
            } else if closes {
                tracker.into_iter().for_each(|it| it.forget(session));
                publisher.pause();
                sessions.on_session_ended(cx, session);
            }
        }
        cx.meter.add(Count::Commits, self.applied - before);
        Ok(())
    }

    /// Keeps what operators are told of a transaction: counts, digests, warnings and audit lines.
    fn record(
        &mut self,
        cx: &Context,
        txn: &Staged,
        waiter: &mut Option<Waiter>,
        publisher: &mut Publisher,
    ) {
        self.applied += 1;
        self.own_writes += u64::from(waiter.is_some());
        if txn.header.zxid.0 % DIGEST_INTERVAL == 0 {
            self.digests
                .drain(..usize::from(self.digests.len() == MAX_DIGESTS));
            self.digests.push_back((txn.header.zxid, txn.digest()));
        }
        for counter in txn.counters_near_limit() {
            self.warnings.warn(cx.now.instant, counter);
        }
        // Readers are let in first, since the audit log may have to wait for the disk.
        if let Some(audit) = cx.audit.as_ref().filter(|_| txn.closes_session()) {
            let deleted = txn.events().filter(|it| it.0 == EventType::DELETED);
            publisher.pause();
            audit
                .on_ephemerals_deleted(txn.header.session, deleted.map(|it| it.1.into()).collect());
        }
        if let Some(Waiter::Connection(_, Some(audited))) = waiter {
            publisher.pause();
            audited.end(Some(txn.outcome().clone()));
        }
    }

    /// A leader's own proposals are staged as it prepares them. All others are staged here.
    fn stage_from_history(&mut self, cx: &mut Context) -> Result<(), StorageError> {
        let history = cx.peer.history();
        let batch = history.applicable_after(history.applied()).take(BATCH_TXNS);
        let batch = Vec::from_iter(batch.map(|raw| (raw, Txn::decode(&raw.bytes))));
        let txns = batch.iter().flat_map(|(_, txn)| txn);
        let paths = txns
            .flat_map(|it| it.body.parts())
            .filter_map(|body| match body {
                TxnBody::SetData(change) => Some(&*change.path),
                _ => None,
            });
        cx.tree.warm_up(&Vec::from_iter(paths));
        let mut last_digest = None;
        for (raw, txn) in batch {
            let (last, zxid) = (cx.tree.staged_zxid(), raw.zxid);
            assert!(
                zxid.follows(last),
                "transaction {zxid} is applied after {last}"
            );
            let txn = txn.map_err(|cause| {
                StorageError::new(format!("transaction {zxid} in the log: {cause}"))
            })?;
            let staged = cx.tree.stage(&txn, raw.bytes.len())?;
            // Either tree may be the wrong one, so the other members are asked.
            let agrees = staged.agrees_with(txn.digest);
            if let Some(digest) = txn.digest {
                last_digest = Some((zxid, (!agrees).then_some(digest.tree)));
            }
            if !agrees {
                self.digest_mismatches += 1;
                cx.meter.count(Count::DigestMismatches);
                if self.digest_mismatches.is_power_of_two() {
                    error!(%zxid, count = self.digest_mismatches, "the tree does not match a transaction's digest");
                }
            }
            cx.staged.push_back(staged);
        }
        if let Some((zxid, differing)) = last_digest {
            cx.peer.on_txn_digest(zxid, differing);
        }
        Ok(())
    }

    /// Passes on the leader's replies that now hold. Says whether there were any.
    pub fn release_replies(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        sessions: &mut Sessions,
    ) -> Result<bool, StorageError> {
        let (applied, before) = (cx.peer.history().applied(), self.leader_replies.len());
        while let Some((_, reply)) = self.leader_replies.pop_front_if(|it| it.0 <= applied) {
            sessions.on_leader_reply(cx, role, reply)?;
        }
        Ok(self.leader_replies.len() < before)
    }
}
