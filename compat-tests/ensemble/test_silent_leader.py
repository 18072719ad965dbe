"""A leader that hangs is soon replaced, and a leader that a quorum hears is not."""

import os

import pytest

from benchmark.generator import PIPELINED, Generator
from ensemble.client import Client
from ensemble.leader_changes import epoch_of, epoch_of_a_write, nothing_changes
from harness import Ironkeeper, JavaZooKeeper, holds_for
from harness.ensembles import USUAL_TIMING
from harness.marks import long

pytestmark = pytest.mark.ours_only

# More than twice the silence after which a leader is suspected.
SUSPICIOUS_SECONDS = 2
SATURATION_SECONDS = int(os.environ.get("SATURATION_SECONDS", 30))


def test_a_paused_leader_is_replaced_whatever_the_ticks_say(plan):
    """The client's patience ends before the first tick does."""
    ensemble = plan([Ironkeeper] * 3, {"tickTime": 60_000, "syncLimit": 10}).form().settle()
    with Client(ensemble[1]) as client:
        epoch = epoch_of_a_write(client)
        ensemble[3].pause()
        assert epoch_of_a_write(client) > epoch


@pytest.mark.parametrize(
    ("voters", "paused"), [(3, [2]), long(5, [3, 4])], ids=["one of three", "two of five"]
)
def test_paused_followers_cause_no_election_when_they_wake(plan, voters, paused):
    ensemble = plan([Ironkeeper] * voters, USUAL_TIMING).form().settle()
    with nothing_changes(ensemble), Client(ensemble[1]) as client:
        epoch = epoch_of_a_write(client)
        for sid in paused:
            ensemble[sid].pause()
        assert holds_for(SUSPICIOUS_SECONDS, lambda: epoch_of_a_write(client) == epoch)
        for sid in paused:
            ensemble[sid].resume()
        assert holds_for(SUSPICIOUS_SECONDS / 2, lambda: epoch_of_a_write(client) == epoch)


@pytest.mark.long
def test_with_a_java_member_sync_limit_holds_and_an_election_closes_connections(plan):
    ensemble = plan([JavaZooKeeper, Ironkeeper, Ironkeeper]).form()
    with nothing_changes(ensemble):
        ensemble[3].pause()
        assert holds_for(SUSPICIOUS_SECONDS, lambda: ensemble[2].mode() == "follower")
        ensemble[3].resume()
    with Client(ensemble[2]) as client:
        ensemble[3].pause()
        assert client.ends()
    assert ensemble.leader() != 3


@pytest.mark.long
@pytest.mark.timeout(SATURATION_SECONDS + 300)
def test_saturating_load_causes_no_election_and_closes_no_connection(plan):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING).form().settle()
    epoch = epoch_of(ensemble[3])
    addresses = [member.address for member in ensemble.members.values()]
    options = {"workload": "write", "warm_up": 0, "duration": SATURATION_SECONDS, **PIPELINED}
    # The generator fails if one of its connections closes.
    with Generator(addresses, **options) as generator:
        report = generator.report()
    print(f"{report['requests']:,} writes in {report['seconds']:.0f} s: {report['latency_us']} µs")
    assert epoch_of(ensemble[3]) == epoch
