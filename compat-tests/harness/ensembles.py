"""Servers of either kind that form one ensemble."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

from harness.ports import free_port
from harness.servers import Server, Servers, Settings
from harness.waiting import wait_until

# Short ticks, but limits that a busy machine does not reach by accident.
TIMING = {"tickTime": 200, "initLimit": 50, "syncLimit": 25, "maxSessionTimeout": 120_000}
# That of ZooKeeper's sample configuration.
USUAL_TIMING = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5}


@dataclass
class QuorumServer:
    """What a `server.N` line says about a member, apart from its client address."""

    host: str
    role: str
    quorum_port: int = field(default_factory=free_port)
    election_port: int = field(default_factory=free_port)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.quorum_port}:{self.election_port}"

    @property
    def endpoints(self) -> list[tuple[str, int]]:
        return [(self.host, self.quorum_port), (self.host, self.election_port)]


def await_keyed_passwords(members: Collection[Server]) -> None:
    """They come once every member has joined, and disconnect the clients from before."""
    wait_until(
        lambda: all(each.mntr().get("zk_ironkeeper_keyed_passwords") == "1" for each in members),
        "session passwords are keyed",
    )


class Ensemble:
    """Members count from 1, voters first. `ensemble[n]` is a member's server.

    `hosts` gives the host of each member's peer ports, with `{}` for its id.
    """

    def __init__(
        self,
        servers: Servers,
        voters: Sequence[type[Server]],
        settings: Settings | None = None,
        properties: Settings | None = None,
        *,
        observers: Sequence[type[Server]] = (),
        hosts: str = "127.0.0.{}",
    ) -> None:
        self._servers = servers
        # The server lines give the client addresses, so that a reconfig can change them.
        self._settings = {
            **TIMING,
            "clientPort": None,
            "clientPortAddress": None,
            **(settings or {}),
        }
        self._properties = properties
        self._hosts = hosts
        self.members: dict[int, Server] = {}
        self.view: dict[int, QuorumServer] = {}
        for kind in voters:
            self.add(kind)
        for kind in observers:
            self.add(kind, "observer")
        for server in self.members.values():
            server.settings.update(self._membership())

    def __getitem__(self, sid: int) -> Server:
        return self.members[sid]

    def add(self, kind: type[Server], role: str = "participant") -> int:
        """Makes a server that knows of all the others, though they do not know of it."""
        sid = len(self.members) + 1
        self.members[sid] = self._servers.create(kind, self._settings, self._properties, myid=sid)
        self.view[sid] = QuorumServer(self._hosts.format(sid), role)
        self[sid].settings.update(self._membership())
        return sid

    def replace(self, sid: int, kind: type[Server]) -> Server:
        """Gives the ports and the files of a member that is down to another kind of server."""
        self.members[sid] = self._servers.succeed(self[sid], kind)
        return self[sid]

    def configure(self, setup: Callable[..., object], *args: object, **options: object) -> Self:
        """Calls `setup` with each member, and then these arguments."""
        for server in self.members.values():
            setup(server, *args, **options)
        return self

    def _membership(self) -> dict[str, str]:
        return dict(self.line(sid).split("=") for sid in self.members)

    def line(self, sid: int) -> str:
        listed = self.view[sid]
        return f"server.{sid}={listed.address}:{listed.role};{self[sid].address}"

    def form(self) -> Self:
        """Starts every member, in such an order that the last voter leads."""
        voters = [sid for sid, listed in self.view.items() if listed.role == "participant"]
        majority = voters[(len(voters) - 1) // 2 :]
        assert self.start(*majority) == voters[-1], "the highest id did not win a cold start"
        self.start(*(sid for sid in self.members if sid not in majority))
        return self

    def settle(self) -> Self:
        """Waits until a new ensemble of Ironkeeper alone has no more cause to close a client."""
        await_keyed_passwords(self.members.values())
        return self

    def launch(self, *sids: int) -> None:
        for sid in sids:
            self[sid].launch()

    def start(self, *sids: int) -> int:
        """Launches members, and returns `leader()`."""
        self.launch(*sids)
        return self.leader()

    def kill(self, *sids: int) -> None:
        for sid in sids:
            self[sid].kill()

    def up(self) -> dict[int, Server]:
        """The members that run and are not paused. One that has exited by itself is an error."""
        for sid, server in self.members.items():
            assert not server.crashed, f"server {sid} exited with {server.wait()}"
        return {sid: each for sid, each in self.members.items() if each.running and not each.paused}

    def modes(self) -> dict[int, str | None]:
        return {sid: server.mode() for sid, server in self.up().items()}

    def in_role(self, mode: str) -> list[Server]:
        return [self[sid] for sid, actual in self.modes().items() if actual == mode]

    def leader(self) -> int:
        """Waits until one member leads and all the others that are up serve under it."""

        def sole_leader() -> int | None:
            modes = self.modes()
            leaders = [sid for sid, mode in modes.items() if mode == "leader"]
            settled = set(modes.values()) <= {"leader", "follower", "observer"}
            return leaders[0] if settled and len(leaders) == 1 else None

        return wait_until(sole_leader, f"members {list(self.up())} serve under one leader")

    def nobody_serves(self) -> bool:
        return not any(self.modes().values())
