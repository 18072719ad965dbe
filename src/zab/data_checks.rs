//! Checks of a member's data: whether it is this ensemble's, is complete, and has not diverged.

use jute::{
    EnsembleId, Epoch, Features, LastVoters, Notification, PeerInfo, PeerState, ServerId, Zxid,
};

use super::Refusal;
use super::context::{Context, RoleResult, give_up, last_voters_without_record};

impl Context {
    /// A server without [`Features::RECORD`] shows its history only in a vote for itself.
    pub fn note_peer(&mut self, from: ServerId, notification: &Notification) {
        let Notification { state, vote, .. } = *notification;
        if notification.sender.features.has(Features::RECORD) {
            self.peers.insert(from, notification.sender.clone());
        } else if vote.leader == from {
            let epoch = Epoch(vote.epoch.clamp(0, i32::MAX.into()) as i32);
            let is_established = state == PeerState::LEADING && epoch > Epoch(0);
            let info = PeerInfo {
                is_blank: vote.zxid <= Zxid::ZERO && !is_established,
                accepted_epoch: epoch,
                current_epoch: epoch,
                last: vote.zxid,
                last_voters: last_voters_without_record(epoch),
                ..PeerInfo::default()
            };
            self.peers.insert(from, info);
        } else if self.peer_has(from, Features::RECORD) {
            self.peers.remove(&from);
        }
    }

    pub fn peer_has(&self, id: ServerId, features: Features) -> bool {
        let peer = self.peers.get(&id);
        peer.is_some_and(|it| it.features.has(features))
    }

    pub fn is_of_our_ensemble(&self, peer: &PeerInfo) -> bool {
        peer.ensemble != EnsembleId::NONE && peer.ensemble == self.record.identity.id
    }

    /// Refuses a server whose confirmed id is another than ours. Ours need only be proposed, unless
    /// that server has entered a later epoch, in which the ensemble may have chosen the other.
    pub fn check_ensemble(&self, id: ServerId, peer: &PeerInfo) -> Result<(), Refusal> {
        let identity = &self.record.identity;
        let is_latest = identity.proposed_in >= peer.current_epoch;
        let is_sure = identity.is_confirmed || (identity.id != EnsembleId::NONE && is_latest);
        match peer.confirmed_ensemble() {
            Some(theirs) if is_sure && theirs != identity.id => Err(Refusal::OtherEnsemble {
                theirs: (id, theirs),
                ours: (self.id, identity.id),
            }),
            _ => Ok(()),
        }
    }

    /// Whether what a server says in an election counts.
    pub fn listens_to(&self, id: ServerId) -> bool {
        match self.peers.get(&id) {
            Some(peer) if self.is_of_our_ensemble(peer) => true,
            Some(peer) if self.check_ensemble(id, peer).is_err() => false,
            _ => id == self.id || !self.may_have_foreign_data(),
        }
    }

    /// Whether more members have another ensemble id than have ours. Members without an id cannot
    /// tell two ensembles apart, so they do not count.
    pub fn may_have_foreign_data(&self) -> bool {
        let peers = self.peers.iter();
        let others = peers.filter(|(id, it)| self.check_ensemble(**id, it).is_err());
        let ours = self.peers.values().filter(|it| self.is_of_our_ensemble(it));
        !self.has_joined && others.count() > ours.count()
    }

    /// Refuses a history that cannot have come from this ensemble, as far as we know without a
    /// leader.
    pub fn check_history(&self, id: ServerId, peer: &PeerInfo) -> Result<(), Refusal> {
        self.check_ensemble(id, peer)?;
        let (member, epoch) = (self.record.member(id), peer.current_epoch);
        let is_ours = self.is_of_our_ensemble(peer);
        if member.must_be_empty && !is_ours && peer.last > Zxid::ZERO {
            return Err(Refusal::AbsentAtFounding(id));
        }
        // A quorum accepts an epoch before anyone enters it, and a restore takes a quorum.
        let has_accepted = |(other, it): (&ServerId, &PeerInfo)| {
            *other != id
                && it.accepted_epoch >= epoch
                && (it.is_blank || self.is_of_our_ensemble(it))
        };
        let is_unknown_epoch =
            || self.history.accepted_epoch < epoch && !self.peers.iter().any(has_accepted);
        let is_holder = |other| match self.peers.get(&other) {
            _ if other == self.id => true,
            peer => peer.is_some_and(|it| self.is_of_our_ensemble(it) && !it.is_blank),
        };
        let should_have_id =
            || member.features.has(Features::RECORD) || self.memberships.is_quorum(is_holder);
        // An id that is only proposed may stand beside a foreign history, which matters unless we
        // have nothing for that to replace.
        let is_foreign = !(is_ours && (peer.is_confirmed || self.history.last() == Zxid::ZERO))
            && self.is_sure_of_id()
            && is_unknown_epoch()
            && should_have_id();
        match is_foreign || (epoch > Epoch(0) && epoch == member.refused_epoch) {
            true => Err(Refusal::LaterEpoch(id, epoch)),
            false => Ok(()),
        }
    }

    /// Whether our history may hold acknowledged writes that no other member of this leader's has.
    pub fn may_have_only_copy(&self, leader: &PeerInfo) -> bool {
        let was_alone = last_voters_without_record(self.history.current_epoch) == LastVoters::Alone
            || match &self.record.last_voters {
                LastVoters::Alone => true,
                // Whatever this server has committed alone is from before that record's epoch.
                LastVoters::Forming => self
                    .history
                    .may_hold_any_before(self.record.version.epoch()),
                LastVoters::Listed(all) => *all == [self.id],
                LastVoters::Current => false,
            };
        let may_be_foreign = self.record.identity.is_confirmed
            && leader.features.has(Features::RECORD)
            && !self.is_of_our_ensemble(leader);
        !self.history.blank && self.history.last() > Zxid::ZERO && (was_alone || may_be_foreign)
    }

    fn is_sure_of_id(&self) -> bool {
        self.record.identity.is_confirmed && !self.history.blank
    }

    /// Whether a member that had the id has come back without it. Its volume may be the wrong one,
    /// so it may follow, but nobody takes its history if the others can do without.
    pub fn has_lost_id(&self, id: ServerId, peer: &PeerInfo) -> bool {
        self.is_sure_of_id()
            && !self.is_of_our_ensemble(peer)
            && self.record.member(id).features.has(Features::RECORD)
            && self.memberships.is_quorum(|other| other != id)
    }

    /// For a member that serves. Its role ends if its tree has diverged. `master` would repair it.
    pub fn check_digests(&mut self, master: ServerId) -> RoleResult {
        if let Some(answered) = self.digests.answer(self.history.applied()) {
            self.notify(answered);
            let compared = (self.digests).compare(
                self.id,
                (self.vote.leader, master),
                &self.memberships.active,
            );
            if let Some(dispute) = compared.or_else(give_up)? {
                self.warn(dispute);
            }
        }
        if self.digests.probe_if_due(self.now, self.settings.tick) {
            let voters = self.memberships.active.voters();
            let able = voters.filter(|id| self.peer_has(*id, Features::DIGEST_PROBES));
            self.notify(Vec::from_iter(able));
        }
        Ok(())
    }

    /// Whether the servers that have data must, between them, hold each write that was ever
    /// committed. Only then may servers without data make up a quorum with them. `has_data` is
    /// `None` for a server that takes no part.
    pub fn hold_every_write(
        &self,
        last_voters: &LastVoters,
        has_data: impl Fn(ServerId) -> Option<bool>,
    ) -> bool {
        let (memberships, holds) = (&self.memberships, |id| has_data(id) == Some(true));
        let are_all_here = || memberships.voters().all(|id| has_data(id).is_some());
        memberships.is_quorum(holds)
            || match last_voters {
                LastVoters::Alone => true,
                LastVoters::Current => memberships.meets_every_quorum(holds),
                LastVoters::Forming => memberships.meets_every_quorum(holds) || are_all_here(),
                LastVoters::Listed(all) => {
                    2 * all.iter().filter(|id| holds(**id)).count() >= all.len()
                }
            }
    }
}
