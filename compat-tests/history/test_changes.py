"""`ironkeeper history PATH`: what changed, and who did it."""

import json
import subprocess
from datetime import datetime

import pytest

from differential.values import digest_of
from ensemble.client import LOCAL_SESSIONS, Client, create, delete, set_data
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.maintenance import answer, as_super, assert_refused_to_others, text
from harness.programs import ironkeeper_binary
from history.tools import changes, create_ttl, last_zxid, set_acl
from wire.codes import OPEN_ACL, Mode, Op, Perm
from wire.handshake import ConnectRequest
from wire.messages import request

pytestmark = pytest.mark.ours_only

ADA = digest_of(b"ada:s3cret")


def ada(server):
    client = Client(server, source="127.0.0.7")
    client.do(Op.AUTH, 0, "digest", b"ada:s3cret")
    return client


def authors(server, path):
    return [(it["session"], it["address"], it["identities"]) for it in changes(server, path)]


def test_each_change_has_its_values_and_its_author_on_every_member(ensemble):
    long = b"x" * 1000
    with ada(ensemble[1]) as client:
        replies = client.run(
            create("/app", b"one"),
            create("/app/child", None),
            create("/apple"),
            set_data("/app", long),
            request(Op.MULTI, set_data("/app", b"\xff"), delete("/app/child")),
            set_acl("/app", [(Perm.ALL, "digest", ADA)]),
            delete("/app"),
        )
        created_ms = client.latest("/apple").ctime
    zxids = [hex(it.zxid) for it in replies]
    for asked in *ensemble.members.values(), as_super(ensemble[2]):
        rows = changes(asked, "/app")
        assert [(it["zxid"], it["operation"], it["path"]) for it in rows] == [
            (zxids[0], "create", "/app"),
            (zxids[1], "create", "/app/child"),
            (zxids[3], "setData", "/app"),
            (zxids[4], "setData", "/app"),
            (zxids[4], "delete", "/app/child"),
            (zxids[5], "setACL", "/app"),
            (zxids[6], "delete", "/app"),
        ]
        assert authors(asked, "/app") == [(hex(client.session_id), "127.0.0.7", ["digest:ada"])] * 7
        assert (rows[0]["new_data"], rows[1]["new_data"]) == ("one", None)
        assert (rows[2]["old_data"], rows[2]["new_data"]) == ("one", long.decode())
        assert (rows[3]["old_data"], rows[3]["new_data_base64"]) == (long.decode(), "/w==")
        assert (rows[3]["old_version"], rows[3]["new_version"]) == (1, 2)
        assert rows[5]["old_acl"] == ["world:anyone:cdrwa"]
        assert rows[5]["new_acl"] == rows[6]["old_acl"] == ["digest:ada:x:cdrwa"]
    [row] = changes(ensemble[1], "/apple")
    assert round(datetime.fromisoformat(row["time"]).timestamp() * 1000) == created_ms
    shown = text(ensemble[1], "history", "/") + text(ensemble[1], "diff", "--from", zxids[5])
    assert "digest:ada:x" in shown and ADA.split(":")[1] not in shown

    def listed(*options):
        return [it["zxid"] for it in changes(ensemble[1], "/app", *options)]

    assert listed("--depth", 0, "--since", zxids[0], "--until", zxids[4]) == zxids[3:5]
    assert listed("--limit", 2) == zxids[5:]
    assert "_data" not in text(ensemble[1], "history", "/app", "--no-data")


def test_the_author_is_known_after_its_member_is_lost(plan):
    ensemble = plan([Ironkeeper] * 3, LOCAL_SESSIONS, observers=[Ironkeeper]).form().settle()
    with ada(ensemble[3]) as client:
        client.run(create("/a"))
    for sid in 1, 2, 4:
        with Client(ensemble[sid]) as reader:
            assert reader.latest("/a")
    ensemble.kill(3, 2)
    for sid in 1, 4:
        assert authors(ensemble[sid], "/a") == [
            (hex(client.session_id), "127.0.0.7", ["digest:ada"])
        ]


def test_a_member_that_has_caught_up_asks_the_others_for_the_author(ensemble):
    ensemble.kill(1)
    with ada(ensemble[2]) as client:
        client.run(create("/a"))
    ensemble.start(1)
    assert [it[1] for it in authors(ensemble[1], "/a")] == ["127.0.0.7"]
    ensemble.kill(2, 3)
    assert authors(ensemble[1], "/a") == [(hex(client.session_id), None, None)]


def test_under_a_java_leader_a_member_knows_its_own_clients(plan):
    ensemble = plan([Ironkeeper, Ironkeeper, JavaZooKeeper]).form()
    with ada(ensemble[1]) as own, ada(ensemble[3]) as javas:
        own.run(create("/a"))
        javas.latest("/a")
        javas.run(delete("/a"))
    assert authors(ensemble[1], "/a") == [
        (hex(own.session_id), "127.0.0.7", ["digest:ada"]),
        (hex(javas.session_id), None, None),
    ]


def test_expiry_and_reaping_are_named(plan):
    properties = {"znode.container.checkIntervalMs": 50}
    ensemble = plan([Ironkeeper] * 3, {"minSessionTimeout": 500}, properties).form().settle()
    server = ensemble[1]
    with Client(server) as killed, Client(server) as closed, Client(server) as client:
        client.run(create("/n"), create("/n/container", mode=Mode.CONTAINER))
        client.run(create("/n/container/child"), delete("/n/container/child"))
        client.run(create_ttl("/n/ttl", 1))
        with Client(server, ConnectRequest(timeout_ms=500)) as expired:
            for name, owner in ("killed", killed), ("closed", closed), ("expired", expired):
                owner.run(create(f"/n/{name}", mode=Mode.EPHEMERAL))
        closed.do(Op.CLOSE_SESSION)
        text(server, "session kill", hex(killed.session_id))
        wait_until(lambda: not client.latest("/n").num_children, "all are gone")
    last = {it["path"]: (it["operation"], it["session"]) for it in changes(ensemble[2], "/n")}
    assert last == {
        "/n": ("create", hex(client.session_id)),
        "/n/container": ("containerReaped", None),
        "/n/container/child": ("delete", hex(client.session_id)),
        "/n/ttl": ("ttlReaped", None),
        "/n/killed": ("sessionKilled", hex(killed.session_id)),
        "/n/closed": ("sessionClosed", hex(closed.session_id)),
        "/n/expired": ("sessionExpired", hex(expired.session_id)),
    }


def test_a_listing_is_of_one_moment_however_slowly_it_is_read(server):
    """The pipe holds the command up, while its nodes change and the stored tree moves on."""
    paths = [f"/n/{index}" for index in range(3000)]
    with Client(server) as client:
        client.run(create("/n"), *(create(it, b"old" * 300) for it in paths))
        client.run(*(set_data(it, it.encode()) for it in paths))
        command = [ironkeeper_binary(), "history", server.config_file, "/n", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as listing:
            first = listing.stdout.read(1)
            client.run(*(set_data(it, b"later") for it in paths[::2]), *map(delete, paths[1::2]))
            assert answer(server, "history")["latest"] == last_zxid(client)
            rows = json.loads(first + listing.stdout.read())
    values = [(it["path"], it["new_data"]) for it in rows if it["operation"] == "setData"]
    assert values == [(it, it) for it in reversed(paths)]


def test_what_clients_choose_cannot_steer_a_terminal(server):
    with Client(server) as client:
        client.do(Op.AUTH, 0, "digest", b"\x1b[2J\n" * 2000 + b":x")
        client.run(create("/a\u202e", b"\x1b[2J\nzxid=0x1", acl=OPEN_ACL))
    shown = text(server, "history", "/")
    assert shown.count("\n") == 1 and not {"\x1b", "\u202e"} & set(shown) and len(shown) < 1500


def test_names_that_are_only_claimed_push_out_none_that_is_proven(server):
    with Client(server) as client:
        for index in range(20):
            client.do(Op.AUTH, 0, "digest", f"user{index}:guess".encode())
        client.as_super().run(create("/a"))
    [(_, address, identities)] = authors(server, "/a")
    assert (address, identities[0], len(identities)) == ("127.0.0.1", "super", 7)


@pytest.mark.parametrize("options", [[], ["/"], ["--purge"]])
def test_it_is_refused_to_others(server, options):
    assert_refused_to_others(server, "history", *options)
