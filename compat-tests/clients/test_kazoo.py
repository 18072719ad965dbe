"""The Python client."""

from queue import Queue

import pytest
from kazoo import exceptions as errors
from kazoo.protocol.states import EventType, KazooState
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from harness import wait_until
from harness.waiting import TIMEOUT_SECONDS


@pytest.fixture
def client(access, root):
    with access.kazoo(root) as client:
        yield client


@pytest.fixture
def other(access, root):
    with access.kazoo(root) as client:
        yield client


def take(queue):
    return queue.get(timeout=TIMEOUT_SECONDS)


def next_event(events):
    event = take(events)
    return event.type, event.path


def test_create(client):
    assert client.create("/a") == "/a"
    path, stat = client.create("/a/n-", b"data", sequence=True, include_data=True)
    assert (path, stat.version, stat.dataLength) == ("/a/n-0000000000", 0, 4)
    with pytest.raises(errors.NodeExistsError):
        client.create("/a")
    with pytest.raises(errors.NoNodeError):
        client.create("/missing/child")


def test_read(client):
    client.create("/a", b"data")
    client.create("/a/x")
    client.create("/a/y")
    assert client.sync("/a").endswith("/a")
    data, stat = client.get("/a")
    assert (data, stat.numChildren, stat.cversion) == (b"data", 2, 2)
    assert client.exists("/a") == stat
    assert sorted(client.get_children("/a")) == ["x", "y"]
    assert client.exists("/missing") is None
    with pytest.raises(errors.NoNodeError):
        client.get("/missing")


def test_update(client):
    client.create("/a", b"old")
    stat = client.set("/a", b"new", version=0)
    assert stat.version == 1 and stat.mzxid > stat.czxid
    with pytest.raises(errors.BadVersionError):
        client.set("/a", b"stale", version=0)
    assert client.get("/a") == (b"new", stat)


def test_delete(client):
    client.ensure_path("/a/b")
    with pytest.raises(errors.NotEmptyError):
        client.delete("/a")
    with pytest.raises(errors.BadVersionError):
        client.delete("/a/b", version=7)
    client.delete("/a/b", version=0)
    assert client.get_children("/a") == []
    with pytest.raises(errors.NoNodeError):
        client.delete("/a/b")


def test_multi(client):
    with client.transaction() as succeeding:
        succeeding.create("/a")
        succeeding.set_data("/a", b"new", version=0)
        succeeding.check("/a", 1)
    assert client.get("/a")[0] == b"new"

    failing = client.transaction()
    failing.create("/b")
    failing.check("/a", 0)
    failing.delete("/a")
    assert [type(result) for result in failing.commit()] == [
        errors.RolledBackError,
        errors.BadVersionError,
        errors.RuntimeInconsistency,
    ]
    assert client.get_children("/") == ["a"]


def test_watches(client, other):
    events = Queue()
    client.exists("/a", watch=events.put)
    other.create("/a")
    assert next_event(events) == (EventType.CREATED, "/a")
    client.get("/a", watch=events.put)
    other.set("/a", b"new")
    assert next_event(events) == (EventType.CHANGED, "/a")
    client.get_children("/a", watch=events.put)
    other.create("/a/b")
    assert next_event(events) == (EventType.CHILD, "/a")
    client.get("/a/b", watch=events.put)
    other.delete("/a/b")
    assert next_event(events) == (EventType.DELETED, "/a/b")


def test_acls(access, client, other):
    ada = make_digest_acl("ada", "secret", all=True)
    shared = [make_acl(*access.identity, all=True)] if access.identity else []
    client.add_auth("digest", "ada:secret")
    client.create("/a", b"data", acl=[make_acl("auth", "", all=True)])
    assert sorted(client.get_acls("/a")[0]) == sorted([ada, *shared])
    client.set_acls("/a", [ada])
    with pytest.raises(errors.NoAuthError):
        other.get("/a")
    assert client.set_acls("/a", OPEN_ACL_UNSAFE, version=1).aversion == 2
    assert other.get("/a")[0] == b"data"


def test_ephemerals(client, other):
    other.create("/a", ephemeral=True)
    assert client.exists("/a").ephemeralOwner == other.client_id[0]
    with pytest.raises(errors.NoChildrenForEphemeralsError):
        other.create("/a/b")
    other.stop()
    assert client.exists("/a") is None


def test_session_and_ephemerals_survive(access, relay, outage, root):
    with access.through(relay.port).kazoo(root) as client:
        session = client.client_id
        client.create("/mine", ephemeral=True)
        client.create("/missed", b"old")
        states, values = Queue(), Queue()
        client.add_listener(states.put)
        # kazoo forgets plain watches with the connection. This recipe sets its own again.
        client.DataWatch("/missed", lambda data, _stat: values.put(data))
        assert take(values) == b"old"

        with outage() as other:
            other.set(f"{root}/missed", b"new")

        assert [take(states), take(states)] == [KazooState.SUSPENDED, KazooState.CONNECTED]
        assert client.client_id == session
        assert client.exists("/mine").ephemeralOwner == session[0]
        assert take(values) == b"new"


def test_a_silent_session_expires(access, client, relay, root):
    with access.through(relay.port).kazoo(root, timeout_seconds=2) as silent:
        silent.create("/mine", ephemeral=True)
        states = Queue()
        silent.add_listener(states.put)
        with relay.outage():
            wait_until(lambda: client.exists("/mine") is None, "the ephemeral is deleted")
        assert [take(states), take(states)] == [KazooState.SUSPENDED, KazooState.LOST]
