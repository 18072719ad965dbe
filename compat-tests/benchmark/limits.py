"""What this machine allows any server: the cost of the network, the generator and the disk."""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmark import generator
from benchmark.generator import Run
from harness.ports import LOOPBACK
from harness.programs import TARGET, built

SYNCS = 2000
RECORD = bytes(200)
QUEUE_DEPTH = 64


def read_from_idle_server(**options: object) -> Run:
    program = built(TARGET / "idle-server", "target/idle-server")
    with socket.create_server((LOOPBACK, 0)) as listener:
        address = f"{LOOPBACK}:{listener.getsockname()[1]}"
        descriptor = listener.fileno()
        with subprocess.Popen([program, str(descriptor)], pass_fds=[descriptor]) as server:
            try:
                reads = {**options, "workload": "read", "nodes": 1}
                return generator.run([address], [server.pid], **reads)
            finally:
                server.kill()


def disk_sync_us(directory: Path) -> float:
    """The median of the cheapest durable append: into blocks that the file already has."""
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.write(RECORD * SYNCS)
        os.fsync(file.fileno())
        file.seek(0)
        times_ns = []
        for _ in range(SYNCS):
            start = time.perf_counter_ns()
            file.write(RECORD)
            os.fdatasync(file.fileno())
            times_ns.append(time.perf_counter_ns() - start)
    return statistics.median(times_ns) / 1e3


def disk_reads_per_second(directory: Path, file_bytes: int, seconds: float) -> float:
    """What fio gets: random reads of 4 KiB, past the page cache, with a deep queue on each core."""
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        options = {
            "name": "reads",
            "filename": "data",
            "size": file_bytes,
            "rw": "randread",
            "bs": "4k",
            "direct": 1,
            "ioengine": "libaio",
            "iodepth": QUEUE_DEPTH,
            "numjobs": os.cpu_count(),
            "group_reporting": 1,
            "time_based": 1,
            "runtime": f"{seconds * 1e3:.0f}ms",
            "output-format": "json",
            "output": "report",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        subprocess.run(["fio", *flags], cwd=scratch, check=True)
        return float(json.loads(Path(scratch, "report").read_text())["jobs"][0]["read"]["iops"])
