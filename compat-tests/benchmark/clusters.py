"""One server or an ensemble, of either kind, set up as an operator would."""

import time
from collections.abc import Sequence

from benchmark import generator, processes
from benchmark.generator import LONE, Generator, Run
from harness import Ensemble, JavaZooKeeper, Server, Servers, wait_until
from harness.servers import Settings

# All clients come from one address.
SETTINGS = {"maxClientCnxns": 0}
# Those of ZooKeeper's sample configuration, in place of the tests' short ones.
TIMING = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5, "maxSessionTimeout": None}

WRITING_BEFORE_KILL_SECONDS = 0.5


def heap(size: str) -> Sequence[str]:
    return f"-Xms{size}", f"-Xmx{size}"


class Cluster:
    """Both kinds sync every write, as they do by default."""

    def __init__(
        self,
        servers: Servers,
        kind: type[Server],
        size: int,
        jvm_options: Sequence[str],
        settings: Settings | None = None,
        properties: Settings | None = None,
    ) -> None:
        self.is_java = kind is JavaZooKeeper
        self.name = "java" if self.is_java else "ironkeeper"
        settings = {**SETTINGS, **(settings or {})}
        if size == 1:
            self.members = [servers.create(kind, settings, properties)]
        else:
            ensemble = Ensemble(servers, [kind] * size, {**TIMING, **settings}, properties)
            self.members = list(ensemble.members.values())
        for member in self.members:
            if isinstance(member, JavaZooKeeper):
                member.jvm_options = jvm_options
        self.start()

    @property
    def addresses(self) -> list[str]:
        return [member.address for member in self.members]

    @property
    def pids(self) -> list[int]:
        return [member.pid for member in self.members]

    def start(self) -> None:
        """Starts the members that are down, and returns once all serve."""
        for member in self.members:
            if not member.running:
                member.launch()

        def all_serve() -> bool:
            for member in self.members:
                if not member.running:
                    raise RuntimeError(f"a server exited with {member.wait()}")
            return all(member.mode() for member in self.members)

        wait_until(all_serve, "all servers serve", processes.LONG_TIMEOUT_SECONDS)

    def followers_first(self) -> list[Server]:
        return sorted(self.members, key=lambda member: member.mode() != "follower")

    def wait_until_idle(self) -> None:
        processes.wait_until_idle(self.pids)

    def run(self, **options: object) -> Run:
        """Clients take the servers in turn, so a lone client of an ensemble is on a follower."""
        addresses = [member.address for member in self.followers_first()]
        return generator.run(addresses, self.pids, **options)

    def fail_over(self, **options: object) -> Run:
        """Kills the leader under a lone writer, and leaves it down."""
        members = self.followers_first()
        addresses = [member.address for member in members]
        with Generator(addresses, workload="failover", duration=60, **LONE, **options) as writer:
            writer.wait_for("Writing until")
            time.sleep(WRITING_BEFORE_KILL_SECONDS)
            writer.require_running()
            members[-1].kill()
            return Run(writer.report())
