"""`ironkeeper check` and `ironkeeper inspect`."""

import pytest

from ensemble.churn import Churn
from ensemble.client import Client, create, set_data
from harness import Ironkeeper
from migration.conftest import standalone
from migration.tools import copy_data, everything, inspect, newest, own_tree, run, run_on
from wire.codes import OPEN_ACL, Mode, Perm

VIEWS = ("summary", "tree", "largest", "sessions", "log")


def test_check_lists_every_refusal_and_notice(servers):
    settings = {"audit.enabled": "true", "zookeeper.secureClientPort": 2281, "snapCount": 5}
    ours = standalone(servers, Ironkeeper, settings)
    report = run_on(ours, "check", code=2).stdout
    for line in (
        "NOT valid",
        "audit.enabled: refused",
        "secureClientPort: refused",
        "zkCleanup.sh",
    ):
        assert line in report
    assert "snapCount has no effect" in report and "There is no data yet" in report
    assert everything(ours) == {}


@pytest.mark.parametrize("converted", [False, True])
def test_the_tools_change_nothing(servers, killed_java, converted):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    if converted:
        with Client(ours.start()) as client:
            client.run(create("/only-in-the-log"))
        ours.kill()
    before = everything(ours)
    report = run_on(ours, "check").stdout
    assert "The data is whole" in report and ("converts them" in report) != converted
    for view in VIEWS:
        assert inspect(ours, view) and run_on(ours, "inspect", view).stdout
    assert everything(ours) == before

    shown = {row["path"]: row for row in inspect(ours, "tree")}
    for path, node in own_tree(ours.start()).items():
        row = {key: shown[path][key] for key in node.stat._fields}
        assert {key: int(str(value), 0) for key, value in row.items()} == node.stat._asdict()


@pytest.mark.parametrize("pattern", ["ironkeeper-tree/*/*.sst", "ironkeeper-log/0*"])
def test_check_finds_damage_that_a_start_would_not_read(servers, pattern):
    ours = standalone(servers, Ironkeeper, {"ironkeeper.cacheSizeMb": 1})
    ours.settings["dataLogDir"] = ours.data_dir
    Churn(ours.start()).add_ballast()
    ours.stop()
    # The log's spare is long, and holds only zeros.
    used = {file: len(file.read_bytes().rstrip(b"\0")) for file in ours.data_dir.glob(pattern)}
    file = max(used, key=used.get)
    content = bytearray(file.read_bytes())
    content[used[file] // 3] ^= 1
    file.write_bytes(content)
    assert file.name in run_on(ours, "check", code=3).stdout


def test_the_tools_work_beside_a_busy_server(servers):
    ours = standalone(servers, Ironkeeper, {"ironkeeper.cacheSizeMb": 1}).start()
    with Churn(ours).running(), Client(ours) as client:
        for number in range(10):
            [reply] = client.run(create(f"/new-{number}"))
            assert int(inspect(ours)["zxid"], 16) >= reply.zxid
            assert run_on(ours, "check").stderr == ""


def test_what_inspect_shows(servers):
    ours = standalone(servers, Ironkeeper).start()
    with Client(ours) as client:
        secret = [*OPEN_ACL, (Perm.READ, "digest", "bob:hash")]
        client.run(
            create("/big"),
            create("/big/a", b"\xff" * 1000),
            create("/big/b", bytes(500), Mode.EPHEMERAL),
            create("/small", b"", acl=secret),
            set_data("/small", b"line\n\x1b[2J"),
        )
    session = hex(client.session_id)
    assert inspect(ours, "largest", "--top", 3)[1:] == [
        {"path": "/big", "nodes": 3, "bytes": 1516},
        {"path": "/big/a", "nodes": 1, "bytes": 1006},
    ]
    assert inspect(ours, "sessions") == [
        {"session": session, "timeout_ms": 120_000, "ephemerals": ["/big/b"]}
    ]
    assert [row["path"] for row in inspect(ours, "tree", "--path", "/big/")] == [
        "/big",
        "/big/a",
        "/big/b",
    ]
    assert inspect(ours, "tree", "--path", "/big/a", "--data")[0]["data_base64"].startswith("////")
    assert [(row["type"], row["zxid"]) for row in inspect(ours, "log", "--from", "0x5")] == [
        ("create", "0x5"),
        ("setData", "0x6"),
    ]
    for view in ("tree", "log"):
        text = run_on(ours, "inspect", view, "--path", "/small", "--data").stdout
        assert r'data="line\n\u{1b}[2J"' in text and "digest:bob:x:r" in text and "hash" not in text
        assert "line" not in run_on(ours, "inspect", view).stdout
    assert "no node" in run_on(ours, "inspect", "tree", "--path", "/none", code=3).stderr


def test_inspect_takes_single_files(killed_java):
    log = killed_java.data_log_dir / "version-2/log.1"
    assert inspect(log, "log")[0]["type"] == "createSession"
    assert inspect(killed_java.data_dir / "version-2/snapshot.0")["nodes"] == 4
    assert "holds no tree" in run("inspect", newest(killed_java, "log"), code=3).stderr
