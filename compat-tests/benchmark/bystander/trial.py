"""Runs one case on new servers, beside bystanders, within a bounded time."""

import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Self, TypeVar

from benchmark import processes
from benchmark.bystander.cases import Case
from benchmark.bystander.clients import HELLO, Clients
from benchmark.bystander.probe import Bystanders
from benchmark.clusters import Cluster
from benchmark.files import disk_bytes
from benchmark.processes import MIB
from harness import Ironkeeper, JavaZooKeeper, Server, Servers
from harness.servers import Settings
from wire.connection import ClosedError

T = TypeVar("T")

SETTINGS = {"maxSessionTimeout": HELLO.timeout_ms}
# Java logs a closing session's ephemerals in one transaction, and must be able to read that.
JAVA_PROPERTIES = {"jute.maxbuffer": 64 * MIB}

SET_UP_SECONDS = 100
SAMPLE_SECONDS = 0.1
# For the bystanders' last round trip, which may have to outlast an election.
LAST_ROUND_TRIP_SECONDS = 10


@dataclass
class Outcome:
    # What kept the load, or a bystander, from finishing.
    failure: str | None
    # How many requests got each error code.
    refusals: dict[int, int]
    # The longest round trips of any bystander.
    read_seconds: float
    write_seconds: float
    # The most CPU time that a server spent during one round trip.
    cpu_seconds_in_a_read: float
    cpu_seconds_in_a_write: float
    elections: int
    others_closed: int
    # Of the server that spent or held the most.
    cpu_seconds: float
    peak_resident_mib: float
    # Of the leader.
    peak_disk_mib: float


class Trial:
    """The servers of one case. The end of the `with` block kills them, which ends the load."""

    def __init__(
        self,
        servers: Servers,
        kind: type[Server],
        members: int,
        case: Case,
        jvm_options: Sequence[str] = (),
        properties: Settings | None = None,
    ) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        settings = {**SETTINGS, **(case.settings if issubclass(kind, Ironkeeper) else {})}
        properties = {**(JAVA_PROPERTIES if kind is JavaZooKeeper else {}), **(properties or {})}
        self.case = case
        self.cluster = Cluster(servers, kind, members, jvm_options, settings, properties)
        self.clients = Clients(self.cluster)
        self._pool = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.cluster.members:
            member.kill()
        self._pool.shutdown()
        self.clients.close()

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        return self._pool.submit(work)

    def set_up(self) -> Callable[[], None]:
        """Returns the case's load."""
        setting_up = self.in_background(lambda: self.case.scenario(self.clients, self.case.size))
        return setting_up.result(SET_UP_SECONDS)

    def measure(self, load: Callable[[], None]) -> Outcome:
        clients, pids = self.clients, self.cluster.pids
        # One that is idle, and watches nothing.
        clients.others(1)
        self.cluster.wait_until_idle()
        with Bystanders(clients.members_with_bystanders) as bystanders:
            for pid in pids:
                processes.reset_peak_resident(pid)
            before = {pid: processes.cpu_seconds([pid]) for pid in pids}
            loading = self.in_background(load)
            peak_disk_bytes = self._watch_disk(loading)
            failure = self._failure(loading)
            waits = bystanders.finish(LAST_ROUND_TRIP_SECONDS)
        if any(each.is_unanswered for each in waits):
            failure = failure or "a bystander got no answer"
        reads = [each for each in waits if not each.is_write]
        writes = [each for each in waits if each.is_write]
        running = [member.pid for member in self.cluster.members if member.running]
        spent = [processes.cpu_seconds([pid]) - before[pid] for pid in running]
        return Outcome(
            failure=failure if running == pids else "a server exited",
            refusals=dict(clients.refusals),
            read_seconds=max(each.longest_seconds for each in reads),
            write_seconds=max(each.longest_seconds for each in writes),
            cpu_seconds_in_a_read=max(each.most_cpu_seconds for each in reads),
            cpu_seconds_in_a_write=max(each.most_cpu_seconds for each in writes),
            elections=max(each.elections for each in waits),
            others_closed=clients.count_others_closed() + sum(each.times_closed for each in waits),
            cpu_seconds=max(spent, default=0),
            peak_resident_mib=max(map(processes.peak_resident_mib, running), default=0),
            peak_disk_mib=peak_disk_bytes / MIB,
        )

    def _watch_disk(self, loading: Future[None]) -> int:
        """Returns the peak size of the leader's files, once the load or the patience has ended."""
        deadline, peak = time.monotonic() + self.case.patience_seconds, 0
        while True:
            is_done = bool(wait([loading], SAMPLE_SECONDS).done)
            peak = max(peak, disk_bytes(self.clients.members[-1].directory))
            if is_done or time.monotonic() > deadline:
                return peak

    def _failure(self, loading: Future[None]) -> str | None:
        if not loading.done():
            return f"unfinished after {self.case.patience_seconds:g} s"
        error = loading.exception()
        if isinstance(error, ClosedError):
            return "the load's connection was closed"
        return None if error is None else (str(error) or repr(error)).splitlines()[0]
