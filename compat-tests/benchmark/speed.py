"""Measures Ironkeeper's speed, idle memory and a bystander's waits beside Java ZooKeeper's."""

import argparse
import statistics
from collections.abc import Iterator
from itertools import groupby

from benchmark import history, limits
from benchmark.bystander import table
from benchmark.bystander.cases import CASES
from benchmark.clusters import Cluster, heap
from benchmark.generator import PIPELINED, Run
from benchmark.options import count, kinds, new_parser, scratch_servers, seconds, some_of
from benchmark.processes import resident_mib
from benchmark.results import Result, TableRow, log, publish, topology
from benchmark.rows import (
    CLICKHOUSE,
    LEADER_CHANGES,
    LOCK,
    LONE_WRITE,
    MIXED,
    OPEN_LOOP,
    PLANNED_MOVE,
    ROWS,
    SILENT_LEADER,
    WATCH,
    Row,
)
from harness import Server

MEMORY = "memory"
# The others choose nothing at random, and refuse a seed.
RANDOM_WORKLOADS = ("read", "write", "mixed", "multi", "batch-read")
# What zkServer.sh gives. A larger heap would count against Java's memory.
USUAL_HEAP = ("-Xmx1000m",)

# The part of a run that lets connections and queues settle, beside its measured seconds.
SETTLING = 0.15
# p99.9 is about rare stalls, which a short run would miss.
P999_LENGTH = 2.5
# Java counts as warm once this many rounds in a row have gained little. One is too few: its
# compiler shares busy cores, so its speed rises in steps with flat stretches between.
STEADY_ROUNDS = 5
WARM_GAIN = 1.15
MAX_WARM_ROUNDS = 15


class Comparison:
    """Ironkeeper and Java in one topology. One is idle while the other is measured."""

    def __init__(self, clusters: list[Cluster], options: argparse.Namespace) -> None:
        self.clusters = clusters
        self.options = options
        self.size = len(clusters[0].members)
        self.open_loop_rate: int | None = options.rate

    def warm_up_java(self) -> None:
        """Lets the JVMs compile the way of a request, and touch their heaps."""
        duration = self.options.java_warm_up * (1 if self.size == 1 else 2)
        for cluster in self.clusters:
            if cluster.is_java:
                log(f"Warming Java up for {duration:g} s")
                mixed = {"workload": "mixed", "read_percent": 70, "nodes": self.options.nodes}
                cluster.run(**mixed, **PIPELINED, warm_up=0, duration=duration)
                cluster.wait_until_idle()

    def warm_up_row(self, cluster: Cluster, row: Row) -> None:
        """Has Java compile the row's own code."""
        best, steady = 0.0, 0
        for _ in range(1 if row in LEADER_CHANGES else MAX_WARM_ROUNDS):
            figure, _ = self.run(cluster, row, seed=0)
            cluster.wait_until_idle()
            speed = 1 / figure if row.percentile else figure
            best, steady = (speed, 0) if speed > best * WARM_GAIN else (best, steady + 1)
            if steady == STEADY_ROUNDS:
                return

    def measure(self, row: Row) -> Result:
        result = Result(
            row.name,
            self.title(row),
            row.unit,
            self.size,
            row.wanted(self.size),
            row.wanted_at_most,
        )
        for cluster in self.clusters:
            if cluster.is_java:
                self.warm_up_row(cluster, row)
        for number in range(1, self.options.rounds + 1):
            for cluster in self.clusters[:: 1 if number % 2 else -1]:
                figure, run = self.run(cluster, row, seed=number)
                cluster.wait_until_idle()
                result.add(cluster.name, figure, run)
        if row is MIXED and (java_rate := result.median("java")):
            self.open_loop_rate = self.options.rate or round(java_rate / 2)
        return result

    def title(self, row: Row) -> str:
        if row is OPEN_LOOP:
            return f"{row.title} at {self.open_loop_rate:,}/s"
        if row is LOCK:
            return f"{row.title}, after {self.options.history:,}"
        if row is WATCH:
            return f"One change reaching {self.options.watchers:,} watchers"
        return row.title

    def run(self, cluster: Cluster, row: Row, seed: int) -> tuple[float, Run | None]:
        """Returns the figure, and the generator's run if that tells what a request costs."""
        if row in LEADER_CHANGES:
            return self.change_leader(cluster, row), None
        flags = generator_flags(row, self.options)
        if row.workload in RANDOM_WORKLOADS:
            flags["seed"] = seed
        if row is OPEN_LOOP:
            flags["rate"] = self.open_loop_rate
        run = cluster.run(**flags)
        # Most of the CPU time of those rows goes into making their tables.
        return row.figure(run), None if row.workload == "drop-table" else run

    def change_leader(self, cluster: Cluster, row: Row) -> float:
        if row is PLANNED_MOVE:
            figure = cluster.longest_wait_in_a_move() * 1e3
        else:
            fault = Server.pause if row is SILENT_LEADER else Server.kill
            figure = row.figure(cluster.fail_over(fault, nodes=self.options.nodes))
        cluster.start()
        return figure


def generator_flags(row: Row, options: argparse.Namespace) -> dict[str, object]:
    duration = options.seconds * (P999_LENGTH if row.percentile == "p999" else 1)
    flags = {"workload": row.workload, "nodes": options.nodes, **row.options}
    if row is LOCK:
        flags["history"] = options.history
    if row is WATCH:
        flags["connections"] = options.watchers
    return flags | {"duration": duration, "warm_up": duration * SETTLING}


def measure_limit(row: Row, options: argparse.Namespace) -> float:
    flags = generator_flags(row, options) | {"duration": options.seconds / 2}
    runs = [limits.read_from_idle_server(**flags) for _ in range(options.rounds)]
    limit = statistics.median(map(row.figure, runs))
    if row is LONE_WRITE:
        sync_us = limits.disk_sync_us(options.directory)
        log(f"A bare disk sync takes {sync_us:.0f} µs")
        limit += sync_us
    return limit


def compare_speed(size: int, options: argparse.Namespace) -> Iterator[Result]:
    rows = [row for row in ROWS if row.name in options.rows and size in row.servers]
    if OPEN_LOOP in rows and MIXED not in rows and not options.rate:
        rows.insert(0, MIXED)
    # What the other rows leave in the tree would slow Java's failover down.
    for _, group in groupby(rows, lambda row: row in LEADER_CHANGES):
        yield from compare_on_new_servers(size, list(group), options)


def compare_on_new_servers(
    size: int, rows: list[Row], options: argparse.Namespace
) -> Iterator[Result]:
    log(topology(size))
    with scratch_servers(options) as servers:
        jvm_options = heap(options.java_heap)
        clusters = [Cluster(servers, kind, size, jvm_options) for kind in kinds(options)]
        comparison = Comparison(clusters, options)
        comparison.warm_up_java()
        for row in rows:
            if row is OPEN_LOOP and not comparison.open_loop_rate:
                log("Leaving out the open loop: without Java it needs --rate")
                continue
            result = comparison.measure(row)
            if row.has_limit and size == 1 and not options.no_limits:
                result.limit = measure_limit(row, options)
            yield result


def compare_memory(options: argparse.Namespace) -> list[Result]:
    empty = Result("memory-empty", "Idle memory, empty", " MiB")
    filled = Result("memory-filled", f"Idle memory, {options.nodes:,} nodes", " MiB")
    for kind in kinds(options):
        with scratch_servers(options) as servers:
            cluster = Cluster(servers, kind, 1, USUAL_HEAP)
            cluster.wait_until_idle()
            empty.add(cluster.name, resident_mib(*cluster.pids))
            cluster.run(workload="read", nodes=options.nodes, warm_up=0, duration=1)
            cluster.wait_until_idle()
            filled.add(cluster.name, resident_mib(*cluster.pids))
    return [empty, filled]


def parse_options() -> argparse.Namespace:
    speeds, cases = [row.name for row in ROWS], [case.name for case in CASES]
    groups = {
        "speed": speeds,
        "leader": [row.name for row in LEADER_CHANGES],
        "clickhouse": [row.name for row in CLICKHOUSE],
        "bystander": cases,
    }
    parser = new_parser("bench", __doc__, [*speeds, MEMORY, history.NAME, *cases], **groups)
    add = parser.add_argument
    add("--servers", type=some_of(["1", "3"]), default="1,3", help="the topologies")
    add("--seconds", type=seconds, default=1.5, help="length of each measurement")
    add("--pairs", type=count, default=8, help="of servers with a history and without")
    add("--java-warm-up", type=seconds, default=20, help="seconds, and twice that on three servers")
    add("--nodes", type=count, default=100_000, help="nodes in the tree")
    add("--history", type=count, default=1_000_000, help="earlier holders of the lock")
    add("--watchers", type=count, default=5000, help="sessions that one change must reach")
    add("--rate", type=count, help="of the open loop, in place of half of Java's with 90%% reads")
    add("--no-limits", action="store_true", help="leave out the server that does no work")
    return parser.parse_args()


def measure(options: argparse.Namespace) -> Iterator[TableRow]:
    for size in map(int, options.servers):
        yield from compare_speed(size, options)
    if MEMORY in options.rows and "1" in options.servers:
        yield from compare_memory(options)
    if history.NAME in options.rows:
        yield from history.measure_costs(options)
    yield from table.compare_all(options)


def main() -> None:
    options = parse_options()
    method = (
        f"Speeds are medians of {options.rounds} rounds of {options.seconds:g} s, with "
        f"{options.nodes:,} nodes of 100 bytes. CPU time is that of all servers together. "
        "The serial share is the writer thread's part of its server's CPU time, and on three "
        f"servers the leader's. {table.METHOD}"
    )
    publish(measure(options), method, options.json)


if __name__ == "__main__":
    main()
