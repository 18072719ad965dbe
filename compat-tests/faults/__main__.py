"""Runs ensembles under faults, and checks what their clients saw."""

import argparse
import json
import subprocess
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

from ensemble.agreement import agreed_tree
from faults.cluster import Cluster, despite_elections
from faults.evidence import kept_on_failure
from faults.nemesis import Nemesis
from faults.network import Host, make_hosts
from harness import Ironkeeper, JavaZooKeeper, Servers
from harness.programs import tool


class Scenario(NamedTuple):
    ours: int
    java: int
    seconds: float


SCENARIOS = {
    "three": Scenario(ours=3, java=0, seconds=170),
    "five": Scenario(ours=5, java=0, seconds=130),
    "three-mixed": Scenario(ours=2, java=1, seconds=50),
    "five-mixed": Scenario(ours=3, java=2, seconds=50),
}


def disturb(cluster: Cluster, seconds: float, random: Random, history: Path) -> Nemesis:
    addresses = [server.address for server in cluster.members.values()]
    command = [tool("history"), "record", str(history), str(random.getrandbits(63)), *addresses]
    with (
        history.with_name("faults.log").open("w") as journal,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as clients,
    ):
        try:
            assert clients.stdout and clients.stdout.readline(), "the clients did not start"
            nemesis = Nemesis(cluster, random, journal)
            nemesis.run(seconds)
        except BaseException:
            clients.kill()
            raise
    assert clients.returncode == 0, "the clients did not finish"
    return nemesis


def run(
    scenario: Scenario, random: Random, hosts: dict[int, Host], directory: Path
) -> tuple[Counter[str], Counter[str]]:
    """Returns the counts of faults and of what was checked."""
    kinds = [Ironkeeper] * scenario.ours + [JavaZooKeeper] * scenario.java
    history = directory / "history.jsonl"
    with Servers(directory) as servers:
        cluster = Cluster(servers, random.sample(kinds, len(kinds)), hosts)
        cluster.start(*cluster.members)
        nemesis = disturb(cluster, scenario.seconds, random, history)
        tree = despite_elections(lambda: agreed_tree(cluster, digests=False), "the trees are read")
    # A Java leader's digests can be wrong for a correct tree.
    assert scenario.java or "does not match" not in cluster.our_logs(), "a digest did not match"

    epochs = cluster.our_epochs()
    verdict = subprocess.run([tool("history"), "check", history, *epochs], stdout=subprocess.PIPE)
    assert verdict.returncode == 0, f"the history is wrong, given that we led the epochs {epochs}"
    checked = json.loads(verdict.stdout)
    ways = Counter(way for server in cluster.members.values() for way in server.catch_ups())
    print(f"  faults: {show(nemesis.counts)}")
    print(f"  epochs led by Ironkeeper: {len(epochs)}; catch-ups: {show(ways)}")
    print(f"  slowest recovery: {nemesis.slowest_recovery:.1f} s; equal trees: {len(tree):,} nodes")
    print(f"  checked: {show(checked)}")
    return nemesis.counts, Counter(checked)


def show(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="instead of all")
    parser.add_argument("--seconds", type=float, help="of faults in each scenario")
    options = parser.parse_args()

    hosts = make_hosts(max(each.ours + each.java for each in SCENARIOS.values()))
    faults = operations = 0
    for name in options.only or SCENARIOS:
        scenario = SCENARIOS[name]
        scenario = scenario._replace(seconds=options.seconds or scenario.seconds)
        print(f"{name}, with SEED={options.seed}", flush=True)
        with kept_on_failure(name, options.seed) as directory:
            struck, checked = run(scenario, Random(f"{options.seed} {name}"), hosts, directory)
        faults += struck.total()
        operations += checked["operations"]
    print(f"Passed {faults:,} faults and {operations:,} checked operations.")


if __name__ == "__main__":
    main()
