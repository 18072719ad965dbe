"""A member whose disk hangs must neither keep its clients nor hold the others up."""

import os
import time

import pytest

from disk.faults import in_segment, in_tree
from disk.machine import BUSY_DISK
from ensemble.client import Client, create, set_data
from harness import wait_until
from wire.codes import Op
from wire.connection import ClosedError
from wire.messages import request

pytestmark = pytest.mark.slice

QUICK_LIMITS = BUSY_DISK | {"syncLimit": 10, "initLimit": 20}
MEMBERS = {"follower": 1, "leader": 3}
# More than the tree leaves unwritten.
LONG = bytes(20_000)


def is_cut_off(client):
    try:
        client.ask(Op.PING)
    except (ClosedError, ConnectionError):
        return True
    return False


def assert_others_go_on(ensemble, stalled):
    assert ensemble[stalled].mode() is None
    others = [ensemble[number] for number in ensemble.members if number != stalled]
    wait_until(lambda: {it.mode() for it in others} == {"leader", "follower"}, "the others serve")
    with Client(ensemble[2]) as client:
        client.run(create("/after"))


@pytest.mark.parametrize("role", MEMBERS)
@pytest.mark.parametrize("aim", [in_segment, in_tree])
def test_a_member_whose_sync_hangs_stops_serving(trio, count, role, aim):
    ensemble = trio(QUICK_LIMITS).form()
    member = ensemble[MEMBERS[role]]
    assert member.mode() == role
    with Client(member) as stranded, Client(ensemble[2]) as writer:
        member.fault = lambda volume, call: (
            None if call.kind == "sync" and aim(call) else volume.perform(call)
        )
        writer.run(create("/during", LONG))
        wait_until(lambda: is_cut_off(stranded), "the member closes its connections")
    assert_others_go_on(ensemble, MEMBERS[role])
    count(f"hanging sync: {role}")


def test_a_leader_whose_sync_hangs_stops_at_sigterm(trio, count):
    ensemble = trio(BUSY_DISK | {"syncLimit": 300, "initLimit": 300}).form()
    leader = ensemble[3]
    with Client(ensemble[2]) as writer:
        leader.fault = lambda volume, call: None if call.kind == "sync" else volume.perform(call)
        writer.run(create("/during", LONG))
    began = time.monotonic()
    assert leader.stop() == 0
    assert time.monotonic() - began < 6
    assert_others_go_on(ensemble, 3)
    count("hanging sync: SIGTERM")


def store_without_caching(ensemble, number):
    """Gives the path of a node that has one of RocksDB's blocks to itself."""
    paths = [f"/{letter * 20_000}" for letter in "abc"]
    with Client(ensemble[number]) as client:
        # One transaction puts them into one table, whose first and last blocks a start reads.
        client.run(request(Op.MULTI, *map(create, paths)), create("/filler"))
        # The third has to wait until what came before the first is stored.
        for _ in range(3):
            client.run(set_data("/filler", LONG))
    ensemble.kill(number)
    # Room for transactions, so that the log is not read.
    ensemble[number].settings["ironkeeper.cacheSizeMb"] = 16
    ensemble.start(number)
    return paths[1]


@pytest.mark.parametrize("source", ["tree", "log"])
def test_a_follower_whose_reads_hang_stops_serving_until_they_return(trio, count, source):
    ensemble = trio(QUICK_LIMITS).form()
    follower = ensemble[1]
    # With no cache, a transaction is read back from the log to be applied.
    write = create("/during", LONG)
    if source == "tree":
        write = set_data(store_without_caching(ensemble, 1), b"new")
    with Client(follower) as stranded, Client(ensemble[3]) as writer:
        follower.hold.touch()
        writer.run(write)
        wait_until(lambda: is_cut_off(stranded), "the follower closes its connections")
    assert_others_go_on(ensemble, 1)
    assert "not answered for initLimit" in follower.recent_log()
    follower.hold.unlink()
    ensemble.leader()
    with Client(follower) as client:
        assert client.latest("/after")
    count("hanging read: follower")


def test_a_follower_whose_audit_log_hangs_stops_serving(trio, count, tmp_path):
    ensemble, pipe = trio(QUICK_LIMITS), tmp_path / "audit"
    follower = ensemble[1]
    follower.settings |= {"audit.enable": "true", "ironkeeper.auditLogFile": pipe}
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        ensemble.form()
        with Client(follower) as stranded:
            # The line is longer than a pipe holds.
            stranded.run(create("/" + "a" * 100_000))
            wait_until(lambda: is_cut_off(stranded), "the follower closes its connections")
        assert_others_go_on(ensemble, 1)
        assert "not answered for initLimit" in follower.recent_log()
    count("hanging audit log: follower")
