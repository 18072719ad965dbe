"""Each kind of server catches up from each kind of leader, by DIFF, TRUNC and SNAP."""

from contextlib import contextmanager

import pytest

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.churn import Churn
from ensemble.client import Client, create
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.servers import OlderJavaZooKeeper

# Each kind ignores the other's settings.
SHORT_HISTORY = {
    "ironkeeper.cacheSizeMb": 1,
    "ironkeeper.logRetentionMb": 0,
    "snapshotSizeFactor": -1,
}
ABANDONED = "/abandoned"


@contextmanager
def catching_up(server, *, by):
    earlier = len(server.catch_ups())
    yield
    assert server.catch_ups()[earlier:] == [by]


def assert_caught_up_for_good(ensemble, sid):
    """The member agrees with the others, and does so again after a crash."""
    assert_replicates(ensemble)
    ensemble.kill(sid)
    ensemble.start(sid)
    return agreed_tree(ensemble)


def has_logged(server, text):
    files = (file for file in server.data_log_dir.rglob("*") if file.is_file())
    return any(text.encode() in file.read_bytes() for file in files)


def miss_some_writes(ensemble):
    churn = Churn(ensemble[3])
    churn.run(20)
    agreed_tree(ensemble)
    ensemble.kill(1)
    churn.run(20)
    return churn


def abandon_a_proposal(ensemble):
    """Leader 3 dies with a write that only it has logged, and 2 takes over."""
    Churn(ensemble[3]).run(20)
    with Client(ensemble[3]) as client:
        agreed_tree(ensemble)
        for sid in (1, 2):
            with client.move_to(ensemble[sid]) as moved:
                moved.latest("/")
    with client.move_to(ensemble[3]) as moved:
        ensemble[1].pause()
        ensemble[2].pause()
        moved.send(create(ABANDONED))
        wait_until(lambda: has_logged(ensemble[3], ABANDONED), "the leader logs the write")
        ensemble.kill(3, 2, 1)
    assert ensemble.start(1, 2) == 2


def test_diff(plan, mix):
    ensemble = plan(mix).form()
    miss_some_writes(ensemble)
    with catching_up(ensemble[1], by="DIFF"):
        ensemble.start(1)
    assert_caught_up_for_good(ensemble, 1)


def test_an_empty_learner_gets_a_diff_while_our_log_is_whole(plan, kind):
    ensemble = plan([JavaZooKeeper, kind, Ironkeeper, Ironkeeper, Ironkeeper])
    ensemble.start(3, 4, 5)
    Churn(ensemble[5]).run(20)
    with catching_up(ensemble[1], by="DIFF"), catching_up(ensemble[2], by="DIFF"):
        ensemble.start(1, 2)
    assert_replicates(ensemble)


def test_trunc(plan, mix):
    ensemble = plan([mix.bystander, mix.leader, mix.learner]).form()
    abandon_a_proposal(ensemble)
    with catching_up(ensemble[3], by="TRUNC"):
        ensemble.start(3)
    assert ABANDONED not in assert_caught_up_for_good(ensemble, 3)


@pytest.mark.parametrize("learner", [Ironkeeper, JavaZooKeeper])
def test_trunc_followed_by_a_newer_epoch(plan, learner):
    """A Java leader sends a SNAP here."""
    ensemble = plan([Ironkeeper, Ironkeeper, learner]).form()
    abandon_a_proposal(ensemble)
    assert_replicates(ensemble)
    with catching_up(ensemble[3], by="TRUNC"):
        ensemble.start(3)
    assert ABANDONED not in assert_caught_up_for_good(ensemble, 3)


def test_snap_for_a_learner_behind_the_retained_log(plan, mix):
    ensemble = plan(mix, SHORT_HISTORY).form()
    miss_some_writes(ensemble).add_ballast()
    with catching_up(ensemble[1], by="SNAP"):
        ensemble.start(1)
    assert_caught_up_for_good(ensemble, 1)


def test_snap_under_write_load(plan, mix):
    ensemble = plan(mix, {"forceSnapshotSync": "true"}).form()
    churn = miss_some_writes(ensemble)
    churn.add_ballast()
    with catching_up(ensemble[1], by="SNAP"), churn.running():
        ensemble.start(1)
    assert_replicates(ensemble)

    # What the learner has rebuilt from the snapshot must also be fit to lead with.
    ensemble.kill(2)
    churn.run(20)
    ensemble.kill(3)
    assert ensemble.start(2) == 1
    assert_replicates(ensemble)


def test_an_older_java_leads_and_then_follows(plan, kind):
    ensemble = plan([kind, kind, OlderJavaZooKeeper]).form()
    assert ensemble[3].srvr()["Zookeeper version"].startswith("3.8.")
    churn = Churn(ensemble[1])
    churn.run(20)
    assert_replicates(ensemble)
    ensemble.kill(3)
    ensemble.leader()
    with churn.running():
        ensemble.start(3)
    assert_replicates(ensemble)
