"""The Go program's clients, and the periods that the nemesis adds to their history."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from faults.cluster import Cluster
from harness.programs import tool


class Clients:
    """history/periods.go takes these commands, and history/entry.go explains the periods."""

    def __init__(self, cluster: Cluster, process: subprocess.Popen[str]) -> None:
        self._cluster = cluster
        self._process = process

    def settle(self) -> None:
        """Waits until the resident of each member has had replies to new requests."""
        self._command("settle")

    @contextmanager
    def period(self, kind: str, sids: Iterable[int] = ()) -> Iterator[None]:
        servers = [self._cluster[sid].address for sid in sids]
        sync_limit_ns = round(self._cluster.timing.sync_limit_seconds * 1e9)
        entry = {"Kind": kind, "Servers": servers, "Timeout": sync_limit_ns}
        self._command(f"begin {json.dumps(entry)}")
        yield
        self._command("end")

    def _command(self, line: str) -> None:
        assert self._process.stdin and self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), f"the clients exited at `{line}`"


@contextmanager
def recording(cluster: Cluster, history: Path, seed: int, *, residents: bool) -> Iterator[Clients]:
    addresses = [server.address for server in cluster.members.values()]
    command = [tool("history"), "record", f"-residents={residents}", str(history), str(seed)]
    with subprocess.Popen(
        [*command, *addresses], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the clients did not start"
            yield Clients(cluster, process)
        except BaseException:
            process.kill()
            raise
    assert process.returncode == 0, "the clients did not finish"
