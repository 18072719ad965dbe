"""What Linux and the JVM tell about a running process."""

import re
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness import wait_until

MIB = 2**20
IDLE_SAMPLE_SECONDS = 0.2
IDLE_CORES = 0.15
# The compactions after a very large fill take long.
LONG_TIMEOUT_SECONDS = 1800


def cpu_seconds(pids: Iterable[int]) -> float:
    return sum(time.clock_gettime(_cpu_clock(pid)) for pid in pids)


def _cpu_clock(pid: int) -> int:
    """What `clock_getcpuclockid` gives, which Python lacks. /proc counts only whole ticks."""
    return ~pid << 3 | 2


def thread_cpu_seconds(pid: int, name: str) -> float:
    """Of the threads with that name."""
    nanoseconds = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # The thread may have ended.
        with suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "comm").read_text().strip() == name:
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def bytes_read_from_disk(pid: int) -> int:
    return _io_bytes(pid, "read_bytes")


def bytes_written_to_disk(pid: int) -> int:
    return _io_bytes(pid, "write_bytes")


def _io_bytes(pid: int, field: str) -> int:
    counts = Path(f"/proc/{pid}/io").read_text()
    return int(re.findall(rf"^{field}: (\d+)", counts, re.MULTILINE)[0])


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


def reset_peak_resident(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def _status_mib(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[0]) / 1024


def live_heap_mib(pid: int) -> float:
    """The JVM collects all garbage before it counts."""
    histogram = subprocess.check_output(["jcmd", str(pid), "GC.class_histogram"], text=True)
    return int(re.findall(r"^Total\s+\d+\s+(\d+)", histogram, re.MULTILINE)[0]) / MIB
