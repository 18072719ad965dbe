"""Pipelined load that knows what was acknowledged, and so what must survive a crash."""

import random
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kazoo.client import KazooClient
from kazoo.exceptions import BadVersionError, ConnectionLoss, RolledBackError
from kazoo.interfaces import IAsyncResult

from harness.sessions import kazoo_session
from harness.waiting import TIMEOUT_SECONDS, wait_until

IN_FLIGHT = 32

# Writers slow down this far past their goal, so a slow start does not leave a huge log to catch up.
SPRINT_STEPS = 100
SLOW_STEP_SECONDS = 0.05


class Writer:
    """Sends numbered steps on one session. Step n succeeds only if `root` has version n."""

    def __init__(self, client: KazooClient, root: str) -> None:
        self.client = client
        self.root = client.create(root)
        self.session = client.client_id
        self.ephemeral = client.create(f"{root}-ephemeral", ephemeral=True)
        self.acknowledged = 0
        self.sent = 0

    def payload(self, step: int) -> bytes:
        generator = random.Random(f"{self.root} {step}")
        return generator.randbytes(generator.choice([8, 200, 4_000, 60_000]))

    def send(self, step: int) -> IAsyncResult:
        return self.client.set_async(self.root, self.payload(step), version=step)

    def result(self, reply: IAsyncResult) -> Any:
        return reply.get(timeout=TIMEOUT_SECONDS)

    def write_until(self, stop: threading.Event, slow_from: int) -> None:
        steps: deque[tuple[int, IAsyncResult]] = deque()
        with suppress(ConnectionLoss):
            while not stop.wait(SLOW_STEP_SECONDS if self.sent >= slow_from else 0):
                steps.append((self.sent, self.send(self.sent)))
                self.sent += 1
                while steps and (len(steps) == IN_FLIGHT or steps[0][1].ready()):
                    self.await_reply(*steps.popleft())
        # What kazoo had not yet sent goes to the next server, and may come after a gap.
        for step, reply in steps:
            with suppress(ConnectionLoss, BadVersionError):
                self.await_reply(step, reply)

    def await_reply(self, step: int, reply: IAsyncResult) -> None:
        self.result(reply)
        self.acknowledged = step + 1

    def check_recovery(self) -> None:
        wait_until(lambda: self.client.connected, "the session is resumed")
        # The password changes when an ensemble begins or ceases to key them.
        assert self.client.client_id[0] == self.session[0]
        self.client.sync(self.root)
        assert self.client.exists(self.ephemeral).ephemeralOwner == self.session[0]
        data, stat = self.client.get(self.root)
        assert self.acknowledged <= stat.version <= self.sent
        assert data == self.payload(stat.version - 1)
        self.acknowledged = self.sent = stat.version


class MultiWriter(Writer):
    """Each step also creates a child and deletes an old one, so half a step would show."""

    CHILDREN = 100

    def send(self, step: int) -> IAsyncResult:
        multi = self.client.transaction()
        multi.set_data(self.root, self.payload(step), version=step)
        multi.create(f"{self.root}/{step}", self.payload(step))
        if step >= self.CHILDREN:
            multi.delete(f"{self.root}/{step - self.CHILDREN}")
        return multi.commit_async()

    def result(self, reply: IAsyncResult) -> Any:
        for outcome in super().result(reply):
            if isinstance(outcome, Exception) and not isinstance(outcome, RolledBackError):
                raise outcome

    def check_recovery(self) -> None:
        super().check_recovery()
        steps = range(self.acknowledged)[-self.CHILDREN :]
        assert sorted(map(int, self.client.get_children(self.root))) == list(steps)
        replies = [self.client.get_async(f"{self.root}/{step}") for step in steps]
        children = [reply.get(timeout=TIMEOUT_SECONDS) for reply in replies]
        assert [data for data, _ in children] == [self.payload(step) for step in steps]
        zxids = [stat.czxid for _, stat in children]
        assert zxids == sorted(set(zxids))
        assert zxids[-1] == self.client.exists(self.root).mzxid


@contextmanager
def writers_on(addresses: Sequence[str], count: int = 4) -> Iterator[list[Writer]]:
    """Writers of both sorts, each with a session that may use any of the addresses."""
    # A starting Java can ignore a connection. kazoo gives each address a share of its timeout.
    hosts = ",".join([*addresses] * (10 // len(addresses)))
    with ExitStack() as sessions:
        yield [
            (MultiWriter if number % 2 else Writer)(
                sessions.enter_context(kazoo_session(hosts)), f"/writer-{number}"
            )
            for number in range(count)
        ]


@contextmanager
def under_load(writers: Sequence[Writer], steps: int) -> Iterator[None]:
    """Runs the block once every writer has come `steps` further, and then checks them all.

    Each writes until the block ends or its connection does. The block must leave a server serving.
    """
    stop = threading.Event()
    goals = {writer: writer.acknowledged + steps for writer in writers}
    with ThreadPoolExecutor(len(writers)) as pool:
        runs = [pool.submit(each.write_until, stop, goals[each] + SPRINT_STEPS) for each in writers]
        try:
            wait_until(
                lambda: (
                    any(run.done() for run in runs)
                    or all(writer.acknowledged >= goal for writer, goal in goals.items())
                ),
                "the writers make progress",
            )
            ended_early = any(run.done() for run in runs)
            yield
        finally:
            stop.set()
        for run in runs:
            run.result()
    assert not ended_early, "a writer lost its connection for no reason"
    for writer in writers:
        writer.check_recovery()
