"""Servers for the tests of the history."""

import pytest

from ensemble.conftest import PROPERTIES, plan
from harness import Ironkeeper

__all__ = ["plan"]


@pytest.fixture
def server(servers):
    return servers.start(Ironkeeper, {}, PROPERTIES)


@pytest.fixture
def ensemble(plan):
    return plan([Ironkeeper] * 3).form().settle()
