"""A key store and a trust store for each direction, which ZooKeeper has since 3.10."""

import socket

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID as Usage

from harness import JavaZooKeeper, wait_until
from harness.servers import NewerJavaZooKeeper
from harness.waiting import TIMEOUT_SECONDS
from security.peer import PORTS, dials_into, endpoint_of, ports_that_hear
from security.pki import THIS_HOST, unchecking
from security.rollout import assert_survives_its_leader
from security.session import x509_ids
from security.setups import QUICK_REDIAL, ensemble_of, secure_endpoint, with_quorum_tls
from security.test_reload import replace


@pytest.fixture(scope="module")
def kind(kind):
    return NewerJavaZooKeeper if kind is JavaZooKeeper else kind


@pytest.fixture
def plan(servers, pki):
    """The usual authority signs for servers, and the foreign one for those that dial."""
    accepting = pki.issue("CN=accepts", THIS_HOST, usage=Usage.SERVER_AUTH)
    dialling = pki.make("CN=dials", pki.foreign_authority, THIS_HOST, usage=Usage.CLIENT_AUTH)

    def plan(kinds):
        settings = {
            "ssl.quorum.client.keyStore.location": dialling.store,
            "ssl.quorum.server.trustStore.location": pki.foreign_authority.certificate_file,
        }
        return ensemble_of(servers, kinds, settings).configure(with_quorum_tls, pki, accepting)

    return plan


@pytest.mark.parametrize("is_mixed", [False, pytest.param(True, marks=pytest.mark.long)])
def test_members_dial_with_one_certificate_and_accept_with_another(plan, kind, pki, is_mixed):
    ensemble = plan([kind, NewerJavaZooKeeper if is_mixed else kind, kind]).form()
    assert ports_that_hear(ensemble, pki.tls(pki.foreigner)) == PORTS
    assert ports_that_hear(ensemble, pki.tls(pki.server)) == []
    assert_survives_its_leader(ensemble)


def test_the_usual_trust_store_decides_on_those_who_are_dialled(plan, kind, pki, tmp_path):
    ensemble, trusted = plan([kind] * 3), tmp_path / "trusted.pem"
    trusted.write_bytes(pki.authority.chain_pem())
    ensemble[3].properties |= QUICK_REDIAL
    ensemble[3].settings |= {
        "ssl.quorum.trustStore.location": trusted,
        "sslQuorumReloadCertFiles": "true",
    }
    usual, foreign = (unchecking(it, listens=True) for it in (pki.server, pki.foreigner))
    with socket.create_server(endpoint_of(ensemble, "election", 1)) as listener:
        listener.settimeout(TIMEOUT_SECONDS)
        ensemble.launch(3)
        assert dials_into(listener, usual) and not dials_into(listener, foreign)
        replace(trusted, pki.foreign_authority.chain_pem())
        wait_until(lambda: dials_into(listener, foreign), "the new authority counts")


@pytest.mark.parametrize("has_client_keys", [False, True])
def test_the_servers_own_trust_store_replaces_the_shared_one(tls_server, pki, has_client_keys):
    settings = {"ssl.server.trustStore.location": pki.foreign_authority.certificate_file}
    if has_client_keys:
        settings["ssl.client.keyStore.location"] = pki.bob.store
    endpoint = secure_endpoint(tls_server(settings))
    assert x509_ids(endpoint, pki.tls(pki.foreigner)) == ["CN=ada,O=Acme"]
    assert [x509_ids(endpoint, pki.tls(it)) for it in (pki.ada, pki.bob)] == [None, None]
