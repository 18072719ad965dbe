"""Waiting for a condition, with a deadline."""

import select
import socket
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Generous, because only a failing test waits this long.
TIMEOUT_SECONDS = 60.0
POLL_SECONDS = 0.02


def wait_until(condition: Callable[[], T | None], what: str, seconds: float = TIMEOUT_SECONDS) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s in vain until {what}")
        time.sleep(POLL_SECONDS)
    return value


def is_readable(stream: socket.socket, seconds: float = 0) -> bool:
    """`select` would fail on the high descriptors that a long run comes to."""
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def holds_for(seconds: float, condition: Callable[[], object]) -> bool:
    """Whether `condition` stays true. Only time can show that something does not happen."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return True
        time.sleep(POLL_SECONDS)
    return False
