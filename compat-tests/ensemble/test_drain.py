"""`ironkeeper drain`, and the rolling restart that it is for."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from operator import itemgetter

import pytest
from kazoo.client import KazooState

from ensemble.agreement import agreed_tree
from ensemble.client import Client, create, set_data
from ensemble.leader_changes import epoch_of, nothing_changes
from harness import Ironkeeper, wait_until
from harness.maintenance import drain, move_leader, refusal
from harness.writers import under_load, writers_on
from operations.web import METRICS, fetch, with_metrics
from wire.codes import Err
from wire.connection import ClosedError

pytestmark = pytest.mark.ours_only

AT_ONCE = ("--over", 0)
IN_FLIGHT = 50


@pytest.fixture
def ensemble(plan):
    return plan([Ironkeeper] * 3).configure(with_metrics).form().settle()


def readiness(server):
    return fetch(server.settings[METRICS], "/readyz")


def assert_draining(server):
    assert readiness(server) == (503, b"draining\n")
    with pytest.raises(ClosedError):
        Client(server)
    assert server.four_letter_word("ruok") == "imok"


def assert_ready(server):
    assert readiness(server)[0] == 200
    assert epoch_of(server) > 0


def time_of_closing(client):
    """Hangs up in turn, as real clients do. The server would wait some seconds for that."""
    with client:
        assert client.ends()
        return time.monotonic()


def test_a_drained_leader_follows_and_has_no_clients_until_that_is_undone(ensemble):
    with Client(ensemble[3]) as client, ThreadPoolExecutor(1) as pool:
        closing = pool.submit(time_of_closing, client)
        drain(ensemble[3], *AT_ONCE)
        closing.result()
    assert ensemble.leader() != 3
    assert_draining(ensemble[3])
    client.move_to(ensemble[1]).close()

    drain(ensemble[3], "--undo")
    assert_ready(ensemble[3])
    assert move_leader(ensemble[3], "--to", 3) == "Server 3 leads.\n"


def test_draining_a_follower_disturbs_no_other_member_and_a_restart_ends_it(ensemble):
    with nothing_changes(ensemble, 2, 3):
        drain(ensemble[1], *AT_ONCE)
        assert_draining(ensemble[1])
        ensemble[1].restart()
        assert_ready(ensemble[1])


def test_connections_are_closed_evenly_over_the_time_given(ensemble):
    with ExitStack() as stack, ThreadPoolExecutor(10) as pool:
        clients = [stack.enter_context(Client(ensemble[1])) for _ in range(10)]
        closings = pool.map(time_of_closing, clients)
        drain(ensemble[1], "--over", 2)
        returned = time.monotonic()
        first, median, last = itemgetter(0, 5, -1)(sorted(closings))
    assert median - first > 0.5 and last - median > 0.5
    assert abs(returned - last) < 1


def write_until_closed(client, path):
    """Always has writes in flight. Returns how many were answered."""
    answered = 0
    client.send(*[set_data(path, b"")] * IN_FLIGHT)
    with client, suppress(ClosedError):
        while True:
            assert client.reply().err == Err.OK
            answered += 1
            # Replies may still wait to be read.
            with suppress(ClosedError):
                client.send(set_data(path, b""))
    return answered


@pytest.mark.parametrize("sid", [1, 3], ids=["follower", "leader"])
def test_every_write_that_a_draining_member_takes_is_answered(ensemble, sid):
    paths = [f"/{number}" for number in range(4)]
    with Client(ensemble[2]) as judge, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        judge.run(*map(create, paths))
        clients = [stack.enter_context(Client(ensemble[sid])) for _ in paths]
        answered = pool.map(write_until_closed, clients, paths)
        try:
            wait_until(lambda: all(judge.latest(path).version for path in paths), "all write")
            drain(ensemble[sid], *AT_ONCE)
        except BaseException:
            # Nothing else would end the writers.
            ensemble.kill(sid)
            raise
        assert list(answered) == [judge.latest(path).version for path in paths]


def test_an_undo_spares_the_clients_that_are_left(ensemble):
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        clients = [stack.enter_context(Client(ensemble[1])) for _ in range(4)]
        draining = pool.submit(refusal, ensemble[1], "drain", "--over", 50)
        wait_until(lambda: readiness(ensemble[1])[0] == 503, "the drain begins")
        drain(ensemble[1], "--undo")
        # The command that is cut short must not report a drained member.
        draining.result()
        spared = 0
        for client in clients:
            with suppress(ClosedError):
                spared += client.error_of(set_data("/", b"")) == Err.OK
    assert spared >= 3
    assert_ready(ensemble[1])


def test_a_draining_member_is_no_heir_and_no_part_of_the_quorum_that_must_remain(ensemble):
    drain(ensemble[2], *AT_ONCE)
    with nothing_changes(ensemble, 1, 3):
        assert "is draining" in refusal(ensemble[1], "move-leader", "--to", 2)
        for sid in 1, 3:
            assert "would cost the quorum" in refusal(ensemble[sid], "drain", *AT_ONCE)
            assert_ready(ensemble[sid])
    assert move_leader(ensemble[3]) == "Server 1 leads.\n"
    # The new leader knows it too.
    assert "would cost the quorum" in refusal(ensemble[3], "drain", *AT_ONCE)
    drain(ensemble[2], "--undo")
    drain(ensemble[3], *AT_ONCE)


def test_a_drain_is_refused_while_another_member_is_down(ensemble):
    ensemble.kill(2)
    with nothing_changes(ensemble):
        for sid in 1, 3:
            assert "would cost the quorum" in refusal(ensemble[sid], "drain", *AT_ONCE)
            assert_ready(ensemble[sid])


def test_a_rolling_restart_costs_no_session(ensemble):
    states = []
    with writers_on([member.address for member in ensemble.members.values()]) as writers:
        for writer in writers:
            writer.client.add_listener(states.append)
        for sid in 3, 2, 1:
            with under_load(writers, steps=10):
                drain(ensemble[sid], *AT_ONCE)
                assert ensemble[sid].stop() == 0
                ensemble.start(sid)
        assert set(states) == {KazooState.SUSPENDED, KazooState.CONNECTED}
    agreed_tree(ensemble)
