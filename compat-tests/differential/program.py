"""One seeded story of several clients, which leaves the tree as empty as it found it."""

import os
from collections.abc import Callable
from itertools import count

from differential import values
from differential.known_tree import KnownTree, child_of
from differential.pair import Pair
from differential.requests import Requests, Rng
from wire.codes import ANY_VERSION, OPEN_ACL, Err, Op
from wire.connection import Address
from wire.handshake import ConnectRequest
from wire.messages import Request, request

CLIENTS = range(4)
AUDITOR = len(CLIENTS)
STEPS = 1000
SESSION_TIMEOUT_MS = 120_000

# What both servers must be started with. The reaper never runs, since it follows a clock.
CONFIG = {"maxSessionTimeout": SESSION_TIMEOUT_MS, "maxClientCnxns": 0}
PROPERTIES = {
    "zookeeper.DigestAuthenticationProvider.superDigest": values.digest_of(values.SUPER_CREDENTIAL),
    "zookeeper.enforceQuota": "true",
    "zookeeper.extendedTypesEnabled": "true",
    "zookeeper.forceSync": "no",
    "zookeeper.multiRead.maxResponseBytes": "800",
    "znode.container.checkIntervalMs": str(2**31 - 1),
}


class Program:
    """`standalone=False` leaves out /zookeeper/config's content and malformed writes."""

    def __init__(self, pair: Pair, seed: int, *, standalone: bool) -> None:
        self._pair = pair
        self._standalone = standalone
        self._rng = Rng(seed)
        self._tree = KnownTree(self._rng)
        self._requests = Requests(self._rng, self._tree, malformed_writes=standalone)
        pair.has_quotas = seed % 3 == 0
        self._client = 0

    def run(self, interruption: Callable[[], None] | None = None) -> None:
        """Halfway, `interruption` may do anything that keeps the tree and the sessions."""
        for self._client in CLIENTS:
            self._open_session()
        self._take_steps(STEPS // 2)
        if interruption:
            for self._client in CLIENTS:
                self._collect_events()
            interruption()
            for self._client in CLIENTS:
                self._resume()
        self._take_steps(STEPS // 2)
        self._audit_and_clear()
        for client in [*CLIENTS, AUDITOR]:
            self._pair.ask(client, request(Op.CLOSE_SESSION))

    def _take_steps(self, number: int) -> None:
        steps = {
            lambda: self._send(self._requests.pipelinable()): 70,
            lambda: self._send(self._requests.solitary()): 16,
            lambda: self._send(self._requests.truncated()): 1,
            lambda: self._send(self._requests.set_watches(self._pair.last_zxid)): 0.5,
            self._change_quota if self._pair.has_quotas else self._burst: 8,
            self._reconnect: 0.4,
            self._guess_password: 0.1,
            self._lose_connection: 0.4,
            self._replace_session: 0.6,
        }
        for _ in range(number):
            self._client = self._rng.choice(CLIENTS)
            self._rng.one_of(steps)

    def _send(self, *requests: Request) -> None:
        replies = self._pair.pipeline(self._client, list(requests))
        for sent, reply in zip(requests, replies, strict=True):
            self._tree.learn(sent, reply)

    def _burst(self) -> None:
        self._send(*[self._requests.pipelinable() for _ in range(self._rng.randint(2, 40))])

    def _change_quota(self) -> None:
        for each in self._requests.quota_change():
            self._send(each)

    def _collect_events(self) -> None:
        self._send(request(Op.PING))

    def _open_session(self) -> None:
        read_only = self._rng.choice([None, False, True])
        self._pair.open_session(
            self._client, ConnectRequest(SESSION_TIMEOUT_MS, read_only=read_only)
        )
        self._authenticate()

    def _authenticate(self) -> None:
        for _ in range(self._rng.randrange(4)):
            self._send(self._requests.auth())

    def _resume(self) -> None:
        self._pair.resume(self._client)
        self._authenticate()
        self._send(self._requests.set_watches(self._pair.last_zxid))

    def _reconnect(self) -> None:
        self._collect_events()
        self._resume()

    def _guess_password(self) -> None:
        self._collect_events()
        self._pair.resume(self._client, password=self._rng.randbytes(16))
        self._pair.await_close(self._client)
        self._resume()

    def _lose_connection(self) -> None:
        self._collect_events()
        self._send(self._requests.fatal())
        self._pair.await_close(self._client)
        self._resume()

    def _replace_session(self) -> None:
        self._send(request(Op.CLOSE_SESSION))
        self._pair.await_close(self._client)
        if self._rng.chance(0.3):
            self._pair.resume(self._client)
            self._pair.await_close(self._client)
        self._open_session()

    def _audit_and_clear(self) -> None:
        self._client = AUDITOR
        self._pair.open_session(AUDITOR, ConnectRequest(SESSION_TIMEOUT_MS))
        self._send(request(Op.AUTH, 0, "digest", values.SUPER_CREDENTIAL))
        for path in reversed(self._audit("/")):
            if path not in values.RESERVED:
                assert self._pair.ask(AUDITOR, request(Op.DELETE, path, ANY_VERSION)).err == Err.OK
            elif path != values.CONFIG:
                self._send(request(Op.SET_ACL, path, OPEN_ACL, ANY_VERSION))

    def _audit(self, path: str) -> list[str]:
        """Compare a whole subtree, and list it with parents first."""
        if path == values.CONFIG and not self._standalone:
            return []
        reads = [
            request(Op.GET_CHILDREN2, path, False),
            request(Op.GET_DATA, path, False),
            request(Op.GET_ACL, path),
        ]
        names = self._pair.pipeline(AUDITOR, reads)[0].fields[0]
        return [path, *(below for name in names for below in self._audit(child_of(path, name)))]


def compare(
    reference: Address,
    subject: Address,
    *,
    first_seed: int,
    requests: int,
    standalone: bool = True,
    interruption: Callable[[], None] | None = None,
    await_leader: Callable[[], None] | None = None,
    logs_resumptions: bool = False,
) -> None:
    """Runs programs until they have made enough requests, which must leave no gap in coverage."""
    with Pair(reference, subject, await_leader, logs_resumptions) as pair:
        assert not standalone or pair.sides[0].origin == pair.sides[1].origin
        for seed in count(int(os.environ.get("DIFFERENTIAL_SEED", first_seed))):
            try:
                Program(pair, seed, standalone=standalone).run(interruption)
            except Exception as error:
                error.add_note(f"replay with DIFFERENTIAL_SEED={seed}")
                raise
            if pair.coverage.requests >= requests:
                break
    print(pair.coverage)
    assert not pair.coverage.gaps(), pair.coverage.gaps()
