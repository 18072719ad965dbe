//! Writes that wait at the leader, for storage or for their session's ephemerals to go.

use jute::{SessionId, Write};

use super::*;

const EPHEMERALS: usize = 30;

/// The server has stored `/cold`, and has nothing in memory.
fn run_with_cold_node(scenario: impl Fn(&mut World)) {
    run_formed(minimal_memory(3), |world| {
        world.write(3, "/cold");
        world.write_bulk(3);
        scenario(world);
    });
}

fn run_with_slices(scenario: impl Fn(&mut World)) {
    let params = Params {
        max_ephemerals_per_txn: 2,
        ..Params::plain(3)
    };
    run_formed(params, scenario);
}

fn close() -> Request {
    Request::write(Write::CloseSession(()))
}

impl World {
    fn ephemerals(&self, session: SessionId) -> usize {
        let nodes = self.env.ledger.latest().nodes.values();
        nodes.filter(|it| it.owner == session).count()
    }

    fn owner_at(&mut self, via: i64) -> (usize, SessionId) {
        for index in 0..EPHEMERALS {
            let path = format!("/owned-{index}");
            self.ask(via, Request::create(&path, 0, CreateMode::EPHEMERAL));
        }
        let user = self.user_at(via);
        (user, self.users[user].checker.session)
    }

    #[track_caller]
    fn until_half_drained(&mut self, session: SessionId) {
        self.until("half are gone", |it| {
            it.ephemerals(session) <= EPHEMERALS / 2
        });
        assert!(self.ephemerals(session) > 0);
    }

    #[track_caller]
    fn until_closed(&mut self, session: SessionId) {
        let is_open = |it: &Self| it.env.ledger.latest().sessions.contains(&session);
        self.until("the session is closed", |it| !is_open(it));
    }
}

#[test]
fn a_write_that_waits_for_storage_holds_up_only_its_own_session() {
    for via in [1, 3] {
        run_with_cold_node(|world| {
            let (waiter, other) = (world.user_at(via), world.add_user(Some(ServerId(via))));
            world.until("both are in", |it| it.users[other].is_connected());
            world.users[waiter].replies.clear();
            world.stall_loads(3);
            world.send(via, create("/cold/x"));
            // This one needs nothing from storage, and waits all the same.
            world.send(via, create("no path"));
            world.run_for(MOMENT);

            world.users[other]
                .script
                .extend([create("no path"), Request::sync()]);
            world.until("the other's replies", |it| {
                it.users[other].replies.len() == 2
            });
            assert_eq!(world.users[waiter].replies, []);
            world.resume(3);
            world.until("the replies", |it| it.users[waiter].replies.len() == 2);
        });
    }
}

#[test]
fn a_load_may_return_to_a_leader_that_has_been_replaced() {
    run_with_cold_node(|world| {
        world.stall_loads(3);
        world.send(3, create("/cold/lost"));
        world.run_for(MOMENT);
        world.isolate(3);
        let successor = world.form(&[1, 2]);
        world.write(successor, "/cold/new");
        world.reconnect_all();
        world.until("3 has heard of it", |it| {
            it.phase(3).starts_with("following")
        });
        world.resume(3);
        world.form(&[1, 2, 3]);
        assert!(world.shows(3, "/cold/new") && !world.shows(3, "/cold/lost"));
    });
}

#[test]
fn a_load_may_return_after_a_snap_has_replaced_its_tree() {
    run_with_cold_node(|world| {
        world.stall_loads(1);
        let zxid = world.write(3, "/cold/first");
        world.run_for(MOMENT);
        assert!(world.applied(1) < zxid);
        world.isolate(1);
        world.until("1 has lost its leader", |it| it.mode(1).is_none());
        for index in 0..12 {
            let path = format!("/cold/{index}");
            world.ask(3, Request::create(&path, 4000, CreateMode::PERSISTENT));
        }
        world.run_for(MOMENT);
        world.reconnect_all();
        world.until("the new tree", |it| it.disk(1).installed > zxid);
        world.resume(1);
        world.form(&[1, 2, 3]);
        assert!(world.shows(1, "/cold/first") && world.shows(1, "/cold/11"));
    });
}

#[test]
fn other_writes_pass_between_the_slices_of_a_closing_session() {
    run_with_slices(|world| {
        let (owner, session) = world.owner_at(1);
        world.user_at(2);
        world.send(1, close());
        world.until_half_drained(session);
        let zxid = world.write(2, "/between");
        let meanwhile = world.env.ledger.model(zxid).nodes.values();
        assert!(meanwhile.filter(|it| it.owner == session).count() > 0);

        // The owner has no reply until the end, and keeps its connection for that.
        world.until("the last slice", |it| {
            assert!(it.users[owner].is_connected() && !it.users[owner].is_done());
            it.ephemerals(session) == 0
        });
        world.until_closed(session);
    });
}

#[test]
fn the_next_leader_finishes_a_closing_session_and_lets_nobody_resume_it() {
    for crashed in [&[3][..], &[1, 2, 3]] {
        run_with_slices(|world| {
            let (owner, session) = world.owner_at(1);
            world.send(1, close());
            world.until_half_drained(session);
            world.crash(crashed);
            world.form(&[1, 2, 3]);
            world.until("the owner's claim fails", |it| {
                !it.users[owner].is_connected()
            });
            world.until("the owner is refused", |it| {
                let user = &it.users[owner];
                assert!(!user.is_connected() || user.checker.session != session);
                user.checker.session != session
            });
            world.until_closed(session);
        });
    }
}

#[test]
fn a_closing_session_is_finished_though_the_member_that_asked_is_gone() {
    run_with_slices(|world| {
        let (_, session) = world.owner_at(1);
        world.send(1, close());
        world.until_half_drained(session);
        world.crash(&[1]);
        world.until_closed(session);
    });
}

#[test]
fn an_expired_session_loses_its_ephemerals_in_slices() {
    run_with_slices(|world| {
        let (owner, session) = world.owner_at(2);
        world.users[owner].is_gone = true;
        world.until_half_drained(session);
        world.until_closed(session);
    });
}
