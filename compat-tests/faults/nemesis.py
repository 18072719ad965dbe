"""The faults, and the schedule that deals them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from random import Random
from typing import TextIO

from faults.cluster import SYNC_LIMIT_SECONDS, Cluster
from wire.connection import ClosedError

FAULTS_AT_ONCE = 4
GAP_SECONDS = (0.0, 0.4)
DURATION_SECONDS = (0.05, 1.1)
CALM_SECONDS = 0.35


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


# A fault yields a description once it is in force, and is lifted when it goes on.
Fault = Callable[[FaultContext], Iterator[str]]


def kill(context: FaultContext) -> Iterator[str]:
    context.cluster.kill(sid := context.victim())
    yield str(sid)
    context.cluster.launch(sid)


def kill_all(context: FaultContext) -> Iterator[str]:
    running = {sid: each for sid, each in context.cluster.members.items() if each.running}
    for server in running.values():
        server.process.kill()
    context.cluster.kill(*running)
    yield str(list(running))
    context.cluster.launch(*running)


def wipe(context: FaultContext) -> Iterator[str]:
    context.cluster.kill(sid := context.victim())
    context.cluster[sid].wipe()
    yield str(sid)
    context.cluster.launch(sid)


def pause(context: FaultContext) -> Iterator[str]:
    server = context.cluster[sid := context.victim()]
    server.pause()
    yield str(sid)
    if server.paused:
        server.resume()


def isolate_leader(context: FaultContext) -> Iterator[str]:
    with context.sever([context.leader], context.others(context.leader)):
        yield str(context.leader)


def depose_leader(context: FaultContext) -> Iterator[str]:
    """The others see their links reset and elect at once, while the leader only hears silence."""
    reset = f"ip daddr {context.addresses([context.leader])} ip protocol tcp reject with tcp reset"
    with context.rule(context.others(context.leader), "output", reset):
        # No other fault may cut short the time with two leaders.
        time.sleep(SYNC_LIMIT_SECONDS)
        yield str(context.leader)


def one_way(context: FaultContext) -> Iterator[str]:
    others = context.others(sid := context.victim())
    sides = [[sid], others[: context.random.randint(1, len(others))]]
    listeners, speakers = context.random.sample(sides, 2)
    with context.deafen(listeners, speakers):
        yield f"{listeners} cannot hear {speakers}"


def bridge(context: FaultContext) -> Iterator[str]:
    others = context.others(context.random.choice(list(context.cluster.members)))
    left, right = others[::2], others[1::2]
    with context.sever(left, right):
        yield f"between {left} and {right}"


def packet_loss(context: FaultContext) -> Iterator[str]:
    sids = context.random.choice([[context.victim()], list(context.cluster.members)])
    percent = context.random.choice([5, 20, 50])
    with context.rule(sids, "input", f"numgen random mod 100 < {percent} drop"):
        yield f"{percent}% at {sids}"


def reconfig(context: FaultContext) -> Iterator[str]:
    """Takes or returns a member's vote. Lost proposals or ACKs keep that in flight."""
    cluster, sid = context.cluster, context.victim()
    if promotes := context.random.random() < 0.5:
        cluster.reconfigure(observer=sid)
        context.leader = cluster.recover()
    # The version keeps a request that was held up from undoing a later one.
    client, version = cluster.administrator(context.leader)
    followers = context.others(context.leader)
    sides = [[context.leader], followers[context.random.randint(0, len(followers) // 2) :]]
    listeners, speakers = context.random.sample(sides, 2)
    with client, context.deafen(listeners, speakers):
        with suppress(ClosedError):
            client.send(cluster.reconfig(None if promotes else sid, version))
        role = "voter" if promotes else "observer"
        yield f"{sid} to {role}, while {listeners} cannot hear {speakers}"


DECK: list[Fault] = [
    *(kill, kill, kill_all, wipe, pause, pause, reconfig),
    *(isolate_leader, depose_leader, one_way, bridge, packet_loss),
]
OPENERS: set[Fault] = {reconfig, depose_leader}
# A reconfig can leave two voters, of which neither may lose its data.
CLASHES: list[set[Fault]] = [OPENERS, {reconfig, wipe}]


def deal(random: Random) -> list[list[Fault]]:
    """The whole deck, as episodes. A fault that needs a sound ensemble opens its own."""
    while True:
        deck = random.sample(DECK, len(DECK))
        episodes = [deck[at : at + FAULTS_AT_ONCE] for at in range(0, len(deck), FAULTS_AT_ONCE)]
        if not any(clash <= set(episode) for episode in episodes for clash in CLASHES):
            return [sorted(each, key=lambda fault: fault not in OPENERS) for each in episodes]


class Nemesis:
    """Overlaps a few faults, lifts them, and demands that the ensemble recovers."""

    def __init__(self, cluster: Cluster, random: Random, journal: TextIO) -> None:
        self._cluster = cluster
        self._random = random
        self._journal = journal
        self.counts = Counter[str]()
        self.slowest_recovery = 0.0

    def run(self, seconds: float) -> None:
        """Goes on past that time until every kind of fault has struck."""
        deadline = time.monotonic() + seconds
        leader = self._cluster.recover()
        while True:
            for episode in deal(self._random):
                time.sleep(CALM_SECONDS)
                self._play(episode, leader)
                leader = self._recover(reconfig in episode)
                if time.monotonic() > deadline and len(self.counts) == len(set(DECK)):
                    return

    def _play(self, episode: list[Fault], leader: int) -> None:
        # How much a fault draws depends on who is up, which must not change the schedule.
        context = FaultContext(self._cluster, leader, Random(self._random.random()))
        moments: list[tuple[float, int]] = []
        start = 0.0
        for index in range(len(episode)):
            moments += [(start, index), (start + self._random.uniform(*DURATION_SECONDS), index)]
            start += self._random.uniform(*GAP_SECONDS)

        in_force: dict[int, Iterator[str] | None] = {}
        now = 0.0
        for moment, index in sorted(moments):
            time.sleep(moment - now)
            now, fault = moment, episode[index]
            if index not in in_force:
                in_force[index] = self._strike(fault, context)
            elif struck := in_force[index]:
                next(struck, None)
                self._note(f"lifted {fault.__name__}")

    def _strike(self, fault: Fault, context: FaultContext) -> Iterator[str] | None:
        if not self._cluster.up():
            return None
        struck = fault(context)
        self._note(f"{fault.__name__} {next(struck)}")
        self.counts[fault.__name__] += 1
        return struck

    def _recover(self, reconfigured: bool) -> int:
        began = time.monotonic()
        if reconfigured:
            self._cluster.release_java()
            self._cluster.reconfigure(observer=None)
        leader = self._cluster.recover()
        self.slowest_recovery = max(self.slowest_recovery, time.monotonic() - began)
        self._note(f"recovered under {leader}")
        return leader

    def _note(self, text: str) -> None:
        print(datetime.now().time(), text, file=self._journal, flush=True)
