"""What Linux and the JVM tell about a running process."""

import os
import re
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

from harness import wait_until

MIB = 2**20
IDLE_SAMPLE_SECONDS = 0.2
IDLE_CORES = 0.15
# The compactions after a very large fill take long.
LONG_TIMEOUT_SECONDS = 1800


def cpu_seconds(pids: Iterable[int]) -> float:
    ticks = 0
    for pid in pids:
        after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += sum(map(int, after_name[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def wait_until_idle(pids: list[int]) -> None:
    """Lets snapshots and compactions end, so that they do not slow the next measurement."""

    def is_idle() -> bool:
        before = cpu_seconds(pids)
        time.sleep(IDLE_SAMPLE_SECONDS)
        return cpu_seconds(pids) - before < IDLE_CORES * IDLE_SAMPLE_SECONDS

    wait_until(is_idle, "the servers are idle", LONG_TIMEOUT_SECONDS)


def resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmRSS")


def peak_resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmHWM")


def _status_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0]) / 1024


def live_heap_mib(pid: int) -> float:
    """The JVM collects all garbage before it counts."""
    histogram = subprocess.check_output(["jcmd", str(pid), "GC.class_histogram"], text=True)
    return int(re.findall(r"^Total\s+\d+\s+(\d+)", histogram, re.MULTILINE)[0]) / MIB
