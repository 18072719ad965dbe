"""A restore ends every session. Once, a client resumed its session though its lock was free."""

from contextlib import closing, contextmanager

import pytest
from kazoo.client import KazooState

from differential.values import QUOTA_ROOT
from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.client import Client, create
from harness import Ironkeeper, kazoo_session, wait_until
from harness.zkcli import ZkCli
from migration.conftest import ensemble_of, standalone
from migration.tools import assert_restored, inspect, own_tree, run_on
from operations.test_commands import SUPER
from operations.web import ADMIN, fetch, with_admin
from wire.codes import Mode, Op
from wire.handshake import EXPIRED

# The Java client gives a session up by itself after little more than its 30 seconds.
TOLD_SECONDS = 15


def back_up(server, file):
    status, body = fetch(server.settings[ADMIN], "/commands/snapshot", SUPER)
    assert status == 200
    file.write_bytes(body)
    wait_until(lambda: "took a snapshot" in server.log(), "the backup is over")
    return file


@contextmanager
def lock_holders(server, tmp_path):
    """Gives a backup. Kazoo and Java's client take locks after it, and must learn of the loss."""
    with (
        kazoo_session(server.address) as kazoo,
        closing(ZkCli(server.address, tmp_path / "transcript")) as java,
    ):
        states, session = [], kazoo.client_id[0]
        kazoo.add_listener(states.append)
        java.run("create /kept")
        backup = back_up(server, tmp_path / "backup")
        assert kazoo.Lock("/lock").acquire()
        assert "Created" in java.run("create -e /java-lock")
        yield backup
        wait_until(lambda: KazooState.LOST in states, "kazoo is told", TOLD_SECONDS)
        wait_until(lambda: "state:Expired" in java.output(), "Java is told", TOLD_SECONDS)
        wait_until(lambda: kazoo.connected, "kazoo has a new session")
        assert kazoo.client_id[0] != session
        assert sorted(kazoo.get_children("/")) == ["kept", "zookeeper"]


@pytest.mark.parametrize("way", ["import", "command"])
def test_a_standalone_servers_clients_are_told_that_they_expired(servers, tmp_path, way):
    server = with_admin(standalone(servers, Ironkeeper)).start()
    with lock_holders(server, tmp_path) as backup:
        if way == "command":
            port = server.settings[ADMIN]
            assert fetch(port, "/commands/restore", SUPER, backup.read_bytes())[0] == 200
        else:
            server.kill()
            server.wipe()
            run_on(server, "import", backup)
            server.start()


def test_an_ensembles_clients_are_told_that_they_expired(servers, tmp_path):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3)
    follower = with_admin(ensemble[1])
    ensemble.form()
    with Client(follower) as owner:
        owner.run(create("/ephemeral", mode=Mode.EPHEMERAL))
    with lock_holders(follower, tmp_path) as backup:
        ensemble.kill(1, 2, 3)
        epoch = run_on(follower, "import", backup, "--replace", code=3).stderr.split()[-1]
        for member in ensemble.members.values():
            run_on(member, "import", backup, "--replace", "--epoch", epoch)
        summaries = [inspect(member) for member in ensemble.members.values()]
        assert summaries == summaries[:1] * 3
        ensemble.form()
    assert "/ephemeral" not in agreed_tree(ensemble)
    assert_replicates(ensemble)


def test_the_ephemerals_go_as_if_their_sessions_had_closed(servers, tmp_path):
    properties = {"znode.container.checkIntervalMs": 100}
    server = with_admin(standalone(servers, Ironkeeper, properties=properties)).start()
    with Client(server) as first, Client(server) as second:
        first.run(
            create("/limited"),
            create(f"{QUOTA_ROOT}/limited"),
            create(f"{QUOTA_ROOT}/limited/zookeeper_limits", b"count=9,bytes=-1"),
            create(f"{QUOTA_ROOT}/limited/zookeeper_stats", b"count=0,bytes=0"),
            create("/limited/kept", b"abc"),
            create("/limited/first", b"12345", Mode.EPHEMERAL),
        )
        second.run(create("/limited/second", bytes(1000), Mode.EPHEMERAL))
        expected = own_tree(server)
        second.run(create("/limited/kept/container", mode=Mode.CONTAINER))
        second.run(create("/limited/kept/container/member", mode=Mode.EPHEMERAL))
    backup = back_up(server, tmp_path / "backup")
    server.stop()
    run_on(server, "import", backup, "--replace")
    assert (inspect(server)["sessions"], inspect(server)["ephemerals"]) == (0, 0)
    assert "The data is whole" in run_on(server, "check").stdout

    with Client(server.start(), first.granted.resume()) as resumed:
        assert resumed.granted == EXPIRED
    with Client(server) as client:
        wait_until(lambda: not client.latest("/limited/kept/container"), "the container goes")
        usage = client.do(Op.GET_DATA, f"{QUOTA_ROOT}/limited/zookeeper_stats", False)[0]
    assert usage == b"count=2,bytes=3"
    actual = own_tree(server)
    del actual["/limited/kept"], expected["/limited/kept"]
    assert_restored(actual, expected)
