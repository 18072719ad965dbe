"""A server whose disk is in the test's hands."""

import secrets
import shutil
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from random import Random

from disk.volume import Call, Volume
from harness import Ironkeeper
from harness.programs import TARGET, built

# Makes a call on the volume and returns its result, or raises OSError, or leaves it hanging.
Fault = Callable[[Volume, Call], int | None]

# A flush every few writes, and no log kept behind the tree.
BUSY_DISK = {"ironkeeper.cacheSizeMb": 0, "ironkeeper.logRetentionMb": 0}


class Machine(Ironkeeper):
    """Unsynced changes outlast the process, as in a page cache, until `lose_power`."""

    def __init__(self, directory, *arguments, **options):
        super().__init__(directory, *arguments, **options)
        self.disk = directory / "disk"
        self.disk.mkdir()
        self.data_dir = self.data_dir.rename(self.disk / "data")
        self.data_log_dir = self.data_log_dir.rename(self.disk / "data-log")
        self.settings |= {"dataDir": self.data_dir, "dataLogDir": self.data_log_dir}
        self.fault: Fault = Volume.perform
        # Reads hang while this file exists.
        self.hold = directory / "hold-reads"
        self._volume = None
        self._handler = None
        self._log_at_launch = 0

    def command(self, flags):
        command = super().command(flags)
        self.kill()
        self._volume = self._volume or Volume(self.disk)
        self._handler = _CallHandler(self._answer)
        self._log_at_launch = len(self.log())
        library = built(TARGET / "intercept.so", "target/intercept.so")
        variables = [
            f"DISK_ROOT={self.disk}",
            f"DISK_SOCKET={self._handler.name}",
            f"DISK_HOLD={self.hold}",
        ]
        return ["env", f"LD_PRELOAD={library}", *variables, *command]

    def recent_log(self):
        """What the server has printed since it was last launched."""
        return self.log()[self._log_at_launch :]

    def kill(self):
        super().kill()
        if handler := self._handler:
            self._handler = None
            handler.close()

    def lose_power(self, random: Random | None):
        """Without `random`, nothing unsynced survives."""
        self.kill()
        self.fault = Volume.perform
        if volume := self._volume:
            self._volume = None
            volume.cut_power(random)
            self._note("the power is cut")
            evidence = self.directory / "disk-after-cut"
            shutil.rmtree(evidence, ignore_errors=True)
            shutil.copytree(self.disk, evidence)

    def _answer(self, call):
        try:
            result = self.fault(self._volume, call)
        except OSError as error:
            result = -error.errno
        self._note(f"{call} = {result}")
        return result

    def _note(self, line):
        with (self.directory / "calls").open("a") as calls:
            print(line.replace(f"{self.disk}/", ""), file=calls)


class _CallHandler:
    """Answers intercept.c, one call at a time."""

    def __init__(self, answer):
        self.name = f"ironkeeper-disk-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self._links = []
        self._failure = None
        self._thread = threading.Thread(target=self._run, args=[answer], daemon=True)
        self._thread.start()

    def _run(self, answer):
        while True:
            try:
                link, _ = self._listener.accept()
            except OSError:
                return
            self._links.append(link)
            try:
                with link.makefile("rb") as request:
                    call = Call.decode(request.read())
                if call and (result := answer(call)) is not None:
                    with self._links.pop(), suppress(ConnectionError):
                        link.sendall(struct.pack("q", result))
            except Exception as failure:
                self._failure = failure

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for each in [self._listener, *self._links]:
            each.close()
        if self._failure:
            raise self._failure
