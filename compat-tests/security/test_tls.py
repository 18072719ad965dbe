"""TLS on the client ports."""

import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensemble.client import LONG_SESSION, create, set_data
from harness import wait_until
from harness.ports import listens
from harness.waiting import TIMEOUT_SECONDS
from migration.tools import run
from operations.web import command, with_admin
from security.pki import THIS_HOST, rsa_key, unchecking
from security.session import Session, digest_md5, x509_ids
from security.setups import (
    AUTH_PACKAGE,
    NETTY,
    secure_endpoint,
    start,
    stores,
    with_digest_md5,
    with_tls,
)
from wire.codes import Change, Err, Op, Perm
from wire.connection import ClosedError, Connection
from wire.messages import request

TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
ADA = ["CN=ada,O=Acme"]
BOTH_VERSIONS = {"ssl.enabledProtocols": "TLSv1.2,TLSv1.3"}


@pytest.fixture(scope="module")
def endpoint(module_servers, kind, pki):
    return secure_endpoint(start(with_tls(module_servers.create(kind), pki, BOTH_VERSIONS)))


def versions_taken(server, pki):
    endpoint = secure_endpoint(server)
    return [each for each in (TLS_1_2, TLS_1_3) if x509_ids(endpoint, pki.tls(pki.ada, each))]


@pytest.mark.parametrize(
    ("enabled", "taken"),
    [
        (None, [TLS_1_2, TLS_1_3]),
        ("TLSv1.2", [TLS_1_2]),
        ("TLSv1.3", [TLS_1_3]),
    ],
)
def test_versions(tls_server, pki, enabled, taken):
    assert versions_taken(tls_server({"ssl.enabledProtocols": enabled}), pki) == taken


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1")
def test_older_versions_are_refused(endpoint, pki):
    old = pki.tls(pki.ada, ssl.TLSVersion.TLSv1_1)
    old.set_ciphers("ALL:@SECLEVEL=0")
    with pytest.raises(ClosedError) as refusal:
        Connection(endpoint, old)
    assert "ALERT" in str(refusal.value.__cause__)


def test_cipher_suites_go_by_javas_names(tls_server, pki):
    suites = "TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
    endpoint = secure_endpoint(tls_server(BOTH_VERSIONS | {"ssl.ciphersuites": suites}))
    expected = {TLS_1_3: "TLS_AES_128_GCM_SHA256", TLS_1_2: "ECDHE-ECDSA-AES256-GCM-SHA384"}
    for version, suite in expected.items():
        with Session(endpoint, pki.tls(pki.ada, version)) as session:
            assert session.socket.cipher()[0] == suite
    other = pki.tls(pki.ada, TLS_1_2)
    other.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")
    assert x509_ids(endpoint, other) is None


@pytest.mark.ours_only
def test_the_default_suites_are_javas_with_forward_secrecy(tls_server, pki):
    own = pki.issue("CN=server", THIS_HOST, key=rsa_key())
    endpoint = secure_endpoint(tls_server(stores("ssl", pki, own)))
    expected = {
        "ECDHE-RSA-AES128-GCM-SHA256": ADA,
        "ECDHE-RSA-AES256-SHA384": ADA,
        "ECDHE-RSA-AES128-SHA": ADA,
        "AES128-GCM-SHA256": None,
    }
    for suite, ids in expected.items():
        client = pki.tls(pki.ada, TLS_1_2)
        client.set_ciphers(suite)
        assert x509_ids(endpoint, client) == ids, suite


def test_suites_that_prove_or_hide_nothing_are_not_offered_even_if_listed(tls_server, pki):
    suites = {
        "TLS_ECDH_anon_WITH_AES_128_CBC_SHA": "AECDH-AES128-SHA",
        "TLS_ECDHE_ECDSA_WITH_NULL_SHA": "ECDHE-ECDSA-NULL-SHA",
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256": "ECDHE-ECDSA-AES128-GCM-SHA256",
    }
    settings = {"ssl.ciphersuites": ",".join(suites), "ssl.clientAuth": "none"}
    endpoint, ids = secure_endpoint(tls_server(BOTH_VERSIONS | settings)), []
    for suite in suites.values():
        client = unchecking(pki.ada, TLS_1_2)
        client.set_ciphers(f"{suite}:@SECLEVEL=0")
        ids.append(x509_ids(endpoint, client))
    assert ids == [None, None, []]


@pytest.mark.parametrize("version", [TLS_1_2, TLS_1_3])
def test_large_and_pipelined_messages_cross_record_boundaries(endpoint, pki, version):
    data = bytes(range(256)) * 3900
    with Session(endpoint, pki.tls(pki.ada, version)) as session:
        path = session.create_for("world", "anyone")
        session.run(set_data(path, data))
        replies = session.run(*[request(Op.GET_DATA, path, True)] * 20)
        assert {reply.fields[0] for reply in replies} == {data}
        replies = session.run(*(set_data(path, bytes(size)) for size in range(0, 40_000, 100)))
        assert [reply.fields[0].version for reply in replies] == list(range(2, 402))
        assert [event.change for event in session.events] == [Change.DATA]


@pytest.mark.parametrize("version", [TLS_1_2, TLS_1_3])
def test_a_client_that_offers_to_resume_tls_is_served(endpoint, pki, version):
    client = pki.tls(pki.ada, version)
    with Session(endpoint, client) as first:
        assert first.ids("x509") == ADA
        ticket = first.socket.session
    with Connection(endpoint) as second:
        resumed = client.wrap_socket(second.socket, session=ticket)
        with resumed, resumed.makefile("rb") as answer:
            resumed.sendall(b"ruok")
            assert answer.read(4) == b"imok"


def test_many_handshakes_at_once(endpoint, pki):
    client = pki.tls(pki.ada)
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda _: x509_ids(endpoint, client), range(40))) == [ADA] * 40


def test_four_letter_words_work_inside_tls(endpoint, pki):
    with Connection(endpoint, pki.tls(pki.ada)) as connection:
        connection.write(b"ruok")
        assert connection.read(4) == b"imok" and connection.ends()


def test_the_secure_port_takes_no_plain_text(endpoint):
    for message in (b"ruok\n", LONG_SESSION.encode()):
        with Connection(endpoint) as connection, pytest.raises(ClosedError):
            connection.send_frames(message)
            # An alert is shorter.
            connection.read(20)


def test_renegotiation_is_refused(endpoint, pki):
    target = ["-connect", "{}:{}".format(*endpoint), "-tls1_2", "-cert", pki.ada.store]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(["openssl", "s_client", *target], bufsize=0, **pipes) as client:
        client.stdin.write(b"R\n")
        # If it went through, the client would wait for more input.
        client.wait(TIMEOUT_SECONDS)
        assert b"error" in client.stderr.read().partition(b"RENEGOTIATING")[2]


@pytest.mark.parametrize(
    ("mode", "with_certificate", "without", "foreign"),
    [
        (None, ADA, None, None),
        ("NEED", ADA, None, None),
        ("Want", ADA, [], None),
        ("none", [], [], []),
    ],
)
def test_client_auth(tls_server, pki, mode, with_certificate, without, foreign):
    endpoint = secure_endpoint(tls_server(BOTH_VERSIONS | {"ssl.clientAuth": mode}))
    for version in (TLS_1_2, TLS_1_3):
        clients = [pki.tls(identity, version) for identity in (pki.ada, None, pki.foreigner)]
        ids = [x509_ids(endpoint, client) for client in clients]
        assert ids == [with_certificate, without, foreign]


@pytest.mark.ours_only
def test_the_systems_authorities_are_not_trusted_beside_the_store(servers, kind, pki):
    system = {"SSL_CERT_FILE": str(pki.foreign_authority.certificate_file)}
    server = start(with_tls(servers.create(kind, environment=system), pki))
    assert x509_ids(secure_endpoint(server), pki.tls(pki.foreigner)) is None


# In FIPS mode Java then refuses every client.
@pytest.mark.parametrize("fips_mode", [pytest.param("true", marks=pytest.mark.ours_only), "false"])
def test_clients_names_are_checked_on_request(tls_server, pki, fips_mode):
    settings = {"ssl.clientHostnameVerification": "true", "fips-mode": fips_mode}
    endpoint = secure_endpoint(tls_server(settings))
    hosts = {"127.0.0.1": ["CN=x"], "127.0.0.9": None, "elsewhere.test": None}
    assert {it: x509_ids(endpoint, pki.tls(pki.issue("CN=x", [it]))) for it in hosts} == hosts


def test_an_x509_acl_grants_to_its_subject_alone(endpoint, pki):
    with Session(endpoint, pki.tls(pki.ada)) as ada, Session(endpoint, pki.tls(pki.bob)) as bob:
        path = ada.create_for("auth", "")
        assert ada.do(Op.GET_ACL, path)[0] == [(Perm.ALL, "x509", *ADA)]
        assert ada.may_read(path) and not bob.may_read(path)
        assert not ada.may_read(ada.create_for("x509", "CN=ada, O=Acme"))
        assert ada.error_of(create("/a", acl=[(Perm.ALL, "x509", "no name")])) == Err.INVALID_ACL


def test_an_x509_auth_packet_gives_no_other_id(tls_server, pki):
    server = tls_server()
    with Session(secure_endpoint(server), pki.tls(pki.bob)) as bob:
        bob.do(Op.AUTH, 0, "x509", ADA[0].encode())
        assert bob.ids("x509") == ["CN=bob,O=Acme"]
    with Session(server.endpoint) as plain:
        assert plain.ask(Op.AUTH, 0, "x509", ADA[0].encode()).err == Err.AUTH_FAILED


def test_an_id_stays_with_the_connection_when_the_session_moves(tls_server, pki):
    server = tls_server()
    with Session(secure_endpoint(server), pki.tls(pki.ada)) as ada:
        path = ada.create_for("auth", "")
        with ada.move_to(server) as plain:
            assert plain.ask(Op.GET_DATA, path, False).err == Err.NO_AUTH


def test_sasl_works_inside_tls(servers, kind, pki):
    server = start(with_digest_md5(with_tls(servers.create(kind), pki)))
    with Session(secure_endpoint(server), pki.tls(pki.ada)).log_in(digest_md5("bob")) as session:
        assert (session.ids("x509"), session.ids("sasl")) == (ADA, ["bob"])


@pytest.mark.parametrize(
    "provider",
    # A standalone Java server without a secure port does not find the provider by itself.
    [f"{AUTH_PACKAGE}.X509AuthenticationProvider", pytest.param(None, marks=pytest.mark.ours_only)],
    ids=["named_provider", "implied_provider"],
)
def test_a_unified_port_takes_both(servers, kind, pki, provider):
    settings = {"client.portUnification": "true", "authProvider.x509": provider}
    server = servers.start(kind, NETTY | stores("ssl", pki) | settings)
    clients = [None, pki.tls(pki.ada), pki.tls(), pki.tls(pki.foreigner)]
    assert [x509_ids(server.endpoint, each) for each in clients] == [[], ADA, None, None]
    assert server.four_letter_word("ruok") == "imok"


def test_the_plain_port_takes_no_tls_unless_unified(tls_server, pki):
    assert x509_ids(tls_server().endpoint, pki.tls(pki.ada)) is None


@pytest.mark.ours_only
def test_the_secure_port_may_be_the_only_one_and_needs_no_factory(servers, kind, pki):
    absent = dict.fromkeys(["clientPort", "clientPortAddress", "serverCnxnFactory"])
    server = with_tls(servers.create(kind), pki, absent).launch()
    endpoint = secure_endpoint(server)
    wait_until(lambda: listens(endpoint) and x509_ids(endpoint, pki.tls(pki.ada)), "it serves")
    assert "Mode: standalone" in run("status", server.config_file).stdout


def test_operators_see_the_secure_port_and_its_connections(servers, kind, pki):
    server = start(with_admin(with_tls(servers.create(kind), pki)))
    endpoint = secure_endpoint(server)
    assert f"secureClientPort={endpoint[1]}\n" in server.four_letter_word("conf")
    with Session(endpoint, pki.tls(pki.ada)) as secure:
        listed = command(server, "connections")
        sessions = {
            name: [each.get("session_id") for each in listed[name]]
            for name in ("connections", "secure_connections")
        }
        assert secure.session_id in sessions["secure_connections"]
        assert secure.session_id not in sessions["connections"]


@pytest.mark.parametrize("protocol", ["SSL", ""])
def test_a_certificate_that_is_only_wanted_needs_no_trust_store(tls_server, pki, protocol):
    settings = {"ssl.clientAuth": "want", "ssl.trustStore.location": None, "ssl.protocol": protocol}
    assert x509_ids(secure_endpoint(tls_server(settings)), pki.tls()) == []
