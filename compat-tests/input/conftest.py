"""A test gets a `target`, and passes only if the target has no complaint when it ends."""

import resource

import pytest

from harness import Ensemble, Ironkeeper
from input.target import Target

SETTINGS = {
    "tickTime": 200,
    "syncLimit": 50,
    "maxSessionTimeout": 120_000,
    "maxClientCnxns": 0,
    "ironkeeper.clientBufferMb": 16,
}
PROPERTIES = {"zookeeper.forceSync": "no", "zookeeper.enforceQuota": "true"}
DEFAULT_CAP_MIB = 200


@pytest.fixture(scope="session", autouse=True)
def room_for_floods():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.fixture
def shape():
    """Tests that need an ensemble take this as a parameter."""
    return "standalone"


@pytest.fixture
def target(request, servers, shape):
    marker = request.node.get_closest_marker("target")
    options = marker.kwargs if marker else {}
    settings = SETTINGS | options.get("settings", {})
    properties = PROPERTIES | options.get("properties", {})
    ensemble = None
    if shape == "standalone":
        members = [servers.start(Ironkeeper, settings, properties)]
    else:
        ensemble = Ensemble(servers, [Ironkeeper] * 3, settings, properties).form()
        members = list(ensemble.members.values())
    target = Target(members, ensemble, options.get("cap_mib", DEFAULT_CAP_MIB))
    yield target
    print(f"\n{request.node.name}: {target.finish()}")
