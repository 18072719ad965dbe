"""A server for the client tests to talk to, and a node for each to work under."""

import uuid
from contextlib import closing, contextmanager

import pytest

from harness import Ensemble
from harness.access import Access
from harness.relay import Relay

SETTINGS = {
    "tickTime": 250,
    "maxSessionTimeout": 60_000,
    "extendedTypesEnabled": "true",
    "enforceQuota": "true",
}
PROPERTIES = {"znode.container.checkIntervalMs": 100}


@pytest.fixture(scope="module", params=["standalone", "follower", "observer"])
def server(request, module_servers, kind):
    if request.param == "standalone":
        yield module_servers.start(kind, SETTINGS, PROPERTIES)
    else:
        ensemble = Ensemble(module_servers, [kind] * 3, SETTINGS, PROPERTIES, observers=[kind])
        yield ensemble.form().in_role(request.param)[0]
    module_servers.clear()


@pytest.fixture
def access(server):
    return Access(server.endpoint)


@pytest.fixture
def root(access):
    """The path of an empty node that no other test uses."""
    with access.kazoo() as client:
        return client.create(f"/{uuid.uuid4().hex}")


@pytest.fixture
def relay(access):
    with closing(Relay(access.endpoint)) as relay:
        yield relay


@pytest.fixture(params=["dropped_connection", "server_restart"])
def outage(request, server, access, relay):
    """Cuts off the relay's clients for the length of a block, and gives the block a session."""

    @contextmanager
    def outage():
        with relay.outage():
            if request.param == "server_restart":
                server.restart()
            with access.kazoo() as client:
                yield client

    return outage
