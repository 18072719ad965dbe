//! `move-leader`, `drain` and a leader's SIGTERM.

use jute::{Verdict, VerdictKind};

use super::*;
use ironkeeper::replica::Command;

const DRAIN: Command = Command::Drain(Duration::from_secs(1));

fn move_to(id: i64) -> Command {
    Command::MoveLeader(Some(ServerId(id)))
}

fn about(kind: VerdictKind, id: i64) -> Verdict {
    kind.about(ServerId(id))
}

impl World {
    #[track_caller]
    fn verdict(&mut self, via: i64, command: Command) -> Verdict {
        let mut verdict = self.command(ServerId(via), command).unwrap();
        self.until("a verdict", |_| !verdict.is_empty());
        verdict.try_recv().unwrap()
    }
}

#[test]
fn any_member_moves_the_leader_without_an_election() {
    let params = Params {
        observers: 1,
        settings: vec![crate::params::MASTERS],
        ..Params::plain(3)
    };
    run_formed(params, |world| {
        let elections = |it: &World| [1, 2, 3].map(|id| it.peer(id).counts().elections);
        let before = elections(world);
        for (via, successor) in [(3, 1), (2, 3), (2, 2), (4, 1), (3, 1)] {
            assert_eq!(
                world.verdict(via, move_to(successor)),
                about(VerdictKind::DONE, successor)
            );
            world.run_for(2 * MOMENT);
            assert_eq!(world.form(&[1, 2, 3, 4]), successor);
        }
        assert_eq!(
            (elections(world), world.env.ledger.epochs.len()),
            (before, 5)
        );
        assert_eq!(
            world.verdict(1, move_to(4)),
            about(VerdictKind::CANNOT_LEAD, 4)
        );
    });
}

#[test]
fn a_successor_that_lags_is_refused_while_writes_go_on() {
    run_formed(
        Params {
            sync_ticks: 50,
            ..Params::plain(3)
        },
        |world| {
            world.stall_log(1);
            world.write(3, "/before");
            let mut verdict = world.command(ServerId(2), move_to(1)).unwrap();
            world.run_for(MOMENT);
            world.write(3, "/meanwhile");
            assert!(verdict.is_empty());
            world.until("a verdict", |_| !verdict.is_empty());
            assert_eq!(verdict.try_recv(), Ok(about(VerdictKind::LAGGING, 1)));
            assert_eq!(world.write(3, "/after").epoch().0, 1);
        },
    );
}

#[test]
fn of_two_drains_at_once_at_most_one_is_granted() {
    for pair in [[1, 2], [1, 3]] {
        run_formed(Params::plain(3), |world| {
            let mut verdicts = pair.map(|id| world.command(ServerId(id), DRAIN).unwrap());
            world.until("both verdicts", |_| {
                verdicts.iter().all(|it| !it.is_empty())
            });
            let kinds = verdicts.each_mut().map(|it| it.try_recv().unwrap().kind);
            assert_ne!(kinds, [VerdictKind::DONE; 2]);
        });
    }
}

#[test]
fn a_drained_leader_hands_over_and_takes_no_clients_until_that_is_undone() {
    run_formed(Params::plain(3), |world| {
        let user = world.user_at(3);
        assert_eq!(world.verdict(3, DRAIN).kind, VerdictKind::DONE);
        world.run_for(4 * MOMENT);
        assert_ne!(world.form(&[1, 2, 3]), 3);
        assert!(!world.users[user].is_connected());
        assert_eq!(world.verdict(1, move_to(3)), about(VerdictKind::LEAVING, 3));
        assert_eq!(world.verdict(1, DRAIN), about(VerdictKind::COSTS_QUORUM, 1));

        world.verdict(3, Command::UndoDrain);
        world.write(3, "/back");
    });
}

#[test]
fn an_undo_overtakes_a_drain_that_waits_for_the_leader() {
    run_formed(Params::plain(3), |world| {
        let mut verdict = world.command(ServerId(1), DRAIN).unwrap();
        world.verdict(1, Command::UndoDrain);
        world.run_for(MOMENT);
        assert_eq!(verdict.try_recv(), Ok(VerdictKind::INTERRUPTED.into()));
        world.write(1, "/open");
    });
}

#[test]
fn a_drained_member_that_wins_an_election_hands_over_once_it_can() {
    run_formed(Params::plain(3), |world| {
        assert_eq!(world.verdict(2, DRAIN), about(VerdictKind::DONE, 3));
        world.crash(&[3]);
        assert_eq!(world.form(&[1, 2]), 2);
        world.start(&[3]);
        world.until("2 follows", |it| it.mode(2) == Some(Mode::Follower));
    });
}

#[test]
fn a_leader_that_is_stopped_hands_over_only_if_the_rest_are_a_quorum() {
    run_formed(Params::plain(3), |world| {
        let successor = world.verdict(3, Command::StepDown).server.0;
        world.until("3 has left", |it| it.mode(3) != Some(Mode::Leader));
        world.crash(&[3]);
        assert_eq!(world.form(&[1, 2]), successor);
        assert_eq!(
            world.verdict(successor, Command::StepDown).kind,
            VerdictKind::COSTS_QUORUM
        );
        world.crash(&[successor]);
    });
}
