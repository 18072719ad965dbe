"""Each kind of server catches up from each kind of leader, by DIFF, TRUNC and SNAP."""

from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest

from differential.values import CONFIG
from ensemble.agreement import agreed_tree, assert_replicates, read_tree
from ensemble.churn import Churn
from ensemble.client import Client, create, set_data
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.relay import Relay
from harness.servers import NewerJavaZooKeeper, OlderJavaZooKeeper

# Each kind ignores the other's settings.
SHORT_HISTORY = {
    "ironkeeper.cacheSizeMb": 1,
    "ironkeeper.logRetentionMb": 0,
    "snapshotSizeFactor": -1,
}
FORCED_SNAP = {"forceSnapshotSync": "true"}
ABANDONED = "/abandoned"
FIRST_MISSED = "/first-missed"
MIB = 1 << 20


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
    for file in server.data_log_dir.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if text.encode() in file.read_bytes():
                return True
    return False


def write_until_trimmed(server, text):
    assert has_logged(server, text)
    with Client(server) as client:

        def trimmed():
            client.run(*[set_data(busy, bytes(MIB // 2))] * 16)
            return not has_logged(server, text)

        busy = client.run(create("/busy"))[0].fields[0]
        wait_until(trimmed, f"{text} has left the log")


def miss_some_writes(ensemble):
    churn = Churn(ensemble[3])
    churn.run(20)
    agreed_tree(ensemble)
    ensemble.kill(1)
    with Client(ensemble[3]) as client:
        client.run(create(FIRST_MISSED))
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


@pytest.mark.ours_only
def test_an_empty_learner_gets_a_diff_while_our_log_is_whole(plan, kind):
    ensemble = plan([JavaZooKeeper, kind, kind, kind, kind])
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
@pytest.mark.ours_only
def test_trunc_followed_by_a_newer_epoch(plan, kind, learner):
    """A Java leader sends a SNAP here."""
    ensemble = plan([kind, kind, learner]).form()
    abandon_a_proposal(ensemble)
    assert_replicates(ensemble)
    with catching_up(ensemble[3], by="TRUNC"):
        ensemble.start(3)
    assert ABANDONED not in assert_caught_up_for_good(ensemble, 3)


def test_snap_for_a_learner_behind_the_retained_log(plan, mix):
    ensemble = plan(mix, SHORT_HISTORY).form()
    # Java keeps a number of txns for a DIFF, and Ironkeeper a number of bytes.
    miss_some_writes(ensemble).add_ballast()
    if mix.leader is Ironkeeper:
        write_until_trimmed(ensemble[3], FIRST_MISSED)
    with catching_up(ensemble[1], by="SNAP"):
        ensemble.start(1)
    assert_caught_up_for_good(ensemble, 1)


@pytest.mark.ours_only
def test_snap_under_write_load(plan, mix):
    """Between two Java servers a fuzzy snapshot gives digest mismatches and second tries."""
    ensemble = plan(mix, FORCED_SNAP).form()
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


@pytest.mark.ours_only
def test_a_steady_transfer_may_outlast_init_limit(plan, kind):
    """Ten megabytes take five seconds, the limit is three, and the leader needs this learner."""
    ensemble = plan([kind] * 3, FORCED_SNAP | {"initLimit": 15}).form()
    ensemble.kill(1)
    Churn(ensemble[3]).add_ballast()
    ensemble.kill(2)
    wait_until(ensemble.nobody_serves, "the leader steps down")
    listed = ensemble.view[3]
    with closing(Relay((listed.host, listed.quorum_port), bytes_per_second=2 * MIB)) as link:
        detour = replace(listed, quorum_port=link.port)
        ensemble[1].settings["server.3"] = detour.address
        with catching_up(ensemble[1], by="SNAP"):
            ensemble.start(1)
        learned, original = (read_tree(ensemble[sid]) | {CONFIG: None} for sid in (1, 3))
        assert [path for path in original if learned.get(path) != original[path]] == []


@pytest.mark.parametrize(
    ("java", "version"), [(OlderJavaZooKeeper, "3.8."), (NewerJavaZooKeeper, "3.10.")]
)
def test_another_release_of_java_leads_and_then_follows(plan, kind, java, version):
    ensemble = plan([kind, kind, java]).form()
    assert ensemble[3].srvr()["Zookeeper version"].startswith(version)
    churn = Churn(ensemble[1])
    churn.run(20)
    assert_replicates(ensemble)
    ensemble.kill(3)
    ensemble.leader()
    with churn.running():
        ensemble.start(3)
    assert_replicates(ensemble)
