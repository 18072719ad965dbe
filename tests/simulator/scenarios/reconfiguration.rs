use super::*;
use crate::params::{RECONFIG, server_line};

fn changeable(voters: i64, spares: i64) -> Params {
    Params {
        spares,
        settings: vec![RECONFIG],
        ..Params::plain(voters)
    }
}

fn with_a_spare_that_follows() -> Params {
    Params {
        is_vouched: true,
        ..changeable(3, 1)
    }
}

fn add(id: i64) -> Option<String> {
    Some(server_line(ServerId(id), false, 2888))
}

fn remove(id: i64) -> Request {
    Request::reconfig(None, Some(ServerId(id)))
}

fn voters(world: &World, id: i64) -> Vec<i64> {
    let active = &world.peer(id).memberships().active;
    active.voters().map(|id| id.0).collect()
}

/// Leaves 2 and 3 as the voters, and gives the request that puts 4 in the place of 2.
fn prepare_a_swap(world: &mut World) -> Request {
    world.ask(3, remove(1));
    world.crash(&[1]);
    world.run_for(MOMENT);
    Request::reconfig(add(4), Some(ServerId(2)))
}

#[test]
fn a_spare_gets_no_data_before_a_reconfiguration_which_then_waits_for_it() {
    run_formed(changeable(3, 1), |world| {
        let swap = prepare_a_swap(world);
        world.write(3, "/x");
        assert_eq!(world.disk(4).last(), Zxid::ZERO);
        assert_eq!(world.disk(4).record.version, Zxid::ZERO);

        assert_eq!(world.ask(3, swap).error, ErrorCode::OK);
        assert!(world.shows(4, "/x"));
    });
}

#[test]
fn two_reconfigurations_that_name_an_absent_server_are_both_refused() {
    // The clients must be patient for longer than the leader is.
    let tick = Duration::from_secs(2);
    run_formed(
        Params {
            tick,
            ..changeable(3, 1)
        },
        |world| {
            let swap = prepare_a_swap(world);
            world.crash(&[4]);
            let users = [2, 3].map(|via| world.send(via, swap.clone()));
            world.until("both replies", |it| {
                users.iter().all(|user| it.users[*user].is_done())
            });
            let errors = users.map(|it| world.users[it].replies.last().unwrap().error);
            assert!(
                errors.contains(&ErrorCode::RECONFIG_IN_PROGRESS),
                "{errors:?}"
            );
            assert!(
                errors.contains(&ErrorCode::NEW_CONFIG_NO_QUORUM),
                "{errors:?}"
            );
        },
    );
}

#[test]
fn zookeeper_3829_a_membership_grows_by_a_rolling_restart() {
    run_scenario(Params::plain(4), |world| {
        let configure = |world: &mut World, id, voters| {
            let server = world.server_mut(id);
            server.config = Params::plain(voters).config(server.id);
            server.disk.memberships.active = server.config.ensemble.clone().unwrap().membership;
        };
        (1..=3).for_each(|id| configure(world, id, 3));
        world.form(&[1, 2, 3]);
        world.start(&[4]);
        for id in 1..=3 {
            world.crash(&[id]);
            configure(world, id, 4);
            let leader = world.form(&[1, 2, 3]);
            world.write(leader, &format!("/{id}"));
        }
        assert!(world.shows(4, "/1") && world.shows(4, "/3"));
    });
}

/// The others once ignored such a voter's vote for nobody, and so never came to its round.
#[test]
fn a_joining_voter_in_a_later_round_takes_part_in_the_election() {
    run_formed(with_a_spare_that_follows(), |world| {
        let swap = prepare_a_swap(world);
        world.form(&[2, 3, 4]);
        world.cut(4, 3);
        world.send(3, swap);
        world.run_for(MOMENT);
        world.crash(&[2, 3]);
        world.reconnect_all();
        world.run_for(MOMENT);

        world.form(&[2, 3, 4]);
        assert_eq!(voters(world, 3), [3, 4]);
    });
}

/// Such a voter once could not stand, and every other leader gave up on meeting it.
#[test]
fn a_joining_voter_with_the_latest_history_wins_even_the_votes_of_those_who_never_heard_of_it() {
    run_formed(with_a_spare_that_follows(), |world| {
        let swap = prepare_a_swap(world);
        world.form(&[2, 3, 4]);
        world.stall_log(2);
        world.stall_log(3);
        world.send(3, swap);
        world.run_for(MOMENT);
        world.crash(&[2]);
        world.crash_keeping(3, 1);
        assert!(world.disk(4).last() > world.disk(3).last());
        let knows = |id| world.disk(id).memberships.pending.is_some();
        assert_eq!([knows(2), knows(3)], [false, true]);

        world.form(&[2, 3, 4]);
        assert_eq!(voters(world, 3), [3, 4]);
    });
}

/// Votes for such a voter once lacked the pending membership, without which others never agreed.
#[test]
fn a_voter_that_is_about_to_gain_weight_blocks_no_election() {
    let params = Params {
        hierarchy: "group.1=1:2:3\nweight.1=0",
        ..changeable(3, 0)
    };
    run_formed(params, |world| {
        world.stall_log(2);
        world.stall_log(3);
        let lines = [1, 2, 3].map(|id| add(id).unwrap());
        world.send(3, Request::new_members(&lines));
        world.run_for(MOMENT);
        world.crash(&[2]);
        world.crash_keeping(3, 1);
        assert!(world.disk(1).last() > world.disk(3).last());
        assert!(world.disk(2).memberships.pending.is_none());

        let leader = world.form(&[1, 2, 3]);
        world.write(leader, "/x");
    });
}

/// The server once waited for a quorum of its pending membership, which needed itself.
#[test]
fn a_server_rejoins_after_its_reconfiguration_is_abandoned() {
    run_formed(changeable(3, 0), |world| {
        world.log_alone(3, remove(1));
        world.form(&[1, 2]);
        world.crash(&[3]);
        world.reconnect_all();

        world.form(&[1, 2, 3]);
        assert_eq!(voters(world, 3), [1, 2, 3]);
    });
}

/// Once the observer had learnt its role, no leader could get the new membership's quorum.
#[test]
fn a_new_observer_that_still_follows_does_not_count_for_the_next_membership() {
    run_formed(changeable(3, 0), |world| {
        world.cut(3, 1);
        let demotion = Request::reconfig(Some(server_line(ServerId(1), true, 2888)), None);
        assert_eq!(world.ask(3, demotion).error, ErrorCode::OK);

        let swap = Request::reconfig(add(1), Some(ServerId(2)));
        assert_eq!(world.ask(3, swap).error, ErrorCode::NEW_CONFIG_NO_QUORUM);
    });
}
