"""A standalone server starts by itself after a power cut, with all that it acknowledged."""

import pytest

from disk.faults import PowerCut, anywhere, in_log, in_segment, in_tree
from disk.ledger import Ledger
from disk.machine import BUSY_DISK, Machine
from harness import wait_until

MIB = 1 << 20


class Recycling:
    """The recycler's calls for one task, and the log's next call after them."""

    CALLS = 0

    def __init__(self):
        self.seen = 0

    def __call__(self, call):
        if not in_log(call) or not (self.seen or self.begins(call)):
            return False
        if in_segment(call) and call.kind in ("write", "sync") and self.seen < self.CALLS - 1:
            return False
        self.seen += 1
        return True


class Trimming(Recycling):
    # Writing a shorter manifest, its sync, the rename, its sync, an unlink, and the next call.
    CALLS = 6

    def begins(self, call):
        is_draft = call.kind == "write" and "manifest" in call.path.name
        return is_draft and len(call.data) < call.path.with_name("manifest").stat().st_size


class NewSpare(Recycling):
    # Creating the file, the directory's sync, five calls for the manifest, and the next call.
    CALLS = 8

    def begins(self, call):
        return call.kind == "create" and in_segment(call)


class RecycledSpare(NewSpare):
    CALLS = 9

    def begins(self, call):
        return call.kind == "rename" and in_segment(call)


class EnteringSpare:
    """The first group in a recycled file, and the log's calls after it."""

    CALLS = 4
    spare = None
    has_begun = False

    def __call__(self, call):
        if call.kind == "rename" and in_segment(call):
            self.spare = self.spare or call.path
        self.has_begun |= call.path == self.spare and any(call.data)
        return self.has_begun and in_log(call)


def cut_under_load(server, ledger, random, aim, index):
    cut = PowerCut(server, aim, index)
    ledger.write_until_cut_off(server)
    cut.finish(random)
    assert cut.call, f"the server went away after {cut.passed} of {index} calls"
    return cut.call


@pytest.mark.slice
def test_broadcast(servers, random, rounds, count):
    server = servers.start(Machine)
    ledger = Ledger(server)
    for _ in range(rounds(30)):
        ledger.write(server, 1)
        call = cut_under_load(server, ledger, random, in_segment, random.randrange(30))
        assert call.kind in ("write", "sync")
        count("power cuts: standalone, broadcast")
        ledger.check(server.start())


@pytest.mark.parametrize("file", ["any", "MANIFEST"])
@pytest.mark.slice
def test_flush_and_compaction(servers, random, rounds, count, file):
    def aim(call):
        return in_tree(call) and (file == "any" or file in call.path.name)

    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    for _ in range(rounds(30)):
        cut_under_load(server, ledger, random, aim, random.randrange(40 if file == "any" else 12))
        count("power cuts: standalone, flush and compaction")
        ledger.check(server.start())


@pytest.mark.slice
def test_trimming(servers, random, rounds, count):
    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    for index in random.sample(list(range(Trimming.CALLS)) * 3, rounds(18)):
        # Each start begins a segment, and the next flush frees the one before.
        ledger.write(server, 30)
        server.kill()
        cut = PowerCut(server, Trimming(), index)
        server.launch()
        # The flush may come with the replay already.
        wait_until(lambda: server.mode() or not server.running, "the start is over")
        ledger.write_until_cut_off(server)
        cut.finish(random)
        assert cut.call, f"the server went away after {cut.passed} of {index} calls"
        count("power cuts: standalone, trimming")
        ledger.check(server.start())


@pytest.mark.parametrize("aim", [NewSpare, RecycledSpare, EnteringSpare])
def test_a_full_segment(servers, random, rounds, count, aim):
    server = servers.start(Machine, {"ironkeeper.cacheSizeMb": 64, "ironkeeper.logRetentionMb": 0})
    # With longer writes, each segment would outgrow recycling while its successor is made.
    ledger = Ledger(server, sizes=[MIB // 16])
    for index in random.sample(range(aim.CALLS), rounds(4)):
        ledger.write(server, 1)
        cut_under_load(server, ledger, random, aim(), index)
        count("power cuts: standalone, a new segment")
        ledger.check(server.start())


def cut_while_starting(server, random, index, aim=anywhere):
    """Says how many calls came before the cut, and whether that fell before the server served."""
    cut = PowerCut(server, aim, index)
    server.launch()
    wait_until(lambda: cut.call or server.mode() or not server.running, "the start is over")
    has_served = "serving clients" in server.recent_log()
    assert cut.call or has_served, "the start has failed"
    cut.finish(random)
    return cut.passed, not has_served


def test_the_first_start(servers, random, rounds, count):
    calls, _ = cut_while_starting(servers.create(Machine), random, float("inf"))
    for index in random.sample(range(calls), rounds(18)):
        servers.clear()
        server = servers.create(Machine)
        assert cut_while_starting(server, random, index) == (index, True)
        count("power cuts: standalone, first start")
        Ledger(server.start()).check(server)


def test_recovery_from_a_kill(servers, random, rounds, count):
    """The killed process leaves unsynced changes, which the next one can read."""
    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    for _ in range(rounds(18)):
        kill = PowerCut(server, anywhere, random.randrange(60))
        ledger.write_until_cut_off(server)
        assert kill.call
        server.kill()
        if random.random() < 0.5:
            assert cut_while_starting(server, random, random.randrange(20))[1]
        else:
            cut = PowerCut(server, anywhere)
            ledger.check(server.start())
            cut.finish(random)
        count("power cuts: standalone, after a kill")
        ledger.check(server.start())


def test_a_cut_after_a_kill_during_an_ingestion(servers, random, rounds, count):
    """A start once deleted the staged table before the MANIFEST's last change was synced."""

    def in_manifest(call):
        return call.path.name.startswith("MANIFEST")

    def syncs_an_ingestion(call):
        is_sync = call.kind == "sync" and in_manifest(call)
        return is_sync and call.path.with_name("CURRENT").read_text().strip() == call.path.name

    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    for _ in range(rounds(30)):
        kill = PowerCut(server, syncs_an_ingestion, 0)
        ledger.write_until_cut_off(server)
        assert kill.call
        server.kill()
        assert cut_while_starting(server, random, 0, lambda it: in_manifest(it) and it.data)[1]
        count("power cuts: standalone, after a kill during an ingestion")
        ledger.check(server.start())
