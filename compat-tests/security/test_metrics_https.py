"""HTTPS for the metrics port. Java's Prometheus provider is not among the test tools."""

import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import pytest

from harness import Ironkeeper, free_port, wait_until
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from operations.web import METRICS, with_metrics
from security.session import presented
from security.stores import openssl_pkcs12, store

pytestmark = pytest.mark.ours_only
SECURE, PREFIX = "metricsProvider.httpsPort", "metricsProvider.ssl"
WANTED = {f"{PREFIX}.need.client.auth": "false"}
UNASKED = WANTED | {f"{PREFIX}.want.client.auth": "false"}


@pytest.fixture
def server(servers, pki, tmp_path):
    server = with_metrics(servers.create(Ironkeeper))
    server.settings |= {
        METRICS: None,
        SECURE: free_port(),
        **store(f"{PREFIX}.keyStore", openssl_pkcs12(tmp_path / "keystore", pki.server)),
        **store(f"{PREFIX}.trustStore", pki.authority.certificate_file, None),
        f"{PREFIX}.trustStore.type": "PEM",
    }
    return server


def scrapes(port, tls):
    kind, options = (HTTPSConnection, {"context": tls}) if tls else (HTTPConnection, {})
    with closing(kind(LOOPBACK, port, timeout=TIMEOUT_SECONDS, **options)) as connection:
        try:
            connection.request("GET", "/metrics")
            return b"znode_count" in connection.getresponse().read()
        except (ConnectionError, ssl.SSLError, HTTPException):
            return False


@pytest.mark.parametrize(
    ("settings", "anonymous", "foreign"),
    [({}, False, False), (WANTED, True, False), (UNASKED, True, True)],
    ids=["needed", "wanted", "unasked"],
)
def test_who_is_served(server, pki, settings, anonymous, foreign):
    server.settings |= settings
    port = server.start().settings[SECURE]
    clients = [None, pki.tls(pki.ada), pki.tls(), pki.tls(pki.foreigner)]
    assert [scrapes(port, tls) for tls in clients] == [False, True, anonymous, foreign]
    assert "http://" not in server.log()
    assert (f"{port} shows the metrics" in server.log()) == anonymous


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_plain_port_beside_it(server, pki, is_shared):
    secure = server.settings[SECURE]
    plain = server.settings[METRICS] = secure if is_shared else free_port()
    server.start()
    assert scrapes(plain, None) and scrapes(secure, pki.tls(pki.ada))
    assert scrapes(secure, None) == is_shared


def test_the_enabled_protocols(server, pki):
    server.settings[f"{PREFIX}.enabledProtocols"] = "TLSv1.3"
    port = server.start().settings[SECURE]
    versions = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
    assert [scrapes(port, pki.tls(pki.ada, version)) for version in versions] == [False, True]


def test_a_renewed_certificate_is_taken_up(server, pki, tmp_path):
    endpoint, renewed = (LOOPBACK, server.start().settings[SECURE]), pki.issue("CN=renewed")
    openssl_pkcs12(tmp_path / "renewed", renewed).replace(tmp_path / "keystore")
    wait_until(lambda: presented(endpoint, pki.tls(pki.ada)) == renewed.der, "it is shown")


def test_a_missing_trust_store_stops_the_start(server):
    server.settings[f"{PREFIX}.trustStore.location"] = None
    assert server.launch().wait() == 2
    assert f"{PREFIX}.trustStore.location" in server.log()
