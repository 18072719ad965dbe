use jute::{EnsembleId, Epoch, Features};

use super::*;

const OTHER: EnsembleId = EnsembleId(7);

fn digest(world: &World, id: i64) -> u64 {
    let tree = &world.process(id).replica.service().tree;
    tree.read().summary.digest
}

/// As after a return from Java.
fn unconfirm(world: &mut World, ids: &[i64]) {
    for id in ids {
        world.server_mut(*id).disk.record.identity.is_confirmed = false;
    }
}

/// Server 1 starts, and dials server 3 while that is kept from offering its epoch.
fn dial_early(world: &mut World) {
    world.start(&[2, 3]);
    world.until("it leads", |it| it.phase(3) == "leading - discovery");
    world.stall_log(3);
    world.run_for(MOMENT / 8);
    world.start(&[1]);
    world.until("it follows", |it| it.phase(1) == "following - discovery");
    world.stall_log(1);
    world.run_for(MOMENT / 8);
}

#[test]
fn a_wiped_server_helps_nobody_to_a_quorum() {
    run_formed(Params::plain(3), |world| {
        world.crash(&[1]);
        world.write(3, "/x");
        world.crash(&[3]);
        world.wipe(2);
        world.start(&[1, 2]);
        world.run_for(LONG_WAIT);
        assert_eq!([world.mode(1), world.mode(2)], [None, None]);

        assert_eq!(world.form(&[1, 2, 3]), 3);
        assert!(world.shows(2, "/x"));
    });
}

#[test]
fn half_a_diff_gives_a_wiped_server_no_vote() {
    run_formed(Params::plain(3), |world| {
        world.crash(&[1]);
        world.write(3, "/x");
        world.wipe(2);
        world.start(&[1, 2]);
        world.stall_catch_up(2, "DIFF");
        let queue = &world.process(2).log_queue;
        let enters = |it: &LogOp| matches!(it, LogOp::EnterEpoch(_));
        let before = queue.iter().position(enters);
        world.crash_keeping(2, before.unwrap());
        assert!(world.disk(2).last() > Zxid::ZERO);
        world.crash(&[3]);
        world.start(&[2]);
        world.run_for(LONG_WAIT);
        assert_eq!([world.mode(1), world.mode(2)], [None, None]);
    });
}

#[test]
fn of_two_voters_either_disk_can_be_replaced() {
    run_scenario(Params::plain(2), |world| {
        world.form(&[1, 2]);
        world.write(1, "/x");
        for id in [1, 2] {
            world.wipe(id);
            world.form(&[1, 2]);
            assert!(world.shows(id, "/x"));
        }
    });
}

#[test]
fn a_foreign_disk_disturbs_no_leader_and_wins_no_election() {
    for (ensemble, epoch) in [(OTHER, 1), (OTHER, 1000), (EnsembleId::NONE, 1000)] {
        run_formed(Params::plain(3), |world| {
            world.write(3, "/x");
            let before = world.peer(3).counts().elections;
            world.swap(1, ensemble, epoch);
            world.start(&[1]);
            world.run_for(LONG_WAIT);
            assert_eq!(world.peer(3).counts().elections, before);

            world.crash(&[1, 2, 3]);
            world.start(&[1, 2]);
            world.run_for(LONG_WAIT);
            assert_eq!(world.mode(2), None);
            world.form(&[2, 3]);
            assert!(world.shows(2, "/x"));
        });
    }
}

#[test]
fn data_that_comes_just_before_a_founding_prevents_it() {
    for (ensemble, epoch) in [(OTHER, 1), (EnsembleId::NONE, 1), (EnsembleId::NONE, 0)] {
        run_scenario(Params::plain(3), |world| {
            world.swap(1, ensemble, epoch);
            dial_early(world);
            world.crash(&[1]);
            world.resume(3);
            world.run_for(LONG_WAIT);
            assert!(world.disk(2).is_blank && world.disk(3).is_blank);
        });
    }
}

#[test]
fn a_foreign_disk_that_comes_before_the_leader_is_sure_of_its_id_is_refused() {
    // The leader learns the id from its follower, or else they confirm it anew.
    for unsure in [&[3][..], &[2, 3]] {
        run_formed(Params::plain(3), |world| {
            world.write(3, "/x");
            world.crash(&[1, 2, 3]);
            unconfirm(world, unsure);
            world.swap(1, OTHER, 1);
            world.cut(1, 2);
            world.cut(2, 1);
            dial_early(world);
            world.resume(3);
            world.form(&[2, 3]);
            world.resume(1);
            world.run_for(LONG_WAIT);
            assert_eq!(world.disk(1).record.identity.id, OTHER);
            assert!(world.shows(2, "/x"));
        });
    }
}

#[test]
fn a_leader_that_has_proposed_an_id_does_not_take_a_foreign_disks() {
    run_formed(Params::plain(3), |world| {
        world.write(3, "/x");
        world.crash(&[1, 2, 3]);
        unconfirm(world, &[2, 3]);
        world.swap(1, OTHER, 1);
        world.start(&[2, 3]);
        world.stall_catch_up(2, "DIFF");
        world.start(&[1]);
        world.run_for(MOMENT);
        world.resume(2);
        world.form(&[2, 3]);
        assert_ne!(world.disk(3).record.identity.id, OTHER);
    });
}

#[test]
fn a_member_gets_the_id_only_with_the_history() {
    run_formed(minimal_memory(3), |world| {
        world.crash(&[1]);
        world.write_bulk(3);
        world.server_mut(1).disk.record = Default::default();
        world.start(&[1]);
        world.until("it has the id", |it| {
            it.disk(1).record.identity.is_confirmed
        });
        assert!(world.disk(1).installed > Zxid::ZERO);
    });
}

#[test]
fn an_epoch_that_is_cut_short_does_not_count_against_a_member_without_the_id() {
    let params = Params {
        segment_bytes: 500,
        ..Params::plain(3)
    };
    run_formed(params, |world| {
        world.crash(&[1]);
        world.write_bulk(3);
        world.crash(&[2, 3]);
        // Server 2 has just been upgraded.
        world.server_mut(2).disk.record = Default::default();
        for id in [1, 3] {
            let record = &mut world.server_mut(id).disk.record;
            record.member_mut(ServerId(2)).features = Features::NONE;
        }
        world.start(&[1, 2, 3]);
        world.until("it follows", |it| it.phase(2) == "following - discovery");
        world.stall_log(2);
        world.until_heard(1, "DIFF");
        world.isolate(3);
        world.run_for(MOMENT / 8);
        world.crash(&[1, 2, 3]);
        world.reconnect_all();
        world.form(&[1, 2]);
    });
}

#[test]
fn an_observer_of_a_later_epoch_is_refused_if_it_comes_early() {
    let params = Params {
        observers: 1,
        ..Params::plain(3)
    };
    run_formed(params, |world| {
        world.crash(&[1, 2, 3, 4]);
        unconfirm(world, &[1, 2, 3]);
        world.swap(4, EnsembleId::NONE, 1000);
        world.start(&[2, 3]);
        world.stall_catch_up(2, "DIFF");
        world.start(&[4]);
        world.run_for(MOMENT);
        world.resume(2);
        world.form(&[2, 3]);
        world.run_for(LONG_WAIT);
        assert!(world.disk(3).accepted_epoch < Epoch(1000));
    });
}

#[test]
fn a_diverged_member_is_repaired_once_whether_it_follows_or_leads() {
    for id in [1, 3] {
        run_formed(Params::plain(3), |world| {
            world.crash(&[1, 2, 3]);
            world.diverge(id);
            world.form(&[1, 3]);
            world.run_for(LONG_WAIT);
            assert!(world.peer(1).is_tree_disputed() && world.peer(3).is_tree_disputed());
            assert_ne!(digest(world, 1), digest(world, 3));

            world.start(&[2]);
            world.until("it is repaired", |it| it.disk(id).copies_set_aside == 1);
            world.form(&[1, 2, 3]);
            world.run_for(LONG_WAIT);
            for each in 1..=3 {
                assert_eq!(world.disk(each).copies_set_aside, usize::from(each == id));
                assert!(
                    digest(world, each) == digest(world, 2) && !world.peer(each).is_tree_disputed()
                );
            }
        });
    }
}
