"""A server for the client tests to talk to, and a node for each to work under."""

import uuid
from contextlib import closing, contextmanager

import pytest

from harness import kazoo_session
from harness.relay import Relay


@pytest.fixture(scope="module")
def server(module_servers, kind):
    return module_servers.start(
        kind,
        {
            "tickTime": 250,
            "maxSessionTimeout": 60_000,
            "extendedTypesEnabled": "true",
            "enforceQuota": "true",
        },
        {"znode.container.checkIntervalMs": 100},
    )


@pytest.fixture
def root(server):
    """The path of an empty node that no other test uses."""
    with kazoo_session(server.address) as client:
        return client.create(f"/{uuid.uuid4().hex}")


@pytest.fixture
def relay(server):
    with closing(Relay(server)) as relay:
        yield relay


@pytest.fixture(params=["dropped_connection", "server_restart"])
def outage(request, server, relay):
    """Cuts off the relay's clients for the length of a block, and gives the block a session."""

    @contextmanager
    def outage():
        with relay.outage():
            if request.param == "server_restart":
                server.restart()
            with kazoo_session(server.address) as client:
                yield client

    return outage
