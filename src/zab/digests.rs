//! Finds out whose tree is wrong when digests differ: a member asks the voters for theirs at one
//! zxid. The questions and answers travel with votes, since followers have no other link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use jute::{DigestProbe, PeerInfo, ServerId, Zxid};

use crate::config::Membership;

/// How far behind a probe may be: a tenth of a second at the highest rate of writes.
const RECENT_TXNS: usize = 16 << 10;
const BEYOND_REPAIR: &str =
    "this server's tree differs from a quorum's, and the leader's snapshot would not mend that";
const UNDECIDED: &str = "this server's tree differs from another member's, and no quorum says \
    which is right. Both go on serving. Start the members that are down, or compare the trees with \
    `ironkeeper inspect`";

#[derive(Default)]
pub struct DigestChecks {
    recent: VecDeque<(Zxid, u64)>,
    /// The digest in the leader's latest transaction, if it is not ours.
    proposed: Option<(Zxid, u64)>,
    probe: DigestProbe,
    probes_sent: u64,
    /// The other members' answers to our probe.
    others: BTreeMap<ServerId, u64>,
    /// The digest in the transaction that we probe for. A Java leader gives no other answer.
    leaders_digest: Option<u64>,
    wants_probe: bool,
    last_probed: Option<Instant>,
    /// Each member's latest probe, and our answer once there is one.
    asked: BTreeMap<ServerId, (DigestProbe, Option<DigestProbe>)>,
    has_changed: bool,
    /// Whether a member has another tree, and no quorum has ours.
    is_disputed: bool,
    /// Whether a quorum has another tree, so that ours must be replaced.
    pub is_diverged: bool,
    /// The leaders and observer masters whose snapshots have not brought agreement. None is asked for a second.
    repaired_by: BTreeSet<ServerId>,
}

impl DigestChecks {
    pub fn differs(&self) -> bool {
        self.is_disputed || self.is_diverged
    }

    pub fn on_applied(&mut self, zxid: Zxid, digest: u64) {
        if self.recent.len() == RECENT_TXNS {
            self.recent.pop_front();
        }
        self.recent.push_back((zxid, digest));
    }

    /// `differing` is the digest that the leader's transaction carries, unless it is ours too.
    pub fn on_proposed(&mut self, zxid: Zxid, differing: Option<u64>) {
        self.proposed = differing.map(|digest| (zxid, digest));
        self.wants_probe |= differing.is_some();
    }

    pub fn on_installed(&mut self, sender: ServerId) {
        if self.is_diverged {
            self.repaired_by.insert(sender);
        }
        (self.is_diverged, self.is_disputed) = (false, false);
        self.recent.clear();
    }

    /// Each role begins with a probe.
    pub fn on_role_change(&mut self) {
        (self.probe, self.proposed, self.leaders_digest) = Default::default();
        (self.wants_probe, self.last_probed) = (true, None);
        self.others.clear();
        self.asked.values_mut().for_each(|(_, it)| *it = None);
        self.has_changed = true;
    }

    pub fn on_peer_info(&mut self, from: ServerId, PeerInfo { probe, answer, .. }: &PeerInfo) {
        if probe.number == 0 {
            self.asked.remove(&from);
        } else if self.asked.get(&from).is_none_or(|(it, _)| it != probe) {
            self.asked.insert(from, (*probe, None));
        }
        if answer.number != 0
            && (answer.number, answer.zxid) == (self.probe.number, self.probe.zxid)
        {
            self.others.insert(from, answer.digest);
        }
        self.has_changed = true;
    }

    /// Our probe, and our answer to that server's.
    pub fn exchange_with(&self, id: ServerId) -> (DigestProbe, DigestProbe) {
        let answer = self.asked.get(&id).and_then(|(_, answer)| *answer);
        (self.probe, answer.unwrap_or_default())
    }

    fn digest_at(&self, zxid: Zxid) -> Option<u64> {
        let index = self.recent.binary_search_by_key(&zxid, |it| it.0).ok()?;
        Some(self.recent[index].1)
    }

    /// Answers the probes up to `applied`, and returns who has a new answer. `None` if nothing has
    /// changed since the last call.
    pub fn answer(&mut self, applied: Zxid) -> Option<Vec<ServerId>> {
        if !self.has_changed {
            return None;
        }
        let open = self.asked.iter().filter(|(_, (_, it))| it.is_none());
        let open = Vec::from_iter(open.map(|(id, (probe, _))| (*id, *probe)));
        self.has_changed = open.iter().any(|(_, probe)| probe.zxid > applied);
        let mut answered = Vec::new();
        for (id, probe) in open {
            if let Some(digest) = self.digest_at(probe.zxid) {
                self.asked
                    .insert(id, (probe, Some(DigestProbe { digest, ..probe })));
                self.wants_probe |= digest != probe.digest;
                answered.push(id);
            }
        }
        Some(answered)
    }

    /// Says whether there is a new probe to send.
    pub fn probe_if_due(&mut self, now: Instant, tick: Duration) -> bool {
        if !self.wants_probe || self.last_probed.is_some_and(|at| now - at < tick) {
            return false;
        }
        let with_ours = |(zxid, theirs)| Some((zxid, self.digest_at(zxid)?, theirs));
        let proposed = self.proposed.and_then(with_ours);
        let latest = self.recent.back().copied().unwrap_or_default();
        let (zxid, digest) = proposed.map_or(latest, |(zxid, ours, _)| (zxid, ours));
        // The dispute has gone with the member that differed.
        self.is_disputed &= self.last_probed.is_none() || self.has_dissent();
        self.probes_sent += 1;
        self.probe = DigestProbe {
            number: self.probes_sent,
            zxid,
            digest,
        };
        self.leaders_digest = proposed.map(|(.., theirs)| theirs);
        self.others.clear();
        (self.wants_probe, self.last_probed) = (self.is_disputed, Some(now));
        true
    }

    fn has_dissent(&self) -> bool {
        self.others.values().any(|it| *it != self.probe.digest)
    }

    /// Weighs the answers to our probe. Fails if our tree has diverged, and returns a warning if
    /// the trees differ and no repair is possible.
    pub fn compare(
        &mut self,
        own: ServerId,
        (leader, master): (ServerId, ServerId),
        active: &Membership,
    ) -> Result<Option<&'static str>, String> {
        let (zxid, ours) = (self.probe.zxid, self.probe.digest);
        if self.others.is_empty() {
            return Ok(None);
        }
        let digest_of = |id| match self.others.get(&id) {
            _ if id == own => Some(ours),
            None if id == leader => self.leaders_digest,
            answer => answer.copied(),
        };
        let has_quorum = |digest| active.is_quorum(|id| digest_of(id) == Some(digest));
        // Java's digests can be wrong for a correct tree, so a transaction's counts only beside an
        // answer.
        let answers = self.others.iter().filter(|(id, _)| active.is_voter(**id));
        let agreed = answers.map(|it| *it.1).find(|it| has_quorum(*it));
        let leader_agrees = leader == own || digest_of(leader) == agreed;
        if has_quorum(ours) {
            self.is_disputed = false;
            self.repaired_by.clear();
        } else if agreed.is_some() && leader_agrees && !self.repaired_by.contains(&master) {
            self.is_diverged = true;
            return Err(format!(
                "this server's tree has diverged: a quorum has another digest at {zxid}. It serves \
                 nobody until it has set its copy aside and taken a snapshot"
            ));
        } else if self.has_dissent() {
            (self.is_disputed, self.wants_probe) = (true, true);
            return Ok(Some(agreed.map_or(UNDECIDED, |_| BEYOND_REPAIR)));
        }
        Ok(None)
    }
}
