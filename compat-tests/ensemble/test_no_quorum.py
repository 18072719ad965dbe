"""What the log says while there is no quorum."""

import socket

import pytest

from ensemble.members import has_logged
from ensemble.test_networks import UNRESOLVABLE
from harness import Ironkeeper, holds_for, wait_until
from security.pki import Pki
from security.setups import ensemble_of, with_quorum_digest_md5, with_quorum_tls

pytestmark = pytest.mark.ours_only


def await_line(server, *phrases):
    wait_until(lambda: has_logged(server, *phrases), f"the log says {phrases}")


def about(ensemble, sid):
    listed = ensemble.view[sid]
    return f"no quorum: server {sid}: {listed.host}:{listed.election_port} "


def assert_quiet(*servers):
    """Dials are repeated every second."""
    before = [server.log() for server in servers]
    assert holds_for(3, lambda: [server.log() for server in servers] == before)


def test_each_peer_is_named_once_with_its_state(plan):
    ensemble = plan([Ironkeeper] * 6)
    ensemble.view[4].host = UNRESOLVABLE
    ensemble[1].settings["server.4"] = ensemble.view[4].address
    ensemble[1].settings["server.6"] = f"0.0.0.0:1:{ensemble.view[1].election_port}"
    with socket.create_server(ensemble.view[5].endpoints[1]):
        ensemble.launch(1, 2)
        await_line(ensemble[1], about(ensemble, 2) + "answers")
        await_line(ensemble[1], about(ensemble, 3) + "refuses connections", "Start that server")
        await_line(ensemble[1], about(ensemble, 4) + "does not resolve", "Check DNS")
        await_line(ensemble[1], about(ensemble, 5) + "takes connections, but sends no vote")
        await_line(ensemble[1], "no quorum: server 6: its server line has only a wildcard")
        assert_quiet(ensemble[1])


def test_a_failure_of_tls_is_named_at_both_ends(servers, tmp_path):
    ensemble, pki = ensemble_of(servers, [Ironkeeper] * 3), Pki(tmp_path)
    with_quorum_tls(ensemble[1], pki)
    with_quorum_tls(ensemble[2], pki, pki.make("CN=x", pki.foreign_authority, ["127.0.0.1"]))
    ensemble.launch(1, 2)
    await_line(ensemble[1], about(ensemble, 2) + "fails TLS", "certificate", "trustStore")
    await_line(ensemble[2], "a server at 127.0.0.1 fails TLS")
    await_line(ensemble[2], about(ensemble, 3))
    assert_quiet(ensemble[1], ensemble[2])


def test_a_failure_of_sasl_is_named_at_both_ends(servers):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3)
    with_quorum_digest_md5(ensemble[1])
    with_quorum_digest_md5(ensemble[2], "another")
    ensemble.launch(1, 2)
    for sid, other in [(1, 2), (2, 1)]:
        await_line(ensemble[sid], about(ensemble, other) + "fails SASL", "quorum.auth.*")
        await_line(ensemble[sid], about(ensemble, 3))
    assert_quiet(ensemble[1], ensemble[2])


def test_a_quorum_port_that_is_out_of_reach_is_named(plan):
    ensemble = plan([Ironkeeper] * 3)
    listed = ensemble.view[2]
    ensemble[1].settings["server.2"] = f"{listed.host}:{ensemble[3].port}:{listed.election_port}"
    ensemble.launch(1, 2)
    await_line(ensemble[1], f"cannot follow server 2: {listed.host}:{ensemble[3].port} refuses")


def test_a_second_server_with_a_members_myid_is_told_why_it_cannot_start(plan):
    ensemble = plan([Ironkeeper] * 3, {"electionPortBindRetry": 1}).form()
    ensemble.kill(2)
    (ensemble[2].data_dir / "myid").write_text("1\n")
    ensemble[2].settings["server.1"] = f"{ensemble.view[1].address};{ensemble[2].address}"
    assert ensemble[2].launch().wait() != 0
    assert has_logged(ensemble[2], "no other server has the same myid")
