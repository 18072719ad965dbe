"""The Java, Go and C clients.

Each has a program that takes ADDRESS SCENARIO ROOT, and exits with 0 if all went as expected.
"""

import subprocess

import pytest

from harness.programs import java_client, tool
from harness.waiting import PATIENCE_SECONDS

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


def program(language):
    return java_client("Scenarios") if language == "java" else [tool(f"clients/{language}")]


@pytest.mark.parametrize(
    ("language", "scenario"),
    [(language, scenario) for language in SCENARIOS for scenario in SCENARIOS[language]],
)
def test_scenario(server, root, language, scenario):
    command = [*program(language), server.address, scenario, root]
    subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize("language", SCENARIOS)
def test_session_ephemerals_and_watches_survive(relay, outage, root, language):
    command = [*program(language), relay.address, "reconnect", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            assert client.stdout.readline() == "ready\n"
            with outage() as other:
                other.set(f"{root}/missed", b"changed")
            assert client.wait(PATIENCE_SECONDS) == 0
        finally:
            client.kill()
