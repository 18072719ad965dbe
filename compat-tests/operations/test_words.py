"""Four-letter words, read by the tools that operators use."""

import json
import subprocess

import pytest

from harness import Ironkeeper, kazoo_session
from harness.programs import tool
from harness.waiting import TIMEOUT_SECONDS

# What `populate` leaves. An empty tree counts five nodes.
GAUGES = {"znode_count": 7, "ephemerals_count": 1, "watch_count": 1, "global_sessions": 1}


def populate(client):
    client.create("/a", b"data")
    client.create("/b", ephemeral=True)
    client.get("/a", watch=lambda _event: None)


@pytest.fixture(scope="module")
def server(module_servers, kind):
    server = module_servers.start(kind)
    with kazoo_session(server.address) as client:
        populate(client)
        yield server


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_ruok(server, ending):
    assert server.four_letter_word(f"ruok{ending}") == "imok"


def test_srvr(server):
    answer = server.srvr()
    assert answer["Zookeeper version"].startswith("3.9.")
    assert (answer["Mode"], answer["Zxid"], answer["Node count"]) == ("standalone", "0x3", "7")
    assert int(answer["Received"]) >= 4


def test_mntr(server):
    answer = server.mntr()
    assert answer["zk_server_state"] == "standalone"
    assert {name: int(answer[f"zk_{name}"]) for name in GAUGES} == GAUGES


def test_the_go_client_parses_srvr(servers):
    """It cannot parse Java 3.9's own answer, whose date has another form."""
    server = servers.start(Ironkeeper)
    command = [tool("clients/go"), server.address, "srvr"]
    stats = json.loads(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
    assert stats["Version"].startswith("3.9.7-ironkeeper-")
    assert stats["NodeCount"] == 5


@pytest.mark.parametrize(
    ("whitelist", "refused"), [(None, ["ruok", "mntr"]), ("isro, ruok", ["mntr"])]
)
def test_the_whitelist_always_allows_srvr(servers, kind, whitelist, refused):
    server = servers.start(kind, {"4lw.commands.whitelist": whitelist})
    for word in ["srvr", "ruok", "mntr"]:
        refusal = f"{word} is not executed because it is not in the whitelist.\n"
        assert (server.four_letter_word(word) == refusal) == (word in refused)


def test_the_go_client_parses_cons(servers):
    server = servers.start(Ironkeeper)
    with kazoo_session(server.address) as client:
        populate(client)
        command = [tool("clients/go"), server.address, "cons"]
        listed = json.loads(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
        assert listed[str(client.client_id[0])].startswith("127.0.0.1:")


def test_kazoo_finds_the_version(server):
    with kazoo_session(server.address) as client:
        assert client.server_version()[:2] == (3, 9)


def test_read_only_mode_allows_isro_on_a_standalone_server(servers, kind):
    server = servers.start(kind, {"4lw.commands.whitelist": None}, {"readonlymode.enabled": "true"})
    assert server.four_letter_word("isro") == "rw"
