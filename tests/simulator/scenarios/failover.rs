//! Connections that outlive their leader, and leaders that fall silent.

use super::*;
use crate::params::{LOCAL_SESSIONS, MASTERS, RECONFIG, server_line};

fn patient(voters: i64) -> Params {
    Params {
        sync_ticks: 50,
        session_ticks: 60,
        ..Params::plain(voters)
    }
}

/// The voters and one observer, which goes through an observer master.
fn with_masters(voters: i64, settings: &[&'static str]) -> Params {
    Params {
        observers: 1,
        settings: [&[MASTERS], settings].concat(),
        ..patient(voters)
    }
}

impl World {
    /// From now on, the run fails if this member closes a connection.
    fn spare(&mut self, id: i64) -> usize {
        let user = self.user_at(id);
        self.run_for(MOMENT);
        self.env.healthy.insert(ServerId(id));
        self.users[user].replies.clear();
        user
    }

    #[track_caller]
    fn errors_of(&mut self, user: usize, count: usize) -> Vec<ErrorCode> {
        self.until("the replies", |it| it.users[user].replies.len() == count);
        self.users[user].replies.iter().map(|it| it.error).collect()
    }

    #[track_caller]
    fn assert_writes_soon(&mut self, observer: i64) {
        let user = self.send(observer, create("/via-another"));
        self.run_until("a reply", 4 * MOMENT, |it| it.users[user].is_done());
        assert_eq!(self.errors_of(user, 1), [ErrorCode::OK]);
    }

    /// The observer's client moves to the master, and its write arrives there only afterwards.
    fn write_late_and_move(&mut self, observer: i64, master: ServerId, path: &str) {
        self.cut(observer, master.0);
        let user = self.send(observer, create(path));
        self.run_for(MOMENT / 4);
        self.users[user].abandon_for(master);
        self.until("it has moved", |it| it.users[user].is_connected());
        self.reconnect_all();
        self.run_for(MOMENT);
    }
}

#[test]
fn writes_that_the_history_holds_are_answered_and_the_rest_sent_again() {
    run_formed(patient(3), |world| {
        let user = world.spare(1);
        world.cut(3, 1);
        let before = world.disk(2).last();
        world.send(1, create("/held"));
        world.send(1, create("/held"));
        world.until("2 logs both", |it| {
            it.disk(2).last() == before.next().next()
        });
        world.cut(1, 3);
        for request in [create("/lacking"), create("/lacking"), Request::sync()] {
            world.send(1, request);
        }
        world.run_for(MOMENT / 4);
        world.crash(&[3]);

        let (ok, exists) = (ErrorCode::OK, ErrorCode::NODE_EXISTS);
        assert_eq!(world.errors_of(user, 5), [ok, exists, ok, exists, ok]);
        let epochs = world.users[user].replies.iter().map(|it| it.zxid.epoch().0);
        assert_eq!(Vec::from_iter(epochs), [1, 1, 2, 2, 2]);
    });
}

#[test]
fn a_member_that_returns_to_the_same_leader_waits_for_its_open_proposals() {
    run_formed(patient(3), |world| {
        let user = world.spare(1);
        world.stall_log(2);
        world.cut(3, 1);
        let before = world.disk(3).last();
        world.send(1, create("/once"));
        world.until("3 logs it", |it| it.disk(3).last() > before);
        world.break_links(1);
        world.reconnect_all();
        assert_eq!(world.errors_of(user, 1), [ErrorCode::OK]);
        assert_eq!(world.env.ledger.epochs.len(), 1);
    });
}

#[test]
fn a_write_is_not_sent_again_once_its_session_has_resumed_elsewhere() {
    for leader_dies in [false, true] {
        run_formed(patient(3), |world| {
            let user = world.user_at(1);
            world.isolate(1);
            world.send(1, create("/stale"));
            world.run_for(MOMENT / 4);
            world.users[user].abandon_for(ServerId(2));
            world.until("it has moved", |it| it.users[user].is_connected());
            match leader_dies {
                true => world.crash(&[3]),
                false => world.break_links(1),
            }
            world
                .env
                .network
                .cuts
                .retain(|it| it.1 == Host::Server(ServerId(3)) && leader_dies);
            world.env.retry_all();
            world.form(&[1, 2, 3][..3 - usize::from(leader_dies)]);
            world.run_for(MOMENT);
            assert!(!world.shows(2, "/stale"));
        });
    }
}

/// Both connections' writes reach the leader by one link, and the old one's once took effect.
#[test]
fn a_late_write_by_an_observer_is_dropped_once_its_session_has_resumed_on_the_master() {
    run_formed(with_masters(3, &[]), |world| {
        world.user_at(4);
        let master = world.peer(4).master().unwrap();
        world.write_late_and_move(4, master, "/stale");
        assert!(!world.shows(3, "/stale"));
    });
}

/// The observer had yet to apply the upgrade, and once sent the write as a local session's.
#[test]
fn a_late_write_behind_an_upgrade_is_dropped_once_its_session_has_resumed_on_the_master() {
    run_formed(with_masters(3, &[LOCAL_SESSIONS]), |world| {
        world.user_at(4);
        let master = world.peer(4).master().unwrap();
        world.cut(master.0, 4);
        world.send(4, Request::create("/lock", 0, CreateMode::EPHEMERAL));
        world.run_for(MOMENT / 4);
        world.write_late_and_move(4, master, "/stale");
        assert!(world.shows(3, "/lock") && !world.shows(3, "/stale"));
    });
}

/// The new follower once sent the write again, while the first copy was on its way to its master.
#[test]
fn a_promoted_observer_does_not_send_a_local_sessions_write_again() {
    run_formed(with_masters(3, &[LOCAL_SESSIONS, RECONFIG]), |world| {
        let (user, master) = (world.user_at(4), world.peer(4).master().unwrap());
        world.users[user].replies.clear();
        world.cut(4, master.0);
        world.send(4, create("/once"));
        world.run_for(MOMENT / 4);
        let as_voter = server_line(ServerId(4), false, 2888);
        world.send(3, Request::reconfig(Some(as_voter), None));
        world.until("4 follows", |it| it.mode(4) == Some(Mode::Follower));
        world.run_for(MOMENT);
        assert!(world.users[user].replies.is_empty() && !world.shows(3, "/once"));
        world.reconnect_all();
    });
}

/// The leader no longer knew the session, and once took it for a local one.
#[test]
fn a_late_write_fails_once_its_global_session_has_expired() {
    let params = Params {
        settings: vec![LOCAL_SESSIONS],
        session_ticks: 12,
        ..patient(3)
    };
    run_formed(params, |world| {
        world.ask(1, Request::create("/lock", 0, CreateMode::EPHEMERAL));
        world.cut(1, 3);
        let user = world.send(1, create("/late"));
        let session = world.users[user].checker.session;
        world.until("it expires", |it| !it.env.ledger.latest().is_alive(session));
        world.reconnect_all();
        world.run_for(MOMENT);
        assert!(!world.shows(3, "/late"));
    });
}

#[test]
fn an_observer_leaves_a_silent_master_and_keeps_its_clients() {
    run_formed(with_masters(3, &[]), |world| {
        world.spare(4);
        let master = world.peer(4).master().unwrap();
        world.pause(master.0);
        world.assert_writes_soon(4);
    });
}

/// The observer once waited `initLimit` for a master that had hung before it dialled.
#[test]
fn an_observer_leaves_a_master_that_never_answers() {
    run_formed(with_masters(5, &[]), |world| {
        world.spare(6);
        let master = world.peer(6).master().unwrap().0;
        // The observer tries its masters in turn.
        let next = master % 4 + 1;
        world.pause(next);
        world.crash(&[master]);
        world.until("it dials", |it| it.peer(6).master() == Some(ServerId(next)));
        world.assert_writes_soon(6);
    });
}

/// An observer once suspected the leader for good, if that was silent before it dialled a master.
#[test]
fn an_observer_with_a_master_suspects_no_leader() {
    run_formed(
        with_masters(3, &["observer.reconnectDelayMs=5000"]),
        |world| {
            world.break_links(4);
            world.until("it waits", |it| it.peer(4).master() == Some(ServerId(3)));
            world.cut(3, 4);
            world.until("it suspects", |it| it.peer(4).suspects_leader());
            world.until("it serves", |it| it.mode(4).is_some());
            assert!(!world.peer(4).suspects_leader());
            world.reconnect_all();
        },
    );
}

#[test]
fn pings_pass_a_write_that_waits_for_a_leader() {
    run_formed(patient(3), |world| {
        let user = world.spare(1);
        world.crash(&[2, 3]);
        world.send(1, create("/late"));
        world.send(1, Request::ping());
        world.run_for(MOMENT);
        assert_eq!(world.users[user].unanswered(), 1);
        world.start(&[2]);
        assert_eq!(world.errors_of(user, 1), [ErrorCode::OK]);
    });
}

#[test]
fn a_member_that_is_cut_off_closes_a_connection_after_a_third_of_its_timeout() {
    // With its leader, a follower cannot tell from the link that anything is wrong.
    for cut_off in [&[1][..], &[5], &[1, 5]] {
        run_formed(patient(5), |world| {
            let user = world.user_at(cut_off[0]);
            world.run_for(MOMENT);
            let (near, far): (Vec<_>, Vec<_>) = world
                .env
                .params
                .ids()
                .partition(|it| cut_off.contains(&it.0));
            world.cut_pairs(&near, &far, (true, true));
            let third = world.env.params.session_timeout() / 3;
            world.run_for(third - MOMENT);
            assert!(world.users[user].is_connected());
            world.run_until("it closes", MOMENT, |it| !it.users[user].is_connected());
        });
    }
}

/// A follower once let a client in, and answered it, after its session had expired meanwhile.
#[test]
fn a_handshake_fails_if_the_leaders_word_on_it_is_too_old() {
    run_formed(patient(3), |world| {
        let user = world.user_at(2);
        world.stall_log(1);
        world.users[user].abandon_for(ServerId(1));
        world.run_for(world.env.params.session_timeout() / 2);
        world.resume(1);
        world.until("1 has caught up", |it| it.applied(1) == it.applied(3));
        let stale = world.applied(1);
        world.until("it is in", |it| it.users[user].is_connected());
        assert!(world.applied(1) > stale);
    });
}

#[test]
fn a_member_whose_log_hangs_answers_reads_for_no_longer_than_sync_limit() {
    run_formed(
        Params {
            sync_ticks: 10,
            ..patient(3)
        },
        |world| {
            let user = world.user_at(1);
            world.run_for(MOMENT);
            world.stall_log(1);
            world.write(3, "/unseen");
            let limit = world.env.params.sync_limit() + MOMENT;
            world.run_until("it closes", limit, |it| !it.users[user].is_connected());
        },
    );
}

#[test]
fn a_paused_leader_is_replaced_within_a_second_and_keeps_its_clients() {
    run_formed(patient(3), |world| {
        let user = world.spare(3);
        world.pause(3);
        world.send(3, create("/mine"));
        world.run_until("2 leads", Duration::from_secs(1), |it| {
            it.mode(2) == Some(Mode::Leader)
        });
        world.resume(3);
        assert_eq!(world.errors_of(user, 1), [ErrorCode::OK]);
    });
}

#[test]
fn a_busy_writer_thread_does_not_hold_up_heartbeats() {
    run_formed(patient(3), |world| {
        world.hold_up_writer(3);
        world.run_for(Duration::from_secs(3));
        world.resume(3);
        assert_eq!(world.write(1, "/same").epoch().0, 1);
    });
}

#[test]
fn a_pause_of_all_members_is_no_silence_of_the_leader() {
    run_formed(patient(3), |world| {
        (1..=3).for_each(|id| world.pause(id));
        world.run_for(Duration::from_secs(3));
        (1..=2).for_each(|id| world.resume(id));
        world.run_for(MOMENT / 2);
        world.resume(3);
        assert_eq!(world.write(1, "/same").epoch().0, 1);
    });
}

#[test]
fn the_followers_wait_longer_for_a_leader_whose_links_have_become_slow() {
    run_formed(patient(3), |world| {
        for delay_ms in [400, 1000, 2000] {
            world.delay_links(ServerId(3), Duration::from_millis(delay_ms));
            world.run_for(Duration::from_secs(6));
        }
        assert_eq!(world.env.ledger.epochs.len(), 1);
    });
}
