"""The account of what someone without credentials can reach."""

import re
import secrets

import pytest

from harness import Ironkeeper
from migration.tools import run_on
from operations.web import ADMIN, METRICS, fetch, with_admin, with_metrics
from security.setups import (
    enforcing,
    ensemble_of,
    with_digest_md5,
    with_quorum_digest_md5,
    with_quorum_tls,
    with_tls,
)

pytestmark = pytest.mark.ours_only
NODES, SESSIONS, PEERS = "use the nodes", "take over a session", "the peer ports"
WHOLE_TREE = "hands out the WHOLE tree"


@pytest.fixture
def member(servers):
    return ensemble_of(servers, [Ironkeeper] * 3)[1]


def account(text):
    return "\n".join(re.findall("without credentials.*", text))


def checked(server):
    result = run_on(server, "check")
    return account(result.stdout + result.stderr)


def test_the_start_and_the_check_give_one_account_of_every_port(servers):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3)
    server = with_metrics(with_admin(ensemble[3]))
    told = checked(server)
    ensemble.form()
    assert account(server.log()) == told
    for part in (server.port, server.settings[ADMIN], server.settings[METRICS], NODES, PEERS):
        assert str(part) in told


def test_it_warns_while_skip_acl_gives_anyone_a_snapshot(servers):
    server = with_admin(servers.create(Ironkeeper))
    assert not re.search("WHOLE|REPLACE|paths", checked(server))
    server.settings["skipACL"] = "yes"
    server.start()
    made_up = {"Authorization": "digest any:thing"}
    assert fetch(server.settings[ADMIN], "/commands/snapshot", made_up)[0] == 200
    assert re.search(f"WARN.*{WHOLE_TREE}", server.log())

    with_digest_md5(server).settings |= enforcing("sasl")
    server.restart()
    assert fetch(server.settings[ADMIN], "/commands/snapshot", made_up)[0] in (401, 403)
    assert WHOLE_TREE not in checked(server)


@pytest.mark.parametrize(
    ("schemes", "is_open"), [("sasl", False), ("sasl,digest", True), ("ip", True)]
)
def test_a_demand_that_anyone_can_meet_closes_nothing(member, schemes, is_open):
    with_digest_md5(member).settings |= enforcing(schemes)
    assert (NODES in checked(member)) == is_open


@pytest.mark.parametrize(("mode", "is_open"), [("need", False), ("want", True), ("none", True)])
def test_tls_closes_a_port_only_if_it_needs_a_certificate(member, pki, mode, is_open):
    with_quorum_tls(with_tls(member, pki), pki)
    member.settings |= {"ssl.clientAuth": mode, "ssl.quorum.clientAuth": mode}
    told = checked(member)
    assert (str(member.settings["secureClientPort"]) in told) == is_open
    assert (PEERS in told) == is_open and member.address in told


def test_a_rollout_closes_nothing_before_its_last_step(member, pki, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text(secrets.token_hex())
    with_quorum_digest_md5(with_quorum_tls(member, pki)).settings |= {
        "portUnification": "true",
        "quorum.auth.serverRequireSasl": "false",
        "ironkeeper.sessionSecretFile": secret,
        "ironkeeper.sessionSecretStep": "issue",
        "ironkeeper.keyedPasswords": "false",
    }
    unfinished = dict(member.settings)
    for key, value, left in [
        ("ironkeeper.sessionSecretStep", "issue", [PEERS, SESSIONS]),
        ("ironkeeper.sessionSecretStep", "require", [PEERS]),
        ("ironkeeper.keyedPasswords", "true", [PEERS]),
        ("portUnification", "false", [SESSIONS]),
        ("quorum.auth.serverRequireSasl", "true", [SESSIONS]),
    ]:
        member.settings = unfinished | {key: value}
        assert [part for part in (PEERS, SESSIONS) if part in checked(member)] == left


def test_a_closed_server_says_so(servers, pki):
    only_secure = dict.fromkeys(["clientPort", "clientPortAddress"])
    server = with_tls(servers.create(Ironkeeper), pki, only_secure)
    assert checked(server) == "without credentials, nothing can be reached"
