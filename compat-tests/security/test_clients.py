"""The scenarios of `clients/`, over TLS and SASL. Where there is an id, it is demanded."""

import pytest

from clients.conftest import PROPERTIES, SETTINGS, outage, relay, root  # noqa: F401
from clients.libraries import SCENARIOS, run_scenarios, run_through_outage
from clients.test_kazoo import *  # noqa: F403
from harness.access import Access
from security.kdc import CLIENT_SERVICE, REALM
from security.setups import (
    DIGEST_MODULE,
    JAAS,
    KERBEROS_MODULE,
    KRB5_CONF,
    PASSWORDS,
    enforcing,
    jaas_section,
    keytab_login,
    secure_endpoint,
    start,
    with_digest_md5,
    with_kerberos,
    with_tls,
)

long = pytest.mark.long


def java_tls(pki):
    return {
        "zookeeper.client.secure": "true",
        "zookeeper.clientCnxnSocket": "org.apache.zookeeper.ClientCnxnSocketNetty",
        "zookeeper.ssl.trustStore.location": pki.authority.certificate_file,
    }


def java_login(server, module, options):
    file = server.directory / "client-jaas.conf"
    file.write_text(jaas_section("Client", module, options))
    return {JAAS: file}


def tls(server, pki, _kdc):
    with_tls(server, pki, {"ssl.clientAuth": "none"})
    authority = str(pki.authority.certificate_file)
    kazoo = {"use_ssl": True, "ca": authority}
    return Access(secure_endpoint(server), kazoo, java_tls(pki), {"TLS_AUTHORITY": authority})


def mutual_tls(server, pki, _kdc):
    with_tls(server, pki, enforcing("x509"))
    own = str(pki.ada.store)
    return Access(
        secure_endpoint(server),
        {"use_ssl": True, "ca": pki.authority.certificate_file, "certfile": own, "keyfile": own},
        java_tls(pki) | {"zookeeper.ssl.keyStore.location": own},
        identity=("x509", "CN=ada,O=Acme"),
    )


def digest_md5(server, _pki, _kdc):
    with_digest_md5(server).settings |= enforcing("sasl")
    login = {"username": "ada", "password": PASSWORDS["ada"]}
    return Access(
        server.endpoint,
        {"sasl_options": {"mechanism": "DIGEST-MD5", **login}},
        java_login(server, DIGEST_MODULE, login) | {"zookeeper.fips-mode": "false"},
        identity=("sasl", "ada"),
    )


def kerberos(server, _pki, kdc):
    with_kerberos(server, kdc).settings |= enforcing("sasl")
    realm = {KRB5_CONF: kdc.config, "zookeeper.server.principal": CLIENT_SERVICE}
    return Access(
        server.endpoint,
        {"sasl_options": {"mechanism": "GSSAPI", "principal": f"ada@{REALM}"}},
        java_login(server, KERBEROS_MODULE, keytab_login(kdc, "ada")) | realm,
        identity=("sasl", f"ada@{REALM}"),
    )


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(way, marks=[long, pytest.mark.xdist_group(way.__name__)])
        for way in (tls, mutual_tls, digest_md5, kerberos)
    ],
)
def secured(request, module_servers, kind, pki, kdc):
    server = module_servers.create(kind, SETTINGS, PROPERTIES)
    access = request.param(server, pki, kdc)
    yield start(server), access
    module_servers.clear()


@pytest.fixture
def server(secured):
    return secured[0]


@pytest.fixture
def access(secured):
    return secured[1]


def test_the_java_client(access, root):  # noqa: F811
    with access.kazoo() as client:
        pairs = [(name, client.create(f"{root}/{name}")) for name in SCENARIOS["java"]]
    run_scenarios("java", access, *(word for pair in pairs for word in pair))


def test_the_java_client_reconnects(access, relay, outage, root):  # noqa: F811
    run_through_outage("java", access.through(relay.port), root, outage)


@long
@pytest.mark.parametrize("secured", [tls], indirect=True)
class TestTheGoClient:
    @pytest.mark.parametrize("scenario", SCENARIOS["go"])
    def test_scenario(self, access, root, scenario):  # noqa: F811
        run_scenarios("go", access, scenario, root)

    def test_it_reconnects(self, access, relay, outage, root):  # noqa: F811
        run_through_outage("go", access.through(relay.port), root, outage)
