//! The leader's part in `move-leader`, `drain` and SIGTERM. It takes one command at a time.
//!
//! It first sees which followers answer and have applied what it has, while writes go on. Only for
//! a hand-over does it then stop proposing, until the successor has logged everything.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jute::{Command, CommandKind, Packet, ServerId, Verdict, VerdictKind, Zxid};
use tracing::info;

use super::context::Context;
use super::learner_master::{LearnerHandler, LearnerMaster};
use super::{Event, Origin};

/// For each of the two steps.
const STEP_TIMEOUT: Duration = Duration::from_secs(1);
/// A member sends one command at a time.
const MAX_QUEUED: usize = 256;

#[derive(Default)]
pub struct Commands {
    /// A command without an origin is that of a leader which was elected while it is drained.
    queue: VecDeque<(Option<Origin>, Command)>,
    attempt: Option<Attempt>,
    /// When such a leader tries again.
    next_own: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Attempt {
    until: Instant,
    /// A follower has caught up once it has answered this ping and applied this zxid.
    ping: i64,
    last: Zxid,
    /// While there is one, nothing is proposed.
    successor: Option<ServerId>,
}

impl Commands {
    pub fn push(&mut self, origin: Origin, command: Command) {
        if self.queue.len() < MAX_QUEUED {
            self.queue.push_back((Some(origin), command));
        }
    }

    pub fn pauses_proposals(&self) -> bool {
        self.attempt.is_some_and(|it| it.successor.is_some())
    }

    /// Gives the successor, once the leader must hand over.
    pub fn advance(&mut self, cx: &mut Context, learners: &mut LearnerMaster) -> Option<ServerId> {
        if cx.is_leaving && self.queue.is_empty() && self.next_own.is_none_or(|at| cx.now >= at) {
            let own = cx.command(CommandKind::STEP_DOWN, cx.id);
            self.queue.push_back((None, own));
        }
        while let Some(&(origin, command)) = self.queue.front() {
            let verdict = self.judge(cx, learners, command)?;
            self.queue.pop_front();
            (self.attempt, self.next_own) = (None, Some(cx.now + STEP_TIMEOUT));
            match origin {
                Some(Origin::Local) => cx.events.push_back(Event::Decided(verdict)),
                Some(Origin::Learner(link)) if learners.has(link) => {
                    cx.out.send(link, &Packet::Verdict(verdict))
                }
                _ => {}
            }
            if verdict.kind == VerdictKind::DONE && verdict.server != cx.id {
                info!(successor = %verdict.server, "handing over");
                return Some(verdict.server);
            }
        }
        None
    }

    /// `None` while the followers have yet to show it.
    fn judge(
        &mut self,
        cx: &mut Context,
        learners: &mut LearnerMaster,
        command: Command,
    ) -> Option<Verdict> {
        if let Err(verdict) = check(cx, learners, command) {
            return Some(verdict);
        }
        let attempt = self.attempt.get_or_insert_with(|| {
            learners.ping(cx);
            Attempt {
                until: cx.now + STEP_TIMEOUT,
                ping: learners.pings,
                last: cx.history.last(),
                successor: None,
            }
        });
        if attempt.successor.is_none() {
            let has_caught_up = |it: &LearnerHandler| {
                let has_applied = it.reported.is_some_and(|it| it.applied >= attempt.last);
                has_applied && it.answered_ping >= attempt.ping
            };
            match choose_leader(cx, learners, command, has_caught_up) {
                Ok(leader) if leader == cx.id => {
                    learners.note_leaving(command.server);
                    return Some(VerdictKind::DONE.about(leader));
                }
                Ok(successor) => {
                    (attempt.successor, attempt.until) = (Some(successor), cx.now + STEP_TIMEOUT)
                }
                Err(refusal) => return (cx.now >= attempt.until).then_some(refusal),
            }
        }
        let (successor, last) = (attempt.successor?, cx.history.last());
        let has_all = learners
            .follower(successor)
            .is_some_and(|it| it.acked >= last);
        match has_all && cx.history.committed() == last {
            true => Some(VerdictKind::DONE.about(successor)),
            false => (cx.now >= attempt.until).then_some(VerdictKind::LAGGING.about(successor)),
        }
    }
}

/// Fails with the verdict, if no wait would change that.
fn check(cx: &Context, learners: &LearnerMaster, command: Command) -> Result<(), Verdict> {
    let is_known = matches!(
        command.kind,
        CommandKind::MOVE_LEADER | CommandKind::DRAIN | CommandKind::STEP_DOWN
    );
    if !is_known || command.member_key != cx.record.identity.member_key {
        return Err(VerdictKind::NOT_ALLOWED.into());
    }
    if let Some(id) = cx.lacking_failover() {
        return Err(VerdictKind::LACKS_FEATURE.about(id));
    }
    if cx.memberships.pending.is_some() || !cx.invited.is_empty() {
        return Err(VerdictKind::RECONFIGURING.into());
    }
    match (command.kind, command.server) {
        (CommandKind::MOVE_LEADER, id) if id == cx.id => Err(VerdictKind::DONE.about(id)),
        (CommandKind::MOVE_LEADER, id)
            if id != ServerId::NOBODY && !cx.memberships.may_lead(id) =>
        {
            Err(VerdictKind::CANNOT_LEAD.about(id))
        }
        // A server that is stopping does not wait for followers that have yet to connect.
        (CommandKind::STEP_DOWN, _) => {
            choose_leader(cx, learners, command, LearnerHandler::is_synced).map(drop)
        }
        _ => Ok(()),
    }
}

/// Who leads after the command, if only the followers that are `ready` count.
fn choose_leader(
    cx: &Context,
    learners: &LearnerMaster,
    Command { kind, server, .. }: Command,
    is_ready: impl Fn(&LearnerHandler) -> bool,
) -> Result<ServerId, Verdict> {
    let is_move = kind == CommandKind::MOVE_LEADER;
    let is_leaving = |id| match learners.follower(id) {
        Some(follower) => follower.is_leaving(),
        None => id == cx.id && cx.is_leaving,
    };
    let remains = |id| {
        learners.counts(cx, id, &is_ready)
            && (is_move || id != server)
            && !(kind == CommandKind::DRAIN && is_leaving(id))
    };
    if !cx.memberships.is_quorum(remains) {
        return Err(match is_move {
            true => VerdictKind::LAGGING.about(server),
            false => VerdictKind::COSTS_QUORUM.about(server),
        });
    }
    if !is_move && server != cx.id {
        return Ok(cx.id);
    }
    let named = if is_move { server } else { ServerId::NOBODY };
    let is_wanted = |id| cx.memberships.may_lead(id) && (named == ServerId::NOBODY || id == named);
    let ready = || (learners.followers()).filter(|it| is_ready(it) && is_wanted(it.info.id));
    let staying = ready().filter(|it| !it.is_leaving());
    match (staying.max_by_key(|it| it.acked), ready().next()) {
        (Some(successor), _) => Ok(successor.info.id),
        (None, Some(leaving)) => Err(VerdictKind::LEAVING.about(leaving.info.id)),
        (None, None) => Err(VerdictKind::LAGGING.about(named)),
    }
}
