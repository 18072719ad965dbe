"""A member whose disk hangs must not go on telling its clients that their sessions live."""

import pytest

from disk.faults import in_segment
from disk.machine import BUSY_DISK
from ensemble.client import Client, create, set_data
from harness import wait_until
from wire.codes import Op
from wire.connection import ClosedError

pytestmark = pytest.mark.slice

QUICK_LIMIT = BUSY_DISK | {"syncLimit": 10}


def is_cut_off(client):
    try:
        client.ask(Op.PING)
    except (ClosedError, ConnectionError):
        return True
    return False


def test_a_follower_whose_sync_hangs_stops_serving(trio, count):
    ensemble = trio(QUICK_LIMIT).form()
    follower = ensemble[1]
    with Client(follower) as stranded, Client(ensemble[3]) as writer:
        follower.fault = lambda volume, call: (
            None if call.kind == "sync" and in_segment(call) else volume.perform(call)
        )
        writer.run(create("/during"))
        wait_until(lambda: is_cut_off(stranded), "the follower closes its connections")
        assert follower.mode() is None
        writer.run(create("/after"))
    count("hanging sync: follower")


def test_a_follower_whose_read_hangs_stops_serving_until_it_returns(trio, count):
    ensemble = trio(QUICK_LIMIT).form()
    follower = ensemble[1]
    # Long names spread the nodes over many of RocksDB's blocks.
    paths = [f"/{number}-{'x' * 2000}" for number in range(100)]
    with Client(ensemble[3]) as writer:
        writer.run(*(create(path) for path in paths))
        # A start empties its caches.
        ensemble.kill(1)
        ensemble.start(1)
        with Client(follower) as stranded:
            follower.hold.touch()
            writer.run(*(set_data(path, b"new") for path in paths))
            wait_until(lambda: is_cut_off(stranded), "the follower closes its connections")
        assert follower.mode() is None
        assert "busy for syncLimit" in follower.recent_log()
        writer.run(create("/after"))
    follower.hold.unlink()
    ensemble.leader()
    with Client(follower) as client:
        assert client.latest("/after")
    count("hanging read: follower")
