"""HTTPS for the AdminServer, from the quorum's stores."""

import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

import pytest

from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from operations.web import ADMIN, with_admin
from security.session import Session, presented
from security.setups import start, stores, with_tls
from wire.codes import ANY_VERSION, Op, Perm

FORCED, UNIFIED, MUTUAL = (
    {f"admin.{name}": "true"} for name in ("forceHttps", "portUnification", "needClientAuth")
)


def status(server, tls, command="ruok", headers=None):
    """None if the server refuses the connection."""
    endpoint = (LOOPBACK, server.settings[ADMIN])
    kind, options = (HTTPSConnection, {"context": tls}) if tls else (HTTPConnection, {})
    with closing(kind(*endpoint, timeout=TIMEOUT_SECONDS, **options)) as connection:
        try:
            connection.request("GET", f"/commands/{command}", headers=headers or {})
            response = connection.getresponse()
        except (ConnectionError, ssl.SSLError, HTTPException):
            return None
        assert response.read()
        return response.status


@pytest.mark.parametrize(
    ("settings", "plain", "anonymous", "trusted", "foreign"),
    [
        ({}, 200, None, None, None),
        (FORCED, None, 200, 200, 200),
        (UNIFIED, 200, 200, 200, 200),
        (FORCED | UNIFIED, None, 200, 200, 200),
        (FORCED | MUTUAL, None, None, 200, None),
    ],
    ids=["off", "forced", "unified", "forced_and_unified", "mutual"],
)
def test_who_is_served(servers, kind, pki, settings, plain, anonymous, trusted, foreign):
    server = with_admin(servers.create(kind, stores("ssl.quorum", pki) | settings)).start()
    clients = [None, pki.tls(), pki.tls(pki.ada), pki.tls(pki.foreigner)]
    assert [status(server, tls) for tls in clients] == [plain, anonymous, trusted, foreign]
    assert server.mntr()["zk_insecure_admin_count"] == str(int(settings == UNIFIED))


def test_a_certificate_authorizes_a_snapshot(servers, kind, pki):
    own = pki.issue("CN=admin", [LOOPBACK])
    settings = stores("ssl.quorum", pki, own) | FORCED | MUTUAL
    settings["admin.rateLimiterIntervalInMS"] = 1
    server = start(with_admin(with_tls(servers.create(kind), pki, settings)))
    assert presented((LOOPBACK, server.settings[ADMIN]), pki.tls(pki.ada)) == own.der
    with Session(server.endpoint) as session:
        session.do(Op.SET_ACL, "/", [(Perm.ALL, "x509", "CN=ada,O=Acme")], ANY_VERSION)
    for identity, expected in [(pki.bob, 403), (pki.ada, 200)]:
        assert status(server, pki.tls(identity), "snapshot", {"Authorization": "x509"}) == expected
