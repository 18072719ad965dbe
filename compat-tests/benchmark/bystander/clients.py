"""The connections of one case, and what became of them."""

import select
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmark.clusters import Cluster
from ensemble.client import Client
from harness import Server
from wire.handshake import ConnectRequest

# Fewer than the 50 connections that Java lets wait for an accept.
HANDSHAKES_AT_ONCE = 32
# The sessions never ping, and must outlast their case.
HELLO = ConnectRequest(timeout_ms=600_000)


class Clients:
    """Their sockets have no timeout: a case that hangs is ended by killing its servers."""

    def __init__(self, cluster: Cluster) -> None:
        # The leader is last.
        self.members = cluster.followers_first()
        self.members_with_bystanders = list(self.members)
        # How many of the case's requests got each error code.
        self.refusals: Counter[int] = Counter()
        self._all: list[Client] = []
        self._others: list[Client] = []

    def causer(self, server: Server | None = None) -> Client:
        """A connection that causes the cost. By default an ensemble's is to a follower."""
        client = Client(server or self.members[0], HELLO)
        client.socket.settimeout(None)
        self._all.append(client)
        return client

    def others(self, count: int) -> Sequence[Client]:
        """Connections that the server has no reason to close."""
        with ThreadPoolExecutor(HANDSHAKES_AT_ONCE) as pool:
            clients = list(pool.map(lambda _: self.causer(), range(count)))
        self._others += clients
        return clients

    def count_others_closed(self) -> int:
        poller = select.poll()
        for client in self._others:
            poller.register(client.socket, select.POLLRDHUP)
        return len(poller.poll(0))

    def close(self) -> None:
        for client in self._all:
            client.close()
