"""A learner that cannot keep up costs its leader a bounded amount of disk."""

import random
from collections import Counter

import pytest

from disk.machine import Machine
from ensemble.agreement import agreed_tree
from ensemble.client import Client, create, set_data
from ensemble.conftest import PROPERTIES
from harness import Ensemble, Ironkeeper, wait_until
from test_durability import size

pytestmark = pytest.mark.ours_only

MIB = 1 << 20
# The stall outlasts the test, so that only the bound can end it.
SETTINGS = {"ironkeeper.cacheSizeMb": 16, "ironkeeper.logRetentionMb": 0, "initLimit": 6000}
# The learner may fall behind by twice the tree. The rest is for segments in use or ready for it.
MAX_LOG_BYTES = (2 * 80 + 96) * MIB


def test_a_learner_that_stalls_in_its_transfer_stops_holding_the_log(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, SETTINGS, PROPERTIES).form()
    leader, learner = ensemble[3], ensemble[1]
    wait_until(lambda: "session passwords are keyed\n" in leader.log(), "no client has to move")
    learner.kill()
    value = random.Random(1).randbytes(MIB // 2)
    with Client(leader) as client:
        # More than the sockets hold.
        paths = [f"/long-{number}" for number in range(160)]
        client.run(*(create(path, value) for path in paths))
        learner.launch()
        wait_until(lambda: "sending a SNAP server=1" in leader.log(), "the transfer begins")
        learner.pause()
        for _ in range(80):
            client.run(*[set_data(paths[0], value)] * 8)
            assert size(leader.data_log_dir / "ironkeeper-log") < MAX_LOG_BYTES
    assert "further behind while catching up" in leader.log()
    learner.resume()
    wait_until(learner.mode, "the learner serves")
    assert learner.catch_ups()[-1] == "SNAP"
    agreed_tree(ensemble)


def test_a_snap_that_moves_at_a_third_of_the_rate_of_writes_ends(servers):
    ensemble = Ensemble(servers, [Machine, Ironkeeper, Ironkeeper], SETTINGS, PROPERTIES).form()
    leader, learner = ensemble[3], ensemble[1]
    wait_until(lambda: "session passwords are keyed\n" in leader.log(), "no client has to move")
    learner.kill()
    value, taken = random.Random(1).randbytes(MIB // 2), Counter()
    with Client(leader) as client:
        paths = [f"/long-{number}" for number in range(128)]
        client.run(*(create(path, value) for path in paths))

        def write_three_times_as_much(volume, call):
            """Only for the body of a SNAP, since long values are replayed quickly."""
            before = taken[call.path.parent]
            if call.path.suffix == ".staged" and before < len(paths) * len(value):
                taken[call.path.parent] = after = before + len(call.data)
                for _ in range(3 * (after // len(value) - before // len(value))):
                    client.run(set_data(paths[0], value))
            return volume.perform(call)

        learner.fault = write_three_times_as_much
        learner.launch()
        wait_until(lambda: "further behind" in leader.log(), "the first SNAP is given up")
        wait_until(learner.mode, "the learner serves")
        learner.kill()
    assert leader.log().count("further behind") == 1
