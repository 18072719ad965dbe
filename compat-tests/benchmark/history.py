"""What the history of changes costs a server, and how long its commands take."""

import argparse
import math
import os
import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from benchmark.clusters import Cluster
from benchmark.generator import PIPELINED, Generator
from benchmark.options import scratch_servers
from benchmark.processes import peak_resident_mib, resident_mib
from benchmark.results import PER_SECOND, Result, TableRow, amount, log, topology, verdict
from benchmark.rows import ROWS, Row
from benchmark.trees import Tree
from harness import Ironkeeper
from harness.maintenance import answer, text

NAME = "history"
WRITE, CREATE_DELETE, MULTI, LARGE_WRITE = (
    row for row in ROWS if row.name in ("write", "create-delete", "multi", "large-write")
)
CHANGING = {"changing_values": True}


def changing(row: Row) -> Row:
    """The usual rows write the value that a node has, which the history need not keep."""
    name, title = f"{row.name}-changing", f"{row.title}, with new values"
    return replace(row, name=name, title=title, options={**row.options, **CHANGING})


WRITES = {
    1: [WRITE, changing(WRITE), CREATE_DELETE, changing(MULTI), LARGE_WRITE, changing(LARGE_WRITE)],
    3: [WRITE, changing(WRITE)],
}
SETTINGS = {"with": {}, "without": {"ironkeeper.historySizeMb": 0}}
MAX_COST = 0.05
# The machine's speed changes within a second, so the two sides take short turns.
TURN_SECONDS = 0.05
TURNS = 60
# A new process pays for each page of memory that it first touches.
WARM_UP_SECONDS = 1.0

MAX_COMMAND_SECONDS = 1.5


@dataclass
class Cost(TableRow):
    section = "history"

    servers: int
    rates: dict[str, list[float]] = field(default_factory=dict)
    peaks_mib: dict[str, list[float]] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        return f"The history's cost: {topology(self.servers).lower()}"

    def cells(self) -> dict[str, str]:
        pairs = zip(self.rates["with"], self.rates["without"], strict=True)
        losses = [math.log(without / with_history) for with_history, without in pairs]
        cost = 1 - math.exp(-statistics.mean(losses))
        error = statistics.stdev(losses) / math.sqrt(len(losses)) if len(losses) > 1 else math.nan
        return {
            "With history": amount(statistics.median(self.rates["with"]), PER_SECOND),
            "Without": amount(statistics.median(self.rates["without"]), PER_SECOND),
            "Cost": f"{cost:.1%}",
            "Standard error": f"{error:.1%}",
            "Met": verdict(cost < MAX_COST),
            "Peak with history": amount(statistics.median(self.peaks_mib["with"]), " MiB"),
            "Peak without": amount(statistics.median(self.peaks_mib["without"]), " MiB"),
        }


class Load:
    """Servers under a generator. All their threads stand still between their turns."""

    def __init__(self, cluster: Cluster, generator: Generator) -> None:
        self.cluster, self.generator = cluster, generator
        generator.wait_for("Warming up")
        time.sleep(WARM_UP_SECONDS)
        self.first_zxid, self.seconds = self._zxid(), 0.0
        self._signal(signal.SIGSTOP)

    def take_turn(self) -> None:
        began = time.monotonic()
        self._signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self._signal(signal.SIGSTOP)
        self.seconds += time.monotonic() - began

    def finish(self) -> float:
        """Returns the transactions a second."""
        self.generator.require_running()
        for pid in self.cluster.pids:
            os.kill(pid, signal.SIGCONT)
        last_zxid = self._zxid()
        if last_zxid >> 32 != self.first_zxid >> 32:
            raise RuntimeError("there was an election")
        return (last_zxid - self.first_zxid) / self.seconds

    def _zxid(self) -> int:
        return int(self.cluster.members[0].srvr()["Zxid"], 16)

    def _signal(self, number: signal.Signals) -> None:
        for pid in *self.cluster.pids, self.generator.pid:
            os.kill(pid, number)


def measure_cost(row: Row, size: int, options: argparse.Namespace) -> Cost:
    """Two processes of one build differ a little, so each pair is of new ones."""
    cost = Cost(f"{NAME}-{row.name}", row.title, size)
    flags = {"workload": row.workload, "nodes": options.nodes, **row.options, "duration": 600}
    for pair in range(options.pairs):
        with scratch_servers(options) as servers, ExitStack() as generators:
            names, loads = list(SETTINGS)[:: 1 if pair % 2 else -1], []
            clusters = [Cluster(servers, Ironkeeper, size, (), SETTINGS[it]) for it in names]
            for cluster in clusters:
                cluster.settle()
            for cluster in clusters:
                generator = generators.enter_context(Generator(cluster.addresses, **flags))
                loads.append(Load(cluster, generator))
            for _ in range(TURNS):
                for load in loads:
                    load.take_turn()
            for name, load in zip(names, loads, strict=True):
                cost.rates.setdefault(name, []).append(load.finish())
                peak = max(map(peak_resident_mib, load.cluster.pids))
                cost.peaks_mib.setdefault(name, []).append(peak)
    log(f"{cost.title}: the history costs {cost.cells()['Cost']}")
    return cost


def measure_costs(options: argparse.Namespace) -> Iterator[Cost]:
    for size in map(int, options.servers):
        for row in WRITES[size]:
            yield measure_cost(row, size, options)


def measure_commands(options: argparse.Namespace) -> Iterator[Result]:
    """Random writes push the filling out of the history. Each command then searches all of it."""
    with scratch_servers(options) as servers:
        tree = Tree(servers, Ironkeeper, 1, options.nodes, options, CHANGING)
        (server,) = tree.cluster.members
        title = f"Resident memory as the history grows to its budget, {tree.nodes:,} nodes"
        memory: list[float] = []
        filled = int(answer(server, "history")["latest"], 16)
        while int(earliest := answer(server, "history")["earliest"]["zxid"], 16) < filled:
            tree.run(workload="write", **PIPELINED, warm_up=0, duration=10, seed=len(memory))
            memory.append(resident_mib(server.pid))
        tree.cluster.wait_until_idle()
        yield Result("history-memory-first", f"{title}: at first", " MiB").add(tree.name, memory[0])
        yield Result("history-memory-last", f"{title}: at last", " MiB").add(tree.name, memory[-1])

        node = answer(server, "history", "/", "--limit", 1)[0]["path"]
        parent = node.rsplit("/", 1)[0]
        commands = {
            "`history` of one node": ("history", node),
            "`inspect --at` of 1,000 nodes": (
                "inspect",
                "tree",
                "--path",
                parent,
                "--at",
                earliest,
            ),
        }
        for title, words in commands.items():
            title = f"{title}, with a full history"
            row = Result(f"history-{words[0]}", title, " s", wanted_at_most=MAX_COMMAND_SECONDS)
            for _ in range(options.rounds):
                began = time.monotonic()
                text(server, *words)
                row.add(tree.name, time.monotonic() - began)
            yield row
