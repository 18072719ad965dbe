"""Handshakes that never end are bounded in time and in number."""

import socket
import ssl
from contextlib import ExitStack, suppress

import pytest

from ensemble.agreement import assert_replicates
from harness import Ironkeeper, wait_until
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from input.conftest import room_for_floods  # noqa: F401
from input.target import drain, offer
from operations.web import ADMIN, with_admin
from security.peer import PORTS, auth_packet, endpoint_of, opening
from security.session import Session, x509_ids
from security.setups import (
    secure_endpoint,
    stores,
)
from wire.jute import INT

pytestmark = pytest.mark.ours_only
long = pytest.mark.long
# The bounds below are 1 to 3 seconds. Without them the default is 10.
SOON_SECONDS = 7
MAX_SILENT_PEERS = 256
BRIEF = {"initLimit": 15, "syncLimit": 15}
NEVER = {"nio.sessionlessCnxnTimeout": 600_000, "initLimit": 3000, "syncLimit": 3000}


@pytest.fixture
def client_hello(pki):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        pki.tls().wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    return outgoing.read()


@pytest.fixture
def dial():
    """Opens a connection, and says no more than is given."""
    with ExitStack() as sockets:

        def dial(endpoint, said=b""):
            link = sockets.enter_context(socket.create_connection(endpoint, TIMEOUT_SECONDS))
            offer(link, said)
            link.setblocking(False)
            return link

        yield dial


def is_open(link):
    try:
        while link.recv(65536):
            pass
    except BlockingIOError:
        return True
    except ConnectionError:
        pass
    return False


def await_closing(silent, trickling=()):
    """Those that trickle send a further byte at every look."""

    def are_closed():
        for link in trickling:
            offer(link, b"\0")
        return not any(map(is_open, [*silent, *trickling]))

    wait_until(are_closed, "the stalled connections are closed", SOON_SECONDS)


def stall_tls(dial, endpoint, client_hello):
    silent = [dial(endpoint, client_hello[:length]) for length in (0, 1, 4, 50, None)]
    # The headers of a long record, and of a ClientHello that fills it.
    return silent, [dial(endpoint, b"\x16\x03\x01\x30\x00\x01\x00\x2f\xfc")]


@pytest.mark.parametrize("port", ["secure", "unified"])
def test_a_clients_handshake_has_a_deadline(tls_server, pki, dial, client_hello, port):
    server = tls_server({"nio.sessionlessCnxnTimeout": 1500, "client.portUnification": "true"})
    endpoint = secure_endpoint(server) if port == "secure" else server.endpoint
    with Session(endpoint, pki.tls(pki.ada)) as established:
        silent, trickling = stall_tls(dial, endpoint, client_hello)
        with pki.tls(pki.ada).wrap_socket(socket.create_connection(endpoint, SOON_SECONDS)) as mute:
            await_closing(silent, trickling)
            with suppress(ssl.SSLError):
                assert drain(mute) == b""
        assert established.ids("x509")


@pytest.mark.parametrize("limit", [5, pytest.param(None, marks=long)])
def test_clients_handshakes_are_limited_in_number(tls_server, pki, dial, client_hello, limit):
    settings = {"netty.server.outstandingHandshake.limit": limit, "maxClientCnxns": 0}
    server, most = tls_server(NEVER | settings), limit or 1000
    endpoint, client = secure_endpoint(server), pki.tls(pki.ada)
    with ExitStack() as sessions:
        established = [sessions.enter_context(Session(endpoint, client)) for _ in range(10)]
        stalled = [dial(endpoint, client_hello[:50]) for _ in range(most + 20)]
        wait_until(lambda: sum(map(is_open, stalled)) == most, f"{most} are left", SOON_SECONDS)
        assert all(session.ids("x509") for session in established)
        assert server.four_letter_word("ruok") == "imok"
    for link in stalled:
        link.close()
    wait_until(lambda: x509_ids(endpoint, client), "there is room again")


def test_handshakes_count_towards_the_limit_of_their_address(tls_server, dial, client_hello):
    endpoint = secure_endpoint(tls_server(NEVER | {"maxClientCnxns": 5}))
    stalled = [dial(endpoint, client_hello[:50]) for _ in range(20)]
    wait_until(lambda: sum(map(is_open, stalled)) <= 5, "5 are left", SOON_SECONDS)


@long
@pytest.mark.parametrize("setting", ["admin.forceHttps", "admin.portUnification"])
def test_an_https_handshake_has_a_deadline(servers, pki, dial, client_hello, setting):
    settings = stores("ssl.quorum", pki) | {setting: "true", "admin.idleTimeout": 1500}
    server = with_admin(servers.create(Ironkeeper, settings)).start()
    await_closing(*stall_tls(dial, (LOOPBACK, server.settings[ADMIN]), client_hello))


@long
def test_a_peers_handshake_has_a_deadline(guarded, guard, dial, client_hello):
    ensemble = guarded(BRIEF).form()
    silent, trickling = [], []
    for port in PORTS:
        endpoint = endpoint_of(ensemble, port)
        if guard == "tls":
            more_silent, more_trickling = stall_tls(dial, endpoint, client_hello)
        else:
            first = auth_packet(b"")
            more_silent = [dial(endpoint, opening(port) + first[:end]) for end in (0, 4, 12, None)]
            more_trickling = [dial(endpoint, opening(port) + auth_packet(bytes(2000))[:16])]
        silent += more_silent
        trickling += more_trickling
    await_closing(silent, trickling)
    assert_replicates(ensemble)


@long
def test_a_member_gives_up_on_a_listener_that_says_nothing(guarded):
    ensemble = guarded(BRIEF)
    with socket.create_server(endpoint_of(ensemble, "election", 1)) as listener:
        listener.settimeout(TIMEOUT_SECONDS)
        assert ensemble.start(2, 3) == 3
        with listener.accept()[0] as link:
            link.setblocking(False)
            await_closing([link])


@long
def test_stalled_peers_are_limited_in_number_and_keep_no_member_out(
    guarded, guard, dial, client_hello
):
    ensemble = guarded(NEVER)
    assert ensemble.start(2, 3) == 3

    def stall(port, count):
        said = client_hello[:50] if guard == "tls" else opening(port) + auth_packet(b"")
        return [dial(endpoint_of(ensemble, port), said) for _ in range(count)]

    floods = [stall(port, MAX_SILENT_PEERS + 100) for port in PORTS]
    wait_until(
        lambda: all(sum(map(is_open, links)) <= MAX_SILENT_PEERS for links in floods),
        "the surplus is closed",
        SOON_SECONDS,
    )
    ensemble.start(1)
    assert_replicates(ensemble)


@pytest.mark.parametrize("guard", ["sasl"])
def test_a_huge_token_is_not_read_to_its_end(guarded, dial):
    ensemble = guarded(NEVER).form()
    claim = auth_packet(b"")[:-4] + INT.encode(2**31 - 1) + bytes(200_000)
    await_closing([dial(endpoint_of(ensemble, port), opening(port) + claim) for port in PORTS])
