use super::*;

#[test]
fn on_a_cold_start_with_servers_1_and_2_up_2_leads_and_3_joins_it_later() {
    run_scenario(Params::plain(3), |world| {
        assert_eq!(world.form(&[1, 2]), 2);
        assert_eq!(world.form(&[1, 2, 3]), 2);
        assert_eq!(world.env.ledger.epochs.len(), 1);
    });
}

#[test]
fn when_leader_2_dies_with_1_at_zxid_123_and_3_at_122_1_leads() {
    run_scenario(Params::plain(3), |world| {
        assert_eq!(world.form(&[1, 2]), 2);
        world.form(&[1, 2, 3]);
        while world.ask(2, create("/x")).zxid.counter() < 122 {}
        world.run_for(MOMENT);
        world.cut(2, 3);
        world.write(2, "/last");
        assert_eq!([1, 3].map(|id| world.disk(id).last().counter()), [123, 122]);

        world.crash(&[2]);
        assert_eq!(world.form(&[1, 3]), 1);
        assert!(world.shows(3, "/last"));
    });
}

#[test]
fn a_later_epoch_beats_a_later_zxid() {
    run_formed(Params::plain(3), |world| {
        world.log_alone(3, create("/lost"));
        world.form(&[1, 2]);
        world.crash(&[1, 2, 3]);
        world.reconnect_all();
        assert!(world.disk(3).last() > world.disk(1).last());

        assert_eq!(world.form(&[1, 3]), 1);
        assert!(!world.shows(3, "/lost"));
    });
}

#[test]
fn zookeeper_2845_a_vote_tells_of_the_log_and_not_of_the_tree() {
    run_formed(Params::plain(3), |world| {
        world.cut(3, 2);
        world.cut(1, 3);
        world.send(3, create("/tail"));
        world.until("1 logs it", |it| it.disk(1).last() > it.applied(1));
        world.crash(&[3]);

        assert_eq!(world.form(&[1, 2]), 1);
        assert!(world.shows(1, "/tail") && world.shows(2, "/tail"));
    });
}

#[test]
fn zookeeper_4712_4541_a_vote_waits_for_the_log_writes_of_the_last_role() {
    run_formed(Params::plain(3), |world| {
        world.cut(3, 2);
        world.stall_log(1);
        world.send(3, create("/slow"));
        world.run_for(MOMENT);
        world.crash(&[3]);
        world.run_for(LONG_WAIT);
        assert_eq!([world.mode(1), world.mode(2)], [None, None]);

        world.resume(1);
        assert_eq!(world.form(&[1, 2]), 1);
        assert!(world.shows(2, "/slow"));
    });
}

#[test]
fn zookeeper_3109_a_winner_whose_voter_changes_its_mind_gives_up_at_once() {
    run_scenario(Params::plain(3), |world| {
        world.isolate(3);
        world.start(&[1, 2, 3]);
        world.run_for(Duration::from_millis(100));
        world.reconnect_all();
        world.isolate(2);
        world.until("2 has won", |it| it.phase(2) == "leading - discovery");
        assert_eq!(world.form(&[1, 3]), 3);

        world.reconnect_all();
        world.run_until("2 follows", MOMENT, |it| it.mode(2) == Some(Mode::Follower));
        assert_eq!(world.peer(2).counts().disloyal_voter_quits, 1);
    });
}

#[test]
fn zookeeper_2938_a_server_rejoins_over_half_open_election_links() {
    for id in [1, 3] {
        run_scenario(Params::plain(3), |world| {
            world.form(&[1, 2]);
            world.form(&[1, 2, 3]);
            world.run_for(MOMENT);
            let server = world.servers.get_mut(&ServerId(id)).unwrap();
            server.crash(&mut world.env, 0, true);
            assert_eq!(world.form(&[1, 2, 3]), 2);
        });
    }
}
