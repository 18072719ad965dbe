//! What a batch of runs must come across, or it has not tested what it claims to.

use jute::{OpCode, Packet, PasswordStep};

use ironkeeper::zab::Side;

macro_rules! coverage_marks {
    ($($name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum CoverageMark {
            $($name,)*
        }

        pub const ALL_MARKS: &[CoverageMark] = &[$(CoverageMark::$name,)*];
    };
}

coverage_marks! {
    EpochOffered,
    Diff,
    DiffFromDisk,
    Trunc,
    Snap,
    RedialForSnap,
    NewLeader,
    UpToDate,
    AppliedFromDisk,
    LostWrites,
    Wiped,
    Swapped,
    SetAside,
    Refused,
    PasswordsReverted,
    Exhaustion,
    ObserverAtMaster,
    ReconfigProposed,
    ReconfigCommitted,
    Handover,
    ReadOnlyReply,
    SessionResumed,
    SessionUpgraded,
    SessionExpired,
    SessionMarkedClosing,
    Reaped,
    WatchFired,
    WatchFiredOnReconnect,
    FailedMulti,
    SubtreeRemoved,
    KeeperMultiRead,
    Synced,
    PlannedMove,
    Claimed,
    AnsweredFromHistory,
    SentAgain,
    PingPassedWrite,
    LeaderSuspected,
}

impl CoverageMark {
    /// The packets at which a fault does the most harm.
    pub fn of(packet: &Packet, side: Side) -> Option<Self> {
        Some(match packet {
            Packet::LearnerInfo(_) if side == Side::MasterPort => Self::ObserverAtMaster,
            Packet::LeaderInfo(..) => Self::EpochOffered,
            Packet::Diff(_) => Self::Diff,
            Packet::Trunc(_) => Self::Trunc,
            Packet::Snap(_) => Self::Snap,
            Packet::NewLeader { .. } => Self::NewLeader,
            Packet::Refusal(_) => Self::Refused,
            Packet::Record(it) if it.passwords == PasswordStep::REVERTING => {
                Self::PasswordsReverted
            }
            Packet::HandOver(_) => Self::PlannedMove,
            Packet::Claim(_) => Self::Claimed,
            Packet::UpToDate => Self::UpToDate,
            Packet::Proposal(txn) if txn.opcode() == OpCode::RECONFIG => Self::ReconfigProposed,
            Packet::Commit(_, Some(_)) => Self::ReconfigCommitted,
            _ => return None,
        })
    }
}
