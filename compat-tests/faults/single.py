"""One fault at a time, which the clients of the other members must not notice."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random

from faults.clients import Clients
from faults.cluster import Cluster
from faults.context import FaultContext
from faults.journal import Journal
from faults.maintenance import run_command, stop
from harness import Server, wait_until

# Twice the silence after which a member suspects its leader.
BAD_LINK_SECONDS = 1.5
# More than the slack that the checker of cut-off members allows.
PAST_SYNC_LIMIT_SECONDS = 1.0


class SingleFaults:
    """Each fault is a method that harms one member, and returns when it has lifted the harm."""

    def __init__(
        self, cluster: Cluster, random: Random, journal: Journal, clients: Clients
    ) -> None:
        self._cluster = cluster
        self._random = random
        self._journal = journal
        self._clients = clients
        self._context = FaultContext(cluster, cluster.recover(), random)

    def run(self, seconds: float) -> None:
        """Goes on past that time until every kind of fault has struck."""
        deadline = time.monotonic() + seconds
        deck: list[Callable[[], None]] = [
            *(self.kill_leader, self.terminate_leader, self.pause_leader, self.isolate_leader),
            *(self.move_leader, self.drain_leader),
            *(self.pause_follower, self.isolate_follower, self.deafen_follower),
            *(self.delay_follower, self.lossy_follower),
        ]
        self._clients.settle()
        while True:
            for fault in self._random.sample(deck, len(deck)):
                fault()
                if time.monotonic() > deadline and len(self._journal.faults) == len(deck):
                    return

    def kill_leader(self) -> None:
        with self._at_leader("kill_leader") as sid:
            self._cluster.kill(sid)
            self._cluster.leader()
            self._cluster.launch(sid)

    def terminate_leader(self) -> None:
        with self._at_leader("terminate_leader") as sid:
            stop(self._cluster[sid])
            self._cluster.leader()
            self._cluster.launch(sid)

    def pause_leader(self) -> None:
        with self._at_leader("pause_leader") as sid:
            self._cluster[sid].pause()
            self._await_successor(sid)
            self._cluster[sid].resume()

    def isolate_leader(self) -> None:
        with self._at_leader("isolate_leader") as sid:
            self._cut_off(sid)

    def move_leader(self) -> None:
        old = self._context.leader
        successor = self._context.others(old)[0]
        server = self._random.choice(list(self._cluster.members.values()))
        with self._striking("move_leader", f"from {old} to {successor}", harmed=None):
            _insist(server, "move-leader", "--to", str(successor))
        assert self._context.leader == successor, (
            f"{self._context.leader} leads, and not {successor}"
        )

    def drain_leader(self) -> None:
        with self._at_leader("drain_leader") as sid:
            _insist(self._cluster[sid], "drain", "--over", "1")
            self._await_successor(sid)
            _insist(self._cluster[sid], "drain", "--undo")

    def pause_follower(self) -> None:
        with self._at_follower("pause_follower") as sid:
            self._cluster[sid].pause()
            time.sleep(BAD_LINK_SECONDS)
            self._cluster[sid].resume()

    def isolate_follower(self) -> None:
        with self._at_follower("isolate_follower") as sid:
            self._cut_off(sid)

    def deafen_follower(self) -> None:
        """The follower misses only its leader, and can ask the others for an election."""
        context = self._context
        with self._at_follower("deafen_follower") as sid, context.deafen([sid], [context.leader]):
            time.sleep(BAD_LINK_SECONDS)

    def delay_follower(self) -> None:
        context, seconds = self._context, self._random.choice([0.1, 0.4, 1.0])
        with (
            self._at_follower("delay_follower") as sid,
            context.slow_down([sid], [context.leader], seconds),
        ):
            time.sleep(BAD_LINK_SECONDS)

    def lossy_follower(self) -> None:
        context = self._context
        loss = f"ip saddr {context.addresses([context.leader])} numgen random mod 2 == 0 drop"
        with self._at_follower("lossy_follower") as sid, context.rule([sid], "input", loss):
            time.sleep(BAD_LINK_SECONDS)

    def _cut_off(self, sid: int) -> None:
        with (
            self._context.sever([sid], self._context.others(sid)),
            self._clients.period("cut off", [sid]),
        ):
            time.sleep(self._cluster.timing.sync_limit_seconds + PAST_SYNC_LIMIT_SECONDS)

    def _await_successor(self, leader: int) -> None:
        others = [self._cluster[sid] for sid in self._cluster.members if sid != leader]
        wait_until(lambda: any(each.mode() == "leader" for each in others), "another member leads")

    @contextmanager
    def _at_leader(self, fault: str) -> Iterator[int]:
        sid = self._context.leader
        with self._striking(fault, str(sid), harmed=sid):
            yield sid

    @contextmanager
    def _at_follower(self, fault: str) -> Iterator[int]:
        sid = self._context.others(self._context.leader)[0]
        with self._clients.period("led"), self._striking(fault, str(sid), harmed=sid):
            # These writes show the epoch from before the fault.
            self._clients.settle()
            yield sid

    @contextmanager
    def _striking(self, fault: str, description: str, harmed: int | None) -> Iterator[None]:
        """The period lasts until all is well again: a member's return must disturb nobody."""
        spared = [sid for sid in self._cluster.members if sid != harmed]
        with self._clients.period("spared", spared):
            self._journal.struck(fault, description)
            yield
            self._journal.lifted(fault)
            began = time.monotonic()
            self._cluster.recover()
            self._clients.settle()
            # Only now has a deposed leader certainly stopped claiming to lead.
            self._context.leader = self._cluster.leader()
            self._journal.recovered(self._context.leader, time.monotonic() - began)


def _insist(server: Server, command: str, *options: str) -> None:
    """Under load a successor may lag for a moment, so a refusal is not yet a failure."""
    errors: list[str] = []

    def is_done() -> bool:
        if error := run_command(server, command, *options):
            errors.append(error)
        return not error

    try:
        wait_until(is_done, f"{command} is done on {server.address}")
    except TimeoutError as timeout:
        timeout.add_note(errors[-1])
        raise
