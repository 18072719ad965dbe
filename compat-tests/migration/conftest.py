"""Servers whose settings suit both kinds."""

import pytest

from ensemble.conftest import PROPERTIES
from harness import Ensemble, JavaZooKeeper, Servers
from migration.traffic import write_until_killed

# No session may expire while a test compares trees.
SETTINGS = {"maxSessionTimeout": 120_000}
OFTEN_SNAPSHOTS = {"zookeeper.snapCount": 400}


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.ours_only)


def standalone(servers, kind, settings=None, properties=None):
    return servers.create(kind, SETTINGS | (settings or {}), PROPERTIES | (properties or {}))


def ensemble_of(servers, kinds, settings=None, properties=None):
    return Ensemble(servers, kinds, settings, PROPERTIES | (properties or {}))


@pytest.fixture(scope="session")
def killed_java(tmp_path_factory):
    """A standalone Java server that was killed under load. Tests work on copies of its files."""
    with Servers(tmp_path_factory.mktemp("killed")) as servers:
        java = standalone(servers, JavaZooKeeper, properties=OFTEN_SNAPSHOTS).start()
        write_until_killed(java)
    return java
