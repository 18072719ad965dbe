"""SASL between the members, with either mechanism."""

import re
import socket

import pytest

from ensemble.agreement import assert_replicates
from harness import holds_for, wait_until
from harness.mounts import resolving_by
from harness.waiting import TIMEOUT_SECONDS
from input.target import drain
from input.test_peer_ports import TRUSTED
from security.kdc import MEMBER_SERVICES, QUORUM_SERVICE, REALM
from security.peer import (
    ERROR,
    IN_PROGRESS,
    PORTS,
    SUCCESS,
    auth_packet,
    endpoint_of,
    is_heard,
    opening,
    peer_digest_md5,
    ports_that_hear,
    receive_auth_packet,
)
from security.rollout import assert_survives_its_leader, roll_out, stay_apart
from security.session import kerberos
from security.setups import (
    JAAS,
    KRB5_CONF,
    QUORUM_SASL,
    ensemble_of,
    hardened,
    with_quorum_digest_md5,
    with_quorum_kerberos,
)
from wire.connection import Connection

long = pytest.mark.long


@pytest.fixture
def plan(servers, kind, kdc):
    def plan(mechanism, kinds=(kind,) * 3):
        ensemble = ensemble_of(servers, kinds, hosts="localhost")
        if mechanism == "kerberos":
            return ensemble.configure(with_quorum_kerberos, kdc)
        return ensemble.configure(with_quorum_digest_md5)

    return plan


def hearing(ensemble, mechanism):
    """The leader's ports that hear someone who tries the exchange that `mechanism()` begins."""
    return [port for port in PORTS if is_heard(endpoint_of(ensemble, port), port, sasl=mechanism())]


@pytest.mark.parametrize("mechanism", ["digest_md5", "kerberos"])
def test_an_ensemble_works_with_sasl(plan, kinds, mechanism):
    assert_survives_its_leader(plan(mechanism, kinds).form())


@long
def test_each_member_may_have_its_own_principal(servers, kinds, kdc, tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost member1.test member2.test member3.test\n")
    settings = {"quorum.auth.kerberos.servicePrincipal": "zkquorum/_HOST"}
    ensemble = ensemble_of(servers, kinds, settings, hosts="member{}.test")
    for server, principal in zip(ensemble.members.values(), MEMBER_SERVICES, strict=True):
        with_quorum_kerberos(server, kdc, principal)
        server.wrapper = resolving_by(hosts)
    assert_survives_its_leader(ensemble.form())


@long
@pytest.mark.ours_only
def test_members_get_new_tickets_when_the_old_have_expired(plan, kdc, tmp_path):
    brief = kdc.write_config(tmp_path / "krb5.conf", ticket_lifetime="4s", clockskew=1)
    ensemble = plan("kerberos")
    for server in ensemble.members.values():
        server.properties[KRB5_CONF] = brief
    ensemble.form()
    assert holds_for(6, lambda: ensemble[3].mode() == "leader")
    assert_survives_its_leader(ensemble)


@long
def test_a_learner_may_use_a_ticket_cache(servers, kind, kdc, tmp_path):
    cache, principal = tmp_path / "tickets", f"{QUORUM_SERVICE}@{REALM}"
    kdc.run("kinit", "-k", "-t", kdc.keytab(QUORUM_SERVICE), "-c", cache, principal)
    login = {"useTicketCache": "true", "ticketCache": cache, "principal": principal}
    ensemble = ensemble_of(servers, [kind] * 3, hosts="localhost")
    assert_replicates(ensemble.configure(with_quorum_kerberos, kdc, learner=login).form())


@long
def test_the_sections_may_have_other_names(plan):
    ensemble = plan("digest_md5")
    for server in ensemble.members.values():
        jaas = server.properties[JAAS]
        jaas.write_text(jaas.read_text().replace("Quorum", "Our"))
        server.settings |= {
            "quorum.auth.learner.saslLoginContext": "OurLearner",
            "quorum.auth.server.saslLoginContext": "OurServer",
        }
    assert_replicates(ensemble.form())


@pytest.mark.parametrize(("required", "others"), [("true", []), ("false", PORTS)])
def test_who_is_heard_with_digest_md5(plan, required, others):
    ensemble = plan("digest_md5")
    ensemble[3].settings["quorum.auth.serverRequireSasl"] = required
    ensemble[3].settings |= TRUSTED
    ensemble.form()
    assert hearing(ensemble, peer_digest_md5) == PORTS
    assert hearing(ensemble, lambda: peer_digest_md5("wrong")) == others
    assert hearing(ensemble, lambda: None) == others


def test_cve_2023_44981_a_principal_needs_the_host_of_a_member(plan):
    ensemble = plan("kerberos").form()

    def heard_as(principal, **options):
        return hearing(ensemble, lambda: kerberos(principal, "localhost", "zkquorum", **options))

    assert heard_as(QUORUM_SERVICE) == PORTS
    for principal in ("zkquorum", "ada", "zkquorum/outsider.test"):
        assert heard_as(principal) == []
        assert heard_as(principal, authorization_id=f"{QUORUM_SERVICE}@{REALM}") == []
    assert hearing(ensemble, lambda: None) == []


def test_a_token_counts_once_where_var_tmp_cannot_be_written(plan):
    ensemble = plan("kerberos")
    for server in ensemble.members.values():
        hardened(server)
    assert_replicates(ensemble.form())

    def status_of(token, port):
        with Connection(endpoint_of(ensemble, port)) as link:
            link.write(opening(port) + auth_packet(token))
            return receive_auth_packet(link)[0]

    for first in PORTS:
        token = kerberos(QUORUM_SERVICE, "localhost", "zkquorum").process()
        assert [status_of(token, port) for port in (first, *PORTS)] == [IN_PROGRESS, ERROR, ERROR]


@pytest.mark.ours_only
def test_the_log_says_where_a_wrong_password_is_set(servers, kind):
    ensemble = ensemble_of(servers, [kind] * 3)
    with_quorum_digest_md5(ensemble[2])
    with_quorum_digest_md5(ensemble[3], "another-s3cret")
    ensemble.launch(2, 3)
    words = "WARN.*password for .*peer.* is wrong; check .*user_NAME .* section QuorumServer"
    wait_until(lambda: re.search(words, ensemble[2].log()), "the log names the section")
    assert "s3cret" not in ensemble[2].log() + ensemble[3].log()


@pytest.mark.ours_only
def test_the_log_names_a_service_that_the_kdc_does_not_know(plan):
    ensemble = plan("kerberos")
    ensemble[3].settings["quorum.auth.kerberos.servicePrincipal"] = "mistyped/_HOST"
    ensemble.launch(2, 3)
    words = "WARN.*not found in Kerberos database.*mistyped/localhost.*kerberos.servicePrincipal"
    wait_until(lambda: re.search(words, ensemble[3].log()), "the log names the setting")


@long
def test_members_with_different_passwords_stay_apart(servers, kind):
    ensemble = ensemble_of(servers, [kind] * 3)
    with_quorum_digest_md5(ensemble[2])
    with_quorum_digest_md5(ensemble[3], "another")
    assert stay_apart(ensemble, 2, 3)


@pytest.mark.ours_only
@pytest.mark.parametrize("mechanism", ["digest_md5", "kerberos"])
@pytest.mark.parametrize("proof", [None, b"rspauth=" + b"0" * 32])
def test_a_member_does_not_take_a_listeners_word_for_success(plan, mechanism, proof):
    ensemble = plan(mechanism)
    with socket.create_server(endpoint_of(ensemble, "election", 1)) as listener:
        listener.settimeout(TIMEOUT_SECONDS)
        ensemble.launch(3)
        with listener.accept()[0] as link:
            link.settimeout(TIMEOUT_SECONDS)
            link.sendall(auth_packet(proof, SUCCESS))
            # A vote would hold the membership.
            assert b"server.3=" not in drain(link)


@long
def test_the_three_steps_of_the_rollout(plan, kinds):
    ensemble = plan("digest_md5", kinds)
    for server in ensemble.members.values():
        server.settings |= dict.fromkeys(QUORUM_SASL) | TRUSTED
    ensemble.form()
    for key, strangers in zip(QUORUM_SASL, [PORTS, PORTS, []], strict=True):
        roll_out(ensemble, {key: "true"})
        assert ports_that_hear(ensemble, sid=ensemble.leader()) == strangers
