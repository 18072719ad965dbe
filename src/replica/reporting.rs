//! What the replica tells operators.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jute::{SessionId, Zxid};

use super::Replica;
use super::clock::Now;
use super::office::Office;
use super::status::{EnsembleStatus, Mode, ReplicaStatus};
use crate::meter::{Amount, Meter, Span};
use crate::session::Tracker;
use crate::zab::History;

/// As in Java, so that the `hash` of any two members can be compared.
const DIGEST_INTERVAL: i64 = 128;
const MAX_DIGESTS: usize = 1024;

/// The sessions, as far as this server knows them.
#[derive(Default)]
pub struct SessionDump {
    pub timeouts_ms: Vec<(SessionId, i32)>,
    /// Only the leader knows them.
    pub expiries: Option<Vec<(SessionId, Instant)>>,
    /// This server's own, where local sessions are enabled or it is read-only.
    pub local_expiries: Option<Vec<(SessionId, Instant)>>,
    /// Those that may have ephemerals.
    pub owners: Vec<SessionId>,
}

#[derive(Default)]
pub struct Records {
    digests: VecDeque<(Zxid, u64)>,
    pub stored_at_ms: i64,
    /// The transactions applied for this server's own clients.
    pub own_writes: u64,
    replay: Option<Replay>,
    election: Stopwatch,
    catch_up: Stopwatch,
    outage: Stopwatch,
    stall: Stopwatch,
    leading: Stopwatch,
}

/// The part of the log that the tree lacked at the start.
struct Replay {
    began: Instant,
    through: Zxid,
    applied: u64,
}

#[derive(Default)]
struct Stopwatch(Option<Instant>);

impl Stopwatch {
    /// Gives the time for which it has run, when it stops.
    fn run_while(&mut self, condition: bool, now: Instant) -> Option<Duration> {
        let since = self.0.take();
        self.0 = condition.then(|| since.unwrap_or(now));
        since.filter(|_| !condition).map(|since| now - since)
    }
}

impl Records {
    pub fn new(history: &History, now: Now) -> Self {
        Self {
            stored_at_ms: now.wall_ms,
            replay: Some(Replay {
                began: now.instant,
                through: history.applicable(),
                applied: 0,
            }),
            ..Self::default()
        }
    }

    pub fn on_applied(&mut self, zxid: Zxid, digest: u64) {
        if let Some(replay) = self.replay.as_mut().filter(|it| zxid <= it.through) {
            replay.applied += 1;
        }
        if zxid.0 % DIGEST_INTERVAL == 0 {
            self.digests
                .drain(..usize::from(self.digests.len() == MAX_DIGESTS));
            self.digests.push_back((zxid, digest));
        }
    }
}

impl Replica {
    pub(super) fn keep_records(&mut self, now: Instant) {
        let (records, meter): (_, &Meter) = (&mut self.records, &self.meter);
        let has_quorum = self.mode.is_some_and(|mode| mode != Mode::ReadOnly);
        let is_looking = self.peer.leader().is_none();
        let caught_up = match self.mode {
            Some(Mode::Follower) => Some(Span::FollowerSync),
            Some(Mode::Observer) => Some(Span::ObserverSync),
            _ => None,
        };
        let outage = self.config.ensemble.as_ref().map(|_| Span::Outage);
        records
            .leading
            .run_while(self.mode == Some(Mode::Leader), now);
        for (stopwatch, condition, span) in [
            (&mut records.election, is_looking, Some(Span::Election)),
            (&mut records.catch_up, !is_looking && !has_quorum, caught_up),
            (&mut records.outage, !has_quorum, outage),
            (
                &mut records.stall,
                self.writer.is_backed_up(),
                Some(Span::StoreStall),
            ),
        ] {
            if let Some((took, span)) = stopwatch.run_while(condition, now).zip(span) {
                meter.time(span, took);
                if span == Span::Outage && self.mode == Some(Mode::Leader) {
                    meter.time(Span::LeaderOutage, took);
                }
            }
        }
        let applied = self.peer.history().applied();
        if let Some(replay) = records.replay.take_if(|it| applied >= it.through) {
            let mut samples = meter.writer_samples(None);
            samples.time(Span::Replay, now - replay.began, 1);
            samples.amount(Amount::Replayed, replay.applied);
        }
    }

    pub fn status(&self, now: Instant) -> ReplicaStatus {
        let (peer, counts) = (&self.peer, self.peer.counts());
        let ensemble = self.ensemble().map(|_| EnsembleStatus {
            id: peer.id(),
            leader: peer.leader(),
            master: peer.master(),
            phase: peer.describe(),
            leading_for: self.records.leading.0.map(|since| now - since),
            learners: peer.learners(),
            is_tree_disputed: peer.is_tree_disputed(),
            pending_syncs: peer.pending_answers() as u64,
            elections: counts.elections,
            disloyal_voter_quits: counts.disloyal_voter_quits,
            diffs_sent: counts.diffs_sent,
            snapshots_sent: counts.snapshots_sent,
            proposal_sizes: self.office.as_ref().and_then(Office::proposal_sizes),
        });
        ReplicaStatus {
            mode: self.mode,
            sessions: self.session_count() as u64,
            local_sessions: self.local_sessions.count() as u64,
            handshake_drop_chance: self.throttle.as_ref().map_or(0.0, |it| it.drop_chance()),
            has_keyed_passwords: peer.record().passwords.issues_keyed(),
            stored: (peer.history().stored(), self.records.stored_at_ms),
            ensemble,
        }
    }

    pub fn roll(&self) -> SessionDump {
        SessionDump {
            timeouts_ms: self.writer.sessions().clone().into_iter().collect(),
            expiries: self
                .office
                .as_ref()
                .map(|it| &it.sessions)
                .map(Tracker::expiries),
            local_expiries: self
                .local_standing()
                .map(|_| self.local_sessions.expiries()),
            owners: self.writer.owners().collect(),
        }
    }

    pub fn digests(&self) -> Vec<(Zxid, u64)> {
        let kept = self.records.digests.iter().copied();
        kept.filter(|_| self.config.rules.txn_digests).collect()
    }
}
