"""The AdminServer's snapshots, and restoring from them."""

import json
import os
import socket
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead
from itertools import count

import pytest

from differential.values import SUPER_CREDENTIAL, digest_of
from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.churn import Churn
from ensemble.client import Client, create, set_data
from harness import Ironkeeper, JavaZooKeeper, free_port, wait_until
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from migration.conftest import ensemble_of, standalone
from migration.tools import (
    assert_restored,
    assert_same,
    copy_data,
    everything,
    inspect,
    kill_at,
    own_tree,
    run,
    run_on,
)
from wire.codes import ANY_VERSION, Op, Perm
from wire.handshake import ConnectRequest

ANYONE = {"Authorization": "ip"}


def with_admin(server, **settings):
    server.settings |= {
        "admin.enableServer": "true",
        "admin.serverAddress": LOOPBACK,
        "admin.serverPort": free_port(),
        "admin.rateLimiterIntervalInMS": 1 if isinstance(server, JavaZooKeeper) else 0,
    } | settings
    return server


def connect(server):
    return closing(HTTPConnection(LOOPBACK, server.settings["admin.serverPort"], TIMEOUT_SECONDS))


def ask(server, path, headers=None, method="GET", body=None):
    with connect(server) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, response.read()


def status(server, headers):
    """The next snapshot may begin only once the last has been cleared away."""
    codes = (ask(server, "/commands/snapshot", headers)[0].status for _ in range(1000))
    return next(code for code in codes if code != 429)


def back_up(server, file):
    response, body = ask(server, "/commands/snapshot", ANYONE)
    assert (response.status, int(response.headers["snapshot_size"])) == (200, len(body))
    file.write_bytes(body)
    return response.headers["last_zxid"]


def test_a_backup_under_load_is_exact_and_has_every_acknowledged_write(servers, tmp_path):
    ours = with_admin(standalone(servers, Ironkeeper)).start()
    churn, file = Churn(ours), tmp_path / "backup"
    churn.add_ballast()
    with churn.running(), Client(ours) as client:
        [reply] = client.run(create("/just-before"))
        zxid = back_up(ours, file)
    assert int(zxid, 16) >= reply.zxid
    result = run("inspect", file, "tree", "--path", "/just-before")
    assert "/just-before" in result.stdout and result.stderr == ""
    assert inspect(file)["zxid"] == zxid


def test_a_stalled_download_stalls_no_write_and_is_dropped(servers):
    ours = with_admin(standalone(servers, Ironkeeper), **{"admin.idleTimeout": 3000}).start()
    churn = Churn(ours)
    churn.add_ballast()
    with connect(ours) as stalled:
        stalled.request("GET", "/commands/snapshot", headers=ANYONE)
        response = stalled.getresponse()
        churn.run(20)
        assert ask(ours, "/commands/snapshot", ANYONE)[0].status == 429
        wait_until(lambda: "a snapshot was not finished" in ours.log(), "the server gives up")
        response.close()
    assert status(ours, ANYONE) == 200


def test_a_restore_that_a_download_turned_away_may_follow_it_at_once(servers):
    settings = {"admin.rateLimiterIntervalInMS": 600_000, "admin.idleTimeout": 600_000}
    ours = with_admin(standalone(servers, Ironkeeper), **settings).start()
    Churn(ours).add_ballast()
    as_super = {"Authorization": f"digest {SUPER_CREDENTIAL.decode()}"}

    def restore(snapshot):
        return ask(ours, "/commands/restore", as_super, "POST", snapshot)[0].status

    with connect(ours) as download:
        download.request("GET", "/commands/snapshot", headers=ANYONE)
        response = download.getresponse()
        assert restore(b"") == 429
        response.read()
    wait_until(lambda: restore(b"no snapshot") != 429, "the upload is looked at")


def test_a_download_does_not_hold_up_a_stop(servers):
    ours = with_admin(standalone(servers, Ironkeeper), **{"admin.idleTimeout": 600_000}).start()
    Churn(ours).add_ballast()
    with connect(ours) as stalled:
        stalled.request("GET", "/commands/snapshot", headers=ANYONE)
        response = stalled.getresponse()
        assert ours.stop() == 0
        with pytest.raises((IncompleteRead, ConnectionError)):
            response.read()


@pytest.mark.parametrize("kind", [Ironkeeper, JavaZooKeeper])
def test_a_snapshot_needs_every_permission_on_the_root(servers, kind):
    server = with_admin(standalone(servers, kind)).start()
    acl = [
        (Perm.READ | Perm.WRITE, "digest", digest_of(b"admin:secret")),
        (Perm.CREATE | Perm.DELETE | Perm.ADMIN, "digest", digest_of(b"admin:secret")),
        (Perm.ALL & ~Perm.DELETE, "digest", digest_of(b"most:secret")),
        (Perm.ALL, "ip", "127.9.9.9"),
    ]
    with Client(server) as client:
        client.do(Op.SET_ACL, "/", acl, ANY_VERSION)
    expected = {
        "digest admin:secret": 200,
        f"digest {SUPER_CREDENTIAL.decode()}": 200,
        "digest admin:wrong": 403,
        "digest most:secret": 403,
        "ip": 403,
        "digest": 401,
        "Basic YWRtaW4=": 401,
    }
    assert {text: status(server, {"Authorization": text}) for text in expected} == expected
    assert status(server, {}) == 401
    assert status(server, ANYONE | {"X-Forwarded-For": "127.9.9.9"}) == 403

    server.settings["IPAuthenticationProvider.usexforwardedfor"] = "true"
    server.restart()
    assert status(server, ANYONE | {"X-Forwarded-For": "127.9.9.9"}) == 200
    assert status(server, ANYONE) == 403


def test_the_admin_server_follows_its_settings(servers):
    limited = {"admin.rateLimiterIntervalInMS": None, "admin.commandURL": "/zk/"}
    ours = with_admin(standalone(servers, Ironkeeper), **limited).start()
    assert ask(ours, "/zk/ruok")[1] == b'{\n  "command" : "ruok",\n  "error" : null\n}'
    assert b'href="/zk/snapshot"' in ask(ours, "/zk")[1]
    assert json.loads(ask(ours, '/zk/a"b')[1])["error"] == 'Unknown command: a"b'
    assert [ask(ours, path)[0].status for path in ("/", "/zkruok")] == [404, 404]
    assert ask(ours, "/zk/restore")[0].status == 405

    response, body = ask(ours, "/zk/snap?streaming=false", ANYONE)
    assert json.loads(body) == {"command": "snapshot", "error": None}
    file = ours.data_dir / "ironkeeper-backup.snapshot"
    assert inspect(file)["zxid"] == response.headers["last_zxid"]
    assert ask(ours, "/zk/snap", ANYONE)[0].status == 429

    ours.settings["admin.snapshot.enabled"] = "false"
    ours.restart()
    assert ask(ours, "/zk/snap", ANYONE)[0].status == 503

    ours.stop()
    with socket.create_server((LOOPBACK, ours.settings["admin.serverPort"])):
        assert ours.launch().wait() == 4


def test_a_backup_passes_through_java_and_back(servers, tmp_path):
    ours = with_admin(standalone(servers, Ironkeeper)).start()
    Churn(ours).run(20)
    expected, file = own_tree(ours), tmp_path / "backup"
    back_up(ours, file)

    java = with_admin(standalone(servers, JavaZooKeeper)).start()
    assert ask(java, "/commands/restore", ANYONE, "POST", file.read_bytes())[0].status == 200
    assert_same(own_tree(java), expected)
    back_up(java, file)

    with Client(ours) as client:
        [lost] = client.run(create("/after-the-backup"))
    assert "in use by another server" in run_on(ours, "import", file, "--replace", code=3).stderr
    ours.stop()
    before = everything(ours)
    assert "--replace" in run_on(ours, "import", file, code=3).stderr
    assert everything(ours) == before
    run_on(ours, "import", file, "--replace")
    assert_restored(own_tree(ours.start()), expected)
    # A client that has seen the lost writes is not turned away.
    with Client(ours, ConnectRequest(last_zxid=lost.zxid)) as client:
        assert client.run(create("/restored"))[0].zxid >> 32 > lost.zxid >> 32


def test_a_bad_backup_leaves_the_data_as_it_was(servers, tmp_path):
    ours = with_admin(standalone(servers, Ironkeeper)).start()
    Churn(ours).run(5)
    expected, file = own_tree(ours), tmp_path / "backup"
    back_up(ours, file)
    ours.stop()
    whole = file.read_bytes()
    for content in (whole[:-5], whole.replace(b"folder-3", b"folder-X"), b'{"error" : "no"}' * 2):
        file.write_bytes(content)
        message = run_on(ours, "import", file, "--replace", code=3).stderr
        assert f"{file}: " in message and "offset" in message
    assert_same(own_tree(ours.start()), expected)


def test_directories_of_either_kind_are_imported(servers, killed_java, tmp_path):
    converted = copy_data(killed_java, standalone(servers, Ironkeeper)).start()
    expected = own_tree(converted)
    converted.kill()
    for source in (killed_java, converted):
        ours, before = standalone(servers, Ironkeeper), everything(source)
        advice = run_on(ours, "import", source.data_dir, code=3).stderr
        assert "dataLogDir" in advice
        run_on(ours, "import", source.data_dir, "--log-dir", source.data_log_dir)
        assert everything(source) == before
        assert inspect(ours, "sessions") == []
        assert_restored(own_tree(ours.start()), expected)

    run_on(ours, "export", "--to", tmp_path / "copy")
    assert (tmp_path / "copy/version-2").stat().st_mode & 0o077 == 0
    places = {"dataDir": tmp_path / "copy", "dataLogDir": None}
    assert_same(own_tree(standalone(servers, JavaZooKeeper, places).start()), own_tree(ours))


@pytest.mark.parametrize("command", ["import", "export", "accept-loss"])
def test_root_may_not_write_into_another_users_directories(servers, tmp_path, command):
    ours = standalone(servers, Ironkeeper)
    os.chown(ours.data_dir, 65534, -1)
    arguments = [tmp_path] * (command == "import")
    assert "Run this as that user" in run_on(ours, command, *arguments, code=2).stderr
    assert everything(ours) == {}


def test_an_ensemble_is_restored_as_a_whole(servers, tmp_path):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3, properties={"readonlymode.enabled": "true"})
    follower, file = with_admin(ensemble[1]), tmp_path / "backup"
    ensemble.form()
    Churn(ensemble[3]).run(20)
    expected = agreed_tree(ensemble)
    back_up(follower, file)
    assert_replicates(ensemble)
    ensemble.kill(2, 3)
    wait_until(lambda: follower.mode() == "read-only", "the quorum is gone")
    assert status(follower, ANYONE) == 503
    ensemble.kill(1)

    ensemble[2].wipe()
    epoch = run_on(follower, "import", file, "--replace", code=3).stderr.split()[-1]
    assert (
        "must be above"
        in run_on(follower, "import", file, "--replace", "--epoch", 1, code=3).stderr
    )
    for sid in (1, 2):
        run_on(ensemble[sid], "import", file, "--replace", "--epoch", epoch)
    # The member that was left out has later writes, and must give them up.
    ensemble.start(1, 2)
    ensemble.start(3)
    assert (ensemble[1].catch_ups()[-1], ensemble[3].catch_ups()[-1]) == ("DIFF", "SNAP")
    assert_restored(agreed_tree(ensemble), expected)
    assert inspect(ensemble[3])["current_epoch"] == int(epoch) + 1


def backups_of(servers, tmp_path, *values):
    ours = with_admin(standalone(servers, Ironkeeper)).start()
    for number, value in enumerate(values):
        with Client(ours) as client:
            client.run((set_data if number else create)("/value", value.encode()))
        back_up(ours, tmp_path / value)
        ours.restart()
    ours.kill()
    return ours


def test_members_that_import_different_backups_end_with_one_tree(servers, tmp_path):
    """All began at the epoch's start, and so passed for having the same history."""
    backups_of(servers, tmp_path, "a", "b", "c")
    ensemble = ensemble_of(servers, [Ironkeeper] * 3)
    for sid, name in enumerate("abc", 1):
        run_on(ensemble[sid], "import", tmp_path / name, "--epoch", 1000)
    ensemble.start(1, 2)
    ensemble.start(3)
    assert ensemble[3].catch_ups()[-1] == "SNAP"
    assert agreed_tree(ensemble)["/value"].data in (b"a", b"b")


def test_a_member_that_is_restored_late_takes_the_others_writes(servers, tmp_path):
    backups_of(servers, tmp_path, "a")
    ensemble = ensemble_of(servers, [Ironkeeper] * 3)
    for sid, epoch in ((1, 1000), (2, 1000), (3, 1002)):
        run_on(ensemble[sid], "import", tmp_path / "a", "--epoch", epoch)
    with Client(ensemble[ensemble.start(1, 2)]) as client:
        client.run(create("/acknowledged"))
    for _ in range(2):
        ensemble.kill(1, 2)
        ensemble.start(1, 2)
    ensemble.start(3)
    assert "/acknowledged" in agreed_tree(ensemble)


@pytest.mark.long
def test_an_import_survives_a_kill_at_any_step(servers, tmp_path):
    original, ours = backups_of(servers, tmp_path, "old", "new"), standalone(servers, Ironkeeper)
    for number in count(1):
        copy_data(original, ours)
        arguments = ("import", tmp_path / "old", "--replace")
        code = run_on(ours, *arguments, wrapper=kill_at("fsync", number), code=None).returncode
        value = own_tree(ours.start())["/value"].data
        ours.kill()
        assert value in ((b"old",) if code == 0 else (b"old", b"new")), f"at sync {number}"
        if code == 0:
            break
    assert number > 10
