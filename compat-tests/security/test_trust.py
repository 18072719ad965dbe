"""Which chains are trusted: the same as on Java 17, on every port and in both directions."""

import socket
import ssl

import pytest

from harness import Ironkeeper
from harness.waiting import TIMEOUT_SECONDS
from operations.web import with_admin
from security.chains import Accepted, Chains
from security.peer import dials_into, endpoint_of, is_heard
from security.pki import PEM, unchecking
from security.session import x509_ids
from security.setups import QUICK_REDIAL, ensemble_of, secure_endpoint, start, stores, with_tls
from security.test_https import FORCED, MUTUAL, status

TLS_1_2, TLS_1_3 = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3


@pytest.fixture(scope="module")
def chains(pki):
    return Chains(pki)


@pytest.fixture(scope="module")
def settings(chains, pki, tmp_path_factory):
    file = tmp_path_factory.mktemp("trust") / "trusted.pem"
    file.write_bytes(b"".join(it.certificate.public_bytes(PEM) for it in chains.anchors))
    return stores("ssl.quorum", pki) | {
        "ssl.trustStore.location": file,
        "ssl.quorum.trustStore.location": file,
        "ssl.quorum.hostnameVerification": "false",
        "ssl.quorum.enabledProtocols": "TLSv1.2,TLSv1.3",
        "ssl.enabledProtocols": "TLSv1.2,TLSv1.3",
    }


@pytest.fixture(scope="module")
def server(module_servers, kind, pki, settings):
    return start(with_admin(with_tls(module_servers.create(kind), pki, settings | FORCED | MUTUAL)))


@pytest.fixture
def ensemble(servers, kind, settings):
    return ensemble_of(servers, [kind] * 3, settings | {"sslQuorum": "true"})


@pytest.fixture
def wrong_verdicts(chains, kind):
    """The cases in which `takes` does not do as the table says, each with what it did."""

    def wrong_verdicts(role, takes):
        verdicts = {name: bool(takes(case.identity)) for name, case in chains.cases.items()}
        return {
            name: "taken" if verdicts[name] else "refused"
            for name, case in chains.cases.items()
            if verdicts[name] != (role in (case.taken if kind is Ironkeeper else case.by_java))
        }

    return wrong_verdicts


@pytest.mark.parametrize("version", [TLS_1_2, TLS_1_3])
def test_clients(server, wrong_verdicts, version):
    def takes(identity):
        return x509_ids(secure_endpoint(server), unchecking(identity, version))

    assert wrong_verdicts(Accepted.AS_CLIENT, takes) == {}


def test_callers_of_the_admin_server(server, wrong_verdicts):
    assert wrong_verdicts(Accepted.AS_CLIENT, lambda it: status(server, unchecking(it))) == {}


def test_peers_that_dial_in(ensemble, wrong_verdicts):
    endpoint = endpoint_of(ensemble, "election")
    assert ensemble.start(2, 3) == 3

    def takes(identity):
        return is_heard(endpoint, "election", unchecking(identity))

    assert wrong_verdicts(Accepted.AS_CLIENT, takes) == {}


def test_peers_that_are_dialled(ensemble, wrong_verdicts):
    ensemble[3].properties |= QUICK_REDIAL
    with socket.create_server(endpoint_of(ensemble, "election", 1)) as listener:
        listener.settimeout(TIMEOUT_SECONDS)
        ensemble.launch(3)

        def takes(identity):
            return dials_into(listener, unchecking(identity, listens=True))

        assert wrong_verdicts(Accepted.AS_SERVER, takes) == {}
