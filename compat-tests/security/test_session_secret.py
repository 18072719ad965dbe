"""Session passwords that are keyed by a secret."""

import secrets

import pytest

from ensemble.client import Client, create
from harness import Ironkeeper, JavaZooKeeper, kazoo_session
from security.passwords import resumes
from security.rollout import roll_out
from security.setups import ensemble_of
from wire.codes import Mode, Op
from wire.handshake import password_of

pytestmark = pytest.mark.ours_only
FILE, STEP = "ironkeeper.sessionSecretFile", "ironkeeper.sessionSecretStep"


@pytest.fixture
def secret(tmp_path):
    file = tmp_path / "secret"
    file.write_text(secrets.token_hex(8))
    return {FILE: file}


@pytest.mark.parametrize(
    ("step", "issues_keyed", "takes_javas"),
    [("accept", False, True), ("issue", True, True), ("require", True, False), (None, True, False)],
)
def test_what_each_step_issues_and_takes(servers, secret, step, issues_keyed, takes_javas):
    server = servers.start(Ironkeeper, secret | {"ironkeeper.keyedPasswords": "false"})
    with Client(server) as client:
        keyed = client.granted
    server.settings[STEP] = step
    server.restart()
    with Client(server) as client:
        assert (client.granted.password != password_of(client.session_id)) == issues_keyed
        assert len(client.granted.password) == 16 and client.granted.password != keyed.password
    assert resumes(server, keyed, keyed.password)
    assert resumes(server, keyed, password_of(keyed.session_id)) == takes_javas
    for wrong in (
        client.granted.password,
        keyed.password[:-1],
        keyed.password + b"\0",
        b"",
        None,
    ):
        assert not resumes(server, keyed, wrong)


def test_another_secret_gives_other_passwords(servers, secret):
    server = servers.start(Ironkeeper, secret)
    with Client(server) as client:
        granted = client.granted
    secret[FILE].write_text(secrets.token_hex(8))
    server.restart()
    assert not resumes(server, granted, granted.password)


@pytest.mark.long
def test_sessions_live_through_the_three_steps(servers, secret):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3).form()
    with kazoo_session(",".join(server.address for server in ensemble.members.values())) as client:
        client.create("/mine", ephemeral=True)
        session_id, _ = client.client_id
        for step in ("accept", "issue", "require"):
            roll_out(ensemble, secret | {STEP: step})
            assert client.retry(client.exists, "/mine").ephemeralOwner == session_id
            assert client.client_id[0] == session_id
        assert client.client_id[1] != password_of(session_id)


@pytest.mark.parametrize(
    ("leader", "local"),
    [
        (Ironkeeper, "false"),
        (Ironkeeper, "true"),
        pytest.param(JavaZooKeeper, "false", marks=pytest.mark.long),
    ],
)
def test_a_wrong_password_through_any_member_spares_the_owner(servers, secret, leader, local):
    settings = {"localSessionsEnabled": local, "localSessionsUpgradingEnabled": local}
    ensemble = ensemble_of(servers, [Ironkeeper, Ironkeeper, leader], secret | settings).form()
    ours = [server for server in ensemble.members.values() if isinstance(server, Ironkeeper)]
    for number, home in enumerate(ours):
        with Client(home) as owner:
            owner.run(create(f"/mine-{number}", mode=Mode.EPHEMERAL))
            for server in ours:
                for guess in (password_of(owner.session_id), bytes(16)):
                    assert not resumes(server, owner.granted, guess)
                    owner.run(create("/still-", mode=Mode.EPHEMERAL_SEQUENTIAL))
            with owner.move_to(ours[number - 1]) as moved:
                moved.do(Op.CLOSE_SESSION)


@pytest.mark.long
def test_sessions_can_return_to_java_until_keyed_ones_are_issued(servers, secret):
    ensemble = ensemble_of(servers, [Ironkeeper, Ironkeeper, JavaZooKeeper], secret)
    ensemble[1].settings[STEP], ensemble[2].settings[STEP] = "accept", "issue"
    ensemble.form()
    for sid, survives in [(1, True), (2, False)]:
        with Client(ensemble[sid]) as client:
            assert resumes(ensemble[3], client.granted, client.granted.password) == survives
