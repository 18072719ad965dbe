"""The workloads of the speed benchmark, and how far ahead of Java each should be."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from benchmark.generator import LONE, PIPELINED, Run
from benchmark.results import PER_SECOND


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    wanted_ratio: float | None
    workload: str
    options: Mapping[str, object]
    # Without one, the figure is the rate.
    percentile: str | None = None
    in_milliseconds: bool = False
    servers: tuple[int, ...] = (1, 3)
    # Whether reads from a server that does no work show the row's limit.
    has_limit: bool = False
    wanted_ratio_on_three: float | None = None
    # In the row's unit.
    wanted_at_most: float | None = None

    def wanted(self, servers: int) -> float | None:
        return (servers == 3 and self.wanted_ratio_on_three) or self.wanted_ratio

    @property
    def unit(self) -> str:
        if self.percentile is None:
            return PER_SECOND
        return " ms" if self.in_milliseconds else " µs"

    def figure(self, run: Run) -> float:
        if self.percentile is None:
            return run.rate
        return run.latency_us(self.percentile) / (1e3 if self.in_milliseconds else 1)


BLOCKING = {"connections": 256, "in_flight": 1}
LARGE = {**PIPELINED, "value_size": 1024, "root": "/large"}

MIXED = Row("mixed", "90% reads, pipelined", 12, "mixed", PIPELINED, has_limit=True)
LONE_WRITE = Row(
    "lone-write", "A lone client's write, median", 1.5, "write", LONE, "p50", has_limit=True
)
OPEN_LOOP = Row("open-loop", "p99.9 in an open loop", 8, "mixed", PIPELINED, "p999", servers=(1,))
LOCK = Row("lock", "Lock hand-offs among 100 clients", 2, "lock", {"connections": 100})
WATCH = Row("watch", "One change reaching all watchers", 2.5, "watch", {}, "p50", True)
BATCH_READ = Row(
    "batch-read", "ClickHouse: a batch of 1,000 reads", None, "batch-read", LONE, "p50"
)
DROP_TABLE = Row(
    "drop-table",
    "ClickHouse: dropping a table of 10,000 nodes",
    None,
    "drop-table",
    LONE,
    "p50",
    True,
)
REMOVE_TREE = replace(
    DROP_TABLE,
    name="remove-tree",
    title="The same in one recursive removal, which Java lacks",
    options={**LONE, "recursive": True},
)
CLICKHOUSE = [BATCH_READ, DROP_TABLE, REMOVE_TREE]
FAILOVER = Row(
    "failover", "From killing the leader to the next write", 5, "failover", {}, "max", True, (3,)
)
SILENT_LEADER = replace(
    FAILOVER,
    name="silent-leader",
    title="From pausing the leader to the next write",
    wanted_at_most=2000,
)
PLANNED_MOVE = replace(
    FAILOVER,
    name="planned-move",
    title="The longest wait in a planned move of the leader",
    wanted_ratio=None,
    wanted_at_most=100,
)
LEADER_CHANGES = [FAILOVER, SILENT_LEADER, PLANNED_MOVE]

# In the order in which they run. The open loop takes its rate from the mixed row, and large
# values stay in the tree.
ROWS = [
    Row("read", "getData, pipelined", 20, "read", PIPELINED, has_limit=True),
    Row("write", "setData, pipelined", 8, "write", PIPELINED, wanted_ratio_on_three=9),
    Row("write-p999", "p99.9 of saturating writes", 4, "write", PIPELINED, "p999"),
    MIXED,
    Row("blocking", "256 blocking clients, 90% reads", 3, "mixed", BLOCKING, has_limit=True),
    Row("lone-read", "A lone client's read, median", 2, "read", LONE, "p50", has_limit=True),
    LONE_WRITE,
    OPEN_LOOP,
    Row("create", "Creates under one parent", 3, "create", PIPELINED),
    Row("create-delete", "Create and delete", 3, "create-delete", PIPELINED),
    Row("multi", "Multis of 10 setData", 5, "multi", PIPELINED),
    LOCK,
    WATCH,
    *CLICKHOUSE,
    Row("large-read", "getData of 1 KB", 3, "read", LARGE),
    Row("large-write", "setData of 1 KB", 4, "write", LARGE),
    *LEADER_CHANGES,
]
