"""Clients that never reconnect, and know the reply and the events that each request must have."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from typing import NamedTuple

from ensemble.client import Client, create, delete, set_data
from harness import Server, wait_until
from wire.codes import Change, Err, Mode, Op
from wire.messages import Request, Stat, request

ROOT = "/pipelines"
PERSISTENT_RECURSIVE = 1
ROUNDS_IN_FLIGHT = 4
VERSIONS_PER_ROUND = 3


class Step(NamedTuple):
    request: Request
    # As `summary` gives it.
    outcome: object
    changes: Sequence[tuple[Change, str]] = ()


def summary(reply) -> object:
    """Of a reply or of one result of a multi: the error, or else the path or the version."""
    if reply.err != Err.OK:
        return Err(reply.err)
    match reply.fields:
        case [*_, Stat(version=version)]:
            return version
        case [str(path)]:
            return path
    return [summary(result) for result in reply.fields]


def steps_of(node: str, number: int) -> list[Step]:
    """One round. A write that is lost, doubled or out of order changes some later outcome."""
    version = number * VERSIONS_PER_ROUND
    child = f"{node}/{number:010}"
    changed, created, deleted = (
        (Change.DATA, node),
        (Change.CREATED, child),
        (Change.DELETED, child),
    )

    def set_at(expected: int) -> Request:
        return request(Op.SET_DATA, node, b"", expected)

    return [
        # It would succeed after the next write.
        Step(set_at(version + 1), Err.BAD_VERSION),
        Step(set_at(version), version + 1, [changed]),
        Step(create(f"{node}/", mode=Mode.PERSISTENT_SEQUENTIAL), child, [created]),
        Step(request(Op.SYNC, node), node),
        Step(
            request(Op.MULTI, set_at(version + 2), delete(child)),
            [Err.BAD_VERSION, Err.RUNTIME_INCONSISTENCY],
        ),
        # No version guards it against being doubled.
        Step(set_data(node, b""), version + 2, [changed]),
        Step(
            request(Op.MULTI, set_at(version + 2), delete(child)),
            [version + 3, []],
            [changed, deleted],
        ),
        Step(request(Op.EXISTS, node, False), version + 3),
    ]


class Pipeline:
    """One connection, which writes under its own node and watches everybody's."""

    def __init__(self, client: Client, node: str) -> None:
        self.client, self.node = client, node
        self.rounds = 0
        self.is_stopping = False
        # The zxid, the change and the path of each event that its writes must cause.
        self.changes: list[tuple[int, Change, str]] = []

    def run(self) -> None:
        in_flight: deque[tuple[int, list[Step]]] = deque()
        last_zxid = 0
        while True:
            while len(in_flight) < ROUNDS_IN_FLIGHT and not self.is_stopping:
                steps = steps_of(self.node, self.rounds + len(in_flight))
                in_flight.append((self.client.last_xid + 1, steps))
                self.client.send(*(step.request for step in steps))
            if not in_flight:
                return
            first_xid, steps = in_flight.popleft()
            for xid, step in enumerate(steps, first_xid):
                reply = self.client.reply()
                assert (reply.xid, summary(reply)) == (xid, step.outcome), f"{step} got {reply}"
                assert reply.zxid >= last_zxid, f"{reply} follows zxid {last_zxid}"
                last_zxid = reply.zxid
                self.changes += [(reply.zxid, *change) for change in step.changes]
            self.rounds += 1

    def assert_has_seen(self, changes: list[tuple[int, Change, str]]) -> None:
        assert self.client.latest(self.node).version == self.rounds * VERSIONS_PER_ROUND
        events = [(event.zxid, event.change, event.path) for event in self.client.events]
        for index, (event, change) in enumerate(zip_longest(events, changes)):
            assert event == change, f"event {index} of {self.node} is {event}, not {change}"


class Load(NamedTuple):
    pipelines: list[Pipeline]
    runs: list[Future]

    def await_progress(self) -> None:
        """Returns once each client has the reply to a request that it has yet to send."""
        goals = {each: each.rounds + ROUNDS_IN_FLIGHT + 1 for each in self.pipelines}

        def has_progressed() -> bool:
            for run in self.runs:
                if run.done():
                    run.result()
            return all(each.rounds >= goal for each, goal in goals.items())

        wait_until(has_progressed, "every client makes progress")


@contextmanager
def pipelines_on(*members: Server) -> Iterator[Load]:
    """A client on each member writes throughout the block. Then their events are checked."""
    with ExitStack() as stack:
        pipelines = [
            Pipeline(stack.enter_context(Client(member)), f"{ROOT}/{number}")
            for number, member in enumerate(members)
        ]
        pipelines[0].client.run(create(ROOT), *(create(each.node) for each in pipelines))
        for each in pipelines:
            each.client.do(Op.SYNC, ROOT)
            each.client.do(Op.ADD_WATCH, ROOT, PERSISTENT_RECURSIVE)
        with ThreadPoolExecutor(len(pipelines)) as pool:
            load = Load(pipelines, [pool.submit(each.run) for each in pipelines])
            try:
                load.await_progress()
                yield load
                load.await_progress()
            finally:
                for each in pipelines:
                    each.is_stopping = True
        for run in load.runs:
            run.result()
        changes = [change for each in pipelines for change in each.changes]
        # The changes of one multi share a zxid, and keep their order.
        changes.sort(key=lambda change: change[0])
        for each in pipelines:
            each.assert_has_seen(changes)
