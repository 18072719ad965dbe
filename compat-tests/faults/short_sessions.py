"""A load of short sessions that never uses a name twice, and leaves nothing behind."""

from collections import Counter, deque
from contextlib import suppress
from random import Random

from ensemble.client import Client, create, delete, set_data
from harness import Server
from wire.codes import ANY_VERSION, OPEN_ACL, Acl, Err, Mode, Op, Perm
from wire.connection import ClosedError
from wire.handshake import ConnectRequest
from wire.messages import Request, request

# More than the cache holds.
STOCK = [f"/stock-{number}" for number in range(4000)]
VALUE_BYTES = 2000

SESSION = ConnectRequest(timeout_ms=4000)
LINGERING_CONNECTIONS = 12
RECURSIVE = 1
SESSION_EXPIRED = -112


def stock_up(server: Server, random: Random) -> None:
    with Client(server) as client:
        client.run(*(create(path, random.randbytes(VALUE_BYTES)) for path in STOCK))
        client.do(Op.CLOSE_SESSION)


class ShortSessions:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._lingering = deque[Client]()
        self.counts = Counter[str]()

    def run_one(self, server: Server) -> None:
        """One session, which closes, hangs up or falls silent."""
        self.counts["attempts"] += 1
        try:
            client = Client(server, SESSION)
        except (ClosedError, ConnectionError, TimeoutError):
            return
        self._lingering.append(client)
        if len(self._lingering) > LINGERING_CONNECTIONS:
            self._lingering.popleft().close()
        with suppress(ClosedError, TimeoutError):
            requests = self._requests(name=f"visit-{self.counts['attempts']}")
            client.send(*requests)
            for sent in requests:
                err = client.reply().err
                if err == SESSION_EXPIRED:
                    return
                expected = Err.NO_NODE if sent.op == Op.EXISTS else Err.OK
                assert err == expected, f"{sent!r:.200} gave {err}"
                self.counts["requests"] += 1
            self.counts["sessions"] += 1
            self.counts["events"] += len(client.events)
            if self._random.random() < 0.5:
                client.ask(Op.CLOSE_SESSION)

    def _requests(self, name: str) -> list[Request]:
        home, random = f"/{name}", self._random
        children = [f"{home}/{number}" for number in range(8)]

        def acl() -> Acl:
            return [*OPEN_ACL, (Perm.READ, "digest", f"{name}:{random.random()}")]

        # A container that never had a child would stay, so it gets them in the same multi.
        requests = [
            request(Op.AUTH, 0, "digest", f"{name}:secret".encode()),
            request(Op.ADD_WATCH, home, RECURSIVE),
            request(
                Op.MULTI,
                create(home, mode=Mode.CONTAINER, acl=acl()),
                *(create(child, mode=Mode.EPHEMERAL, acl=acl()) for child in children),
            ),
            request(Op.GET_CHILDREN, home, True),
        ]
        for child in children:
            stock = random.choice(STOCK)
            requests += [
                request(Op.GET_DATA, child, True),
                request(Op.EXISTS, f"{child}-never", True),
                request(Op.SET_ACL, random.choice([child, stock]), acl(), ANY_VERSION),
                set_data(stock, random.randbytes(VALUE_BYTES)),
                *(request(Op.GET_DATA, path, True) for path in random.sample(STOCK, 4)),
            ]
        return [*requests, *map(delete, children[:3]), request(Op.SYNC, "/")]
