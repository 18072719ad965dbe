"""A tree far larger than the memory that converts it."""

import re
import time
from pathlib import Path

import pytest

from ensemble.client import Client
from harness import Ironkeeper, JavaZooKeeper, wait_until
from migration.conftest import standalone
from migration.tools import inspect, newest, run
from wire.codes import Op

NODES = 5_000_000
LIMIT_KB = 512_000_000 // 1024
MINUTES = 60


class RoomyJava(JavaZooKeeper):
    jvm_options = ("-Xmx6g", "-XX:+UseParallelGC")


@pytest.mark.long
@pytest.mark.timeout(40 * MINUTES)
def test_five_million_nodes_convert_within_the_budget(servers):
    settings = {"forceSync": "no", "snapCount": 2 * NODES, "ironkeeper.cacheSizeMb": 256}
    java = standalone(servers, RoomyJava, settings, {"zookeeper.preAllocSize": 65536}).start()

    def load(workload, nodes):
        options = f"--workload {workload} --nodes {nodes} --connections 4 --warm-up 0 --duration 2"
        root = f"/{workload}"
        run("bench", java.address, *options.split(), "--keep", "--root", root, seconds=20 * MINUTES)

    load("read", NODES)
    java.stop()
    # Java takes a snapshot as it starts, with siblings in the order of their hashes.
    java.launch()
    wait_until(java.mode, "Java has loaded its log", 10 * MINUTES)
    load("write", 50_000)
    expected = java.srvr()
    java.kill()
    snapshot_bytes = newest(java, "snapshot").stat().st_size

    ours, began = servers.succeed(java, Ironkeeper).launch(), time.monotonic()
    wait_until(lambda: ours.crashed or ours.mode(), "the conversion ends", 10 * MINUTES)
    seconds = time.monotonic() - began
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{ours.pid}/status").read_text())[1])
    print(f"{snapshot_bytes:,} bytes of snapshot: {seconds:.0f} s, at most {peak_kb:,} KiB")
    assert peak_kb <= LIMIT_KB and "reading the snapshot: " in ours.log()
    assert (inspect(ours)["zxid"], ours.srvr()["Node count"]) == (
        expected["Zxid"],
        expected["Node count"],
    )
    with Client(ours) as client:
        assert client.do(Op.GET_ALL_CHILDREN_NUMBER, "/read")[0] >= NODES
