"""`ironkeeper status --cluster`."""

import json
import struct
import subprocess

import pytest

from ensemble.client import Client, create
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.command_wire import RELAY_MAGIC
from harness.maintenance import AS_NOBODY, ClientPort, answer, as_super, drain, refusal, text
from harness.marks import long
from harness.programs import ironkeeper_binary
from migration.tools import run
from security.setups import enforcing, with_quorum_digest_md5
from wire.codes import Mode
from wire.connection import Connection
from wire.jute import BUFFER

pytestmark = pytest.mark.ours_only

DEGRADED, DOWN = 5, 6
ONLY_SRVR = {"4lw.commands.whitelist": "srvr"}


def status(server, code=0):
    return answer(server, "status", "--cluster", code=code)


def column(report, name):
    return [member[name] for member in report["members"]]


def verdict(report):
    return report["state"], report["may_fail"], report["leader"]


def unlisted(ensemble):
    """No member knows another's client address."""
    for server in ensemble.members.values():
        lines = {f"server.{sid}": f"{it.address}:{it.role}" for sid, it in ensemble.view.items()}
        server.settings |= lines | {"clientPortAddress": server.host, "clientPort": server.port}
    return ensemble


def test_any_member_shows_all_and_no_path_or_session(plan):
    ensemble = unlisted(plan([Ironkeeper] * 3, ONLY_SRVR, observers=[Ironkeeper])).form()
    with Client(ensemble[3]) as client:
        [reply] = client.run(create("/hidden", mode=Mode.EPHEMERAL))
        zxids = [hex(reply.zxid)] * 4
        wait_until(lambda: column(status(ensemble[1]), "zxid") == zxids, "all have the write")
        for server in ensemble.members.values():
            for report in status(server), status(ClientPort(server.address)):
                assert verdict(report) == ("healthy", 1, 3)
                assert column(report, "role") == ["follower", "follower", "leader", "observer"]
                assert column(report, "lag") == [0] * 4
                assert all("ironkeeper" in version for version in column(report, "version"))
                assert "hidden" not in json.dumps(report)
                assert f"{client.session_id:x}" not in json.dumps(report)
    lines = text(ensemble[4], "status", "--cluster").splitlines()
    assert lines[0].split() == ["ID", "ADDRESS", "ROLE", "VERSION", "ZXID", "LAG", "HEALTH"]
    assert lines[-1] == "The ensemble is healthy. 1 more voter may fail."
    assert "only the server's user" in refusal(server, "status", "--cluster", wrapper=AS_NOBODY)


def test_the_exit_code_tells_degraded_from_down(plan):
    ensemble = unlisted(plan([Ironkeeper] * 3)).form().settle()
    follower = ClientPort(ensemble[2].address)
    drain(ensemble[1], "--over", 0)
    assert column(status(follower, DEGRADED), "health") == ["draining", "healthy", "healthy"]

    ensemble.kill(1)
    report = status(follower, DEGRADED)
    assert verdict(report) == ("degraded", 0, 3)
    assert column(report, "health") == ["down", "healthy", "healthy"]
    assert "refuses connections. Start that server" in report["members"][0]["detail"]
    assert "cannot ask" in refusal(ClientPort(ensemble[1].address), "status", "--cluster")

    ensemble.kill(3)
    wait_until(ensemble.nobody_serves, "the quorum is lost")
    for report in status(follower, DOWN), status(ensemble[2], DOWN):
        assert verdict(report) == ("down", None, None)
        assert column(report, "health") == ["down", "no-leader", "down"]


def test_a_member_without_a_leader_shows_the_end_of_its_log(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    with Client(ensemble[1]) as client:
        zxid = client.run(create("/last"))[0].zxid
        ensemble.kill(1, 2, 3)
    ensemble.launch(1)

    def shown():
        report = run("status", "--cluster", "--json", ensemble[1].config_file, code=None).stdout
        return report and column(json.loads(report), "zxid")[0]

    wait_until(lambda: shown() == hex(zxid), "it shows its last write")


def test_a_member_that_hangs_is_down(plan):
    ensemble = plan([Ironkeeper] * 3, {"syncLimit": 300}).form().settle()
    ensemble[1].pause()
    report = status(ensemble[2], DEGRADED)
    assert (report["may_fail"], column(report, "health")[0]) == (0, "down")
    assert "has been silent" in report["members"][0]["detail"]


def test_a_standalone_server_is_its_own_quorum(servers):
    report = status(servers.start(Ironkeeper))
    assert (verdict(report), column(report, "role")) == (("healthy", 0, 0), ["standalone"])


@pytest.mark.parametrize("leader", [JavaZooKeeper, long(Ironkeeper)])
def test_java_members_are_shown_without_their_client_addresses(plan, leader):
    ensemble = plan([Ironkeeper, JavaZooKeeper, leader])
    unlisted(ensemble).configure(with_quorum_digest_md5).form()
    for _ in range(2):
        report = status(ensemble[1])
        assert verdict(report) == ("healthy", 1, 3)
        assert column(report, "role") == ["follower", "follower", "leader"]
        assert column(report, "version")[1] == "java"
    assert "Ask an Ironkeeper member" in refusal(
        ClientPort(ensemble[2].address), "status", "--cluster"
    )
    ensemble.kill(2)
    wait_until(lambda: ensemble[3].mntr()["zk_learners"] == "1", "the leader has noticed")
    assert column(status(ensemble[1], DEGRADED), "health") == ["healthy", "down", "healthy"]
    ensemble.start(2)
    assert verdict(status(ensemble[1])) == ("healthy", 1, 3)


@pytest.mark.parametrize("first", [Ironkeeper, long(JavaZooKeeper)])
def test_a_java_member_can_be_asked_if_client_addresses_are_listed(plan, first):
    ensemble = plan([first, first, JavaZooKeeper]).form()
    report = status(ClientPort(ensemble[3].address))
    assert verdict(report) == ("healthy", 1, 3)
    assert column(report, "version")[2] == "3.9.7"
    assert None not in column(report, "zxid")
    ensemble.kill(1)
    assert column(status(ClientPort(ensemble[3].address), DEGRADED), "health")[0] == "down"


def test_credentials_are_needed_where_the_server_enforces_them(plan):
    ensemble = plan([Ironkeeper] * 3, enforcing("digest")).form().settle()
    refused = refusal(ClientPort(ensemble[1].address), "status", "--cluster")
    assert "enforces authentication" in refused
    assert "healthy" not in ensemble[1].four_letter_word("clst")
    assert status(as_super(ensemble[1]))["state"] == "healthy"
    assert status(ensemble[1])["state"] == "healthy"


def test_the_election_port_tells_an_unlisted_address_nothing(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    listed = ensemble.view[2]
    with Connection((listed.host, listed.election_port), source="127.0.0.9") as connection:
        connection.write(struct.pack(">qq", RELAY_MAGIC, 1))
        connection.send_frames(struct.pack(">q", 2) + bytes(16) + BUFFER.encode(b'"state"'))
        assert connection.ends()


@pytest.mark.parametrize(
    ("target", "flags", "named"),
    [
        ("127.0.0.1:1", ["--json"], "--cluster"),
        ("127.0.0.1:1", ["--auth-file", "super"], "--cluster"),
        ("127.0.0.1:1", ["-D", "tickTime=1"], "-D applies only with ZOO_CFG"),
        (".", [], "a dataDir names no client port"),
        ("zoo.cfg", ["--cluster", "-D", "tickTime=1"], "cannot be used with"),
        ("zoo.cfg", ["--client-config", "file"], "--client-config applies only with HOST:PORT"),
    ],
)
def test_a_flag_that_does_not_apply_is_refused(target, flags, named):
    command = [ironkeeper_binary(), "status", target, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr
