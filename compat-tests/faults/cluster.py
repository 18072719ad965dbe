"""An ensemble on hosts of its own, with limits so short that a fault takes seconds."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from differential.values import CONFIG, SUPER_CREDENTIAL, digest_of
from ensemble.agreement import write_through_each
from ensemble.client import Client
from faults.network import Host
from harness import Ensemble, Ironkeeper, JavaZooKeeper, Server, Servers, wait_until
from wire.codes import ANY_VERSION, Err, Op
from wire.connection import ClosedError
from wire.messages import Request, request

T = TypeVar("T")

JAVA_REJOIN_SECONDS = 30
RECOVERY_SECONDS = 120


class Timing(NamedTuple):
    tick_ms: int
    sync_limit: int
    init_limit: int
    longest_fault_seconds: float

    @property
    def sync_limit_seconds(self) -> float:
        return self.sync_limit * self.tick_ms / 1000

    def settings(self) -> dict[str, int]:
        return {
            "tickTime": self.tick_ms,
            "syncLimit": self.sync_limit,
            "initLimit": self.init_limit,
        }


# On a busy machine these limits run out by themselves, which is one more fault.
TIGHT = Timing(tick_ms=50, sync_limit=12, init_limit=60, longest_fault_seconds=1.1)
# A silent leader is replaced well within this syncLimit, so connections outlive that too.
RELAXED = Timing(tick_ms=200, sync_limit=20, init_limit=25, longest_fault_seconds=2.0)

SETTINGS = {
    "cnxTimeout": 500,
    "fastleader.maxNotificationInterval": 400,
    "maxClientCnxns": 0,
    "reconfigEnabled": "true",
    "dataLogDir": None,
    "snapCount": 10_000,
    "ironkeeper.cacheSizeMb": 2,
    "ironkeeper.logRetentionMb": 1,
}
PROPERTIES = {
    "zookeeper.DigestAuthenticationProvider.superDigest": digest_of(SUPER_CREDENTIAL),
    "zookeeper.preAllocSize": 256,
    # With a hosts file of its own, Java asks no name server about its peers.
    "jdk.net.hosts.file": "/dev/null",
}


def despite_elections(action: Callable[[], T], what: str) -> T:
    """Repeats an action until it returns something true without losing its connection."""

    def attempt() -> T | None:
        with suppress(ClosedError, ConnectionError, TimeoutError):
            return action()
        return None

    return wait_until(attempt, what, RECOVERY_SECONDS)


class Cluster(Ensemble):
    def __init__(
        self,
        servers: Servers,
        kinds: Sequence[type[Server]],
        hosts: dict[int, Host],
        timing: Timing,
    ) -> None:
        super().__init__(servers, kinds, SETTINGS | timing.settings(), PROPERTIES)
        self.timing = timing
        self.hosts = hosts
        for sid, server in self.members.items():
            server.host = self.view[sid].host = hosts[sid].address
            server.wrapper = hosts[sid].enter
            if isinstance(server, JavaZooKeeper):
                # Or else Java would vote after a wipe, as if it had acknowledged nothing.
                server.settings["db.autocreate"] = "false"
                (server.data_dir / "initialize").touch()
        for server in self.members.values():
            server.settings.update(self._membership())

    def recover(self) -> int:
        """Waits until every member has taken a write, and returns the leader."""
        return despite_elections(
            lambda: (self.leader(), write_through_each(self))[0], "every member takes a write"
        )

    def release_java(self) -> None:
        """A Java member that has logged an abandoned reconfig may wait for its quorum for ever."""
        for server in self.members.values():
            if isinstance(server, JavaZooKeeper):
                try:
                    wait_until(server.mode, "Java serves", JAVA_REJOIN_SECONDS)
                except TimeoutError:
                    print(f"  restarted {server.address}, a Java member that did not rejoin")
                    server.kill()
                    server.launch()

    def reconfig(self, observer: int | None, version: int = ANY_VERSION) -> Request:
        """The request that gives a vote to all but one member, or to all."""
        for sid, listed in self.view.items():
            listed.role = "observer" if sid == observer else "participant"
        return request(Op.RECONFIG, None, None, ",".join(map(self.line, self.members)), version)

    def reconfigure(self, observer: int | None) -> None:
        def change() -> bool:
            with Client(self[self.leader()]).as_super() as client:
                return client.error_of(self.reconfig(observer)) == Err.OK

        despite_elections(change, "the membership has changed")

    def administrator(self, sid: int) -> tuple[Client, int]:
        """A session that may reconfigure, and the version of the membership."""

        def connect() -> tuple[Client, int]:
            client = Client(self[sid]).as_super()
            config = client.do(Op.GET_DATA, CONFIG, False)[0]
            return client, int(config.rpartition(b"version=")[2], 16)

        return despite_elections(connect, f"server {sid} takes a session")

    def our_logs(self) -> str:
        return "".join(each.log() for each in self.members.values() if isinstance(each, Ironkeeper))

    def our_epochs(self) -> list[str]:
        return re.findall(r"a quorum follows epoch=(\d+)", self.our_logs())
