"""The programs that drive the Java, Go and C clients.

Each takes ADDRESS SCENARIO ROOT, and exits with 0 if all went as expected. Java's takes further
pairs of a scenario and its root.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from kazoo.client import KazooClient

from harness.access import Access
from harness.programs import java_client, tool
from harness.waiting import TIMEOUT_SECONDS

COMMON = ["create", "read", "update", "delete", "multi", "watches", "acls", "ephemerals"]
JAVA_ONLY = [
    "containers",
    "ttlNodes",
    "persistentWatches",
    "recursiveWatches",
    "removeWatches",
    "multiRead",
    "getEphemerals",
    "getAllChildrenNumber",
    "whoAmI",
]
SCENARIOS = {"java": COMMON + JAVA_ONLY, "go": COMMON, "c": COMMON}


def run_scenarios(language: str, access: Access, *arguments: str) -> None:
    with _running(language, access, *arguments) as program:
        assert program.wait(TIMEOUT_SECONDS) == 0


def run_through_outage(
    language: str,
    access: Access,
    root: str,
    outage: Callable[[], AbstractContextManager[KazooClient]],
) -> None:
    with _running(language, access, "reconnect", root) as program:
        assert program.stdout and program.stdout.readline() == b"ready\n"
        with outage() as other:
            other.set(f"{root}/missed", b"changed")
        assert program.wait(TIMEOUT_SECONDS) == 0


@contextmanager
def _running(language: str, access: Access, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    if language == "java":
        identity = {"identity": ":".join(access.identity)} if access.identity else {}
        command = java_client("Scenarios", {**access.java_properties, **identity})
    else:
        command = [tool(f"clients/{language}")]
    with subprocess.Popen(
        [*command, access.address, *arguments],
        stdout=subprocess.PIPE,
        env={**os.environ, **access.go_environment},
    ) as program:
        try:
            yield program
        finally:
            program.kill()
