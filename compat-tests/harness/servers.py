"""Server processes, each with its own directory and ports."""

import os
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from harness.ports import LOOPBACK, free_port
from harness.programs import QUICK_JVM, ironkeeper_binary, zookeeper_classpath
from harness.waiting import PATIENCE_SECONDS, wait_until

# Values are written with `str`, and None removes one of the harness's defaults.
Settings = Mapping[str, object]


class Server(ABC):
    """One server. Changes to `settings`, `properties` and `environment` count from its next start.

    `settings` go into zoo.cfg, and `properties` become -D flags under their full names.
    `wrapper` is a command that runs the server, such as `taskset -c 0`.
    """

    def __init__(
        self,
        directory: Path,
        settings: Settings | None = None,
        properties: Settings | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        myid: int | None = None,
    ) -> None:
        self.directory = directory
        self.config_file = directory / "zoo.cfg"
        self.log_file = directory / "server.log"
        self.data_dir = directory / "data"
        self.data_log_dir = directory / "data-log"
        self.host = LOOPBACK
        self.port = free_port()
        self.settings: dict[str, object] = {
            "tickTime": 2000,
            "dataDir": self.data_dir,
            "dataLogDir": self.data_log_dir,
            "clientPortAddress": self.host,
            "clientPort": self.port,
            "4lw.commands.whitelist": "*",
            "admin.enableServer": "false",
            **(settings or {}),
        }
        self.properties = dict(properties or {})
        self.environment = dict(environment or {})
        self.wrapper = wrapper
        self._process: subprocess.Popen[bytes] | None = None

        self.data_dir.mkdir(parents=True, exist_ok=True)
        self.data_log_dir.mkdir(exist_ok=True)
        self.log_file.touch()
        if myid is not None:
            (self.data_dir / "myid").write_text(f"{myid}\n")

    @abstractmethod
    def command(self, flags: list[str]) -> list[str]:
        """The command line that serves `config_file` with these -D flags."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, "the server was never started"
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def launch(self) -> Self:
        """Starts the process without waiting: a member of an ensemble cannot serve alone."""
        assert not self.running, "the server is already running"
        self.config_file.write_text("".join(f"{line}\n" for line in _assignments(self.settings)))
        flags = [f"-D{assignment}" for assignment in _assignments(self.properties)]
        inherited = {name: value for name, value in os.environ.items() if "JVMFLAGS" not in name}
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [*self.wrapper, *self.command(flags)],
                cwd=self.directory,
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    def wait_until_serving(self) -> str:
        """Returns the server's mode."""

        def mode() -> str | None:
            if not self.running:
                raise RuntimeError(f"the server exited with {self.wait()}:\n{self.log()}")
            return self.mode()

        return wait_until(mode, f"{self.address} serves")

    def start(self) -> Self:
        self.launch().wait_until_serving()
        return self

    def wait(self) -> int:
        """Waits for the process to end, and returns its exit code."""
        return self.process.wait(PATIENCE_SECONDS)

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        """Sends SIGKILL, if the server is running."""
        if self.running:
            self.process.kill()
            self.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    def four_letter_word(self, word: str, seconds: float = PATIENCE_SECONDS) -> str:
        with socket.create_connection((self.host, self.port), seconds) as connection:
            connection.sendall(word.encode())
            with connection.makefile(encoding="utf-8") as answer:
                return answer.read()

    def srvr(self, seconds: float = PATIENCE_SECONDS) -> dict[str, str]:
        lines = self.four_letter_word("srvr", seconds).splitlines()
        return dict(line.split(": ", 1) for line in lines if ": " in line)

    def mntr(self) -> dict[str, str]:
        return dict(line.split("\t", 1) for line in self.four_letter_word("mntr").splitlines())

    def mode(self) -> str | None:
        """Standalone, leader, follower and so on, or None while the server does not serve."""
        try:
            # Java can leave a connection open for ever if it arrives during the start.
            return self.srvr(seconds=2).get("Mode")
        except (ConnectionError, TimeoutError):
            return None

    def log(self) -> str:
        """All that the server has printed, over all of its starts."""
        return self.log_file.read_text(encoding="utf-8", errors="replace")


class Ironkeeper(Server):
    def command(self, flags: list[str]) -> list[str]:
        return [str(ironkeeper_binary()), "serve", *flags, str(self.config_file)]


class JavaZooKeeper(Server):
    # A benchmark replaces these.
    jvm_options: Sequence[str] = QUICK_JVM

    def command(self, flags: list[str]) -> list[str]:
        return [
            "java",
            *self.jvm_options,
            *flags,
            "-cp",
            zookeeper_classpath(),
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            str(self.config_file),
        ]


S = TypeVar("S", bound=Server)


class Servers:
    """Makes servers under one directory, and kills them all when its `with` block ends."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.all: list[Server] = []

    def create(self, kind: type[S], *arguments: Any, **options: Any) -> S:
        """Takes the arguments of `Server`, without the directory."""
        directory = self.directory / f"{kind.__name__.lower()}-{len(self.all) + 1}"
        server = kind(directory, *arguments, **options)
        self.all.append(server)
        return server

    def start(self, kind: type[S], *arguments: Any, **options: Any) -> S:
        return self.create(kind, *arguments, **options).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        for server in self.all:
            server.kill()


def _assignments(values: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value is not None]
