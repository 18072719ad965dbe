"""A disk that is full or fails: the server stops, says why, and loses nothing."""

import errno
import os
import re

import pytest

from disk.faults import Failure, in_log, in_segment, in_tree
from disk.ledger import Ledger
from disk.machine import BUSY_DISK, Machine
from disk.recovery import last_words
from ensemble.agreement import agreed_tree
from ensemble.test_catch_up import FORCED_SNAP
from harness import Ironkeeper, wait_until

AIMS = {"log": in_log, "tree": in_tree}

every_sort = pytest.mark.parametrize("sort", Failure.SORTS)
every_place = pytest.mark.parametrize("place", AIMS)


def assert_stops(server, failure, place):
    error = last_words(server)
    assert failure.failed, "the server has stopped for no reason"
    assert failure.message in error
    assert f"ironkeeper-{place}" in error


def fail(server, sort, place, random):
    """A log that fails once must not be tried again. RocksDB may repeat a compaction."""
    lasts = place == "tree" or random.random() < 0.5
    return Failure(server, sort, AIMS[place], random.randrange(12), lasts=lasts)


@every_sort
@every_place
@pytest.mark.slice
def test_standalone(servers, random, rounds, count, sort, place):
    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    for _ in range(rounds(6)):
        failure = fail(server, sort, place, random)
        ledger.write_until_cut_off(server)
        assert_stops(server, failure, place)
        count(f"{sort}: standalone, {place}")
        if failure.lasts and random.random() < 0.5:
            # A supervisor restarts it too early.
            server.launch()
            wait_until(lambda: not server.running or server.mode(), "the start is over")
            ledger.write_until_cut_off(server)
            assert_stops(server, failure, place)
        failure.lift()
        if random.random() < 0.5:
            ledger.check(server.start())
        server.lose_power(None)
        ledger.check(server.start())


@pytest.mark.slice
def test_what_a_failed_sync_left_in_memory_is_not_relied_on(servers, count):
    """Linux still shows those bytes to the next process, though they may never reach the disk."""
    server = servers.start(Machine)
    ledger = Ledger(server)
    failure = Failure(server, "failing_syncs", in_segment, 3, lasts=False)
    ledger.write_until_cut_off(server)
    assert_stops(server, failure, "log")
    count("failing_syncs: standalone, log")
    ledger.check(server.start())
    ledger.write(server, 5)
    server.lose_power(None)
    ledger.check(server.start())


@pytest.mark.slice
def test_a_file_system_without_hard_links_serves(servers, count):
    server, refused = servers.start(Machine, BUSY_DISK), []

    def refuse_links(volume, call):
        if call.kind != "link":
            return volume.perform(call)
        refused.append(call)
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    server.fault = refuse_links
    ledger = Ledger(server)
    while len(refused) < 5:
        ledger.write(server, 5)
    assert len(list(server.data_dir.rglob("*.staged"))) <= 1
    count("no hard links: standalone")
    server.lose_power(None)
    server.fault = refuse_links
    ledger.check(server.start())


class NamingManifest:
    """The sync of the tree's directory, once CURRENT names a MANIFEST that lists a new table."""

    def __init__(self, server):
        self.calls = server.directory / "calls"

    def __call__(self, call):
        _, is_linked, since = self.calls.read_text().rpartition("\nlink ")
        # A MANIFEST that a compaction began before the table was synced does not list it.
        steps = r"\nsync \S+\.sst = 0.*\ncreate \S+/MANIFEST-.*/CURRENT = 0"
        is_named = is_linked and re.search(steps, since, re.DOTALL) and ".staged" not in since
        return in_tree(call) and call.path.is_dir() and is_named


@pytest.mark.slice
def test_a_table_outlasts_a_failure_of_its_last_sync(servers, count):
    """RocksDB then removes the table, though the MANIFEST in force lists it."""
    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    failure = Failure(server, "failing_syncs", NamingManifest(server), 0)
    ledger.write_until_cut_off(server)
    assert_stops(server, failure, "tree")
    count("failing_syncs: standalone, tree")
    failure.lift()
    ledger.check(server.start())
    assert "a table that a failed write had removed is restored" in server.recent_log()


@every_sort
@every_place
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_member(trio, random, count, role, sort, place):
    ensemble = trio().form()
    ledger = Ledger(ensemble[3])

    def strike():
        leader = ensemble.leader()
        sid = leader if role == "leader" else min(ensemble.up().keys() - {leader})
        failure = fail(ensemble[sid], sort, place, random)
        ledger.write_until_cut_off(ensemble[sid])
        assert_stops(ensemble[sid], failure, place)
        count(f"{sort}: {role}, {place}")
        failure.lift()
        return sid

    # The other two go on.
    first = strike()
    leader = ensemble[ensemble.leader()]
    ledger.check(leader)
    ledger.write(leader, 5)

    # Now each write needs the second victim's word, and afterwards only its disk can vouch for it.
    second = strike()
    [third] = ensemble.up()
    ensemble.kill(third)
    ensemble[second].lose_power(None)
    ledger.check(ensemble[ensemble.start(first, second)])
    ensemble.start(third)
    agreed_tree(ensemble)


@every_sort
def test_a_learner_that_cannot_store_a_snap(trio, random, count, sort):
    ensemble = trio(BUSY_DISK | FORCED_SNAP)
    ledger = Ledger(ensemble[ensemble.start(2, 3)])
    ledger.write(ensemble[3], 40)
    learner = ensemble[1]

    def in_new_tree(call):
        return in_tree(call) and "by=SNAP" in learner.recent_log()

    failure = Failure(learner, sort, in_new_tree, random.randrange(2))
    learner.launch()
    assert_stops(learner, failure, "tree")
    count(f"{sort}: follower, SNAP")
    failure.lift()
    ensemble.start(1)
    ledger.check(learner)
    agreed_tree(ensemble)


@pytest.mark.slice
def test_a_full_disk_under_the_servers_messages_does_not_stop_it(servers, count):
    server = servers.start(Ironkeeper, wrapper=["sh", "-c", 'exec "$@" 2>/dev/full', "sh"])
    Ledger(server).write(server, 5)
    assert server.stop() == 0
    count("full: standalone, standard error")
