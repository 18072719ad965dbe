"""Work on a thread, for as long as a block runs."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event


@contextmanager
def in_background(work: Callable[[Event], None]) -> Iterator[Future[None]]:
    """`work` must return once its event is set, at the block's end. Its error is raised then."""
    is_over = Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, is_over)
        try:
            yield running
        finally:
            is_over.set()
        running.result()
