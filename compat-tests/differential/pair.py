"""Two servers in lockstep."""

import re
from collections import deque
from collections.abc import Callable
from typing import Self

from differential.coverage import Coverage
from differential.side import CLOSED, Answer, Side
from wire.connection import Address
from wire.handshake import Hello
from wire.messages import Reply, Request

REMEMBERED_STEPS = 12


class MismatchError(AssertionError):
    """The two servers answered differently."""


class Pair:
    """Does everything on both servers, and raises at the first difference.

    Both must hold the same tree at the start, and have no other clients.
    """

    def __init__(self, reference: Address, subject: Address) -> None:
        self.sides = (Side(reference), Side(subject))
        self.coverage = Coverage()
        self.last_zxid = 0
        self._step = 0
        self._recent: deque[tuple[int, int, object]] = deque(maxlen=REMEMBERED_STEPS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            steps = (f"{step} client {client}: {_show(what)}" for step, client, what in self._recent)
            error.add_note("the last steps:\n  " + "\n  ".join(steps))
        for side in self.sides:
            side.close()

    def open_session(self, client: int, hello: Hello) -> None:
        self._compare(client, hello, lambda side: side.connect(client, hello))

    def resume(self, client: int, *, password: bytes | None = None) -> None:
        action = f"resume with {password or 'the right password'}"
        self._compare(client, action, lambda side: side.resume(client, password=password))

    def await_close(self, client: int) -> None:
        answer = self._compare(client, "await the close", lambda side: side.await_close(client))
        assert answer == [CLOSED]

    def ask(self, client: int, request: Request) -> Reply | None:
        return self.pipeline(client, [request])[0]

    def pipeline(self, client: int, requests: list[Request]) -> list[Reply | None]:
        """The normalized replies; None where both servers closed the connection instead."""
        for side in self.sides:
            side.send(client, requests)
        return [self._receive(client, request) for request in requests]

    def _receive(self, client: int, request: Request) -> Reply | None:
        answer = self._compare(client, request, lambda side: side.receive(client, request))
        if answer == [CLOSED]:
            return None
        *events, reply = answer
        self.coverage.record(request, events, reply)
        self.last_zxid = max(self.last_zxid, reply.zxid)
        return reply

    def _compare(self, client: int, action: object, observe: Callable[[Side], Answer]) -> Answer:
        self._step += 1
        self._recent.append((self._step, client, action))
        expected, actual = map(observe, self.sides)
        if expected != actual:
            raise MismatchError(
                f"step {self._step}, client {client}: {_show(action)}\n"
                f"reference:{_show_answer(expected)}\nsubject:{_show_answer(actual)}"
            )
        return expected


def _show(value: object) -> str:
    return re.sub(r"(b['\"].{40})[^ ]{60,}", r"\1...", repr(value))


def _show_answer(answer: Answer) -> str:
    return "".join(f"\n  {_show(message)}" for message in answer)
