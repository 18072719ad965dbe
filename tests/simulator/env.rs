//! What the servers and the users of a run share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jute::ServerId;

use super::checks::{Ledger, Model};
use super::clock::{Clock, Event, Fault};
use super::coverage::CoverageMark;
use super::params::{MASTERS, Params};
use super::rng::Rng;
use super::sockets::Network;
use ironkeeper::config::Membership;

pub struct Env {
    pub params: Params,
    pub rng: Rng,
    pub clock: Clock,
    pub network: Network,
    pub ledger: Ledger,
    pub covered: BTreeSet<CoverageMark>,
    /// A checksum of every byte that was sent.
    pub fingerprint: crc32fast::Hasher,
    /// One in so many calls of `cover_at` brings a fault.
    pub aimed_fault_odds: Option<usize>,
    /// Whether a server that leaves a client without a reply fails the run.
    pub expects_replies: bool,
    /// When a reconfiguration last named new servers. Writes may wait for those servers.
    pub last_invitation: Option<Duration>,
    /// Whether some server's tree has been altered, so that digests may differ.
    pub has_diverged: bool,
    /// The members that must close no connection, unless they need a SNAP.
    pub healthy: BTreeSet<ServerId>,
    /// When each server last served, or took a SNAP, without the rules for keeping its clients.
    pub last_unprotected: BTreeMap<ServerId, Duration>,
}

impl Env {
    pub fn new(params: Params, rng: Rng, membership: Membership) -> Self {
        Self {
            expects_replies: params.is_mild,
            ledger: Ledger::new(Model::new(membership, !params.has(MASTERS))),
            params,
            rng,
            clock: Clock::new(),
            network: Network::default(),
            covered: BTreeSet::new(),
            fingerprint: crc32fast::Hasher::new(),
            aimed_fault_odds: None,
            has_diverged: false,
            healthy: BTreeSet::new(),
            last_unprotected: BTreeMap::new(),
            last_invitation: None,
        }
    }

    pub fn cover(&mut self, mark: CoverageMark) {
        self.covered.insert(mark);
    }

    /// Also aims a fault at this moment, now and then.
    pub fn cover_at(&mut self, id: ServerId, mark: CoverageMark) {
        self.cover(mark);
        let odds = self.aimed_fault_odds;
        if mark != CoverageMark::FailedMulti && odds.is_some_and(|it| self.rng.one_in(it)) {
            let delay = self.rng.delay(self.params.sync_time + self.params.latency);
            self.clock.schedule(delay, Event::Fault(Fault::Aimed(id)));
        }
    }
}
