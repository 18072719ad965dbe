"""One client's heavy work must hold up no other. `make bench` times the same cases.

No test here depends on how long anything takes, since that grows with the machine's load. They go
by the share of a load's CPU time that a server spends during one round trip of a bystander, and by
memory and files.
"""

from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace

import pytest

from benchmark.bystander.cases import CASES, OVERDRAFT_MIB, PROCESS_MIB
from benchmark.bystander.trial import Trial
from benchmark.processes import cpu_seconds
from disk.faults import in_segment
from disk.machine import Machine
from ensemble.client import Client, create, set_data
from harness import Ironkeeper
from wire.codes import Err, Op
from wire.messages import request

pytestmark = pytest.mark.ours_only

# With syncs, a write would also wait for the disk, while the server works for others.
PROPERTIES = {"zookeeper.forceSync": "no"}
PATIENCE_SECONDS = 150

# The share of a load's work that may fall within one round trip, and the CPU time that is too
# little to count. A write's are larger, since it follows the transactions that are under way.
READ_SHARE, READ_FLOOR_SECONDS = 1 / 8, 0.075
WRITE_SHARE, WRITE_FLOOR_SECONDS = 1 / 4, 0.25

# The benchmark's size and settings.
FULL = None


def sizes(quick, *others):
    """`make test` runs only the quick size."""
    return pytest.mark.parametrize(
        "size",
        [pytest.param(quick, marks=pytest.mark.slice), pytest.param(FULL, id="full"), *others],
    )


@pytest.fixture
def start(servers):
    """Starts the servers of a case. The settings apply to all sizes but the full one."""

    def start(name, size=FULL, members=None, settings=None, kind=Ironkeeper):
        [case] = [each for each in CASES if each.name == name]
        case = replace(case, patience_seconds=PATIENCE_SECONDS)
        if size is not FULL:
            case = replace(case, size=size, settings={**case.settings, **(settings or {})})
        trial = Trial(servers, kind, members or case.servers[0], case, properties=PROPERTIES)
        return trials.enter_context(trial)

    with ExitStack() as trials:
        yield start


def run(trial, load=None, *, write_floor_seconds=WRITE_FLOOR_SECONDS):
    """Checks what holds in every case, and returns the outcome."""
    outcome = trial.measure(load or trial.set_up())
    print(outcome)
    assert (outcome.failure, outcome.elections, outcome.others_closed) == (None, 0, 0)
    work = outcome.cpu_seconds
    assert outcome.cpu_seconds_in_a_read <= max(work * READ_SHARE, READ_FLOOR_SECONDS)
    assert outcome.cpu_seconds_in_a_write <= max(work * WRITE_SHARE, write_floor_seconds)
    return outcome


@sizes(100_000)
def test_counting_a_subtree_for_its_quota(start, size):
    assert not run(start("quota-stats", size)).refusals


def test_counting_a_subtree_on_three_members(start):
    assert not run(start("quota-stats", members=3)).refusals


@sizes(6000, 40_000)
@pytest.mark.parametrize("name", ["acl-reads", "acl-checks"])
def test_naming_a_node_with_a_long_acl_again_and_again(start, name, size):
    assert not run(start(name, size)).refusals


@sizes(100)
def test_a_pipeline_of_multi_reads_that_are_refused(start, size):
    trial = start("refused-reads", size)
    assert run(trial).refusals == {Err.BAD_ARGUMENTS: trial.case.size}


@sizes(1000)
def test_a_pipeline_of_large_reads(start, size):
    outcome = run(start("large-reads", size))
    assert not outcome.refusals
    assert outcome.peak_resident_mib <= PROCESS_MIB + OVERDRAFT_MIB


@pytest.mark.parametrize(
    "name", [pytest.param("ephemerals", marks=pytest.mark.slice), "more-ephemerals"]
)
def test_ending_a_session_with_many_ephemerals(start, name):
    """Up to 100,000 go in one transaction, so a write may wait as long as creating those took."""
    trial = start(name)
    load = trial.set_up()
    creating = max(cpu_seconds([pid]) for pid in trial.cluster.pids) * 100_000 / trial.case.size
    outcome = run(trial, load, write_floor_seconds=max(creating, 2 * WRITE_FLOOR_SECONDS))
    assert not outcome.refusals


@sizes(300_000)
def test_listing_many_children_while_more_are_added(start, size):
    cache_mib, buffers_mib = 128, 16
    settings = {"ironkeeper.cacheSizeMb": cache_mib, "ironkeeper.clientBufferMb": buffers_mib}
    trial = start("listings", size, settings=settings)
    outcome = run(trial)
    assert not outcome.refusals
    budget = cache_mib + 2 * buffers_mib + OVERDRAFT_MIB + PROCESS_MIB
    assert outcome.peak_resident_mib <= (trial.case.most_resident_mib if size is FULL else budget)


@sizes(2000)
def test_a_multi_under_many_watchers(start, size):
    run(start("fan-out", size))


@pytest.mark.slice
def test_multis_on_many_nodes_that_each_have_many_watchers(start):
    assert not run(start("watched-nodes")).refusals


@pytest.mark.slice
def test_watchers_that_never_read(start):
    trial = start("unread-events")
    outcome = run(trial)
    assert not outcome.refusals
    assert outcome.peak_resident_mib <= trial.case.most_resident_mib


@sizes(1100)
def test_large_writes_beside_a_slow_follower(start, size):
    """With these settings, the bounds in `docs/storage.md` come to under half of the writes."""
    settings = {"ironkeeper.cacheSizeMb": 32, "ironkeeper.logRetentionMb": 16}
    trial = start("slow-follower", size, settings=settings)
    outcome = run(trial)
    assert not outcome.refusals
    assert outcome.peak_disk_mib <= (trial.case.most_disk_mib if size is FULL else size / 2)


def test_saturating_writes(start):
    run(start("saturating-writes"))


@pytest.mark.slice
def test_writes_go_on_while_the_deletion_of_a_segment_hangs(start):
    """That many writes fill three segments."""
    settings = {"ironkeeper.cacheSizeMb": 8, "ironkeeper.logRetentionMb": 1}
    trial = start("saturating-writes", 300_000, settings=settings, kind=Machine)
    [server], deletions = trial.cluster.members, []
    # Each restart adds segments. They become obsolete together, and are too many to be recycled.
    for number in range(8):
        with Client(server) as client:
            client.run(create(f"/{number}"))
        server.restart()

    def hang_deletions(volume, call):
        if call.kind == "unlink" and in_segment(call):
            return deletions.append(call)
        return volume.perform(call)

    load = trial.set_up()
    server.fault = hang_deletions
    loading = trial.in_background(load)
    with Client(server) as bystander:
        bystander.run(create("/bystander"))
        while not wait([loading], 0.01).done:
            bystander.run(set_data("/bystander", b""))
    loading.result()
    assert deletions


@sizes(20)
def test_long_multis_from_many_connections(start, size):
    assert not run(start("concurrent-multis", size)).refusals


@sizes(30)
def test_a_pipeline_of_long_multis(start, size):
    assert not run(start("pipelined-multis", size)).refusals


@pytest.mark.slice
def test_restoring_many_watches(start):
    trial = start("restored-watches")
    assert not run(trial).refusals
    assert int(trial.cluster.members[0].mntr()["zk_watch_count"]) == trial.case.size


def test_writes_that_miss_the_cache(start):
    assert not run(start("uncached-writes")).refusals


@pytest.mark.slice
def test_writes_go_on_while_those_that_miss_the_cache_hang(start):
    trial = start("uncached-writes", 100_000, kind=Machine)
    [server], load = trial.cluster.members, trial.set_up()
    trial.cluster.wait_until_idle()
    round_trip = set_data("/bystander", b""), request(Op.GET_DATA, "/bystander", False)
    with Client(server) as bystander:
        bystander.run(create("/bystander"), *round_trip)
        server.hold.touch()
        loading = trial.in_background(load)
        for _ in range(100):
            assert not wait([loading], 0.01).done, "the load needed nothing from the disk"
            bystander.run(*round_trip)
    server.hold.unlink()
    loading.result()
    assert not trial.clients.refusals
