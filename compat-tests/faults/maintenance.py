"""What an operator does on purpose: SIGTERM, `ironkeeper move-leader` and `ironkeeper drain`."""

import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from faults.context import FaultContext
from harness import Ironkeeper, Server, wait_until
from harness.programs import ironkeeper_binary
from harness.waiting import TIMEOUT_SECONDS

EXIT_SECONDS = 5
# An error that refers to this is no refusal: the command was cut short, and may have taken effect.
IN_DOUBT = "`ironkeeper status`"


def run_command(server: Server, command: str, *options: str) -> str | None:
    """Runs one of our commands on a member's host. Returns the error, if there is one."""
    line = [*server.wrapper, str(ironkeeper_binary()), command, str(server.config_file), *options]
    result = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if result.returncode == 0:
        return None
    error = re.search("ERROR.*", result.stderr)
    assert result.returncode == 1 and error, f"neither done nor refused: {result}"
    return error[0]


def stop(server: Server) -> None:
    """Sends SIGTERM, and demands a clean and timely exit from this release."""
    wait_until(lambda: _catches_sigterm(server), f"{server.address} has a handler for SIGTERM")
    began = time.monotonic()
    code = server.stop()
    seconds = time.monotonic() - began
    if type(server) is Ironkeeper:
        assert code == 0, f"{server.address} exited with {code} on SIGTERM"
        assert seconds <= EXIT_SECONDS, f"{server.address} took {seconds:.1f} s to exit"


def _catches_sigterm(server: Server) -> bool:
    status = Path(f"/proc/{server.pid}/status").read_text()
    caught = int(status.partition("SigCgt:")[2].split()[0], 16)
    return bool(caught >> (signal.SIGTERM - 1) & 1)


def _member_with_commands(context: FaultContext) -> int | None:
    """A member of this release that is up, and as often as not the leader."""
    cluster = context.cluster
    candidates = [context.victim(), *context.random.sample(up := list(cluster.up()), len(up))]
    return next((sid for sid in candidates if type(cluster[sid]) is Ironkeeper), None)


def terminate(context: FaultContext) -> Iterator[str]:
    stop(context.cluster[sid := context.victim()])
    yield str(sid)
    context.cluster.launch(sid)


def move_leader(context: FaultContext) -> Iterator[str]:
    if (sid := _member_with_commands(context)) is None:
        yield "on nobody"
        return
    options = context.random.choice([[], ["--to", str(context.others(context.leader)[0])]])
    error = run_command(context.cluster[sid], "move-leader", *options)
    yield f"on {sid} with {options}: {error or 'done'}"


def drain(context: FaultContext) -> Iterator[str]:
    if (sid := _member_with_commands(context)) is None:
        yield "on nobody"
        return
    server = context.cluster[sid]
    error = run_command(server, "drain", "--over", context.random.choice("01"))
    drained = server.process
    yield f"{sid}: {error or 'done'}"
    # A refusal and a restart need no undoing, or else the member will not recover.
    if (not error or IN_DOUBT in error) and server.running and server.process is drained:
        if server.paused:
            server.resume()
        error = run_command(server, "drain", "--undo")
        assert not error, f"server {sid} stays drained: {error}"
