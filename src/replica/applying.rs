//! Committed transactions reach the tree, and through it the clients that wait for them.

use std::time::Instant;

use jute::{Decode, EventType, OpCode, Txn, TxnBody, TxnHeader};
use tracing::error;

use super::Replica;
use super::awaited::Awaiter;
use super::clock::Now;
use super::desk::Syncer;
use super::routing::own_sync;
use crate::meter::Count;
use crate::session::Publication;
use crate::tree::StorageError;
use crate::zab::{LeaderReply, Origin};

/// How much is worked out at a time, so that a long replay does not hold up the peers.
const BATCH_TXNS: usize = 256;

impl Replica {
    pub(super) fn can_apply(&self) -> bool {
        let history = self.peer.history();
        let is_ready = match self.staged.front() {
            Some((_, staged)) => staged.header.zxid <= history.applicable(),
            None => history.applicable_after(history.applied()).next().is_some(),
        };
        is_ready && !self.writer.is_backed_up()
    }

    /// Says whether it did anything.
    pub(super) fn apply(&mut self, now: Now) -> Result<bool, StorageError> {
        if !self.can_apply() {
            return Ok(false);
        }
        if self.staged.is_empty() {
            self.stage_from_history()?;
        }
        let (service, limit) = (self.desk.service.clone(), self.peer.history().applicable());
        let mut publication = Publication::new(&service);
        let before = self.staged.len();
        while !self.writer.is_backed_up()
            && let Some((opcode, staged)) =
                self.staged.pop_front_if(|(_, it)| it.header.zxid <= limit)
        {
            let (header, opens, closes) = (
                staged.header,
                staged.opens_session(),
                staged.closes_session(),
            );
            let digest = staged.digest();
            self.records.on_applied(header.zxid, digest);
            if opens.is_some() {
                self.passwords.on_opened(header.session, header.zxid);
            }
            for counter in staged.counters_near_limit() {
                self.warnings.warn(now.instant, counter);
            }
            let awaiter = match staged.finds_session_moved() {
                true => self.doubt(&header, opcode, now).map(|()| None)?,
                false => self.desk.awaited.claim(&header, opcode),
            };
            self.records.own_writes += u64::from(awaiter.is_some());
            if let Some(audit) = self.audit.as_ref().filter(|_| closes) {
                let deleted = staged.events().filter(|it| it.0 == EventType::DELETED);
                publication.pause();
                audit
                    .on_ephemerals_deleted(header.session, deleted.map(|it| it.1.into()).collect());
            }
            match awaiter {
                Some(Awaiter::Client(client, audited)) => {
                    if let Some(mut audited) = audited {
                        // It may have to wait for the disk.
                        publication.pause();
                        audited.end(Some(staged.outcome().clone()));
                    }
                    publication.publish(&mut self.writer, staged, Some(&client))?;
                }
                Some(Awaiter::NewSession(applicant)) if opens.is_some() => {
                    publication.publish(&mut self.writer, staged, None)?;
                    self.admit(applicant, self.global_standing(), now.instant);
                }
                _ => publication.publish(&mut self.writer, staged, None)?,
            }
            self.peer.on_applied(header.zxid, digest);
            if closes {
                self.desk.dismiss(header.session);
                self.passwords.on_ended(header.session);
            }
            match (&mut self.office, opens) {
                (Some(office), _) if closes => office.sessions.forget(header.session),
                (Some(office), Some(timeout_ms)) if !office.sessions.knows(header.session) => {
                    office
                        .sessions
                        .open(header.session, timeout_ms, now.instant);
                }
                _ => {}
            }
        }
        self.meter
            .add(Count::Commits, (before - self.staged.len()) as u64);
        Ok(true)
    }

    fn doubt(&mut self, txn: &TxnHeader, opcode: OpCode, now: Now) -> Result<(), StorageError> {
        let Some(doubt) = self.desk.awaited.doubt(txn, opcode) else {
            return Ok(());
        };
        self.desk.await_sync(Syncer::Doubt(doubt));
        self.submit(Origin::Local, own_sync(txn.session), now)
    }

    /// A leader's own proposals are staged as it prepares them. All others are staged here.
    fn stage_from_history(&mut self) -> Result<(), StorageError> {
        let history = self.peer.history();
        let batch = history.applicable_after(history.applied()).take(BATCH_TXNS);
        let batch = Vec::from_iter(batch.map(|raw| (raw, Txn::decode(&raw.bytes))));
        let bodies = batch
            .iter()
            .flat_map(|(_, txn)| txn)
            .flat_map(|txn| txn.body.parts());
        self.writer
            .warm_up(&Vec::from_iter(bodies.filter_map(|body| match body {
                TxnBody::SetData(change) => Some(&*change.path),
                _ => None,
            })));
        let mut last_digest = None;
        for (raw, txn) in batch {
            let (last, zxid) = (self.writer.staged_zxid(), raw.zxid);
            assert!(
                zxid.follows(last),
                "transaction {zxid} is applied after {last}"
            );
            let txn = txn.map_err(|cause| {
                StorageError::new(format!("transaction {zxid} in the log: {cause}"))
            })?;
            let staged = self.writer.stage(&txn, raw.bytes.len())?;
            // Either tree may be the wrong one, so the other members are asked.
            let agrees = staged.agrees_with(txn.digest);
            if let Some(digest) = txn.digest {
                last_digest = Some((zxid, (!agrees).then_some(digest.tree)));
            }
            if !agrees {
                self.digest_mismatches += 1;
                self.meter.count(Count::DigestMismatches);
                if self.digest_mismatches.is_power_of_two() {
                    error!(%zxid, count = self.digest_mismatches, "the tree does not match a transaction's digest");
                }
            }
            self.staged.push_back((txn.body.opcode(), staged));
        }
        if let Some((zxid, differing)) = last_digest {
            self.peer.on_txn_digest(zxid, differing);
        }
        Ok(())
    }

    /// Says whether there were any.
    pub(super) fn give_answers(&mut self, now: Instant) -> bool {
        let (applied, before) = (self.peer.history().applied(), self.answers.len());
        while let Some((_, answer)) = self.answers.pop_front_if(|(zxid, _)| *zxid <= applied) {
            match answer {
                LeaderReply::Synced => {
                    if let Some(applicant) = self.desk.on_synced() {
                        self.resume_or_refuse(applicant, now);
                    }
                }
                LeaderReply::Revalidated(session, is_alive) => {
                    self.on_revalidated(session, is_alive, now)
                }
            }
        }
        self.answers.len() < before
    }
}
