//! Finds out whose tree is wrong when digests differ: a member asks the voters for theirs at one
//! zxid. The questions and answers travel with votes, since followers have no other link.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use jute::{DigestProbe, Features, PeerInfo, ServerId, Zxid};

use super::context::{Context, Step, give_up};

/// How far behind a probe may be. It is a tenth of a second at the highest rate of writes.
const RECENT_TXNS: usize = 16 << 10;

#[derive(Default)]
pub struct DigestChecks {
    recent: VecDeque<(Zxid, u64)>,
    /// The digest in the leader's latest transaction, if it is not ours.
    proposed: Option<(Zxid, u64)>,
    probe: DigestProbe,
    probes_sent: u64,
    /// For our probe.
    others: BTreeMap<ServerId, u64>,
    /// What the transaction that we probe for carried, which may be all that a leader says.
    leaders_digest: Option<u64>,
    is_wanted: bool,
    last_probed: Option<Instant>,
    /// Each member's latest probe, and our answer once there is one.
    asked: BTreeMap<ServerId, (DigestProbe, Option<DigestProbe>)>,
    has_news: bool,
    is_disputed: bool,
    is_diverged: bool,
    /// The leaders whose snapshots have not brought agreement. None is asked for a second.
    repaired_by: BTreeSet<ServerId>,
}

impl DigestChecks {
    /// Whether a quorum has another tree, so that ours must be replaced.
    pub fn is_diverged(&self) -> bool {
        self.is_diverged
    }

    /// Whether a member has another tree, and no quorum has ours.
    pub fn is_disputed(&self) -> bool {
        self.is_disputed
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
        self.is_wanted |= differing.is_some();
    }

    pub fn on_installed(&mut self, leader: ServerId) {
        if self.is_diverged {
            self.repaired_by.insert(leader);
        }
        (self.is_diverged, self.is_disputed) = (false, false);
        self.recent.clear();
    }

    /// Each role begins with a probe.
    pub fn on_role_change(&mut self) {
        (self.probe, self.proposed, self.leaders_digest) = Default::default();
        (self.is_wanted, self.last_probed) = (true, None);
        self.others.clear();
        self.asked.values_mut().for_each(|(_, it)| *it = None);
        self.has_news = true;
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
        self.has_news = true;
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

    /// Gives those who have a new answer.
    fn answer(&mut self, applied: Zxid) -> Vec<ServerId> {
        let open = self
            .asked
            .iter()
            .filter(|(_, (_, answer))| answer.is_none());
        let open = Vec::from_iter(open.map(|(id, (probe, _))| (*id, *probe)));
        self.has_news = open.iter().any(|(_, probe)| probe.zxid > applied);
        let mut answered = Vec::new();
        for (id, probe) in open {
            if let Some(digest) = self.digest_at(probe.zxid) {
                self.asked
                    .insert(id, (probe, Some(DigestProbe { digest, ..probe })));
                self.is_wanted |= digest != probe.digest;
                answered.push(id);
            }
        }
        answered
    }

    fn begin_probe(&mut self, now: Instant) {
        let proposed = self
            .proposed
            .and_then(|(zxid, theirs)| Some((zxid, self.digest_at(zxid)?, theirs)));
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
        (self.is_wanted, self.last_probed) = (self.is_disputed, Some(now));
    }

    fn has_dissent(&self) -> bool {
        self.others.values().any(|it| *it != self.probe.digest)
    }
}

/// For a member that serves. Its role ends if its tree has diverged.
pub fn advance(cx: &mut Context) -> Step {
    let checks = &mut cx.digests;
    if checks.has_news {
        let answered = checks.answer(cx.history.applied());
        cx.notify(answered);
        weigh_answers(cx)?;
    }
    let is_due = |at| cx.now - at >= cx.settings.tick;
    if cx.digests.is_wanted && cx.digests.last_probed.is_none_or(is_due) {
        cx.digests.begin_probe(cx.now);
        let voters = cx.memberships.active.voters();
        cx.notify(Vec::from_iter(
            voters.filter(|id| cx.peer_has(*id, Features::DIGEST_PROBES)),
        ));
    }
    Ok(())
}

fn weigh_answers(cx: &mut Context) -> Step {
    let (checks, leader) = (&cx.digests, cx.vote.leader);
    let DigestProbe {
        zxid, digest: ours, ..
    } = checks.probe;
    if checks.others.is_empty() {
        return Ok(());
    }
    let digest_of = |id| match checks.others.get(&id) {
        _ if id == cx.id => Some(ours),
        None if id == leader => checks.leaders_digest,
        answer => answer.copied(),
    };
    let active = &cx.memberships.active;
    let has_quorum = |digest| active.is_quorum(|id| digest_of(id) == Some(digest));
    // Java's digests can be wrong for a correct tree, so a transaction's counts only beside an answer.
    let answers = checks.others.iter().filter(|(id, _)| active.is_voter(**id));
    let agreed = answers
        .map(|(_, digest)| *digest)
        .find(|it| has_quorum(*it));
    let leader_agrees = leader == cx.id || digest_of(leader) == agreed;
    let (is_right, has_dissent) = (has_quorum(ours), checks.has_dissent());

    let checks = &mut cx.digests;
    if is_right {
        checks.is_disputed = false;
        checks.repaired_by.clear();
    } else if agreed.is_some() && leader_agrees && !checks.repaired_by.contains(&leader) {
        checks.is_diverged = true;
        return give_up(format!(
            "this server's tree has diverged: a quorum has another digest at {zxid}. It serves \
             nobody until it has set its copy aside and taken a snapshot"
        ));
    } else if has_dissent {
        (checks.is_disputed, checks.is_wanted) = (true, true);
        let message = match agreed {
            Some(_) => {
                "this server's tree differs from a quorum's, and the leader's snapshot would not mend that"
            }
            None => {
                "this server's tree differs from another member's, and no quorum says which is right. \
                     Both go on serving. Start the members that are down, or compare the trees with `ironkeeper inspect`"
            }
        };
        cx.warnings.warn(cx.now, message);
    }
    Ok(())
}
