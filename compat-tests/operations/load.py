"""Load in the background, for as long as a test looks at it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import Event

from harness.background import in_background

PAUSE_SECONDS = 0.02
MAX_ROUNDS = 20_000


def repeating(work: Callable[[int], object]) -> AbstractContextManager[object]:
    """Calls `work` with 0, 1, 2 and so on, and pauses in between to spare the machine."""

    def repeat(is_over: Event) -> None:
        for number in range(MAX_ROUNDS):
            work(number)
            if is_over.wait(PAUSE_SECONDS):
                return

    return in_background(repeat)
