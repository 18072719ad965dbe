"""A dead, silent or confused peer delays and harms nobody else."""

import random
import socket
from contextlib import ExitStack

import pytest

from ensemble.agreement import assert_replicates, write_through_each
from ensemble.churn import Churn
from ensemble.client import Client, create
from harness import Ironkeeper
from harness.ensembles import QuorumServer
from harness.mounts import resolving_by
from harness.waiting import TIMEOUT_SECONDS
from wire.jute import BUFFER, INT, LONG, STRING, record

# Whoever waits for one of these outlasts the test.
ENDLESS_TIMEOUTS = {"cnxTimeout": 600_000, "initLimit": 3000}

# No DNS query can hold a label this long, so the lookup fails without one.
UNRESOLVABLE = "x" * 64 + ".invalid"

STRANGER = 99
FOLLOWER_INFO = 11
ELECTION_HELLO = record(LONG, LONG, STRING)
PACKET_HEADER = record(INT, LONG)


def garbage(stranger):
    hello = ELECTION_HELLO.encode((-65536, STRANGER, f"{stranger.host}:{stranger.election_port}"))
    noise = random.Random(1).randbytes(4096)
    return [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        noise,
        b"\xff" * 64,
        hello[:-3],
        hello[:16] + INT.encode(2**31 - 1),
        ELECTION_HELLO.encode((-65536, STRANGER, "no port")),
        hello + INT.encode(-1),
        hello + INT.encode(2**31 - 1),
        hello + BUFFER.encode(b"short"),
        hello + BUFFER.encode(noise),
        PACKET_HEADER.encode((FOLLOWER_INFO, 0)) + INT.encode(2**31 - 1),
        PACKET_HEADER.encode((FOLLOWER_INFO, 0)) + BUFFER.encode(b"short") + INT.encode(-1),
        PACKET_HEADER.encode((FOLLOWER_INFO, 0)) + INT.encode(-1) + INT.encode(2**31 - 1),
        PACKET_HEADER.encode((1000, 0)) + INT.encode(-1) + INT.encode(-1),
    ]


@pytest.mark.ours_only
def test_members_use_the_live_one_of_two_addresses(plan, kind):
    """Java picks an address by whether its host answers, which every loopback address does."""
    ensemble = plan([kind] * 3, {"multiAddress.enabled": "true"})
    for sid, listed in ensemble.view.items():
        dead = QuorumServer(f"127.0.1.{sid}", listed.role).address
        addresses = "|".join([dead, listed.address] if sid % 2 else [listed.address, dead])
        for peer in ensemble.members.keys() - {sid}:
            line = f"{addresses}:{listed.role};{ensemble[sid].address}"
            ensemble[peer].settings[f"server.{sid}"] = line
    ensemble.form()
    written = write_through_each(ensemble)
    ensemble.kill(3)
    with Client(ensemble[ensemble.leader()]) as client:
        assert all(map(client.latest, written))


def test_a_member_listens_on_all_its_addresses(plan, mix):
    ensemble = plan(mix, properties={"zookeeper.multiAddress.enabled": "true"})
    second = QuorumServer("127.0.1.3", "participant")
    line = f"{ensemble.view[3].address}|{second.address};{ensemble[3].address}"
    ensemble[3].settings["server.3"] = line
    ensemble[1].settings["server.3"] = f"{second.address};{ensemble[3].address}"
    assert ensemble.form().modes() == {1: "follower", 2: "follower", 3: "leader"}


def test_a_name_that_does_not_resolve_delays_nobody(plan, kind):
    ensemble = plan([kind] * 3, ENDLESS_TIMEOUTS)
    unknown = QuorumServer(UNRESOLVABLE, "participant")
    for sid in (2, 3):
        ensemble[sid].settings["server.1"] = unknown.address
    assert ensemble.start(2, 3) == 3
    assert_replicates(ensemble)


def test_a_member_is_found_after_its_name_has_moved(plan, kind, tmp_path):
    hosts = tmp_path / "hosts"
    ensemble = plan([kind] * 3, properties={"sun.net.inetaddr.ttl": 0})
    ensemble.view[3].host = "third.test"
    for server in ensemble.members.values():
        server.settings["server.3"] = ensemble.line(3).partition("=")[2]
        server.wrapper = resolving_by(hosts)
    hosts.write_text("127.0.0.3 third.test\n")
    ensemble.form().kill(3)
    ensemble.leader()

    hosts.write_text("127.0.1.3 third.test\n")
    assert ensemble.start(3) != 3
    assert_replicates(ensemble)
    ensemble.kill(ensemble.leader())
    assert ensemble.leader() == 3
    socket.create_connection(("127.0.1.3", ensemble.view[3].election_port)).close()
    assert_replicates(ensemble)


def test_a_frozen_follower_delays_no_write_and_then_catches_up(plan, kind):
    ensemble = plan([kind] * 3, {"syncLimit": 3000}).form()
    ensemble[1].pause()
    Churn(ensemble[2]).add_ballast()
    ensemble[1].resume()
    assert_replicates(ensemble)


@pytest.mark.parametrize("backlog", [100, 0], ids=["accepts", "never_accepts"])
def test_zookeeper_3756_a_silent_peer_delays_nobody(plan, kind, backlog):
    ensemble = plan([kind] * 3, ENDLESS_TIMEOUTS)
    with ExitStack() as sockets:
        for endpoint in ensemble.view[1].endpoints:
            sockets.enter_context(socket.create_server(endpoint, backlog=backlog))
            # One connection fills a backlog of 0, and the kernel then ignores further ones.
            sockets.enter_context(socket.create_connection(endpoint))
        assert ensemble.start(2, 3) == 3
        assert_replicates(ensemble)


@pytest.mark.ours_only
def test_silent_connections_keep_no_member_from_joining(plan):
    ensemble = plan([Ironkeeper] * 3, ENDLESS_TIMEOUTS | {"syncLimit": 3000})
    ensemble.start(2, 3)
    with ExitStack() as sockets:
        for endpoint in ensemble.view[2].endpoints + ensemble.view[3].endpoints:
            for first_bytes in (b"", b"\xff\xff"):
                sockets.enter_context(socket.create_connection(endpoint)).sendall(first_bytes)
        assert ensemble.start(1) == 3
        assert_replicates(ensemble)


@pytest.mark.ours_only
def test_garbage_on_the_peer_ports_harms_nothing(plan):
    ensemble = plan([Ironkeeper] * 3).form()
    with Client(ensemble[1]) as client:
        for endpoint in ensemble.view[1].endpoints + ensemble.view[3].endpoints:
            for payload in garbage(QuorumServer("127.0.0.1", "participant")):
                with socket.create_connection(endpoint, TIMEOUT_SECONDS) as connection:
                    send_and_await_the_close(connection, payload)
        # An election would have cost the client its connection.
        client.run(create("/unharmed"))
    assert_replicates(ensemble)
    ensemble.kill(2)
    assert ensemble.start(2) == 3


def send_and_await_the_close(connection, payload):
    try:
        connection.sendall(payload)
        connection.shutdown(socket.SHUT_WR)
        while connection.recv(4096):
            pass
    except OSError as error:
        assert not isinstance(error, TimeoutError), f"{payload!r:.100} left the connection open"


def test_zookeeper_2164_a_member_that_announces_a_wildcard_rejoins(plan, kind):
    ensemble = plan([kind] * 3)
    for sid, server in ensemble.members.items():
        own = f"server.{sid}"
        server.settings[own] = server.settings[own].replace(ensemble.view[sid].host, "0.0.0.0", 1)
    ensemble.form()
    ensemble.kill(1)
    assert ensemble.start(1) == 3
    write_through_each(ensemble)
