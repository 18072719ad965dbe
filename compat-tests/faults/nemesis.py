"""The schedule that deals overlapping faults."""

import time
from collections.abc import Iterator
from random import Random

from faults.cluster import Cluster
from faults.context import Fault, FaultContext
from faults.failures import (
    bridge,
    delay,
    depose_leader,
    isolate_leader,
    kill,
    kill_all,
    one_way,
    packet_loss,
    pause,
    reconfig,
    wipe,
)
from faults.journal import Journal
from faults.maintenance import drain, move_leader, terminate

FAULTS_AT_ONCE = 4
GAP_SECONDS = (0.0, 0.4)
SHORTEST_FAULT_SECONDS = 0.05
CALM_SECONDS = 0.35

DECK: list[Fault] = [
    *(kill, kill, kill_all, wipe, pause, pause, reconfig),
    *(isolate_leader, depose_leader, one_way, bridge, packet_loss, delay),
    *(terminate, move_leader, drain),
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

    def __init__(self, cluster: Cluster, random: Random, journal: Journal) -> None:
        self._cluster = cluster
        self._random = random
        self._journal = journal

    def run(self, seconds: float) -> None:
        """Goes on past that time until every kind of fault has struck."""
        deadline = time.monotonic() + seconds
        leader = self._cluster.recover()
        while True:
            for episode in deal(self._random):
                time.sleep(CALM_SECONDS)
                self._play(episode, leader)
                leader = self._recover(reconfig in episode)
                if time.monotonic() > deadline and len(self._journal.faults) == len(set(DECK)):
                    return

    def _play(self, episode: list[Fault], leader: int) -> None:
        # How much a fault draws depends on who is up, which must not change the schedule.
        context = FaultContext(self._cluster, leader, Random(self._random.random()))
        moments: list[tuple[float, int]] = []
        durations = SHORTEST_FAULT_SECONDS, self._cluster.timing.longest_fault_seconds
        start = 0.0
        for index in range(len(episode)):
            moments += [(start, index), (start + self._random.uniform(*durations), index)]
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
                self._journal.lifted(fault.__name__)

    def _strike(self, fault: Fault, context: FaultContext) -> Iterator[str] | None:
        if not self._cluster.up():
            return None
        struck = fault(context)
        self._journal.struck(fault.__name__, next(struck))
        return struck

    def _recover(self, reconfigured: bool) -> int:
        began = time.monotonic()
        if reconfigured:
            self._cluster.release_java()
            self._cluster.reconfigure(observer=None)
        leader = self._cluster.recover()
        self._journal.recovered(leader, time.monotonic() - began)
        return leader
