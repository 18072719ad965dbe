"""Writes of every sort, spread over the tree, so that a snapshot taken meanwhile is fuzzy."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from differential.values import QUOTA_ROOT
from ensemble.client import Client, create, delete, set_data
from harness import Server, wait_until
from harness.background import in_background
from wire.codes import ANY_VERSION, OPEN_ACL, Acl, Err, Mode, Op, Perm
from wire.messages import Request, request

FOLDERS = [f"/folder-{number}" for number in range(16)]
DAY_MS = 86_400_000


class Churn:
    """Each step makes a subtree, with a quota on it, and removes most of an older one."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._steps = 0
        with Client(server) as client:
            client.run(*map(create, FOLDERS), *(create(QUOTA_ROOT + each) for each in FOLDERS))

    def add_ballast(self) -> None:
        """Adds more than socket buffers hold, so that sending the tree takes a while."""
        paths = [f"{folder}/ballast-{number}" for folder in FOLDERS for number in range(50)]
        with Client(self._server) as client:
            client.run(*(create(path, path.encode() * 600) for path in paths))

    def run(self, steps: int) -> None:
        """Takes the steps on one session, and ends it every other time."""
        with Client(self._server) as client:
            numbers = range(self._steps, self._steps + steps)
            client.run(*(each for number in numbers for each in _step(number)))
            assert client.error_of(create(FOLDERS[0])) == Err.NODE_EXISTS
            client.ask(Op.MULTI, create("/rolled-back"), delete("/missing"))
            if self._steps // steps % 2:
                client.do(Op.CLOSE_SESSION)
        self._steps += steps

    @contextmanager
    def running(self) -> Iterator[None]:
        """Writes without a break from before the block until after it."""

        def run_until(stop: Event) -> None:
            while not stop.is_set():
                self.run(8)

        before = self._steps
        with in_background(run_until) as task:
            wait_until(lambda: task.done() or self._steps > before, "the writes begin")
            yield


def _step(number: int) -> list[Request]:
    return _grow(number) + (_prune(number - len(FOLDERS)) if number >= len(FOLDERS) else [])


def _home(number: int) -> str:
    return f"{FOLDERS[number % len(FOLDERS)]}/é-{number}"


def _new_acl(name: str) -> Acl:
    return [*OPEN_ACL, (Perm.READ, "digest", f"{name}:hash")]


def _grow(number: int) -> list[Request]:
    home, folder = _home(number), FOLDERS[number % len(FOLDERS)]
    quota = QUOTA_ROOT + home
    return [
        create(home, None, acl=_new_acl(f"first-{number}")),
        request(
            Op.MULTI,
            create(quota),
            create(f"{quota}/zookeeper_limits", b"count=100,bytes=-1"),
            create(f"{quota}/zookeeper_stats", b"count=0,bytes=0"),
        ),
        request(
            Op.MULTI,
            request(Op.CHECK, home, 0),
            create(f"{home}/container", mode=Mode.CONTAINER),
            request(Op.CREATE2, f"{home}/container/child", b"data", OPEN_ACL, Mode.PERSISTENT),
            set_data(FOLDERS[(number + 7) % len(FOLDERS)], home.encode()),
        ),
        request(Op.CREATE_TTL, f"{home}/ttl", b"ttl", OPEN_ACL, Mode.TTL, DAY_MS),
        create(f"{folder}/ephemeral-", mode=Mode.EPHEMERAL_SEQUENTIAL),
        set_data(home, b"x" * (number % 100)),
        request(Op.SET_ACL, folder, _new_acl(f"second-{number}"), ANY_VERSION),
    ]


def _prune(number: int) -> list[Request]:
    home = _home(number)
    quota = QUOTA_ROOT + home
    if number % 10 == 0:
        return [delete(f"{home}/ttl")]
    return [
        request(Op.MULTI, delete(f"{home}/container/child"), delete(f"{home}/container")),
        *map(delete, [f"{quota}/zookeeper_limits", f"{quota}/zookeeper_stats", quota]),
        *map(delete, [f"{home}/ttl", home]),
    ]
