"""From the last release to this one, and back."""

import pytest

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.members import shared_identity
from harness import Ironkeeper, wait_until
from harness.released import ReleasedIronkeeper
from harness.writers import under_load, writers_on
from migration.conftest import ensemble_of, standalone
from migration.tools import directories, run_on
from security.passwords import await_keyed, can_be_taken_over, holds_keyed

pytestmark = pytest.mark.long
STEPS = 100


def writers_of(ensemble):
    return writers_on([server.address for server in ensemble.members.values()])


def restart_as(ensemble, sid, kind):
    ensemble[sid].stop()
    ensemble.replace(sid, kind)
    return ensemble.start(sid)


def await_keyed_sessions(writers):
    """Each has to reconnect for that."""
    wait_until(lambda: all(holds_keyed(it.client) for it in writers), "all have keyed passwords")


def assert_protected(writers, server):
    wait_until(
        lambda: not any(can_be_taken_over(server, it.ephemeral) for it in writers),
        "derived passwords are refused",
    )
    for writer in writers:
        writer.client.retry(writer.client.sync, "/")
        writer.check_recovery()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_standalone_server(servers, ending):
    old = standalone(servers, ReleasedIronkeeper).start()
    with writers_on([old.address]) as writers:
        with under_load(writers, STEPS):
            getattr(old, ending)()
            new = servers.succeed(old, Ironkeeper).start()
            await_keyed_sessions(writers)
        with under_load(writers, STEPS):
            new.restart()
        assert_protected(writers, new)


def test_an_ensemble_with_each_version_leading_the_other(servers):
    ensemble = ensemble_of(servers, [ReleasedIronkeeper] * 3).form()
    with writers_of(ensemble) as writers:
        for sid in (1, 2):
            with under_load(writers, STEPS):
                assert restart_as(ensemble, sid, Ironkeeper) == 3
        with under_load(writers, STEPS):
            ensemble[3].stop()
            leader = ensemble.leader()
            assert ensemble.start(3) == leader
        assert not any(holds_keyed(writer.client) for writer in writers)
        with under_load(writers, STEPS):
            assert restart_as(ensemble, 3, Ironkeeper) == leader
            await_keyed_sessions(writers)
        with under_load(writers, STEPS):
            restart_as(ensemble, leader, Ironkeeper)
        for server in ensemble.members.values():
            assert_protected(writers, server)
        shared_identity(*ensemble.members.values())
        agreed_tree(ensemble)


def test_an_ensemble_whose_leader_goes_first(servers):
    ensemble = ensemble_of(servers, [ReleasedIronkeeper] * 3).form()
    with writers_of(ensemble) as writers:
        while old := [
            sid for sid, each in ensemble.members.items() if isinstance(each, ReleasedIronkeeper)
        ]:
            leader = ensemble.leader()
            with under_load(writers, STEPS):
                restart_as(ensemble, leader if leader in old else old[0], Ironkeeper)
                if len(old) == 1:
                    await_keyed_sessions(writers)
        agreed_tree(ensemble)


@pytest.mark.parametrize("sid", [1, 3], ids=["follower", "leader"])
def test_a_member_goes_back_and_comes_again(servers, tmp_path, sid):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3).form()
    await_keyed(*ensemble.members.values())
    with writers_of(ensemble) as writers:
        with under_load(writers, STEPS):
            ensemble[sid].stop()
            run_on(ensemble[sid], "export")
            for directory in directories(ensemble[sid]):
                for ours in directory.glob("ironkeeper-*"):
                    ours.rename(tmp_path / ours.name)
            ensemble.replace(sid, ReleasedIronkeeper)
            ensemble.start(sid)
        # The old member can check no others.
        for writer in writers:
            assert holds_keyed(writer.client) is False
        assert_replicates(ensemble)
        with under_load(writers, STEPS):
            restart_as(ensemble, sid, Ironkeeper)
            await_keyed_sessions(writers)
        shared_identity(*ensemble.members.values())
        agreed_tree(ensemble)
