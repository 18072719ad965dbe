"""Servers under watch: a healthy session on each must notice nothing, and memory is capped."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event

from ensemble.client import LONG_SESSION, Client, create, set_data
from harness import Ensemble, Server, wait_until
from harness.waiting import TIMEOUT_SECONDS
from wire.codes import Change, Mode, Op
from wire.handshake import ConnectRequest
from wire.messages import request

MIB = 1 << 20
# For a write, its event and a read. A loaded machine must fit in too.
LONGEST_ROUND_SECONDS = 5
ROUND_PAUSE_SECONDS = 0.02


def memory_mib(server: Server, field: str = "VmRSS") -> float:
    lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
    return int(dict(line.split(":", 1) for line in lines)[field].split()[0]) / 1024


class Target:
    """`server` is the one to send to: a standalone server, or a follower."""

    def __init__(self, servers: list[Server], ensemble: Ensemble | None, cap_mib: int) -> None:
        self.servers = servers
        self.server = servers[0]
        self.ensemble = ensemble
        self._cap_mib = cap_mib
        self._sockets = ExitStack()
        self._is_over = Event()
        self._pool = ThreadPoolExecutor(len(servers) + 1)
        witnesses = [Client(server, ConnectRequest(10_000)) for server in servers]
        self._rounds = [self._pool.submit(self._witness, each) for each in witnesses]
        self._cap = self._pool.submit(self._enforce_cap)

    def client(self, hello: ConnectRequest = LONG_SESSION, server: Server | None = None) -> Client:
        return self._sockets.enter_context(Client(server or self.server, hello))

    def dial(self, endpoint: tuple[str, int] | None = None) -> socket.socket:
        connection = socket.create_connection(endpoint or self.server.endpoint, TIMEOUT_SECONDS)
        return self._sockets.enter_context(connection)

    def session_socket(self, hello: ConnectRequest = LONG_SESSION) -> socket.socket:
        """A bare socket whose handshake is done."""
        connection = self.dial()
        connection.sendall(frame(hello.encode()))
        with connection.makefile("rb") as reply:
            assert reply.read(int.from_bytes(reply.read(4)))
        return connection

    def metric(self, name: str) -> int:
        return int(self.server.mntr()[f"zk_{name}"])

    def await_connections(self, count: int) -> None:
        """Not counting the witness, or the connection that asks."""
        wait_until(
            lambda: self.metric("num_alive_connections") <= count + 2,
            f"at most {count} connections are left",
        )

    def hang_up(self) -> None:
        self._sockets.close()

    def _witness(self, client: Client) -> float:
        """It never reconnects, so it notices an election too. Returns its slowest round."""
        path, slowest = f"/witness-{client.session_id:x}", 0.0
        with client:
            client.run(create(path, mode=Mode.EPHEMERAL), request(Op.GET_DATA, path, True))
            while True:
                is_last = self._is_over.wait(ROUND_PAUSE_SECONDS)
                began = time.monotonic()
                data = str(began).encode()
                _, read = client.run(set_data(path, data), request(Op.GET_DATA, path, True))
                slowest = max(slowest, time.monotonic() - began)
                assert read.fields[0] == data
                assert [event.change for event in client.events] == [Change.DATA]
                client.events.clear()
                if is_last:
                    client.do(Op.CLOSE_SESSION)
                    return slowest

    def _enforce_cap(self) -> float:
        """Kills a server that passes the cap, before it can harm the machine. Returns the peak."""
        while True:
            is_last = self._is_over.wait(ROUND_PAUSE_SECONDS)
            assert all(server.running for server in self.servers), "a server has exited"
            peaks = {server: memory_mib(server, "VmHWM") for server in self.servers}
            for server, peak in peaks.items():
                if peak > self._cap_mib:
                    server.kill()
                    raise AssertionError(f"{server.address} took {peak:.0f} of {self._cap_mib} MiB")
            if is_last:
                return max(peaks.values())

    def finish(self) -> str:
        """Gives the verdict, kills and restarts every server, and returns the figures."""
        self._is_over.set()
        self._pool.shutdown()
        self.hang_up()
        peak = self._cap.result()
        slowest = max(rounds.result() for rounds in self._rounds)
        assert slowest < LONGEST_ROUND_SECONDS

        with Client(self.server) as client:
            client.run(create("/last-write"))
        assert not any(server.digest_mismatches() for server in self.servers)
        for server in self.servers:
            server.kill()
        for server in self.servers:
            server.launch()
        if self.ensemble:
            self.ensemble.leader()
        for server in self.servers:
            server.wait_until_serving()
            with Client(server) as client:
                assert client.latest("/last-write")
            assert server.digest_mismatches() == 0
        return f"peak {peak:.0f} MiB, slowest round {slowest * 1000:.0f} ms"


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(4) + payload


def drain(connection: socket.socket) -> bytes:
    """All that comes until the server closes. It is an error if it does not."""
    received = bytearray()
    with suppress(ConnectionError):
        while chunk := connection.recv(MIB):
            received += chunk
    return bytes(received)


def offer(connection: socket.socket, payload: bytes) -> None:
    """Sends to a server that may close at any time."""
    with suppress(ConnectionError):
        connection.sendall(payload)


def offer_to_all(connections: list[socket.socket], payload: bytes) -> None:
    """Sends to each at its own pace, until it has taken everything or is closed."""
    with ThreadPoolExecutor(len(connections)) as pool:
        list(pool.map(lambda connection: offer(connection, payload), connections))
