//! Applies committed transactions to the tree, and so answers the clients that wait for them.
//! Broadcast, catch-up and the replay of the log at a start all come through here.

use std::collections::VecDeque;

use jute::{Decode, Txn, TxnBody, Zxid};
use tracing::error;

use super::context::Context;
use super::pending::Waiter;
use super::role::ServingRole;
use super::sessions::{Sessions, global_kind};
use crate::meter::Count;
use crate::session::Publisher;
use crate::tree::{CLOSING, PrefetchId, Staged, StorageError, TreeWriter};
use crate::zab::{LeaderReply, RateLimitedLog};

/// How much is staged at a time, so that a long replay does not hold up the peers: so many
/// transactions, bytes of them, or [cost](Staged::cost).
const BATCH_TXNS: usize = 256;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_COST: usize = 2 << 20;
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
    /// What is loaded for the logged transactions from the first zxid through the second.
    prefetch: Option<(PrefetchId, Zxid, Zxid)>,
}

impl Applier {
    /// The work may have to wait for the fan-out, the history or the audit log.
    pub fn has_work(&self, cx: &Context) -> bool {
        let history = cx.peer.history();
        let is_ready = match cx.staged.front() {
            Some(staged) => staged.header.zxid <= history.applicable(),
            None => {
                history.applicable_after(history.applied()).next().is_some()
                    && self.prefetch.is_none_or(|it| cx.tree.has_loaded(it.0))
            }
        };
        is_ready && !cx.tree.is_flush_behind()
    }

    /// Call it when the staged transactions are discarded.
    pub fn on_stopped(&mut self) {
        self.leader_replies.clear();
        self.prefetch = None;
    }

    /// Applies what is both committed and durable on this server.
    pub fn apply(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        sessions: &mut Sessions,
    ) -> Result<(), StorageError> {
        if cx.staged.is_empty() {
            self.stage_from_log(cx)?;
        }
        let (service, limit) = (cx.service.clone(), cx.peer.history().applicable());
        let (mut publisher, before) = (Publisher::new(&service), self.applied);
        let (mut warm, is_due) = (0, |it: &Staged| it.header.zxid <= limit);
        while cx.may_publish() && cx.staged.front().is_some_and(is_due) {
            // A long transaction begins a turn, so that the peers get their packets before it.
            if self.applied > before && cx.staged[0].is_long() {
                break;
            }
            if warm == 0 {
                publisher.pause();
                warm = (cx.tree).warm_up_staged(cx.staged.iter().take_while(|it| is_due(it)));
            }
            warm = warm.saturating_sub(1);
            let staged = cx.staged.pop_front().expect("one is due");
            let (session, zxid, digest) =
                (staged.header.session, staged.header.zxid, staged.digest());
            let (opens, closes) = (staged.opens_session(), staged.closes_session());
            let resumes = staged.resumes_session();
            if resumes || staged.finds_session_moved() {
                // That may close a connection.
                publisher.pause();
            }
            let author = cx.authors.of(zxid, || sessions.credentials_for(&staged));
            (cx.recorder).record(&cx.tree, &staged, author, cx.now.instant);
            let mut waiter = sessions.take_waiter(cx, role, &staged);
            self.record(cx, &staged, &mut waiter);
            let requester = match &waiter {
                Some(Waiter::Connection(connection, _)) => Some(connection),
                _ => None,
            };
            publisher.publish(&mut cx.tree, staged, requester);
            cx.peer.on_applied(zxid, digest);

            let tracker = role.proposer_mut().map(|it| &mut it.sessions);
            if opens == Some(CLOSING) {
                publisher.pause();
                sessions.on_session_closing(session);
            } else if resumes {
                sessions.on_session_resumed(session, zxid);
            } else if let Some(timeout_ms) = opens {
                cx.passwords.on_opened(session, zxid);
                if let Some(tracker) = tracker.filter(|it| !it.knows(session)) {
                    tracker.open(session, timeout_ms, cx.now.instant);
                }
                if let Some(Waiter::NewSession(connect)) = waiter {
                    sessions.accept_if_open(cx, *connect, global_kind(cx));
                }
            } else if closes {
                tracker.into_iter().for_each(|it| it.forget(session));
                publisher.pause();
                sessions.on_session_ended(cx, session);
            }
        }
        if let Some(proposer) = role.proposer_mut() {
            proposer.proposals.on_applied(cx.peer.history().applied());
        }
        cx.meter.add(Count::Commits, self.applied - before);
        Ok(())
    }

    /// Keeps what operators are told of a transaction: counts, digests, warnings and audit lines.
    fn record(&mut self, cx: &Context, txn: &Staged, waiter: &mut Option<Waiter>) {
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
        if let Some(audit) = &cx.audit {
            audit.on_ephemerals_deleted(txn.ended_ephemerals());
        }
        if let Some(Waiter::Connection(_, Some(audited))) = waiter {
            audited.end(Some(txn.outcome().clone()));
        }
        if let Some(Waiter::Operator(reply)) =
            waiter.take_if(|it| matches!(it, Waiter::Operator(_)))
        {
            let _ = reply.send(txn.outcome().failure());
        }
    }

    /// A leader's own proposals are staged as it prepares them. All others are staged here.
    fn stage_from_log(&mut self, cx: &mut Context) -> Result<(), StorageError> {
        let history = cx.peer.history();
        let (mut bytes, mut cost) = (0, 0);
        let batch = history.applicable_after(history.applied()).take(BATCH_TXNS);
        let batch = batch.take_while(|raw| {
            let is_first = bytes == 0;
            bytes += raw.bytes.len();
            is_first || bytes <= BATCH_BYTES
        });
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
        for (index, (raw, txn)) in batch.iter().enumerate() {
            let (last, zxid) = (cx.tree.staged_zxid(), raw.zxid);
            assert!(
                zxid.follows(last),
                "transaction {zxid} is applied after {last}"
            );
            let txn = txn.as_ref().map_err(|cause| {
                StorageError::new(format!("transaction {zxid} in the log: {cause}"))
            })?;
            let staged = match cx.tree.stage(txn, raw.bytes.len()) {
                Err(StorageError::WouldBlock) => {
                    let rest = batch[index..].iter().flat_map(|it| &it.1);
                    self.prefetch(&mut cx.tree, &Vec::from_iter(rest));
                    break;
                }
                other => other?,
            };
            if let Some((id, ..)) = self.prefetch.take_if(|it| it.2 <= zxid) {
                cx.tree.release(id);
            }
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
            cost += staged.cost();
            cx.staged.push_back(staged);
            if cost > BATCH_COST {
                break;
            }
        }
        if let Some((zxid, differing)) = last_digest {
            cx.peer.on_txn_digest(zxid, differing);
        }
        Ok(())
    }

    /// Loads what the first of these transactions has lacked, and what all of them will need.
    fn prefetch(&mut self, tree: &mut TreeWriter, txns: &[&Txn]) {
        let (first, last) = (txns[0].header.zxid, txns[txns.len() - 1].header.zxid);
        let retried = self.prefetch.filter(|it| it.1 == first).map(|it| it.0);
        let id = tree.prefetch(retried, |it| txns.iter().for_each(|txn| it.txn(txn)));
        if let Some((earlier, ..)) = self.prefetch.replace((id, first, last)) {
            tree.release(earlier);
        }
    }

    /// Passes on the leader's replies that now hold. Says whether there were any.
    pub fn release_replies(
        &mut self,
        cx: &mut Context,
        role: &mut ServingRole,
        sessions: &mut Sessions,
    ) -> bool {
        let (applied, before) = (cx.peer.history().applied(), self.leader_replies.len());
        while let Some(reply) = self.leader_replies.pop_front_if(|it| it.0 <= applied) {
            sessions.on_leader_reply(cx, role, reply);
        }
        self.leader_replies.len() < before
    }
}
