"""Runs Ironkeeper beside Java ZooKeeper, and prints a table of their speed and memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Ironkeeper, JavaZooKeeper, Server, Servers, wait_until
from harness.programs import TARGET, ironkeeper_binary

SPEED_HEAP = ("-Xms8g", "-Xmx8g")
# What zkServer.sh gives. A larger heap would count against Java's memory.
DEFAULT_HEAP = ("-Xmx1000m",)

PIPELINED = ("--connections=32", "--in-flight=64")
LONE = ("--connections=1", "--in-flight=1")
VALUE_BYTES = 100

# The first round is not counted, and is this much longer, so that Java has compiled its hot code.
WARM_UP_FACTOR = 2

IDLE_SAMPLE_SECONDS = 0.5
IDLE_CORES = 0.05


@dataclass(frozen=True)
class Measure:
    unit: str
    more_is_better: bool


THROUGHPUT = Measure("/s", more_is_better=True)
LATENCY = Measure(" µs", more_is_better=False)
MEMORY = Measure(" MiB", more_is_better=False)


@dataclass(frozen=True)
class Workload:
    title: str
    measure: Measure
    arguments: Sequence[str]


READS = Workload("Reads", THROUGHPUT, ["--workload=read", *PIPELINED])
WORKLOADS = [
    READS,
    Workload("Writes", THROUGHPUT, ["--workload=write", *PIPELINED]),
    Workload("90% reads", THROUGHPUT, ["--workload=mixed", "--read-percent=90", *PIPELINED]),
    Workload("A lone client's read, median", LATENCY, ["--workload=read", *LONE]),
    Workload("A lone client's write, median", LATENCY, ["--workload=write", *LONE]),
]


@dataclass(frozen=True)
class Row:
    title: str
    measure: Measure
    ironkeeper: float
    java: float

    def __str__(self) -> str:
        ratio = self.ironkeeper / self.java
        advantage = ratio if self.measure.more_is_better else 1 / ratio
        figures = [f"{figure:,.0f}{self.measure.unit}" for figure in (self.ironkeeper, self.java)]
        return f"| {self.title} | {' | '.join(figures)} | {advantage:.2f}× |"


def bench(server: Server, workload: Workload, nodes: int, seconds: float, seed: int = 0) -> float:
    """Runs a workload and returns its figure. The nodes stay for the next run."""
    command = [
        str(ironkeeper_binary()),
        "bench",
        server.address,
        *workload.arguments,
        f"--nodes={nodes}",
        f"--value-size={VALUE_BYTES}",
        f"--warm-up={seconds / 4}",
        f"--duration={seconds}",
        f"--seed={seed}",
        "--keep",
        "--json",
    ]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"{workload.title} failed:\n{run.stderr}\nThe server's log:\n{server.log()}")
    report = json.loads(run.stdout)
    if workload.measure == THROUGHPUT:
        return float(report["requests_per_second"])
    return float(report["latency_us"]["p50"])


def cpu_seconds(server: Server) -> float:
    after_name = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(server: Server) -> None:
    """Lets snapshots and compactions end, so that they do not slow the other server's turn."""

    def is_idle() -> bool:
        before = cpu_seconds(server)
        time.sleep(IDLE_SAMPLE_SECONDS)
        return cpu_seconds(server) - before < IDLE_CORES * IDLE_SAMPLE_SECONDS

    wait_until(is_idle, f"{server.address} is idle")


def idle_mebibytes(server: Server) -> float:
    wait_until_idle(server)
    resident_pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def start_both(servers: Servers, heap: Sequence[str]) -> tuple[Server, Server]:
    """Both sync every write, as they do by default."""
    java = servers.create(JavaZooKeeper)
    java.jvm_options = heap
    return servers.start(Ironkeeper), java.start()


def compare_speed(directory: Path, options: argparse.Namespace) -> list[Row]:
    with Servers(directory) as servers:
        both = start_both(servers, SPEED_HEAP)

        def run_round(number: int) -> dict[tuple[str, Server], float]:
            name = f"Round {number} of {options.rounds}" if number else "Warm-up"
            seconds = options.seconds * (1 if number else WARM_UP_FACTOR)
            figures = {}
            for workload in WORKLOADS:
                for server in both if number % 2 else reversed(both):
                    figure = bench(server, workload, options.nodes, seconds, number)
                    figures[workload.title, server] = figure
                    result = f"{type(server).__name__} {figure:,.0f}{workload.measure.unit}"
                    print(f"{name}: {workload.title}: {result}", file=sys.stderr)
                    wait_until_idle(server)
            return figures

        _warm_up, *rounds = map(run_round, range(options.rounds + 1))

    rows = []
    for workload in WORKLOADS:
        ironkeeper, java = (
            statistics.median(figures[workload.title, server] for figures in rounds)
            for server in both
        )
        rows.append(Row(workload.title, workload.measure, ironkeeper, java))
    return rows


def compare_memory(directory: Path, nodes: int) -> list[Row]:
    print("Measuring memory", file=sys.stderr)
    with Servers(directory) as servers:
        both = start_both(servers, DEFAULT_HEAP)
        empty = Row("Idle memory, empty", MEMORY, *map(idle_mebibytes, both))
        for server in both:
            bench(server, READS, nodes, seconds=1)
        return [empty, Row(f"Idle memory, {nodes:,} nodes", MEMORY, *map(idle_mebibytes, both))]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="rounds after the one that warms up")
    parser.add_argument("--seconds", type=float, default=3, help="length of each measurement")
    parser.add_argument("--nodes", type=int, default=100_000, help="nodes in the tree")
    # Not the temporary directory, which may be in memory, where a sync costs nothing.
    parser.add_argument("--directory", type=Path, default=TARGET, help="where the servers write")
    options = parser.parse_args()
    if min(options.rounds, options.seconds, options.nodes) <= 0:
        parser.error("--rounds, --seconds and --nodes must be positive")
    if not options.directory.is_dir():
        parser.error(f"{options.directory} is not a directory")
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.directory.resolve()) as name:
        rows = compare_speed(Path(name, "speed"), options)
        rows += compare_memory(Path(name, "memory"), options.nodes)
    print("| | Ironkeeper | Java ZooKeeper | Ironkeeper's advantage |")
    print("|---|--:|--:|--:|")
    print(*rows, sep="\n")
    print(
        f"\nSpeeds are medians of {options.rounds} rounds of {options.seconds:g} s, with "
        f"{options.nodes:,} nodes of {VALUE_BYTES} bytes, on {os.cpu_count()} cores."
    )


if __name__ == "__main__":
    main()
