"""The seed, the size of a run, and its count of faults."""

import os
from collections import Counter
from random import Random

import pytest

from disk.machine import BUSY_DISK, Machine
from ensemble.conftest import PROPERTIES
from harness import Ensemble

SEED = os.environ.get("DISK_SEED", "1")
IS_SLICE = os.environ.get("DISK_SLICE") == "1"


@pytest.fixture
def random(request):
    target = "compat-tests" if IS_SLICE else f"disk-faults SEED={SEED}"
    print(f"to repeat: make {target} ARGS='-k {request.node.name}'")
    return Random(f"{SEED} {request.node.name}")


@pytest.fixture
def rounds():
    """How many of that many rounds this run makes."""
    return lambda count: max(1, count // 6) if IS_SLICE else count


@pytest.fixture
def count(record_property):
    """Counts a fault of this name, once it is known to have struck."""
    return lambda name: record_property("fault", name)


@pytest.fixture
def trio(servers):
    """Makes an ensemble of three machines that is not yet started."""
    return lambda settings=BUSY_DISK: Ensemble(servers, [Machine] * 3, settings, PROPERTIES)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    faults = Counter(name for it in reports for key, name in it.user_properties if key == "fault")
    if faults:
        terminalreporter.section(f"{faults.total()} disk faults, with seed {SEED}")
        for name, times in sorted(faults.items()):
            terminalreporter.line(f"{times:5} {name}")
