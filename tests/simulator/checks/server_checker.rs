//! Compares what a server says and does with its disk and with the ledger, after each turn.

use std::rc::Rc;

use bytes::BytesMut;
use jute::{
    Epoch, Notification, Packet, PacketDecoder, PeerState, RawTxn, ServerId, TxnBody, Zxid,
};
use tokio_util::codec::Decoder;

use super::ledger::EpochStart;
use super::model::has_failed;
use crate::coverage::CoverageMark;
use crate::disk::Disk;
use crate::env::Env;
use crate::params::LOCAL_SESSIONS;
use ironkeeper::config::Membership;
use ironkeeper::replica::{Mode, Output, Replica};
use ironkeeper::tree::CLOSING;
use ironkeeper::zab::{Action, LogOp, Side};

pub struct ServerChecker {
    id: ServerId,
    /// Where the log will end once its queue is done.
    last: Zxid,
    installed: Zxid,
    /// The latest membership that the server has saved.
    membership: Rc<Membership>,
    /// Whether the server could stand for election, and under which membership.
    eligibility: (bool, Zxid),
}

impl ServerChecker {
    pub fn new(replica: &Replica, disk: &Disk) -> Self {
        Self {
            id: replica.peer().id(),
            last: disk.last(),
            installed: disk.installed,
            membership: disk.memberships.latest().clone().into(),
            eligibility: eligibility(replica),
        }
    }

    pub fn check_turn(
        &mut self,
        env: &mut Env,
        replica: &Replica,
        disk: &Disk,
        outputs: &[Output],
    ) {
        if disk.is_foreign {
            return check_foreign_disk(replica, outputs);
        }
        let before = std::mem::replace(&mut self.eligibility, eligibility(replica));
        let is_candidate = before.0 && before == self.eligibility;
        for output in outputs {
            match output {
                Output::Peer(Action::Log(operations)) => {
                    operations.iter().for_each(|it| self.on_log(env, it));
                }
                Output::Peer(Action::Notify(_, it)) if is_candidate => self.on_vote(disk, it),
                Output::Peer(Action::Send(link, bytes)) if link.side == Side::Dialled => {
                    let (mut decoder, mut bytes) =
                        (PacketDecoder::new(0), BytesMut::from(&**bytes));
                    while let Some(packet) = decoder.decode(&mut bytes).unwrap() {
                        self.on_packet_to_leader(env, disk, packet);
                    }
                }
                _ => {}
            }
        }
        self.check_progress(env, replica, disk);
        if !replica.peer().keeps_clients() && !env.healthy.contains(&self.id) {
            env.last_unprotected.insert(self.id, env.clock.now);
        }
    }

    fn check_progress(&self, env: &mut Env, replica: &Replica, disk: &Disk) {
        let (ledger, peer) = (&mut env.ledger, replica.peer());
        let (history, phase) = (peer.history(), peer.describe());
        if matches!(phase, "leading - synchronization" | "leading - broadcast") {
            let epoch = history.current_epoch;
            let leader = ledger.epochs[&epoch].leader;
            assert_eq!(leader, self.id, "epoch {epoch} has two leaders");
        }
        // Until a quorum confirms it, a SNAP's tree may hold what is never committed.
        let has_quorum = replica.mode().is_some_and(|it| it != Mode::ReadOnly);
        let is_claim = |zxid| zxid != self.installed || has_quorum;
        if is_claim(history.committed()) {
            ledger.on_commit(history.committed());
        }
        let applied = replica.service().tree.read().summary.zxid;
        if is_claim(applied) {
            let is_committed = ledger.is_committed(applied);
            assert!(is_committed, "{applied} is applied, and not committed");
            let is_durable = ledger.includes(disk.last(), applied);
            assert!(is_durable, "{applied} is applied, and not on disk");
        }
        assert!(
            env.has_diverged || replica.digest_mismatches() == 0,
            "digest mismatches"
        );
    }

    fn on_log(&mut self, env: &mut Env, operation: &LogOp) {
        match operation {
            LogOp::Append(txns, _) => {
                for txn in txns {
                    if env.ledger.on_append(self.id, self.last, txn) {
                        self.on_proposal(env, txn);
                    }
                    self.last = txn.zxid;
                }
            }
            LogOp::SaveMemberships(it) => self.membership = it.latest().clone().into(),
            LogOp::Truncate(keep) => self.last = *keep,
            LogOp::EnterEpoch(epoch) => self.on_enter(env, *epoch),
            LogOp::SaveRecord(record) if record.identity.is_confirmed => {
                let first = env.ledger.identity.get_or_insert(record.identity);
                let [first, now] = [*first, record.identity].map(|it| (it.id, it.password_key));
                assert_eq!(first, now, "the ensemble has two identities");
            }
            LogOp::Install(new) => {
                if new.keeps_old {
                    assert!(env.has_diverged, "a sound tree is set aside");
                    env.cover(CoverageMark::SetAside);
                }
                (self.last, self.installed) = (new.base, new.base);
                self.on_enter(env, new.epoch);
            }
            _ => {}
        }
    }

    /// The first to enter an epoch is its leader, and the others must have its history.
    fn on_enter(&self, env: &mut Env, epoch: Epoch) {
        let last = env.ledger.resolve(self.last);
        let first = env.ledger.epochs.entry(epoch).or_insert(EpochStart {
            leader: self.id,
            start: last,
            began: env.clock.now,
            membership: self.membership.clone(),
        });
        let start = first.start;
        assert!(
            last == start || last.epoch() == epoch,
            "histories differ: epoch {epoch} begins at {start}, and is entered at {last}"
        );
    }

    fn on_proposal(&self, env: &mut Env, raw: &RawTxn) {
        let (txn, zxid) = (env.ledger.txn(raw.zxid), raw.zxid);
        let capacity = env.params.epoch_capacity;
        assert!(zxid.counter() <= capacity, "{zxid} is past the capacity");
        let before = env.ledger.model(env.ledger.previous(zxid));
        let was_closing = before.closing.contains(&txn.header.session);
        let mark = match txn.body {
            _ if zxid.counter() == capacity => CoverageMark::Exhaustion,
            TxnBody::CreateSession(CLOSING) => CoverageMark::SessionMarkedClosing,
            TxnBody::CloseSession(_) if txn.header.cxid == 0 && !was_closing => {
                let leading_for = env.clock.now - env.ledger.epochs[&zxid.epoch()].began;
                let is_early = leading_for < env.params.session_timeout();
                assert!(!is_early, "{zxid} ends a session before its timeout");
                CoverageMark::SessionExpired
            }
            TxnBody::CreateSession(_) if env.params.has(LOCAL_SESSIONS) && txn.header.cxid == 0 => {
                CoverageMark::SessionUpgraded
            }
            TxnBody::DeleteContainer(_) => CoverageMark::Reaped,
            TxnBody::Multi(_) if has_failed(&txn.body) => CoverageMark::FailedMulti,
            TxnBody::Reconfig(_) if !env.ledger.model(zxid).membership.is_voter(self.id) => {
                CoverageMark::Handover
            }
            _ => return,
        };
        env.cover_at(self.id, mark);
    }

    /// A vote for oneself tells of the disk, and any other is for a history at least as late.
    fn on_vote(&self, disk: &Disk, Notification { state, vote, .. }: &Notification) {
        if *state != PeerState::LOOKING || disk.is_blank || vote.zxid == Zxid::NONE {
            return;
        }
        let ours = (i64::from(disk.entered_epoch.0), disk.last());
        let theirs = (vote.epoch, vote.zxid);
        assert!(
            theirs >= ours && (vote.leader != self.id || vote.zxid == disk.last()),
            "a server whose history is {ours:x?} votes {vote:x?}"
        );
    }

    fn on_packet_to_leader(&self, env: &mut Env, disk: &Disk, packet: Packet) {
        match packet {
            Packet::Ack(zxid) => assert!(
                disk.current_epoch() >= zxid.epoch() && env.ledger.includes(disk.last(), zxid),
                "{zxid} is acknowledged before it is on disk"
            ),
            Packet::AckEpoch { last, .. } if last != Zxid::NONE => {
                assert_eq!(last, disk.last(), "ACKEPOCH does not tell of the disk");
            }
            Packet::AckEpoch { .. } if !disk.is_blank && !env.has_diverged => {
                env.cover(CoverageMark::RedialForSnap)
            }
            _ => {}
        }
    }
}

fn check_foreign_disk(replica: &Replica, outputs: &[Output]) {
    assert_eq!(replica.mode(), None, "another ensemble's data is served");
    for output in outputs {
        if let Output::Peer(Action::Log(operations)) = output {
            let is_harmless = |it: &LogOp| matches!(it, LogOp::AcceptEpoch(_));
            assert!(
                operations.iter().all(is_harmless),
                "another ensemble's data is changed"
            );
        }
    }
}

fn eligibility(replica: &Replica) -> (bool, Zxid) {
    let (id, active) = (replica.peer().id(), &replica.peer().memberships().active);
    (active.is_voter(id) && active.weight(id) > 0, active.version)
}
