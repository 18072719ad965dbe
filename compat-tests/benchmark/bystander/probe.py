"""The bystanders. They run in a process of their own, so that the load never holds their GIL."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

from benchmark.processes import cpu_seconds
from ensemble.client import LONG_SESSION, create, set_data
from harness import Server
from harness.programs import ROOT
from wire.codes import Err, Op
from wire.connection import Address, ClosedError, Connection
from wire.messages import Request, request

PAUSE_SECONDS = 0.005
WARM_UP_ROUND_TRIPS = 50
VALUE = bytes(100)


@dataclass
class Waits:
    """What one bystander's reads, or its writes, went through."""

    is_write: bool
    longest_seconds: float = 0
    # The most CPU time that one server spent during one round trip. Unlike the length of the round
    # trip, that does not grow when other processes take the cores.
    most_cpu_seconds: float = 0
    times_closed: int = 0
    elections: int = 0
    is_unanswered: bool = False


class _Bystander(threading.Thread):
    """Repeats one request on one connection. A round trip includes any reconnecting."""

    def __init__(self, address: Address, path: str, sent: Request, pids: Sequence[int]) -> None:
        super().__init__(daemon=True)
        self._address, self._sent, self._pids = address, sent, pids
        self._connection: Connection | None = _connect(address)
        # Like most clients it has set a watch, so its replies wait for the fan-out of events.
        self._connection.send(request(Op.GET_DATA, path, True))
        self._connection.reply()
        self._began: float | None = None
        self._is_over = False
        for _ in range(WARM_UP_ROUND_TRIPS):
            self._epoch = self._ask()
        self._waits = Waits(is_write=sent.op == Op.SET_DATA)

    def _ask(self) -> int:
        """Returns the server's epoch."""
        if not self._connection:
            self._connection = _connect(self._address)
        self._connection.send(self._sent)
        reply = self._connection.reply()
        if reply.err != Err.OK:
            raise ClosedError(f"the request was refused with {reply.err}")
        return reply.zxid >> 32

    def _ask_until_answered(self) -> int:
        while True:
            try:
                return self._ask()
            except (ClosedError, OSError):
                if self._connection:
                    self._waits.times_closed += 1
                    self._connection.close()
                    self._connection = None
                time.sleep(PAUSE_SECONDS)

    def run(self) -> None:
        waits, is_last = self._waits, False
        while not is_last:
            time.sleep(PAUSE_SECONDS)
            is_last = self._is_over
            before = [cpu_seconds([pid]) for pid in self._pids]
            began = self._began = time.monotonic()
            epoch = self._ask_until_answered()
            waits.longest_seconds = max(waits.longest_seconds, time.monotonic() - began)
            self._began = None
            for pid, earlier in zip(self._pids, before, strict=True):
                waits.most_cpu_seconds = max(waits.most_cpu_seconds, cpu_seconds([pid]) - earlier)
            waits.elections = epoch - self._epoch

    def stop(self) -> None:
        """One more round trip follows, which notices an election that is still going on."""
        self._is_over = True

    def waits(self, deadline: float) -> Waits:
        """A request that has no answer by the deadline counts with its wait until then."""
        self.join(deadline - time.monotonic())
        self._waits.is_unanswered = self.is_alive()
        if began := self._began:
            self._waits.longest_seconds = max(self._waits.longest_seconds, time.monotonic() - began)
        return self._waits


def _connect(address: Address) -> Connection:
    connection = Connection(address)
    connection.socket.settimeout(None)
    connection.handshake(LONG_SESSION)
    return connection


class Bystanders:
    """A reader and a writer on each of the servers, from the start of the `with` block."""

    def __init__(self, servers: Sequence[Server]) -> None:
        arguments = [f"{server.address}:{server.pid}" for server in servers]
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *arguments],
            cwd=ROOT / "compat-tests",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        assert self._process.stdout
        if not self._process.stdout.readline():
            raise RuntimeError(f"the bystanders exited with {self._process.wait()}")
        return self

    def finish(self, patience_seconds: float) -> list[Waits]:
        report, _ = self._process.communicate(f"{patience_seconds}\n")
        return [Waits(**fields) for fields in json.loads(report)]

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()


def _main() -> None:
    servers = [argument.split(":") for argument in sys.argv[1:]]
    pids = [int(pid) for *_, pid in servers]
    bystanders = []
    for host, port, pid in servers:
        address, path = (host, int(port)), f"/bystander-{port}"
        with _connect(address) as connection:
            connection.send(create(path, VALUE))
            connection.reply()
        bystanders += [
            _Bystander(address, path, request(Op.GET_DATA, path, False), [int(pid)]),
            _Bystander(address, path, set_data(path, VALUE), pids),
        ]
    for bystander in bystanders:
        bystander.start()
    print("ready", flush=True)

    patience_seconds = float(input())
    deadline = time.monotonic() + patience_seconds
    for bystander in bystanders:
        bystander.stop()
    print(json.dumps([asdict(bystander.waits(deadline)) for bystander in bystanders]))


if __name__ == "__main__":
    _main()
