//! What servers with [`crate::Features::FAILOVER`] send each other, so that clients notice no change
//! of leader.

use crate::{Key, ServerId, Touch, Zxid};

/// The cxid of a `createSession` which says that an open session has a new connection.
pub const RESUMED_XID: i32 = -1;

/// A frame of the election port that says only that its sender is alive. It is too short for a vote.
pub const HEARTBEAT: [u8; 4] = *b"beat";

records! {
    /// Follows a learner's touches, and asks whether its leader has those and still has a quorum.
    #[derive(Copy)]
    pub struct ConfirmRequest {
        /// By the learner's own clock. The answer repeats it.
        sent_us: u64,
        applied: Zxid,
        /// Whether the learner is being drained or stopped.
        is_leaving: bool,
    }

    /// Asks that a connection which has outlived its leader may write again.
    #[derive(Copy)]
    pub struct Claim {
        touch: Touch,
        /// Up to this transaction, the session has not resumed on another connection.
        applied: Zxid,
    }

    /// An operator's request, on its way to the leader.
    #[derive(Copy)]
    pub struct Command {
        kind: CommandKind,
        server: ServerId,
        member_key: Key,
    }

    /// The leader's answer to a [`Command`].
    #[derive(Copy)]
    pub struct Verdict {
        kind: VerdictKind,
        /// The server that leads next or, in a refusal, the one that is the cause.
        server: ServerId,
    }
}

numbers! {
    pub struct CommandKind(i32) {
        /// To the server, or to any follower if that is nobody.
        MOVE_LEADER = 1,
        /// Whether the quorum can do without the server. If that is the leader, it hands over.
        DRAIN = 2,
        /// The leader is leaving in any case, so followers that are being drained count too.
        STEP_DOWN = 3,
    }

    pub struct VerdictKind(i32) {
        DONE = 0,
        STANDALONE = 1,
        NO_LEADER = 2,
        /// The leader was lost before it answered.
        INTERRUPTED = 3,
        LACKS_FEATURE = 4,
        CANNOT_LEAD = 5,
        LEAVING = 6,
        LAGGING = 7,
        COSTS_QUORUM = 8,
        RECONFIGURING = 9,
        /// The command is unknown, or lacks the ensemble's secret.
        NOT_ALLOWED = 10,
    }
}

impl VerdictKind {
    pub fn about(self, server: ServerId) -> Verdict {
        Verdict { kind: self, server }
    }
}

impl From<VerdictKind> for Verdict {
    fn from(kind: VerdictKind) -> Self {
        kind.about(ServerId::NOBODY)
    }
}
