"""The system calls of a server, and their order."""

import re
from dataclasses import dataclass
from pathlib import Path

WRITES = ("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg")
SYNCS = ("fsync", "fdatasync")

# A slow sync gives a premature reply every chance to overtake it.
_SYNC_DELAY_MICROSECONDS = 20_000

_BEGINNING = re.compile(r"(?P<thread>\d+) +(?P<name>\w+)\(\d+<(?P<file>[^>]*)>(?P<rest>.*)")
_RESUMPTION = re.compile(r"(?P<thread>\d+) +<\.\.\. \w+ resumed>")


@dataclass
class Call:
    name: str
    file: str
    arguments: str
    # Positions in the trace. A call that never returned ends after all the others.
    began: int
    ended: int


def tracer(trace: Path) -> list[str]:
    """A wrapper for a server, which stays our own child and so gets our signals."""
    return [
        "strace",
        "--daemonize",
        "--follow-forks",
        "--decode-fds=path",
        "--string-limit=65536",
        f"--trace={','.join(WRITES + SYNCS)}",
        f"--inject={','.join(SYNCS)}:delay_enter={_SYNC_DELAY_MICROSECONDS}",
        f"--output={trace}",
    ]


def has_ended(trace: Path, pid: int) -> bool:
    return re.search(rf"^{pid} +\+\+\+", trace.read_text(), re.MULTILINE) is not None


def read_calls(trace: Path) -> list[Call]:
    lines = trace.read_text().splitlines()
    calls = []
    unfinished: dict[str, Call] = {}
    for position, line in enumerate(lines):
        if match := _BEGINNING.match(line):
            call = Call(match["name"], match["file"], match["rest"], position, position)
            calls.append(call)
            if line.endswith("<unfinished ...>"):
                call.ended = len(lines)
                unfinished[match["thread"]] = call
        elif (match := _RESUMPTION.match(line)) and match["thread"] in unfinished:
            unfinished.pop(match["thread"]).ended = position
    return calls
