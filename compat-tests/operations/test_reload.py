"""`ironkeeper reload`, and SIGHUP."""

import signal
import socket
import struct
from contextlib import ExitStack

import pytest

from ensemble.client import LONG_SESSION, Client, create
from ensemble.conftest import PROPERTIES
from ensemble.members import assert_kept_out, has_logged, stored_paths, write
from ensemble.test_reconfig import ENABLED, change
from harness import Ensemble, Ironkeeper, holds_for, wait_until
from harness.command_wire import ask_as_stranger
from harness.maintenance import AS_NOBODY, answer, refusal, text
from migration.tools import run
from wire.codes import Op
from wire.connection import ClosedError

pytestmark = pytest.mark.ours_only
WORDS, CACHE, LEVEL = "4lw.commands.whitelist", "ironkeeper.cacheSizeMb", "ironkeeper.logLevel"
TRUSTED = "ironkeeper.trustedPeerAddresses"
SUPER_DIGEST = "DigestAuthenticationProvider.superDigest"
NO_CHANGE = {"applied": [], "needsRestart": [], "notices": []}


def edit(server, settings):
    server.settings |= settings
    server.write_config()


def reload(server, settings):
    edit(server, settings)
    return answer(server, "reload")


def names(changes):
    return [each["setting"] for each in changes]


def is_admitted(server):
    try:
        with Client(server):
            return True
    except (ClosedError, ConnectionError):
        return False


def is_word_allowed(server, word):
    return "not in the whitelist" not in server.four_letter_word(word)


def is_debug_logged(server):
    """A connection that is reset before its handshake gets a line at that level."""
    before = server.log().count("a connection ended")
    with socket.create_connection(server.endpoint) as connection:
        wait_until(lambda: server.srvr()["Connections"] == "2", "the connection is accepted")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    # The line is written before the connection leaves the count.
    wait_until(lambda: server.srvr()["Connections"] == "1", "the connection is gone")
    return server.log().count("a connection ended") > before


def test_each_member_takes_its_own_file_while_another_is_down(plan):
    ensemble = plan([Ironkeeper] * 3, {"audit.enable": "true"}).form().settle()
    ensemble.kill(1)
    assert "is not running" in refusal(ensemble[1], "reload")
    with Client(ensemble[2]) as bystander:
        report = reload(ensemble[2], {WORDS: "mntr,conf", "maxSessionTimeout": 9000})
        assert report["applied"] == [
            {"setting": WORDS, "from": "*", "to": "mntr,conf"},
            {"setting": "maxSessionTimeout", "from": "120000", "to": "9000"},
        ]
        assert not is_word_allowed(ensemble[2], "ruok") and is_word_allowed(ensemble[3], "ruok")
        assert "maxSessionTimeout=9000" in ensemble[2].four_letter_word("conf")
        with Client(ensemble[2]) as newcomer:
            assert newcomer.granted.timeout_ms == 9000
        bystander.run(create("/still-connected"))
    assert answer(ensemble[2], "reload") == NO_CHANGE
    audited = ("user=uid:", "operation=reload", "result=success")
    wait_until(lambda: has_logged(ensemble[2], *audited), "the audit log has the reload")

    moved = ensemble[2].settings["server.1"].replace("127.0.0.1:", "127.0.0.7:", 1)
    assert names(reload(ensemble[2], {"server.1": moved})["needsRestart"]) == ["server.1"]

    edit(ensemble[3], {WORDS: "mntr"})
    assert "only the server's user" in refusal(ensemble[3], "reload", wrapper=AS_NOBODY)
    assert "only on the server's host" in ask_as_stranger(ensemble[3], "reload")["failed"]
    assert is_word_allowed(ensemble[3], "ruok")

    ensemble.kill(2)
    wait_until(ensemble.nobody_serves, "the quorum is gone")
    assert names(answer(ensemble[3], "reload")["applied"]) == [WORDS]
    assert not is_word_allowed(ensemble[3], "ruok")


def test_limits_are_set_and_lifted_and_open_connections_follow_them(servers):
    server = servers.start(Ironkeeper)
    with ExitStack() as stack:
        first, second = (stack.enter_context(Client(server)) for _ in range(2))
        for limit, off in [("maxCnxns", None), ("maxClientCnxns", 0)]:
            reload(server, {limit: 1})
            assert not is_admitted(server) and first.latest("/") and second.latest("/")
            reload(server, {limit: off})
            assert is_admitted(server)

        reload(server, {"connection_throttle_tokens": 1, "connection_throttle_fill_time": 600_000})
        assert [is_admitted(server), is_admitted(server)] == [True, False]
        reload(server, {"connection_throttle_tokens": None})
        assert is_admitted(server)

        first.run(create("/before", bytes(2000)))
        reload(server, {"largeRequestThreshold": 1000, "largeRequestMaxBytes": 1500})
        second.run(create("/short", bytes(1100)))
        with pytest.raises((ClosedError, ConnectionError)):
            first.run(create("/after", bytes(2000)))


def test_the_cache_shrinks_and_grows(servers):
    server = servers.start(Ironkeeper, {CACHE: 32})
    paths = [f"/node-{number}" for number in range(100)]

    def cached_mb_after_reads():
        with Client(server) as client:
            assert all(client.do(Op.GET_DATA, it, False)[0] == bytes(100_000) for it in paths * 2)
        return int(server.mntr()["zk_ironkeeper_cache_bytes"]) >> 20

    with Client(server) as client:
        client.run(*(create(path, bytes(100_000)) for path in paths))
    assert cached_mb_after_reads() >= 9
    reload(server, {CACHE: 4})
    wait_until(lambda: int(server.mntr()["zk_ironkeeper_cache_bytes"]) < 3 << 20, "it has shrunk")
    assert cached_mb_after_reads() < 3
    reload(server, {CACHE: 32})
    assert cached_mb_after_reads() >= 9


def test_the_files_level_wins_and_sighup_applies_it(servers):
    server = servers.start(Ironkeeper, environment={"ZOO_LOG_LEVEL": "warn", "RUST_LOG": "info"})

    def hang_up(settings, outcome="reloaded the configuration"):
        before = server.log().count(outcome)
        edit(server, settings)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.log().count(outcome) > before, f"the log says {outcome}")

    assert not is_debug_logged(server)
    hang_up({LEVEL: "DEBUG", "tickTime": 500})
    assert is_debug_logged(server)
    assert has_logged(server, "NOT applied until a restart", "tickTime: 2000 -> 500")
    hang_up({LEVEL: "loud"}, "the configuration is not reloaded")
    assert is_debug_logged(server)
    hang_up({LEVEL: None})
    assert not is_debug_logged(server)
    edit(server, {LEVEL: "debug"})
    server.restart()
    assert is_debug_logged(server)


def test_a_bad_file_changes_nothing(servers):
    server = servers.start(Ironkeeper, {"maxCnxns": 50})
    for key, value in [
        ("maxClientCnxns", "many"),
        # A start would go on without a limit.
        ("maxCnxns", "5O"),
        ("minSessionTimeout", 999_999),
        ("enforce.auth.enable", "true"),
    ]:
        good = dict(server.settings)
        edit(server, {WORDS: "mntr", key: value})
        error = refusal(server, "reload")
        assert key in error and "nothing has changed" in error
        assert is_word_allowed(server, "ruok")
        server.settings = good
    assert reload(server, {}) == NO_CHANGE
    server.config_file.unlink()
    assert "cannot be read" in run("reload", server.config_file, code=2).stderr


def test_security_settings_and_files_that_wait_are_listed_and_no_secret_is_shown(servers, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the first secret of the sessions")
    secret.chmod(0o600)
    settings = {SUPER_DIGEST: "super:hush1", "ironkeeper.sessionSecretFile": secret}
    server = servers.start(Ironkeeper, settings)
    secret.write_text("the other secret of the sessions")
    report = reload(server, {SUPER_DIGEST: "super:hush2", "skipACL": "yes", "maxCnxn": "hush3"})
    waiting = [SUPER_DIGEST, "skipACL", "ironkeeper.sessionSecretFile"]
    assert (names(report["needsRestart"]), report["applied"]) == (waiting, [])
    [notice] = report["notices"]
    assert "maxCnxn has no effect" in notice
    printed = text(server, "reload")
    assert f"NOT applied until a restart:\n  {SUPER_DIGEST}: *** -> ***\n" in printed
    assert "hush" not in printed + str(report) + server.log()


def test_the_servers_own_rewriting_is_no_change_and_a_trusted_address_admits(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, ENABLED, PROPERTIES).form().settle()
    write(ensemble[3], "/node")
    leader = ensemble[3]
    assert "dynamicConfigFile" in leader.config_file.read_text()
    assert answer(leader, "reload") == NO_CHANGE
    change(ensemble, through=3, expect=[2, 3], leaving="1")
    wait_until(lambda: "ownServerLine" in ensemble[1].config_file.read_text(), "it is out")
    assert [answer(each, "reload") for each in ensemble.members.values()] == [NO_CHANGE] * 3
    ensemble.kill(1)

    stranger = ensemble[ensemble.add(Ironkeeper, "observer")].launch()
    assert_kept_out(stranger, "server 4 is refused", says=leader)
    before = {sid: ensemble[sid].config_file.read_text() for sid in (2, 3)}
    for sid, lines in before.items():
        ensemble[sid].config_file.write_text(f"{lines}\n{TRUSTED}=127.0.0.0/24\n")
        assert names(answer(ensemble[sid], "reload")["applied"]) == [TRUSTED]
    wait_until(stranger.mode, "the stranger is admitted")
    # The member's link was opened under that trust too, and its listed address keeps it open.
    ensemble[2].restart()
    leader = ensemble[ensemble.leader()]
    wait_until(stranger.mode, "the stranger follows")
    catch_ups = [ensemble[sid].catch_ups() for sid in before]
    for sid, lines in before.items():
        ensemble[sid].config_file.write_text(lines)
        answer(ensemble[sid], "reload")
    wait_until(lambda: not stranger.mode(), "the stranger is out")
    write(leader, "/later")
    assert holds_for(1, lambda: not stranger.mode()) and "/later" not in stored_paths(stranger)
    assert [ensemble[sid].catch_ups() for sid in before] == catch_ups

    dynamic = max(leader.directory.glob("zoo.cfg.dynamic.1*"))
    dynamic.write_text(f"{dynamic.read_text()}\n{ensemble.line(4)}\n")
    assert names(answer(leader, "reload")["needsRestart"]) == ["server.4"]


def test_session_timeouts_that_need_quicker_heartbeats_wait_for_a_restart(plan):
    server = plan([Ironkeeper], {"standaloneEnabled": "false", "minSessionTimeout": 4000}).form()[1]
    assert names(reload(server, {"minSessionTimeout": 2000})["applied"]) == ["minSessionTimeout"]
    report = reload(server, {"minSessionTimeout": 200})
    assert (names(report["needsRestart"]), report["applied"]) == (["minSessionTimeout"], [])
    with Client(server, LONG_SESSION._replace(timeout_ms=1)) as client:
        assert client.granted.timeout_ms == 2000
