use super::*;
use crate::coverage::CoverageMark;

/// Packets come one at a time, so that a scenario can step in between them.
fn trickling(params: Params) -> Params {
    Params {
        segment_bytes: 20,
        ..params
    }
}

#[test]
fn a_proposal_that_only_its_leader_logged_is_truncated() {
    run_formed(Params::plain(3), |world| {
        world.log_alone(3, create("/lost"));
        let leader = world.form(&[1, 2]);
        world.write(leader, "/kept");
        world.reconnect_all();

        assert!(world.shows(3, "/kept") && !world.shows(3, "/lost"));
        assert_eq!(["TRUNC", "SNAP"].map(|it| world.times_heard(3, it)), [1, 0]);
    });
}

#[test]
fn zookeeper_3911_3023_4646_a_leader_serves_only_once_its_diff_is_on_a_quorum_of_disks() {
    run_formed(Params::plain(3), |world| {
        world.log_alone(3, create("/x"));
        world.crash(&[1, 2, 3]);
        world.reconnect_all();
        world.start(&[1, 3]);
        world.stall_catch_up(1, "DIFF");
        world.run_for(MOMENT);
        assert_eq!(world.mode(3), None);

        world.resume(1);
        assert!(world.shows(3, "/x"));
        world.crash(&[1, 3]);
        world.form(&[1, 2]);
        assert!(world.shows(2, "/x"));
    });
}

#[test]
fn zookeeper_4643_4785_a_crash_cannot_leave_the_new_epoch_without_its_history() {
    for log_writes in 0..=2 {
        run_formed(Params::plain(3), |world| {
            world.crash(&[1]);
            world.write(3, "/x");
            world.crash(&[2, 3]);
            world.start(&[1, 3]);
            world.stall_catch_up(1, "DIFF");
            world.crash_keeping(1, log_writes);
            world.crash(&[3]);

            world.form(&[1, 2]);
            assert!(world.shows(1, "/x"));
        });
    }
}

#[test]
fn zookeeper_4685_no_ack_overtakes_that_of_newleader() {
    run_formed(Params::plain(3), |world| {
        world.crash(&[1]);
        world.start(&[1]);
        world.stall_catch_up(1, "DIFF");
        world.write(3, "/meanwhile");
        world.resume(1);

        assert!(world.shows(1, "/meanwhile"));
        assert_eq!(world.times_heard(1, "NEWLEADER"), 1);
    });
}

#[test]
fn zookeeper_4394_a_proposal_may_be_open_at_newleader_and_commit_before_uptodate() {
    run_formed(Params::plain(3), |world| {
        world.crash(&[1]);
        world.stall_log(2);
        world.send(3, create("/open"));
        world.until("it is logged", |it| it.disk(3).last() > it.applied(3));
        world.start(&[1]);
        world.stall_catch_up(1, "DIFF");
        world.resume(2);
        world.until_heard(1, "COMMIT");
        assert_eq!(world.times_heard(1, "UPTODATE"), 0);

        world.resume(1);
        assert!(world.shows(1, "/open"));
        assert_eq!(world.times_heard(1, "NEWLEADER"), 1);
    });
}

#[test]
fn zookeeper_4925_what_came_in_a_diff_goes_out_in_the_next_one() {
    run_formed(Params::plain(3), |world| {
        world.crash(&[1]);
        world.write(3, "/first");
        world.log_alone(3, create("/second"));
        world.crash(&[2, 3]);
        world.reconnect_all();
        world.form(&[1, 3]);
        world.write(3, "/third");
        world.crash(&[3]);

        assert_eq!(world.form(&[1, 2]), 1);
        assert!(world.shows(2, "/second") && world.shows(2, "/third"));
        assert_eq!(world.times_heard(2, "SNAP"), 0);
    });
}

#[test]
fn zookeeper_2418_a_diff_spans_disk_and_memory_or_else_becomes_a_snap() {
    for (retained_txns, way) in [(usize::MAX, "DIFF"), (0, "SNAP")] {
        let params = Params {
            retained_txns,
            window_bytes: 100 << 10,
            ..minimal_memory(3)
        };
        run_formed(params, |world| {
            world.crash(&[1]);
            world.write_bulk(3);
            world.form(&[1, 2, 3]);

            assert_eq!(world.times_heard(1, way), 1);
            assert!(way == "SNAP" || world.env.covered.contains(&CoverageMark::DiffFromDisk));
            assert!(world.shows(1, "/ballast-0") && world.shows(1, "/ballast-11"));
        });
    }
}

#[test]
fn zookeeper_5094_the_link_may_break_between_trunc_and_newleader() {
    run_formed(trickling(Params::plain(3)), |world| {
        world.log_alone(3, create("/lost"));
        let leader = world.form(&[1, 2]);
        let kept = world.write(leader, "/kept");
        world.crash(&[3]);
        let stranded = world.disk(3).last();
        world.reconnect_all();
        world.start(&[3]);
        world.until_heard(3, "TRUNC");
        world.isolate(3);
        world.until("the log is cut", |it| it.disk(3).last() < stranded);
        world.break_links(3);
        assert!(world.applied(3) <= world.disk(3).last());

        world.reconnect_all();
        assert!(world.shows(3, "/kept") && !world.shows(3, "/lost"));
        assert!(world.disk(3).txns.iter().any(|txn| txn.zxid == kept));
    });
}

#[test]
fn zookeeper_2355_a_diff_that_breaks_off_skips_no_close_of_a_session() {
    run_formed(trickling(Params::plain(3)), |world| {
        world.ask(3, Request::create("/owned", 0, CreateMode::EPHEMERAL));
        assert!(world.shows(1, "/owned"));
        world.crash(&[1]);
        world.send(3, Request::write(jute::Write::CloseSession(())));
        world.run_for(MOMENT);
        world.start(&[1]);
        world.until_heard(1, "DIFF");
        world.break_links(1);

        assert!(!world.shows(1, "/owned"));
        assert_eq!(world.times_heard(1, "DIFF"), 2);
        assert_eq!(world.times_heard(1, "NEWLEADER"), 1);
    });
}

#[test]
fn zookeeper_3642_no_diff_is_built_on_a_snap_that_is_not_durable() {
    run_formed(minimal_memory(3), |world| {
        world.crash(&[1]);
        world.write_bulk(3);
        world.start(&[1]);
        world.stall_catch_up(1, "SNAP");
        world.crash(&[3]);
        world.run_for(LONG_WAIT);
        assert_eq!(world.times_heard(1, "DIFF"), 0);

        world.resume(1);
        let leader = world.form(&[1, 2]);
        world.write(leader, "/after");
        world.crash(&[1, 2]);
        world.form(&[1, 3]);
        assert!(world.shows(1, "/ballast-0") && world.shows(1, "/after"));
    });
}

#[test]
fn zookeeper_3104_a_snap_counts_only_with_the_transactions_that_complete_it() {
    let params = Params {
        segment_bytes: 500,
        ..minimal_memory(3)
    };
    run_formed(params, |world| {
        world.crash(&[1]);
        let before = world.disk(1).last();
        world.write_bulk(3);
        let last = world.write(3, "/unstored");
        assert!(world.disk(3).stored() < last);
        world.start(&[1]);
        world.until("its disk changes", |it| it.disk(1).last() != before);
        world.crash(&[1]);

        assert_eq!(world.disk(1).stored(), last);
    });
}

#[test]
fn zookeeper_1549_a_snap_with_an_uncommitted_transaction_is_replaced_by_another() {
    run_formed(minimal_memory(5), |world| {
        world.crash(&[1]);
        world.write_bulk(5);
        world.log_alone(5, create("/lost"));
        world.crash(&[2, 3, 4, 5]);
        world.reconnect_all();
        world.start(&[1, 2, 5]);
        world.stall_catch_up(2, "DIFF");
        world.until("1 has it", |it| it.disk(1).stored() == it.disk(5).last());
        world.crash(&[1, 2, 5]);

        world.form(&[2, 3, 4]);
        world.form(&[1, 2, 3, 4]);
        assert_eq!(["TRUNC", "SNAP"].map(|it| world.times_heard(1, it)), [1, 1]);
        assert!(!world.shows(1, "/lost"));
    });
}

/// A follower that hardly ran once kept gigabytes of log on its leader.
#[test]
fn a_learner_that_keeps_falling_behind_stops_holding_the_log() {
    for (min_lag_bytes, is_dropped) in [(120_000, true), (1 << 30, false)] {
        let params = Params {
            min_lag_bytes,
            ..minimal_memory(3)
        };
        run_formed(params, |world| {
            world.crash(&[1]);
            world.write_bulk(3);
            world.start(&[1]);
            world.until("a SNAP begins", |it| it.peer(3).counts().snapshots_sent > 0);
            world.cut(3, 1);
            let mut most_kept = 0;
            for _ in 0..50 {
                let (path, version) = (Some("/long".into()), -1);
                world.send(3, Request::create("/long", 4000, CreateMode::PERSISTENT));
                let delete = jute::Write::Delete(jute::VersionedPath { path, version });
                assert_eq!(world.ask(3, Request::write(delete)).error, ErrorCode::OK);
                let kept = world.disk(3).txns.iter().map(|txn| txn.bytes.len());
                most_kept = most_kept.max(kept.sum());
            }
            assert_eq!(
                most_kept < 160_000,
                is_dropped,
                "{most_kept} bytes are kept"
            );

            world.reconnect_all();
            assert!(world.shows(1, "/ballast-11") && !world.shows(1, "/long"));
        });
    }
}

#[test]
fn records_that_are_refused_are_asked_for_again_in_zookeepers_format() {
    const STRAY_QUOTA: &[u8] = b"q/nowhere";
    let params = Params {
        has_damaged_tree: true,
        ..minimal_memory(3)
    };
    run_formed(params, |world| {
        world.crash(&[1]);
        world.write_bulk(3);
        let leaders = world.disk(3).tree.clone();
        let store = |value| {
            leaders
                .write([(STRAY_QUOTA.into(), value)].into_iter().collect())
                .unwrap()
        };
        store(Some(Vec::new()));
        let before = world.peer(3).counts().snapshots_sent;
        world.start(&[1]);
        world.form(&[1, 2, 3]);
        assert_eq!(world.peer(3).counts().snapshots_sent, before + 2);
        assert!(world.shows(1, "/ballast-11"));
        assert_eq!(world.disk(1).tree.get(STRAY_QUOTA).unwrap(), None);
        store(None);
    });
}
