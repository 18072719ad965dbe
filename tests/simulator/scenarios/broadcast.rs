use super::*;

#[test]
fn zookeeper_1277_an_exhausted_counter_starts_a_new_epoch() {
    let params = Params {
        epoch_capacity: 10,
        ..Params::plain(3)
    };
    run_formed(params, |world| {
        let user = world.user_at(1);
        let session = world.users[user].checker.session;
        let zxids = Vec::from_iter((0..25).map(|index| world.write(1, &format!("/{index}"))));

        assert_eq!(zxids.iter().map(|it| it.counter()).max(), Some(10));
        assert_eq!(zxids[24].epoch().0, 3);
        assert_eq!(world.users[user].checker.session, session);
    });
}

#[test]
fn zookeeper_2136_1675_a_leader_that_is_cut_off_answers_no_sync() {
    run_formed(Params::plain(3), |world| {
        world.isolate(3);
        world.break_links(1);
        world.break_links(2);
        let successor = world.form(&[1, 2]);
        world.write(successor, "/new");
        assert_eq!(world.mode(3), Some(Mode::Leader));

        let user = world.send(3, Request::sync());
        world.until("3 steps down", |it| it.mode(3).is_none());
        assert_eq!(world.users[user].replies, []);
    });
}

#[test]
fn zookeeper_4882_what_the_own_log_lacks_is_not_applied() {
    run_formed(Params::plain(3), |world| {
        world.stall_log(1);
        let zxid = world.write(3, "/x");
        world.run_for(MOMENT);
        assert!(world.applied(1) < zxid);

        world.crash(&[1]);
        world.form(&[1, 2, 3]);
        world.crash(&[1, 2, 3]);
        assert_eq!(world.disk(1).last(), zxid);
    });
}

#[test]
fn a_write_waits_for_the_disks_of_a_quorum() {
    run_formed(Params::plain(3), |world| {
        world.stall_log(1);
        world.stall_log(2);
        let user = world.send(3, create("/x"));
        world.run_for(MOMENT);
        assert_eq!(world.users[user].replies, []);

        world.resume(1);
        world.until("the reply", |it| it.users[user].replies.len() == 1);
    });
}

/// The leader asked its log for transactions that it had staged, and stopped with an error when
/// it had applied them and trimmed the log before the read was done.
#[test]
fn a_read_of_the_log_may_be_overtaken_by_its_trimming() {
    run_formed(minimal_memory(3), |world| {
        let user = world.user_at(3);
        for index in 0..200 {
            let path = format!("/{index}");
            world.send(3, Request::create(&path, 4000, CreateMode::EPHEMERAL));
            world.run_for(Duration::from_millis(2));
        }
        world.until("the replies", |it| it.users[user].replies.len() == 200);
    });
}
