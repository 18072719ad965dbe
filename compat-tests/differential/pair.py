"""Two servers in lockstep."""

import re
from collections import deque
from collections.abc import Callable
from typing import Self, TypeVar

from differential.coverage import Coverage
from differential.side import Side
from wire.codes import Op
from wire.connection import Address
from wire.handshake import ConnectRequest
from wire.messages import Reply, Request

T = TypeVar("T")
REMEMBERED_STEPS = 12


class MismatchError(AssertionError):
    """The two servers answered differently."""


class Pair:
    """Does everything on both servers, and raises at the first difference.

    Both must hold the same tree at the start, and have no other clients.
    """

    def __init__(
        self,
        reference: Address,
        subject: Address,
        await_leader: Callable[[], None] | None,
        logs_resumptions: bool,
    ) -> None:
        self.sides = (Side(reference), Side(subject, logs_resumptions))
        self.coverage = Coverage()
        self.last_zxid = 0
        self.has_quotas = False
        self._await_leader = await_leader
        self._step = 0
        self._recent: deque[tuple[int, int, object]] = deque(maxlen=REMEMBERED_STEPS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            steps = (
                f"{step} client {client}: {_show(what)}" for step, client, what in self._recent
            )
            error.add_note("the last steps:\n  " + "\n  ".join(steps))
        for side in self.sides:
            side.close()

    def open_session(self, client: int, hello: ConnectRequest) -> None:
        self._compare(client, hello, lambda side: side.connect(client, hello))

    def resume(self, client: int, *, password: bytes | None = None) -> None:
        action = "resume with a wrong password" if password else "resume"
        self._compare(client, action, lambda side: side.resume(client, password=password))

    def await_close(self, client: int) -> None:
        assert self._compare(client, "await the close", lambda side: side.ends(client))

    def ask(self, client: int, request: Request) -> Reply:
        return self.pipeline(client, [request])[0]

    def pipeline(self, client: int, requests: list[Request]) -> list[Reply]:
        """Send all the requests before reading, and return the normalized replies."""
        for side in self.sides:
            side.send(client, requests)
        return [self._receive(client, request) for request in requests]

    def _receive(self, client: int, request: Request) -> Reply:
        events, reply = self._compare(client, request, lambda side: side.receive(client, request))
        self.coverage.record(request, events, reply)
        may_change_quota = self.has_quotas and reply.zxid > self.last_zxid
        self.last_zxid = max(self.last_zxid, reply.zxid)
        if (request.op == Op.SET_ACL or may_change_quota) and self._await_leader:
            self._await_leader()
        return reply

    def _compare(self, client: int, action: object, observe: Callable[[Side], T]) -> T:
        self._step += 1
        self._recent.append((self._step, client, action))
        expected, actual = map(observe, self.sides)
        if expected != actual:
            raise MismatchError(
                f"step {self._step}, client {client}: {_show(action)}\n"
                f"reference: {_show(expected)}\nsubject:   {_show(actual)}"
            )
        return expected


def _show(value: object) -> str:
    """Long data and long names are cut short."""
    return re.sub(r"(b['\"].{40})[^ ]{60,}|(\w{8})\w{60,}", r"\1\2...", repr(value))
