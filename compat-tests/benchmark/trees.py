"""Large trees: filling them, loading them and crashing their servers."""

import argparse
import math
import shutil
import sys
import time
from collections.abc import Mapping

from benchmark.clusters import Cluster, heap
from benchmark.generator import PIPELINED, Generator, Run
from benchmark.processes import MIB, peak_resident_mib
from benchmark.results import log
from harness import Ironkeeper, Server, Servers

DIRECTORY_SIZE = 1000
FILLERS = 4
# Generous: a node's share of the tree, with room for the log, compactions and snapshots.
DISK_BYTES_PER_NODE = 300
SPARE_DISK_BYTES = 1024 * MIB

# Java takes a snapshot at least this often. After a fill by multis it has yet to take one.
WRITES_BEFORE_CRASH = 100_000
CRASH_AFTER_SECONDS = 1


def require_disk_space(options: argparse.Namespace, nodes: int) -> None:
    needed = nodes * DISK_BYTES_PER_NODE + SPARE_DISK_BYTES
    free = shutil.disk_usage(options.directory).free
    if free < needed:
        sys.exit(f"{options.directory} has {free / 1e9:.1f} GB free, of {needed / 1e9:.1f} needed")


class Tree:
    """A cluster that is filled with nodes of 100 bytes, in directories of a thousand."""

    def __init__(
        self,
        servers: Servers,
        kind: type[Server],
        size: int,
        nodes: int,
        options: argparse.Namespace,
        flags: Mapping[str, object] | None = None,
    ) -> None:
        require_disk_space(options, nodes * size)
        # A follower may take ten minutes to copy the tree.
        settings: dict[str, object] = {"initLimit": 300} if size > 1 else {}
        if kind is Ironkeeper:
            settings["ironkeeper.cacheSizeMb"] = options.cache_mb
        self.cluster = Cluster(servers, kind, size, heap(options.java_heap), settings)
        self.name = self.cluster.name
        self.nodes = nodes
        self.flags: dict[str, object] = {
            "nodes": nodes,
            "directory_size": DIRECTORY_SIZE,
            "timeout": 120,
        }
        self.flags |= flags or {}
        self._peak_mib = 0.0

        log(f"Filling {self.name} with {nodes:,} nodes")
        began = time.monotonic()
        with self.start(workload="write" if flags else "read", connections=FILLERS) as filler:
            filler.wait_for("Warming up")
            self.fill_seconds = time.monotonic() - began
        self.cluster.wait_until_idle()

    def start(self, **flags: object) -> Generator:
        return Generator(self.cluster.addresses, **self.flags, **flags)

    def run(self, **flags: object) -> Run:
        return self.cluster.run(**self.flags, **flags)

    def peak_mib(self) -> float:
        """Of any one server so far. Ask before a kill, which takes the record with it."""
        self._peak_mib = max(self._peak_mib, *map(peak_resident_mib, self.cluster.pids))
        return self._peak_mib

    def age(self) -> None:
        """Writes all over the tree, as its users would."""
        written = 0
        while written < min(WRITES_BEFORE_CRASH, self.nodes):
            run = self.run(workload="write", **PIPELINED, warm_up=0, duration=2, seed=written)
            written += run.report["requests"]
        self.cluster.wait_until_idle()

    def crash_and_restart(self, seed: int) -> float:
        """Kills all servers amid writes. Returns the seconds from their launch until all serve."""
        with self.start(workload="write", **PIPELINED, duration=600, seed=seed) as writers:
            writers.wait_for("Warming up")
            time.sleep(CRASH_AFTER_SECONDS)
            writers.require_running()
            self.peak_mib()
            for member in self.cluster.members:
                member.kill()
        return self.restart()

    def restart(self) -> float:
        """Returns the seconds until the servers that were down serve, and checks their trees."""
        began = time.monotonic()
        self.cluster.start()
        seconds = time.monotonic() - began
        expected = math.ceil(self.nodes / DIRECTORY_SIZE) * (DIRECTORY_SIZE + 1)
        for member in self.cluster.members:
            if (found := int(member.srvr()["Node count"])) < expected:
                raise RuntimeError(f"{member.address} has {found} of {expected} nodes")
        self.run(workload="read", connections=len(self.cluster.members), warm_up=0, duration=1)
        self.cluster.wait_until_idle()
        return seconds
