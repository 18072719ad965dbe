"""Server processes, each with its own directory and ports."""

import os
import re
import shutil
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from harness.ports import LOOPBACK, free_port
from harness.programs import QUICK_JVM, ironkeeper_binary, zookeeper_classpath
from harness.waiting import TIMEOUT_SECONDS, wait_until

# Values are written with `str`, and None removes one of the harness's defaults.
Settings = Mapping[str, object]

# Times of day, and no line for each of the harness's polls.
READABLE_JAVA_LOG = [
    f"-Dorg.slf4j.simpleLogger.{option}"
    for option in (
        "showDateTime=true",
        "dateTimeFormat=HH:mm:ss.SSS",
        "log.org.apache.zookeeper.server.NIOServerCnxn=warn",
    )
]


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
        self.paused = False
        self._process: subprocess.Popen[bytes] | None = None
        self._meant_to_run = False
        self._written_config = ""

        self.data_dir.mkdir(parents=True, exist_ok=True)
        self.data_log_dir.mkdir(exist_ok=True)
        self.log_file.touch()
        if myid is not None:
            (self.data_dir / "myid").write_text(f"{myid}\n")

    @abstractmethod
    def command(self, flags: list[str]) -> list[str]:
        """The command line that serves `config_file` with these -D flags."""

    @abstractmethod
    def catch_ups(self) -> list[str]:
        """DIFF, TRUNC or SNAP, for each time that the server has joined a leader."""

    @abstractmethod
    def digest_mismatches(self) -> int:
        """How often the server has found its tree to differ from its leader's."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def endpoint(self) -> tuple[str, int]:
        return self.host, self.port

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

    @property
    def crashed(self) -> bool:
        """Whether the process has ended in another way than by `stop` or `kill`."""
        return self._meant_to_run and not self.running

    def launch(self) -> Self:
        """Starts the process without waiting: a member of an ensemble cannot serve alone."""
        assert not self.running, "the server is already running"
        self.write_config()
        inherited = {name: value for name, value in os.environ.items() if "JVMFLAGS" not in name}
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [*self.wrapper, *self.command(self.flags())],
                cwd=self.directory,
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._meant_to_run = True
        return self

    def flags(self) -> list[str]:
        return [f"-D{assignment}" for assignment in _assignments(self.properties)]

    def write_config(self) -> None:
        """While the settings stay the same, the file stays as the server has rewritten it."""
        config = "".join(f"{line}\n" for line in _assignments(self.settings))
        if config != self._written_config:
            self.config_file.write_text(config)
            self._written_config = config

    def forget_config(self) -> None:
        """The next start has a zoo.cfg that is made anew from the settings."""
        self._written_config = ""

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
        return self.process.wait(TIMEOUT_SECONDS)

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self._meant_to_run = False
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        """Sends SIGKILL, if the server is running."""
        if self.running:
            self.process.kill()
            self.wait()
        self._meant_to_run = self.paused = False

    def pause(self) -> None:
        """Freezes the process. Its sockets stay open."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        self.paused = True

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.paused = False

    def wipe(self) -> None:
        """Deletes all the data of a server that is down, except `myid`."""
        for entry in [*self.data_dir.iterdir(), *self.data_log_dir.iterdir()]:
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != "myid":
                entry.unlink()

    def restart(self) -> None:
        self.stop()
        self.start()

    def four_letter_word(self, word: str, seconds: float = TIMEOUT_SECONDS) -> str:
        with socket.create_connection(self.endpoint, seconds) as connection:
            connection.sendall(word.encode())
            with connection.makefile(encoding="utf-8") as answer:
                return answer.read()

    def srvr(self, seconds: float = TIMEOUT_SECONDS) -> dict[str, str]:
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

    def catch_ups(self) -> list[str]:
        return re.findall(r"catching up.*\bby=(\w+)", self.log())

    def digest_mismatches(self) -> int:
        return int(self.mntr()["zk_digest_mismatches_count"])


class JavaZooKeeper(Server):
    # A benchmark replaces these.
    jvm_options: Sequence[str] = QUICK_JVM
    jars = "jars"

    def command(self, flags: list[str]) -> list[str]:
        return [
            "java",
            *self.jvm_options,
            # The tree's digest hashes paths in the default charset.
            "-Dfile.encoding=UTF-8",
            *READABLE_JAVA_LOG,
            *flags,
            "-cp",
            zookeeper_classpath(self.jars),
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            str(self.config_file),
        ]

    def catch_ups(self) -> list[str]:
        ways = {"Getting a diff": "DIFF", "Truncating log": "TRUNC", "Getting a snapshot": "SNAP"}
        return [ways[words] for words in re.findall("|".join(ways), self.log())]

    def digest_mismatches(self) -> int:
        # The main thread replays the server's own fuzzy snapshot, where mismatches are normal.
        complaint = r"^(?!.*\[main\]).*(First digest mismatch|Digests are not matching)"
        return len(re.findall(complaint, self.log(), re.MULTILINE))


class OlderJavaZooKeeper(JavaZooKeeper):
    jars = "older-jars"


class NewerJavaZooKeeper(JavaZooKeeper):
    jars = "newer-jars"


S = TypeVar("S", bound=Server)


class Servers:
    """Makes servers under one directory, and kills them all when its `with` block ends."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.all: list[Server] = []
        self._numbers = count(1)

    def create(self, kind: type[S], *arguments: Any, **options: Any) -> S:
        """Takes the arguments of `Server`, without the directory."""
        directory = self.directory / f"{kind.__name__.lower()}-{next(self._numbers)}"
        server = kind(directory, *arguments, **options)
        self.all.append(server)
        return server

    def start(self, kind: type[S], *arguments: Any, **options: Any) -> S:
        return self.create(kind, *arguments, **options).start()

    def succeed(self, old: Server, kind: type[S]) -> S:
        """A server of another kind, with the files and ports of one that is down."""
        assert not old.running, "the server is still running"
        new = kind.__new__(kind)
        vars(new).update(vars(old))
        new.log_file = old.directory / f"{kind.__name__.lower()}-{next(self._numbers)}.log"
        new.log_file.touch()
        self.all.append(new)
        return new

    def clear(self) -> None:
        """Kills and forgets the servers made so far."""
        while self.all:
            self.all.pop().kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.clear()


def _assignments(values: Settings) -> list[str]:
    return [f"{key}={value}" for key, value in values.items() if value is not None]
