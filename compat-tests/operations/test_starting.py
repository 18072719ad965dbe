"""Starting, configuring and stopping a server."""

import re
import time

import pytest

from harness import Ironkeeper, kazoo_session

WHITELIST = "4lw.commands.whitelist"
ALLOW_RUOK = f"-Dzookeeper.{WHITELIST}=ruok"


def lines_with(text, server):
    return [line for line in server.log().splitlines() if text in line]


@pytest.mark.parametrize("key", ["dataDir", "dataLogDir"])
def test_a_second_server_on_the_same_directory_is_refused(servers, key):
    first = servers.start(Ironkeeper)
    with kazoo_session(first.address) as client:
        client.create("/before")
        second = servers.create(Ironkeeper, {key: first.settings[key]}).launch()
        assert second.wait() == 3
        assert str(first.settings[key]) in second.log()
        client.create("/after")

    first.restart()
    with kazoo_session(first.address) as client:
        assert sorted(client.get_children("/")) == ["after", "before", "zookeeper"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("tickTime", "soon", "number"),
        ("ironkeeper.cacheSizeMb", "-1", "number"),
        ("authProvider.1", "com.example.Unknown", "expected|refused"),
    ],
)
def test_a_bad_value_names_file_key_and_cause(servers, key, value, cause):
    server = servers.create(Ironkeeper, {key: value}).launch()
    assert server.wait() == 2
    [message] = lines_with(key, server)
    assert str(server.config_file) in message
    assert re.search(cause, message)


@pytest.mark.parametrize(
    "source",
    [
        {"properties": {f"zookeeper.{WHITELIST}": "ruok"}},
        {"environment": {"JVMFLAGS": f"-Xmx1g {ALLOW_RUOK}"}},
        {"environment": {"SERVER_JVMFLAGS": f"{ALLOW_RUOK} -Xmx1g"}},
    ],
    ids=["command_line", "JVMFLAGS", "SERVER_JVMFLAGS"],
)
def test_properties_are_read(servers, source):
    server = servers.start(Ironkeeper, {WHITELIST: None}, **source)
    assert server.four_letter_word("ruok") == "imok"


def test_a_setting_without_effect_gives_one_notice(servers):
    server = servers.start(Ironkeeper, {"nio.numWorkerThreads": 4})
    [notice] = lines_with("nio.numWorkerThreads", server)
    assert "no effect" in notice


def test_sigterm_stops_the_server_cleanly_and_promptly(servers):
    server = servers.start(Ironkeeper)
    with kazoo_session(server.address) as client:
        client.create("/kept")
        began = time.monotonic()
        assert server.stop() == 0
        # Docker sends SIGKILL after ten seconds.
        assert time.monotonic() - began < 5
        assert lines_with("ERROR", server) == []

    server.start()
    with kazoo_session(server.address) as client:
        assert client.exists("/kept")
