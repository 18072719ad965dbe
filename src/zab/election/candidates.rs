//! Which candidates a server may vote for.

use jute::{Epoch, LastVoters, PeerInfo, Vote, Zxid};

use crate::zab::Refusal;
use crate::zab::context::Context;

pub fn is_candidate(cx: &Context, vote: Vote) -> bool {
    vote.zxid != Zxid::NONE && cx.memberships.may_lead(vote.leader)
}

/// Whether we could back this vote at all. A blank server also checks `Election::is_complete`.
pub fn is_acceptable(cx: &Context, vote: Vote) -> bool {
    let is_blank = (vote.epoch, vote.zxid) == (0, Zxid::ZERO);
    !cx.abstains()
        && cx.listens_to(vote.leader)
        && history_refusal(cx, vote).is_none()
        && !(cx.history.blank && is_blank && knows_of_data(cx))
}

/// Why the candidate's history is not of this ensemble.
pub fn history_refusal(cx: &Context, vote: Vote) -> Option<Refusal> {
    let candidate = PeerInfo {
        current_epoch: Epoch(vote.epoch.clamp(0, i32::MAX.into()) as i32),
        last: vote.zxid,
        ..cx.peers.get(&vote.leader).cloned().unwrap_or_default()
    };
    let is_ahead =
        (candidate.current_epoch, vote.zxid) > (cx.history.current_epoch, cx.history.last());
    let has_lost_id = || is_ahead && cx.has_lost_id(vote.leader, &candidate);
    let refusal = cx.check_history(vote.leader, &candidate).err();
    let refusal = refusal.or_else(|| has_lost_id().then_some(Refusal::LostId(vote.leader)));
    refusal.filter(|_| vote.leader != cx.id)
}

/// Whether this vote would begin a new ensemble.
pub fn is_founding(cx: &Context, vote: Vote) -> bool {
    let is_blank = cx.peers.get(&vote.leader).is_none_or(|it| it.is_blank);
    cx.history.blank && is_blank && vote.zxid == Zxid::ZERO && !knows_of_data(cx)
}

/// Whether any member has been heard to have data, even one that has gone since.
pub fn knows_of_data(cx: &Context) -> bool {
    let is_unused = |it: &PeerInfo| it.last == Zxid::ZERO && it.last_voters == LastVoters::Forming;
    cx.peers.values().any(|it| !it.is_blank && !is_unused(it))
}
