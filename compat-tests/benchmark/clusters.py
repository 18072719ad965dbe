"""One server or an ensemble, of either kind, set up as an operator would."""

import time
from collections.abc import Callable, Sequence

from benchmark import generator, processes
from benchmark.bystander.probe import Bystanders
from benchmark.generator import LONE, Generator, Run
from harness import Ensemble, JavaZooKeeper, Server, Servers, wait_until
from harness.ensembles import USUAL_TIMING, await_keyed_passwords
from harness.maintenance import move_leader
from harness.servers import Settings
from harness.waiting import TIMEOUT_SECONDS

# All clients come from one address.
SETTINGS = {"maxClientCnxns": 0}
# In place of the tests' short ticks and long sessions.
TIMING = {**USUAL_TIMING, "maxSessionTimeout": None}

WRITING_BEFORE_CHANGE_SECONDS = 0.5
# Long enough for the old leader to join the new one, which may hold up requests too.
WRITING_AFTER_MOVE_SECONDS = 1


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

    def fail_over(self, fault: Callable[[Server], None] = Server.kill, /, **options: object) -> Run:
        """Kills or pauses the leader under a lone writer on a follower, and leaves it down."""
        *followers, leader = self._settled_members()
        addresses = [member.address for member in followers]
        with Generator(addresses, workload="failover", duration=60, **LONE, **options) as writer:
            writer.wait_for("Writing until")
            time.sleep(WRITING_BEFORE_CHANGE_SECONDS)
            writer.require_running()
            fault(leader)
            report = writer.report()
        leader.kill()
        return Run(report)

    def longest_wait_in_a_move(self) -> float:
        """In seconds, among clients of the followers. Java can only be stopped, and stays down."""
        *followers, leader = self._settled_members()
        with Bystanders(followers) as bystanders:
            if self.is_java:
                leader.stop()
            else:
                move_leader(leader)
            wait_until(lambda: "leader" in map(Server.mode, followers), "a follower leads")
            time.sleep(WRITING_AFTER_MOVE_SECONDS)
            waits = bystanders.finish(TIMEOUT_SECONDS)
        return max(each.longest_seconds for each in waits)

    def settle(self) -> None:
        """Waits until the members have no more cause to close a client."""
        if not self.is_java:
            await_keyed_passwords(self.members)

    def _settled_members(self) -> list[Server]:
        self.settle()
        return self.followers_first()
