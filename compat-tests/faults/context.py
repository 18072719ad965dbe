"""What a fault is, and the ways in which it can reach the members."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from random import Random

from faults.cluster import Cluster
from faults.delay import delaying


@dataclass
class FaultContext:
    """What a fault has to go by. The leader is the one that led before the episode."""

    cluster: Cluster
    leader: int
    random: Random

    def victim(self) -> int:
        """A member that is up, and as often as not the leader."""
        up = list(self.cluster.up())
        if self.leader in up and self.random.random() < 0.5:
            return self.leader
        return self.random.choice(up)

    def others(self, sid: int) -> list[int]:
        others = [other for other in self.cluster.members if other != sid]
        return self.random.sample(others, len(others))

    def addresses(self, sids: Iterable[int]) -> str:
        return "{" + ", ".join(self.cluster.hosts[sid].address for sid in sids) + "}"

    @contextmanager
    def rule(self, sids: Iterable[int], hook: str, rule: str) -> Iterator[None]:
        with ExitStack() as rules:
            for sid in sids:
                rules.enter_context(self.cluster.hosts[sid].filtering(hook=hook, rule=rule))
            yield

    @contextmanager
    def deafen(self, listeners: list[int], speakers: list[int]) -> Iterator[None]:
        with self.rule(listeners, "input", f"ip saddr {self.addresses(speakers)} drop"):
            yield

    @contextmanager
    def sever(self, left: list[int], right: list[int]) -> Iterator[None]:
        with self.deafen(left, right), self.deafen(right, left):
            yield

    @contextmanager
    def slow_down(self, left: list[int], right: list[int], seconds: float) -> Iterator[None]:
        """Delays the packets in both directions."""
        hosts = self.cluster.hosts
        with ExitStack() as delays:
            for listeners, speakers in (left, right), (right, left):
                senders = [hosts[sid] for sid in speakers]
                for sid in listeners:
                    delays.enter_context(delaying(hosts[sid], senders, seconds))
            yield


# A fault yields a description once it is in force, and is lifted when it goes on.
Fault = Callable[[FaultContext], Iterator[str]]
