"""An idle log's last group is sealed, so that damage to it is not taken for a torn tail."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from disk.faults import Failure, PowerCut, in_log, in_segment
from disk.ledger import Ledger
from disk.machine import Machine
from disk.recovery import directories, last_words
from disk.test_damage import (
    GROUP_HEADER,
    SEAL_BYTES,
    bit_in,
    crash_before_the_seal,
    extents,
    segments,
)
from ensemble.client import Client, create
from harness import Ensemble, Ironkeeper, wait_until

pytestmark = pytest.mark.slice

LAST = "/last"
SEAL_SECONDS = 5
SEGMENT_COUNT_AT, SEGMENT_ENTRY_BYTES = 41, 33


def is_sealed(server):
    newest = segments(server)[-1]
    if groups := list(extents(newest, GROUP_HEADER)):
        return len(groups[-1]) == SEAL_BYTES
    # A new segment seals the one before only once the manifest lists it.
    manifest = (newest.parent / "manifest").read_bytes()
    count = int.from_bytes(manifest[SEGMENT_COUNT_AT:][:4])
    last = manifest[SEGMENT_COUNT_AT + 4 + (count - 1) * SEGMENT_ENTRY_BYTES :][:8]
    return last.hex() == newest.name


def wait_for_seal(server):
    wait_until(lambda: is_sealed(server), "the last group is sealed", SEAL_SECONDS)


def assert_damage_is_refused(server, random):
    server.kill()
    [file] = [file for file in segments(server) if LAST.encode() in file.read_bytes()]
    bit_in(file, random, [file.read_bytes().index(LAST.encode())]).flip()
    assert f"{file}: the log is damaged" in last_words(server.launch())


@pytest.fixture
def in_memory():
    """A directory whose syncs are quick enough for the writer to make them itself."""
    with TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


# With a delay every write goes to the log's thread. Without, the writer syncs a lone one itself.
@pytest.mark.parametrize("flush_delay", [0, 1])
def test_a_standalone_servers_last_write(servers, in_memory, random, count, flush_delay):
    server = servers.create(Ironkeeper, {"flushDelay": flush_delay, "dataLogDir": in_memory})
    server.data_log_dir = in_memory
    manifest = directories(server)[1] / "manifest"
    with Client(server.start()) as client:
        before = manifest.read_bytes()
        for path in ("/first", "/second", LAST):
            client.run(create(path))
            wait_for_seal(server)
    assert manifest.read_bytes() == before
    assert_damage_is_refused(server, random)
    count("flipped bits: standalone, a sealed group")


def test_the_last_write_before_a_crash(servers, random, count):
    server = servers.start(Ironkeeper)
    crash_before_the_seal(server, LAST)
    wait_for_seal(server.start())
    assert_damage_is_refused(server, random)
    count("flipped bits: standalone, a sealed group")


def test_each_members_last_write(servers, random, count):
    ensemble = Ensemble(servers, [Ironkeeper] * 3).form()
    members = list(ensemble.members.values())
    with Client(members[0]) as client:
        [reply] = client.run(create(LAST))
    for member in members:
        wait_until(lambda it=member: int(it.srvr()["Zxid"], 16) >= reply.zxid, "it has the write")
        wait_for_seal(member)
    ensemble.kill(1, 2, 3)
    for member in members:
        assert_damage_is_refused(member, random)
        count("flipped bits: a member, a sealed group")


class Sealing:
    """The write of a seal, and the log's calls after it."""

    has_begun = False

    def __call__(self, call):
        if not self.has_begun and call.kind == "write" and in_segment(call):
            length = GROUP_HEADER.unpack_from(call.data)[1]
            self.has_begun = GROUP_HEADER.size + length == SEAL_BYTES
        return self.has_begun and in_log(call)


def test_a_power_cut_during_a_seal_loses_nothing(servers, random, rounds, count):
    server = servers.start(Machine)
    ledger = Ledger(server)
    for _ in range(rounds(12)):
        cut = PowerCut(server, Sealing(), 1)
        ledger.write_until_cut_off(server, 3)
        wait_until(lambda it=cut: it.call, "the seal is being synced", SEAL_SECONDS)
        cut.finish(random)
        assert cut.call.kind == "sync"
        count("power cuts: standalone, a seal")
        ledger.check(server.start())


def test_a_seal_that_fails_stops_the_server_and_loses_nothing(servers, count):
    server = servers.start(Machine)
    ledger = Ledger(server)
    failure = Failure(server, "failing_writes", Sealing(), 0, lasts=False)
    ledger.write_until_cut_off(server, 3)
    wait_until(lambda: failure.failed, "the seal fails", SEAL_SECONDS)
    assert failure.message in last_words(server)
    count("failing_writes: standalone, a seal")
    ledger.check(server.start())
