"""Runs ensembles under faults, and checks what their clients saw."""

import argparse
import json
import shlex
import subprocess
from collections import Counter
from pathlib import Path
from random import Random
from typing import NamedTuple

from ensemble.agreement import agreed_tree
from faults.clients import recording
from faults.cluster import RELAXED, TIGHT, Cluster, Timing, despite_elections
from faults.evidence import kept_on_failure
from faults.journal import Journal
from faults.nemesis import Nemesis
from faults.network import Host, make_hosts
from faults.single import SingleFaults
from harness import Ironkeeper, JavaZooKeeper, Server, Servers
from harness.programs import tool
from harness.released import ReleasedIronkeeper


class Scenario(NamedTuple):
    seconds: float
    ours: int
    java: int = 0
    released: int = 0
    timing: Timing = TIGHT
    single_faults: bool = False

    def kinds(self) -> list[type[Server]]:
        kinds: list[type[Server]] = [Ironkeeper] * self.ours
        return kinds + [JavaZooKeeper] * self.java + [ReleasedIronkeeper] * self.released

    def further_checkers(self) -> list[str]:
        """The checkers of promises that do not hold in every ensemble, or under any faults."""
        if self.java or self.released:
            return []
        single = ["kept connections", "needless elections", "cut-off members"]
        return ["outlived elections", "expired clients", *(single if self.single_faults else [])]


SCENARIOS = {
    "three": Scenario(90, ours=3),
    "five": Scenario(60, ours=5),
    "three-relaxed": Scenario(50, ours=3, timing=RELAXED),
    "three-single": Scenario(40, ours=3, timing=RELAXED, single_faults=True),
    "five-single": Scenario(30, ours=5, timing=RELAXED, single_faults=True),
    "three-mixed": Scenario(40, ours=2, java=1),
    "five-mixed": Scenario(40, ours=3, java=2),
    "three-released": Scenario(30, ours=2, released=1),
    "five-released": Scenario(30, ours=3, released=2),
}


def disturb(cluster: Cluster, scenario: Scenario, random: Random, history: Path) -> Journal:
    seed = random.getrandbits(63)
    with (
        history.with_name("faults.log").open("w") as file,
        recording(cluster, history, seed, residents=scenario.timing is RELAXED) as clients,
    ):
        journal = Journal(file)
        if scenario.single_faults:
            SingleFaults(cluster, random, journal, clients).run(scenario.seconds)
        else:
            Nemesis(cluster, random, journal).run(scenario.seconds)
    return journal


def run(
    scenario: Scenario, random: Random, hosts: dict[int, Host], directory: Path
) -> tuple[Counter[str], Counter[str]]:
    """Returns the counts of faults and of what was checked."""
    kinds = scenario.kinds()
    history = directory / "history.jsonl"
    with Servers(directory) as servers:
        cluster = Cluster(servers, random.sample(kinds, len(kinds)), hosts, scenario.timing)
        cluster.start(*cluster.members)
        journal = disturb(cluster, scenario, random, history)
        tree = despite_elections(lambda: agreed_tree(cluster, digests=False), "the trees are read")
    # A Java leader's digests can be wrong for a correct tree.
    assert scenario.java or "does not match" not in cluster.our_logs(), "a digest did not match"

    epochs = cluster.our_epochs()
    further = [f"-also={name}" for name in scenario.further_checkers()]
    command = [tool("history"), "check", *further, str(history), *epochs]
    verdict = subprocess.run(command, stdout=subprocess.PIPE)
    assert verdict.returncode == 0, f"the history is wrong, by {shlex.join(command)}"
    checked = json.loads(verdict.stdout)
    ways = Counter(way for server in cluster.members.values() for way in server.catch_ups())
    print(f"  faults: {show(journal.faults)}")
    print(f"  epochs led by Ironkeeper: {len(epochs)}; catch-ups: {show(ways)}")
    print(f"  slowest recovery: {journal.slowest_recovery:.1f} s; equal trees: {len(tree):,} nodes")
    print(f"  checked: {show(checked)}")
    return journal.faults, Counter(checked)


def show(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", choices=SCENARIOS, action="append", help="instead of all")
    parser.add_argument("--seconds", type=float, help="of faults in each scenario")
    options = parser.parse_args()

    hosts = make_hosts(max(len(each.kinds()) for each in SCENARIOS.values()))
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
