"""Measures Ironkeeper with large trees and many watches, beside Java ZooKeeper where that fits."""

import argparse
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from benchmark import history, limits, page_cache
from benchmark.clusters import Cluster, heap
from benchmark.files import disk_bytes
from benchmark.generator import LONE, PIPELINED, Generator, Run
from benchmark.options import count, kinds, new_parser, scratch_servers, seconds
from benchmark.processes import (
    MIB,
    bytes_read_from_disk,
    bytes_written_to_disk,
    live_heap_mib,
    resident_mib,
)
from benchmark.results import PER_SECOND, Result, publish
from benchmark.trees import Tree, require_disk_space
from harness import Ironkeeper

TREE_ROWS = ["memory", "reads", "restart"]
ROWS = [*TREE_ROWS, "huge", "watches", history.NAME]

MEMORY_BOUND_MB = 512
COLD_SHARE_OF_DISK = 0.7
# That is 100 s for 50 million nodes.
REBUILT_NODES_PER_SECOND = 500_000
REBUILD_WRITES_PER_BYTE = 1.5
MB_PER_MIB = MIB / 1e6
CACHED_NODES = 10_000
WATCHED_NODES = 100_000
# The restart is also timed with this many times fewer nodes, to show whether it grows.
SMALLER_BY = 10

Define = Callable[..., Result]


def measure_reads(tree: Tree, result: Define, options: argparse.Namespace) -> None:
    """Random reads over the whole tree, which mostly miss our cache, and over a part that fits."""
    (server,) = tree.cluster.members
    cached = {"working_set": min(CACHED_NODES, tree.nodes)}
    seeds = iter(range(2**32))

    def reads(**flags: object) -> Run:
        timing = {"warm_up": options.seconds / 3, "duration": options.seconds}
        return tree.run(workload="read", **timing, seed=next(seeds), **flags)

    def note_rate(name: str, title: str, run: Run, **wanted: float) -> Result:
        return result(name, title, PER_SECOND, **wanted).add(tree.name, run.rate, run)

    def note_cached_latency(name: str, circumstance: str) -> None:
        run = reads(**LONE, **cached)
        for percentile in "p50", "p99":
            title = f"A cached read {circumstance}, {percentile}"
            row = result(f"cached-{name}-{percentile}", title, " µs")
            row.add(tree.name, run.latency_us(percentile))

    def note_cached_latency_beside(name: str, others: str, **flags: object) -> None:
        with tree.start(**PIPELINED, **flags, duration=3600, seed=next(seeds)) as load:
            load.wait_for("Warming up")
            note_cached_latency(name, f"beside {others}")
            load.require_running()

    disk_rates = []

    def note_cold_reads() -> None:
        size = disk_bytes(server.data_dir)
        disk_rates.append(limits.disk_reads_per_second(options.directory, size, options.seconds))
        with page_cache.kept_cold(server) as warm_shares:
            before = bytes_read_from_disk(server.pid)
            run = reads(**PIPELINED)
            each = (bytes_read_from_disk(server.pid) - before) / run.report["requests_with_warm_up"]
            title = "Random reads of the whole tree, cold page cache"
            row = note_rate("cold", title, run, wanted_share=COLD_SHARE_OF_DISK)
            row.limit = statistics.median(disk_rates)
            result("cold-bytes", "Read from the disk for each of those", " B").add(tree.name, each)
            row = result("cold-warmth", "The most of the files in the page cache meanwhile", "%")
            row.add(tree.name, max(warm_shares) * 100)
            note_cached_latency_beside("cold", "random ones, cold page cache")

    if tree.cluster.is_java:
        tree.run(workload="read", **PIPELINED, duration=options.seconds * 3)
    for _ in range(options.rounds):
        note_rate("cached", "Cached reads", reads(**PIPELINED, **cached))
        note_cached_latency("alone", "alone")
        # A busy server is slower whatever it is busy with, so this is the figure to compare with.
        note_cached_latency_beside("busy", "cached ones", **cached)
        page_cache.warm(server.data_dir)
        title = "Random reads of the whole tree, warm page cache"
        note_rate("warm", title, reads(**PIPELINED), wanted_ratio=1)
        note_cached_latency_beside("warm", "random ones, warm page cache")
        # Java reads no files, so the page cache is nothing to it.
        if not tree.cluster.is_java:
            note_cold_reads()


def measure_restarts(tree: Tree, result: Result, options: argparse.Namespace) -> None:
    for number in range(options.rounds):
        result.add(tree.name, tree.crash_and_restart(seed=number))


def compare_trees(options: argparse.Namespace) -> list[Result]:
    """The kinds take turns, since the machine may not hold both."""
    results: dict[str, Result] = {}

    def result(name: str, title: str, unit: str, **wanted: Any) -> Result:
        return results.setdefault(name, Result(name, title, unit, **wanted))

    size = f"{options.nodes:,} nodes"
    for kind in kinds(options):
        with scratch_servers(options) as servers:
            tree = Tree(servers, kind, 1, options.nodes, options)
            result("fill", f"Filling {size}", " s").add(tree.name, tree.fill_seconds)
            if "reads" in options.rows:
                measure_reads(tree, result, options)
            tree.age()
            if "restart" in options.rows:
                row = result("restart", f"Restart after kill -9, {size}", " s", wanted_ratio=10)
                measure_restarts(tree, row, options)
            # Whatever else is selected, the cache has been filled.
            tree.run(workload="read", **PIPELINED, warm_up=0, duration=options.seconds * 2)
            row = result("memory", f"Peak memory, {size}", " MB", wanted_at_most=MEMORY_BOUND_MB)
            row.add(tree.name, tree.peak_mib() * MB_PER_MIB)
            (server,) = tree.cluster.members
            row = result("memory-live", f"Resident memory or Java's live heap, {size}", " MB")
            memory_mib = live_heap_mib if tree.cluster.is_java else resident_mib
            row.add(tree.name, memory_mib(server.pid) * MB_PER_MIB)
    if "restart" in options.rows:
        with scratch_servers(options) as servers:
            tree = Tree(servers, Ironkeeper, 1, max(options.nodes // SMALLER_BY, 1), options)
            tree.age()
            row = result("restart-smaller", f"Restart after kill -9, {tree.nodes:,} nodes", " s")
            measure_restarts(tree, row, options)
    return list(results.values())


def measure_huge_tree(options: argparse.Namespace) -> Iterator[Result]:
    """Three of our servers, alone: Java would need a heap of tens of gigabytes for each."""

    def result(
        name: str, title: str, unit: str, figure: float, most: float | None = None
    ) -> Result:
        title = f"{title}, {options.huge_nodes:,} nodes"
        row = Result(f"huge-{name}", title, unit, servers=3, wanted_at_most=most)
        return row.add("ironkeeper", figure)

    with scratch_servers(options) as servers:
        tree = Tree(servers, Ironkeeper, 3, options.huge_nodes, options)
        yield result("fill", "Filling", " s", tree.fill_seconds)
        yield result("restart", "Restart of all after kill -9", " s", tree.crash_and_restart(0))

        tree.peak_mib()
        gap_ms = tree.cluster.fail_over(**tree.flags).latency_us("max") / 1e3
        yield result("failover", "From killing the leader to the next write", " ms", gap_ms)
        tree.restart()

        tree.peak_mib()
        follower = tree.cluster.followers_first()[0]
        follower.kill()
        follower.wipe()
        wanted_seconds = options.huge_nodes / REBUILT_NODES_PER_SECOND
        yield result(
            "rebuild", "Rebuilding an empty follower", " s", tree.restart(), wanted_seconds
        )
        # The follower is idle by now, so its compactions count. Of the members' trees, the
        # smallest has the least that is obsolete.
        tree_bytes = min(disk_bytes(member.data_dir) for member in tree.cluster.members)
        written = bytes_written_to_disk(follower.pid) / tree_bytes
        title = "What that follower writes, in sizes of the tree"
        yield result("rebuild-writes", title, "×", written, REBUILD_WRITES_PER_BYTE)

        peak_mb = tree.peak_mib() * MB_PER_MIB
        yield result("memory", "Peak memory of any server", " MB", peak_mb, MEMORY_BOUND_MB)


def compare_watches(options: argparse.Namespace) -> list[Result]:
    """Sets our resident memory against Java's live heap, which is far less than its resident."""
    each = max(options.watches // options.sessions, 1)
    what = f"{options.sessions:,} sessions with {each * options.sessions:,} watches"
    added = Result("watches", f"Memory for {what}", " MB", wanted_ratio=3)
    whole = Result("watches-whole", "The same, with the server and its tree", " MB")
    nodes = max(min(WATCHED_NODES, options.watches), each)
    for kind in kinds(options):
        with scratch_servers(options) as servers:
            cluster = Cluster(servers, kind, 1, heap(options.java_heap))
            (server,) = cluster.members
            memory_mib = live_heap_mib if cluster.is_java else resident_mib
            cluster.run(workload="read", nodes=nodes, warm_up=0, duration=1)
            cluster.wait_until_idle()
            before = memory_mib(server.pid)
            flags = {"connections": options.sessions, "watches": each, "nodes": nodes}
            with Generator(cluster.addresses, workload="hold", duration=3600, **flags) as holder:
                holder.wait_for("Holding")
                cluster.wait_until_idle()
                after = memory_mib(server.pid)
                if (held := int(server.mntr()["zk_watch_count"])) != each * options.sessions:
                    raise RuntimeError(f"{cluster.name} holds {held} watches")
            added.add(cluster.name, (after - before) * MB_PER_MIB)
            whole.add(cluster.name, after * MB_PER_MIB)
    return [added, whole]


def measure(options: argparse.Namespace) -> Iterator[Result]:
    if "huge" in options.rows:
        # Rather now than after the other rows.
        require_disk_space(options, 3 * options.huge_nodes)
    if set(TREE_ROWS) & set(options.rows):
        yield from compare_trees(options)
    if "watches" in options.rows:
        yield from compare_watches(options)
    if history.NAME in options.rows:
        yield from history.measure_commands(options)
    if "huge" in options.rows:
        yield from measure_huge_tree(options)


def main() -> None:
    parser = new_parser("bench-scale", __doc__, ROWS)
    add = parser.add_argument
    add("--seconds", type=seconds, default=3, help="length of each measurement of reads")
    add("--nodes", type=count, default=5_000_000, help=f"for {', '.join(TREE_ROWS)}, history")
    add("--huge-nodes", type=count, default=50_000_000, help="for huge")
    add("--cache-mb", type=count, default=256, help="ironkeeper.cacheSizeMb for those trees")
    add("--sessions", type=count, default=10_000, help="for watches")
    add("--watches", type=count, default=1_000_000, help="in all sessions together")
    options = parser.parse_args()
    method = (
        f"Nodes hold 100 bytes, and ironkeeper.cacheSizeMb is {options.cache_mb}. Reads and "
        f"restarts of one server are medians of {options.rounds} rounds. For watches, Java's "
        "figure is its live heap; other memory is resident memory unless its row says otherwise. "
        f"The limit of cold reads is what fio gets, with {limits.QUEUE_DEPTH} reads of 4 KiB in "
        "flight for each core."
    )
    publish(measure(options), method, options.json)


if __name__ == "__main__":
    main()
