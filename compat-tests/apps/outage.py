"""Killing the ensemble's leader at the worst moment."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ensemble.client import Client
from harness import Ensemble
from wire.codes import Op

PERSISTENT_RECURSIVE = 1


def connect_string(ensemble: Ensemble) -> str:
    return ",".join(server.address for server in ensemble.members.values())


@contextmanager
def leader_dies(ensemble: Ensemble, path: str) -> Iterator[None]:
    """Kills the leader as soon as it commits a write at or under `path`, which must happen.

    The application then has its next writes in flight, and may lack the reply to that one.
    The block runs on with two members, and the third comes back after it.
    """
    sid = ensemble.leader()

    def kill_at_first_event() -> None:
        watcher.receive()
        ensemble.kill(sid)

    with Client(ensemble[sid]) as watcher, ThreadPoolExecutor(1) as pool:
        watcher.do(Op.ADD_WATCH, path, PERSISTENT_RECURSIVE)
        killed = pool.submit(kill_at_first_event)
        try:
            yield
        finally:
            killed.result()
            ensemble.leader()
            ensemble.start(sid)
