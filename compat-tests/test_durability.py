"""What a server has acknowledged is there after `kill -9`."""

import random
from contextlib import suppress

import pytest

from harness import Ironkeeper, kazoo_session, strace, wait_until
from harness.waiting import TIMEOUT_SECONDS
from harness.writers import under_load, writers_on

MIB = 1 << 20
KILLS = 8
CONSTANT_WRITE_BEHIND = {"ironkeeper.cacheSizeMb": 1, "ironkeeper.logRetentionMb": 0}


@pytest.mark.parametrize("settings", [{}, CONSTANT_WRITE_BEHIND], ids=["default", "tiny_cache"])
def test_acknowledged_writes_and_sessions_survive_kills(servers, kind, settings):
    server = servers.start(kind, settings)
    generator = random.Random(1)
    with writers_on([server.address]) as writers:
        for _ in range(KILLS):
            with under_load(writers, steps=generator.randint(1, 300)):
                server.kill()
                server.start()


def size(directory):
    total = 0
    for file in directory.iterdir():
        with suppress(FileNotFoundError):  # It was trimmed just now.
            total += file.stat().st_size
    return total


def test_the_log_stays_bounded(servers):
    server = servers.start(Ironkeeper, {"ironkeeper.logRetentionMb": 0})
    value = random.Random(1).randbytes(MIB // 2)
    with kazoo_session(server.address) as client:
        early = client.create("/early", b"from a trimmed segment")
        busy = client.create("/busy")
        for _ in range(600):
            client.set(busy, value)
            assert 0 < size(server.data_log_dir / "ironkeeper-log") <= 128 * MIB

    server.kill()
    server.start()
    with kazoo_session(server.address) as client:
        assert client.get(early)[0] == b"from a trimmed segment"
        data, stat = client.get(busy)
        assert (stat.version, data) == (600, value)


def is_synced_before_its_reply(path, calls, log_dir):
    """Both the transaction and the reply of a create hold its path."""
    writes = [call for call in calls if call.name in strace.WRITES and path in call.arguments]
    logged = next(call for call in writes if call.file.startswith(f"{log_dir}/"))
    replied = next(call for call in writes if call.file.startswith("socket:"))
    return any(
        logged.ended < call.began and call.ended < replied.began
        for call in calls
        if call.name in strace.SYNCS and call.file == logged.file
    )


@pytest.mark.parametrize("force_sync", ["yes", "no"])
def test_a_reply_waits_for_the_sync_unless_that_is_off(servers, kind, tmp_path, force_sync):
    trace = tmp_path / "trace"
    server = servers.start(kind, {"forceSync": force_sync}, wrapper=strace.tracer(trace))
    alone = [f"/alone-{number:03}" for number in range(5)]
    pipelined = [f"/pipelined-{number:03}" for number in range(100)]
    with kazoo_session(server.address) as client:
        for path in alone:
            client.create(path)
        for reply in [client.create_async(path) for path in pipelined]:
            reply.get(timeout=TIMEOUT_SECONDS)
    server.kill()
    wait_until(lambda: strace.has_ended(trace, server.pid), "the trace is complete")

    calls = strace.read_calls(trace)
    paths = alone + pipelined
    synced = [
        path for path in paths if is_synced_before_its_reply(path, calls, server.data_log_dir)
    ]
    assert synced == (paths if force_sync == "yes" else [])
