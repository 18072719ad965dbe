import pytest

from ensemble.client import create
from harness import Ensemble, Ironkeeper
from keeper.client import keeper_client
from wire.codes import Mode


def pytest_itemcollected(item):
    item.add_marker("ours_only")


@pytest.fixture(scope="module")
def follower(module_servers):
    """A follower has only the transactions from which to make its replies."""
    return Ensemble(module_servers, [Ironkeeper] * 3).form().settle()[1]


@pytest.fixture
def client(follower):
    with keeper_client(follower) as client:
        yield client


@pytest.fixture
def root(client):
    return client.run(create("/test-", mode=Mode.PERSISTENT_SEQUENTIAL))[0].fields[0]
