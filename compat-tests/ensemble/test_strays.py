"""A member that starts on another ensemble's volume is refused, and nobody loses anything."""

import shutil
from contextlib import ExitStack

import pytest

from disk.recovery import directories
from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.client import Client, create
from ensemble.conftest import PROPERTIES
from ensemble.members import assert_kept_out, launch_first, shared_identity, stored_paths, write
from harness import Ensemble, Ironkeeper, JavaZooKeeper, holds_for, wait_until
from harness.marks import long
from migration.tools import copy_data, inspect, run_on
from wire.codes import Mode

pytestmark = pytest.mark.ours_only
OURS, THEIRS = "/ours", "/theirs"
LATER_EPOCH = 5
REFUSAL = ("another ensemble", "keeps its data", "mount the right one")

# Who wrote the volume, and who starts on it. Java's has no id.
WITH_ID = (Ironkeeper, Ironkeeper)
CONVERTED, JAVA = (JavaZooKeeper, Ironkeeper), (JavaZooKeeper, JavaZooKeeper)
STRAYS = pytest.mark.parametrize(("writer", "runner"), [WITH_ID, long(*CONVERTED), long(*JAVA)])


@pytest.fixture(scope="module")
def volume(module_servers):
    """Gives member 1 of another ensemble, which is down and has had more elections."""
    made = {}

    def volume(kind):
        if kind not in made:
            other = Ensemble(module_servers, [kind, Ironkeeper], properties=PROPERTIES).form()
            while int(other[2].srvr()["Zxid"], 16) >> 32 < LATER_EPOCH:
                other.kill(2)
                other.start(2)
                write(other[1], f"/epoch-{other[2].pid}")
            write(other[1], THEIRS)
            other.kill(1, 2)
            made[kind] = other[1]
        return made[kind]

    return volume


@pytest.fixture
def ensemble(plan, volume, writer, runner):
    """Member 1 is down, and has been given the wrong volume."""
    stray = volume(writer)
    ensemble = plan([Ironkeeper] * 3).form()
    write(ensemble[3], OURS)
    assert_replicates(ensemble)
    ensemble.kill(1)
    copy_data(stray, ensemble.replace(1, runner))
    return ensemble


def assert_refused(ensemble):
    stray = ensemble[1]
    leader = ensemble.in_role("leader")
    assert leader and leader != [stray], ensemble.modes()
    assert_kept_out(stray, *REFUSAL, says=leader[0])
    if isinstance(stray, Ironkeeper):
        assert_kept_out(stray, *REFUSAL)
    assert holds_for(1, lambda: not stray.mode())


def assert_both_keep_their_data(ensemble):
    ensemble.kill(1)
    assert stored_paths(ensemble[1]) & {OURS, THEIRS} == {THEIRS}
    # As the message says.
    ensemble[1].wipe()
    ensemble.start(1)
    assert_replicates(ensemble)
    assert agreed_tree(ensemble).keys() & {OURS, THEIRS} == {OURS}


@STRAYS
def test_a_stray_does_not_disturb_a_healthy_leader(ensemble):
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(ensemble[sid])) for sid in (2, 3)]
        epoch = clients[0].latest(OURS).czxid >> 32
        ensemble.launch(1)
        assert_refused(ensemble)
        for client in clients:
            [reply] = client.run(create("/still-", mode=Mode.PERSISTENT_SEQUENTIAL))
            assert reply.zxid >> 32 == epoch
    assert_both_keep_their_data(ensemble)


@STRAYS
def test_a_stray_does_not_win_after_a_full_restart(ensemble):
    ensemble.kill(2, 3)
    # Its vote is the best, and it would make a quorum with the first to come.
    launch_first(ensemble, 1)
    launch_first(ensemble, 2)
    assert holds_for(2, ensemble.nobody_serves)
    ensemble[3].start()
    ensemble[2].wait_until_serving()
    assert_refused(ensemble)
    assert_both_keep_their_data(ensemble)


@pytest.mark.long
@STRAYS
def test_a_stray_does_not_succeed_a_leader_that_has_refused_it(ensemble):
    ensemble.launch(1)
    assert_refused(ensemble)
    ensemble.kill(3)
    assert holds_for(3, lambda: not ensemble[1].mode())
    ensemble[3].start()
    ensemble[2].wait_until_serving()
    assert_both_keep_their_data(ensemble)


@pytest.mark.parametrize(("writer", "runner"), [WITH_ID])
def test_a_stray_is_refused_by_a_member_that_was_just_restored(ensemble, tmp_path):
    backup = tmp_path / "backup"
    run_on(ensemble[3], "export", "--to", backup)
    ensemble.kill(2, 3)
    for sid in (2, 3):
        run_on(ensemble[sid], "import", backup, "--replace", "--epoch", 1000)
    ensemble.launch(1, 3)
    assert_kept_out(ensemble[1], *REFUSAL, says=ensemble[3])
    ensemble[2].start()
    ensemble[3].wait_until_serving()
    assert_both_keep_their_data(ensemble)


@pytest.mark.long
@pytest.mark.parametrize("runner", [Ironkeeper, JavaZooKeeper])
def test_a_member_without_an_id_follows_unless_its_epoch_is_later(plan, runner):
    ensemble = plan([JavaZooKeeper, Ironkeeper, Ironkeeper]).form()
    assert_replicates(ensemble)
    identity = shared_identity(ensemble[2], ensemble[3])
    ensemble.kill(1, 3)
    write(ensemble[ensemble.start(3)], OURS)
    assert inspect(ensemble[1])["current_epoch"] < inspect(ensemble[3])["current_epoch"]

    ensemble.replace(1, runner)
    ensemble.start(1)
    assert OURS in agreed_tree(ensemble)
    if runner is Ironkeeper:
        assert shared_identity(*ensemble.members.values()) == identity


@pytest.mark.long
@pytest.mark.parametrize("steps", [[(1,), (2,), (3,)], [(1, 2, 3)]], ids=["rolling", "at_once"])
def test_an_ensemble_that_comes_from_java_gets_an_id(plan, volume, steps):
    ensemble = plan([JavaZooKeeper] * 3).form()
    write(ensemble[3], OURS)
    assert_replicates(ensemble)
    for sids in steps:
        ensemble.kill(*sids)
        for sid in sids:
            ensemble.replace(sid, Ironkeeper)
        ensemble.start(*sids)
    stray = volume(Ironkeeper)
    assert shared_identity(*ensemble.members.values()).id != shared_identity(stray).id

    ensemble.kill(1)
    ensemble.leader()
    copy_data(stray, ensemble[1]).launch()
    assert_refused(ensemble)
    assert_both_keep_their_data(ensemble)


def test_a_stray_without_an_id_and_of_the_same_epoch_is_not_elected(plan):
    other = plan([Ironkeeper] * 2).form()
    with Client(other[1]) as client:
        client.run(*(create(f"{THEIRS}-{number}") for number in range(20)))
    other.kill(1, 2)
    run_on(other[1], "export")
    for directory in directories(other[1]):
        shutil.rmtree(directory)

    ensemble = plan([Ironkeeper] * 3).form()
    write(ensemble[3], OURS)
    ensemble.kill(1, 2, 3)
    copy_data(other[1], ensemble[1])
    ensemble.launch(1, 3)
    assert_kept_out(ensemble[1], "server 1 is not elected", says=ensemble[3])
    ensemble.start(2)
    assert OURS in agreed_tree(ensemble)


def test_a_member_that_was_restored_alone_is_not_elected(plan, tmp_path):
    ensemble, copy = plan([Ironkeeper] * 3).form(), tmp_path / "copy"
    write(ensemble[3], "/before")
    run_on(ensemble[3], "export", "--to", copy)
    write(ensemble[3], OURS)
    ensemble.kill(1, 2, 3)
    run_on(ensemble[1], "import", copy, "--replace", "--epoch", 1000)
    ensemble.launch(1, 3)
    assert_kept_out(ensemble[1], "its history is of epoch 1000", says=ensemble[3])
    ensemble.launch(2)
    wait_until(lambda: ensemble[2].mode() and ensemble[3].mode(), "the others serve")
    with Client(ensemble[2]) as client:
        assert client.latest(OURS) and not ensemble[1].mode()
