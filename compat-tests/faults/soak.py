"""Keeps three servers under a steady load, and demands flat memory, disk use and open handles."""

import argparse
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import TextIO

from differential.values import SUPER_CREDENTIAL, digest_of
from ensemble.agreement import agreed_tree
from ensemble.client import Client
from faults.evidence import kept_on_failure
from faults.plateau import DISK, HANDLES, MEMORY, Gauge
from faults.short_sessions import STOCK, ShortSessions, stock_up
from harness import Ensemble, Ironkeeper, Server, Servers, wait_until
from wire.codes import Op

SETTINGS = {
    "syncLimit": 10,
    "ironkeeper.cacheSizeMb": 8,
    "ironkeeper.logRetentionMb": 4,
    "ironkeeper.historySizeMb": 4,
}
PROPERTIES = {
    "zookeeper.DigestAuthenticationProvider.superDigest": digest_of(SUPER_CREDENTIAL),
    "znode.container.checkIntervalMs": 500,
}
VISITS_PER_SECOND = 20
FAILOVERS = 15
# This member is never killed, so that a leak has the whole run to show.
SURVIVOR = 3
MIB = 1 << 20


def measure(server: Server) -> dict[Gauge, float]:
    process = Path(f"/proc/{server.pid}")
    resident_pages = int((process / "statm").read_text().split()[1])
    disk_bytes = 0
    for root in (server.data_dir, server.data_log_dir):
        for directory, _, names in os.walk(root):
            for name in names:
                with suppress(FileNotFoundError):
                    disk_bytes += os.stat(Path(directory, name)).st_size
    return {
        MEMORY: resident_pages * os.sysconf("SC_PAGESIZE") / MIB,
        DISK: disk_bytes / MIB,
        HANDLES: len(os.listdir(process / "fd")),
    }


def fail_over(ensemble: Ensemble) -> None:
    """Kills the leader. The survivor is paused instead, until another leads."""
    if (leader := ensemble.leader()) == SURVIVOR:
        ensemble[leader].pause()
        ensemble.leader()
        ensemble[leader].resume()
        ensemble.leader()
    else:
        ensemble.kill(leader)
        ensemble.leader()
        ensemble.start(leader)


def soak(
    ensemble: Ensemble, seconds: int, random: Random, journal: TextIO
) -> dict[tuple[int, Gauge], list[float]]:
    """Samples after each second's worth of load, so a slow machine only takes fewer samples."""
    samples = defaultdict(list)
    short_sessions = ShortSessions(random)
    began, failovers = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < seconds:
        if elapsed > (failovers + 1) * seconds / (FAILOVERS + 1):
            fail_over(ensemble)
            failovers += 1
        for _ in range(VISITS_PER_SECOND):
            due = time.monotonic() + 1 / VISITS_PER_SECOND
            short_sessions.run_one(random.choice(list(ensemble.up().values())))
            time.sleep(max(0, due - time.monotonic()))
        for sid, server in ensemble.up().items():
            for gauge, value in measure(server).items():
                samples[sid, gauge].append(value)
                print(f"{elapsed:.0f},{sid},{gauge.unit},{value:.1f}", file=journal, flush=True)
    counts = short_sessions.counts
    print(
        f"{counts['requests']:,} requests, {counts['sessions']:,} sessions, "
        f"{counts['events']:,} events and {failovers} failovers in {seconds} s"
    )
    assert counts["sessions"] > 0.9 * counts["attempts"], f"too many sessions broke off: {counts}"
    return samples


def assert_only_the_stock_is_left(ensemble: Ensemble) -> None:
    def visitors() -> list[str]:
        with Client(ensemble[SURVIVOR]) as client:
            [names] = client.do(Op.GET_CHILDREN, "/", False)
        return [name for name in names if name.startswith("visit")]

    wait_until(lambda: not visitors(), "the sessions have expired and their containers are gone")
    assert set(STOCK) <= agreed_tree(ensemble).keys()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--seconds", type=int, default=30 * 60)
    options = parser.parse_args()

    random = Random(options.seed)
    with (
        kept_on_failure("soak", options.seed) as directory,
        Servers(directory) as servers,
        (directory / "samples.csv").open("w") as journal,
    ):
        ensemble = Ensemble(servers, [Ironkeeper] * 3, SETTINGS, PROPERTIES).form()
        stock_up(ensemble[SURVIVOR], random)
        growing = []
        for (sid, gauge), samples in soak(ensemble, options.seconds, random, journal).items():
            # A restart resets all but the disk.
            if sid == SURVIVOR or gauge is DISK:
                thirds = ", ".join(f"{figure:.1f}" for figure in gauge.thirds(samples))
                line = (
                    f"server {sid}, {gauge.summary.__name__} of each third: {thirds} {gauge.unit}"
                )
                print(line)
                if not gauge.is_flat(samples):
                    growing.append(line)
        assert not growing, f"still growing: {growing}"
        assert_only_the_stock_is_left(ensemble)
    print("Memory, disk use and open handles are flat.")


if __name__ == "__main__":
    main()
